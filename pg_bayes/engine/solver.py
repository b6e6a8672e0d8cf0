"""One contraction, run again and again with new evidence of one shape.

The factors are probabilities, so nothing overflows, and whatever underflows would have added less
than 1e-308 to the total. A total well above that is therefore right; a smaller one is worked out
again in logarithms.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from math import log, prod
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.codegen import compile_plan
from pg_bayes.engine.factors import (
    MAX_NUMBERS,
    Codes,
    Dense,
    Factor,
    Index,
    Values,
    check_size,
    select_rows,
)
from pg_bayes.engine.fold import fold
from pg_bayes.engine.logarithms import from_logs, log_step, to_logs
from pg_bayes.engine.orders import Order, Poll, validate
from pg_bayes.engine.plan import Plan, plans, race
from pg_bayes.engine.steps import sizes_of
from pg_bayes.engine.til import Contraction, Evidence

TINY = 1e-280
ROW = "row"  # the index of a batch's rows
# A batch runs in parts whose largest step touches about this many cells.
BATCH_CELLS = 1 << 20


class Solution(NamedTuple):
    """The distribution is `factor / total`. If the evidence is impossible, `total` is zero."""

    factor: Factor
    total: float
    shift: float = 0.0  # the logarithm of what the factor has been divided by

    @property
    def log_total(self) -> float:
        return log(self.total) + self.shift if self.total else -np.inf


class RowMasks(NamedTuple):
    """A mask for each row of a batch. Rows share them, so that a long batch needs no more."""

    example: Dense
    distinct: Values  # in the example's shape, and then an axis that `chosen` indexes
    chosen: Codes

    def of(self, rows: slice | Codes) -> Dense:
        return Dense((*self.example.indices, ROW), self.distinct.take(self.chosen[rows], -1))


class Solver:
    """The first run goes straight through the plan. The second pays for folding and for code."""

    def __init__(self, contraction: Contraction, example: Evidence, poll: Poll) -> None:
        self.contraction = contraction
        self._example = example
        self._poll = poll
        self._plan: Plan | None = None
        self._last: Solution | None = None

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            operands = self.contraction.operands(self._example)
            rivals = plans(operands, self.contraction.output, self._poll)
            self._plan = race(rivals, operands, self._poll)[0] if rivals[1:] else rivals[0]
        return self._plan

    def follow(self, order: object) -> None:
        """Take a stored order, if it is valid."""
        operands = self.contraction.operands(self._example)
        self._plan = self._planned(validate(order, len(operands)), operands)

    def solve(self, evidence: Evidence) -> Solution:
        states, masks = evidence
        if self._last is None:
            factor = self._run_once(self.contraction.operands(evidence))
        elif states or masks:
            factor = self._compiled(*states.values(), *[mask.values for mask in masks])
        else:
            return self._last
        total = float(np.add.reduce(factor.values, None))
        self._last = Solution(factor, total) if total > TINY else self._solve_in_logs(evidence)
        return self._last

    def solve_rows(
        self, states: Mapping[Index, Codes], masks: Sequence[RowMasks], rows: int
    ) -> Values:
        """The distribution for each row, along a last axis. An impossible row's is all zeros."""
        contraction, plan = self._folded
        shape = [plan.sizes[index] for index in contraction.output]
        check_size(prod(shape) * rows, MAX_NUMBERS)
        found = np.zeros((*shape, rows))
        for part in _parts(plan, rows):
            operands = _with_rows(contraction, states, masks, part)
            factor = self._planned(plan.order, operands, ROW).run(operands, self._poll)
            found[..., part] = factor.dense().values
        totals = found.reshape(prod(shape), rows).sum(axis=0)
        found /= np.maximum(totals, TINY)
        if len(doubtful := np.flatnonzero(totals <= TINY)):
            for part in _parts(self.plan, len(doubtful)):
                chosen = doubtful[part]
                operands = [*map(to_logs, _with_rows(self.contraction, states, masks, chosen))]
                logs = self._planned(self.plan.order, operands, ROW)
                factor, _ = from_logs(logs.run(operands, self._poll, log_step), (ROW,))
                found[..., chosen] = factor.dense().values
        return found

    def _run_once(self, operands: list[Factor]) -> Factor:
        rivals = (
            [self._plan] if self._plan else plans(operands, self.contraction.output, self._poll)
        )
        self._plan, factor = race(rivals, operands, self._poll)
        return factor

    def _solve_in_logs(self, evidence: Evidence) -> Solution:
        operands = [to_logs(factor) for factor in self.contraction.operands(evidence)]
        factor, shift = from_logs(self.plan.run(operands, self._poll, log_step))
        return Solution(factor, float(factor.values.sum()), float(shift))

    @cached_property
    def _folded(self) -> tuple[Contraction, Plan]:
        contraction, order = fold(self.contraction, self.plan, self._example, self._poll)
        return contraction, self._planned(order, contraction.operands(self._example))

    @cached_property
    def _compiled(self) -> Callable[..., Factor]:
        return compile_plan(*self._folded, self._example, self._poll)

    def _planned(self, order: Order, operands: Sequence[Factor], *more: Index) -> Plan:
        scopes, output = [f.indices for f in operands], (*self.contraction.output, *more)
        return Plan(order, scopes, output, sizes_of(operands), self._poll)


def _parts(plan: Plan, rows: int) -> Iterator[slice]:
    largest = max(step.cells for step in plan.steps)
    size = max(BATCH_CELLS // largest, 1)
    return (slice(start, start + size) for start in range(0, rows, size))


def _with_rows(
    contraction: Contraction,
    states: Mapping[Index, Codes],
    masks: Sequence[RowMasks],
    rows: slice | Codes,
) -> list[Factor]:
    chosen = {index: codes[rows] for index, codes in states.items()}
    return [
        *(select_rows(factor, chosen, ROW) for factor in contraction.factors),
        *(mask.of(rows) for mask in masks),
    ]
