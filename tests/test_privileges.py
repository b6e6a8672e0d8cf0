"""A model tells a role nothing that it could not SELECT."""

import itertools

import psycopg
import pytest
from answers import aqp, train
from psycopg import errors
from psycopg.conninfo import make_conninfo

import pg_bayes

_roles = itertools.count()

QUERY = "SELECT sum(salary) FROM hr.staff WHERE team = 'a'"
CALLS = {
    "bn_aqp": f"SELECT bn_aqp($${QUERY}$$)",
    "bn_aqp, parsed": f"SELECT bn_aqp($${QUERY} OR salary < 0$$)",
    "bn_aqp, no fallback": f"SELECT bn_aqp($${QUERY}$$, 'infinity', false)",
    "bn_rows": f"SELECT * FROM bn_rows($${QUERY}$$) AS t(total bigint)",
    "bn_count": "SELECT bn_count({oid}, 'salary > 7000')",
    "bn_count, parsed": "SELECT bn_count({oid}, 'salary + 1 > 7000')",
    "bn_sum": "SELECT bn_sum({oid}, 'salary')",
    "bn_avg": "SELECT bn_avg({oid}, 'salary * 2')",
    "bn_explain": f"SELECT bn_explain($${QUERY}$$)",
}
STORED = ("bn_models", "bayes.models", "bayes.tensors", "bayes.exports()")


class Staff:
    """A trained table that `owner` owns, and a `reader` with every grant on it."""

    def __init__(self, db, dsn):
        self.db, self.dsn = db, dsn
        number = next(_roles)
        self.owner, self.reader = f"owner{number}", f"reader{number}"
        self.run(
            """
            CREATE ROLE {owner} LOGIN; CREATE ROLE {reader} LOGIN;
            CREATE SCHEMA hr AUTHORIZATION {owner};
            CREATE TABLE hr.staff AS
                SELECT chr(97 + n % 2) AS team, 7000 + n AS salary FROM generate_series(1, 6) n;
            ALTER TABLE hr.staff OWNER TO {owner};
            GRANT USAGE ON SCHEMA hr TO {reader}; GRANT SELECT ON hr.staff TO {reader};
            """
        )
        self.oid = db.execute("SELECT 'hr.staff'::regclass::oid").fetchone()[0]
        train(self.dsn_of(self.owner), "hr.staff")

    def run(self, sql):
        self.db.execute(sql.format(owner=self.owner, reader=self.reader).encode())

    def dsn_of(self, role):
        return make_conninfo(self.dsn, user=role)

    def warm(self, connection):
        for call in CALLS.values():
            assert connection.execute(call.format(oid=self.oid)).fetchall()
        assert aqp(connection, QUERY)[0]["_source"] == "model"

    def assert_shut_out(self, connection):
        for name, call in CALLS.items():
            with pytest.raises(errors.InsufficientPrivilege) as raised:
                connection.execute(call.format(oid=self.oid))
            assert raised.value.diag.message_hint, name
        self.assert_sees_no_model(connection)

    def assert_sees_no_model(self, connection):
        for relation in STORED:
            assert connection.execute(f"SELECT * FROM {relation}").fetchall() == []


@pytest.fixture
def staff(db, dsn):
    return Staff(db, dsn)


@pytest.fixture
def reader(staff):
    """The reader's own connection, with the model already in its backend."""
    with psycopg.connect(staff.dsn_of(staff.reader), autocommit=True) as connection:
        staff.warm(connection)
        yield connection


REVOCATIONS = {
    "table": "REVOKE SELECT ON hr.staff FROM {reader}",
    "column": "REVOKE SELECT ON hr.staff FROM {reader};"
    " GRANT SELECT (team) ON hr.staff TO {reader}",
    "schema": "REVOKE USAGE ON SCHEMA hr FROM {reader}",
}


def test_a_reader_sees_that_there_is_a_model_and_its_owner_the_bytes(staff, reader):
    seen = [name for name in STORED if reader.execute(f"SELECT * FROM {name}").fetchall()]
    assert seen == ["bn_models", "bayes.models"]
    staff.run("SET ROLE {owner}")
    assert all(staff.db.execute(f"SELECT * FROM {name}").fetchall() for name in STORED)


@pytest.mark.parametrize("grant", REVOCATIONS)
def test_a_missing_grant(staff, grant):
    staff.run(REVOCATIONS[grant])
    with psycopg.connect(staff.dsn_of(staff.reader), autocommit=True) as connection:
        staff.assert_shut_out(connection)
    with pg_bayes.connect(staff.dsn_of(staff.reader)) as client:
        assert client.models() == []
        for call in (lambda: client.query(QUERY), lambda: client.sum("hr.staff", "salary")):
            with pytest.raises(pg_bayes.Error) as raised:
                call()
            assert raised.value.sqlstate == "42501"


@pytest.mark.parametrize("grant", REVOCATIONS)
def test_a_revoked_grant(staff, reader, grant):
    staff.run(REVOCATIONS[grant])
    staff.assert_shut_out(reader)


@pytest.mark.parametrize("grant", REVOCATIONS)
def test_set_role_on_a_warm_connection(staff, grant):
    staff.run(REVOCATIONS[grant])
    staff.warm(staff.db)
    staff.run("SET ROLE {reader}")
    staff.assert_shut_out(staff.db)
    staff.run("RESET ROLE")
    staff.warm(staff.db)


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_grant_revoked_during_a_transaction_counts_as_it_does_for_select(staff, reader, level):
    reader.execute(f"BEGIN ISOLATION LEVEL {level}")
    staff.warm(reader)
    staff.run(REVOCATIONS["table"])
    reader.execute("SELECT FROM pg_am")  # a new lock makes the backend take in catalog changes
    with pytest.raises(errors.InsufficientPrivilege):
        reader.execute(CALLS["bn_sum"].format(oid=staff.oid))


def test_a_revocation_in_the_callers_own_transaction(staff):
    with staff.db.transaction():
        staff.run("SET ROLE {reader}")
        staff.warm(staff.db)
        staff.run("RESET ROLE; " + REVOCATIONS["table"] + "; SET ROLE {reader}")
        with pytest.raises(errors.InsufficientPrivilege), staff.db.transaction():
            staff.db.execute(CALLS["bn_sum"].format(oid=staff.oid))


def test_a_role_with_some_columns_gets_answers_about_those_alone(staff, reader):
    staff.run(REVOCATIONS["column"])
    query = "SELECT count(*) FROM hr.staff WHERE team = 'a'"
    assert [(row["count"], row["_source"]) for row in aqp(reader, query)] == [(3, "model")]
    lines = [line for (line,) in reader.execute("SELECT bn_explain(%s)", [query])]
    assert lines[0] == "Source: model"
    assert not any("salary" in line or "cells" in line for line in lines)
    with pytest.raises(errors.InsufficientPrivilege):
        aqp(reader, "SELECT count(*) FROM (SELECT * FROM hr.staff) AS everything")


def test_a_grant_does_not_follow_a_name_to_another_column(staff, reader):
    staff.run(
        REVOCATIONS["column"] + "; ALTER TABLE hr.staff RENAME salary TO pay;"
        " ALTER TABLE hr.staff ADD salary int; GRANT SELECT (salary) ON hr.staff TO {reader}"
    )
    assert aqp(reader, QUERY) == [{"sum": None, "_bounds": None, "_source": "exact"}]
    staff.assert_sees_no_model(reader)


def test_row_level_security(staff, reader):
    staff.run(
        "ALTER TABLE hr.staff ENABLE ROW LEVEL SECURITY;"
        " CREATE POLICY low ON hr.staff USING (salary < 7003)"
    )
    assert aqp(reader, QUERY) == [{"sum": 7002, "_bounds": None, "_source": "exact"}]
    assert reader.execute(CALLS["bn_rows"]).fetchall() == [(7002,)]
    explained = [line for (line,) in reader.execute(CALLS["bn_explain"])]
    assert explained[0] == "Source: exact"
    assert not any("rows" in line for line in explained)
    with pytest.raises(errors.InsufficientPrivilege):
        reader.execute(CALLS["bn_aqp, no fallback"])
    total = "SELECT bn_sum('hr.staff', 'salary', NULL, 'infinity', %s)"
    assert reader.execute(total, [True]).fetchone() == (14003,)
    with pytest.raises(errors.InsufficientPrivilege):
        reader.execute(total, [False])
    staff.assert_sees_no_model(reader)


def test_an_owner_whom_a_policy_binds_cannot_train_on_part_of_the_rows(staff):
    staff.run("ALTER TABLE hr.staff ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    with pytest.raises(pg_bayes.Error, match="row-level security") as raised:
        train(staff.dsn_of(staff.owner), "hr.staff")
    assert raised.value.sqlstate == "42501"


def test_a_view_gives_what_it_shows_and_no_more(staff, reader):
    staff.run("CREATE VIEW hr.low AS SELECT * FROM hr.staff WHERE salary < 7003")
    with pytest.raises(errors.InsufficientPrivilege):
        aqp(reader, "SELECT count(*) FROM hr.low")
    staff.run("GRANT SELECT ON hr.low TO {reader}; " + REVOCATIONS["table"])
    assert aqp(reader, "SELECT count(*) FROM hr.low") == [
        {"count": 2, "_bounds": None, "_source": "exact"}
    ]


def test_a_search_path_cannot_stand_in_for_the_checks(staff, reader):
    staff.run("CREATE SCHEMA mine AUTHORIZATION {reader}; " + REVOCATIONS["table"])
    reader.execute(
        """
        CREATE FUNCTION mine.has_column_privilege(oid, smallint, text) RETURNS bool RETURN true;
        CREATE FUNCTION mine.has_any_column_privilege(oid, text) RETURNS bool RETURN true;
        CREATE FUNCTION mine.has_table_privilege(oid, text) RETURNS bool RETURN true;
        CREATE FUNCTION mine.pg_current_snapshot() RETURNS text RETURN 'always the same';
        SET search_path = mine, pg_catalog, public;
        """
    )
    staff.assert_shut_out(reader)


def test_the_loader_gives_nothing_to_its_caller(staff, reader):
    staff.run(REVOCATIONS["table"])
    call = "SELECT bayes.load(%(t)s, (bayes.registration(%(t)s)).training::text)::text"
    assert reader.execute(call.replace("%(t)s", str(staff.oid))).fetchall() == [("",)]
    staff.assert_shut_out(reader)


def test_only_the_owner_trains_or_drops(staff, reader):
    with pg_bayes.connect(staff.dsn_of(staff.reader)) as client:
        for call in (client.train, client.drop):
            with pytest.raises(pg_bayes.Error, match="must be owner"):
                call("hr.staff")
    assert reader.execute("DELETE FROM bayes.models").rowcount == 0
    for write in (
        "UPDATE bayes.models SET rows = 0",
        "DELETE FROM bayes.tensors",
        "INSERT INTO bayes.tensors VALUES ('hr.staff', 'more', '')",
        "INSERT INTO bayes.models SELECT * FROM bayes.models",
    ):
        with pytest.raises(errors.InsufficientPrivilege):
            reader.execute(write)
    staff.warm(reader)
    with pg_bayes.connect(staff.dsn_of(staff.owner)) as client:
        assert client.train("hr.staff").model.version == 2
        client.drop("hr.staff")
    staff.assert_sees_no_model(staff.db)
