"""Draw a table's rows with all those that they join, to vouch for answers about joins."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.memo import Memo
from pg_bayes.learn.design import choose_doublings, rate_for
from pg_bayes.learn.joins.drawing import Step, fitted, read_sample
from pg_bayes.learn.joins.known import known_joins
from pg_bayes.learn.joins.sides import Side, find_side
from pg_bayes.model.design import Design
from pg_bayes.store.catalog import describe_table
from pg_bayes.store.database import Database, array, identifier
from pg_bayes.store.links import read_links
from pg_bayes.store.samples import (
    MAX_PARTS,
    Pairs,
    Part,
    read_parts,
)

_ROWS = 2**18  # of the root and its many matches together
_MAX_FANOUT = 32  # on average; with more, too few of the root's rows would fit
_MAX_COLUMNS = 1500  # of all parts, as a query has at most 1,664
_FIRST_ROWS = 100_000
_SEED = 0.7310585786  # unlike any that generated data may have had

# An index of a table with children does not cover them, unless they are partitions.
_HAS_UNIQUE_INDEX = """
SELECT FROM pg_index JOIN pg_class c ON c.oid = indrelid
WHERE indrelid = $1::oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
  AND (relkind = 'p' OR NOT relhassubclass) AND NOT EXISTS (
    SELECT FROM unnest(indkey::int2[], indcollation::oid[]) AS k (number, collation_oid)
    JOIN pg_attribute ON attrelid = indrelid AND attnum = number
    WHERE attname <> ALL ($2::name[]) OR attcollation <> collation_oid
  )
"""


class _Step(NamedTuple):
    part: Part
    side: Side
    path: frozenset[tuple[int, int, Pairs]]  # the joins that led here, in both directions
    fanout: float = 0.0  # on average, where a row of the root may match several


class Sampler:
    """Lasts for one training. Its transactions need the settings that `learn.train.learn` does."""

    def __init__(self, db: Database, later: Collection[int]) -> None:
        self._db, self._later = db, later
        self._sides: Memo[int, Side | None] = Memo(self._side)
        self._joins: Memo[int, list[tuple[int, Pairs]]] = Memo(lambda o: list(self._from(o)))
        self._unique: Memo[tuple[int, frozenset[str]], bool] = Memo(self._is_unique)

    def roots(self, oids: Collection[int]) -> list[int]:
        """Those of this role's tables whose samples may have any of these in them."""
        found = [oid for oid in oids if self._joins[oid] and self._sides[oid]]
        for oid in found:
            for other, pairs in self._joins[oid]:
                if other not in found and (
                    oid in oids or self._unique[oid, frozenset(own for _, own in pairs)]
                ):
                    found.append(other)
        return [o for o in found if self._db.rows("SELECT bayes.owns($1::oid)", str(o))[0][0]]

    def draw(self, root: int) -> list[tuple[Part, str, bytes]]:
        """A sample, unless none is needed or one of its tables is to be trained `later`."""
        self._sides.clear()  # their changes are those of an earlier snapshot
        steps = self._steps(root)
        if len(steps) < 2 or all(step.side.network.exact for step in steps):
            return []
        if read_parts(self._db, root).keys() == {step.part for step in steps}:
            return []
        side = steps[0].side
        totals = list(map(side.inference.totals, range(len(side.network.names))))
        design = Design(1.0, choose_doublings(side.network.columns, totals, rare=False))
        wanted = min(_ROWS, max(side.spare, 0) // 2) / (1 + sum(step.fanout for step in steps))
        design = design._replace(rate=rate_for(wanted, design, totals))
        reading = [
            Step(
                step.part,
                step.side,
                most_matches(self._db, step.part, step.side) if step.fanout else 1,
            )
            for step in steps
        ]
        drawn = read_sample(self._db, reading, design, side.rows(), _SEED)
        return fitted(reading, design, drawn, np.arange(drawn[0].rows))

    def _side(self, oid: int) -> Side | None:
        side = find_side(self._db, oid, ())
        return side if side and set(side.network.names) <= set(side.intact) else None

    def _from(self, oid: int) -> Iterator[tuple[int, Pairs]]:
        """The tables that one joins, each with pairs of a column of theirs and one of its own."""
        for left, right, ours, theirs in known_joins(self._db, oid):
            for at, to, own, others in ((left, right, ours, theirs), (right, left, theirs, ours)):
                if at == oid and (to in self._later or self._has(to, others)):
                    yield to, frozenset(zip(others, own, strict=True))

    def _has(self, oid: int, names: Iterable[str]) -> bool:
        side = self._sides[oid]
        return side is not None and set(names) <= set(side.network.names)

    def _is_unique(self, key: tuple[int, frozenset[str]]) -> bool:
        table = describe_table(self._db, key[0])
        if self._db.rows(_HAS_UNIQUE_INDEX, str(table.oid), array(key[1])):
            return True
        names = ", ".join(map(identifier, sorted(key[1])))
        known = f"SELECT {names} FROM {table.sql} WHERE ({names}) IS NOT NULL"
        return not any(
            self._db.rows(
                f"SELECT 1 AS n FROM ({known} LIMIT {limit}) AS k"
                f" GROUP BY {names} HAVING count(*) > 1 LIMIT 1"
            )
            for limit in (_FIRST_ROWS, "ALL")  # most repeats show early
        )

    def _steps(self, root: int) -> list[_Step]:
        """The root, and then the tables that it joins, near first.

        Only the root's own joins may have several matches, and no other leads on from those.
        """
        first = None if root in self._later else self._sides[root]
        steps = [_Step(Part(None, root, frozenset()), first, frozenset())] if first else []
        for number, step in enumerate(steps):
            at = step.part.relation
            for to, pairs in () if step.fanout else self._joins[at]:
                own, theirs = map(frozenset, zip(*pairs, strict=True))
                if (at, to, pairs) in step.path or not self._has(at, theirs):
                    continue
                fanout = 0.0
                if not self._unique[to, own]:
                    fanout = np.inf if number else self._fanout(step.side, to, pairs)
                if fanout > _MAX_FANOUT:
                    continue
                if to in self._later or not (side := self._sides[to]):
                    return []
                columns = sum(len(s.network.names) for s in (side, *(s.side for s in steps)))
                if len(steps) < MAX_PARTS and columns <= _MAX_COLUMNS:
                    path = step.path | {
                        (at, to, pairs),
                        (to, at, frozenset((b, a) for a, b in pairs)),
                    }
                    steps.append(_Step(Part(number, to, pairs), side, path, fanout))
        return steps

    def _fanout(self, side: Side, to: int, pairs: Pairs) -> float:
        """How many rows one of a table's matches on average, if a link has measured that."""
        for link in read_links(self._db, side.table.oid):
            ends = (link.left, link.left_columns), (link.right, link.right_columns)
            for (at, theirs), (other, own) in (ends, ends[::-1]):
                if (at, other, frozenset(zip(own, theirs, strict=True))) == (
                    side.table.oid,
                    to,
                    pairs,
                ):
                    return max(link.rows, 1) / max(side.network.rows, 1)
        return np.inf


def most_matches(db: Database, part: Part, side: Side, among: str | None = None) -> int:
    """The most rows of a part's table that share its key: any key, or one `among` some rows."""
    names = ", ".join(identifier(own) for own, _ in sorted(part.pairs))
    known = f"IN (SELECT {names} FROM {among} AS a)" if among else "IS NOT NULL"
    keys = f"FROM {side.table.sql} WHERE ({names}) {known} GROUP BY {names}"
    return db.rows(f"SELECT max(count) FROM (SELECT count(*) {keys}) AS k")[0][0] or 0
