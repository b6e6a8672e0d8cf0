"""From TIL to straight-line numpy code.

What depends on no argument is computed here, once. The code holds only numbers and names of our own
making, never a user's text.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from pg_bayes.engine import til
from pg_bayes.engine.factors import Dense, Factor, Index, Sparse, Values, select
from pg_bayes.engine.plan import BLAS_CELLS, Operand, Plan, Step, plan, sparse_step


@dataclass(frozen=True)
class Program:
    """A compiled term. `run` takes the arguments' arrays in the order of `arguments`."""

    arguments: list[str]
    source: str
    plans: list[Plan]
    run: Callable[..., Values]


def compile_term(result: til.Term) -> Program:
    """Plan every contraction, and generate a function that gives the term's dense value."""
    writer = _Writer()
    shapes = til.shapes(result)
    values: dict[til.Term, _Value] = {}
    for term, sizes in shapes.items():
        operands = [values[operand] for operand in til.operands(term)]
        match term:
            case til.Tensor(factor):
                values[term] = writer.constant(factor)
            case til.Argument(name):
                values[term] = writer.argument(name, sizes)
            case til.Select(_, index, states):
                values[term] = writer.select(operands[0], index, states, sizes)
            case til.Contract(_, output):
                values[term] = writer.contract(operands, output)
            case til.Normalize():
                dense = writer.dense(operands[0])
                values[term] = writer.assign(f"{dense.name} / {dense.name}.sum()", sizes, [dense])
    return writer.finish(values[result])


@dataclass(frozen=True)
class _Value:
    """A variable of the generated code: an array if it is dense, and otherwise a `Sparse`."""

    name: str
    sizes: dict[Index, int]
    sparse: bool
    cells: float


class _Writer:
    def __init__(self) -> None:
        self._names: dict[str, Any] = {"np": np, "Dense": Dense}
        self._names |= {"select": select, "sparse_step": sparse_step}
        self._arguments: dict[str, str] = {}
        self._lines: list[str] = []
        self._plans: list[Plan] = []
        self._numbers: dict[Index, int] = {}
        self._count = 0

    def constant(self, factor: Factor) -> _Value:
        sizes = dict(zip(factor.indices, factor.sizes, strict=True))
        value = _Value(self._new("c"), sizes, isinstance(factor, Sparse), factor.cells)
        if isinstance(factor, Sparse):
            indices = self._indices(sizes)
            self._names[value.name] = Sparse(indices, factor.sizes, factor.codes, factor.values)
        else:
            self._names[value.name] = factor.values
        return value

    def argument(self, name: str, sizes: dict[Index, int]) -> _Value:
        variable = self._arguments.setdefault(name, self._new("a"))
        return _Value(variable, sizes, False, prod(sizes.values()))

    def select(
        self, operand: _Value, index: Index, states: tuple[int, ...], sizes: dict[Index, int]
    ) -> _Value:
        listed = [int(state) for state in states]
        if not operand.sparse:
            axis = list(sizes).index(index)
            return self.assign(f"{operand.name}.take({listed}, {axis})", sizes, [operand])
        code = f"select({operand.name}, {self._numbers[index]}, np.array({listed}, int))"
        return self.assign(code, sizes, [operand], operand.cells)

    def contract(self, operands: list[_Value], output: tuple[Index, ...]) -> _Value:
        sizes = til.merged([operand.sizes for operand in operands])
        found = plan([Operand(tuple(o.sizes), o.cells, o.sparse) for o in operands], output, sizes)
        self._plans.append(found)
        values = list(operands)
        for step in found.steps:
            own = {index: sizes[index] for index in step.indices}
            values.append(self._step(step, [values[number] for number in step.inputs], own))
        return values[-1]

    def dense(self, value: _Value) -> _Value:
        if not value.sparse:
            return value
        return self.assign(f"{value.name}.dense().values", value.sizes, [value])

    def assign(
        self, code: str, sizes: dict[Index, int], inputs: list[_Value], cells: float | None = None
    ) -> _Value:
        """Name a result, which is sparse if its number of `cells` is given."""
        sparse = cells is not None
        if all(value.name in self._names for value in inputs):
            self._names[name := self._new("c")] = known = eval(code, self._names)
            return _Value(name, sizes, sparse, known.cells if sparse else known.size)
        self._lines.append(f"{(name := self._new('t'))} = {code}")
        return _Value(name, sizes, sparse, prod(sizes.values()) if cells is None else cells)

    def finish(self, result: _Value) -> Program:
        name = self.dense(result).name
        body = "".join(f"    {line}\n" for line in (*self._lines, f"return {name}"))
        source = f"def run({', '.join(self._arguments.values())}):\n{body}"
        code = compile(source, "<pg_bayes program>", "exec")
        used = {n for inner in code.co_consts for n in getattr(inner, "co_names", ())}
        namespace = {name: value for name, value in self._names.items() if name in used}
        exec(code, namespace)
        return Program(list(self._arguments), source, self._plans, namespace["run"])

    def _step(self, step: Step, inputs: list[_Value], sizes: dict[Index, int]) -> _Value:
        if step.equation is None:
            inputs = [self._sparse(value) for value in inputs]
            code = f"sparse_step([{', '.join(v.name for v in inputs)}], {self._indices(sizes)})"
            return self.assign(code, sizes, inputs, min(step.cells, prod(sizes.values())))
        inputs = [self.dense(value) for value in inputs]
        operands = ", ".join(value.name for value in inputs)
        optimize = ", optimize=True" if step.cells > BLAS_CELLS else ""
        return self.assign(f"np.einsum({step.equation!r}, {operands}{optimize})", sizes, inputs)

    def _sparse(self, value: _Value) -> _Value:
        if value.sparse:
            return value
        code = f"Dense({self._indices(value.sizes)}, {value.name}).sparse()"
        return self.assign(code, value.sizes, [value], value.cells)

    def _indices(self, sizes: dict[Index, int]) -> tuple[int, ...]:
        return tuple(self._numbers.setdefault(index, len(self._numbers)) for index in sizes)

    def _new(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"
