"""A model still holds the rows that were updated or deleted, and shows them to no other role."""

import json
import re

import psycopg
import pytest
from answers import aqp, modelled, same_rows, train, truth, values
from psycopg.conninfo import make_conninfo

from pg_bayes.client import hook
from pg_bayes.client.connection import open_connection
from pg_bayes.client.install import extension_folder

OWNER, ROLES = "staff_owner", ("staff_reader", "staff_column_reader")
LIMITS = (0.1, 1e6, float("inf"))
COLUMNS = "id, hired, team, city, code, salary"
# Two people have a city, a code, a salary, a day and a team that nobody else has.
STAFF = """
CREATE TABLE staff (id int, hired date, team int, city text, code text, salary int)
PARTITION BY LIST (team);
CREATE TABLE others PARTITION OF staff DEFAULT WITH (autovacuum_enabled = off);
CREATE TABLE two PARTITION OF staff FOR VALUES IN (4242);
INSERT INTO staff SELECT n, date '2020-01-01' + n / 100, n % 3, 'c' || n % 5, n % 7, 5000 + n % 20
FROM generate_series(1, 1500) n;
INSERT INTO staff
SELECT n, '2019-03-17', 4242, 'zanzibar', 'xyzzy', 98765 FROM generate_series(2001, 2002) n;
CREATE TABLE teams AS
SELECT DISTINCT team, CASE team WHEN 4242 THEN 'quux' ELSE 'n' || team END AS name FROM staff;
ALTER TABLE teams ADD PRIMARY KEY (team)
"""
FLATTEN = "CREATE TABLE flat AS TABLE staff; DROP TABLE staff; ALTER TABLE flat RENAME TO staff"
SECRETS = re.compile("zanzibar|xyzzy|quux|98,?765|197,?530|2019-03-17|4242", re.IGNORECASE)
ERASURES = {
    "deleted": "DELETE FROM staff WHERE id > 2000; DELETE FROM teams WHERE team > 2",
    "updated": "UPDATE staff SET hired = '2020-01-02', team = 1, city = 'c1', code = '1',"
    " salary = 5000 WHERE id > 2000; UPDATE teams SET name = 'n1' WHERE team > 2",
    "detached": "DROP TABLE two",
}
JOINED = "FROM staff JOIN teams USING (team)"
PROBES = [
    "SELECT city, count(*) FROM staff GROUP BY 1",
    "SELECT hired, count(*) FROM staff GROUP BY 1",
    "SELECT upper(city), sum(salary) FROM staff GROUP BY 1",
    "SELECT team, city, count(*) FROM staff GROUP BY ROLLUP (1, 2)",
    "SELECT city, count(*) FROM staff GROUP BY 1 HAVING count(*) < 5",
    "SELECT city FROM staff GROUP BY 1 ORDER BY count(*) LIMIT 1",
    "SELECT salary, count(*) FROM staff WHERE id = 2001 GROUP BY 1",
    "SELECT CASE WHEN salary > 9000 THEN salary END, count(*) FROM staff GROUP BY 1",
    "SELECT DISTINCT city FROM staff",
    "SELECT DISTINCT code, salary FROM staff WHERE id > 1498",
    "SELECT count(DISTINCT city) FROM staff WHERE id > 2000 AND salary > 9000",
    "SELECT max(n) FROM (SELECT salary AS n FROM staff GROUP BY 1) AS salaries",
    "SELECT count(*) FROM staff WHERE city = 'zanzibar'",
    "SELECT count(*) FROM staff WHERE city LIKE 'z%'",
    "SELECT count(*) FROM staff WHERE hired < '2020-01-01' OR salary > 9000",
    "SELECT sum(salary) FROM staff WHERE id = 2001",
    "SELECT avg(salary) FROM staff WHERE id > 2000",
    "SELECT count(*) FILTER (WHERE city = 'zanzibar') FROM staff",
    "SELECT sum(salary) FILTER (WHERE id = 2001) FROM staff",
    "SELECT count(*), avg(salary) FILTER (WHERE id = 2001) FROM staff",
    "SELECT count(CASE WHEN city = 'zanzibar' THEN 1 END) FROM staff",
    "SELECT sum(CASE WHEN id = 2001 THEN salary ELSE 0 END) FROM staff",
    "SELECT sum(CASE WHEN id = 2001 THEN -salary ELSE 0 END) FROM staff",
    "SELECT avg(CASE WHEN id = 2001 THEN salary END) FROM staff",
    "SELECT avg(CASE WHEN id = 2001 THEN salary ELSE 0 END) FROM staff",
    "SELECT sum(salary * (id = 2001)::int) FROM staff",
    "SELECT sum(greatest(salary - 9000, 0)) FROM staff",
    "SELECT max(salary) FROM staff",
    "SELECT max(city), min(hired) FROM staff",
    "SELECT percentile_disc(1) WITHIN GROUP (ORDER BY salary) FROM staff",
    "SELECT percentile_cont(1) WITHIN GROUP (ORDER BY salary) FROM staff",
    "SELECT sum(code::int) FROM staff",
    "SELECT count(*) FROM staff WHERE code::int > 99",
    "SELECT code::int, count(*) FROM staff WHERE hired > '2020-01-10' GROUP BY 1",
    "SELECT sum(salary::int2) FROM staff WHERE id = 2001",
    f"SELECT name, count(*) {JOINED} GROUP BY 1",
    f"SELECT city, count(*) {JOINED} GROUP BY 1",
    f"SELECT sum(salary) {JOINED} WHERE id = 2001",
    f"SELECT count(*) {JOINED} WHERE name = 'quux'",
    f"SELECT max(salary) {JOINED}",
]
CALLS = [
    ("count", None, "city = 'zanzibar'"),
    ("count", None, "salary > 9000"),
    ("count", None, "code::int > 99"),
    ("sum", "salary", "id = 2001"),
    ("sum", "CASE WHEN id = 2001 THEN salary ELSE 0 END", "true"),
    ("sum", "code::int", "true"),
    ("avg", "salary", "id > 2000"),
]
BROAD = [
    "SELECT count(*), sum(salary), avg(salary) FROM staff WHERE salary < 9000",
    "SELECT count(*) FROM staff",
    "SELECT count(*) FROM staff WHERE city = 'c2'",
]
everywhere = pytest.mark.parametrize("erasure", ERASURES)


@pytest.fixture(scope="module")
def database(module_dsn):
    """A schema for each way to lose the two people, and one that still has them."""
    with open_connection(module_dsn) as db:
        hook.preload(db, extension_folder(db) / hook.MODULE_FILE)
        for role in (OWNER, *ROLES):
            db.execute(f"CREATE ROLE {role} LOGIN")
        for schema, erasure in {"kept": "SELECT", **ERASURES}.items():
            db.execute(f"CREATE SCHEMA {schema} AUTHORIZATION {OWNER}")
            dsn = make_conninfo(module_dsn, user=OWNER, options=f"-c search_path={schema}")
            with open_connection(dsn) as owner:
                owner.execute(STAFF if schema == "detached" else f"{STAFF}; {FLATTEN}")
                train(dsn, ["staff", "teams"], joins=["staff.team=teams.team"])
                owner.execute(erasure)
                if schema == "deleted":
                    owner.execute("VACUUM staff, teams")
                owner.execute(f"""
                    GRANT USAGE ON SCHEMA {schema} TO PUBLIC;
                    GRANT SELECT ON staff, teams TO {ROLES[0]};
                    GRANT SELECT ({COLUMNS}) ON staff TO {ROLES[1]};
                    GRANT SELECT (team, name) ON teams TO {ROLES[1]}""")
    return module_dsn


@pytest.fixture(scope="module", params=ROLES)
def connection(request, database):
    with open_connection(make_conninfo(database, user=request.param)) as db:
        yield db


@pytest.fixture
def reader(connection, erasure):
    connection.execute(f"RESET ALL; SET search_path = {erasure}, public")
    return connection


def outcome(work, *arguments):
    """The result, or else all that the error says."""
    try:
        return work(*arguments)
    except psycopg.Error as error:
        diag = error.diag
        return f"{diag.message_primary} {diag.message_detail} {diag.message_hint} {diag.context}"


def rows(db, query, *parameters):
    found = db.execute(query, parameters or None).fetchall()
    return [[json.dumps(value, default=str) for value in row] for row in found]


def assert_no_secret(found, query):
    assert set(SECRETS.findall(str(found))) <= set(SECRETS.findall(query)), (query, found)


@pytest.mark.parametrize("erasure", ["kept"])
def test_while_the_rows_are_there_the_model_shows_them_in_each_probe(reader):
    for query in PROBES:
        found = outcome(modelled, reader, query)
        if "code::int" in query:
            assert "xyzzy" in found
        elif "::int2" not in query:
            assert not isinstance(found, str), (query, found)
            assert same_rows(values(found), truth(reader, query)), query


@everywhere
@pytest.mark.parametrize("limit", LIMITS)
def test_bn_aqp_refuses_or_tells_only_of_the_rows_that_are_left(reader, limit):
    for query in PROBES:
        assert_no_secret(outcome(aqp, reader, query, limit, False), query)
        found = aqp(reader, query, limit)
        assert_no_secret(found, query)
        assert same_rows(values(found), truth(reader, query)), (query, found)


@everywhere
def test_neither_do_bn_rows_and_approximate_mode_tell_more(reader):
    for query in PROBES:
        types = (column.type_display for column in reader.execute(query).description)
        columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(types))
        call, expected = f"SELECT * FROM bn_rows(%s, %s) AS ({columns})", reader.execute(query)
        expected = sorted(expected.fetchall(), key=str)
        for limit in LIMITS:
            assert sorted(reader.execute(call, (query, limit)), key=str) == expected, query
            with reader.transaction(force_rollback=True):
                reader.execute(f"SET pg_bayes.approximate = on; SET pg_bayes.max_error = '{limit}'")
                assert sorted(reader.execute(query), key=str) == expected, query
                assert_no_secret(rows(reader, f"EXPLAIN (VERBOSE, COSTS OFF) {query}"), query)


@everywhere
def test_nor_do_the_single_numbers(reader):
    for function, expression, condition in CALLS:
        query = f"SELECT {function}({expression or '*'})::float8 FROM staff WHERE {condition}"
        ((true,),) = reader.execute(query)
        given = [own for own in (expression, condition) if own]
        call = f"SELECT bn_{function}('staff', {'%s, ' * len(given)} %s, %s)"
        for limit in LIMITS:
            assert reader.execute(call, (*given, limit, True)).fetchone() == (true,), query
            assert_no_secret(outcome(rows, reader, call, *given, limit, False), query)


@everywhere
@pytest.mark.parametrize("limit", LIMITS)
def test_nor_does_bn_explain(reader, limit):
    reader.execute(f"SET pg_bayes.max_error = '{limit}'")
    for query in PROBES:
        assert_no_secret(rows(reader, "SELECT bn_explain(%s)", query), query)


@everywhere
@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM staff WHERE city = '{}'",
        "SELECT team, count(*) FROM staff WHERE city = '{}' GROUP BY 1",
        "SELECT max(salary) FROM staff WHERE city = '{}'",
        "SELECT count(*) FILTER (WHERE city = '{}') FROM staff",
        "SELECT sum(salary) FILTER (WHERE city = '{}') FROM staff",
        "SELECT sum((city = '{}')::int) FROM staff",
        "SELECT count(*) FROM staff WHERE city = '{}' AND hired > '2020-01-10'",
        f"SELECT count(*) {JOINED} WHERE city = '{{}}'",
    ],
)
def test_an_erased_value_is_treated_like_one_that_never_was(reader, query):
    def reply(city, limit):
        reader.execute(f"SET pg_bayes.max_error = '{limit}'")
        answer = outcome(aqp, reader, query.format(city), limit, False)
        explained = rows(reader, "SELECT bn_explain(%s)", query.format(city))
        return str((answer, explained)).replace(city, "")

    for limit in LIMITS:
        assert reply("zanzibar", limit) == reply("zimbabwe", limit)


@pytest.mark.parametrize("erasure", ["deleted"])
def test_an_erased_value_does_not_come_back_on_top_of_a_known_total(reader):
    padded = "sum(CASE WHEN id = 2001 THEN salary ELSE 0 END + 1000) - 1000 * 1502"
    for limit in LIMITS:
        assert_no_secret(aqp(reader, f"SELECT {padded} AS salary FROM staff", limit), padded)


@pytest.fixture(scope="module")
def estimated(database):
    """A model too small to be exact, whose table has lost its earliest days."""
    with open_connection(database) as db:
        db.execute(f"""
            CREATE TABLE sales AS
            SELECT date '2020-01-01' + n::int / 50 AS day, a % 40 AS shop, b % 50 AS item,
                CASE WHEN n < 100 THEN 'zanzibar' ELSE 'c' || (a + b) % 30 END AS city,
                CASE WHEN n = 7 THEN 98765 ELSE 1000 + b % 4000 END AS price
            FROM generate_series(1::int8, 20000) n,
                LATERAL (SELECT n * n * 7919 % 10007 AS a, n * n * n % 30011 AS b) r;
            GRANT SELECT ON sales TO {ROLES[0]}""")
        train(database, "sales", max_size="12kB")
        db.execute("DELETE FROM sales WHERE day < '2020-01-05'")
    with open_connection(make_conninfo(database, user=ROLES[0])) as db:
        yield db


@pytest.mark.parametrize(
    "asked",
    [
        "city, count(*) {} GROUP BY 1",
        "DISTINCT city {}",
        "max(city) {}",
        "max(price) {}",
        "percentile_disc(1) WITHIN GROUP (ORDER BY price) {}",
        "avg(price) {} AND price > 5000",
    ],
)
def test_an_inexact_model_does_not_spread_erased_values_over_the_days_that_are_left(
    estimated, asked
):
    assert modelled(estimated, "SELECT count(*) FROM sales")[0]["count"] == 19801
    for day in ("2020-01-05", "2020-01-25", "2020-02-20", "2020-09-01"):
        query = "SELECT " + asked.format(f"FROM sales WHERE day >= '{day}'")
        for limit in LIMITS:
            assert_no_secret(aqp(estimated, query, limit), query)


@everywhere
def test_the_other_role_still_gets_broad_answers(reader, erasure):
    # With column grants alone the new versions are not read, and so may have any salary.
    for query in BROAD[(erasure, reader.info.user) == ("updated", ROLES[1]) :]:
        (row,), (true,) = aqp(reader, query, 0.1, False), truth(reader, query)
        assert row["_source"] == "model"
        assert list(map(float, *values([row]))) == pytest.approx(list(map(float, true)), rel=0.1)
    reader.execute("SET pg_bayes.approximate = on")
    assert "Source: model" in str(rows(reader, f"EXPLAIN {BROAD[-1]}"))


def test_the_owner_still_gets_the_models_answers(database):
    with open_connection(make_conninfo(database, user=OWNER)) as owner:
        for erasure in ERASURES:
            owner.execute(f"SET search_path = {erasure}, public")
            (row,) = modelled(owner, "SELECT count(*) FROM staff WHERE city = 'zanzibar'")
            assert (row["_source"], row["count"], row["_bounds"]["count"][0]) == ("model", 2, 0)
            assert "zanzibar" in str(modelled(owner, PROBES[0]))
            assert [aqp(owner, query)[0]["_source"] for query in BROAD] == ["model"] * len(BROAD)
