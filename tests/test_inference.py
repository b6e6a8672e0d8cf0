"""Programs' answers, against enumeration and closed forms."""

import json
import subprocess
import sys
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from random_graphs import (
    BOOL,
    assert_answers,
    random_given,
    random_graph,
    random_names,
    tug_of_war,
    variable,
    weights,
    wet_grass,
)

from pg_bayes.btl import questions
from pg_bayes.btl.graph import Constant, Graph, Items, Pair
from pg_bayes.btl.program import MAX_PLANS, Program
from pg_bayes.engine import codegen, fold, logarithms, solver, steps
from pg_bayes.engine.factors import Dense
from pg_bayes.errors import InvalidInput, TooLarge


@pytest.fixture(params=["as it is", "half folded", "sparse", "logarithms", "sparse logarithms"])
def _every_way(request, monkeypatch):
    """Lower the thresholds, so that small graphs take the ways of large ones."""
    if request.param != "as it is":
        monkeypatch.setattr(fold, "TABLE_CELLS", 6)
    if "logarithms" in request.param:
        monkeypatch.setattr(solver, "TINY", 2.0)
    if "sparse" in request.param:
        monkeypatch.setattr(steps, "SPARSE_COST", 0.4)
        for module in (steps, codegen, logarithms):
            monkeypatch.setattr(module, "SMALL_CELLS", 3)
            monkeypatch.setattr(module, "LARGE_CELLS", 8)


@pytest.mark.usefixtures("_every_way")
@pytest.mark.parametrize("seed", range(50))
def test_first_repeated_and_batched_answers_are_those_of_enumeration(seed):
    random = np.random.default_rng(seed)
    graph = random_graph(random)
    program = Program(graph)
    query, names = random_names(random, graph)
    several = [name for name in names if random.random() < 0.4]
    rows = [random_given(random, graph, names, several) for _ in range(4)]
    whole = sum(weights(graph, [], {}).values())
    for given in rows:
        expected = weights(graph, query, given)
        assert program.probability(given) == pytest.approx(sum(expected.values()) / whole)
        if expected:
            assert_answers(program.infer(query, given), expected)
        else:
            with pytest.raises(InvalidInput, match="impossible"):
                program.infer(query, given)
    if not names:
        return
    rows[seed % 4][names[0]] = None
    batch = program.infer_batch(query, {name: [row[name] for row in rows] for name in names})
    for number, given in enumerate(rows):
        answer = {value: chances[number] for value, chances in batch.items()}
        if expected := weights(graph, query, given):
            assert_answers(answer, expected)
        else:
            assert np.isnan([*answer.values()]).all()


def test_the_result_is_asked_by_default_and_values_may_be_pythons():
    graph = wet_grass()
    variable(graph, "die", [], [0.2, 0.3, 0.5])
    variable(graph, "shout", [], [0.4, 0.6], ("TRUE", "FALSE"))
    program = Program(graph)
    assert program.infer()["true"] == pytest.approx(0.6471)
    assert program.infer(["rain"], {"wet": False})["true"] == pytest.approx(0.11873, abs=1e-5)
    assert program.infer(["die"], {"die": range(2)}) == {"0": 0.4, "1": 0.6, "2": 0}
    assert program.probability({"shout": True, "die": np.int64(2)}) == pytest.approx(0.2)
    batch = program.infer_batch(["rain"], {"wet": np.array([False, False, True])})
    assert batch["true"] == pytest.approx([0.11873, 0.11873, 0.70793], abs=1e-5)


@pytest.mark.parametrize(
    ("query", "given", "message", "hint"),
    [
        (["snow"], {}, 'nothing is named "snow"', "cloudy, rain, sprinkler, wet"),
        (None, {"wet": "yes"}, '"wet" has no value "yes"', "false, true"),
        (None, {"wet": [None]}, '"wet" has no value "null"', "missing"),
        (None, {"town": ["town_1", "Twon_33"]}, 'no value "Twon_33"', "Did you mean town_33"),
        (None, {"fixed": 8}, 'no value "8"', "are: 7"),
        (None, {"pair": "(true)"}, 'no part "\\(true\\)"', "a pair"),
        (None, {"pair": "(true, 8)"}, 'no part "8"', "are: 7"),
        (None, {"list": "[true, true]"}, "no part", "up to 1 items"),
        (None, {"wet": []}, "impossible", "Check"),
        (None, {"pair": []}, "impossible", "Check"),
        (None, {"wet": True, "rain": False, "sprinkler": False}, "impossible", "Check"),
    ],
)
def test_bad_queries_say_what_is_right(query, given, message, hint):
    graph = wet_grass()
    variable(graph, "town", [], np.full(50, 0.02), tuple(f"town_{n}" for n in range(50)))
    graph.names["fixed"] = Constant("7")
    graph.names["pair"] = Pair(graph.result, Constant("7"))
    graph.names["list"] = Items(Constant("1"), (graph.result,))
    with pytest.raises(InvalidInput, match=message) as caught:
        Program(graph).infer(query, given)
    assert hint in caught.value.hint


@pytest.mark.parametrize("given", [{}, {"wet": []}, {"wet": "true"}, {"wet": [0], "rain": [0, 1]}])
def test_a_batch_needs_columns_of_one_length(given):
    with pytest.raises(InvalidInput, match="one length"):
        Program(wet_grass()).infer_batch(None, given)


def test_runs_past_the_limit_of_recursion_are_an_error_where_the_evidence_makes_them_likely():
    graph = wet_grass()
    graph.overflow = variable(graph, "lost", [graph.names["rain"]], [[1, 1e-12], [0.5, 0.5]], BOOL)
    program = Program(graph)
    assert program.infer(["cloudy"], {"rain": False}) == pytest.approx({"false": 0.8, "true": 0.2})
    with pytest.raises(InvalidInput, match=r"recursion with probability 0\.25$"):
        program.infer()
    with pytest.raises(InvalidInput, match=r"probability 0\.5$"):
        program.infer_batch(None, {"rain": [False, True]})


def test_a_state_that_falls_thousands_of_digits_behind_can_come_back():
    program = Program(tug_of_war(1000))
    assert program.infer() == pytest.approx({"0": 0.25, "1": 0.75})
    assert program.probability({"copy": 0}) == pytest.approx(0.25)
    assert program.infer_batch(None, {"copy": [0, None]})["0"] == pytest.approx([1, 0.25])


def test_large_likelihoods_do_not_overflow():
    graph = wet_grass()
    graph.observations = [Dense((0,), np.array([1e200, 2e200]))] * 3
    assert Program(graph).infer(["cloudy"])["true"] == pytest.approx(8 / 9)


def chain(length):
    graph, move = Graph(), np.array([[0.9, 0.1], [0.3, 0.7]])
    graph.result = variable(graph, "x0", [], [0.5, 0.5])
    for number in range(1, length):
        graph.result = variable(graph, f"x{number}", [graph.result], move)
    return graph


def test_long_chains_deep_values_and_thousands_of_names_given_need_no_recursion():
    graph = chain(4001)
    program = Program(graph)
    for state, expected in ((0, 0.81 / 0.84), (1, 0.03 / 0.52)):
        given = {f"x{number}": state for number in range(0, 4001, 2)}
        assert program.infer(["x1"], given)["0"] == pytest.approx(expected)
    graph.names["deep"] = graph.result
    for _ in range(1500):
        graph.names["deep"] = Pair(Constant("1"), graph.names["deep"])
    assert program.infer(["deep"])["(1, " * 1500 + "0" + ")" * 1500] == pytest.approx(0.75)


def test_a_few_reachable_states_cost_little_however_wide_the_program():
    """Each layer mixes the last, but all 40 variables of 32 states follow from two coins."""
    random = np.random.default_rng(0)
    graph, states = Graph(), np.arange(32)
    coins = [variable(graph, f"coin{n}", [], np.isin(states, (1, 2)) / 2) for n in range(2)]
    layer = [(coins[0], np.array([1, 1, 2, 2])), (coins[1], np.array([1, 2, 1, 2]))] * 20
    for _ in range(8):
        mixed = []
        for number in range(40):
            (a, first), (b, second) = (
                layer[number],
                layer[(number + random.choice([1, 7, 19])) % 40],
            )
            table = random.integers(0, 32, (32, 32))
            new = variable(graph, f"v{len(graph.tables)}", [a, b], np.eye(32)[table])
            graph.tables[-1] = graph.tables[-1].sparse()
            mixed.append((new, table[first, second]))
        layer = mixed
    answer = Program(graph).infer([f"v{own.number}" for own, _ in layer])
    runs = np.array([values for _, values in layer]).T.tolist()
    assert answer == {str(tuple(run)): 0.25 for run in runs}


def test_a_plan_that_is_too_large_is_refused_before_it_allocates():
    graph = Graph()
    for number in range(12):
        graph.result = variable(graph, f"x{number}", [], np.full(10, 0.1))
    graph.observations = [Dense(pair, np.ones((10, 10))) for pair in combinations(range(12), 2)]
    tracemalloc.start()
    with pytest.raises(TooLarge, match=r"touch [\d,]{13,} cells, and the limit is 67,108,864"):
        Program(graph).infer()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_repeated_query_plans_nothing_and_old_plans_make_room(monkeypatch):
    planned = []
    monkeypatch.setattr(
        solver, "plans", lambda *a, real=solver.plans: planned.append(a) or real(*a)
    )
    program = Program(chain(MAX_PLANS + 1))
    answers = [program.infer(["x0"], {"x9": state})["0"] for state in (0, 1, 0)]
    assert answers[0] == pytest.approx(answers[2]) != answers[1]
    assert len(planned) == 1
    assert len(planned[0][0]) == 10  # without the barren variables
    for number in range(MAX_PLANS):
        program.infer([f"x{number}"])
    program.infer(["x0"], {"x9": 0})
    assert len(planned) == MAX_PLANS + 2


def test_a_stored_order_spares_planning(monkeypatch):
    orders = [Program(wet_grass()).order(), Program(wet_grass()).order(["rain"], ["wet", "rain"])]
    monkeypatch.delattr(solver, "plans")
    program = Program(wet_grass(), orders=json.loads(json.dumps(orders)))
    assert program.infer()["true"] == pytest.approx(0.6471)
    assert program.infer(["rain"], {"wet": True, "rain": True}) == {"false": 0, "true": 1}


@pytest.mark.parametrize(
    "damage",
    [
        {"pairs": [0, 1, 4, 2]},
        {"pairs": [0, 1, 4, 2, 5, 2]},
        {"pairs": [0, 5, 1, 2, 4, 3]},
        {"pairs": [0, True, 4, 2, 5, 3]},
        {"pairs": [0, 1, 4, 2, 5, "3"]},
        {"pairs": None},
        {"query": ["snow"]},
        {"query": [["wet"]]},
        {"given": "wet"},
    ],
)
def test_a_damaged_order_is_refused(damage):
    order = {"query": None, "given": [], "pairs": [0, 1, 4, 2, 5, 3]}
    Program(wet_grass(), orders=[order])
    with pytest.raises(ValueError, match="an order"):
        Program(wet_grass(), orders=[order | damage])


def test_a_cancelled_query_can_be_asked_again():
    left = [0]

    def poll():
        left[0] -= 1
        if not left[0]:
            raise KeyboardInterrupt

    program = Program(chain(600), poll=poll)
    for polls in (1, 300, 0, 300, 0):  # in planning, in running and in folding
        left[0] = polls
        if polls:
            with pytest.raises(KeyboardInterrupt):
                program.infer(None, {"x0": 1})
        else:
            assert program.infer(None, {"x0": 1})["0"] == pytest.approx(0.75)


def test_a_backend_can_import_programs_with_numpy_alone():
    code = (
        "import sys, numpy; old = set(sys.modules); import pg_bayes.btl.program;"
        "print({name.split('.')[0] for name in set(sys.modules) - old} - sys.stdlib_module_names"
        " - {'numpy'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'pg_bayes'}\n"


def _accident():
    graph = Graph()
    harm = variable(graph, "harm", [], [0.75, 0.25], ("None", "Severe"))
    variable(graph, "claim", [harm], [[1, 0], [0.2, 0.8]], BOOL)
    return Program(graph)


def test_none_is_not_observed_even_where_a_state_has_that_name():
    program = _accident()
    assert program.infer(["claim"], {"harm": None})["true"] == pytest.approx(0.2)
    assert program.infer(["claim"], {"harm": "None"})["true"] == 0
    assert program.probability({"harm": None}) == pytest.approx(1)
    with pytest.raises(InvalidInput, match="null"):
        program.infer(["claim"], {"harm": [None]})
    with pytest.raises(InvalidInput, match="nothing is named"):
        program.infer(["claim"], {"hram": None})


@pytest.mark.parametrize("column", [None, 3, iter(["None"]), [[["None"]]], [{}]])
def test_a_column_that_holds_no_values(column):
    with pytest.raises(InvalidInput):
        _accident().infer_batch(["claim"], {"harm": column})


def _wide(states, poll=None):
    graph = Graph()
    labels = tuple(map(str, range(states)))
    number = variable(graph, "number", [], np.full(states, 1 / states), labels)
    odd = variable(graph, "odd", [number], np.eye(2)[np.arange(states) % 2], BOOL)
    graph.names["both"] = Pair(number, odd)
    return Program(graph, poll=poll)


def test_a_whole_float_is_its_integer():
    program = _wide(4)
    assert program.infer_batch(["odd"], {"number": np.array([2.0, 3.0])})["true"].tolist() == [0, 1]
    with pytest.raises(InvalidInput, match="no value"):
        program.infer(["odd"], {"number": 2.5})


def test_a_long_batch_holds_no_mask_for_each_row():
    program = _wide(5000)
    tracemalloc.start()
    try:
        found = program.infer_batch(["odd"], {"number": [None, 3] * 4000})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert found["true"] == pytest.approx([0.5, 1] * 4000)
    assert peak < 5000 * 8000 * 8 / 4


def test_evidence_that_would_fill_the_memory_is_refused():
    program = _wide(10_000)
    with pytest.raises(TooLarge, match='given for "number"'):
        program.infer_batch(["odd"], {"number": [None, *range(7000)]})
    with pytest.raises(TooLarge, match='given for "both"'):
        program.infer(["odd"], {"both": [f"({n}, true)" for n in range(7000)]})


def test_spelling_a_long_answer_can_be_interrupted(monkeypatch):
    monkeypatch.setattr(questions, "SPELLED_BETWEEN_POLLS", 7)
    polls = []
    program = _wide(5000, lambda: polls.append(1))
    found = program.infer(["both"])
    assert found == pytest.approx({f"({n}, {BOOL[n % 2]})": 1 / 5000 for n in range(5000)})
    assert len(polls) > 5000 / 7
