"""Draw a table's rows with all those that they join, to vouch for answers about joins."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, runs
from pg_bayes.engine.memo import Memo
from pg_bayes.learn.design import choose_doublings, fit_rate, rate_for, survivors
from pg_bayes.learn.joins.known import known_joins
from pg_bayes.learn.joins.sides import Reader, Side, find_side
from pg_bayes.model.design import Design
from pg_bayes.model.network import View
from pg_bayes.store.catalog import describe_table
from pg_bayes.store.database import Database, array, identifier, literal
from pg_bayes.store.links import read_links
from pg_bayes.store.samples import (
    MAX_PARTS,
    MAX_ROWS,
    Drawn,
    Pairs,
    Part,
    pack,
    read_parts,
)

_ROWS = 2**18  # of the root and its many matches together
_MAX_FANOUT = 32  # on average; with more, too few of the root's rows would fit
_MAX_COLUMNS = 1500  # of all parts, as a query has at most 1,664
_FIRST_ROWS = 100_000
_SEED = 0.7310585786  # unlike any that generated data may have had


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
        drawn, parents = self._read(steps, design), [step.part.parent for step in steps]
        boosts = design.boosts(drawn[0].states.__getitem__, drawn[0].rows)
        luck = np.random.default_rng(0).random(drawn[0].rows)

        def encode(rate: float) -> tuple[float, list[bytes]]:
            own = design._replace(rate=rate)
            parts = _reachable(
                drawn, parents, (luck < survivors(design, rate, boosts)).nonzero()[0]
            )
            data = [pack(part, None if n else own) for n, part in enumerate(parts)]
            most = max(max(part.rows, len(part.matched)) for part in parts)
            return max(sum(map(len, data)) / max(side.spare, 1), most / MAX_ROWS), data

        data = fit_rate(design.rate, encode) or []
        return [
            (step.part, step.side.training, own) for step, own in zip(steps, data, strict=False)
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

    def _most(self, step: _Step) -> int:
        if not step.fanout:
            return 1
        names = ", ".join(identifier(own) for own, _ in sorted(step.part.pairs))
        keys = f"FROM {step.side.table.sql} WHERE ({names}) IS NOT NULL GROUP BY {names}"
        return self._db.rows(f"SELECT max(count) FROM (SELECT count(*) {keys}) AS k")[0][0] or 0

    def _read(self, steps: list[_Step], design: Design) -> list[Drawn]:
        """In one statement: each part's rows, and which of its parent's they match."""
        tables, outputs, readers = [], [], []
        for number, (part, side, *_) in enumerate(steps):
            views = [View(n, column.finest) for n, column in enumerate(side.network.columns)]
            readers.append(own := [Reader(side, view, f"t{number}_") for view in views])
            test = f"random() < {_chance(design, side, own)}" if part.parent is None else ""
            if part.parent is not None:
                ours = {name: own[n] for n, name in enumerate(side.network.names)}
                above = dict(
                    zip(steps[part.parent].side.network.names, readers[part.parent], strict=True)
                )
                pairs = [(ours[a], above[b].name) for a, b in sorted(part.pairs)]
                equal = " AND ".join(f"{reader.source} = {name}" for reader, name in pairs)
                test = f"EXISTS (SELECT FROM s{part.parent} WHERE {equal})"
                equal = " AND ".join(f"{reader.name} = {name}" for reader, name in pairs)
                numbers = f"int4send(s{part.parent}.n::int4) || int4send(s{number}.n::int4)"
                outputs.append(
                    f"(SELECT string_agg({numbers}, '') AS m{number}"
                    f" FROM s{part.parent} JOIN s{number} ON {equal}) AS m{number}"
                )
            columns = "".join(f", {reader.source} AS {reader.name}" for reader in own)
            tables.append(
                f"s{number} AS MATERIALIZED (SELECT row_number() OVER () - 1 AS n{columns}"
                f" FROM {side.table.sql} AS t{number}_ WHERE {test})"
            )
            columns = "".join(f", {reader.select()} AS {reader.name}" for reader in own)
            outputs.append(f"(SELECT count(*) AS n{number}{columns} FROM s{number}) AS r{number}")
        self._db.rows(f"SELECT FROM setseed({_SEED})")
        gathered = iter(
            self._db.rows(f"WITH {', '.join(tables)} SELECT * FROM {', '.join(outputs)}")[0]
        )
        parts: list[Drawn] = []
        for step, own in zip(steps, readers, strict=True):
            data = (next(gathered) or b"") if parts else b""
            matches = np.frombuffer(data, ">i4").astype(np.intp).reshape(-1, 2)
            owners, matched = matches[np.lexsort(matches.T[::-1])].T
            rows, parents = next(gathered), parts[step.part.parent or 0].rows if parts else 0
            states = [
                r.codes(v) if rows else matched
                for r, v in zip(own, islice(gathered, len(own)), strict=True)
            ]
            parts.append(
                Drawn(rows, states, np.bincount(owners, None, parents), matched, self._most(step))
            )
        return parts


def _chance(design: Design, side: Side, readers: list[Reader]) -> str:
    """SQL for a row's chance to be drawn. Only ordered values have doublings here."""
    boosts = ["1"]
    for number, doublings in design.doublings.items():
        values, kind = side.network.columns[number].values, readers[number].type
        firsts = np.flatnonzero(np.diff(doublings[: len(values)].astype(np.intp), prepend=-1))
        bounds = f"{literal(array(values[state] for state in firsts[1:]))}::{kind}[]"
        powers = ", ".join(str(2.0 ** int(doublings[state])) for state in firsts)
        boosts.append(
            f"(ARRAY[{powers}])[1 + width_bucket({readers[number].source}::{kind}, {bounds})]"
        )
    return f"{design.rate!r}::float8 * greatest({', '.join(boosts)})::float8"


def _reachable(parts: list[Drawn], parents: list[int | None], roots: Codes) -> list[Drawn]:
    """Only some of the root's rows, and those that they lead to."""
    kept, found = [roots], [parts[0]]
    for part, parent in zip(parts[1:], parents[1:], strict=True):
        owners, starts = kept[parent or 0], part.matches.cumsum() - part.matches
        matched = part.matched.take(runs(starts.take(owners), part.matches.take(owners)))
        rows, firsts, numbers = np.unique(matched, return_index=True, return_inverse=True)
        kept.append(rows.take(firsts.argsort()))
        found.append(
            part._replace(
                matches=part.matches.take(owners), matched=firsts.argsort().argsort().take(numbers)
            )
        )
    return [
        part._replace(rows=len(rows), states=[states.take(rows) for states in part.states])
        for part, rows in zip(found, kept, strict=True)
    ]
