"""pg-bayes report, and client.report()."""

import json
import re
from base64 import b64decode
from xml.etree import ElementTree

import pytest
from commands import fail, succeed
from commands import pg_bayes as run_command
from psycopg.conninfo import make_conninfo

import pg_bayes
from pg_bayes.query.access import Followed
from pg_bayes.store.changes import Changes

COUNT = "SELECT count(*) FROM sales"


@pytest.fixture
def client(db, dsn):
    """With an exact model of 100 sales. Shop a has 10 of 1 unit, b 30 of 2, and NULL 60 of 3."""
    db.execute(
        """
        CREATE TABLE sales AS
        SELECT CASE WHEN n <= 10 THEN 'a' WHEN n <= 40 THEN 'b' END AS shop,
            CASE WHEN n <= 10 THEN 1 WHEN n <= 40 THEN 2 ELSE 3 END AS units,
            date '2024-01-01' + n AS day, n / 7::float8 AS price
        FROM generate_series(1, 100) n;
        ANALYZE sales
        """
    )
    with pg_bayes.connect(dsn) as client:
        client.train("sales")
        yield client


@pytest.fixture
def unaware(monkeypatch):
    """Hide the changes from the client, so that its model is wrong by known amounts."""
    monkeypatch.setattr(Followed, "changes", lambda *_, **__: Changes())


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_an_exact_model_has_no_error_on_any_kind_of_query(client):
    queries = [
        "SELECT shop, count(*), sum(price), sum(units), avg(price) FROM sales GROUP BY 1",
        "SELECT count(*), sum(units), avg(units) FROM sales WHERE shop = 'none'",
        "SELECT shop, avg(units) FROM sales WHERE shop = 'none' GROUP BY 1",
        "SELECT avg(price) FROM sales GROUP BY shop",
        "SELECT shop, units, avg(price) FROM sales GROUP BY ROLLUP (shop, units)",
        "SELECT shop, sum(units) FROM sales GROUP BY 1 HAVING count(*) > 10 ORDER BY 2 LIMIT 1",
        "SELECT min(shop), max(day), stddev(price), count(*) > 5 FROM sales",
        "SELECT date_trunc('month', day), round(avg(price)::numeric, 2) FROM sales GROUP BY 1",
        "SELECT max(n) FROM (SELECT shop, count(*) AS n FROM sales GROUP BY 1) AS s",
        "SELECT DISTINCT shop FROM sales",
        "SELECT sum(price * 'NaN'::float8) FROM sales",
    ]
    report = client.report("sales", queries, max_error="infinity")
    assert [(o.status, o.error) for o in report.queries] == [("model", 0)] * len(queries)
    assert set(report.summary.used.bounds) == {"all", "count", "sum", "avg", "other"}
    assert report.summary.used.bounds["all"].share == 1
    assert strict_json(report.to_json())["max_error"] is None


@pytest.mark.parametrize(
    ("query", "error", "missing", "invented"),
    [
        ("SELECT shop, count(*) FROM sales GROUP BY 1", (10 + 10) / 100, 1, 1),
        ("SELECT shop, count(*), sum(units) FROM sales GROUP BY 1", (10 + 10 + 90) / 340, 1, 1),
        ("SELECT shop, avg(units) FROM sales GROUP BY 1", (10 * 1 + 30 * 3) / 340, 1, 1),
        ("SELECT avg(units) FROM sales GROUP BY shop", (2 + 1) / 9, 0, 0),
        ("SELECT DISTINCT shop FROM sales", 2 / 3, 1, 1),
        ("SELECT avg(units) FROM sales WHERE shop = 'a'", 1, 0, 0),
        ("SELECT shop, sum(units) FROM sales GROUP BY 1 ORDER BY 2 LIMIT 1", 1, 1, 1),
    ],
)
@pytest.mark.usefixtures("unaware")
def test_errors_are_those_worked_out_by_hand(client, db, query, error, missing, invented):
    db.execute("UPDATE sales SET shop = 'c' WHERE shop = 'a'")
    db.execute("UPDATE sales SET units = 5 WHERE shop = 'b'")
    (outcome,) = client.report("sales", [query]).queries
    assert outcome.error == pytest.approx(error)
    assert (outcome.missing, outcome.invented) == (missing, invented)


def test_filters_are_counted_by_the_model_the_planner_and_the_table(client, db):
    db.execute("DELETE FROM sales WHERE shop = 'b' AND day > '2024-01-31'")
    (outcome,) = client.report("sales", [f"{COUNT} WHERE shop = 'b' AND units = 2"]).queries
    rows = outcome.filter_rows
    assert (rows.true, rows.model, rows.planner) == (20, 30, 9)  # it multiplies 30% by 30%
    assert (outcome.q_error, outcome.selectivity) == (1.5, 20 / 90)


@pytest.mark.usefixtures("unaware")
def test_a_bound_that_misses_is_counted(client, db):
    db.execute("UPDATE sales SET units = 1000000 WHERE day = '2024-01-02'")
    report = client.report("sales", ["SELECT shop, sum(units) FROM sales GROUP BY 1"])
    bounds = report.summary.any_error.bounds["sum"]
    assert (bounds.values, bounds.held) == (3, 2)


def test_drawn_queries_measure_a_small_model(db, dsn):
    db.execute(
        """
        SELECT setseed(0);
        CREATE TABLE "Trips" AS
        SELECT n % 7 AS "select", 'z' || n % 23 AS zone, n % 2 = 0 AS paid, random() * n AS fare,
            (random() * 50)::int AS stops, timestamp '2024-01-01' + n * interval '1 min' AS began
        FROM generate_series(1, 20000) n
        """
    )
    with pg_bayes.connect(dsn) as client:
        assert not client.train('"Trips"', max_size="30kB").exact
        first, again, other = (client.report('"Trips"', count=40, seed=s) for s in (1, 1, 2))
        sources = [client.query(outcome.sql)[:1] for outcome in first.queries]
    texts = [[outcome.sql for outcome in report.queries] for report in (first, again, other)]
    assert texts[0] == texts[1] != texts[2]
    assert len(set(texts[0])) == 40
    assert {outcome.status for outcome in first.queries} == {"model", "fallback"}
    for outcome, rows in zip(first.queries, sources, strict=True):
        assert not rows or (outcome.status == "model") == (rows[0]["_source"] == "model")
    assert 0 < first.summary.used.error.mean < first.summary.any_error.error.mean
    assert first.to_html().count("<img") == 5


def test_a_file_as_people_save_one(client, db, dsn, tmp_path):
    db.execute(
        """
        CREATE TABLE other AS SELECT 1 AS n; CREATE TABLE modelled AS SELECT 1 AS n;
        CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM sales RETURNING 1'
        """
    )
    client.train("modelled")
    lines = [
        ("-- it's a comment; and no query", None),
        (f"{COUNT} WHERE shop <> 'é;' /* ; */;;", "model"),
        ("SELECT count(*)", "model"),
        ("FROM sales WHERE shop <> $$;$$; -- done", None),
        ("DELETE FROM sales;", "failed"),
        ("WITH d AS (DELETE FROM sales RETURNING 1) SELECT count(*) FROM d;", "failed"),
        ("SELECT wipe();", "failed"),
        ("SELEC 1;", "failed"),
        ("SELECT string_agg(shop, ';') FROM sales;", "exact"),
        ("SELECT count(*) FROM other;", "skipped"),
        ("SELECT count(*) FROM modelled;", "skipped"),
        (f"{COUNT} WHERE shop = 'a;", "failed"),
        (f"{COUNT} WHERE shop = 'b' -- no semicolon", "model"),
    ]
    path = tmp_path / "saved.sql"
    path.write_text("\n".join(text for text, _ in lines), encoding="utf-8-sig", newline="\r\n")
    queries = strict_json(succeed("report", "sales", "--queries", path, "--json", "-d", dsn))
    expected = [(line, status) for line, (_, status) in enumerate(lines, 1) if status]
    assert [(query["line"], query["status"]) for query in queries["queries"]] == expected
    assert db.execute(COUNT).fetchall() == [(100,)]
    printed = succeed("report", "sales", "--queries", path, "-d", dsn)
    assert re.search(r'line 8 +failed +syntax error at or near "SELEC"', printed)
    assert re.search(r"75.0% +of queries answered from the model", printed)


def test_names_and_values_stay_text_in_the_page(db, dsn):
    name = "<script>$\\x$&\x01表"
    db.execute(f"""CREATE TABLE "<i>" AS SELECT '<u>' AS "{name}", generate_series(1, 9) AS n""")
    with pg_bayes.connect(dsn) as client:
        client.train('"<i>"')
        queries = [f"""SELECT sum(n) FROM "<i>" WHERE "{name}" = '<u>'""", "SELECT '<u>'::int"]
        page = client.report('"<i>"', queries).to_html()
        assert "<img" in client.report('"<i>"', queries[1:]).to_html()
    assert not re.search("<script|<i>|<u>|https?:", page)
    assert "&lt;u&gt;" in page
    network = ElementTree.fromstring(b64decode(re.findall(r'base64,([^"]+)', page)[-1]))
    assert name.replace("\x01", "?") in network.itertext()


def test_fail_above_is_silent_until_the_error_passes_it(client, db, dsn, tmp_path):
    path, page = tmp_path / "check.sql", tmp_path / "report.html"
    path.write_text(f"{COUNT} WHERE units > 0")
    check = ("report", "sales", "--queries", path, "-d", dsn, "--fail-above")
    db.execute("DELETE FROM sales WHERE day <= '2024-01-05'")
    passed = run_command(*check, "0.05")
    assert (passed.returncode, passed.stdout, passed.stderr) == (0, "", "")
    assert "off by 4.167%" in fail(*check, "0.04", "--html", page)
    assert "4.17%" in page.read_text()
    assert "write 0.05" in fail(*check, "5")
    path.write_text("SELECT nothing FROM sales")
    assert "(1 failed), so nothing was checked" in fail(*check, "0.5")


def test_bad_files_and_options(client, dsn, tmp_path):
    report, path = ("report", "sales", "-d", dsn), tmp_path / "queries.sql"
    assert "No such file" in fail(*report, "--queries", path)
    for encoding in ("utf-16", "utf-16-le"):
        path.write_text(COUNT, encoding=encoding)
        assert "UTF-16" in fail(*report, "--queries", path)
    path.write_text("-- nothing yet;")
    assert "holds no queries" in fail(*report, "--queries", path, "--html", tmp_path / "new.html")
    assert "would overwrite" in fail(*report, "--queries", path, "--html", path)
    assert "for drawn queries" in fail(*report, "--queries", path, "--seed", "2")
    assert "from 1 up" in fail(*report, "--count", "0")
    assert "from 0 up" in fail(*report, "--max-error", "-1")
    # The page's path is tried before the table is even looked up.
    assert "no/page" in fail("report", "absent", "-d", dsn, "--html", tmp_path / "no/page")
    assert list(tmp_path.iterdir()) == [path]


def test_tables_that_cannot_be_reported_on(client, db, dsn):
    report = ("report", "sales", "-d", dsn)
    db.execute("CREATE ROLE report_reader LOGIN")
    stranger = make_conninfo(dsn, user="report_reader")
    assert "permission denied" in fail("report", "sales", "-d", stranger)
    db.execute("TRUNCATE sales")
    assert "pg-bayes train sales" in fail(*report)
    client.train("sales")
    assert "is empty" in fail(*report)
    client.drop("sales")
    assert "has no model" in fail(*report)
