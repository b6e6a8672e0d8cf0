"""A model of yesterday's table never passes for today's."""

import psycopg
import pytest
from answers import aqp, assert_exact_from_model, modelled, same_rows, train, truth, values
from psycopg import errors
from visits import SETUP, TOTAL, report, source

from pg_bayes.errors import InvalidInput
from pg_bayes.learn import train as learning


@pytest.fixture
def visits(db, dsn):
    db.execute(SETUP)
    train(dsn, "visits")
    return db


def assert_bounds_hold(db, query):
    (row,), (true,) = modelled(db, query), truth(db, query)
    for (low, high), value in zip(row["_bounds"].values(), true, strict=True):
        assert float(low) <= value <= float(high)


@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO visits SELECT day, tenant, 9 FROM visits WHERE day < '{}'",
        "UPDATE visits SET pages = 9 WHERE day < '{}'",
        "DELETE FROM visits WHERE day < '{}' AND pages < 5",
    ],
)
def test_ones_own_writes_widen_the_bounds_at_once(visits, write):
    with visits.transaction():
        visits.execute(write.format("2024-01-02").encode())
        assert source(visits) == "model"
        assert_bounds_hold(visits, TOTAL)
        assert_bounds_hold(visits, TOTAL + " WHERE day = '2024-01-01'")
        narrow = TOTAL + " WHERE day = '2024-01-01'"
        assert same_rows(values(aqp(visits, narrow)), truth(visits, narrow))
        assert (
            source(visits, "SELECT tenant, count(*) FROM visits GROUP BY 1 ORDER BY 1") == "model"
        )
        latest = "SELECT max(day) FROM visits"
        assert values(aqp(visits, latest)) == truth(visits, latest)
    visits.execute(write.format("2024-02-15").encode())
    assert source(visits) == "exact"
    assert visits.execute("SELECT changed FROM bn_models").fetchone()[0] > 0.2
    with pytest.raises(errors.FeatureNotSupported, match="may be off"):
        visits.execute("SELECT bn_count('visits', 'pages < 10', fallback => false)")


def test_new_rows_that_miss_the_filter_do_not_count(visits):
    visits.execute("DELETE FROM visits WHERE day = '2024-01-01'")
    report(visits)
    visits.execute("VACUUM visits")
    train(visits.info.dsn, "visits")
    old, refilled = (f"{TOTAL} WHERE day = '2024-01-0{day}'" for day in (2, 3))
    # Some of these fill the hole at the table's start.
    visits.execute("INSERT INTO visits SELECT '2024-01-03', 't1', 9 FROM generate_series(1, 300)")
    assert_exact_from_model(visits, old)
    assert_exact_from_model(visits, refilled)
    visits.execute("VACUUM FULL visits")
    report(visits)
    train(visits.info.dsn, "visits")
    visits.execute("INSERT INTO visits SELECT '2024-01-03', 't1', 9 FROM generate_series(1, 300)")
    assert values(aqp(visits, old, 0, False)) == truth(visits, old)
    assert_exact_from_model(visits, refilled)
    assert source(visits, "SELECT max(pages) FROM visits WHERE day = '2024-01-02'") == "model"
    visits.execute("INSERT INTO visits VALUES ('2024-01-02', 't1', 99)")
    assert_exact_from_model(visits, "SELECT max(pages) FROM visits WHERE day = '2024-01-02'")


@pytest.mark.parametrize(
    "query",
    [
        "tenant, count(*), count(pages), sum(pages * 0.5), avg(pages) {} GROUP BY 1 ORDER BY 1",
        "sum(pages) FILTER (WHERE tenant = 't1'), avg(pages) {} WHERE day >= '2024-04-05'",
        "count(*), sum(pages), avg(pages) {} WHERE day >= '2024-04-09'",
        "tenant, date_trunc('month', day), sum(pages) {} GROUP BY CUBE (1, 2)",
        "tenant, sum(pages) / count(*) {} GROUP BY 1 HAVING sum(pages) > 12500",
    ],
)
def test_new_rows_at_the_end_are_added_to_the_models_answer(visits, query):
    query = "SELECT " + query.format("FROM visits")
    with visits.transaction(force_rollback=True):
        visits.execute(
            "INSERT INTO visits SELECT '2024-04-10', 't' || n % 3, nullif(n % 50, 7)"
            " FROM generate_series(1, 500) n"
        )
        assert_exact_from_model(visits, query)
    found = aqp(visits, query, 0)
    assert same_rows(values(found), truth(visits, query))


@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO visits SELECT '2024-02-01', 't1', 4000000 FROM generate_series(1, 3)",
        "UPDATE visits SET pages = -4000000 WHERE day = '2024-02-01' AND pages = 1",
        "UPDATE visits SET tenant = 'new' WHERE day = '2024-02-01' AND pages = 1",
        "INSERT INTO visits SELECT '2024-04-10', 't1', 1 FROM generate_series(1, 3)",
    ],
)
def test_a_few_rows_in_the_gaps_of_old_pages_are_not_missed(visits, dsn, write):
    visits.execute("DELETE FROM visits WHERE pages = 3; CREATE TABLE teams (tenant text UNIQUE)")
    visits.execute("INSERT INTO teams SELECT DISTINCT tenant FROM visits")
    report(visits)
    visits.execute("VACUUM visits")
    train(dsn, "visits")
    train(dsn, "teams")
    visits.execute(write)
    for query in (
        "SELECT sum(pages), avg(pages) FROM visits",
        "SELECT tenant, count(*), sum(pages) FROM visits GROUP BY 1 ORDER BY 1",
        "SELECT day, count(*) FROM visits WHERE day > '2024-04-01' GROUP BY 1 ORDER BY 1",
        "SELECT sum(pages) FROM visits JOIN teams USING (tenant)",
    ):
        found, true = values(aqp(visits, query)), truth(visits, query)
        assert len(found) == len(true)
        for row, true_row in zip(found, true, strict=True):
            assert float(row[-1]) == pytest.approx(float(true_row[-1]), rel=0.1)


def test_new_rows_are_read_through_a_parent_that_alone_is_granted(db, dsn):
    role = f"viewer_{db.info.dbname}"
    db.execute(
        "CREATE TABLE t (n int) PARTITION BY RANGE (n); CREATE TABLE part PARTITION OF t DEFAULT;"
        " INSERT INTO t SELECT n % 10 FROM generate_series(1, 5000) n;"
        f" CREATE ROLE {role}; GRANT SELECT ON t TO {role}".encode()
    )
    report(db)
    train(dsn, "t")
    db.execute(f"INSERT INTO t VALUES (4000000); SET ROLE {role}".encode())
    assert_exact_from_model(db, "SELECT sum(n) FROM t")


def test_a_virtual_column_with_a_new_formula_is_not_answered(db, dsn):
    if db.info.server_version < 180000:
        pytest.skip("virtual columns came with PostgreSQL 18")
    db.execute(
        "CREATE TABLE t (n int, twice int GENERATED ALWAYS AS (n * 2) VIRTUAL);"
        " INSERT INTO t SELECT n % 10 FROM generate_series(1, 5000) n"
    )
    report(db)
    train(dsn, "t")
    query = "SELECT sum(twice) FROM t"
    assert_exact_from_model(db, query)
    db.execute("ALTER TABLE t ALTER twice SET EXPRESSION AS (n * 20)")
    assert values(aqp(db, query)) == [[450000]]


def test_another_connections_writes_count_once_it_reports_them(visits, dsn):
    assert source(visits) == "model"
    with psycopg.connect(dsn, autocommit=True) as other:
        other.execute("DELETE FROM visits WHERE pages < 5")
        report(other)
    assert source(visits) == "exact"


def test_new_values_never_read_as_zero(visits):
    visits.execute("INSERT INTO visits SELECT '2024-04-10', 'new', 1 FROM generate_series(1, 50)")
    for condition in ("tenant = 'new'", "day > '2024-04-09'", "day >= '2024-04-08'"):
        query = f"SELECT count(*) FROM visits WHERE {condition}"
        assert values(aqp(visits, query)) == truth(visits, query)
        counted = visits.execute("SELECT bn_count('visits', %s)", [condition]).fetchone()
        assert [list(counted)] == truth(visits, query)
    for query in (
        "SELECT DISTINCT tenant FROM visits",
        "SELECT count(*) FROM (SELECT tenant FROM visits GROUP BY 1) AS tenants",
        "SELECT day, count(*) FROM visits GROUP BY 1 ORDER BY 1 DESC LIMIT 1",
    ):
        assert_exact_from_model(visits, query)
    query = "SELECT tenant, count(*) FROM visits WHERE tenant = 'new' GROUP BY 1"
    assert values(aqp(visits, query)) == [["new", 50]]
    assert visits.execute("SELECT bn_count('visits', $$tenant = 't1'$$)").fetchone() == (2500,)


@pytest.mark.parametrize(
    ("write", "query"),
    [
        ("INSERT INTO visits VALUES ('2024-04-10', 't1', 1)", "day, count(*) {} GROUP BY 1"),
        ("INSERT INTO visits VALUES ('2024-01-01', 'new', 1)", "tenant, sum(pages) {} GROUP BY 1"),
        ("DELETE FROM visits WHERE day = '2024-01-01'", "day, count(*) {} GROUP BY 1"),
        ("INSERT INTO visits VALUES ('2024-01-01', 't1', 99999)", "sum(pages) {}"),
        ("INSERT INTO visits VALUES ('2024-04-10', 't1', 1)", "sum((day > '2024-04-09')::int) {}"),
    ],
)
def test_a_few_rows_that_make_or_end_a_group_or_decide_a_sum_are_not_missed(visits, write, query):
    visits.execute(write)
    query = "SELECT " + query.format("FROM visits")
    assert same_rows(values(aqp(visits, query)), truth(visits, query))
    monthly = (
        "SELECT date_trunc('month', day), count(*) FROM visits WHERE day < '2024-04-01' GROUP BY 1"
    )
    assert source(visits, monthly) == "model"


@pytest.mark.parametrize(
    ("write", "call"),
    [
        (
            "INSERT INTO visits (tenant) SELECT 'new' FROM generate_series(1, 400)",
            "IN ('new', 't1')",
        ),
        ("INSERT INTO visits (tenant) VALUES ('new')", "sum"),
        ("DELETE FROM visits WHERE day = '2024-01-01'", "<> 'x' AND day < '2024-01-03'"),
    ],
)
def test_a_single_number_is_right_where_the_changes_gather(visits, write, call):
    visits.execute(write)
    asked, true = f"bn_count('visits', $$tenant {call}$$)", f"count(*) FILTER (WHERE tenant {call})"
    if call == "sum":
        asked, true = "bn_sum('visits', $$(tenant = 'new')::int$$)", "sum((tenant = 'new')::int)"
    assert truth(visits, f"SELECT {asked}") == truth(visits, f"SELECT {true} FROM visits")


def test_deleted_rows_count_when_the_counters_are_lost(visits):
    visits.execute("DELETE FROM visits WHERE pages < 8")
    report(visits)
    visits.execute("SELECT pg_stat_reset()")
    assert visits.execute("SELECT changed, tracked FROM bn_models").fetchone() == (0.8, True)
    assert source(visits) == "exact"


def test_ones_own_writes_count_without_counters(visits):
    with visits.transaction():
        visits.execute("SET LOCAL track_counts = off")
        assert source(visits) == "model"
        visits.execute("DELETE FROM visits WHERE pages < 5")
        assert source(visits) == "exact"


def test_a_foreign_table_that_one_writes_to_or_points_elsewhere(visits, dsn):
    info = visits.info
    visits.execute(
        "CREATE EXTENSION postgres_fdw; CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw"
        f" OPTIONS (host '{info.host}', port '{info.port}', dbname '{info.dbname}');"
        " CREATE USER MAPPING FOR postgres SERVER s; CREATE TABLE few (pages int);"
        " CREATE FOREIGN TABLE f (pages int) SERVER s OPTIONS (table_name 'visits')".encode()
    )
    train(dsn, "f")
    query = "SELECT count(*) FROM f"
    assert source(visits, query) == "exact"
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="max_age"):
        modelled(visits, query)
    visits.execute("SET pg_bayes.max_age = '1 ms'")
    assert source(visits, query) == "exact"
    visits.execute("SET pg_bayes.max_age = '1 hour'")
    for change in ("DELETE FROM f", "ALTER FOREIGN TABLE f OPTIONS (SET table_name 'few')"):
        with visits.transaction(force_rollback=True):
            assert source(visits, query) == "model"
            visits.execute(change)
            assert values(aqp(visits, query)) == [[0]]


def test_updates_that_are_not_yet_reported_do_not_pass_for_new_rows(visits, dsn):
    visits.execute("INSERT INTO visits VALUES ('2024-01-01', 't1', 1)")
    report(visits)
    with psycopg.connect(dsn, autocommit=True) as other:
        report(other)  # so that it says no more for a second
        other.execute("UPDATE visits SET pages = pages WHERE pages < 4")
        assert values(aqp(visits, "SELECT count(*) FROM visits")) == [[10001]]


def test_a_role_that_cannot_read_the_new_rows_misses_no_group(visits):
    role = f"viewer_{visits.info.dbname}"
    visits.execute(f"CREATE ROLE {role}; GRANT SELECT (tenant) ON visits TO {role}".encode())
    visits.execute(f"INSERT INTO visits (tenant) VALUES ('new'); SET ROLE {role}".encode())
    assert ["new", 1] in values(aqp(visits, "SELECT tenant, count(*) FROM visits GROUP BY 1"))


def test_a_new_text_is_not_taken_for_a_rare_old_one(db, dsn):
    db.execute("CREATE TABLE t AS SELECT md5(n::text) AS tenant FROM generate_series(1, 9999) n")
    train(dsn, "t", max_size="10kB")
    db.execute("INSERT INTO t SELECT 'new' FROM generate_series(1, 300)")
    assert db.execute("SELECT bn_count('t', $$tenant = 'new'$$)").fetchone() == (300,)
    assert values(aqp(db, "SELECT count(*) FROM t WHERE tenant = 'new'")) == [[300]]


@pytest.mark.parametrize("write", ["SELECT 1", "DELETE FROM visits WHERE pages < 5"])
def test_writes_that_training_saw_are_no_change_when_reported_late(db, dsn, write):
    report(db)
    db.execute(SETUP)
    if write != "SELECT 1":
        report(db)
    db.execute(write)
    train(dsn, "visits")
    report(db)
    db.execute("CREATE TABLE unrelated ()")
    assert aqp(db, TOTAL, 0)[0]["_source"] == "model"


def test_an_unchanged_table_needs_no_statistics(visits):
    report(visits)
    visits.execute("SELECT pg_stat_reset(); SET pg_bayes.max_age = '1 ms'")
    assert_exact_from_model(visits, TOTAL)
    assert_exact_from_model(visits, TOTAL + " WHERE day > '2024-05-01'")


def test_training_refuses_a_table_of_which_it_has_not_read_every_row(db, dsn, monkeypatch):
    db.execute(f"{SETUP}; CREATE TABLE elsewhere () INHERITS (visits)".encode())
    db.execute("INSERT INTO elsewhere (pages) VALUES (1)")
    every = learning.find_segments
    monkeypatch.setattr(learning, "find_segments", lambda *given: every(*given)[:1])
    with pytest.raises(InvalidInput, match="10,001 rows, but 10,000"):
        train(dsn, "visits")


def test_a_role_with_some_columns_gets_bounds_from_the_rows_headers(visits):
    role = f"viewer_{visits.info.dbname}"
    visits.execute(f"CREATE ROLE {role}; GRANT SELECT (pages) ON visits TO {role}".encode())
    visits.execute("DELETE FROM visits WHERE day = '2024-01-05'")
    visits.execute("INSERT INTO visits (pages) VALUES (1), (2)")
    visits.execute(f"SET ROLE {role}".encode())
    assert aqp(visits, "SELECT count(*) FROM visits")[0]["_bounds"] == {"count": [9900, 10002]}
    visits.execute(f"RESET ROLE; GRANT SELECT (tableoid, ctid, xmin) ON visits TO {role}".encode())
    visits.execute(f"SET ROLE {role}".encode())
    assert_exact_from_model(visits, "SELECT count(*) FROM visits")


def test_new_rows_are_read_once_and_then_only_the_later_ones(visits):
    def read_by(query):
        with visits.transaction():
            rows = "SELECT pg_stat_get_xact_tuples_fetched('visits'::regclass)"
            rows += " + pg_stat_get_xact_tuples_returned('visits'::regclass)"
            ((before,),) = truth(visits, rows)
            assert source(visits, query) == "model"
            return truth(visits, rows)[0][0] - before

    more = "INSERT INTO visits SELECT '2024-04-10', 't1', n FROM generate_series(1, {}) n"
    first, second = (f"{TOTAL} WHERE tenant = '{tenant}'" for tenant in ("t1", "t2"))
    visits.execute(more.format(900).encode())
    read_by(first)
    assert read_by(second) >= 900
    assert read_by(second) == 0
    visits.execute(more.format(10).encode())
    read_by(first)
    assert 10 <= read_by(second) < 300
    assert_exact_from_model(visits, first)


@pytest.mark.parametrize(
    "query",
    [
        "tenant, min(day), max(pages * 2), count(DISTINCT day) {} WHERE pages < 50 GROUP BY 1",
        "day, percentile_cont(0.3) WITHIN GROUP (ORDER BY pages DESC) {} GROUP BY 1",
        "upper(tenant), day, avg(pages) {} WHERE day > '2024-04-07' GROUP BY 1, 2"
        " ORDER BY 1 DESC, 2",
        "tenant || (pages % 2), count(*) {} GROUP BY 1 ORDER BY 1",
    ],
)
def test_new_keys_extremes_and_percentiles_are_merged(visits, query):
    visits.execute(
        "INSERT INTO visits SELECT date '2024-04-09' + n % 2, (ARRAY['t1', 'a', NULL])[1 + n % 3],"
        " n FROM generate_series(1, 90) n"
    )
    query = "SELECT " + query.format("FROM visits")
    rows = aqp(visits, query, None, False)
    assert same_rows(values(rows), truth(visits, query), ordered="ORDER BY 1" in query)


def test_no_max_error_gives_another_role_a_total_that_is_mostly_an_erased_value(db, dsn):
    role = f"viewer_{db.info.dbname}"
    db.execute(
        "CREATE TABLE t AS SELECT 'p' || n AS email, n * 10 AS pay FROM generate_series(1, 300) n"
    )
    train(dsn, "t")
    db.execute("UPDATE t SET email = 'gone', pay = 0 WHERE email = 'p300'")
    db.execute(f"CREATE ROLE {role}; GRANT SELECT ON t TO {role}; SET ROLE {role}".encode())
    query = "SELECT sum(pay) FROM t WHERE email IN ('p300', 'p1')"
    assert values(aqp(db, query, float("inf"))) == [[10]]
