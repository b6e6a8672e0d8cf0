"""Random graphs and queries, and their answers by enumeration."""

from collections import defaultdict
from itertools import product
from math import prod

import numpy as np
import pytest

from pg_bayes.btl.graph import Constant, Graph, Items, Pair, Variable
from pg_bayes.engine.factors import Dense

BOOL = ("false", "true")


def variable(graph, name, parents, values, labels=None):
    """Add a named variable to a graph."""
    values, number = np.array(values, float), len(graph.tables)
    graph.tables.append(Dense((*(parent.number for parent in parents), number), values))
    graph.names[name] = Variable(number, labels or tuple(map(str, range(values.shape[-1]))))
    return graph.names[name]


def wet_grass():
    graph = Graph()
    cloudy = variable(graph, "cloudy", [], [0.5, 0.5], BOOL)
    rain = variable(graph, "rain", [cloudy], [[0.8, 0.2], [0.2, 0.8]], BOOL)
    sprinkler = variable(graph, "sprinkler", [cloudy], [[0.5, 0.5], [0.9, 0.1]], BOOL)
    wet = [[[1, 0], [0.1, 0.9]], [[0.1, 0.9], [0.01, 0.99]]]
    graph.result = variable(graph, "wet", [sprinkler, rain], wet, BOOL)
    return graph


def tug_of_war(pulls):
    """Thousands of observations for each side in turn. They cancel, but for odds of 3 to 1."""
    graph = Graph()
    graph.result = variable(graph, "side", [], [0.25, 0.75])
    for likelihood in ([1e-4, 0.5], [0.5, 1e-4]):
        graph.observations += [Dense((0,), np.array(likelihood))] * pulls
    variable(graph, "copy", [graph.result], np.eye(2))
    return graph


def random_graph(random):
    graph, made = Graph(), []
    for number in range(7):
        chosen = random.permutation(number)[: random.integers(0, 4)]
        parents = [made[position] for position in chosen]
        shape = (*(len(parent.labels) for parent in parents), random.integers(1, 4))
        values = random.random(shape)
        values *= (random.random(shape) < 0.7) | (values == values.max(-1, keepdims=True))
        made.append(variable(graph, f"v{number}", parents, values / values.sum(-1, keepdims=True)))
        if random.random() < 0.4:
            graph.tables[-1] = graph.tables[-1].sparse()
    for _ in range(random.integers(0, 3)):
        seen = random.permutation(7)[: random.integers(0, 3)].tolist()
        likelihood = 3 * random.random([len(made[number].labels) for number in seen])
        graph.observations.append(Dense(tuple(seen), np.asarray(likelihood)))
    a, b, c, d = (made[number] for number in random.integers(0, 7, 4))
    graph.names["fixed"] = Constant("7")
    graph.names["odd"] = Variable(a.number, tuple(BOOL[int(label) % 2] for label in a.labels))
    graph.names["pair"] = Pair(b, Pair(Constant("true"), c))
    graph.names["list"] = Items(d, (a, Pair(b, c)))
    return graph


def text(value, states):
    match value:
        case Constant(constant):
            return constant
        case Variable(number, labels):
            return labels[states[number]]
        case Pair(first, second):
            return f"({text(first, states)}, {text(second, states)})"
    items = value.items[: int(text(value.length, states))]
    return f"[{', '.join(text(item, states) for item in items)}]"


def random_names(random, graph):
    """Some to ask, and some to give."""
    names = list(graph.names)
    return [random.permutation(names)[: random.integers(low, 4)].tolist() for low in (1, 0)]


def random_given(random, graph, names, several):
    """For each name a value, or two if it is in `several`."""
    runs = [[random.integers(table.sizes[-1]) for table in graph.tables] for _ in range(2)]
    values = {name: [text(graph.names[name], states) for states in runs] for name in names}
    return {name: own if name in several else own[0] for name, own in values.items()}


def weights(graph, query, given):
    """The weight of each possible value, not normalized."""
    factors = [factor.dense() for factor in (*graph.tables, *graph.observations)]
    allowed = {name: [own] if isinstance(own, str) else own for name, own in given.items()}
    found = defaultdict(float)
    for states in product(*(range(table.sizes[-1]) for table in graph.tables)):
        if all(own is None or text(graph.names[n], states) in own for n, own in allowed.items()):
            texts = [text(graph.names[name], states) for name in query]
            weight = prod(f.values[tuple(states[i] for i in f.indices)] for f in factors)
            found[texts[0] if len(texts) == 1 else f"({', '.join(texts)})"] += weight
    return {value: weight for value, weight in found.items() if weight}


def assert_answers(answer, expected):
    """That a distribution is some weights, normalized."""
    total = sum(expected.values())
    possible = {value: chance for value, chance in answer.items() if chance}
    assert possible == pytest.approx({value: own / total for value, own in expected.items()})
