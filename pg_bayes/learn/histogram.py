"""An ordered column's values as disjoint intervals, with true ends, counts, means and variances."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.learn.reading.keys import DAY, Keys, Transfer
from pg_bayes.model.column import TIMES, Kind

_SECOND = 1_000_000
_CLOCK_UNITS = (_SECOND, 60 * _SECOND, 900 * _SECOND, 3600 * _SECOND)
_FOR_HOURS = 4  # times the spans, as with none for each hour a day has no cycle


class Histogram(NamedTuple):
    """An interval whose ends are the same key is one value, with its exact count."""

    lows: Keys
    highs: Keys
    counts: Values
    means: Values
    variances: Values

    @classmethod
    def of(cls, transfer: Transfer, keys: Keys, counts: Codes | Values) -> "Histogram":
        means = np.nan_to_num(transfer.numbers(keys), posinf=0, neginf=0)
        return cls(keys, keys, counts.astype(np.float64), means, np.zeros(len(keys)))

    def add(self, values: "Histogram") -> "Histogram":
        """Take in single values. Each joins the interval that it lies in, or becomes a new one."""
        after = np.searchsorted(self.lows, values.lows, "right")
        joins = (
            (after > 0) & (values.lows <= self.highs[after - 1]) if len(self.lows) else after > 0
        )
        both = Histogram(*[np.insert(a, after, b) for a, b in zip(self, values, strict=True)])
        firsts = np.flatnonzero(np.insert(np.ones(len(self.lows), np.bool_), after, ~joins))
        return both._merge(firsts, both.highs[firsts])

    def unite(self, other: "Histogram") -> "Histogram":
        """Take in any intervals. Those that overlap become one."""
        order = np.concatenate([self.lows, other.lows]).argsort(kind="stable")
        both = Histogram(*[np.concatenate(pair)[order] for pair in zip(self, other, strict=True)])
        reach = np.maximum.accumulate(both.highs)
        firsts = np.flatnonzero(np.append(True, both.lows[1:] > reach[:-1]))
        return both._merge(firsts, reach[np.append(firsts[1:], len(reach)) - 1])

    def reduce(self, transfer: Transfer, limit: int) -> "Histogram":
        """Merge neighbours into about `limit` intervals. Frequent and non-finite values stay."""
        lows, highs = transfer.numbers(self.lows), transfer.numbers(self.highs)
        frequent = self.counts > self.counts.sum() * min(3 / limit, 0.1)
        alone = ~np.isfinite(lows) | frequent
        if transfer.kind in TIMES:
            cut = self._calendar_cuts(transfer.kind, limit)
        else:
            cut = self._even_cuts(limit)
        cut |= alone[1:] | alone[:-1]
        if transfer.kind not in TIMES:
            # Equal values that print differently must not end up on both sides of a span's end.
            cut &= lows[1:] != highs[:-1]
        firsts = np.flatnonzero(np.append(True, cut))
        return self._merge(firsts, self.highs[np.append(firsts[1:], len(lows)) - 1])

    def _calendar_cuts(self, kind: Kind, limit: int) -> NDArray[np.bool_]:
        for place, units in enumerate(calendar(kind, self.lows)):
            cut: NDArray[np.bool_] = units[1:] != units[:-1]
            hours = kind is not Kind.DATE and place == len(_CLOCK_UNITS) - 1
            if cut.sum() < limit * (_FOR_HOURS if hours else 1):
                return cut
        cut &= cut.cumsum() % (cut.sum() // limit + 1) == 0  # every few years
        return cut

    def _even_cuts(self, limit: int) -> NDArray[np.bool_]:
        """Half of the cuts even out the rows, and half narrow the intervals of sparse tails."""
        gaps = np.abs(np.diff(self.means / 2, prepend=self.means[0] / 2))
        spread = np.sqrt(gaps) * np.sqrt(self.counts)
        shares = self.counts / self.counts.sum() + spread / (spread.sum() or 1)
        bins = ((shares.cumsum() - shares / 2) * limit / 2).astype(np.intp)
        cut: NDArray[np.bool_] = bins[1:] != bins[:-1]
        return cut

    def _merge(self, firsts: Codes, highs: Keys) -> "Histogram":
        lengths = np.diff(firsts, append=len(self.lows))
        counts = np.add.reduceat(self.counts, firsts)
        shares = self.counts / counts.repeat(lengths)
        with np.errstate(over="ignore"):  # beyond about 1e154, a variance is the largest float
            means = np.nan_to_num(np.add.reduceat(shares * self.means, firsts))
            squares = self.variances + (self.means - means.repeat(lengths)) ** 2
            variances = np.nan_to_num(np.add.reduceat(shares * squares, firsts))
        return Histogram(self.lows[firsts], highs, counts, means, variances)


def clock_unit(keys: Keys, limit: int) -> int:
    """The finest unit, up to a day, in which some sorted timestamps take under `limit` values."""
    return next((u for u in _CLOCK_UNITS if np.count_nonzero(np.diff(keys // u)) < limit), DAY)


def calendar(kind: Kind, keys: Keys) -> list[Keys]:
    """The number of each time's second, minute, quarter hour, hour, day, month and year, in UTC."""
    clock = [] if kind is Kind.DATE else [keys // unit for unit in _CLOCK_UNITS]
    days = keys if kind is Kind.DATE else keys // DAY
    months = (np.datetime64("2000-01-01") + days).astype("datetime64[M]").astype(np.int64)
    return [*clock, days, months, months // 12]
