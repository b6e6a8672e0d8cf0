"""What the comparisons with pgmpy and pyAgrum share: evidence to time them on, and a clock."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.peers import States
from pg_bayes.btl.graph import Graph

_SECONDS = 0.03
_MIN_ROUNDS = 4


def draw_rows(graph: Graph, count: int) -> Any:
    """Forward samples: for each variable, its state in each row."""
    random = np.random.default_rng(0)
    states = np.zeros((len(graph.tables), count), int)
    for number, table in enumerate(graph.tables):
        chances = table.dense().values[tuple(states[parent] for parent in table.indices[:-1])]
        states[number] = (chances.cumsum(-1)[..., :-1] <= random.random((count, 1))).sum(-1)
    return states


def labelled(graph: Graph, states: States) -> dict[str, Any]:
    """Evidence as a user gives it to us: by name and by label."""
    named = {variable.number: (name, variable.labels) for name, variable in graph.names.items()}
    return {named[n][0]: np.take(named[n][1], own).tolist() for n, own in states.items()}


def seconds_each(work: Callable[[Any], object], arguments: Sequence[Any]) -> float:
    """The time for one argument, in the best of several rounds through them all."""
    rounds: list[float] = []
    while len(rounds) < _MIN_ROUNDS or sum(rounds) < _SECONDS:
        start = time.perf_counter()
        for argument in arguments:
            work(argument)
        rounds.append(time.perf_counter() - start)
    return min(rounds) / len(arguments)


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 + (seconds < 1e-6)}f} µs"
