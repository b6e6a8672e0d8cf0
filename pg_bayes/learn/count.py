"""Count the cells of some families over pieces of a table. Counts add, so memory stays bounded."""

from collections.abc import Iterable, Iterator
from math import prod

import numpy as np

from pg_bayes.engine.factors import Codes, Sparse, Values, combine, project
from pg_bayes.errors import Error
from pg_bayes.learn.joints import view_codes
from pg_bayes.learn.shards import Shards
from pg_bayes.learn.states import States
from pg_bayes.learn.survey import Rows, Survey
from pg_bayes.model.column import ORDERED, Column
from pg_bayes.model.network import Cells, Family, View
from pg_bayes.model.packing import narrow
from pg_bayes.model.trie import MAX_CELLS
from pg_bayes.store.database import identifier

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
    return [
        split_cells(totals[number], len(family.given)) for number, family in enumerate(families)
    ]


def count_table(
    survey: Survey, states: list[States], families: list[Family], limit: int
) -> list[Cells] | None:
    """The same for all rows of a table, with its shards counting their own."""
    columns, start = [found.column for found in states], []
    for family in families if survey.shards.segments else ():
        if not (cells := _count_shards(survey.shards, states, family, limit)):
            return None
        start.append(cells)
    pieces = survey.read_again(states)
    if not survey.remote:
        return count_cells(columns, families, pieces, limit, start)
    counted = count_cells(columns, families, _known(columns, pieces), limit, start)
    for family, found in zip(families, counted or (), strict=False):
        for view, codes in zip(family.own, found.codes, strict=True):
            _require_same(states[view.column], view.level, codes, found.counts, survey.rows)
    return counted


def _count_shards(
    shards: Shards, states: list[States], family: Family, limit: int
) -> Sparse | None:
    columns, views, total = [found.column for found in states], family.given + family.own, None
    sizes = tuple(columns[column].bins(level) for column, level in views)
    for rows, counts in shards.cells(states, dict(sorted(views))):
        codes = [columns[n].coarsen(columns[n].finest, level)[rows[n]] for n, level in views]
        cells = Sparse(views, sizes, list(map(narrow, codes, sizes)), counts)
        total = _add(total, cells) if total else project(cells, views)
        if total.cells > limit:
            return None
    return total


def _known(columns: list[Column], pieces: Iterable[Rows]) -> Iterator[Rows]:
    """A foreign table may have no snapshot, and gain a NULL that the census did not see."""
    for rows in pieces:
        for column, codes in zip(columns, rows, strict=True):
            if codes.max() >= column.size:
                raise _unsteady(column)
        yield rows


def _require_same(states: States, level: int, codes: Codes, counts: Values, rows: int) -> None:
    """Raise an error unless some cells have the rows that the census had in each bin."""
    column = states.column
    same = counts.sum() == rows
    if same and (column.kind in ORDERED or not column.spans):
        census = np.append(states.counts, rows - states.counts.sum())[: column.size]
        expected = np.bincount(column.coarsen(column.finest, level), census)
        same = np.array_equal(np.bincount(codes, counts, len(expected)), expected)
    if not same:
        raise _unsteady(column)


def _unsteady(column: Column) -> Error:
    return Error(
        f"two readings of a foreign table disagree on column {identifier(column.name)}",
        "Train while its source is at rest, and declare each column just as the source has it.",
        "55000",
    )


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
    if held:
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


def split_cells(cells: Sparse, given: int) -> Cells:
    """Sorted cells as a family's, with their first few indices as its context."""
    contexts, count = combine(cells.codes[:given], cells.sizes[:given], cells.cells)
    return Cells(narrow(contexts, count), list(cells.codes[given:]), cells.values)
