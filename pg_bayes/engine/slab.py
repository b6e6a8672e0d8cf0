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
    def running(self) -> Codes:
        """Row `s` counts the rows of each small cell whose state is before `s`."""
        large, cells = self._large, self.small.cells
        table = np.zeros(
            (large.sizes[self.index] + 1, cells), np.min_scalar_type(int(self.small.counts.max()))
        )
        flat = (large.codes[self.index].astype(np.intp) + 1) * cells + large.codes[self._anchor]
        np.add.at(table.ravel(), flat, large.counts.astype(table.dtype))
        for state in range(1, len(table)):
            table[state] += table[state - 1]
        return table

    def counts(self, allowed: Allowed, positions: Codes | None) -> Values:
        """How many rows of some small cells have an allowed state."""
        edges: Sequence[int] = allowed[:2]
        if allowed.mask is not None:
            edges = np.diff(allowed.mask, prepend=False, append=False).nonzero()[0].tolist()
        rows = self.running[edges[1]] - self.running[edges[0]]
        for position in range(2, len(edges), 2):
            rows += self.running[edges[position + 1]] - self.running[edges[position]]
        return (rows if positions is None else rows.take(positions)).astype(np.float64)

    def _means(self, measure: Measure) -> Values:
        large = self._large
        values = large.counts * measure.vectors[self.index].take(large.codes[self.index])
        return add_up(large.codes[self._anchor], values, self.small.cells) / self.small.counts


@dataclass(eq=False)
class SlabPlan:
    """A contraction in which the slab's index is kept and no other is, or else is not kept and is
    not both selected and measured. No selection may have shares.
    """

    slab: Slab
    selected: list[int]  # the indices of the small relation that have a condition
    measured: list[int]

    def tally(
        self, allowed: Mapping[int, Allowed], keys: Sequence[Key], measures: Sequence[Measure]
    ) -> Tally:
        slab, small = self.slab, self.slab.small
        positions = small.matching([(index, allowed[index]) for index in self.selected])
        means: list[Values | None] = [None] * len(measures)
        for index in self.measured:
            codes = codes_at(small, index, positions)
            means = [
                times(m, own.vectors.get(index), codes)
                for m, own in zip(means, measures, strict=True)
            ]
        if keys and keys[0].index_ == slab.index:
            return self._by_state(allowed.get(slab.index), positions, keys, measures, means)
        if slab.index in allowed:
            rows = slab.counts(allowed[slab.index], positions)
        else:
            positions = np.arange(small.cells) if positions is None else positions
            rows = small.counts.take(positions)
            for number, measure in enumerate(measures):
                if slab.index in measure.vectors:
                    means[number] = times(means[number], slab.means[measure], positions)
        kept = [key.classes(codes_at(small, key.index_, positions)) for key in keys]
        return Tally(kept, rows, None, [np.ones(len(rows)) if m is None else m for m in means])

    def _by_state(
        self,
        allowed: Allowed | None,
        positions: Codes | None,
        keys: Sequence[Key],
        measures: Sequence[Measure],
        means: list[Values | None],
    ) -> Tally:
        slab = self.slab
        start, stop, mask, _ = allowed or Allowed(0, len(slab.running) - 1)
        block = slab.running[start : stop + 1]
        block = block if positions is None else block.take(positions, 1)
        counts = (block[1:] - block[:-1]).astype(np.float64)
        rows = counts.sum(axis=1)
        found = (rows if mask is None else rows * mask[start:stop]).nonzero()[0]
        rows, states = rows.take(found), found + start
        totals = []
        for mean, measure in zip(means, measures, strict=True):
            own = None if mean is None else (counts @ mean).take(found) / rows
            own = times(own, measure.vectors.get(slab.index), states)
            totals.append(np.ones(len(rows)) if own is None else own)
        return Tally([key.classes(states) for key in keys], rows, None, totals)
