"""The learner takes any table, keeps to its budget, and finds the dependences that matter."""

import sys
from dataclasses import replace

import numpy as np
import psycopg
import pytest
from examiner import Examiner, q_error, relative_error
from learning import learned_from, model_counts, network_of, true_counts

from pg_bayes.errors import InvalidInput, SetupError
from pg_bayes.learn import survey
from pg_bayes.learn.hub import Hubs
from pg_bayes.learn.joints import Joints, Planned
from pg_bayes.learn.reading import segments
from pg_bayes.learn.refine import Refiner, Stage
from pg_bayes.model.format import dump
from pg_bayes.model.inference import Inference
from pg_bayes.model.network import Family, View

SALES = """
SELECT setseed(0);
CREATE TABLE t AS
SELECT 'shop ' || shop AS shop, 'city ' || shop / 4 AS city, day, quantity,
    round((quantity * (1 + shop % 5) * (1 + random() / 4))::numeric, 1) AS price,
    CASE WHEN shop % 3 > 0 THEN random() < 0.2 END AS returned
FROM (
    SELECT shop, date '2024-01-01' + (shop * 3 + random() * 40)::int AS day,
        (1 + random() ^ 3 * (5 + shop))::int AS quantity
    FROM (SELECT (random() ^ 2 * 39)::int AS shop FROM generate_series(1, 40000)) AS shops
) AS sales
"""


def errors_of(learned):
    """The 95th percentile of counts' q-errors, and the mean error of aggregates."""
    network = learned.network
    examiner, inference = Examiner(network.columns, learned.sample), Inference(network)

    def answers(questions):
        return [(q, examiner.truth(q), examiner.estimate(q, inference)) for q in questions]

    return (
        np.percentile([q_error(*both) for _, *both in answers(examiner.counts(200))], 95),
        np.mean([relative_error(*answer) for answer in answers(examiner.aggregates(100))]),
    )


def test_a_table_that_fits_is_held_exactly(db):
    db.execute(SALES)
    network = network_of(db)
    assert len(network.families) == 1
    assert model_counts(network, *network.names) == true_counts(db, *network.names)


def test_drawn_questions_have_postgresqls_answers(db):
    db.execute(SALES)
    learned = learned_from(db, columns=("city", "quantity"))
    columns = learned.network.columns
    examiner = Examiner(columns, learned.sample)
    for question in examiner.aggregates(40):
        tests, lists = ["true"], []
        for number, allowed in question.allowed.items():
            column = columns[number]
            tests.append(f"{column.name}::text = ANY(%s)")
            lists.append([column.values[s] for s in allowed.weights(column.size).nonzero()[0]])
        keys = ", ".join(columns[number].name for number in question.keys) or "()"
        rows = db.execute(
            f"SELECT {question.aggregate}(quantity)::float8 FROM t WHERE {' AND '.join(tests)} "
            f"GROUP BY {keys} ORDER BY 1",
            lists,
        )
        truth = examiner.truth(question)
        assert sorted(truth.values[truth.rows > 0]) == pytest.approx([value for (value,) in rows])


def test_a_tight_budget_is_used_well(db):
    db.execute(SALES)
    learned = learned_from(db, max_size=25_000)
    assert len(learned.network.families) > 1
    assert 20_000 < sum(map(len, dump(learned.network).values())) <= 25_000
    worst, mean = errors_of(learned)
    assert worst < 1.2
    assert mean < 0.04


def test_a_refinement_prefers_a_dependence_to_many_values(db):
    """By chance alone, `noise` tells more about `x` than `cause` does."""
    db.execute(
        """SELECT setseed(0); CREATE TABLE t AS
        SELECT cause, (random() * 59)::int AS noise, (random() * 150 + cause * 3)::int AS x
        FROM (SELECT (random() * 7)::int AS cause FROM generate_series(1, 20000)) AS causes"""
    )
    learned = learned_from(db)
    columns = [replace(column, cuts=[]) for column in learned.network.columns]
    joints = Joints(columns, learned.sample, 20000)
    cause, noise, x = (View(number, 0) for number in range(3))
    hub = Planned(Family(None, (), (cause, noise)), joints.of({}, cause, noise), 0, 0)
    # Either parent fits, but not both.
    refiner = Refiner(joints, [[1.0, 0.0]] * 3, int(joints.of({}, noise, x).cells))
    assert refiner.plan([hub], Stage(x, -1, 1.0, 0), 10**6).family.given == (cause,)


def test_a_column_is_worth_what_it_determines(db):
    db.execute(
        """SELECT setseed(0); CREATE TABLE t AS
        SELECT 'a' || (random() * 15)::int AS a, 'b' || (random() * 15)::int AS b, 's' || n AS shop,
            'c' || n / 2 AS city, 'o' || n % 31 AS owner, 'k' || n % 29 AS kind
        FROM (SELECT (random() * 63)::int AS n FROM generate_series(1, 20000)) AS shops"""
    )
    learned = learned_from(db)
    joints = Joints(list(learned.network.columns), learned.sample, 20000)
    hubs = Hubs(joints, [[1.0, 0.0]] * 6, 300, 10**6, {})
    assert sorted(hubs.within(10**6)) == [2, 3, 4, 5]


def test_bytes_that_the_last_refinements_leave_go_to_the_first(db):
    """`name` has as much at stake as `product`, and costs nearly nothing once that is known."""
    db.execute(
        """SELECT setseed(0); CREATE TABLE t AS
        SELECT a, b, c, 'p' || n AS product, 'n' || n AS name
        FROM (
            SELECT *, (random() * 900 + (a + b + c) * 20)::int AS n FROM (
                SELECT (random() * 9)::int a, (random() * 9)::int b, (random() * 9)::int c
                FROM generate_series(1, 60000)
            ) AS causes
        ) AS sales"""
    )
    assert sum(map(len, dump(network_of(db, max_size=24_000)).values())) > 20_000


@pytest.mark.parametrize("size", [2500, 8000, 50_000])
@pytest.mark.parametrize("sampled", [3000, 10**6])
def test_each_columns_counts_are_exact_at_any_size(db, monkeypatch, size, sampled):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", sampled)
    monkeypatch.setattr("pg_bayes.learn.count._PIECE_ROWS", 10_000)
    monkeypatch.setattr(segments, "CHUNK_PAGES", 50)
    db.execute(SALES)
    network = network_of(db, max_size=size)
    whole = [column.name for column in network.columns if not column.spans]
    assert "returned" in whole
    for name in whole:
        assert model_counts(network, name) == true_counts(db, name)


def test_learning_is_deterministic(db):
    db.execute(SALES)
    first, second = (dump(learned_from(db, max_size=20_000).network) for _ in range(2))
    assert first == second


def test_hundreds_of_columns(db):
    columns = ", ".join(f"(n % {2 + c % 9} + random() * 3)::int AS c{c}" for c in range(200))
    db.execute(
        f"SELECT setseed(0); CREATE TABLE t AS SELECT {columns} FROM generate_series(1, 3000) n"
    )
    network = network_of(db, max_size=80_000)
    assert len(network.families) > 1
    for name in network.names[::40]:
        assert model_counts(network, name) == true_counts(db, name)


@pytest.mark.parametrize(
    ("definition", "rows", "names"),
    [
        ("TABLE t (a int, b text, c numeric, d date)", 0, ["a", "b", "c", "d"]),
        ("TABLE t AS SELECT 1 AS a, NULL::text AS b, NULL::date AS c", 1, ["a", "b", "c"]),
        ("TABLE t AS SELECT FROM generate_series(1, 3)", 3, []),
        ("TABLE t AS SELECT '1'::json AS j", 1, []),
        ("MATERIALIZED VIEW t AS SELECT generate_series(1, 5) AS a", 5, ["a"]),
        ('''TABLE t AS SELECT 1 AS "Größe ""x""", 'a' AS "select"''', 1, ['Größe "x"', "select"]),
    ],
)
def test_small_and_odd_tables(db, definition, rows, names):
    db.execute(f"CREATE {definition}")
    network = network_of(db)
    assert (network.rows, network.names) == (rows, names)
    if names:
        assert model_counts(network, *names) == true_counts(db, *names)


@pytest.mark.parametrize(
    "definition",
    [
        """CREATE TABLE t (a int, b text) PARTITION BY RANGE (a);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (5);
        CREATE TABLE rest PARTITION OF t DEFAULT PARTITION BY LIST (b);
        CREATE TABLE leaf (b text, a int);
        ALTER TABLE rest ATTACH PARTITION leaf DEFAULT""",
        """CREATE TABLE t (a int, b text);
        CREATE TABLE child (extra int) INHERITS (t);
        INSERT INTO child SELECT n % 7, 'child', n FROM generate_series(1, 9000) AS n""",
    ],
)
def test_descendants_are_read_with_the_parents_privileges(db, monkeypatch, definition):
    monkeypatch.setattr(segments, "CHUNK_PAGES", 4)
    db.execute(definition)
    db.execute("INSERT INTO t SELECT n % 20, 'b' || n % 3 FROM generate_series(1, 6000) AS n")
    db.execute("DELETE FROM t WHERE a = 3; GRANT SELECT ON t TO pg_monitor; SET ROLE pg_monitor")
    assert model_counts(network_of(db), "a", "b") == true_counts(db, "a", "b")


def test_writers_are_neither_blocked_nor_seen(db, dsn, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 100)
    db.execute("CREATE TABLE t AS SELECT n % 10 AS a FROM generate_series(1, 1000) AS n")
    before, phases = true_counts(db, "a"), set()
    with psycopg.connect(dsn, autocommit=True, options="-c lock_timeout=5s") as writer:

        def write(phase, share):
            phases.add(phase)
            writer.execute("UPDATE t SET a = a + 100; INSERT INTO t VALUES (-1)")

        network = learned_from(db, progress=write).network
    assert phases >= {"reading", "counting"}
    assert model_counts(network, "a") == before


@pytest.mark.parametrize(
    ("name", "options", "sqlstate", "message"),
    [
        ("t", {"columns": ("a", "A")}, "42703", 'column "A" of public.t does not exist'),
        ("t", {"max_size": 60}, "22023", "no model of public.t fits in 60 bytes"),
        ("t", {"max_size": 0}, "22023", "no model"),
        ("t", {"structure": "forest"}, "22023", "unknown structure"),
        ("v", {}, "42809", "not a table"),
    ],
)
def test_bad_options(db, name, options, sqlstate, message):
    db.execute("CREATE TABLE t AS SELECT generate_series(1, 99) AS a; CREATE VIEW v AS TABLE t")
    with pytest.raises(InvalidInput, match=message) as caught:
        learned_from(db, name, **options)
    assert caught.value.sqlstate == sqlstate
    assert caught.value.hint


def test_chow_liu_names_its_extra(db, monkeypatch):
    monkeypatch.setitem(sys.modules, "pomegranate.bayesian_network", None)
    db.execute("CREATE TABLE t (a int)")
    with pytest.raises(SetupError) as caught:
        learned_from(db, structure="chow-liu")
    assert "pip install 'pomegranate" in caught.value.hint


def test_chow_liu_links_the_columns_that_depend_most(db):
    pytest.importorskip("pomegranate")
    db.execute(
        "CREATE TABLE t AS SELECT n / 50 AS a, n AS d, n / 10 AS b, n / 2 AS c "
        "FROM generate_series(0, 199) AS n"
    )
    network = network_of(db, structure="chow-liu")
    links = ["".join(network.names[column] for column in f.levels) for f in network.families]
    assert links == ["a", "ab", "bc", "cd"]
    assert model_counts(network, "a", "d") == true_counts(db, "a", "d")
