"""pg-bayes report --plans."""

import json
from dataclasses import replace
from datetime import datetime

import pytest
from answers import train
from commands import fail, succeed

from pg_bayes.client.hook import MODULE_FILE, preload
from pg_bayes.client.install import extension_folder
from pg_bayes.report.plans import Compared, PlansReport
from pg_bayes.report.timing import Stopwatch, same_results

# PostgreSQL takes the columns for independent, and expects a row or two of the 2,000.
TABLES = """
CREATE TABLE t AS SELECT n AS id, n % 20 AS a, n % 20 AS b, n % 20 AS c, n % 20 AS d
FROM generate_series(1, 40000) n;
CREATE TABLE u AS SELECT n AS id FROM generate_series(1, 20000) n;
CREATE INDEX ON u (id);
CREATE SEQUENCE s;
ANALYZE;
SELECT pg_stat_force_next_flush()
"""
WORKLOAD = """\
SELECT count(*) FROM t JOIN u USING (id) WHERE a = 1 AND b = 1 AND c = 1 AND d = 1;
SELECT current_setting('pg_bayes.planner') AS "<b>";
SELECT pg_sleep(60) WHERE current_setting('pg_bayes.planner')::bool;
DELETE FROM t;
SELECT nextval('s');
SELECT nothing;
"""


def test_a_workload_is_timed_both_ways(dsn, db, tmp_path):
    preload(db, extension_folder(db) / MODULE_FILE)
    db.execute(TABLES)
    train(dsn, "t")
    (file := tmp_path / "workload.sql").write_text(WORKLOAD)
    page = tmp_path / "plans.html"
    command = ("report", "--plans", "--queries", file, "--timeout", "2", "-d", dsn)
    report = json.loads(succeed(*command, "--json", "--html", page))
    join, setting, sleep = report["queries"]
    assert (join["plan_changed"], join["identical"]) == (True, True)
    assert (setting["plan_changed"], setting["identical"]) == (False, False)
    assert (sleep["off_timed_out"], sleep["on_timed_out"], sleep["on_ms"]) == (False, True, 2000)
    assert sleep["identical"] is None
    assert [query["line"] for query in report["failed"]] == [4, 5, 6]
    assert report["totals"]["on_ms"] == pytest.approx(sum(q["on_ms"] for q in report["queries"]))
    assert db.execute("SELECT count(*), nextval('s') FROM t").fetchone() == (40000, 1)
    html = page.read_text()
    assert "data:image/svg+xml" in html
    assert "&lt;b&gt;" in html
    assert report["verdict"] in html
    file.write_text("SELECT 1; SELECT nothing")
    printed = succeed(*command)
    assert 'column "nothing" does not exist' in printed
    assert printed.endswith("it changes no plan.\n")


def test_what_is_wrong_is_said_first(dsn, tmp_path):
    (file := tmp_path / "workload.sql").write_text("SELECT 1")
    plans = ("--plans", "--queries", file)
    for arguments, complaint in [
        (plans, "module is not loaded"),
        (("--plans",), "needs a workload"),
        ((*plans, "t"), "takes no table"),
        ((*plans, "--timeout", "nan"), "--timeout must be"),
        (("t", "--timeout", "1"), "is for --plans"),
    ]:
        assert complaint in fail("report", *arguments, "-d", dsn)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("VALUES (1), (NULL), (2)", "VALUES (2), (1), (NULL)", True),
        ("VALUES (1), (1), (2)", "VALUES (1), (2), (2)", False),
        ("VALUES (1)", "VALUES (1), (1)", False),
        ("SELECT 0.1::float8 + 0.2, 'NaN'::real", "SELECT 0.3::float8, 'NaN'::real", True),
        ("SELECT 0.3001::float8", "SELECT 0.3::float8", False),
        ("SELECT NULL::float8, 1::float8", "SELECT 1::float8, NULL::float8", False),
    ],
)
def test_results_are_compared_in_any_order(db, first, second, same):
    timings = [Stopwatch(db, 60).race(query, [{}])[0] for query in (first, second)]
    assert same_results(*timings) is same


@pytest.mark.parametrize(
    ("times", "verdict"),
    [
        ([], "No query ran"),
        ([(100, 50), (1, 2.5)], "saves 48.0% of the time, and no query is slower"),
        ([(100, 50), (10, 20)], "except for the slower queries"),
        ([(100, 50), (10, 200)], "does not gain"),
        ([(100, 95)], "does not gain"),
    ],
)
def test_the_verdict(times, verdict):
    query = Compared("SELECT", 1, 0, 0, False, False, True, True, "a", "b")
    queries = [replace(query, off_ms=off, on_ms=on) for off, on in times]
    assert verdict in PlansReport(60, datetime.now(), queries, []).verdict
