"""From one step's readings to evidence, at a cost that follows the readings listed.

This is section 4.2 of Evers, Fokkinga and Apers: the product of all the sensors' usual readings
depends on no step, so it is computed once. A step divides out each one that it lists, and
multiplies in what it read instead.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

import numpy as np

from pg_bayes.btl.givens import SEVERAL, Given, suggestion
from pg_bayes.btl.graph import Graph, Value
from pg_bayes.btl.messages import Likelihood, Scope
from pg_bayes.btl.slices import Evidence, Slice
from pg_bayes.btl.spelling import variables
from pg_bayes.engine.factors import add_up
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.orders import Poll
from pg_bayes.engine.steps import sparse_step
from pg_bayes.errors import InvalidInput

MAX_LIKELIHOODS = 4096
_CHOICE = -1  # an index that is no variable's

_Values = tuple[str | bool | np.bool_ | None, ...]
# The values that a name may have, or None if it is not read.
Allowed = _Values | None
Reading = dict[str, Allowed]


def parse_reading(given: object, what: str) -> Reading:
    """A copy whose values can be hashed, and in which `True` and `1` differ."""
    if not isinstance(given, Mapping):
        raise InvalidInput(
            f"{what} must be a mapping, and not {type(given).__name__}",
            "Map each name to its value, as in {'door': True}.",
        )
    return {name: _allowed(value) for name, value in given.items()}


def named(graph: Graph, name: str) -> Value:
    if name not in graph.names:
        hint = suggestion(str(name), graph.names, "names")
        raise InvalidInput(f'nothing in step is named "{name}"', hint)
    return graph.names[name]


def numbers(value: Value) -> tuple[int, ...]:
    """The distinct variables that decide a value, in order."""
    return tuple(sorted({variable.number for variable in variables(value)}))


def expand_patterns(patterns: Mapping[str, Allowed], names: Collection[str]) -> Reading:
    """A value for each name that a pattern matches. The last pattern to match it decides."""
    found: Reading = {}
    for pattern, allowed in patterns.items():
        matches = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not matches:
            hint = suggestion(pattern, names, "names")
            raise InvalidInput(f'no name in step matches "{pattern}"', hint)
        found |= dict.fromkeys(matches, allowed)
    return found


class Reader:
    """Weighs the readings of a slice. A name that a step does not list has its `usual` value."""

    def __init__(self, graph: Graph, plan: Slice, usual: Reading, poll: Poll) -> None:
        self._graph = graph
        self._plan = plan
        self._usual = usual
        self._likelihoods = Memo(self._likelihood, MAX_LIKELIHOODS)
        self._givens: Memo[str, Given] = Memo(
            lambda name: Given(name, graph.names[name], _CHOICE), MAX_LIKELIHOODS
        )
        parts = defaultdict(list, {scope: [*own] for scope, own in plan.observations.items()})
        for name, allowed in usual.items():
            poll()
            if allowed is not None:
                scope, likelihood = self._likelihoods[name, allowed]
                parts[scope].append(likelihood)
        self._shared = {scope: (Likelihood.product(own),) for scope, own in parts.items()}

    def evidence(self, reading: Reading) -> Evidence:
        changed: dict[Scope, list[Likelihood]] = {}
        for name, allowed in reading.items():
            if allowed == (usual := self._usual.get(name)):
                continue
            for values, undo in ((usual, True), (allowed, False)):
                if values is not None:
                    scope, likelihood = self._likelihoods[name, values]
                    parts = changed.setdefault(scope, [*self._shared.get(scope, ())])
                    parts.append(likelihood.inverse() if undo else likelihood)
        return {**self._shared, **changed}

    def _likelihood(self, key: tuple[str, _Values]) -> tuple[Scope, Likelihood]:
        name, allowed = key
        own = numbers(self._graph.names[name])
        scope = self._plan.scope_of_reading(own)
        given = self._givens[name]
        masks = given.masks(allowed)
        # A plain name has one mask. The masks of any other share the index of choices.
        mask = masks[0] if given.is_plain else sparse_step([m.sparse() for m in masks], own)
        if (sensor := self._plan.sensor(own)) is None:
            return scope, Likelihood.of_cells(scope, mask.sparse())
        chances = sensor.probabilities * mask.dense().values[sensor.states[own[0]]]
        weights = add_up(sensor.row_of_cell, chances, len(sensor.rows))
        return scope, Likelihood.of(sensor.rows, weights)


def _allowed(given: object) -> Allowed:
    if given is None:
        return None
    listed = given if isinstance(given, SEVERAL) else [given]
    return tuple([v if v is None or isinstance(v, bool | np.bool_) else str(v) for v in listed])
