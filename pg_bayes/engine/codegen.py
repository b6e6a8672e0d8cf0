"""From a plan to straight-line numpy code.

The code holds only numbers and names of our own making, never a user's text. It reads the factors
as `c0`, `c1` and so on, the evidence's states as `e0`..., and its masks as `m0`...
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pg_bayes.engine.factors import Dense, Factor, Index, Sparse, select
from pg_bayes.engine.orders import POLL_EVERY, Poll
from pg_bayes.engine.plan import Plan, Step
from pg_bayes.engine.steps import BLAS_CELLS, LARGE_CELLS, MAX_AXES, SMALL_CELLS, step
from pg_bayes.engine.til import Contraction, Evidence, equation


class Code(NamedTuple):
    """Statements, after which `result` is an array if it is `dense`, and otherwise a factor."""

    lines: list[str]
    result: str
    dense: bool


class _Value(NamedTuple):
    code: str
    indices: tuple[Index, ...]
    dense: bool  # an array, and otherwise a factor whose form shows only when it runs

    def factor(self) -> str:
        return f"Dense({index_literal(self.indices)}, {self.code})" if self.dense else self.code

    def array(self) -> str:
        return self.code if self.dense else f"{self.code}.dense().values"


def compile_plan(
    contraction: Contraction, plan: Plan, evidence: Evidence, poll: Poll
) -> Callable[..., Factor]:
    """A function of the evidence's states and then its masks' values. Indices must be integers."""
    code = write(contraction, plan, evidence, polls=True)
    result = _Value(code.result, contraction.output, code.dense).factor()
    parameters = [f"e{number}" for number in range(len(evidence.states))]
    parameters += [f"m{number}" for number in range(len(evidence.masks))]
    body = "".join(f"    {line}\n" for line in (*code.lines, f"return {result}"))
    names: dict[str, Any] = {"np": np, "Dense": Dense, "select": select, "step": step, "poll": poll}
    for number, factor in enumerate(contraction.factors):
        names[f"c{number}"] = factor.values if isinstance(factor, Dense) else factor
    exec(compile(f"def run({', '.join(parameters)}):\n{body}", "<pg_bayes plan>", "exec"), names)
    run: Callable[..., Factor] = names.pop("run")
    return run


def write(
    contraction: Contraction, plan: Plan, evidence: Evidence, *, polls: bool, in_logs: bool = False
) -> Code:
    """One statement for each step."""
    states = {index: f"e{number}" for number, index in enumerate(evidence.states)}
    values = [_selected(f"c{n}", factor, states) for n, factor in enumerate(contraction.factors)]
    values += [_Value(f"m{n}", mask.indices, True) for n, mask in enumerate(evidence.masks)]
    if in_logs:
        values = [_Value(f"to_logs({value.factor()})", value.indices, False) for value in values]
    leaves = len(values)
    lines: list[str] = []
    free: list[str] = []  # reusing a name lets go of what it held
    names = 0
    for number, own in enumerate(plan.steps, 1):
        code, dense = _step(own, [values[position] for position in own.inputs], in_logs)
        free += [values[position].code for position in own.inputs if position >= leaves]
        if not free:
            free.append(f"t{names}")
            names += 1
        values.append(_Value(free.pop(), own.indices, dense))
        lines.append(f"{values[-1].code} = {code}")
        if polls and (own.cells > LARGE_CELLS or not number % POLL_EVERY):
            lines.append("poll()")
    return Code(lines, values[-1].code, values[-1].dense)


def _selected(name: str, factor: Factor, states: dict[Index, str]) -> _Value:
    kept = tuple(index for index in factor.indices if index not in states)
    if kept == factor.indices:
        return _Value(name, kept, isinstance(factor, Dense))
    if isinstance(factor, Sparse):
        pairs = [f"{index:d}: {states[index]}" for index in factor.indices if index in states]
        return _Value(f"select({name}, {{{', '.join(pairs)}}})", kept, False)
    return _Value(f"{name}[{', '.join(states.get(i, ':') for i in factor.indices)}]", kept, True)


def _step(own: Step, inputs: Sequence[_Value], in_logs: bool) -> tuple[str, bool]:
    scopes = [value.indices for value in inputs]
    limit = LARGE_CELLS if all(value.dense for value in inputs) else SMALL_CELLS
    if in_logs or own.cells > limit or sum(map(len, scopes)) > MAX_AXES:
        factors = ", ".join(value.factor() for value in inputs)
        return f"{'log_' * in_logs}step([{factors}], {index_literal(own.indices)})", False
    arrays = [value.array() for value in inputs]
    # Multiplying and dot take a third of the time that einsum needs to start.
    if own.indices in scopes and all(s == own.indices[len(own.indices) - len(s) :] for s in scopes):
        return " * ".join(arrays), True
    if len(inputs) == 2 and all(1 <= len(scope) <= 2 for scope in scopes):
        for first, second in ((0, 1), (1, 0)):
            left, right = scopes[first], scopes[second]
            if left[-1] == right[0] and own.indices == left[:-1] + right[1:]:
                return f"{arrays[first]}.dot({arrays[second]})", True
    optimize = ", optimize=True" if own.cells > BLAS_CELLS else ""
    return f"np.einsum({equation(scopes, own.indices)!r}, {', '.join(arrays)}{optimize})", True


def index_literal(indices: tuple[Index, ...]) -> str:
    """Formatting them as integers lets no text through."""
    return f"({''.join(f'{index:d}, ' for index in indices).rstrip()})"
