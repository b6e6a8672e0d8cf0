"""A large sparse factor, indexed so that a selection touches little more than what it keeps."""

from collections.abc import Callable, Mapping
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes, Sparse, Values, add_up, project, runs
from pg_bayes.engine.memo import Memo

# Below this many cells, narrowing the work costs more than the work.
SMALL = 4096
# Comparing every code beats following an index once this share of the cells is kept.
SCAN_SHARE = 0.12


class Allowed(NamedTuple):
    """The states of one index that a selection keeps: a range, perhaps with holes.

    `mask` and `shares` cover all states. A share under 1 keeps only part of a state.
    """

    start: int
    stop: int
    mask: NDArray[np.bool_] | None = None
    shares: Values | None = None

    @classmethod
    def of(cls, weights: Values | NDArray[np.bool_]) -> "Allowed":
        """From a truth value or a share for each state."""
        mask = weights.astype(np.bool_, copy=False)
        states = mask.nonzero()[0]
        if not len(states):
            return cls(0, 0)
        start, stop = int(states[0]), int(states[-1]) + 1
        whole = mask is weights or weights[states].min() == 1
        return cls(
            start,
            stop,
            None if stop - start == len(states) else mask,
            None if whole else weights.astype(np.float64, copy=False),
        )

    def weights(self, size: int) -> Values:
        """The share that is kept of each state."""
        if self.shares is not None:
            return self.shares
        weights = np.zeros(size)
        weights[self.start : self.stop] = 1
        return weights if self.mask is None else weights * self.mask


Condition = tuple[int, Allowed]


class Relation:
    """Counted cells, whose code arrays and sort orders are built when first needed.

    It has every index of one state.
    """

    def __init__(
        self, counts: Values, sizes: Mapping[int, int], source: Callable[[int], Codes]
    ) -> None:
        self.counts = counts
        self.cells = len(counts)
        self.sizes = sizes
        self.codes: Memo[int, Codes] = Memo(
            lambda i: (
                np.zeros(len(counts), np.uint8) if sizes[i] == 1 else _compact(source(i), sizes[i])
            )
        )
        self.totals: Memo[int, Values] = Memo(lambda i: add_up(self.codes[i], counts, sizes[i]))
        self._lengths: Memo[int, Codes] = Memo(lambda i: np.bincount(self.codes[i], None, sizes[i]))
        self._starts: Memo[int, Codes] = Memo(lambda i: np.append(0, self._lengths[i].cumsum()))
        self.order: Memo[int, Codes] = Memo(
            lambda i: self.codes[i].argsort(kind="stable").astype(np.int32)
        )
        self._narrowed = Memo(self._narrow, limit=256)

    def narrowed(self, indices: frozenset[int]) -> "Relation":
        """The marginal on some indices, where that is sure to be much smaller."""
        return self._narrowed[indices]

    def matching(self, conditions: list[Condition]) -> Codes | None:
        """The positions of the cells that meet every condition, or None for all of them."""
        if not conditions:
            return None
        if self.cells <= SMALL:
            return self.meeting(conditions).nonzero()[0]
        ranked = sorted([(self._kept(*c), number, c) for number, c in enumerate(conditions)])
        rest = [condition for kept, _, condition in ranked if kept < self.cells]
        if not rest:
            return None
        ranges = [condition for condition in rest if condition[1].mask is None]
        if ranked[0][0] > SCAN_SHARE * self.cells and len(ranges) > 1:
            positions: Codes = self.meeting(ranges).nonzero()[0]
            rest = [condition for condition in rest if condition[1].mask is not None]
        else:
            positions = self._look_up(*rest.pop(0))
        for index, allowed in rest:
            keep = _meets(self.codes[index].take(positions), allowed)
            positions = positions.take(keep.nonzero()[0])
        return positions

    def meeting(self, conditions: list[Condition]) -> NDArray[np.bool_]:
        """For each cell, whether it meets all of one or more conditions."""
        keep = _meets(self.codes[conditions[0][0]], conditions[0][1])
        for index, allowed in conditions[1:]:
            keep &= _meets(self.codes[index], allowed)
        return keep

    def _kept(self, index: int, allowed: Allowed) -> int:
        if allowed.mask is not None:
            return int(self._lengths[index] @ allowed.mask)
        starts = self._starts[index]
        return int(starts.item(allowed.stop) - starts.item(allowed.start))

    def _look_up(self, index: int, allowed: Allowed) -> Codes:
        starts, order = self._starts[index], self.order[index]
        if allowed.mask is None:
            return order[starts.item(allowed.start) : starts.item(allowed.stop)].astype(np.intp)
        states = allowed.mask.nonzero()[0]
        found = runs(starts.take(states), self._lengths[index].take(states))
        return order.take(found).astype(np.intp)

    def _narrow(self, wanted: frozenset[int]) -> "Relation":
        indices = tuple(sorted(wanted))
        sizes = tuple(self.sizes[index] for index in indices)
        if self.cells <= SMALL or prod(sizes) > min(self.cells // 2, 1 << 15):
            return self
        whole = Sparse(indices, sizes, [self.codes[index] for index in indices], self.counts)
        marginal = project(whole, indices)
        codes = dict(zip(indices, marginal.codes, strict=True))
        return Relation(marginal.values, self.sizes, codes.__getitem__)


def _meets(codes: Codes, allowed: Allowed) -> NDArray[np.bool_]:
    start, stop, mask, _ = allowed
    if mask is not None:
        return mask.take(codes)
    if stop - start == 1:
        return np.equal(codes, start)
    if start == 0:
        return codes < stop
    # Unsigned codes below the range wrap around, so one comparison tests both ends.
    return codes - start < stop - start


def _compact(codes: Codes, size: int) -> Codes:
    return codes.astype(np.min_scalar_type(size), copy=False)
