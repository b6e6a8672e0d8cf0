"""Spots are stored in a model's notes, which a table's owner can write."""

import numpy as np
import pytest

from pg_bayes.errors import DamagedModel
from pg_bayes.model.column import Column, Kind
from pg_bayes.model.network import Network
from pg_bayes.model.spots import read_spots, spell_spots

WHOLE = [0, [0], [1.0]]


def network_with(spots):
    columns = [Column(name, Kind.INTEGER, list("1234"), False) for name in "ab"]
    return Network(4, columns, list("ab"), [], [], {"spots": spots})


def test_a_spot_reads_back():
    spot = {1: np.array([0.0, 0, 2, 2]), 0: np.array([0.5, 0, 0, 0.5])}
    (found,) = read_spots(network_with(spell_spots([spot])))
    assert [(n, v.tolist()) for n, v in found.items()] == [(n, v.tolist()) for n, v in spot.items()]


@pytest.mark.parametrize(
    "vector",
    [[2, [0], [1.0]], [1, [1], [1.0]], [1, [0, 9], [1.0, 1.0]], [1, [0], [-1.0]], [1, [0], []], 7],
)
def test_a_malformed_spot_is_refused(vector):
    with pytest.raises(DamagedModel):
        read_spots(network_with([[WHOLE, vector]]))
