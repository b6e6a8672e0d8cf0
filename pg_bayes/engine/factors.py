"""Dense and sparse factors, and the relational operations on them.

A sparse factor is the relation of a tensor's non-zero cells, so the cost of working on it follows
its cardinality and not the product of its sizes.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import log10, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pg_bayes.errors import TooLarge

Index = Hashable
Codes = NDArray[np.integer[Any]]
Values = NDArray[np.float64]

# No factor may hold more numbers than this, codes included: 512 MiB.
MAX_NUMBERS = 1 << 26
MAX_JOIN_CELLS = 8_000_000
_ALL = slice(None)


@dataclass(eq=False)
class Dense:
    """A tensor with one axis for each index."""

    indices: tuple[Index, ...]
    values: Values

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def cells(self) -> int:
        return self.values.size

    def dense(self) -> "Dense":
        return self

    def sparse(self) -> "Sparse":
        return self.where(self.values != 0)

    def where(self, kept: NDArray[np.bool_]) -> "Sparse":
        """Only some cells."""
        check_size(int(np.count_nonzero(kept)), MAX_NUMBERS // (len(self.indices) + 1))
        codes = kept.nonzero() if self.indices else ()
        return Sparse(self.indices, self.sizes, codes, self.values[kept])


@dataclass(eq=False)
class Sparse:
    """The non-zero cells of a tensor. Cells with the same codes add up.

    `values` may have leading axes: several tensors that share their cells, worked on together.
    """

    indices: tuple[Index, ...]
    sizes: tuple[int, ...]
    codes: Sequence[Codes]
    values: Values

    @property
    def cells(self) -> int:
        return int(self.values.shape[-1])

    def dense(self) -> Dense:
        flat = flatten(self.codes, self.sizes, self.cells)
        values = add_up(flat, self.values, prod(self.sizes))
        return Dense(self.indices, values.reshape(self.sizes))

    def sparse(self) -> "Sparse":
        return self


Factor = Dense | Sparse


def combine(codes: Sequence[Codes], sizes: Sequence[int], cells: int) -> tuple[Codes, int]:
    """Number the combinations of codes that occur, in lexicographic order, and count them."""
    key: Codes = np.zeros(cells, np.intp)
    span = 1
    for column, size in zip(codes, sizes, strict=True):
        if span * size >= 2**62:
            key, span = _renumber(key, span)
        key *= size
        key += column
        span *= size
    return _renumber(key, span)


def representatives(numbers: Codes, count: int) -> Codes:
    """For each number that `combine` gave, the position of one cell that has it."""
    positions = np.empty(count, np.intp)
    positions[numbers] = np.arange(len(numbers))
    return positions


def runs(starts: Codes, lengths: Codes) -> Codes:
    """The positions in each run `starts[i] : starts[i] + lengths[i]`, one run after another."""
    ends = lengths.cumsum()
    positions: Codes = (starts - ends + lengths).repeat(lengths)
    positions += np.arange(len(positions))
    return positions


def select(factor: Factor, states: Mapping[Index, int]) -> Factor:
    """Keep the cells that have these states, and drop those indices."""
    if states.keys().isdisjoint(factor.indices):
        return factor
    kept = tuple([index for index in factor.indices if index not in states])
    if isinstance(factor, Dense):
        return Dense(kept, factor.values[*[states.get(i, _ALL) for i in factor.indices], ...])
    codes = dict(zip(factor.indices, factor.codes, strict=True))
    tests = [column == states[index] for index, column in codes.items() if index in states]
    cells = np.logical_and.reduce(tests).nonzero()[0]
    sizes = tuple(factor.sizes[factor.indices.index(index)] for index in kept)
    return Sparse(kept, sizes, [codes[index][cells] for index in kept], factor.values[cells])


def select_rows(factor: Factor, states: Mapping[Index, Codes], row: Index) -> Factor:
    """Select once for each row of states. The rows make a new, last index."""
    chosen = tuple(index for index in factor.indices if index in states)
    if not chosen:
        return factor
    kept = tuple(index for index in factor.indices if index not in states)
    size = dict(zip(factor.indices, factor.sizes, strict=True))
    codes, sizes = [states[index] for index in chosen], tuple(size[index] for index in chosen)
    rows = len(codes[0])
    if isinstance(factor, Sparse):
        asked = Sparse((*chosen, row), (*sizes, rows), [*codes, np.arange(rows)], np.ones(rows))
        return project(join(asked, factor), (*kept, row))
    values = factor.values.transpose([factor.indices.index(index) for index in kept + chosen])
    values = values.reshape(*[size[index] for index in kept], -1)
    return Dense((*kept, row), values.take(flatten(codes, sizes, rows), -1))


def without_zeros(factor: Sparse) -> Sparse:
    """Leave out any cells that are listed although they are zero."""
    kept = factor.values.nonzero()[0]
    codes = [column[kept] for column in factor.codes]
    return Sparse(factor.indices, factor.sizes, codes, factor.values[kept])


def add_up(numbers: Codes, values: Values, count: int) -> Values:
    """Sum the values that have the same number."""
    if values.ndim > 1:
        return np.array([add_up(numbers, row, count) for row in values])
    return np.bincount(numbers, values, count).astype(np.float64, copy=False)


def project(
    factor: Sparse,
    indices: tuple[Index, ...],
    add: Callable[[Codes, Values, int], Values] = add_up,
) -> Sparse:
    """Sum over every index but these. The cells come out distinct and in order."""
    axes = [factor.indices.index(index) for index in indices]
    codes = [factor.codes[axis] for axis in axes]
    sizes = tuple(factor.sizes[axis] for axis in axes)
    numbers, count = combine(codes, sizes, factor.cells)
    first = representatives(numbers, count)
    values = add(numbers, factor.values, count)
    return Sparse(indices, sizes, [column[first] for column in codes], values)


def join(left: Sparse, right: Sparse, multiply: np.ufunc = np.multiply) -> Sparse:
    """Multiply the cells that agree on the indices that both factors have."""
    shared = [index for index in right.indices if index in left.indices]
    pairs = [(left.indices.index(index), right.indices.index(index)) for index in shared]
    numbers, count = combine(
        [np.concatenate((left.codes[a], right.codes[b])) for a, b in pairs],
        [left.sizes[a] for a, _ in pairs],
        left.cells + right.cells,
    )
    left_key, right_key = numbers[: left.cells], numbers[left.cells :]
    per_key = np.bincount(right_key, minlength=count)
    matches = per_key[left_key]
    new = [axis for axis, index in enumerate(right.indices) if index not in shared]
    columns = len(left.indices) + len(new) + 1
    check_size(int(matches.sum()), min(MAX_JOIN_CELLS, MAX_NUMBERS // columns))
    positions = (per_key.cumsum() - per_key)[left_key]
    codes, values = left.codes, left.values
    if (matches != 1).any():  # otherwise this is a look-up, which leaves the left as it is
        from_left = np.arange(left.cells).repeat(matches)
        codes, values = [column[from_left] for column in codes], values.take(from_left, -1)
        positions = runs(positions, matches)
    from_right = right_key.argsort(kind="stable")[positions]
    return Sparse(
        left.indices + tuple(right.indices[axis] for axis in new),
        left.sizes + tuple(right.sizes[axis] for axis in new),
        [*codes, *(right.codes[axis][from_right] for axis in new)],
        multiply(values, right.values.take(from_right, -1)),
    )


def check_size(cells: int, limit: int, what: str = "a step would touch") -> None:
    """Refuse a step before it allocates."""
    if cells > limit:
        size = f"{cells:,}" if cells < 10**18 else f"about 10^{log10(cells):.0f}"
        raise TooLarge(
            f"{what} {size} cells, and the limit is {limit:,}",
            "Ask for fewer variables or groups at once.",
        )


def _renumber(key: Codes, span: int) -> tuple[Codes, int]:
    if span > 8 * len(key) + 4096:
        distinct, numbers = np.unique(key, return_inverse=True)
        return numbers, len(distinct)
    # A table over the whole span is several times faster than sorting.
    seen = np.zeros(span, np.bool_)
    seen[key] = True
    occurring = np.flatnonzero(seen)
    table = np.empty(span, np.intp)
    table[occurring] = np.arange(len(occurring))
    return table.take(key), len(occurring)


def flatten(codes: Sequence[Codes], sizes: tuple[int, ...], cells: int) -> Codes:
    """Each cell's place in a dense tensor."""
    return np.ravel_multi_index(tuple(codes), sizes) if sizes else np.zeros(cells, np.intp)
