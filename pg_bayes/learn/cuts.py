"""A column's coarse views, and how much of a typical query's error each one leaves."""

import heapq

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Values
from pg_bayes.learn.histogram import calendar
from pg_bayes.learn.states import States
from pg_bayes.model.column import NUMBERS, ORDERED, TIMES

BINS = (2, 4, 8, 16, 32, 64, 256, 1024)
GROUPS = 400  # people group by columns of up to about this many values
_SUMS = 0.6  # how much sums and ranges matter, beside naming a groupable column's values
_RANGES = 0.5
_KEY_RANGES = 0.05


def choose_cuts(states: States) -> list[NDArray[np.intp]]:
    """Split the bin with the most spread, again and again. NULL is always a bin of its own.

    Spread is in rank, so that bins hold similar shares of the rows, and for numbers also in value,
    so that the tails that dominate a sum get bins of their own.
    """
    values, counts = len(states.counts), states.counts
    wanted = [bins for bins in BINS if bins * 1.4 < values]
    if not wanted:
        return []
    axes = [counts.cumsum() - counts / 2]
    if states.column.kind in NUMBERS:
        axes.append(states.means)
    weighted = [counts * _standardized(axis, counts) for axis in axes]
    rows, *sums = (np.append(0, terms.cumsum()) for terms in (counts, *weighted))
    appeal = _appeal(states)
    splits: list[tuple[float, int, int, int]] = []

    def consider(start: int, stop: int) -> None:
        if stop - start > 1:
            inner, total = slice(start + 1, stop), rows[stop] - rows[start]
            left = rows[inner] - rows[start]
            apart = sum(
                (s[inner] - s[start] - left * (s[stop] - s[start]) / total) ** 2 for s in sums
            )
            gains = apart * total / (left * (total - left)) * appeal[inner]
            best = int(gains.argmax())
            heapq.heappush(splits, (-gains[best], start, start + 1 + best, stop))

    firsts = [0]
    consider(0, values)
    while len(firsts) < wanted[-1]:
        _, start, middle, stop = heapq.heappop(splits)
        firsts.append(middle)
        consider(start, middle)
        consider(middle, stop)
    null = [values] * states.column.has_null
    return [np.array(sorted(firsts[:bins]) + null, np.intp) for bins in wanted]


def losses(states: States, key: bool = False) -> list[float]:
    """The error that is left where a column is unknown, and then known to each of its levels.

    The figures are relative. They add the three uses of a column: naming its values in filters and
    groups, bounding it in ranges, and summing it. A join's key is never summed, and seldom bounded.
    """
    column, counts = states.column, states.counts
    if len(counts) < 2:
        return [float(column.size > 1), 0.0]
    shares = counts / counts.sum()
    summed, ranges = column.kind in NUMBERS and not key, _KEY_RANGES if key else _RANGES
    numbers = _standardized(states.means, counts) if summed else None
    named = 1.0 if len(counts) <= GROUPS else 0.3 if column.kind in ORDERED else 0.5
    if column.spans:
        named *= 1 - float(shares[column.spans.states].sum())
    spread = 0.0
    if numbers is not None:
        scaled = states.means / (np.abs(states.means).max() or 1)
        mean = shares @ scaled
        spread = min(2.0, np.sqrt(shares @ (scaled - mean) ** 2) / (abs(mean) + 1e-300))
    information = -shares @ np.log(shares)
    left = []
    for cuts in (np.zeros(1, np.intp), *column.cuts):
        firsts = cuts[cuts < len(counts)]
        lengths, masses = np.diff(firsts, append=len(counts)), np.add.reduceat(shares, firsts)
        loss = named * max(0, 1 + float(masses @ np.log(masses) / information))
        if column.kind in ORDERED:
            loss += ranges * (1.5 - named) * float(masses**1.5 @ (lengths > 1))
        if numbers is not None:
            means = (np.add.reduceat(shares * numbers, firsts) / masses).repeat(lengths)
            loss += _SUMS * spread * np.sqrt(shares @ (numbers - means) ** 2)
        left.append(float(loss))
    return [*left, 0.0]


def _standardized(values: Values, counts: Values) -> Values:
    scaled = values / (np.abs(values).max() or 1)
    centred = scaled - np.average(scaled, weights=counts)
    standardized: Values = centred / (np.sqrt(np.average(centred**2, weights=counts)) or 1)
    return standardized


def _appeal(states: States) -> Values:
    """A bonus for cutting before each state: times are best cut where a day, month or year ends."""
    appeal = np.ones(len(states.counts))
    if states.column.kind in TIMES:
        for units in calendar(states.column.kind, states.keys)[-3:]:
            appeal[1:] += 0.2 * (units[1:] != units[:-1])
    return appeal
