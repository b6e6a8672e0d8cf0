"""Dense and sparse factors, and the relational operations on them.

A sparse factor is the relation of a tensor's non-zero cells, so the cost of working on it follows
its cardinality and not the product of its sizes.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pg_bayes.errors import TooLarge

Index = Hashable
Codes = NDArray[np.integer[Any]]
Values = NDArray[np.float64]

MAX_JOIN_CELLS = 8_000_000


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
        flat = np.flatnonzero(self.values)
        codes = np.unravel_index(flat, self.sizes) if self.indices else ()
        return Sparse(self.indices, self.sizes, codes, self.values.ravel()[flat])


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
        flat = _flatten(self.codes, self.sizes, self.cells)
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


def select(factor: Factor, index: Index, states: Codes) -> Factor:
    """Keep some distinct states of one index, renumbered in the order given."""
    axis = factor.indices.index(index)
    if isinstance(factor, Dense):
        return Dense(factor.indices, factor.values.take(states, axis))
    renumbered = np.full(factor.sizes[axis], -1)
    renumbered[states] = np.arange(len(states))
    column = renumbered[factor.codes[axis]]
    kept = np.flatnonzero(column >= 0)
    codes = [(column if i == axis else old)[kept] for i, old in enumerate(factor.codes)]
    sizes = (*factor.sizes[:axis], len(states), *factor.sizes[axis + 1 :])
    return Sparse(factor.indices, sizes, codes, factor.values[..., kept])


def project(factor: Sparse, indices: tuple[Index, ...]) -> Sparse:
    """Sum over every index but these. The cells come out distinct and in order."""
    axes = [factor.indices.index(index) for index in indices]
    codes = [factor.codes[axis] for axis in axes]
    sizes = tuple(factor.sizes[axis] for axis in axes)
    numbers, count = combine(codes, sizes, factor.cells)
    first = representatives(numbers, count)
    values = add_up(numbers, factor.values, count)
    return Sparse(indices, sizes, [column[first] for column in codes], values)


def join(left: Sparse, right: Sparse) -> Sparse:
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
    if (cells := int(matches.sum())) > MAX_JOIN_CELLS:
        raise TooLarge(
            f"a step would touch {cells:,} cells, and the limit is {MAX_JOIN_CELLS:,}",
            "Ask for fewer variables or groups at once.",
        )
    from_left = np.arange(left.cells).repeat(matches)
    starts = (per_key.cumsum() - per_key)[left_key]
    from_right = right_key.argsort(kind="stable")[runs(starts, matches)]
    new = [axis for axis, index in enumerate(right.indices) if index not in shared]
    return Sparse(
        left.indices + tuple(right.indices[axis] for axis in new),
        left.sizes + tuple(right.sizes[axis] for axis in new),
        [column[from_left] for column in left.codes] + [right.codes[a][from_right] for a in new],
        left.values.take(from_left, -1) * right.values.take(from_right, -1),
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


def _flatten(codes: Sequence[Codes], sizes: tuple[int, ...], cells: int) -> Codes:
    return np.ravel_multi_index(tuple(codes), sizes) if sizes else np.zeros(cells, np.intp)


def add_up(numbers: Codes, values: Values, count: int) -> Values:
    """Sum the values that have the same number."""
    if values.ndim > 1:
        return np.array([add_up(numbers, row, count) for row in values])
    return np.bincount(numbers, values, count).astype(np.float64, copy=False)
