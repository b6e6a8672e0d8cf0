"""Count the cells of some families over pieces of a table. Counts add, so memory stays bounded."""

from collections.abc import Iterable, Iterator
from math import prod

import numpy as np

from pg_bayes.engine.factors import Codes, Sparse, combine, project
from pg_bayes.learn.joints import view_codes
from pg_bayes.learn.survey import Rows
from pg_bayes.model.column import Column
from pg_bayes.model.network import Cells, Family, View
from pg_bayes.model.packing import narrow
from pg_bayes.model.trie import MAX_CELLS

_PIECE_ROWS = 2**21
_PIECE_CODES = 2**25


def count_cells(
    columns: list[Column],
    families: list[Family],
    pieces: Iterable[Rows],
    limit: int = MAX_CELLS,
    start: Iterable[Sparse] = (),
) -> list[Cells] | None:
    """The cells of each family, or None as soon as one has more than `limit`.

    `start` has each family's cells so far, by its given views and then its own.
    """
    totals = dict(enumerate(start))
    for rows in _gathered(pieces):
        for number, family in enumerate(families):
            # A given view that the family refines comes twice: it decides the order of the cells.
            views = family.given + family.own
            cells = _count(columns, rows, views)
            totals[number] = _add(totals[number], cells) if number in totals else cells
            if totals[number].cells > limit:
                return None
    return [_split(totals[number], len(family.given)) for number, family in enumerate(families)]


def _gathered(pieces: Iterable[Rows]) -> Iterator[Rows]:
    """Join small pieces, since merging one into the totals costs as much as a large one."""
    held: list[Rows] = []
    rows = 0
    for piece in pieces:
        if rows >= min(_PIECE_ROWS, _PIECE_CODES // len(piece)):
            yield [np.concatenate(parts) for parts in zip(*held, strict=True)]
            held, rows = [], 0
        held.append(piece)
        rows += len(piece[0])
    yield [np.concatenate(parts) for parts in zip(*held, strict=True)]


def _count(columns: list[Column], rows: Rows, views: tuple[View, ...]) -> Sparse:
    codes = [view_codes(columns, rows, view) for view in views]
    sizes = tuple(columns[column].bins(level) for column, level in views)
    if not 0 < prod(sizes) < 2**63:
        return project(Sparse(views, sizes, codes, np.ones(len(rows[0]))), views)
    # Sorting whole keys is several times faster than numbering them.
    keys: Codes = np.zeros(len(rows[0]), np.uint32 if prod(sizes) < 2**32 else np.uint64)
    for array, size in zip(codes, sizes, strict=True):
        keys *= size
        keys += array
    keys, counts = np.unique(keys, return_counts=True)
    distinct: list[Codes] = []
    for size in reversed(sizes):
        rest: Codes = keys // size
        distinct.insert(0, narrow(keys - rest * size, size))
        keys = rest
    return Sparse(views, sizes, distinct, counts.astype(np.float64))


def _add(one: Sparse, other: Sparse) -> Sparse:
    codes = [np.concatenate(pair) for pair in zip(one.codes, other.codes, strict=True)]
    both = Sparse(one.indices, one.sizes, codes, np.concatenate((one.values, other.values)))
    return project(both, one.indices)


def _split(cells: Sparse, given: int) -> Cells:
    contexts, count = combine(cells.codes[:given], cells.sizes[:given], cells.cells)
    return Cells(narrow(contexts, count), list(cells.codes[given:]), cells.values)
