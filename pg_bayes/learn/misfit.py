"""Hold a network against a table's rows along time, to find where it is wrong beyond its bounds."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Values, flatten
from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.tree import Key
from pg_bayes.errors import TooLarge
from pg_bayes.learn.dependence import level_within
from pg_bayes.learn.survey import Rows
from pg_bayes.model.calibration import Calibration
from pg_bayes.model.column import ORDERED, TIMES
from pg_bayes.model.inference import Inference, Shape
from pg_bayes.model.network import Network
from pg_bayes.model.spots import Spot

Mask = NDArray[np.bool_]

RECENT_ROWS = 2**16
_AXES = 3
_SINGLES, _PAIRS = 48, 10  # of the other columns, to try along each axis
_FINE_BINS, _FEW_BINS = 17, 5
_NEWEST_PART, _MOST_PARTS = 128, 128  # the rows of one; how many make up the whole table
_FEWEST_ROWS = 30
_DEVIATIONS = 4.5
_NEAR = 2  # parts
_MAX_RATIO = 1000.0
_MARGIN = 1.5  # on the error that is seen, as errors cancel in the part where a change begins


class Misfit(NamedTuple):
    share: float  # of the rows that were looked at: how many lie where the bounds allow for none
    spot: Spot


def table_misfits(network: Network, sample: Rows) -> list[Misfit]:
    """Along each time, and each column whose new values are in the last rows. The worst first."""
    if network.exact:
        return []
    inference = Inference(network)
    count = min(RECENT_ROWS, len(sample[0]) // 16)
    last = [codes[len(codes) - count :] for codes in sample]
    axes = {
        number: np.arange(column.size) < len(column.values)
        for number, column in enumerate(network.columns)
        if column.kind in TIMES
    }
    hot = _mostly_in(inference, last, len(sample[0]) / network.rows)
    return _misfits(inference, sample, [*axes.items(), *(h for h in hot if h[0] not in axes)])


def recent_misfits(network: Network, rows: Rows) -> list[Misfit]:
    """Among the values that occur mostly in some rows, such as the newest dates."""
    inference = Inference(network)
    return _misfits(inference, rows, _mostly_in(inference, rows, 1.0))


def _mostly_in(inference: Inference, rows: Rows, rate: float) -> list[tuple[int, Mask]]:
    found = []
    for column, codes in enumerate(rows):
        totals = inference.totals(column) * rate
        seen = np.bincount(codes, None, len(totals))
        states = seen > totals / 2
        if (count := seen[states].sum()) >= _FEWEST_ROWS:
            found.append((-count, column, states))
    return [(column, states) for _, column, states in sorted(found)]


def _misfits(inference: Inference, rows: Rows, axes: list[tuple[int, Mask]]) -> list[Misfit]:
    calibration, found = Calibration(inference), list[Misfit]()
    for column, states in axes[:_AXES]:
        totals = inference.totals(column) * states
        later = totals[::-1].cumsum()[::-1] - totals
        recent = states & (later < min(RECENT_ROWS, inference.network.rows / 8))
        for chosen, probes in zip((states, recent), _probes(len(rows), column), strict=True):
            axis = _Axis(inference, calibration, rows, column, chosen, later)
            for others in probes:
                if not inference.knows_each_row(frozenset((column, *others))):
                    with suppress(TooLarge):
                        found += axis.compare(others)
    return sorted(found, key=lambda misfit: -misfit.share)


def _probes(columns: int, axis: int) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    random = np.random.default_rng(0)
    others = [column for column in random.permutation(columns).tolist() if column != axis]
    pairs = list(combinations(others[:_SINGLES], 2))
    chosen = random.permutation(len(pairs))[:_PAIRS]
    return [(column,) for column in others[:_SINGLES]], [pairs[number] for number in chosen]


class _Axis:
    """Some states of a column, in parts that double from the newest back, up to an even size."""

    def __init__(
        self,
        inference: Inference,
        calibration: Calibration,
        rows: Rows,
        column: int,
        states: Mask,
        later: Values,
    ) -> None:
        self._inference, self._calibration, self._rows = inference, calibration, rows
        self._states, self._allowed = states, {column: Allowed.of(states)}
        even = max(inference.network.rows / _MOST_PARTS, 4 * _NEWEST_PART)
        doublings = np.log2(1 + np.minimum(later, even) / _NEWEST_PART)
        parts = (doublings + np.maximum(later / even - 1, 0)).astype(np.intp) * states
        self._key = Key(column, int(parts.max()) + 1, parts)
        self._inside = np.flatnonzero(states.take(rows[column]))
        self._parts = parts.take(rows[column].take(self._inside))

    def compare(self, others: tuple[int, ...]) -> Iterator[Misfit]:
        keys = [self._key, *(self._coarse(column, len(others)) for column in others)]
        sizes = tuple(key.size for key in keys)
        codes = [key.classes(self._rows[key.index_].take(self._inside)) for key in keys[1:]]
        places = flatten([self._parts, *codes], sizes, len(self._parts))
        seen = np.bincount(places, None, prod(sizes)).reshape(sizes).astype(np.float64)
        expected, widths = self._expect(keys, sizes)
        # The rows may be a sample.
        inner = tuple(range(1, len(sizes)))
        rates = seen.sum(inner, keepdims=True) / expected.sum(inner, keepdims=True).clip(1e-9)
        expected, widths = expected * rates, widths * rates
        unusual = _surprise(seen, expected, widths) > _DEVIATIONS
        # A slight change shows only in all the rows since it together.
        since = _surprise(*(values.cumsum(0) for values in (seen, expected, widths)))
        start = int(since.max(inner).argmax())
        unusual[: start + 1] |= since[start] > _DEVIATIONS
        if unusual.any():
            # The bounds that a spot is added to allow for the usual bias already.
            wrong = (np.abs(seen - expected) - widths).clip(0)
            share = float(wrong[unusual].sum() / 2 / seen.sum())
            yield Misfit(share, self._spot(keys, unusual, wrong, expected))

    def _coarse(self, number: int, together: int) -> Key:
        column = self._inference.network.columns[number]
        few = together > 1 and column.kind in ORDERED
        level = level_within(column, _FEW_BINS if few else _FINE_BINS)
        return Key(number, column.bins(level), column.coarsen(column.finest, level))

    def _expect(self, keys: list[Key], sizes: tuple[int, ...]) -> tuple[Values, Values]:
        """The rows in each cell, and how much of their bounds is for bias and not for chance."""
        tally = self._inference.tally(self._allowed, keys)
        places = flatten(tally.keys, sizes, len(tally.rows))
        doubts = tally.rows * (0 if tally.chances is None else 1 - tally.chances)
        rows, noise = (
            np.bincount(places, values, prod(sizes)).astype(np.float64).clip(0)
            for values in (tally.rows, doubts)
        )
        sources = [(Shape.of(self._allowed, keys, ()), self._allowed)]
        whole, chance = (
            self._calibration.widths("count", sources, noise, n) for n in (noise, 0 * noise)
        )
        return rows.reshape(sizes), (whole - chance).reshape(sizes)

    def _spot(self, keys: list[Key], unusual: Mask, wrong: Values, expected: Values) -> Spot:
        """The box around the unusual cells, with the error along its last column."""
        axes = range(unusual.ndim)
        sides = [np.asarray(unusual.any(tuple(set(axes) - {axis}))) for axis in axes[:-1]]
        # Rows that one part lacks lie in those near it.
        sides[0] = np.convolve(sides[0], np.ones(2 * _NEAR + 1))[_NEAR:-_NEAR] > 0
        box, inner = np.ix_(*sides), tuple(axes[:-1])
        ratios = wrong[box].sum(inner) / np.maximum(expected[box].sum(inner), 1e-9)
        # A part that is worse than the others has more than its share of the doubt.
        rest = tuple(axes[1:])
        parts = sides[0].astype(np.float64)
        allowed = np.maximum((expected[box] * ratios).sum(rest), 1e-9)
        parts[sides[0]] = np.ceil(wrong[box].sum(rest) / allowed).clip(1, _MAX_RATIO)
        ratios = np.minimum(_MARGIN * ratios, _MAX_RATIO)
        vectors: list[Values | Mask] = [parts, *sides[1:], ratios.round(2)]
        spot = {
            key.index_: _by_state(key, vector) for key, vector in zip(keys, vectors, strict=True)
        }
        spot[self._key.index_] *= self._states
        return spot


def _surprise(seen: Values, expected: Values, widths: Values) -> Values:
    """By how many standard deviations each count misses, beyond the usual bias."""
    return np.asarray((np.abs(seen - expected) - widths) / np.sqrt(np.maximum(seen, expected) + 1))


def _by_state(key: Key, vector: Values | Mask) -> Values:
    assert key.mapping is not None
    return vector.astype(np.float64).take(key.mapping)
