"""The same steps on logarithms, for products that floating point cannot hold.

One scale for a whole factor would not do: a cell that is 1e-400 of its neighbour may be the only
one that later evidence allows. A dense factor's zeros are -inf, and a sparse one leaves them out.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np

from pg_bayes.engine.factors import (
    Codes,
    Dense,
    Factor,
    Index,
    Sparse,
    Values,
    add_up,
    join,
    project,
    without_zeros,
)
from pg_bayes.engine.steps import LARGE_CELLS, MAX_AXES, SMALL_CELLS, sizes_of


def to_logs(factor: Factor) -> Factor:
    """The logarithms of a factor's cells."""
    if isinstance(factor, Dense) or prod(factor.sizes) <= SMALL_CELLS:
        with np.errstate(divide="ignore"):
            return Dense(factor.indices, np.log(factor.dense().values))
    cells = without_zeros(factor)
    return Sparse(cells.indices, cells.sizes, cells.codes, np.log(cells.values))


def from_logs(factor: Factor, indices: tuple[Index, ...] = ()) -> tuple[Sparse, Values]:
    """A factor over its totals for some of its indices, and the logarithms of those totals."""
    cells = _sparse(factor)
    totals = _dense(project(cells, indices, _add_up_logs)).values
    own = totals[tuple(cells.codes[cells.indices.index(index)] for index in indices)]
    return Sparse(cells.indices, cells.sizes, cells.codes, np.exp(cells.values - own)), totals


def log_step(factors: Sequence[Factor], indices: tuple[Index, ...]) -> Factor:
    """Multiply and sum."""
    sizes = sizes_of(factors)
    limit = LARGE_CELLS if all(isinstance(factor, Dense) for factor in factors) else SMALL_CELLS
    if prod(sizes.values()) > limit or len(sizes) > MAX_AXES:
        joined = reduce(lambda left, right: join(left, right, np.add), map(_sparse, factors))
        return project(joined, indices, _add_up_logs)
    order = (*(index for index in sizes if index not in indices), *indices)
    values = reduce(np.add, [_spread(_dense(factor), order) for factor in factors])
    if len(order) > len(indices):
        values = np.logaddexp.reduce(values.reshape(-1, *[sizes[index] for index in indices]))
    return Dense(indices, values)


def _spread(factor: Dense, order: tuple[Index, ...]) -> Values:
    """The values with an axis for each index of `order`, ready to broadcast."""
    axes = [factor.indices.index(index) for index in order if index in factor.indices]
    values = factor.values.transpose(axes)
    return values[*[slice(None) if index in factor.indices else None for index in order], ...]


def _add_up_logs(numbers: Codes, values: Values, count: int) -> Values:
    largest = np.full(count, -np.inf)
    np.maximum.at(largest, numbers, values)
    largest += np.log(add_up(numbers, np.exp(values - largest[numbers]), count))
    return largest


def _sparse(factor: Factor) -> Sparse:
    return factor if isinstance(factor, Sparse) else factor.where(factor.values > -np.inf)


def _dense(factor: Factor) -> Dense:
    if isinstance(factor, Dense):
        return factor
    values = np.full((1, *factor.sizes), -np.inf)
    np.logaddexp.at(values, (np.zeros(factor.cells, np.intp), *factor.codes), factor.values)
    return Dense(factor.indices, values[0, ...])
