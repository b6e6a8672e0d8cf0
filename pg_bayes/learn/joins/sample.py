"""Draw a table's rows with those that its keys lead to, for answers about joins to be held to."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.memo import Memo
from pg_bayes.learn.joins.known import known_joins
from pg_bayes.learn.joins.sides import Reader, Side, find_side
from pg_bayes.model.network import View
from pg_bayes.store.catalog import describe_table
from pg_bayes.store.database import Database, identifier
from pg_bayes.store.samples import (
    MAX_PARTS,
    MAX_ROWS,
    Drawn,
    Pairs,
    Part,
    pack,
    read_parts,
    row_bytes,
)

MIN_BYTES = 2**20  # that a sample may take, however small its models are
_MAX_COLUMNS = 1500  # of all parts, as a query has at most 1,664
_FIRST_ROWS = 100_000
_SEED = 0.7310585786  # unlike any that generated data may have had


class _Step(NamedTuple):
    part: Part
    side: Side
    path: frozenset[tuple[int, int, Pairs]]  # the joins that led here, in both directions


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
                if other not in found and self._unique[oid, frozenset(own for _, own in pairs)]:
                    found.append(other)
        return [o for o in found if self._db.rows("SELECT bayes.owns($1::oid)", str(o))[0][0]]

    def draw(self, root: int) -> list[tuple[Part, str, bytes]]:
        """A sample, unless none is needed or one of its tables is to be trained `later`."""
        steps = self._steps(root)
        if len(steps) < 2 or all(step.side.network.exact for step in steps):
            return []
        if read_parts(self._db, root).keys() == {step.part for step in steps}:
            return []
        room = max(sum({s.part.relation: s.side.max_size for s in steps}.values()), MIN_BYTES)
        size = min(room // sum(row_bytes(step.side.network) for step in steps), MAX_ROWS)
        drawn = self._read(steps, size)
        return [
            (step.part, step.side.training, pack(own, step.side.network))
            for step, own in zip(steps, drawn, strict=False)
        ]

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
        """The root, and then the tables in which a row of it has one match at most, near first."""
        first = None if root in self._later else self._sides[root]
        steps = [_Step(Part(None, root, frozenset()), first, frozenset())] if first else []
        for number, step in enumerate(steps):
            at = step.part.relation
            for to, pairs in self._joins[at]:
                own, theirs = map(frozenset, zip(*pairs, strict=True))
                if (at, to, pairs) in step.path or not (
                    self._has(at, theirs) and self._unique[to, own]
                ):
                    continue
                if to in self._later or not (side := self._sides[to]):
                    return []
                columns = sum(len(s.network.names) for s in (side, *(s.side for s in steps)))
                if len(steps) < MAX_PARTS and columns <= _MAX_COLUMNS:
                    path = step.path | {
                        (at, to, pairs),
                        (to, at, frozenset((b, a) for a, b in pairs)),
                    }
                    steps.append(_Step(Part(number, to, pairs), side, path))
        return steps

    def _read(self, steps: list[_Step], size: int) -> list[Drawn]:
        root = steps[0].side.table.sql
        ((rows,),) = self._db.rows(f"SELECT count(*) FROM {root}")
        source = f"(SELECT * FROM {root} WHERE random() < {size / max(rows, 1)} OFFSET 0) AS t0_"
        tests, readers = ["true"], []
        for number, (part, side, _) in enumerate(steps):
            views = [View(n, column.finest) for n, column in enumerate(side.network.columns)]
            readers.append([Reader(side, view, f"t{number}_") for view in views])
            if part.parent is not None:
                equal = " AND ".join(
                    f"t{number}_.{identifier(own)} = t{part.parent}_.{identifier(theirs)}"
                    for own, theirs in sorted(part.pairs)
                )
                source += f" LEFT JOIN {side.table.sql} AS t{number}_ ON {equal}"
                tests.append(f"t{number}_.{identifier(min(part.pairs)[0])} IS NOT NULL")
        every = [reader for own in readers for reader in own]
        outer = [f"string_agg(boolsend(m{n}), '') AS m{n}" for n in range(len(steps))]
        outer += [f"{reader.select()} AS {reader.name}" for reader in every]
        inner = [f"{test} AS m{n}" for n, test in enumerate(tests)]
        inner += [f"{reader.source} AS {reader.name}" for reader in every]
        self._db.rows(f"SELECT FROM setseed({_SEED})")
        joined = f"SELECT {', '.join(inner)} FROM {source} OFFSET 0"
        (gathered,) = self._db.rows(f"SELECT {', '.join(outer)} FROM ({joined}) AS joined")
        if gathered[0] is None:
            return []
        # Chance may have drawn a few rows too many.
        kept = np.sort(np.random.default_rng(0).permutation(len(gathered[0]))[:size])
        columns = islice(gathered, len(steps), None)
        return [
            Drawn(
                np.frombuffer(matched, np.bool_)[kept],
                [reader.codes(next(columns))[kept].astype(np.uint32) for reader in own],
            )
            for matched, own in zip(gathered, readers, strict=False)
        ]
