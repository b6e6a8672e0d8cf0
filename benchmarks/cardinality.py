"""The thesis's experiment: counts on the Chow-Liu model of census, beside pgmpy and pyAgrum."""

from importlib.util import find_spec
from math import prod
from operator import eq, ge, le
from statistics import geometric_mean
from typing import Any

import click
import numpy as np

import pg_bayes
from benchmarks.bench import Bench, fetch, timed
from benchmarks.peers import AGRUM_ENGINES, Agrum, Pgmpy, States
from benchmarks.rivalry import draw_rows, labelled, microseconds, seconds_each
from pg_bayes.btl.graph import Graph, Variable
from pg_bayes.btl.program import Program
from pg_bayes.cli.tables import print_table
from pg_bayes.engine.factors import Dense
from pg_bayes.model.column import NUMBERS
from pg_bayes.model.format import load
from pg_bayes.model.network import Network, View

TABLE = "census"
_QUERIES = 100  # of each kind
_MAX_JOINT_CELLS = 1_000_000  # pgmpy needs the whole joint distribution of a count's columns
_TESTS = {
    "=": eq,
    ">=": ge,
    "<=": le,
    "in": lambda value, listed: value in listed,
    "between": lambda value, ends: ends[0] <= value <= ends[1],
}


def run(bench: Bench) -> None:
    if not find_spec("pomegranate"):
        click.echo("The Chow-Liu model of census needs: pip install '.[chow-liu]'")
        return
    network = _train(bench.database("chow_liu"))
    graph = _graph(network)
    counts = _Counts(graph)
    kinds: dict[str, list[States]] = {"point": [], "range": []}
    for query in bench.workload(TABLE, "count"):
        states = _states(network, graph, query["spec"]["where"])
        if states and prod(graph.tables[n].sizes[-1] for n in states) <= _MAX_JOINT_CELLS:
            ranged = any(isinstance(own, list) for own in states.values())
            kinds["range" if ranged else "point"].append(states)
    rows = []
    for kind, queries in kinds.items():
        *times, errors = zip(*map(counts.measure, queries[:_QUERIES]), strict=True)
        for name, own in (("repeated", times[:3]), ("first", times[3:])):
            ours, *peers = map(geometric_mean, own)
            ratios = (f"{peer / ours:,.1f}" for peer in peers)
            figures = [*map(microseconds, (ours, *peers)), *ratios, f"{max(errors):.0e}"]
            rows.append([f"{len(errors)} {kind} counts, {name}", *figures])
    rows.append(["target, repeated", "", "", "", "3", "35", "1e-09"])
    names = [
        "",
        "ours",
        "pyAgrum",
        "pgmpy",
        "pyAgrum / ours",
        "pgmpy / ours",
        "relative difference",
    ]
    print_table(names, rows, f"The Chow-Liu model of {TABLE}")


class _Counts:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._program, self._agrum, self._pgmpy = Program(graph), Agrum(graph), Pgmpy(graph)
        self._rows = draw_rows(graph, 3)

    def measure(self, states: States) -> list[float]:
        """Ours, pyAgrum's and pgmpy's time when repeated; the same at first; their difference."""
        rows = [states, *(self._moved(states, row) for row in self._rows.T.tolist())]
        givens = [labelled(self._graph, row) for row in rows]
        likelihoods = [*map(self._agrum.evidence, rows)]
        kind = AGRUM_ENGINES[0]  # the other does not give the probability of the evidence

        def agrum_at_first(evidence: States) -> Any:
            return self._agrum.repeated(kind, None, evidence)({})

        ours, agrum = self._program.probability, self._agrum.repeated(kind, None, likelihoods[0])
        repeated = [seconds_each(ours, givens), seconds_each(agrum, likelihoods)]
        pgmpy = min(timed(self._pgmpy.probability, row) for row in rows)  # it keeps nothing
        first = [
            seconds_each(lambda given: Program(self._graph).probability(given), givens[:1]),
            seconds_each(agrum_at_first, likelihoods[:1]),
        ]
        answers = [ours(givens[0]), agrum(likelihoods[0]), self._pgmpy.probability(states)]
        return [*repeated, pgmpy, *first, pgmpy, np.ptp(answers) / max(answers)]

    def _moved(self, states: States, row: list[int]) -> States:
        """Evidence of the same shape, moved so that a drawn row meets it."""
        return {
            n: [(state - own[0] + row[n]) % self._graph.tables[n].sizes[-1] for state in own]
            if isinstance(own, list)
            else row[n]
            for n, own in states.items()
        }


def _train(bench: Bench) -> Network:
    bench.load(TABLE)
    with pg_bayes.connect(bench.dsn) as client:
        client.train(TABLE, structure="chow-liu")
    with bench.connect() as db:
        stored = "SELECT name, data FROM bayes.tensors WHERE relation = %s::regclass"
        return load(dict(fetch(db, stored, [TABLE])))


def _graph(network: Network) -> Graph:
    """Each family of the tree holds one view of a column, given at most one other."""
    graph, numbers = Graph(), {}
    for number, (family, cells) in enumerate(zip(network.families, network.cells, strict=True)):
        (own,) = family.own
        numbers[own], views = number, (*family.given, own)
        counts = np.zeros([network.columns[view.column].bins(view.level) for view in views])
        given = [network.contexts.codes(number, view)[cells.contexts] for view in family.given]
        counts[*given, cells.codes[0]] = cells.counts
        counts[counts.sum(-1) == 0] = 1  # rows that never occur must still be distributions
        indices = tuple(numbers[view] for view in views)
        graph.tables.append(Dense(indices, counts / counts.sum(-1, keepdims=True)))
    for number, column in enumerate(network.columns):
        labels = (*column.values, *["NULL"] * column.has_null)
        graph.names[column.name] = Variable(numbers[View(number, column.finest)], labels)
    return graph


def _states(network: Network, graph: Any, conditions: list[list[Any]]) -> States:
    found = {}
    for name, operator, constant in conditions:
        column = network.columns[network.names.index(name)]
        values = map(float if column.kind in NUMBERS else str, column.values)
        states = [n for n, value in enumerate(values) if _TESTS[operator](value, constant)]
        if not states:
            return {}
        found[graph.names[name].number] = states[0] if len(states) == 1 else states
    return found
