"""A join of cells with messages, under comparisons between their indices.

Listing every pair of two indices' states is what costs. So cells that cannot meet a comparison go
first, and an index that is only compared is summed out by running totals, without being listed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Index, Sparse, Values, check_size, join, project

_MIRRORED = {"<": ">", "<=": ">=", "=": "=", ">=": "<=", ">": "<"}
_BEYOND = 1 << 30  # past every rank

Stretch = tuple[Codes, Codes]  # for each cell, the least and the greatest rank


@dataclass(frozen=True, order=True)
class Comparison:
    """Two indices under an operator other than <>.

    `ranks` has each state's place among the values of both, or -1 if it has none.
    """

    left: int
    operator: str
    right: int
    ranks: Sequence[Codes] = field(compare=False)


class _Side(NamedTuple):
    """A comparison as one of its indices sees it."""

    own: Index
    operator: str
    other: Index
    ranks: Codes
    other_ranks: Codes

    def permitted(self, others: Stretch) -> Stretch:
        """The ranks that some rank in a stretch of the other index's permits."""
        least, greatest = others
        low = np.zeros_like(least) if "<" in self.operator else least + (self.operator == ">")
        if ">" in self.operator:
            return low.clip(0), np.where(greatest < 0, -1, _BEYOND)
        return low.clip(0), greatest - (self.operator == "<")

    def runs(self) -> tuple[Codes, Codes]:
        """For each state of the other index, where the permitted states start and stop."""
        ranks = self.ranks[self.ranks >= 0]
        low, high = self.permitted((self.other_ranks, self.other_ranks))
        return ranks.searchsorted(low), ranks.searchsorted(high, "right")


def compared_join(
    factors: Sequence[Sparse],
    comparisons: Sequence[Comparison],
    names: Mapping[int, Index],
    output: tuple[Index, ...],
    limit: int,
) -> Sparse:
    """Contract a root's `factors`, in which `names` are the compared indices."""
    cells, *messages = factors
    sides = [
        side
        for c in comparisons
        for side in (
            _Side(names[c.left], c.operator, names[c.right], *c.ranks),
            _Side(names[c.right], _MIRRORED[c.operator], names[c.left], *c.ranks[::-1]),
        )
    ]
    # Messages with only a compared index come last, when the other sides are known.
    messages.sort(key=lambda m: len(m.indices) == 2 and m.indices[1] not in output)
    cells = _possible(cells, messages, sides)
    while messages:
        message = messages.pop(0)
        own = [side for side in sides if side.own in message.indices]
        if _can_sum(cells, message, own, output):
            sides = [side for side in sides if message.indices[1] not in (side.own, side.other)]
            cells = _summed(cells, message, own)
        else:
            fanout = np.bincount(message.codes[0], minlength=message.sizes[0])
            check_size(int(fanout.take(_codes(cells, message.indices[0])).sum()), limit)
            cells = _possible(join(cells, message), messages, sides)
    return project(cells, output)


def _possible(cells: Sparse, messages: Sequence[Sparse], sides: Sequence[_Side]) -> Sparse:
    """The cells that may yet meet the comparisons. With no messages left, those that do."""
    for side in sides[::2]:
        least, greatest = _stretch(cells, messages, side.own, side.ranks)
        low, high = side.permitted(_stretch(cells, messages, side.other, side.other_ranks))
        cells = _only(cells, (np.maximum(least, low) <= np.minimum(greatest, high)).nonzero()[0])
    return cells


def _stretch(cells: Sparse, messages: Sequence[Sparse], index: Index, ranks: Codes) -> Stretch:
    if index in cells.indices:
        own = ranks.take(_codes(cells, index))
        return own, own
    message = next(message for message in messages if index in message.indices)
    own = ranks.take(_codes(message, index))
    least, greatest = (np.full(message.sizes[0], end, own.dtype) for end in (_BEYOND, -1))
    np.minimum.at(least, message.codes[0], own)
    np.maximum.at(greatest, message.codes[0], own)
    links = _codes(cells, message.indices[0])
    return least.take(links), greatest.take(links)


def _can_sum(
    cells: Sparse, message: Sparse, own: Sequence[_Side], output: tuple[Index, ...]
) -> bool:
    alone = len(message.indices) == 2 and message.indices[1] not in output
    return alone and all(side.other in cells.indices for side in own)


def _summed(cells: Sparse, message: Sparse, own: Sequence[_Side]) -> Sparse:
    """Multiply each cell by the share of a message that it permits.

    Ranks rise with the states, so each comparison permits one run of the message's sorted cells.
    """
    size = message.sizes[1]
    start, stop = np.zeros(cells.cells, np.intp), np.full(cells.cells, size)
    for side in own:
        first, last = side.runs()
        others = _codes(cells, side.other)
        start, stop = np.maximum(start, first.take(others)), np.minimum(stop, last.take(others))
    places = message.codes[0].astype(np.intp) * size + message.codes[1]
    offsets = _codes(cells, message.indices[0]).astype(np.intp) * size
    start, stop = places.searchsorted(offsets + start), places.searchsorted(offsets + stop)
    kept = (start < stop).nonzero()[0]
    running = np.append(0, message.values[0].cumsum())
    shares: Values = (running.take(stop.take(kept)) - running.take(start.take(kept))).clip(1e-15, 1)
    cells = _only(cells, kept)
    return Sparse(cells.indices, cells.sizes, cells.codes, cells.values * shares)


def _codes(factor: Sparse, index: Index) -> Codes:
    return factor.codes[factor.indices.index(index)]


def _only(factor: Sparse, cells: Codes) -> Sparse:
    if len(cells) == factor.cells:
        return factor
    codes = [column.take(cells) for column in factor.codes]
    return Sparse(factor.indices, factor.sizes, codes, factor.values.take(cells, 1))
