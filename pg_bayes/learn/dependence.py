"""How the columns of two tables depend on each other, in a sample of their joined rows."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.model.column import Column
from pg_bayes.model.network import View
from pg_bayes.store.links import ALONE, COARSE_BINS, Bridge

_LEAST_EXPECTED = 5  # rows in a cell, for its contingency to be more than noise
_DEVIATIONS = 5  # of chance, as many pairs are tried
_NEARLY_AS_STRONG = 0.75


class Observed(NamedTuple):
    """One column of the sample, in the bins of a view."""

    view: View
    column: Column
    codes: Codes
    shares: Values  # of each bin in the column's own table

    @property
    def bins(self) -> int:
        return len(self.shares)

    def at(self, level: int) -> "Observed":
        if level == self.view.level:
            return self
        bins = self.column.coarsen(self.view.level, level)
        view = View(self.view.column, level)
        shares = np.bincount(bins, self.shares).astype(np.float64)
        return Observed(view, self.column, bins[self.codes], shares)

    def coarse(self) -> "Observed":
        return self.at(level_within(self.column, COARSE_BINS))


def level_within(column: Column, bins: int) -> int:
    """The finest level with at most so many bins, or else the coarsest."""
    return max((n for n in range(column.finest + 1) if column.bins(n) <= bins), default=0)


def are_dependent(one: Codes, other: Codes) -> bool:
    """Whether two columns of a sample are tied more than chance would tie them."""
    counts = _cross(one, other, int(one.max()) + 1, int(other.max()) + 1)
    return _contingency(counts, _independent(counts)) > 0


def find_dependence(
    left: list[Observed], right: list[Observed], rows: float
) -> tuple[Bridge | None, dict[tuple[int, int], float]]:
    """The bridge of a join of so many rows, and the bias that it leaves in each pair of columns."""
    ends = _choose_ends(left, right)
    biases = dict(_biases([o.coarse() for o in left], [o.coarse() for o in right], ends))
    biases = {pair: bias for pair, bias in biases.items() if bias}
    return ends and count_bridge(*ends, rows), biases


def count_bridge(left: Observed, right: Observed, rows: float) -> Bridge:
    counts = _table(left, right)
    return Bridge(left.view, right.view, counts * rows / counts.sum())


def _choose_ends(left: list[Observed], right: list[Observed]) -> tuple[Observed, Observed] | None:
    coarse = [[observed.coarse() for observed in side] for side in (left, right)]
    pairs = []
    for (one, rough), (other, rougher) in product(
        zip(left, coarse[0], strict=True), zip(right, coarse[1], strict=True)
    ):
        if are_dependent(rough.codes, rougher.codes):
            pairs.append(_best_views(one, other))
    if not pairs:
        return None
    # Other columns reach the bridge through their own model. So where several pairs are about as
    # strong, as an order's dates are, take the one that tells most about the rest of its tables.
    least = _NEARLY_AS_STRONG * max(pair[0] for pair in pairs)
    strong = [pair for pair in pairs if pair[0] >= least]
    best = max(strong, key=lambda p: p[0] + _centrality(p[1], left) + _centrality(p[2], right))
    return best[1], best[2]


def _best_views(one: Observed, other: Observed) -> tuple[float, Observed, Observed]:
    """The levels at which two columns tell most about each other, and how much."""
    finest = _table(one, other)

    def information(levels: tuple[int, int]) -> float:
        counts = finest
        for axis, (observed, level) in enumerate(zip((one, other), levels, strict=True)):
            if level < observed.view.level:
                bins = observed.column.coarsen(observed.view.level, level)
                counts = np.add.reduceat(counts, np.flatnonzero(np.diff(bins, prepend=-1)), axis)
        return _information(counts)

    best = max(product(range(one.view.level + 1), range(other.view.level + 1)), key=information)
    return max(information(best), 0.0), one.at(best[0]), other.at(best[1])


def _centrality(end: Observed, side: list[Observed]) -> float:
    others = (other for other in side if other.view.column != end.view.column)
    return sum(max(_information(_table(end, other)), 0.0) for other in others)


def _biases(
    left: list[Observed], right: list[Observed], ends: tuple[Observed, Observed] | None
) -> Iterator[tuple[tuple[int, int], float]]:
    """Hold the sample against one in which all dependence passes through the bridge."""
    if ends is None:
        for one, other in product(left, right):
            counts = _table(one, other)
            yield (one.view.column, other.view.column), _contingency(counts, _independent(counts))
    else:
        across = _table(*ends)
        given = [
            [_given(end, o) for o in side] for end, side in zip(ends, (left, right), strict=True)
        ]
        for (one, ours), (other, theirs) in product(
            zip(left, given[0], strict=True), zip(right, given[1], strict=True)
        ):
            bias = _contingency(_table(one, other), ours.T @ across @ theirs)
            yield (one.view.column, other.view.column), bias
    # Rows with some values may also have more matches than others, which no pair shows.
    for side, observations in enumerate((left, right)):
        for observed in observations:
            number = observed.view.column
            if ends is None or ends[side].view.column != number:
                counts = np.bincount(observed.codes, minlength=observed.bins).astype(np.float64)
                bias = _contingency(counts, observed.shares * counts.sum())
                yield (ALONE, number) if side else (number, ALONE), bias


def _table(one: Observed, other: Observed) -> Values:
    return _cross(one.codes, other.codes, one.bins, other.bins)


def _cross(one: Codes, other: Codes, height: int, width: int) -> Values:
    cells = np.bincount(one * width + other, minlength=height * width)
    return cells.reshape(height, width).astype(np.float64)


def _given(end: Observed, other: Observed) -> Values:
    counts = _table(end, other)
    shares: Values = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    return shares


def _independent(counts: Values) -> Values:
    expected: Values = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    return expected


def _information(counts: Values) -> float:
    """Mutual information in nats, less Akaike's price for the cells that it takes."""
    seen = counts > 0
    gain = counts[seen] @ np.log(counts[seen] / _independent(counts)[seen])
    free = seen.sum() - seen.any(0).sum() - seen.any(1).sum() + 1
    return float((gain - max(free, 0)) / counts.sum())


def _contingency(counts: Values, expected: Values) -> float:
    """The mean square contingency beyond chance, or 0 if chance could explain it all."""
    scale = np.maximum(expected, _LEAST_EXPECTED)
    chance = float((expected / scale).sum())
    excess = float(((counts - expected) ** 2 / scale).sum()) - chance
    return excess / float(counts.sum()) if excess > _DEVIATIONS * np.sqrt(2 * chance + 2) else 0.0
