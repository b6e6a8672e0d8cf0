"""A family's cells, stored as a trie.

Cells are sorted by context and then by each own view. One array says where each cell first differs
from the one before, its fork, and a view stores a symbol only for the cells that fork at or before
it. The symbol counts from the start of the given coarser bin, or from the previous sibling where
that is cheaper. Each view is decoded on first use, with only the views that it takes as clues.
"""

from functools import partial

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.model.column import Column
from pg_bayes.model.lazy import LazyList
from pg_bayes.model.network import Cells, Contexts, Family, View
from pg_bayes.model.packing import Reader, Writer, narrow, require
from pg_bayes.model.symbols import Clue, choose_clues, read_choice, read_symbols, write_symbols

MAX_CELLS = 2**22
MAX_CODES = 2**28  # cells times own views
_NEAREST_CLUES = 48  # bounds the search in wide tables


class _Layer:
    """What the writer and the reader both know about one own view, before its symbols."""

    def __init__(
        self, known: Contexts, number: int, position: int, cells: Cells, forks: Codes
    ) -> None:
        family: Family = known.network.families[number]
        view = family.own[position]
        column: Column = known.network.columns[view.column]
        self.size = column.bins(view.level)
        # The clues hold no reference to the layer, so its arrays are freed as soon as it is.
        self.nodes = nodes = np.flatnonzero(forks <= position + 1).astype(np.int32)
        self.follows = follows = forks[nodes] == position + 1  # has an earlier sibling
        contexts = cells.contexts[nodes]

        def given(view: View, part: slice) -> Codes:
            return known.codes(number, view).take(contexts[part])

        def own(earlier: int, part: slice) -> Codes:
            return cells.codes[earlier][nodes[part]]

        self.clues: list[Clue] = [
            *[partial(own, earlier) for earlier in range(position)[-_NEAREST_CLUES:]],
            *[partial(given, view) for view in family.given[-_NEAREST_CLUES:]],
            lambda part: follows[part].view(np.uint8),
            lambda part: contexts[part],
        ]
        self.low: Codes | int = 0
        self.high: Codes | int = self.size
        if (level := dict(family.given).get(view.column)) is not None:
            edges = np.bincount(column.coarsen(view.level, level) + 1).cumsum(dtype=np.int32)
            bins = given(View(view.column, level), slice(None))
            self.low, self.high = edges[:-1].take(bins), edges[1:].take(bins)


def write_cells(known: Contexts, number: int) -> bytes:
    """Encode one family's cells, which are distinct and sorted."""
    cells, out = known.network.cells[number], Writer()
    out.number(len(cells.counts))
    if not len(cells.counts):
        return bytes(out.data)
    forks = np.zeros(len(cells.counts), np.uint16)
    for depth, codes in reversed(list(enumerate([cells.contexts, *cells.codes]))):
        forks[1:][codes[1:] != codes[:-1]] = depth
    out.integers(forks)
    # The parent knows each context's rows, so the count of its first cell follows from the rest.
    out.integers(cells.counts[forks > 0].astype(np.int64) - 1)
    trial = min(2**15, max(2**11, 2**20 // len(cells.codes)))
    for position, codes in enumerate(cells.codes):
        layer = _Layer(known, number, position, cells, forks)
        out.block(_write_layer(layer, codes[layer.nodes].astype(np.int64), trial))
    return bytes(out.data)


def read_cells(known: Contexts, number: int, data: bytes) -> Cells:
    network, source = known.network, Reader(data)
    width = len(network.families[number].own)
    count = source.number(min(MAX_CELLS, MAX_CODES // width, network.rows))
    if not network.rows:
        nothing = np.zeros(0, np.uint8)
        return Cells(nothing, [nothing] * width, np.zeros(0))
    forks = source.integers(count, width)
    starts, rows = np.flatnonzero(forks == 0), known.rows(number)
    require(len(starts) == len(rows) and starts[0] == 0, "context")
    counts = np.zeros(count)
    counts[forks > 0] = source.integers(count - len(starts), network.rows) + 1.0
    counts[starts] = rows - np.add.reduceat(counts, starts)
    require(counts.min() >= 1, "count")
    blocks = [source.block() for _ in range(width)]

    def read(position: int) -> Codes:
        # Clues can chain through every view, which is too deep to follow by recursion.
        needed = {position}
        for view in range(position, -1, -1):
            if view in needed and (view == position or not codes.has(view)):
                needed.update(_own_clues(view, blocks[view]))
        for view in sorted(needed)[:-1]:
            codes[view]
        return _read_layer(_Layer(known, number, position, cells, forks), blocks[position], count)

    contexts = narrow(np.arange(len(starts)), len(starts)).repeat(np.diff(starts, append=count))
    codes = LazyList(width, read)
    cells = Cells(contexts, codes, counts)
    return cells


def _own_clues(position: int, data: memoryview) -> list[int]:
    """The earlier own views that a layer's symbols need."""
    source, earlier = Reader(data), range(position)[-_NEAREST_CLUES:]
    source.number(1)
    chosen = read_choice(source, 2 * _NEAREST_CLUES + 2)
    return [earlier[clue] for clue in chosen if clue < len(earlier)]


def _write_layer(layer: _Layer, codes: Codes, trial: int) -> bytearray:
    spellings = [codes - layer.low]
    if layer.follows.mean() > 0.2:
        spellings.append(np.where(layer.follows, np.diff(codes, prepend=0) - 1, spellings[0]))
    choices = [choose_clues(symbols, layer.clues, trial) for symbols in spellings]
    best = min(range(len(choices)), key=lambda spelling: choices[spelling][1])
    out = Writer()
    out.number(best)
    write_symbols(out, spellings[best], layer.clues, choices[best][0])
    return out.data


def _read_layer(layer: _Layer, data: memoryview, cells: int) -> Codes:
    source = Reader(data)
    from_sibling = source.number(1)
    codes = read_symbols(source, len(layer.nodes), layer.size - 1, layer.clues).astype(np.intp)
    if from_sibling:
        eldest = np.flatnonzero(~layer.follows)
        codes += layer.follows
        codes[eldest[1:]] -= np.add.reduceat(codes, eldest)[:-1]
        codes.cumsum(out=codes)
    codes += layer.low
    in_order = (codes[1:] > codes[:-1]) | ~layer.follows[1:]
    require((codes < layer.high).all() and in_order.all(), "code")
    return narrow(codes, layer.size).repeat(np.diff(layer.nodes, append=cells))
