"""Tensorization: from evaluated values to a `Graph`, with only the tables that it needs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from pg_bayes.btl import graph, values
from pg_bayes.btl.diagrams import Diagram, Node
from pg_bayes.btl.hoist import Evidence
from pg_bayes.btl.network import Network
from pg_bayes.btl.types import BOOL, INT, Type
from pg_bayes.btl.values import Both, Row, Symbolic
from pg_bayes.engine.factors import Dense, Factor, Index, Values

Typed = tuple[Symbolic, Type]

# The natural logarithm of the widest ratio within one likelihood: far from a float's own limits.
LOG_RANGE = 200


def tensorize(
    network: Network,
    evidence: Evidence,
    result: Typed,
    names: Mapping[str, Typed],
    kept: Sequence[int] = (),
) -> tuple[graph.Graph, tuple[int, ...]]:
    """The graph, and the numbers in it of some variables that must be kept."""
    shown = [value for value, _ in (result, *names.values())] + [evidence.overflow]
    simple = {part: network.variable(part) for value in shown for part in values.parts(value)}
    visible: set[Index] = {part.variable for part in simple.values() if isinstance(part, Node)}
    visible.update(kept)
    observations = evidence.factors()
    tables: dict[Index, Factor] = dict(enumerate(network.tables.factors))
    observations = _merged(_absorb(observations, tables, visible))
    needed = _ancestors(tables, [*visible, *(i for f in observations for i in f.indices)])
    numbers = {variable: n for n, variable in enumerate(v for v in tables if v in needed)}

    def renumbered(factor: Factor) -> Factor:
        return replace(factor, indices=tuple(numbers[index] for index in factor.indices))

    def number(diagram: Diagram, own: Type) -> graph.Constant | graph.Variable:
        diagram = simple[diagram]
        if isinstance(diagram, int):
            return graph.Constant(spell(diagram, own))
        labels = [spell(child, own) for child in diagram.children if isinstance(child, int)]
        return graph.Variable(numbers[diagram.variable], tuple(labels))

    def export(value: Symbolic, own: Type) -> graph.Value:
        if isinstance(value, Both):
            return graph.Pair(export(value.first, own.parts[0]), export(value.second, own.parts[1]))
        if isinstance(value, Row):
            items = tuple(export(item, own.parts[0]) for item in value.items)
            return graph.Items(number(value.length, INT), items)
        return number(value, own)

    overflow = number(evidence.overflow, BOOL)
    made = graph.Graph(
        [renumbered(tables[variable]) for variable in numbers],
        [renumbered(factor) for factor in observations],
        {name: export(*typed) for name, typed in names.items()},
        export(*result),
        overflow if isinstance(overflow, graph.Variable) else None,
    )
    return made, tuple(numbers[variable] for variable in kept)


def spell(value: int, own: Type) -> str:
    if own is BOOL:
        return "true" if value else "false"
    return str(int(value))


def _ancestors(tables: Mapping[Index, Factor], variables: Iterable[Index]) -> set[Index]:
    needed = set(variables)
    for variable in reversed([*tables]):
        if variable in needed:
            needed.update(tables[variable].indices)
    return needed


def _absorb(
    observations: list[Dense], tables: Mapping[Index, Factor], visible: set[Index]
) -> list[Dense]:
    """Sum each variable that only one observation reads into it, where that keeps it small."""
    readers = Counter(index for factor in observations for index in factor.indices)
    for variable in _ancestors(tables, [*visible, *readers]):
        readers.update(tables[variable].indices[:-1])
    readers.update(visible)
    absorbed = []
    for factor in observations:
        for variable in factor.indices[::-1]:
            table = tables[variable]
            if readers[variable] > 1 or not isinstance(table, Dense):
                continue
            if len(table.indices) == 1 or len(factor.indices) == 1:
                axis = factor.indices.index(variable)
                others = factor.indices[:axis] + factor.indices[axis + 1 :]
                summed = np.tensordot(table.values, factor.values, (-1, axis))
                factor = Dense(table.indices[:-1] + others, summed)
        absorbed.append(factor)
    return absorbed


def _merged(observations: list[Dense]) -> list[Dense]:
    """Multiply the likelihoods of the same variables, as logarithms so that none underflows."""
    logs: dict[tuple[Index, ...], Values] = {}
    with np.errstate(divide="ignore"):
        for factor in observations:
            logs[factor.indices] = logs.get(factor.indices, 0.0) + np.log(factor.values)
    merged = []
    for indices, total in logs.items():
        possible = np.asarray(total)[np.isfinite(total)]
        if not possible.size:
            return [Dense(indices, np.zeros(np.shape(total)))]
        if indices:
            # A ratio too wide for one factor is kept as several equal ones.
            copies = max(ceil(np.ptp(possible) / LOG_RANGE), 1)
            merged += [Dense(indices, np.exp((total - possible.max()) / copies))] * copies
    return merged
