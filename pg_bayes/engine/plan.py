"""The order of a contraction: pairwise steps found by opt_einsum, each dense or sparse."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Dense, Factor, Index, Sparse, join, project
from pg_bayes.errors import TooLarge

MAX_DENSE_CELLS = 1 << 27
# A sparse step does about this much more work for each cell than a dense one.
SPARSE_COST = 20
# From here on, einsum's own dispatch to BLAS pays for itself.
BLAS_CELLS = 20_000


class Operand(NamedTuple):
    """What planning needs to know of a factor."""

    indices: tuple[Index, ...]
    cells: float
    sparse: bool


class Step(NamedTuple):
    """Multiply one or two earlier factors, and sum over what nothing later needs."""

    inputs: tuple[int, ...]  # the operands are numbered first, then the steps' results
    indices: tuple[Index, ...]
    equation: str | None  # for einsum; None in a sparse step
    cells: int  # how many it is expected to touch


@dataclass(frozen=True)
class Plan:
    """Steps that serve any operands of the planned shapes."""

    operands: int
    steps: list[Step]

    @property
    def cells(self) -> int:
        return sum(step.cells for step in self.steps)

    def run(self, factors: Sequence[Factor]) -> Factor:
        live = dict(enumerate(factors))
        for number, step in enumerate(self.steps, self.operands):
            inputs = [live.pop(position) for position in step.inputs]
            if step.equation is None:
                live[number] = sparse_step([factor.sparse() for factor in inputs], step.indices)
            else:
                arrays = [factor.dense().values for factor in inputs]
                values = np.einsum(step.equation, *arrays, optimize=step.cells > BLAS_CELLS)
                live[number] = Dense(step.indices, np.asarray(values))
        return live.popitem()[1]

    def __str__(self) -> str:
        lines = [
            f"t{number} = {step.equation or 'join and sum'}"
            f" of {', '.join(f't{position}' for position in step.inputs)}: {step.cells:,} cells"
            for number, step in enumerate(self.steps, self.operands)
        ]
        return "\n".join([*lines, f"{self.cells:,} cells in all"])


def plan(
    operands: Sequence[Operand],
    output: tuple[Index, ...],
    sizes: Mapping[Index, int],
    *,
    keep_sparse: bool = False,
) -> Plan:
    """Order a contraction, and run each step in the form that touches fewer cells."""
    uses = Counter(index for operand in operands for index in operand.indices) + Counter(output)
    known, live, steps = list(operands), list(range(len(operands))), []
    for positions in _path(operands, output, sizes):
        inputs = tuple(live.pop(position) for position in sorted(positions, reverse=True))[::-1]
        taken = [known[number] for number in inputs]
        mentions = Counter(index for operand in taken for index in operand.indices)
        uses.subtract(mentions)
        indices = tuple(index for index in mentions if uses[index]) if live else output
        uses.update(indices)

        dense_cells = prod(sizes[index] for index in mentions)
        result_cells = prod(sizes[index] for index in indices)
        shared = prod(sizes[index] for index, count in mentions.items() if count > 1)
        matches = prod(operand.cells for operand in taken) / max(shared, 1)
        sparse_cells = matches + sum(operand.cells for operand in taken)
        cheaper = sparse_cells * SPARSE_COST < dense_cells or len(mentions) > len(ascii_letters)
        if keep_sparse or (cheaper and any(operand.sparse for operand in taken)):
            steps.append(Step(inputs, indices, None, int(sparse_cells)))
            known.append(Operand(indices, min(matches, result_cells), True))
        elif result_cells > MAX_DENSE_CELLS or len(mentions) > len(ascii_letters):
            raise TooLarge(
                f"a step would hold {result_cells:,} cells, and the limit is {MAX_DENSE_CELLS:,}",
                "Ask for fewer variables at once.",
            )
        else:
            steps.append(Step(inputs, indices, _equation(taken, indices), dense_cells))
            known.append(Operand(indices, result_cells, False))
        live.append(len(known) - 1)
    return Plan(len(operands), steps)


def contract(factors: Sequence[Factor], output: tuple[Index, ...]) -> Factor:
    """Plan and run one contraction."""
    operands = [Operand(f.indices, f.cells, isinstance(f, Sparse)) for f in factors]
    sizes = {i: size for f in factors for i, size in zip(f.indices, f.sizes, strict=True)}
    stacked = any(isinstance(f, Sparse) and f.values.ndim > 1 for f in factors)
    return plan(operands, output, sizes, keep_sparse=stacked).run(factors)


def sparse_step(factors: Sequence[Sparse], indices: tuple[Index, ...]) -> Sparse:
    """Join factors and sum onto some indices, summing before the join where that is possible."""
    if len(factors) > 1:
        uses = Counter(index for factor in factors for index in factor.indices) + Counter(indices)
        factors = [project(f, tuple(i for i in f.indices if uses[i] > 1)) for f in factors]
    return project(reduce(join, factors), indices)


def _path(
    operands: Sequence[Operand], output: tuple[Index, ...], sizes: Mapping[Index, int]
) -> Sequence[Sequence[int]]:
    if len(operands) <= 2:
        return [range(len(operands))]
    from opt_einsum import get_symbol, paths  # most queries never need its import time

    symbols = {index: get_symbol(number) for number, index in enumerate(sizes)}
    path: Sequence[Sequence[int]] = paths.auto(
        [frozenset(symbols[index] for index in operand.indices) for operand in operands],
        frozenset(symbols[index] for index in output),
        {symbols[index]: size for index, size in sizes.items()},
    )
    return path


def _equation(operands: Sequence[Operand], output: tuple[Index, ...]) -> str:
    # Letters are dealt afresh in each step, so a contraction may have any number of indices.
    indices = dict.fromkeys(index for operand in operands for index in operand.indices)
    letters = dict(zip(indices, ascii_letters, strict=False))
    terms = ("".join(letters[index] for index in operand.indices) for operand in operands)
    return ",".join(terms) + "->" + "".join(letters[index] for index in output)
