"""Places where a network is known to be wrong, such as the prices of the days since a price rise.

Calibration gives the usual error, which a few unusual days hardly move. But those may be all that
a question is about. A spot has a vector for each of its columns, and their product is how many rows
are misplaced there for each that the network expects.
"""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.model.network import Network
from pg_bayes.model.packing import damaged, require

Spot = dict[int, Values]  # the first column is the one along which the table grows

MAX_SPOTS = 64


def read_spots(network: Network) -> list[Spot]:
    stored = network.notes.get("spots", [])
    require(isinstance(stored, list) and len(stored) <= MAX_SPOTS, "spots")
    require(all(isinstance(spot, list) and 1 < len(spot) <= 3 for spot in stored), "spots")
    return [dict(_read_vector(network, vector) for vector in spot) for spot in stored]


def spell_spots(spots: Sequence[Spot]) -> list[Any]:
    """For the notes: each vector as its column, the states at which it changes, and its values."""
    return [[_spell_vector(column, vector) for column, vector in spot.items()] for spot in spots]


def moved_spot(spot: Spot, moved: Mapping[int, Codes], sizes: Mapping[int, int]) -> Spot:
    """The same among more states. A new one is like the old one before it."""
    return {
        n: vector.take((moved[n].searchsorted(np.arange(sizes[n]), "right") - 1).clip(0))
        for n, vector in spot.items()
    }


def _spell_vector(column: int, vector: Values) -> list[Any]:
    firsts = np.flatnonzero(np.diff(vector, prepend=-1))
    return [column, firsts.tolist(), vector[firsts].tolist()]


def _read_vector(network: Network, stored: Any) -> tuple[int, Values]:
    match stored:
        case [int(column), [0, *_] as firsts, list(values)] if 0 <= column < len(network.names):
            ends = [*firsts, network.columns[column].size]
            require(all(type(end) is int for end in ends) and ends == sorted(ends), "spot")
            numbers = all(type(v) is float and isfinite(v) and v >= 0 for v in values)
            require(numbers and len(values) == len(firsts), "spot")
            return column, np.repeat(values, np.diff(ends))
    raise damaged("spot")
