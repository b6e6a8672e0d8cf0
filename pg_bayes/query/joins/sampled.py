"""A join's rows in the stored sample of one of its tables."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values, runs
from pg_bayes.engine.relation import Allowed
from pg_bayes.model.design import Design
from pg_bayes.model.sample import SampledRows
from pg_bayes.query.joins.messages import Request, meet
from pg_bayes.query.joins.tree import Branch
from pg_bayes.query.states.budget import MAX_JOINED
from pg_bayes.query.states.model import Model
from pg_bayes.store.samples import Drawn, Pairs, Part, read_drawn, read_parts

STRIDE = 2048  # between members' column numbers; a table has at most 1,600 columns

Options = Sequence[Mapping[int, Allowed]]


class _Edge(NamedTuple):
    start: int
    member: int
    kind: str
    pairs: Pairs


class JoinSample(NamedTuple):
    """Some rows of the `first` member, and by each of the `edges` all the rows that they match."""

    first: int
    design: Design
    edges: list[_Edge]
    parts: dict[int, Drawn]


def find_sample(models: Sequence[Model], root: Branch) -> JoinSample | None:
    """The best sample of an inner member whose stored matches lead to all the others."""
    inner, edges = [root.member], []
    for parent in (branches := [root]):
        branches += parent.children
        for child in parent.children:
            pairs = frozenset(zip(child.own, child.keys, strict=True))
            if parent.kind in ("inner", "left"):
                edges.append(_Edge(parent.member, child.member, child.kind, pairs))
            if child.kind == "inner" and parent.member in inner:
                inner.append(child.member)
                turned = frozenset((b, a) for a, b in pairs)
                edges.append(_Edge(child.member, parent.member, "inner", turned))
    found = filter(None, (_from(first, models, edges) for first in inner))
    return min(found, key=lambda own: _fanout(own) / own.design.rate, default=None)


def joined_rows(
    sample: JoinSample,
    models: Sequence[Model],
    options: Mapping[int, Options],
    size: Callable[[int], int],
) -> SampledRows | None:
    """Join the sampled rows, given each member's ON condition. None if they are too many."""
    first, design, edges, parts = sample
    # Each member's row, or -1 for none.
    places: dict[int, Codes] = {first: np.arange(parts[first].rows)}
    shares = np.ones(parts[first].rows)
    for start, member, kind, _ in edges:
        drawn, parents = parts[member], places[start]
        counts = np.append(drawn.matches, 0).take(parents)
        if counts.sum() > MAX_JOINED:
            return None
        owners = np.arange(len(parents)).repeat(counts)
        matched = drawn.matched.take(
            runs((drawn.matches.cumsum() - drawn.matches).take(parents), counts)
        )
        kept = _kept(drawn, options[member], models[member]).take(matched)
        sure, possible = (
            np.bincount(owners, test, len(parents)) > 0 for test in (kept >= 1, kept > 0)
        )
        hit = (1.0 * sure + possible) / 2
        if kind != "inner":  # each row by itself, after those with a match in a left join
            alone, left = np.arange(len(parents)), slice(None if kind == "left" else 0)
            owners, matched = (
                np.append(owners[left], alone),
                np.append(matched[left], np.full(len(alone), -1)),
            )
            kept = np.append(kept[left], hit if kind == "semi" else 1 - hit)
        there = kept.nonzero()[0]
        places = {n: own.take(owners.take(there)) for n, own in places.items()}
        places[member], shares = matched.take(there), (shares.take(owners) * kept).take(there)

    def states(number: int) -> Codes:
        member, column = divmod(number, STRIDE)
        null = len(models[member].network.columns[column].values)
        return np.append(parts[member].states[column], null).take(places[member])

    offset = first * STRIDE
    design = Design(design.rate, {offset + n: own for n, own in design.doublings.items()})
    weights = design.weights(design.boosts(states, len(shares)))
    together = np.bincount(places[first]).take(places[first]).astype(np.float64)
    unsure = shares if (shares < 1).any() else None
    return SampledRows(
        design, states, size, np.ones(len(shares)), weights, together, _fanout(sample), unsure
    )


def _from(first: int, models: Sequence[Model], edges: list[_Edge]) -> JoinSample | None:
    db, oid = models[first].db, models[first].table.oid
    stored, used = read_parts(db, oid), []
    parts = {first: Part(None, oid, frozenset())}
    for at in (reached := [first]):
        for edge in edges:
            if edge.start == at and edge.member not in parts and parts[at] in stored:
                parts[edge.member] = Part(
                    stored[parts[at]], models[edge.member].table.oid, edge.pairs
                )
                reached.append(edge.member)
                used.append(edge)
    if len(parts) < len(models) or not all(part in stored for part in parts.values()):
        return None
    wanted = [(part, stored[part], models[m].network) for m, part in parts.items()]
    key = "sample", *((part, models[m].inference) for m, part in parts.items())
    if not (read := models[first].remember(key, [], partial(read_drawn, db, oid, wanted))):
        return None
    return JoinSample(first, read[0], used, dict(zip(parts, read[1], strict=True)))


def _fanout(sample: JoinSample) -> float:
    """The most joined rows that one row of the first member can be in."""
    growing = (edge for edge in sample.edges if edge.kind in ("inner", "left"))
    return prod(max(sample.parts[edge.member].most, 1) for edge in growing)


def _kept(drawn: Drawn, options: Options, model: Model) -> Values:
    """For each row of a part: one if it meets a condition, or less if its span is cut."""
    kept = np.zeros(drawn.rows)
    for option in options:
        allowed = meet(Request(model), option).items()
        shares = (part.weights(model.size(n)).take(drawn.states[n]) for n, part in allowed)
        kept = np.maximum(kept, prod(shares, start=1.0))
    return kept
