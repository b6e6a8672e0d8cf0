"""The SQL functions and the Python API: their shapes, names, sources and caches."""

from datetime import date, timedelta
from decimal import Decimal

import psycopg
import pytest
from answers import aqp, assert_exact_from_model, same_rows, train, truth, values
from psycopg.conninfo import make_conninfo

import pg_bayes

SETUP = """
CREATE TABLE trips AS
SELECT (ARRAY['bus', 'tram', NULL])[1 + n % 3] AS mode, nullif(n % 5, 0) AS stops,
    (n % 4 * 1.25)::numeric(6, 2) AS fare, date '2024-01-01' + n % 6 AS day, n % 2 AS "user",
    ARRAY[n] AS legs
FROM generate_series(1, 120) n
"""


@pytest.fixture(scope="module")
def trips(module_dsn):
    with psycopg.connect(module_dsn, autocommit=True) as db:
        db.execute(SETUP)
        train(module_dsn, "trips")
        yield db


@pytest.fixture
def own_trips(db, dsn):
    """A table to change, whose model is already in the backend."""
    db.execute(SETUP)
    train(dsn, "trips")
    assert aqp(db, "SELECT sum(stops) FROM trips")[0]["_source"] == "model"
    return db


def test_a_row_has_the_querys_names_then_bounds_and_source(trips):
    query = """SELECT mode, sum(stops), SUM(fare), count(*) AS "n%s"
        FROM trips WHERE mode = 'bus' GROUP BY mode"""
    assert trips.execute("SELECT bn_aqp(%s)::text", [query]).fetchall() == [
        (
            '{"mode": "bus", "sum": 80, "sum_2": 75.00, "n%s": 40, "_bounds": {"sum": [80, 80],'
            ' "sum_2": [75.00, 75.00], "n%s": [40, 40]}, "_source": "model"}',
        )
    ]


@pytest.mark.parametrize(
    ("outputs", "names"),
    [
        ("COUNT(*), count(*) + 1, avg(fare)::int", ["count", "?column?", "avg"]),
        ("sum(fare), sum(stops), count(*) AS sum_2", ["sum", "sum_3", "sum_2"]),
        ("count(*) AS _source, count(*) AS Total, count(*) AS q", ["_source_2", "total", "q"]),
        ('count(*) AS r, count(*) AS "Größe ""x"""', ["r", 'Größe "x"']),
    ],
)
@pytest.mark.parametrize("condition", ["", "WHERE random() < 2"])
def test_names_are_the_same_from_either_source(trips, outputs, names, condition):
    (row,) = aqp(trips, f"SELECT {outputs} FROM trips {condition}")
    assert list(row) == [*names, "_bounds", "_source"]
    assert row["_source"] == ("exact" if condition else "model")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*), sum(stops), avg(fare) FROM trips WHERE mode = 'boat'",
        "SELECT mode, count(*) FROM trips WHERE stops > 9 GROUP BY mode",
        "SELECT count(stops), sum(stops), avg(stops) FROM trips WHERE stops IS NULL",
        "SELECT mode FROM trips GROUP BY mode",
        "SELECT count(*) FROM trips WHERE day < date '2024-01-01' + interval '1.9' day",
        """SELECT count(*) FROM trips WHERE mode COLLATE "C" > E'b\\tus' """,
        "SELECT mode, sum(count(*)) OVER w FROM trips GROUP BY 1 WINDOW w AS (ORDER BY mode)",
        "SELECT sum(stops * fare), sum(stops - fare), sum(stops) - sum(fare) FROM trips",
        "/* a; */ SELECT count(*) FROM trips WHERE mode <> ';' ; -- the end;",
        'SELECT "user", count(*) FROM trips WHERE "user" = 1 GROUP BY "user"',
        "SELECT day AS mode, count(*) FROM trips GROUP BY day, mode ORDER BY trips.mode, 1",
    ],
)
def test_edges_are_answered_by_the_model(trips, query):
    rows = aqp(trips, query, 0, False)
    assert same_rows(
        values(rows), truth(trips, query.partition("' ; ")[0] + "'" * ("' ; " in query))
    )


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 1",
        "VALUES (1, 'a')",
        "SELECT mode, legs FROM trips ORDER BY legs LIMIT 3",
        "SELECT count(*) FROM trips WHERE legs[1] < 5",
        "SELECT count(*) FROM trips WHERE user = 'nobody'",
        "SELECT count(*) FROM trips TABLESAMPLE bernoulli (50) REPEATABLE (1)",
        "SELECT count(*) FROM (SELECT * FROM trips LIMIT 7) AS few",
        "SELECT count(*) FROM (SELECT DISTINCT ON (mode) * FROM trips) AS firsts",
        "SELECT count(*) FROM trips, generate_series(1, 2)",
        "SELECT count(*) FROM trips WHERE stops > (SELECT avg(stops) FROM trips)",
        "SELECT count(*) FROM trips UNION ALL SELECT 1",
        "SELECT count(*), generate_series(1, 2) FROM trips",
        "SELECT count(trips) FROM trips",
        "SELECT sum(DISTINCT stops), bool_or(stops > 3) FROM trips",
        "SELECT stops FROM trips GROUP BY stops, mode ORDER BY 1 FETCH FIRST 1 ROW WITH TIES",
        "SELECT count(*) FROM trips WHERE stops BETWEEN SYMMETRIC 3 AND 1",
        "SELECT count(*) FROM trips WHERE mode = 'b'\n'us'",
        "SELECT avg(stops)::text FROM trips",
    ],
)
def test_anything_else_runs_exactly(trips, query):
    rows = aqp(trips, query)
    assert {(row["_source"], row["_bounds"]) for row in rows} == {("exact", None)}
    assert same_rows(values(rows), truth(trips, query))


@pytest.mark.parametrize(("condition", "source"), [("true", "model"), ("random() < 2", "exact")])
def test_bn_rows_matches_columns_by_position(trips, condition, source):
    query = f"""SELECT day, mode, sum(fare), count(*)
        FROM trips WHERE {condition} GROUP BY 1, 2 ORDER BY 1"""
    listed = "d date, _source text, m text, total numeric, n int, _bounds json"
    rows = trips.execute(f"SELECT * FROM bn_rows(%s) AS t({listed})", [query]).fetchall()
    bounds = {"sum": [50, 50], "count": [20, 20]} if source == "model" else None
    assert len(rows) == 6
    assert rows[5] == (date(2024, 1, 6), source, None, Decimal("50.00"), 20, bounds)


def test_scalar_functions(trips):
    found = trips.execute(
        """
        SELECT bn_count('trips'), bn_count('trips', $$mode = 'bus' AND stops > 2$$),
            bn_count('trips', $$mode = 'boat' -- none$$), bn_sum('trips', 'stops * fare', ' '),
            bn_avg('trips', 'stops', 'mode IS NULL'), bn_sum('trips', 'fare', 'false')
        """
    )
    assert found.fetchall() == [(120, 16, 0, 450.0, 2.5, None)]


def test_the_python_api_answers_as_the_server_does(trips, module_dsn):
    with pg_bayes.connect(module_dsn) as client:
        assert client.count("trips", "mode = 'bus' AND stops > 2") == 16
        assert (client.sum("trips", "stops * fare"), client.avg("trips", "stops")) == (450, 2.5)
        for query in (
            "SELECT mode, avg(fare) FROM trips GROUP BY mode",
            "SELECT day, count(*) / 2 FROM trips WHERE mode LIKE 'b%' GROUP BY 1 ORDER BY 1",
            "SELECT legs FROM trips ORDER BY 1 LIMIT 2",
        ):
            assert client.query(query) == [
                r for (r,) in trips.execute("SELECT bn_aqp(%s)", [query])
            ]
            assert client.explain(query) == [
                r for (r,) in trips.execute("SELECT bn_explain(%s)", [query])
            ]


def test_bn_models(trips):
    stored = trips.execute("SELECT sum(length(data)) FROM bayes.tensors").fetchone()[0]
    found = trips.execute("SELECT relation::text, version, rows, bytes, columns FROM bn_models")
    assert found.fetchall() == [("trips", 1, 120, stored, ["mode", "stops", "fare", "day", "user"])]


def test_bn_explain(trips):
    def explain(query):
        return "\n".join(line for (line,) in trips.execute("SELECT bn_explain(%s)", [query]))

    text = explain("SELECT mode, sum(fare) FROM trips WHERE stops > 2 GROUP BY mode")
    assert text.startswith("Source: model")
    for part in ("Model: trips", 'observe "stops" > 2', "einsum(", "-> mode')", " cells"):
        assert part in text
    assert explain("SELECT count(*) FROM trips WHERE random() < 1").splitlines()[:2] == [
        "Source: exact",
        "Reason: random is volatile or user-defined, so only the server can run it",
    ]


def test_a_model_is_read_and_not_the_table(own_trips, dsn):
    def scans():
        query = "SELECT pg_stat_get_xact_numscans('trips'::regclass)"
        return own_trips.execute(query).fetchone()[0]

    with own_trips.transaction():
        before = scans()
        aqp(own_trips, "SELECT lower(mode), count(*) FROM trips GROUP BY 1 ORDER BY 2")
        own_trips.execute("SELECT bn_count('trips', 'stops + 1 > 2')")
        assert scans() == before
        aqp(own_trips, "SELECT count(*) FROM trips WHERE random() < 2")
        assert scans() == before + 1


def test_a_warm_connection_follows_training_and_dropping(own_trips, dsn):
    own_trips.execute("DELETE FROM trips WHERE mode = 'bus'")
    train(dsn, "trips")
    assert_exact_from_model(own_trips, "SELECT count(*) FROM trips")
    with pg_bayes.connect(dsn) as client:
        client.drop("trips")
    assert aqp(own_trips, "SELECT count(*) FROM trips")[0]["_source"] == "exact"


@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE trips",
        "ALTER TABLE trips ALTER stops TYPE int USING stops * 2",
        "ALTER TABLE trips DROP stops, ADD stops int",
        'ALTER TABLE trips RENAME stops TO x; ALTER TABLE trips RENAME "user" TO stops',
        "CREATE TABLE more () INHERITS (trips); INSERT INTO more (stops) VALUES (1000)",
        "DROP TABLE trips; CREATE TABLE trips AS SELECT 1 AS stops",
        "CREATE TEMP TABLE trips AS SELECT 1 AS stops",
        "CREATE SCHEMA s; CREATE TABLE s.trips AS SELECT 1 AS stops; SET search_path = s, public",
        "CREATE AGGREGATE sum(int) (sfunc = int4larger, stype = int);"
        " SET search_path = public, pg_catalog",
    ],
)
def test_a_model_never_passes_for_another_table(own_trips, change):
    own_trips.execute(change)
    rows = aqp(own_trips, "SELECT sum(stops) FROM trips")
    assert values(rows) == truth(own_trips, "SELECT sum(stops) FROM trips") != [[240]]


def test_dropping_a_table_drops_its_model(own_trips):
    own_trips.execute("DROP TABLE trips")
    assert own_trips.execute("SELECT count(*) FROM bayes.stored_tensors").fetchone() == (0,)


def test_an_enums_labels_may_be_swapped(db, dsn):
    db.execute("CREATE TYPE side AS ENUM ('l', 'r'); CREATE TABLE t AS SELECT 'l'::side AS s")
    train(dsn, "t")
    assert_exact_from_model(db, "SELECT count(*) FROM t WHERE s = 'l'")
    db.execute("ALTER TYPE side RENAME VALUE 'l' TO 'x'; ALTER TYPE side RENAME VALUE 'r' TO 'l'")
    db.execute("ALTER TYPE side RENAME VALUE 'x' TO 'r'")
    assert values(aqp(db, "SELECT count(*) FROM t WHERE s = 'l'")) == [[0]]


def test_sums_past_a_floats_digits_are_never_wrong(db, dsn):
    db.execute(
        """
        CREATE TABLE t (b bigint, n numeric);
        INSERT INTO t VALUES (9007199254740993, 1e20), (2, 0.5), (9007199254740992, -1e20)
        """
    )
    train(dsn, "t")
    for outputs in (
        "sum(b)",
        "sum(n)",
        "avg(n)",
        "sum(b - 9007199254740992)",
        "max(b)",
        "variance(b)",
    ):
        assert values(aqp(db, f"SELECT {outputs} FROM t")) == truth(db, f"SELECT {outputs} FROM t")
    assert_exact_from_model(db, "SELECT count(*) FROM t WHERE b = 9007199254740993")


def test_a_collation_decides_order_and_equality(db, dsn):
    db.execute(
        """
        CREATE COLLATION caseless
            (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE t (a text COLLATE caseless, b text COLLATE "en-x-icu");
        INSERT INTO t VALUES ('x', 'a'), ('X', 'B'), ('y', 'c')
        """
    )
    train(dsn, "t")
    for query in (
        "SELECT count(*), count(DISTINCT a), max(b) FROM t WHERE a = 'x'",
        "SELECT count(*) FROM t WHERE b < 'b'",
        "SELECT count(*) FROM t GROUP BY a ORDER BY 1",
        "SELECT b, count(*) FROM t GROUP BY b ORDER BY b",
    ):
        assert_exact_from_model(db, query, ordered=True)


@pytest.mark.parametrize("condition", ["true", "random() < 2"])
def test_bn_rows_gives_every_type_its_value(trips, condition):
    outputs = "stops > 9, 'e'::char(3), decode('00ff', 'hex'), interval '1 day', count(*)"
    query = f"SELECT {outputs} FROM trips WHERE stops = 1 AND {condition} GROUP BY 1"
    listed = "b boolean, c text, y bytea, i interval, n float8"
    found = trips.execute(f"SELECT * FROM bn_rows(%s) AS t({listed})", [query])
    assert found.fetchall() == [(False, "e  ", b"\x00\xff", timedelta(1), 24.0)]


def test_bn_rows_gives_arrays(trips):
    query = """SELECT ARRAY['a,"b"}', NULL, 'NULL', ''], ARRAY[true, false], '{}'::int[]"""
    found = trips.execute("SELECT * FROM bn_rows(%s) AS t(a text[], b bool[], c int[])", [query])
    assert found.fetchall() == [(['a,"b"}', None, "NULL", ""], [True, False], [])]


def test_scalar_functions_take_a_view(trips):
    trips.execute(
        "CREATE TEMP VIEW buses AS SELECT fare * 2 AS twice FROM trips WHERE mode = 'bus'"
    )
    found = trips.execute("SELECT bn_count('buses'), bn_sum('buses', 'twice', 'twice > 5')")
    assert found.fetchall() == [(40, 75.0)]


@pytest.mark.parametrize(("encoding", "letter"), [("LATIN1", "é"), ("EUC_JP", "表")])
def test_a_database_in_another_encoding(db, dsn, encoding, letter):
    name = f"encoded_{encoding.lower()}"
    db.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    dsn = make_conninfo(dsn, dbname=name, client_encoding="UTF8")
    with psycopg.connect(dsn, autocommit=True) as other:
        other.execute("CREATE EXTENSION pg_bayes CASCADE")
        other.execute(f"CREATE TABLE t{letter} ({letter}) AS VALUES ($${letter}\\'$$), ('z')")
        train(dsn, f"t{letter}")
        query = f"""SELECT {letter}, count(*) AS "N{letter}" FROM T{letter} -- {letter}
            WHERE {letter} LIKE '{letter}%' GROUP BY 1 HAVING {letter} = $${letter}\\'$$"""
        (row,) = aqp(other, query, 0, False)
        assert list(row.items())[:2] == [(letter, f"{letter}\\'"), (f"N{letter}", 1)]
