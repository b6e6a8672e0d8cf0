"""The contract holds on small tables that are made to break it."""

import math

import pytest

from benchmarks.hostile.judge import inexact, judge
from benchmarks.hostile.kinds import KINDS
from benchmarks.hostile.queries import Query
from benchmarks.hostile.trial import trial


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_is_not_confidently_wrong(module_dsn, kind):
    score = trial(module_dsn, kind, seed=1, rows=80_000, size="256kB", count=80)
    missed = score.missed_targets()
    assert not missed, "\n".join([*missed, *score.offenders(5)])
    assert inexact(score.default), "by default, the model gave only what it knows exactly"


def row(key, value, low=None, high=None):
    return {"k": key, "v": value, "_bounds": {"v": [low, high]}}


LARGE = row("a", 1000, 1000, 1000)


@pytest.mark.parametrize(
    ("answer", "error", "held_of_inexact"),
    [
        ([LARGE, row("b", 2, 2, 2)], 0, (0, 0)),
        ([row("a", 1050, 990, 1100), row("b", 2, 1, "Infinity")], 0.05, (2, 2)),
        ([LARGE, row("b", 5, 4, 6)], 0.3, (0, 1)),
        ([LARGE], 0.2, (0, 0)),
        ([LARGE, row("b", None)], 0.2, (0, 0)),
        ([], 1, (0, 0)),
        ([LARGE, row("b", 2.1, 2.1, 2.1)], math.inf, (0, 0)),
        ([LARGE, row("b", "NaN")], math.inf, (0, 0)),
        ([LARGE, row("c", 1, 0, 2)], math.inf, (0, 0)),
        ([LARGE, LARGE], math.inf, (0, 0)),
    ],
)
def test_the_judge(answer, error, held_of_inexact):
    truth = [{"k": "a", "v": 1000}, {"k": "b", "v": 2}]
    verdict = judge(Query("", ("k",), ("v",), "on"), truth, answer)
    assert verdict.error == pytest.approx(error)
    assert (verdict.held, verdict.inexact) == held_of_inexact
