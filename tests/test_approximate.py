"""pg_bayes.approximate: which statements a model answers, and that nothing else changes."""

from decimal import Decimal

import psycopg
import pytest
from answers import same_rows, train
from random_sql import TYPES, DashboardQueries, table_sql

from pg_bayes.client.connection import open_connection
from pg_bayes.client.hook import MODULE_FILE, preload
from pg_bayes.client.install import extension_folder

TABLE = """
CREATE TABLE t AS SELECT
    n % 10 AS k, ('v' || n % 3)::varchar(5) AS v, (n % 7 * 1.25)::numeric(6, 2) AS x,
    date '2020-01-01' + n % 4 AS d, nullif(n % 5, 0) > 2 AS b
FROM generate_series(1, 3000) n;
CREATE TABLE plain AS SELECT * FROM t;
SELECT pg_stat_force_next_flush()
"""
COUNT = "SELECT count(*) FROM t WHERE k < 5"
READ = "SELECT seq_tup_read FROM pg_stat_xact_user_tables WHERE relid = 't'::regclass"


@pytest.fixture
def client(dsn, db):
    """A new connection with the setting on. The model holds `t` exactly."""
    preload(db, extension_folder(db) / MODULE_FILE)
    db.execute(TABLE)
    train(dsn, "t")
    options = "-c pg_bayes.approximate=on"
    with psycopg.connect(dsn, autocommit=True, prepare_threshold=None, options=options) as own:
        yield own


@pytest.fixture
def reader(db):
    name = f"reader_{db.info.dbname}"
    db.execute(f"CREATE ROLE {name}; GRANT SELECT ON t TO {name}")
    yield name
    db.execute(f"DROP OWNED BY {name}; DROP ROLE {name}")


def run(client, query, parameters=None, **options):
    """Where a statement's answer came from, told by whether it read the table; and its cursor."""
    with client.transaction():
        before = client.execute(READ).fetchone()
        cursor = client.execute(query, parameters, **options)
        return "model" if client.execute(READ).fetchone() == before else "exact", cursor


def answer(client, query, parameters=None, **options):
    source, cursor = run(client, query, parameters, **options)
    return source, cursor.fetchall()


def explain(client, query, options="COSTS OFF"):
    return "\n".join(line for (line,) in client.execute(f"EXPLAIN ({options}) {query}"))


def shape(cursor):
    result = cursor.pgresult
    traits = (result.fname, result.ftype, result.fmod, result.ftable, result.ftablecol)
    return [[trait(n) for trait in traits] for n in range(result.nfields)]


@pytest.mark.parametrize("binary", [False, True])
def test_answers_have_the_exact_querys_columns_and_types(client, db, binary):
    db.execute("CREATE VIEW w AS SELECT k, x FROM t WHERE b")
    db.execute("ALTER VIEW w RENAME k TO y; ALTER VIEW w RENAME x TO k")
    for query in [
        COUNT,
        "SELECT v, x, d, b, count(*), sum(k), sum(x) FROM t GROUP BY 1, 2, 3, 4 ORDER BY 1,2,3,4",
        "SELECT max(d), min(v), avg(k)::numeric(5, 1) AS \"Mean\" FROM t WHERE v IN ('v0', 'v1')",
        "SELECT sum(x) FROM t GROUP BY k ORDER BY k DESC LIMIT 3",
        "SELECT k, count(*) FROM t WHERE v LIKE 'v_' GROUP BY ROLLUP (k) ORDER BY 1",
        "SELECT date_trunc('day', d), count(*) FROM t GROUP BY 1 HAVING sum(k) > 0 ORDER BY 1",
        "SELECT k, count(*) FROM t WHERE k > 99 GROUP BY k",
        "SELECT sum(x) FROM t WHERE k > 99",
        "WITH c AS (SELECT k, count(*) n FROM t GROUP BY k) SELECT n + k FROM c ORDER BY 1",
        "SELECT sum(k), sum(y) FROM w",
    ]:
        source, found = run(client, query, binary=binary)
        expected = db.execute(query, binary=binary)
        assert source == "model", explain(client, query)
        assert shape(found) == shape(expected)
        assert found.fetchall() == expected.fetchall(), query


def cells(cursor):
    """Each value's text, or its number."""
    result = cursor.pgresult

    def cell(row, column):
        text = result.get_value(row, column)
        is_number = result.ftype(column) in (20, 700, 701, 1700) and text and text[-1:].isdigit()
        return Decimal(text.decode()) if is_number else text

    return [[cell(row, n) for n in range(result.nfields)] for row in range(result.ntuples)]


@pytest.mark.parametrize("seed", range(3))
def test_random_queries_give_postgresqls_answers(client, db, dsn, seed):
    db.execute(TYPES)
    db.execute(table_sql("r", seed).encode())
    db.execute("CREATE VIEW r_view AS SELECT * FROM r WHERE v <> 'yy' OR b")
    assert train(dsn, "r").exact
    client.execute("SET pg_bayes.max_error = 0")
    queries, answered = DashboardQueries(seed), 0
    for query in (queries.query("r") for _ in range(150)):
        try:
            expected = db.execute(query)
        except (psycopg.DataError, psycopg.ProgrammingError):
            continue
        found = client.execute(query)
        assert shape(found) == shape(expected), query
        assert same_rows(cells(found), cells(expected), "LIMIT" in query), query
        answered += "Source: model" in explain(client, query, "VERBOSE")
    assert answered > 100


def test_other_queries_run_as_ever(client, db):
    for query in [
        "SELECT string_agg(v, '' ORDER BY v) FROM t",
        "SELECT ARRAY[count(*)] FROM t",
        "SELECT to_json(min(v)) FROM t",
        "SELECT FROM t HAVING count(*) > 0",
        "SELECT count(*) FROM t WHERE random() < 2",
        "SELECT count(*) FROM t TABLESAMPLE BERNOULLI (50) REPEATABLE (1)",
        "SELECT count(*), (SELECT max(k) FROM plain) FROM t",
        "SELECT count(*) FROM t UNION ALL SELECT k FROM (VALUES (1)) v (k)",
        "WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT k FROM r, t WHERE k = 1)"
        " CYCLE n SET seen USING path SELECT sum(n) FROM r",
        "SELECT string_agg(v, '') FROM t GROUP BY k, v ORDER BY k, v",
        "SELECT DISTINCT k FROM t ORDER BY k",
    ]:
        assert answer(client, query) == ("exact", db.execute(query).fetchall()), query


def test_it_is_off_by_default(client, dsn):
    with psycopg.connect(dsn, autocommit=True) as other:
        assert answer(other, COUNT) == ("exact", [(1500,)])
        assert "pg_bayes" not in explain(other, COUNT)


def test_explain_says_which_and_keeps_the_normal_plan(client, db):
    plan = explain(client, COUNT, "ANALYZE, VERBOSE")
    assert "Source: model\n  Error Bound: 0.00%" in plan
    assert "never executed" in plan
    query = "SELECT string_agg(v, '') FROM t"
    plan = explain(client, query)
    assert "Source: exact\n  Reason: " in plan
    assert "string_agg" in plan
    assert [line.strip(" ->") for line in plan.splitlines()[3:]] == [
        line.strip(" ->") for line in explain(db, query).splitlines()
    ]


def test_parameters_are_those_of_each_execution(client):
    query = "SELECT count(*) FROM t WHERE k < %s AND v <> %s"
    client.execute("PREPARE p (int) AS SELECT count(*) FROM t WHERE k < $1")
    for mode in ("force_custom_plan", "force_generic_plan"):
        client.execute(f"SET plan_cache_mode = {mode}")
        for k in range(3):
            for prepare in (False, True):
                assert answer(client, query, (k, "it's"), prepare=prepare) == (
                    "model",
                    [(300 * k,)],
                )
            assert answer(client, f"EXECUTE p ({k})") == ("model", [(300 * k,)])
        assert answer(client, "EXECUTE p (NULL)")[1] == [(0,)]
        assert "Source: model" in explain(client, "EXECUTE p (1)")


def test_each_statement_of_a_string_is_answered(client):
    source, cursor = run(client, f"{COUNT}; SELECT 'é;'; SELECT max(k) FROM t")
    assert [own.fetchall() for own in cursor.results()] == [[(1500,)], [("é;",)], [(9,)]]
    assert source == "model"


def test_only_a_clients_own_select_is_answered(client, db):
    db.execute(f"""
        CREATE TABLE sink (n bigint);
        CREATE MATERIALIZED VIEW m AS {COUNT};
        CREATE FUNCTION in_sql() RETURNS bigint LANGUAGE sql AS '{COUNT}';
        CREATE FUNCTION in_loop() RETURNS void LANGUAGE plpgsql AS
            $$ DECLARE r record; BEGIN FOR r IN {COUNT} LOOP END LOOP; END $$;
        CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM count(*) FROM t; RETURN NULL; END $$;
        CREATE TABLE watched ();
        CREATE TRIGGER fire AFTER INSERT ON watched FOR EACH ROW EXECUTE FUNCTION fire();
        CREATE TABLE ruled ();
        CREATE RULE counts AS ON INSERT TO ruled DO INSTEAD {COUNT};
    """)
    client.execute(f"PREPARE p AS {COUNT}")
    assert run(client, "EXECUTE p")[0] == "model"
    for statement in [
        "SELECT in_sql()",
        "SELECT in_loop()",
        "DO $$ BEGIN PERFORM count(*) FROM t; END $$",
        "DO $$ BEGIN EXECUTE 'EXECUTE p'; END $$",
        "INSERT INTO watched DEFAULT VALUES",
        "INSERT INTO ruled DEFAULT VALUES",
        f"INSERT INTO sink {COUNT}",
        f"WITH i AS (INSERT INTO sink VALUES (1)) {COUNT}",
        f"CREATE TABLE a AS {COUNT}",
        "CREATE TABLE b AS EXECUTE p",
        "SELECT count(*) INTO c FROM t",
        f"EXPLAIN ANALYZE CREATE TABLE d AS {COUNT}",
        "EXPLAIN ANALYZE CREATE TABLE e AS EXECUTE p",
        f"DECLARE c CURSOR FOR {COUNT}; FETCH c",
        "REFRESH MATERIALIZED VIEW m",
        "SELECT count(*) FROM (SELECT FROM t FOR UPDATE) q",
        f"SELECT * FROM bayes.read_only('SELECT ARRAY[n::text] FROM ({COUNT}) q (n)')",
    ]:
        assert run(client, statement)[0] == "exact", statement
    with client.transaction():
        before = client.execute(READ).fetchone()
        with client.cursor().copy(f"COPY ({COUNT}) TO STDOUT") as copy:
            assert list(copy.rows()) == [("1500",)]
        assert client.execute(READ).fetchone() > before


def test_a_cached_plan_follows_the_settings_and_the_table(client, db, dsn):
    def again():
        return answer(client, COUNT, prepare=True)

    for setting, source in [("off", "exact"), ("on", "model")] * 2:
        client.execute(f"SET pg_bayes.approximate = {setting}")
        assert again() == (source, [(1500,)])
    client.execute("DELETE FROM t WHERE ctid IN (SELECT ctid FROM t WHERE k = 0 LIMIT 10)")
    assert again()[1] == [(1500,)]  # this call also counts the changed pages
    assert again() == ("model", [(1500,)])
    for max_error in ("0.001", "nonsense"):
        client.execute(f"SET pg_bayes.max_error = '{max_error}'")
        assert again() == ("exact", [(1490,)])
    client.execute("RESET pg_bayes.max_error")
    db.execute("DELETE FROM bayes.models")
    assert again() == ("exact", [(1490,)])
    train(dsn, "t")
    assert again() == ("model", [(1490,)])
    db.execute("TRUNCATE t")
    assert again()[1] == [(0,)]


def test_a_cached_plan_follows_privileges(client, db, reader):
    client.execute(f"PREPARE p AS {COUNT}; SET ROLE {reader}")
    assert answer(client, "EXECUTE p") == ("model", [(1500,)])
    db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON t USING (k = 1)")
    assert answer(client, "EXECUTE p") == ("exact", [(300,)])
    db.execute(f"ALTER TABLE t DISABLE ROW LEVEL SECURITY; REVOKE SELECT ON t FROM {reader}")
    for statement in ("EXECUTE p", "EXPLAIN EXECUTE p"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            client.execute(statement)


def test_a_view_keeps_its_owners_row_security(client, db, reader):
    db.execute(f"""
        CREATE VIEW w AS SELECT * FROM t; ALTER VIEW w OWNER TO {reader};
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON t USING (k = 1)
    """)
    assert answer(client, "SELECT count(*) FROM w") == ("exact", [(300,)])


def test_a_prepared_statements_names_mean_what_they_did(client, db, dsn):
    db.execute("CREATE SCHEMA early")
    client.execute(f"SET search_path = early, public; PREPARE p AS {COUNT}")
    assert client.execute("EXECUTE p").fetchall() == [(1500,)]
    db.execute("CREATE TABLE early.t AS SELECT * FROM t WHERE k = 0")
    train(dsn, "early.t")
    assert "Source: model" in explain(client, "EXECUTE p")
    assert client.execute("EXECUTE p").fetchall() == [(1500,)]


def test_parallel_plans_run_either_way(client):
    client.execute(
        "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;"
        "SET min_parallel_table_scan_size = 0"
    )
    for table, source in (("t", "model"), ("plain", "exact")):
        query = f"SELECT sum(k) FROM {table}"
        plan = explain(client, query, "ANALYZE")
        assert "Gather" in plan
        assert f"Source: {source}" in plan
        assert client.execute(query).fetchall() == [(13500,)]


def test_python_is_not_asked_without_a_model_and_its_failure_is_not_the_querys(client, db):
    db.execute("""
        CREATE OR REPLACE FUNCTION bayes.start() RETURNS text LANGUAGE plpgsql AS
        $$ BEGIN RAISE 'Python was started'; END $$
    """)
    assert "Reason: table plain has no model" in explain(client, "SELECT count(*) FROM plain")
    assert "Python was started" in explain(client, COUNT)
    assert answer(client, COUNT) == ("exact", [(1500,)])


def test_a_cancellation_ends_the_query(client, db):
    db.execute("""
        CREATE OR REPLACE FUNCTION bayes.load(relation oid, training text) RETURNS void
        LANGUAGE sql AS 'SELECT pg_cancel_backend(pg_backend_pid()); SELECT pg_sleep(60)'
    """)
    with pytest.raises(psycopg.errors.QueryCanceled):
        client.execute(COUNT)


def test_our_own_connections_stay_exact(client, db, dsn):
    db.execute(f"ALTER DATABASE {db.info.dbname} SET pg_bayes.approximate = on")
    with open_connection(dsn) as own:
        assert run(own, COUNT)[0] == "exact"
