"""How the columns of two tables depend on each other, in a sample of their joined rows."""

from itertools import product
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.model.column import Column
from pg_bayes.model.network import View
from pg_bayes.store.links import Bridge

COARSE_BINS = 17  # that dependence is sought in, with NULL: about what a filter tells apart
_LEAST_EXPECTED = 5  # rows in a cell, for its contingency to be more than noise
_DEVIATIONS = 5  # of chance, as many pairs are tried
_NEARLY_AS_STRONG = 0.75


class Observed(NamedTuple):
    """One column of the sample, in the bins of a view."""

    view: View
    column: Column
    codes: Codes

    @property
    def bins(self) -> int:
        return self.column.bins(self.view.level)

    def at(self, level: int) -> "Observed":
        if level == self.view.level:
            return self
        bins = self.column.coarsen(self.view.level, level)
        view = View(self.view.column, level)
        return Observed(view, self.column, bins[self.codes])

    def coarse(self) -> "Observed":
        return self.at(level_within(self.column, COARSE_BINS))


def level_within(column: Column, bins: int) -> int:
    """The finest level with at most so many bins, or else the coarsest."""
    return max((n for n in range(column.finest + 1) if column.bins(n) <= bins), default=0)


def are_dependent(one: Codes, other: Codes) -> bool:
    """Whether two columns of a sample are tied more than chance would tie them."""
    counts = _cross(one, other, int(one.max()) + 1, int(other.max()) + 1)
    return _contingency(counts, _independent(counts)) > 0


def count_bridge(left: Observed, right: Observed, rows: float) -> Bridge:
    counts = _table(left, right)
    return Bridge(left.view, right.view, counts * rows / counts.sum())


def choose_ends(left: list[Observed], right: list[Observed]) -> tuple[Observed, Observed] | None:
    """The views that a bridge should join, if any two depend on each other."""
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


def _table(one: Observed, other: Observed) -> Values:
    return _cross(one.codes, other.codes, one.bins, other.bins)


def _cross(one: Codes, other: Codes, height: int, width: int) -> Values:
    cells = np.bincount(one * width + other, minlength=height * width)
    return cells.reshape(height, width).astype(np.float64)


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
