"""Read some of a table's rows with all those that they join, and fit them into their bytes."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, runs
from pg_bayes.learn.design import fit_rate, survivors
from pg_bayes.learn.joins.sides import Reader, Side
from pg_bayes.model.design import Design
from pg_bayes.model.network import View
from pg_bayes.store.database import Database, array, literal
from pg_bayes.store.samples import MAX_ROWS, PLACE, Drawn, Part, Places, pack


class Step(NamedTuple):
    """A part that is to be read."""

    part: Part
    side: Side
    most: int  # as in `Drawn`


def read_places(gathered: bytes | None) -> Places:
    return np.frombuffer(gathered or b"", PLACE)


def fitted(
    steps: Sequence[Step], design: Design, drawn: list[Drawn], rows: Codes
) -> list[tuple[Part, str, bytes]]:
    """The parts to store, for as many of some `rows` of the root as its size allows."""
    root, parents = steps[0].side, [step.part.parent for step in steps]
    assert drawn[0].places is not None
    rows = rows.take(drawn[0].places.take(rows).argsort(order=PLACE.names))
    boosts = design.boosts(drawn[0].states.__getitem__, drawn[0].rows).take(rows)
    luck = np.random.default_rng(sum(step.side.network.rows for step in steps)).random(len(rows))

    def encode(rate: float) -> tuple[float, list[bytes]]:
        own = design._replace(rate=rate)
        parts = _reachable(drawn, parents, rows[luck < survivors(design, rate, boosts)])
        data = [pack(part, None if n else own) for n, part in enumerate(parts)]
        most = max(max(part.rows, len(part.matched)) for part in parts)
        return max(sum(map(len, data)) / max(root.spare, 1), most / MAX_ROWS), data

    data = fit_rate(design.rate, encode) or []
    return [(step.part, step.side.training, own) for step, own in zip(steps, data, strict=False)]


def read_sample(
    db: Database, steps: Sequence[Step], design: Design, roots: str, seed: float
) -> list[Drawn]:
    """In one statement: each part's rows, and which of its parent's they match.

    The root's are drawn from `roots`, a relation like `Side.rows`.
    """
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
        place = ", oidsend(tableoid) || tidsend(ctid) AS place" * (not number)
        tables.append(
            f"s{number} AS MATERIALIZED (SELECT row_number() OVER () - 1 AS n{columns}{place}"
            f" FROM {side.rows() if number else roots} AS t{number}_ WHERE {test})"
        )
        columns = "".join(f", {reader.select()} AS {reader.name}" for reader in own)
        outputs.append(f"(SELECT count(*) AS n{number}{columns} FROM s{number}) AS r{number}")
    db.rows(f"SELECT FROM setseed({seed})")
    gathered = iter(
        db.rows(
            f"WITH {', '.join(tables)} SELECT * FROM"
            f" (SELECT string_agg(place, '') AS places FROM s0) AS p, {', '.join(outputs)}"
        )[0]
    )
    places = read_places(next(gathered))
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
        parts.append(Drawn(rows, states, np.bincount(owners, None, parents), matched, step.most))
    return [parts[0]._replace(places=places), *parts[1:]]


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
    assert parts[0].places is not None
    kept, found = [roots], [parts[0]._replace(places=parts[0].places.take(roots))]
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
