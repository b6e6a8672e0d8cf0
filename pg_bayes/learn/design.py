"""Choose which rows a sample should favour, and the rate at which it fits its bytes."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.learn.cuts import GROUPS
from pg_bayes.model.column import NUMBERS, Column
from pg_bayes.model.design import MAX_DOUBLINGS, Design

T = TypeVar("T")

# A row is favoured from so many times a measure's mean size, or where its value has so many times
# fewer rows than its column's values have on average. The rows drawn then grow by half at most.
_UNUSUAL = 4
_ATTEMPTS = 6
_SLACK = 0.96  # of the room, as each attempt draws other rows
_LEAST_RATE = 2.0**-MAX_DOUBLINGS


def choose_doublings(
    columns: Sequence[Column], totals: Sequence[Values], rare: bool = True
) -> dict[int, Codes]:
    """Favour rows in proportion to a measure's size, and with `rare` to their value's rarity.

    A total's error then hardly depends on its tail, and the largest rows are certain to be drawn.
    """
    needs = {n: _needs(column, totals[n], rare) for n, column in enumerate(columns) if column.size}
    unusual = _UNUSUAL
    while True:
        doublings = {
            n: np.ceil(np.log2(np.maximum(own / unusual, 1)))
            .clip(0, MAX_DOUBLINGS)
            .astype(np.uint8)
            for n, own in needs.items()
            if own.max() > unusual
        }
        # In a wide table they add up, and must leave half of the sample to ordinary rows.
        if sum(totals[n] @ (2.0**own - 1) / totals[n].sum() for n, own in doublings.items()) <= 1:
            return dict(doublings)
        unusual *= 2


def extended(
    design: Design, wanted: Mapping[int, Codes], sizes: Sequence[int], moved: Sequence[Codes]
) -> Design:
    """Old states keep the chances that old rows were drawn with. New ones get those `wanted`."""
    doublings = dict[int, Codes]()
    for number, (size, old) in enumerate(zip(sizes, moved, strict=True)):
        own = wanted.get(number, np.zeros(size, np.uint8))
        own[old] = design.doublings.get(number, 0)
        doublings |= {number: own} if own.any() else {}
    return Design(design.rate, doublings)


def rate_for(rows: float, design: Design, totals: Sequence[Values]) -> float:
    """The highest rate that is expected to draw no more than so many rows."""
    low, high, every = _LEAST_RATE, 1.0, totals[0].sum()
    for _ in range(24 * (rows < every)):
        rate = (low * high) ** 0.5
        chances = (
            (totals[n], np.minimum(rate * 2.0**own, 1)) for n, own in design.doublings.items()
        )
        drawn = rate * every + sum(counts @ (own - rate) for counts, own in chances)
        low, high = (low, rate) if drawn > rows else (rate, high)
    return float(high)


def survivors(design: Design, rate: float, boosts: Values) -> Values:
    """For rows that were drawn by a design, the chance to stay if its rate is lowered."""
    return design.weights(boosts) / design._replace(rate=rate).weights(boosts)


def fit_rate(rate: float, encode: Callable[[float], tuple[float, T]]) -> T | None:
    """Lower a rate until what `encode` makes of it fits. It tells the share of the room taken."""
    for attempt in range(_ATTEMPTS):
        share, encoded = encode(rate)
        if share <= 1:
            return encoded
        # Bytes fall more slowly than rows do, as fewer rows share less.
        rate = max(rate * _SLACK / share ** (1.15 + attempt / 2), _LEAST_RATE)
    return None


def _needs(column: Column, rows: Values, rare: bool) -> Values:
    needs = np.zeros(column.size)
    if column.kind in NUMBERS:
        sizes = np.abs(np.array(column.values, np.float64))
        if spans := column.spans:
            ends = np.abs(np.array(spans.highs, np.float64))
            sizes[spans.states] = np.maximum(sizes[spans.states], ends)
        finite, counts = np.isfinite(sizes), rows[: len(sizes)]
        sizes = np.where(finite, sizes, 0) / max(sizes[finite].max(initial=0), 1e-300)
        needs[: len(sizes)] = sizes * rows.sum() / max(sizes @ counts, 1e-300)
    if rare and column.size <= GROUPS and not column.spans:
        needs = np.maximum(needs, rows.mean() / rows)
    return needs
