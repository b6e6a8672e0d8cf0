"""A small relation by one more index, as a dense table of running totals.

A range on that index then costs two rows of the table, however many cells it would select.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pg_bayes.engine.factors import Codes, Values, add_up
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.relation import Allowed, Relation
from pg_bayes.engine.tree import Key, Measure, Tally, codes_at, times

MAX_CELLS = 1 << 22


class Slab:
    """The counts of `large` by `index`, and by `anchor`, which numbers the cells of `small`."""

    def __init__(self, small: Relation, large: Relation, anchor: int, index: int) -> None:
        self.small = small
        self.index = index
        self._large = large
        self._anchor = anchor
        self.means = Memo(self._means, limit=16)

    @cached_property
    def running(self) -> Values:
        """Row `s` counts the rows of each small cell whose state is before `s`."""
        table = self._counts()
        for state in range(1, len(table)):  # quicker than cumsum down the columns
            table[state] += table[state - 1]
        return table

    def rows(self, allowed: Allowed, positions: Codes | None) -> Values:
        """How many rows of some small cells have an allowed state."""
        edges: Sequence[int] = allowed[:2]
        if allowed.mask is not None:
            padded = np.zeros(len(allowed.mask) + 2, np.bool_)
            padded[1:-1] = allowed.mask
            edges = (padded[1:] != padded[:-1]).nonzero()[0].tolist()
        rows: Values = self.running[edges[1]] - self.running[edges[0]]
        for position in range(2, len(edges), 2):
            rows += self.running[edges[position + 1]] - self.running[edges[position]]
        return (rows if positions is None else rows.take(positions)).astype(np.float64)

    def block(self, allowed: Allowed | None, positions: Codes | None) -> tuple[Values, int]:
        """The rows by allowed state and small cell, and the first of those states."""
        start, stop, mask, _ = allowed or Allowed(0, len(self.running) - 1)
        running = self.running[start : stop + 1]
        running = running if positions is None else running.take(positions, 1)
        block = (running[1:] - running[:-1]).astype(np.float64, copy=False)
        return (block if mask is None else block * mask[start:stop, None]), start

    def _counts(self) -> Values:
        large, cells = self._large, self.small.cells
        kind = np.min_scalar_type(int(self.small.counts.max()))
        table = np.zeros((large.sizes[self.index] + 1, cells), kind)
        flat = (large.codes[self.index].astype(np.intp) + 1) * cells + large.codes[self._anchor]
        np.add.at(table.ravel(), flat, large.counts.astype(kind))
        return table

    def _means(self, measure: Measure) -> Values:
        large = self._large
        values = large.counts * measure.vectors[self.index].take(large.codes[self.index])
        return add_up(large.codes[self._anchor], values, self.small.cells) / self.small.counts


@dataclass(eq=False)
class SlabPlan:
    """A contraction over a slab, for selections without shares."""

    slab: Slab
    selected: list[int]  # the indices of the small relation that have a condition
    measured: list[int]
    keeps_index: bool
    measures_index: bool

    def tally(
        self,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key],
        measures: Sequence[Measure],
        limit: float = np.inf,
    ) -> Tally:
        """As a tree's, but no join is needed, so no `limit` can be passed."""
        slab, small = self.slab, self.slab.small
        positions = small.matching([(index, allowed[index]) for index in self.selected])
        means: list[Values | None] = [None] * len(measures)
        for index in self.measured:
            codes = codes_at(small, index, positions)
            for number, measure in enumerate(measures):
                means[number] = times(means[number], measure.vectors.get(index), codes)
        own = allowed.get(slab.index)
        if self.keeps_index:
            return self._by_state(own, positions, keys, measures, means)
        if own:
            rows = slab.rows(own, positions)
        else:
            rows = small.counts if positions is None else small.counts.take(positions)
        if self.measures_index:
            block, start = slab.block(own, positions) if own else (None, 0)
            for number, measure in enumerate(measures):
                if (vector := measure.vectors.get(slab.index)) is None:
                    continue
                if block is None:
                    mean = slab.means[measure][slice(None) if positions is None else positions]
                else:
                    mean = vector[start : start + len(block)] @ block / np.maximum(rows, 1)
                means[number] = mean if (before := means[number]) is None else before * mean
        kept = [key.classes(codes_at(small, key.index_, positions)) for key in keys]
        return Tally.of(kept, rows, means)

    def _by_state(
        self,
        allowed: Allowed | None,
        positions: Codes | None,
        keys: Sequence[Key],
        measures: Sequence[Measure],
        means: list[Values | None],
    ) -> Tally:
        slab = self.slab
        block, start = slab.block(allowed, positions)
        cells: Codes | None
        if all(key.index_ == slab.index for key in keys):
            rows = block.sum(axis=1)
            states, cells = rows.nonzero()[0], None
            rows = rows.take(states)
            means = [None if mean is None else (block @ mean).take(states) / rows for mean in means]
        else:
            states, cells = (block > 0).nonzero()
            rows = block[states, cells]
            means = [None if mean is None else mean.take(cells) for mean in means]
            cells = cells if positions is None else positions.take(cells)
        states = states + start
        for number, measure in enumerate(measures):
            means[number] = times(means[number], measure.vectors.get(slab.index), states)
        kept = [
            key.classes(
                states if key.index_ == slab.index else codes_at(slab.small, key.index_, cells)
            )
            for key in keys
        ]
        return Tally.of(kept, rows, means)
