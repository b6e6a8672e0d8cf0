"""Queries written out as TIL, Python and SQL. The last two are run."""

import json
import subprocess
import sys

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

from pg_bayes.btl.graph import Graph
from pg_bayes.btl.program import Program
from pg_bayes.client.connection import open_connection
from pg_bayes.engine import plan
from pg_bayes.errors import InvalidInput, TooLarge

NUMPY_ALONE = "import sys; sys.modules['pg_bayes'] = sys.modules['opt_einsum'] = None\n"


@pytest.fixture(scope="module")
def run_sql(module_dsn):
    def run(script):
        setup, query = script.split("\n\nWITH ")
        connection.execute(setup)
        return dict(connection.execute(f"WITH {query}", binary=True).fetchall())  # one statement

    with open_connection(module_dsn) as connection:
        yield run


def run_python(script):
    return json.loads(
        subprocess.check_output([sys.executable], input=NUMPY_ALONE + script, text=True)
    )


def test_til_is_one_contraction_of_selected_tensors():
    assert Program(wet_grass()).emit("til", ["rain"], {"wet": False}).splitlines()[-3:] == [
        "let t3 = select(tensor([1.0, 0.0, 0.1, 0.9, 0.1, 0.9, 0.01, 0.99], [2, 2, 2]), [0], 2) in",
        "let prob = contract('a,ab,ac,cbd->b', [t0, t1, t2, t3]) in",
        "normalize(prob)",
    ]
    with pytest.raises(InvalidInput, match='no stage "rust"'):
        Program(wet_grass()).emit("rust")


@pytest.mark.parametrize("seed", range(40))
def test_sql_and_python_give_the_answer_of_enumeration(seed, run_sql, capsys):
    random = np.random.default_rng(seed)
    graph = random_graph(random)
    query, names = random_names(random, graph)
    given = random_given(random, graph, names, names[:1])
    expected = weights(graph, query, given)
    assert_answers(run_sql(Program(graph).emit("sql", query, given)), expected)
    if expected:
        exec(Program(graph).emit("python", query, given), {})
        assert_answers(json.loads(capsys.readouterr().out), expected)


def test_neither_underflows(run_sql):
    program = Program(tug_of_war(120))
    assert_answers(run_sql(program.emit("sql")), {"0": 1, "1": 3})
    assert_answers(run_python(program.emit("python")), {"0": 1, "1": 3})


def test_sparse_steps_run_with_numpy_alone():
    graph = Graph()
    first = variable(graph, "first", [], np.full(200, 0.005))
    second = variable(graph, "second", [first], np.roll(np.eye(200), 1, 1))
    variable(graph, "third", [second], np.roll(np.eye(200), 2, 1))
    graph.tables[1:] = [table.sparse() for table in graph.tables[1:]]
    script = Program(graph).emit("python", ["first", "second"], {"third": 10})
    assert "Sparse((" in script
    assert run_python(script) == {"(7, 8)": 1}


def test_labels_stay_data(run_sql):
    graph, labels = Graph(), ("it's", 'a "b"\\', "\\'); --\n%s", "NULL", "naïve")
    graph.result = variable(graph, "'; odd", [], np.full(5, 0.2), labels)
    assert_answers(run_sql(Program(graph).emit("sql")), dict.fromkeys(labels, 1))
    assert_answers(run_python(Program(graph).emit("python")), dict.fromkeys(labels, 1))


def test_sql_shows_runs_past_the_limit_of_recursion_as_null(run_sql):
    graph = wet_grass()
    graph.overflow = variable(graph, "lost", [graph.names["rain"]], [[1, 1e-12], [0.5, 0.5]], BOOL)
    assert run_sql(Program(graph).emit("sql"))[None] == pytest.approx(0.25)
    assert None not in run_sql(Program(graph).emit("sql", None, {"rain": False}))


def test_sql_answers_what_is_too_large_for_memory(run_sql, monkeypatch):
    monkeypatch.setattr(plan, "MAX_HELD", 1)
    monkeypatch.setattr(plan, "SEARCH_COST", 0)
    monkeypatch.setattr(plan, "CERTAIN_COST", 0)
    program, query = Program(wet_grass()), ["rain", "wet"]
    with pytest.raises(TooLarge):
        program.infer(query)
    assert_answers(run_sql(program.emit("sql", query)), weights(program.graph, query, {}))
