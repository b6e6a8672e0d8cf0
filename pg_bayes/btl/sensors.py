"""A hidden Markov model with many sensors, from arrays, for models too large to write as BTL."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pg_bayes.btl.graph import DynamicGraph, Graph, Value, Variable
from pg_bayes.engine.factors import Codes, Dense, Factor, Sparse, Values, add_up
from pg_bayes.errors import InvalidInput

# As in BTL, a distribution that is this near to summing to one is rescaled.
TOLERANCE = 1e-4

_PREVIOUS, _STATE = 0, 1
_TRUTHS = ("false", "true")


def sensor_network(
    initial: ArrayLike,
    moves: tuple[ArrayLike, ArrayLike, ArrayLike],
    sensors: Mapping[str, tuple[ArrayLike, ArrayLike]],
    labels: Sequence[str] | None = None,
) -> DynamicGraph:
    """A state that moves, and sensors that each read `true` only within their reach.

    `initial` has a probability for each state. `moves` is three arrays: from which state, to which,
    and with what probability. A sensor is two: the states in its reach, and its chance of `true` in
    each. States are numbered from 0, and spelled as their numbers unless they have `labels`.

    >>> moves = ([0, 0, 1], [0, 1, 1], [0.5, 0.5, 1])
    >>> graph = sensor_network([1, 0], moves, {"door": ([1], [0.9])})
    """
    prior = _probabilities(initial, "initial")
    size = len(prior)
    spelled = tuple(map(str, range(size)) if labels is None else labels)
    if len(spelled) != size:
        raise InvalidInput(f"there are {size} states, but {len(spelled)} labels")
    start = Dense((_PREVIOUS,), prior / _totals(prior.sum(keepdims=True), "initial"))

    chances = _probabilities(moves[2], "moves")
    ends = [_states(column, len(chances), size, "moves") for column in moves[:2]]
    totals = _totals(add_up(ends[0], chances, size), "the moves from state {}")
    tables: list[Factor] = [
        start,
        Sparse((_PREVIOUS, _STATE), (size, size), ends, chances / totals[ends[0]]),
    ]
    names: dict[str, Value] = {}
    for name, (reach, detection) in sensors.items():
        names[name] = Variable(len(tables), _TRUTHS)
        tables.append(_sensor_table(f"sensor {name!r}", len(tables), size, reach, detection))
    return DynamicGraph(
        initial=Graph([start], result=Variable(_PREVIOUS, spelled)),
        before=(_PREVIOUS,),
        step=Graph(tables, names=names, result=Variable(_STATE, spelled)),
        after=(_STATE,),
    )


def _sensor_table(
    what: str, variable: int, size: int, reach: ArrayLike, detection: ArrayLike
) -> Sparse:
    """Rows for the states in reach alone: a row that is left out means state 0, `false`."""
    chances = _probabilities(detection, what)
    states = _states(reach, len(chances), size, what)
    if len(set(states.tolist())) < len(states):
        raise InvalidInput(f"{what} lists a state twice")
    codes = [np.concatenate((states, states)), np.arange(2).repeat(len(states))]
    return Sparse((_STATE, variable), (size, 2), codes, np.concatenate((1 - chances, chances)))


def _probabilities(given: ArrayLike, what: str) -> Values:
    values = np.asarray(given, np.float64)
    if values.ndim != 1 or not ((values >= 0) & (values <= 1)).all():
        raise InvalidInput(f"{what} needs a flat array of probabilities, each from 0 to 1")
    return values


def _states(given: ArrayLike, count: int, size: int, what: str) -> Codes:
    states = np.asarray(given)
    if states.shape != (count,):
        raise InvalidInput(f"{what} has {count} probabilities, but states of shape {states.shape}")
    if count and (states.dtype.kind not in "iu" or states.min() < 0 or states.max() >= size):
        raise InvalidInput(f"{what} needs states that are whole numbers from 0 to {size - 1}")
    return states.astype(np.intp)


def _totals(totals: Values, what: str) -> Values:
    for state in np.flatnonzero(abs(totals - 1) > TOLERANCE):
        raise InvalidInput(f"{what.format(state)} must sum to 1, and not to {totals[state]:g}")
    return totals
