"""A graph as a core BTL program: one flat `match` for each table, and all observations last.

Core BTL has only numbers and pairs. Booleans and lists appear only where a result is spelled.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from pg_bayes.btl.cursor import RESERVED, nested
from pg_bayes.btl.givens import Given
from pg_bayes.btl.graph import Constant, DynamicGraph, Graph, Items, Pair, Value, Variable
from pg_bayes.btl.program import Program
from pg_bayes.engine.factors import Dense, Factor, Index, project
from pg_bayes.errors import InvalidInput

_LITERAL = re.compile(r"true|false|0|-?[1-9][0-9]{0,17}")
_KEYWORDS = RESERVED | {"match", "query", "_"}
_ZEROS = 16


def show_stage(
    graph: Graph | DynamicGraph, stage: str, query: Sequence[str], given: Mapping[str, object]
) -> str:
    """A query as "core", or as any later stage that `Program.emit` prints."""
    if isinstance(graph, DynamicGraph):
        if stage != "core" or query or given:
            message = "a dynamic network has no plan until it has readings"
            raise InvalidInput(message, "Use --emit core, with no --query or --given.")
        return _show_dynamic(graph)
    if stage != "core":
        return Program(graph).emit(stage, query, given)
    # Core BTL has no recursion to overflow, so a program that does must be refused now.
    if graph.overflow:
        Program(graph).infer(query, given)
    else:
        Program(graph).order(query, [*given])  # refuses unknown names
    return "\n".join(_Printer(_asking(graph, query, given)).block({}))


def _show_dynamic(graph: DynamicGraph) -> str:
    if graph.initial.overflow or graph.step.overflow:
        message = "this network can pass the recursion limit, which core BTL cannot express"
        raise InvalidInput(message, "Bound the recursion, or raise --recursion-limit.")
    step = _Printer(graph.step)
    assert graph.step.result is not None
    previous = step.read_state(graph.step.result, "state", graph.after)
    return "\n".join(
        [
            "fun initial() {",
            *(f"  {line}" for line in _Printer(graph.initial).block({})),
            "}",
            f"fun step(state: {_type(graph.step.result)}) {{",
            *(f"  {line}" for line in step.block(dict(previous))),
            "}",
        ]
    )


def _asking(graph: Graph, query: Sequence[str], given: Mapping[str, object]) -> Graph:
    """The graph with a query as its result, and evidence among its observations."""
    tables, observations = [*graph.tables], [*graph.observations]
    for name, listed in given.items():
        masks = Given(name, graph.names[name], len(tables)).masks(listed)
        for mask in masks:
            if mask.indices == (len(tables),):  # which of the listed values the name has
                tables.append(Dense(mask.indices, np.full(mask.sizes, 1 / mask.cells)))
        observations += masks
    result = nested([graph.names[name] for name in query], Pair) if query else graph.result
    return replace(graph, tables=tables, observations=observations, result=result)


class _Printer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._prefix = "v"
        while any(re.fullmatch(rf"{self._prefix}[0-9]+", name) for name in graph.names):
            self._prefix += "v"

    def block(self, defined: Mapping[int, str]) -> Iterator[str]:
        """The lines of the graph. `defined` gives expressions in place of some tables."""
        graph, made = self._graph, self._prefix
        for number in range(len(graph.tables)):
            if number in defined:
                yield f"let {made}{number} = {defined[number]} in"
            else:
                yield from self._table(number, graph.tables[number])
        for number, likelihood in enumerate(graph.observations, len(graph.tables)):
            chances = likelihood.dense().values
            chances = chances / max(chances.max(), 1)
            cells = zip(np.ndindex(chances.shape), chances.ravel().tolist(), strict=True)
            rows = {key: {0: 1 - chance, 1: chance} for key, chance in cells}
            yield from self._match(number, likelihood.indices, rows, complete=True)
            yield f"let _ = observe {made}{number} [1] in"
        if graph.overflow:
            yield f"let _ = observe {self._value(graph.overflow)} [0] in"
        for name, value in graph.names.items():
            if name.isidentifier() and name not in _KEYWORDS:
                yield f"let {name} = {self._value(value)} in"
        assert graph.result is not None
        yield self._value(graph.result)

    def read_state(
        self, state: Value, text: str, after: Sequence[int]
    ) -> Iterator[tuple[int, str]]:
        """For each variable of the previous state, its state's number in terms of the parameter."""
        if isinstance(state, Pair):
            yield from self.read_state(state.first, f"fst {text}", after)
            yield from self.read_state(state.second, f"snd {text}", after)
        elif isinstance(state, Items):
            yield from self.read_state(state.length, f"(length {text})", after)
            for item in state.items:
                for number, read in self.read_state(item, f"(head {text})", after):
                    yield number, f"if (length {text}) == 0 then 0 else {read}"
                text = f"(if (length {text}) == 0 then {text} else tail {text})"
        elif isinstance(state, Variable):
            arms = [f"{label} -> {number}" for number, label in enumerate(state.labels)]
            yield after.index(state.number), f"match {text} with {{ {' | '.join(arms)} }}"

    def _table(self, number: int, table: Factor) -> Iterator[str]:
        cells = project(table.sparse(), table.indices)
        rows: dict[tuple[int, ...], dict[int, float]] = {}
        columns = [column.tolist() for column in (*cells.codes, cells.values)]
        for *key, state, chance in zip(*columns, strict=True):
            rows.setdefault(tuple(key), {})[state] = chance
        complete = len(rows) == prod(table.sizes[:-1])
        return self._match(number, table.indices[:-1], rows, complete)

    def _match(
        self,
        number: int,
        parents: Sequence[Index],
        rows: Mapping[tuple[int, ...], Mapping[int, float]],
        complete: bool,
    ) -> Iterator[str]:
        start = f"let {self._prefix}{number} ="
        if not parents:
            yield f"{start} {_choice(rows[()])} in"
            return
        yield f"{start} match {_nested([f'{self._prefix}{parent}' for parent in parents])} with {{"
        for key, row in rows.items():
            yield f"  | {_nested([*map(str, key)])} -> {_choice(row)}"
        if not complete:
            yield "  | _ -> 0"
        yield "} in"

    def _value(self, value: Value) -> str:
        if isinstance(value, Constant):
            return value.text
        if isinstance(value, Pair):
            return f"({self._value(value.first)}, {self._value(value.second)})"
        if isinstance(value, Variable):
            # A network's values are words, which BTL lacks, so their numbers stand for them.
            spelled = all(map(_LITERAL.fullmatch, value.labels))
            return _lookup(f"{self._prefix}{value.number}", value.labels if spelled else ())
        items = [self._value(item) for item in value.items]
        if isinstance(value.length, Constant):
            return f"[{', '.join(items[: int(value.length.text)])}]"
        lists = [f"[{', '.join(items[: int(length)])}]" for length in value.length.labels]
        return _lookup(f"{self._prefix}{value.length.number}", lists)


def _choice(row: Mapping[int, float]) -> str:
    """A draw from the chances of some states. A long run of zeros is not written out."""
    if len(row) == 1:
        return str(*row)
    states = [*row] if max(row) > len(row) + _ZEROS else range(max(row) + 1)
    chances = ", ".join(repr(float(row.get(state, 0))).removesuffix(".0") for state in states)
    return _lookup(f"discrete [{chances}]", [*map(str, states)])


def _lookup(subject: str, texts: Sequence[str]) -> str:
    if all(text == str(state) for state, text in enumerate(texts)):
        return subject
    arms = " | ".join(f"{state} -> {text}" for state, text in enumerate(texts))
    return f"match {subject} with {{ {arms} }}"


def _nested(texts: list[str]) -> str:
    return nested(texts, "({}, {})".format)


def _type(value: Value) -> str:
    if isinstance(value, Pair):
        return f"({_type(value.first)}, {_type(value.second)})"
    if isinstance(value, Items):
        return f"list({_type(value.items[0]) if value.items else 'int'})"
    label = value.text if isinstance(value, Constant) else value.labels[0]
    return "bool" if label in ("true", "false") else "int"
