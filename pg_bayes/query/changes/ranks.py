"""Extremes, percentiles and distinct counts, of a model's rows and the new ones together."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from pg_bayes.engine.factors import Codes, Values, add_up
from pg_bayes.query.distributions import fraction_of, ladder_of
from pg_bayes.query.estimates import HAIR, HALF_A_ROW, Bounded, Estimate, Pick
from pg_bayes.query.grouper import find
from pg_bayes.query.language.question import Aggregate
from pg_bayes.query.linear import Asked
from pg_bayes.query.states.model import Model
from pg_bayes.store.database import array

Summaries = Sequence[tuple[int, tuple[Any, ...]]]  # each with its group


def extreme(model: Model, old: Pick, function: str, new: Summaries, taken: Bounded) -> Pick:
    """A minimum or a maximum. `old` has a place for each group, and `taken` the rows of both."""
    count, names = len(taken.values), sorted(domain.name for domain in old.domains)
    texts = [
        np.concatenate(
            [
                *(side[n] for side in old.rows),
                np.array([row[names.index(domain.name)] for _, row in new], object),
            ]
        )
        for n, domain in enumerate(old.domains)
    ]
    # A side that has no old row must not win, and its columns may not suit the expression.
    outer, inner = old.taken.highs >= HALF_A_ROW, old.taken.lows >= HALF_A_ROW
    ends = (outer, inner) if function == "min" else (inner, outer)
    there = np.concatenate([old.taken.values >= HALF_A_ROW, *ends, np.ones(len(new), np.bool_)])
    rows = [(domain, array(own[there])) for domain, own in zip(old.domains, texts, strict=True)]
    ranks = np.full(len(there), np.inf)
    if there.any():
        ranks[there] = model.classes(old.expr, rows).numbers * (1 if function == "min" else -1)
    winners = np.arange(3 * count).reshape(3, count)
    for row, (group, _) in enumerate(new, 3 * count):
        winners[ranks[winners[:, group]] > ranks[row], group] = row
    exact = bool((ranks[winners[1]] == ranks[winners[2]]).all())
    return Pick(old.expr, old.domains, [[own[w] for own in texts] for w in winners], taken, exact)


def percentile(
    asked: Asked, aggregate: Aggregate, old: Estimate, new: Summaries, gone: Values, taken: Bounded
) -> Estimate | None:
    """A continuous percentile, off the old rows' ladder with the new values among its steps."""
    ladder, count = ladder_of(asked, aggregate), len(gone)
    assert aggregate.fraction is not None
    assert old.taken is not None
    if (weights := ladder.evident_rows) is None:
        return None
    fraction = fraction_of(asked.groups, aggregate.fraction)
    fraction = 1 - fraction if ladder.reverse else fraction
    values = np.frombuffer(b"".join(data for _, (data,) in new), ">f8").astype(np.float64)
    owners = np.repeat([g for g, _ in new], [len(data) // 8 for _, (data,) in new]).astype(np.intp)
    groups, rows = np.append(ladder.groups, owners), np.append(weights, np.ones(len(values)))
    lows, highs = (np.append(ladder.step_values(top), values) for top in (False, True))
    olds, total = add_up(ladder.groups, weights, count), add_up(groups, rows, count)
    rank = fraction * np.maximum(np.rint(total) - 1, 0)
    before, after = np.floor(rank) + HALF_A_ROW, np.ceil(rank) + HALF_A_ROW
    start, end = _at(groups, np.where(lows == highs, lows, (lows + highs) / 2), rows, before, after)
    middle = np.where(start == end, start, start + (end - start) * (rank % 1))

    below = np.bincount(owners[values <= middle.take(owners)], None, count)
    among_old = ((rank - below) / np.maximum(olds, 1)).clip(0, 1)
    known = among_old[: asked.groups.count]
    doubt = gone + (old.taken.highs - old.taken.lows) * np.abs(among_old - fraction)
    doubt[: len(known)] += ladder.doubt(1 - known if ladder.reverse else known, "percentile_cont")
    doubt += doubt > 0
    ((low,), (high,)) = (
        _at(groups, lows, rows, before - doubt),
        _at(groups, highs, rows, after + doubt),
    )
    spanned = add_up(ladder.groups, 1.0 * (lows != highs)[: len(weights)], count) > 0
    hair = HAIR * np.maximum(np.abs(middle), 1)
    sides = np.where(
        (doubt > 0) | spanned,
        (np.minimum(low, middle - hair), np.maximum(high, middle + hair)),
        middle,
    )
    touched = (gone > 0) | (np.bincount(owners, None, count) > 0)
    return Estimate(
        Bounded.within(*np.where(touched, (middle, *sides), old.numbers)), taken, old.type
    )


def distinct(asked: Asked, aggregate: Aggregate, old: Bounded, new: Summaries) -> Bounded:
    """A distinct count. A value that the model spells otherwise may be new, or may not."""
    ladder, count = ladder_of(asked, aggregate), len(old.values)
    spelled = [(group, _labels(text)) for group, (text,) in new]
    classes = {_labels(f"[{label}]")[0]: n for n, label in enumerate(ladder.labels)}
    pairs = list({(group, label) for group, labels in spelled for label in labels})
    owners = np.array([group for group, _ in pairs], np.intp)
    numbers = np.array([classes.get(label, -1) for _, label in pairs], np.intp)
    steps = find(ladder.groups * ladder.size + ladder.classes, owners * ladder.size + numbers)
    steps[numbers < 0] = -1
    sure, possible = (np.append(own, False).take(steps) for own in (ladder.sure, ladder.possible))
    least = np.zeros(count)
    np.maximum.at(least, [group for group, _ in spelled], [len(labels) for _, labels in spelled])
    unsure = add_up(owners, 1.0 * ~sure, count)
    return Bounded.within(
        old.values + add_up(owners, 1.0 * ~possible, count),
        np.maximum(old.lows, least),
        old.highs + unsure,
    )


def _labels(text: str) -> list[str]:
    return list(map(repr, json.loads(text, parse_float=str)))


def _at(groups: Codes, values: Values, rows: Values, *ranks: Values) -> list[Values]:
    """In each group, the first value by which there are so many rows."""
    order = np.lexsort((values, groups))
    running, every = np.append(0, rows.take(order).cumsum()), np.arange(len(ranks[0]))
    starts, stops = (groups.take(order).searchsorted(every, side) for side in ("left", "right"))
    ordered = np.append(values.take(order), 0)
    steps = (running[1:].searchsorted(running.take(starts) + own) for own in ranks)
    return [ordered.take(np.maximum(np.minimum(own, stops - 1), starts)) for own in steps]
