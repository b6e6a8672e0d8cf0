"""The planner hook: which estimates it replaces and which it leaves, with the same results."""

import itertools
import re

import psycopg
import pytest
from answers import aqp, train
from psycopg import errors

from pg_bayes.client import hook
from pg_bayes.client.connection import open_connection
from pg_bayes.client.install import extension_folder

_roles = itertools.count()

# Every column follows from n % 20, so PostgreSQL's independence is far off for any two.
TRIPS = """
CREATE TABLE trips WITH (autovacuum_enabled = off) AS
SELECT n AS id, n % 20 AS a, n % 20 AS b, n % 20 - 10 + 0.5 AS fare, (n % 20)::float8 / 4 AS tip,
    'c' || n % 20 AS city, ('it''s "' || n % 20 || '", \\')::varchar(20) AS "Odd ""name",
    (n % 20)::char(4) AS code, date '2020-01-01' + n % 20 AS day, n % 20 < 2 AS early,
    timestamp '2020-01-01' + n % 20 * interval '1 hour' AS at, nullif(n % 20, 1) AS gap,
    point(n, n) AS place, 1 + n % 20 * 5 + n / 20 % 5 AS driver
FROM generate_series(1, 20000) n;
ALTER TABLE trips ADD PRIMARY KEY (id);
CREATE INDEX ON trips (driver);
CREATE TABLE drivers WITH (autovacuum_enabled = off) AS
SELECT n AS id, (n - 1) / 5 AS team FROM generate_series(1, 100) n;
ALTER TABLE drivers ADD PRIMARY KEY (id);
ALTER TABLE trips ADD FOREIGN KEY (driver) REFERENCES drivers;
CREATE TABLE plain AS SELECT id, a, b FROM trips;
ANALYZE;
"""
OTHER_MODULE = """
#include "postgres.h"
#include "fmgr.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
PG_MODULE_MAGIC;
static PlannedStmt *plan(Query *query, const char *text, int options, ParamListInfo parameters)
{ elog(NOTICE, "planner"); return standard_planner(query, text, options, parameters); }
static void scan(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *rte)
{ elog(NOTICE, "scan %.0f", rel->rows); }
static void join(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer, RelOptInfo *inner,
    JoinType type, JoinPathExtraData *extra)
{ elog(NOTICE, "join %.0f", rel->rows); }
void _PG_init(void)
{ planner_hook = plan; set_rel_pathlist_hook = scan; set_join_pathlist_hook = join; }
"""
PAIR = "SELECT * FROM trips WHERE a = 1 AND b = 1"
JOIN = "SELECT * FROM trips t JOIN drivers d ON d.id = t.driver WHERE t.a = 1 AND d.team = 1"
NATIVE, TRUE = 50, 1000


def prepare(dsn):
    with open_connection(dsn) as db:
        hook.preload(db, extension_folder(db) / hook.MODULE_FILE)
        db.execute(TRIPS)
        db.execute("SELECT pg_stat_force_next_flush()")
    train(dsn, "drivers")
    train(dsn, "trips")


def hooked(dsn):
    db = open_connection(dsn)
    db.prepare_threshold = None
    db.execute("SET pg_bayes.planner = on")
    return db


@pytest.fixture(scope="module")
def trained(module_dsn):
    prepare(module_dsn)
    return module_dsn


@pytest.fixture
def on(trained):
    """A new connection with the hook on, to tables that its test leaves as they are."""
    with hooked(trained) as db:
        yield db


@pytest.fixture
def own(dsn):
    """Likewise, to tables that its test may change."""
    prepare(dsn)
    with hooked(dsn) as db:
        yield db


def plan(db, query):
    return db.execute(f"EXPLAIN (FORMAT JSON) {query}".encode()).fetchone()[0][0]["Plan"]


def nodes(node):
    return [node, *(below for child in node.get("Plans", ()) for below in nodes(child))]


def rows(db, query):
    return plan(db, query)["Plan Rows"]


def natively(db, work, query):
    db.execute("SET pg_bayes.planner = off")
    found = work(db, query)
    db.execute("SET pg_bayes.planner = on")
    return found


def fetch(db, query):
    return db.execute(query.encode()).fetchall()


def count(db, query):
    return fetch(db, f"SELECT count(*) FROM ({query}) AS q")[0][0]


def notices(db):
    heard = []
    db.add_notice_handler(lambda notice: heard.append(notice.message_primary))
    db.execute("SET pg_bayes.planner_notices = on")
    return heard


def has_python(db):
    maps = f"SELECT pg_read_file('/proc/{db.info.backend_pid}/maps')"
    return "plpython3" in fetch(db, maps)[0][0]


def estimator(db, body):
    db.execute(
        "CREATE FUNCTION pg_temp.estimate(planning bigint, request text) RETURNS float8[]"
        f" LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;"
        " SET pg_bayes.estimator = 'pg_temp.estimate'".encode()
    )


def new_role(db, grants):
    role = f"planner{next(_roles)}"
    db.execute(f"CREATE ROLE {role}; {grants.format(role=role)}".encode())
    return role


SIMPLE = [
    "b = 1",
    "1 = b",
    "b IN (1, 2)",
    "b NOT IN (2, 3, 4, 5, 6, 7, 8, 9, 10)",
    "b < 1.5",
    "fare BETWEEN -9 AND -8",
    "tip <= 0.25",
    "city = 'c1'",
    "city IN ('c1', 'c 2')",
    """"Odd ""name" = 'it''s "1", \\'""",
    """"Odd ""name" IN ('it''s "1", \\', '')""",
    "code = '1'",
    "day = '2020-01-02'",
    "day < date '2020-01-01' + interval '2 days'",
    "at <= '2020-01-01 01:00'",
    "gap IS NULL",
]
PARSED = [
    "early",
    "city LIKE 'c1%'",
    "b + 1 = 2",
    "b = 1 OR gap = 7",
    "b IN (1, NULL)",
    "day < timestamp '2020-01-02 12:00'",
    "b = a",
]


@pytest.mark.parametrize("condition", SIMPLE + PARSED)
def test_a_scan_has_the_models_rows(on, condition):
    query = f"SELECT * FROM trips WHERE a = 1 AND ({condition})"
    assert rows(on, query) == count(on, query) == TRUE != natively(on, rows, query)


def test_common_clauses_need_no_parser(on):
    for condition in set(SIMPLE) - {"1 = b"}:
        assert rows(on, f"SELECT * FROM trips WHERE a = 1 AND {condition}") == TRUE
    on.execute("DO LANGUAGE plpython3u $$ import sys; assert 'sqlglot' not in sys.modules $$")


def test_the_clock_is_read_when_planning(on):
    query = "SELECT * FROM trips WHERE a = 1 AND day < now() AND b = 1"
    assert rows(on, query) == TRUE


@pytest.mark.parametrize(
    "other",
    [
        "place << point(5, 5)",
        "random() < 0.5",
        "id > (SELECT 5)",
        "ctid > '(20,1)'",
        "1 / (b - 2) < 9",
    ],
)
def test_other_clauses_keep_their_selectivity(on, other):
    share = natively(on, rows, f"SELECT * FROM trips WHERE {other}") / 20000
    assert rows(on, f"{PAIR} AND {other}") == pytest.approx(TRUE * share, abs=1)


def test_no_rows_are_planned_as_one(on):
    assert rows(on, "SELECT * FROM trips WHERE a = 1 AND b = 2") == 1


def test_replacements_are_announced(on):
    heard = notices(on)
    on.execute("SET pg_bayes.planner_min_cost = 0")
    plan(on, JOIN + " AND t.b = 1")
    assert "pg_bayes: scan of t: rows=1000 in place of 50" in heard
    assert re.fullmatch(r"pg_bayes: join of t, d: rows=1000 in place of \d\d", heard[-1])


@pytest.mark.parametrize(
    "query",
    [
        JOIN,
        JOIN.replace("d.team = 1", "d.team = 2"),
        "SELECT 1 FROM trips x, trips y WHERE x.driver = y.driver AND x.a = 1 AND y.b = 1",
        "SELECT 1 FROM trips t, drivers d, drivers e"
        " WHERE t.driver = d.id AND d.id = e.id AND t.a = 1 AND e.team = 1",
    ],
)
def test_a_join_has_the_models_rows(on, query):
    on.execute("SET pg_bayes.planner_min_cost = 0")
    assert rows(on, query) == max(count(on, query), 1) != natively(on, rows, query)


def test_the_genetic_optimizer_has_them_too(on):
    on.execute("SET geqo_threshold = 2; SET pg_bayes.planner_min_cost = 0")
    query = JOIN.replace("WHERE", "JOIN drivers e ON e.id = d.id WHERE")
    assert rows(on, query) == TRUE


def test_other_join_clauses_keep_their_selectivity(on):
    assert rows(on, f"{JOIN} AND t.tip < d.id") == pytest.approx(TRUE / 3, abs=1)


@pytest.mark.parametrize(
    "join", ["LEFT JOIN drivers d ON d.id = t.driver", "JOIN plain p ON p.id = t.id"]
)
def test_other_joins_build_on_the_scans(on, join):
    assert rows(on, f"SELECT * FROM trips t {join} WHERE t.a = 1 AND t.b = 1") == TRUE


def test_parameterized_paths(on):
    on.execute("SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_seqscan = off")
    on.execute("SET enable_material = off")
    found = nodes(plan(on, JOIN.replace("d.team = 1", "t.b = 1 AND d.team + 0 = 1 AND d.id < 8")))
    (inner,) = (node for node in found if node.get("Relation Name") == "trips")
    assert inner["Plan Rows"] == TRUE / 100


def test_parallel_paths(on):
    on.execute("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
    on.execute("SET min_parallel_table_scan_size = 0")
    gather, scan = nodes(plan(on, PAIR))
    assert (gather["Plan Rows"], scan["Parallel Aware"]) == (TRUE, True)
    assert scan["Plan Rows"] == round(TRUE / 2.4)
    assert len(fetch(on, PAIR)) == TRUE


def test_prepared_statements(on):
    on.execute("PREPARE q(int) AS SELECT * FROM trips WHERE a = 1 AND b = 1 AND tip * 4 = $1")
    assert rows(on, "EXECUTE q(1)") == TRUE
    on.execute("SET plan_cache_mode = force_generic_plan")
    assert rows(on, "EXECUTE q(1)") == TRUE * 0.005
    assert len(fetch(on, "EXECUTE q(1)")) == TRUE


@pytest.mark.parametrize("modelled", [["parts"], ["low", "high"]])
def test_partitions(own, dsn, modelled):
    own.execute(
        """
        CREATE TABLE parts (id int, a int, b int) PARTITION BY RANGE (a);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF parts FOR VALUES FROM (10) TO (20) PARTITION BY HASH (id);
        CREATE TABLE high0 PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE high1 PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO parts SELECT * FROM plain; ANALYZE parts; SELECT pg_stat_force_next_flush()
        """
    )
    for table in modelled:
        train(dsn, table)
    for values, expected in [("1", TRUE), ("11", TRUE), ("1, 11", 2 * TRUE)]:
        query = f"SELECT * FROM parts p WHERE a IN ({values}) AND b IN ({values})"
        assert rows(own, query) == pytest.approx(expected, abs=2)
        assert count(own, query) == expected
        joined = query.replace("WHERE", "LEFT JOIN drivers d ON d.id = p.b WHERE")
        assert rows(own, joined) == pytest.approx(expected, abs=2)


def test_only_a_parent_is_not_what_its_model_describes(own, dsn):
    own.execute("CREATE TABLE child () INHERITS (plain); INSERT INTO child TABLE plain; ANALYZE")
    train(dsn, "plain")
    assert rows(own, "SELECT * FROM plain WHERE a = 1 AND b = 1") == 2 * TRUE
    assert rows(own, "SELECT * FROM ONLY plain WHERE a = 1 AND b = 1") == NATIVE


@pytest.mark.parametrize(
    "query",
    [
        "SELECT t.id, d.id FROM trips t FULL JOIN drivers d ON d.id = t.id AND a = 1 WHERE b = 1",
        "SELECT id FROM drivers d WHERE EXISTS (SELECT FROM trips WHERE driver = d.id AND a < 3)",
        "SELECT id FROM drivers d WHERE NOT EXISTS (SELECT FROM trips WHERE b = d.id AND a < 3)",
        "SELECT id, (SELECT max(id) FROM trips WHERE driver = d.id AND a = 1) FROM drivers d",
        "SELECT d.id, x.id FROM drivers d, LATERAL"
        " (SELECT id FROM trips WHERE driver = d.id AND b = 1 ORDER BY id LIMIT 2) x",
        "SELECT id FROM trips WHERE a = 1 UNION ALL SELECT id FROM trips WHERE b = 2 AND a = 2",
        "WITH q AS MATERIALIZED (SELECT id FROM trips WHERE a = 1)"
        " SELECT * FROM q JOIN q r USING (id)",
        "SELECT t.id FROM trips t, drivers d WHERE t.driver + 1 = d.id AND t.a = d.team AND b < 4",
        "SELECT t.id FROM trips t, drivers d, plain p"
        " WHERE t.driver = d.id AND p.id = t.id"
        " AND (t.a = 1 AND team = 1 OR t.a = 2 AND d.id = 12)",
        "SELECT t.id FROM trips t, drivers d, drivers e"
        " WHERE t.driver = d.id AND d.team = e.team AND e.id = t.a AND t.b + d.id > e.team",
        "SELECT min(id), max(id) FROM trips WHERE a = 1 AND b = 1",
        "SELECT x.id FROM trips x JOIN trips y USING (id) WHERE x.a = 1 AND y.b = 1 FOR SHARE",
        "SELECT id FROM trips t WHERE a = 1 AND t IS NOT NULL OR ctid = '(0,1)'",
    ],
)
def test_results_are_the_same(on, query):
    on.execute("SET pg_bayes.planner_min_cost = 0")
    assert sorted(fetch(on, query), key=repr) == sorted(natively(on, fetch, query), key=repr)


def test_statements_that_write(own):
    own.execute("SET pg_bayes.planner_min_cost = 0")
    assert nodes(plan(own, "DELETE FROM trips WHERE a = 1 AND b = 1"))[1]["Plan Rows"] == TRUE
    with own.transaction():
        own.execute(f"DECLARE c CURSOR FOR {PAIR} FOR UPDATE; FETCH c")
        assert own.execute("UPDATE trips SET gap = 0 WHERE CURRENT OF c").rowcount == 1
        assert own.execute("DELETE FROM trips WHERE a = 1 AND b = 1").rowcount == TRUE


def test_python_starts_only_for_a_costly_query_on_a_model(on):
    for query in (
        "SELECT * FROM plain WHERE a = 1 AND b = 1",
        "SELECT * FROM plain p JOIN plain q USING (id) WHERE p.a = 1",
        "SELECT * FROM trips",
        "SELECT * FROM trips WHERE id = 7",
        "SELECT * FROM trips t JOIN drivers d ON d.id = t.driver WHERE t.id = 7",
        "SELECT * FROM trips WHERE a = 1 ORDER BY id LIMIT 1",
    ):
        assert fetch(on, query)
    assert natively(on, rows, PAIR) == NATIVE
    assert not has_python(on)
    assert rows(on, PAIR) == TRUE
    assert has_python(on)


def test_our_own_queries_are_left_alone(on):
    heard = notices(on)
    assert aqp(on, "SELECT count(*) FROM trips WHERE a = 1 AND b + 0 = 1")[0]["_source"] == "model"
    assert not heard


def test_a_table_that_changed_much_is_left_alone(own):
    assert rows(own, PAIR) == TRUE
    own.execute("DELETE FROM trips WHERE id > 15000")
    assert rows(own, PAIR) == natively(own, rows, PAIR)


def test_values_newer_than_the_model_are_left_alone(own):
    own.execute(
        "INSERT INTO trips (id, a, city, day)"
        " SELECT -n, 1, 'new', '2021-01-01' FROM generate_series(1, 500) n; ANALYZE trips"
    )
    assert rows(own, PAIR) == TRUE
    for condition in ("city = 'new'", "day > '2020-06-01'"):
        assert rows(own, f"SELECT * FROM trips WHERE {condition}") == 500


@pytest.mark.parametrize(
    "body",
    [
        "RAISE 'no'",
        "RETURN NULL",
        "RETURN '{}'",
        "RETURN '{NULL}'",
        "RETURN '{NaN}'",
        "RETURN '{Infinity}'",
        "RETURN '{-5}'",
        "RETURN '{7, 2}'",
        "RETURN '{7, NaN}'",
    ],
)
def test_a_failing_estimator_changes_nothing(on, body):
    estimator(on, body)
    with on.transaction():
        assert rows(on, PAIR) == NATIVE
        assert count(on, JOIN) == TRUE


@pytest.mark.parametrize("name", ["", "missing", "a.b.c.d", '"', "pg_catalog.to_char"])
def test_an_unfit_estimator_changes_nothing(on, name):
    on.execute("SELECT set_config('pg_bayes.estimator', %s, false)", [name])
    assert rows(on, PAIR) == NATIVE


def test_an_estimator_may_query_the_tables_and_leave_clauses(on):
    estimator(on, "RETURN ARRAY[(SELECT count(*) FROM trips WHERE a < 2), 1]")
    assert rows(on, PAIR) == 2 * TRUE / 20


def test_a_cancel_gets_through(on):
    estimator(on, "PERFORM pg_sleep(60); RETURN NULL")
    with pytest.raises(errors.QueryCanceled):
        on.execute(f"SET LOCAL statement_timeout = 50; {PAIR}")
    on.execute("RESET pg_bayes.estimator")
    assert rows(on, PAIR) == TRUE


def test_a_cancel_gets_through_python(on, trained):
    with open_connection(trained) as other, other.transaction():
        on.execute("SELECT bayes.start(); SET statement_timeout = 1000")
        other.execute("LOCK bayes.tensors")
        with pytest.raises(errors.QueryCanceled):
            plan(on, PAIR)


def test_a_damaged_model_changes_nothing(own):
    own.execute("UPDATE bayes.tensors SET data = 'junk'")
    assert rows(own, PAIR) == NATIVE


def test_the_module_outlives_the_extension(own):
    assert rows(own, PAIR) == TRUE
    own.execute("DROP EXTENSION pg_bayes")
    assert rows(own, PAIR) == NATIVE
    own.execute(
        "CREATE SCHEMA bayes; CREATE TABLE bayes.models AS SELECT 'trips'::regclass relation"
    )
    estimator(own, "RETURN '{7}'")
    assert rows(own, PAIR) == NATIVE


def test_earlier_hooks_still_run(trained, folder, monkeypatch):
    with psycopg.connect(trained, autocommit=True, options="-c session_preload_libraries=") as db:
        (folder / "other.c").write_text(OTHER_MODULE)
        monkeypatch.setattr(hook, "source_folder", lambda _: folder)
        hook.build_module(db, folder / "other.so")
        for module in (folder / "other.so", extension_folder(db) / hook.MODULE_FILE):
            db.execute(f"LOAD '{module}'".encode())
        db.execute("SET pg_bayes.planner = on; SET pg_bayes.planner_min_cost = 0")
        heard = notices(db)
        assert rows(db, JOIN + " AND t.b = 1") == TRUE
        assert {"planner", "scan 50", f"scan {TRUE}", f"join {TRUE}"} <= set(heard)


def test_only_a_superuser_names_the_estimator(on):
    on.execute(f"SET ROLE {new_role(on, '')}".encode())
    with pytest.raises(errors.InsufficientPrivilege):
        on.execute("SET pg_bayes.estimator = 'mine'")


@pytest.mark.parametrize(
    ("grants", "source", "replaced"),
    [
        ("GRANT SELECT ON trips TO {role}", "trips", True),
        ("GRANT SELECT (a, b, tableoid, ctid, xmin) ON trips TO {role}", "trips", True),
        ("CREATE VIEW v AS TABLE trips; GRANT SELECT ON v TO {role}", "v", False),
        (
            "CREATE VIEW v WITH (security_barrier) AS SELECT * FROM trips WHERE id % 2 = 0;"
            " GRANT SELECT ON v TO {role}",
            "v",
            False,
        ),
        (
            "GRANT SELECT ON trips TO {role}; ALTER TABLE trips ENABLE ROW LEVEL SECURITY;"
            " CREATE POLICY few ON trips USING (id < 15000)",
            "trips",
            False,
        ),
        (
            "CREATE VIEW v AS SELECT 1 AS a, b FROM trips WHERE gap IS NULL;"
            " GRANT SELECT ON v TO {role}; GRANT SELECT (b) ON trips TO {role}",
            "v",
            False,
        ),
    ],
)
def test_a_role_learns_only_what_it_can_read(own, grants, source, replaced):
    assert rows(own, PAIR) == TRUE  # which leaves the model in the connection's cache
    own.execute(f"SET ROLE {new_role(own, grants)}".encode())
    query = f"SELECT a FROM {source} WHERE a = 1 AND b = 1"
    assert rows(own, query) == (TRUE if replaced else natively(own, rows, query))


def test_a_join_needs_its_keys_to_be_readable(own):
    grants = (
        "CREATE VIEW v AS SELECT a, team FROM trips t JOIN drivers d ON d.id = t.driver;"
        " GRANT SELECT ON v, drivers TO {role}; GRANT SELECT (a) ON trips TO {role}"
    )
    query = "SELECT * FROM v WHERE a = 1 AND team = 1"
    role = new_role(own, grants)
    assert rows(own, query) == TRUE
    own.execute(f"SET ROLE {role}".encode())
    assert rows(own, query) == NATIVE


def test_a_cached_plan_does_not_pass_to_another_role(own):
    role = new_role(own, "CREATE VIEW v AS TABLE trips; GRANT SELECT ON v TO {role}")
    own.execute("PREPARE q AS SELECT * FROM v WHERE a = 1 AND b = 1")
    assert rows(own, "EXECUTE q") == rows(own, "EXECUTE q") == TRUE
    own.execute(f"SET ROLE {role}".encode())
    assert rows(own, "EXECUTE q") == natively(own, rows, "SELECT * FROM v WHERE a = 1 AND b = 1")


def test_a_definers_function_announces_nothing(on):
    on.execute(
        "CREATE FUNCTION pg_temp.peek() RETURNS void LANGUAGE plpgsql SECURITY DEFINER"
        " AS $$ BEGIN PERFORM FROM trips WHERE a = 1 AND b = 1; END $$"
    )
    heard = notices(on)
    on.execute("SELECT pg_temp.peek()")
    assert not heard
