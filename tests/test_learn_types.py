"""Every supported type keeps PostgreSQL's own texts, order and counts."""

import pytest
from learning import check_spans, learned_from, model_counts, network_of, true_counts

from pg_bayes.client.database import ClientDatabase
from pg_bayes.learn import survey
from pg_bayes.learn.reading import segments, spool
from pg_bayes.model.column import ORDERED, Kind
from pg_bayes.store.catalog import describe_table
from pg_bayes.store.database import array

FLOATS = ["NaN", "-NaN", "Infinity", "-Infinity", "0", "-0", "0.1", "-2.5", "1e-40", "3e38"]
DAYS = ["infinity", "-infinity", "4713-01-01 BC", "0001-12-31 BC", "0001-01-01", "2024-02-29"]
MOMENTS = [*DAYS, "1999-12-31 23:59:59.999999", "294276-12-31 23:59:59.999999"]
TEXTS = ["", " ", "a", "a ", "A", "é", "日本", "NULL", '"{,}\\', "x\ny"]
TEXTS += ["\x01", "\x01s", "\x01n", "\x01\x01e"]
AWKWARD = {
    "smallint": ["-32768", "0", "32767"],
    "integer": ["-2147483648", "-1", "2147483647"],
    "bigint": [str(n) for n in (-(2**63), 0, 2**53, 2**53 + 1, 2**63 - 1)],
    "real": FLOATS,
    "double precision": [*FLOATS, "5e-324", "1.7976931348623157e308", "0.30000000000000004"],
    "numeric": [
        *["NaN", "Infinity", "-Infinity", "0", "0.0", "1", "1.0", "1.00", "1.001", "10", "9.5"],
        *[
            "-1",
            "-1.0",
            "-1.01",
            "-10",
            "-9.5",
            "1e400",
            "-1e400",
            "1e-400",
            str(10**30 + 1),
            "1e30",
        ],
    ],
    "numeric(18,4)": ["NaN", "0", "-0.0001", "99999999999999.9999", "-12.5"],
    "numeric(5,0)": ["0", "100", "-7"],
    "numeric(3,-2)": ["0", "1200", "-700"],
    "date": [*DAYS, "5874897-12-31"],
    "timestamp": MOMENTS,
    "timestamptz": [*MOMENTS, "2024-06-01 12:00+05:45"],
    "boolean": ["true", "false"],
    "text": [*TEXTS, "long " * 2000],
    "varchar(9)": TEXTS,
    "char(6)": TEXTS,
    "text COLLATE caseless": TEXTS,
    "uuid": ["00000000-0000-0000-0000-000000000000", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"],
    '"Odd schema".mood': ["sad", "so so", ""],
    "nested": ["1.5", "22.25"],
    "feeling": ["sad"],
}
TYPES = """
CREATE SCHEMA "Odd schema";
CREATE TYPE "Odd schema".mood AS ENUM ('so so', '', 'sad');
CREATE DOMAIN feeling AS "Odd schema".mood;
CREATE DOMAIN price AS numeric(6,2) CHECK (VALUE > 0);
CREATE DOMAIN nested AS price;
"""
CASELESS = (
    "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
)

# Each has many values, a frequent one, NULLs, and whatever is special to its type.
CROWDED = {
    "bigint": ("(random() * 1e12)::int8 + 2^60::int8", ["7"]),
    "double precision": ("exp(random() * 9) - 50", ["0", "-0", "NaN", "Infinity", "-Infinity"]),
    "numeric": ("round((random() * 200 - 100)::numeric, 2 + n % 2)", ["777", "NaN", "-Infinity"]),
    "numeric(9,3)": ("random() * 5000", ["2.5", "NaN"]),
    "timestamptz": ("timestamptz '2020-01-01' + random() * interval '90 days'", ["infinity"]),
    "date": ("date '0100-01-01' - (random() * 80000)::int", ["-infinity"]),
}


def fill(db, declared, texts):
    cast = declared.partition(" COLLATE")[0]
    db.execute(
        f"INSERT INTO t SELECT v::{cast} FROM unnest(%s::text[]) WITH ORDINALITY AS u (v, n), "
        "generate_series(0, n %% 3)",
        [array([*texts, None])],
    )


@pytest.mark.parametrize("declared", AWKWARD)
def test_awkward_values_are_held_exactly(db, declared):
    db.execute(CASELESS if "caseless" in declared else TYPES)
    db.execute(f"CREATE TABLE t (x {declared})")
    fill(db, declared, AWKWARD[declared])
    network = network_of(db)
    (column,) = network.columns
    assert column.spans is None
    assert len(set(column.values)) == len(column.values)
    assert model_counts(network, "x") == true_counts(db, "x")
    if column.kind in ORDERED:
        (in_order,) = db.execute(
            f"SELECT array_agg(v ORDER BY v::{declared}, n) "
            "FROM unnest(%s::text[]) WITH ORDINALITY AS u (v, n)",
            [column.values],
        ).fetchone()
        assert column.values == in_order


@pytest.fixture(params=["in memory", "spooled", "streamed"])
def memory(request, monkeypatch):
    """With so little memory, censuses overflow and the rows are read twice: from a file or anew."""
    if request.param == "streamed":
        monkeypatch.setattr(spool, "MAX_BYTES", 1000)
    if request.param != "in memory":
        monkeypatch.setattr(segments, "CHUNK_PAGES", 8)
        monkeypatch.setattr(survey, "SAMPLE_ROWS", 4000)
        monkeypatch.setattr(survey, "CENSUS_MEMORY", 2**20)
    return request.param


@pytest.mark.parametrize("declared", CROWDED)
def test_spans_are_true_to_the_table(db, declared, memory):
    crowd, special = CROWDED[declared]
    db.execute(f"SELECT setseed(0); CREATE TABLE t (x {declared})")
    fill(db, declared, special + special[:1] * 2000)
    db.execute(f"INSERT INTO t SELECT {crowd} FROM generate_series(1, 20000) AS n")
    network = network_of(db, max_size=12_000)
    (column,) = network.columns
    spans, counts = column.spans, model_counts(network, "x")
    assert len(spans.states) > 3
    assert sum(counts.values()) == network.rows == sum(true_counts(db, "x").values())

    wide = {column.values[state] for state in spans.states}
    exact = {value: rows for value, rows in counts.items() if value[0] not in wide}
    assert exact.items() <= true_counts(db, "x").items()
    assert len(exact) >= 1 + len(set(special) - {"0", "-0"})
    distincts = check_spans(db, declared, column, counts)
    if memory == "in memory":
        assert spans.distinct.tolist() == distincts
    assert spans.distinct.sum() == pytest.approx(len(true_counts(db, "x")), rel=0.4)


def test_time_spans_end_with_their_days(db, memory):
    db.execute(
        "CREATE TABLE t AS SELECT timestamp '2020-01-01' + (n + sin(n)) * interval '131 s' AS x "
        "FROM generate_series(1, 20000) AS n"
    )
    (column,) = network_of(db, max_size=12_000).columns
    first_days = [column.values[state][:10] for state in column.spans.states]
    assert first_days == [high[:10] for high in column.spans.highs]


def test_rare_and_long_texts_share_one_span(db, memory):
    db.execute(
        "CREATE TABLE t AS SELECT CASE WHEN n % 3 = 0 THEN 'common ' || n % 4 "
        "WHEN n % 1000 = 1 THEN repeat('long', 5000) WHEN n % 10 > 0 THEN md5(n::text) END AS x "
        "FROM generate_series(1, 20000) AS n"
    )
    network = network_of(db, max_size=20_000)
    (column,) = network.columns
    counts, truth = model_counts(network, "x"), true_counts(db, "x")
    named = [(None,), *[(f"common {n}",) for n in range(4)]]
    assert [counts[value] for value in named] == [truth[value] for value in named]
    assert len(counts) == len(named) + 1
    assert sum(counts.values()) == 20000
    assert column.spans.distinct[0] == pytest.approx(len(truth), rel=0.3)


def test_a_value_that_the_sample_misses_still_has_its_state(db, memory):
    db.execute(
        "CREATE TABLE t AS SELECT sin(n), CASE WHEN n % 500 = 0 THEN n::text ELSE 'usual' END AS x "
        "FROM generate_series(1, 20000) AS n"
    )
    network = network_of(db, max_size=3000)
    assert network.columns[0].spans
    assert not network.columns[1].spans
    assert model_counts(network, "x") == true_counts(db, "x")


def test_unsupported_columns_are_named(db):
    db.execute("CREATE TABLE t AS SELECT 1 AS a, '{}'::json AS j, array[1] AS list")
    learned = learned_from(db)
    assert learned.network.names == ["a"]
    assert learned.left_out == {
        "j": "type json is not supported",
        "list": "type integer[] is not supported",
    }


def test_the_catalog_is_read_safely_under_a_hostile_search_path(db):
    db.execute(TYPES)
    db.execute("""
        CREATE TABLE "Odd schema"."T" (z int, a nested, b char(3) COLLATE "C", c feeling, d point);
        ALTER TABLE "Odd schema"."T" DROP z;
        CREATE FUNCTION trap(oid, oid) RETURNS boolean LANGUAGE sql AS 'SELECT 1 / 0 > 0';
        CREATE OPERATOR = (FUNCTION = trap, LEFTARG = oid, RIGHTARG = oid);
        CREATE FUNCTION format(text, regnamespace, name) RETURNS text LANGUAGE sql AS 'SELECT NULL';
    """)
    (oid,) = db.execute("""SELECT '"Odd schema"."T"'::regclass::oid""").fetchone()
    db.execute("SET search_path = public, pg_catalog")
    table = describe_table(ClientDatabase(db), oid)
    assert (table.sql, table.relkind) == ('"Odd schema"."T"', "r")
    assert [(a.name, a.base_type, a.collation, a.kind) for a in table.attributes] == [
        ("a", 'pg_catalog."numeric"', None, Kind.NUMERIC),
        ("b", "pg_catalog.bpchar", 'pg_catalog."C"', Kind.TEXT),
        ("c", '"Odd schema".mood', None, Kind.ENUM),
        ("d", "pg_catalog.point", None, None),
    ]
