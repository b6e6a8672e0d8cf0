"""One step of a plan: multiply one or two factors, and sum onto some of their indices.

The form is chosen when the step runs, from the cells that its inputs really have.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import numpy as np

from pg_bayes.engine.factors import MAX_NUMBERS, Dense, Factor, Index, Sparse, join, project

Arithmetic = Callable[[Sequence[Factor], tuple[Index, ...]], Factor]

# A sparse step does about this much more work for each cell than a dense one.
SPARSE_COST = 20
# Up to here, a dense step costs less than setting up a sparse one.
SMALL_CELLS = 8192
# From here on, einsum's own dispatch to BLAS pays for itself.
BLAS_CELLS = 12_000
# From here on, it pays to count the zeros in dense inputs.
LARGE_CELLS = 1 << 22
MAX_AXES = 52  # einsum's letters


def step(factors: Sequence[Factor], indices: tuple[Index, ...]) -> Factor:
    """Multiply and sum, in the form that touches fewer cells."""
    axes: dict[Index, int] = {}
    cells = 1
    for factor in factors:
        for index, size in zip(factor.indices, factor.sizes, strict=True):
            if index not in axes:
                axes[index] = len(axes)
                cells *= size
    if len(axes) > MAX_AXES or (cells > SMALL_CELLS and _suits_sparse(factors, indices, cells)):
        return sparse_step([factor.sparse() for factor in factors], indices, _sum_if_needed)
    operands: list[object] = []
    for factor in factors:
        operands += factor.dense().values, [axes[index] for index in factor.indices]
    values = np.einsum(*operands, [axes[i] for i in indices], optimize=cells > BLAS_CELLS)  # type: ignore[call-overload]
    return Dense(indices, values)


def sparse_step(
    factors: Sequence[Sparse],
    indices: tuple[Index, ...],
    sum_onto: Callable[[Sparse, tuple[Index, ...]], Sparse] = project,
) -> Sparse:
    """Join factors and sum onto some indices, summing before the join where that is possible."""
    if len(factors) > 1:
        uses = Counter(index for factor in factors for index in factor.indices) + Counter(indices)
        factors = [sum_onto(f, tuple(i for i in f.indices if uses[i] > 1)) for f in factors]
    return sum_onto(reduce(join, factors), indices)


def _sum_if_needed(factor: Sparse, indices: tuple[Index, ...]) -> Sparse:
    """Distinct cells stay distinct while no index goes, and grouping them is most of a step."""
    if len(indices) < len(factor.indices):
        return project(factor, indices)
    axes = [factor.indices.index(index) for index in indices]
    sizes = tuple(factor.sizes[axis] for axis in axes)
    return Sparse(indices, sizes, [factor.codes[axis] for axis in axes], factor.values)


def _suits_sparse(factors: Sequence[Factor], indices: tuple[Index, ...], cells: int) -> bool:
    if cells < LARGE_CELLS and all(isinstance(factor, Dense) for factor in factors):
        return False
    sizes = sizes_of(factors)
    spans = [prod(factor.sizes) for factor in factors]
    if max(prod(sizes[index] for index in indices), *spans) > MAX_NUMBERS:
        return True
    counts = [int(np.count_nonzero(factor.values)) for factor in factors]
    matches = cells * prod(counts) // prod(spans)  # as if the zeros fell independently
    return (matches + sum(counts)) * SPARSE_COST < cells


def sizes_of(factors: Sequence[Factor]) -> dict[Index, int]:
    """The size of each index."""
    return {i: size for f in factors for i, size in zip(f.indices, f.sizes, strict=True)}
