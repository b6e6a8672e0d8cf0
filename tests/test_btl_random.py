"""The compiler against a brute-force enumerator, on random programs."""

from collections import Counter

import pytest
from enumerator import Enumerator
from random_programs import LIMIT, random_program

import pg_bayes
from pg_bayes.btl import flatten, hoist, network
from pg_bayes.btl.printing import show_stage

PROGRAMS = 300


@pytest.fixture(params=["usual", "cramped"])
def room(request, monkeypatch):
    """When cramped, small programs take the paths of large ones: chains, cuts, sparse tables."""
    if request.param == "cramped":
        for name, value in {"MAX_DEPTH": 2, "QUICK_WORK": 12, "MAX_JOINT_STATES": 3}.items():
            monkeypatch.setattr(network, name, value)
        for name, value in {"SMALL_TABLE": 4, "LINK_ROWS": 4, "DENSE_SHARE": 1}.items():
            monkeypatch.setattr(flatten, name, value)
        monkeypatch.setattr(hoist, "LONG_PATH", 1)
        monkeypatch.setattr(flatten.diagrams, "size", lambda roots: 1)


def possible(program):
    return {value: chance for value, chance in program.infer().items() if chance}


def compare(text):
    """Check a program and its core form, and say how it ended."""
    enumerator = Enumerator(text, LIMIT)
    weights = enumerator.weights()
    total = sum(weights.values())
    if enumerator.overflow > 1e-7 * total or not total:
        outcome = "recursion" if enumerator.overflow else "impossible"
        with pytest.raises(pg_bayes.Error, match=outcome):
            pg_bayes.compile(text, recursion_limit=LIMIT).infer()
        return outcome
    if enumerator.overflow:
        return "borderline"
    expected = pytest.approx({value: weight / total for value, weight in weights.items()})
    program = pg_bayes.compile(text, recursion_limit=LIMIT)
    assert possible(program) == expected
    assert possible(pg_bayes.compile(show_stage(program.graph, "core", (), {}))) == expected
    return "random" if len(weights) > 1 else "certain"


def test_random_programs_agree_with_enumeration(room):
    outcomes = Counter()
    for seed in range(PROGRAMS):
        text = random_program(seed)
        try:
            outcomes[compare(text)] += 1
        except (Exception, pytest.fail.Exception) as error:
            error.add_note(f"seed {seed}:\n{text}")
            raise
    assert outcomes["random"] > PROGRAMS / 2
    assert outcomes["recursion"]
    assert outcomes["impossible"]
