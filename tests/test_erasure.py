"""Stored bytes are their table's owner's, and what is erased from a table leaves them."""

import base64
import itertools
import json
import re
import subprocess

import pytest
from answers import aqp, train
from commands import fail, succeed
from databases import empty_database, programs
from psycopg import errors
from psycopg.conninfo import make_conninfo

import pg_bayes
from pg_bayes.client import client_only, scripts
from pg_bayes.client.connection import fetch_value, open_connection
from pg_bayes.errors import Error, Forbidden, InvalidInput, Unanswerable
from pg_bayes.model.format import load

OWNER, READER, BYPASSER = "hr_owner", "hr_reader", "hr_bypasser"
PEOPLE = """
CREATE TABLE people AS
SELECT n AS id, 'person' || n || '@example.com' AS email, 'ssn-' || 1000 + n AS ssn,
    7000 + n AS salary, n % 3 AS team, 'never modelled' AS note
FROM generate_series(1, 30) AS n
"""
MODELLED = ["id", "email", "ssn", "salary", "team"]
BYTES = ("tensors", "previous", "links", "samples", "runs", "program_tensors")
TEAMS = "SELECT team, sum(salary) FROM people GROUP BY team ORDER BY team"


@pytest.fixture(scope="module", autouse=True)
def _roles(cluster):
    with open_connection(cluster.dsn) as connection:
        connection.execute(f"CREATE ROLE {OWNER} LOGIN; CREATE ROLE {READER} LOGIN")
        connection.execute(f"CREATE ROLE {BYPASSER} LOGIN BYPASSRLS")


def as_role(dsn, role):
    return make_conninfo(dsn, user=role)


def populate(dsn):
    """A table with a present and a previous model, a failure that quotes it, and a program."""
    with open_connection(dsn) as root:
        root.execute(f"GRANT CREATE ON SCHEMA public TO {OWNER}")
    client = pg_bayes.connect(as_role(dsn, OWNER))
    client.connection.execute(PEOPLE)
    for _ in range(2):
        client.train("people", columns=MODELLED, max_size="100kB")
    client.connection.execute("""
        SELECT bayes.begin_run('people', 'train', 'requested');
        SELECT bayes.end_run('people', 'train', 'requested', 'person7@example.com has ssn-1007')""")
    client.store("coin", pg_bayes.compile("flip 0.25"))
    return client


@pytest.fixture
def owner(dsn):
    with populate(dsn) as client:
        yield client


@pytest.fixture(params=["extension", "client-only"])
def either(request, cluster):
    """A superuser's connection string for a populated database, of each kind of install."""
    with empty_database(cluster.dsn) as dsn:
        with open_connection(dsn) as root:
            if request.param == "extension":
                root.execute("CREATE EXTENSION pg_bayes CASCADE")
            else:
                client_only.install(root)
        populate(dsn).close()
        yield dsn


def spelled(parts):
    """All the values in a model, which stores them compressed."""
    return " ".join(value for column in load(parts).columns for value in column.values)


def contents(db):
    """The text of every table of schema bayes, with its models decoded."""
    tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'bayes'").fetchall()
    texts = [
        row for (name,) in tables for (row,) in db.execute(f"SELECT t::text FROM bayes.{name} t")
    ]
    models = db.execute("""
        SELECT array_agg(name), array_agg(data) FROM bayes.stored_tensors GROUP BY relation
        UNION ALL SELECT names, tensors FROM bayes.stored_previous""")
    return " ".join([*texts, *(spelled(dict(zip(*model, strict=True))) for model in models)])


def dumped(dsn):
    """Likewise, of a dump."""
    text = subprocess.check_output([programs(dsn) / "pg_dump", dsn], text=True)
    models = [
        {name: base64.b64decode(data) for name, data in json.loads(item)["tensors"].items()}
        for item in re.findall(r"^model\t(.*)", text.replace("\\\\", "\\"), re.MULTILINE)
    ]
    if parts := re.findall(r"^public.people\t([^\t]+)\t\\\\x(\w+)$", text, re.MULTILINE):
        models.append({name: bytes.fromhex(data) for name, data in parts})
    assert len(models) == 1
    return text + spelled(models[0])


def notices(connection):
    heard = []
    connection.add_notice_handler(lambda n: heard.append(f"{n.message_primary} {n.message_hint}"))
    return heard


def assert_reads_no_bytes(connection):
    for name in BYTES:
        assert connection.execute(f"TABLE bayes.{name}").fetchall() == [], name
        with pytest.raises(errors.InsufficientPrivilege):
            connection.execute(f"TABLE bayes.stored_{name}")
    assert connection.execute("SELECT * FROM bayes.exports() WHERE item ? 'tensors'").rowcount == 0


def test_a_role_that_is_granted_select_after_an_erasure_finds_none_of_it(owner, db, dsn):
    owner.connection.execute("UPDATE people SET email = 'gone', salary = 0")
    assert all(old in contents(db) for old in ("ssn-1007", "person8@", "7008"))
    owner.connection.execute(f"ALTER TABLE people DROP ssn; GRANT SELECT ON people TO {READER}")
    assert "ssn-" not in contents(db)
    with open_connection(as_role(dsn, READER)) as reader:
        assert_reads_no_bytes(reader)
        found = aqp(reader, "SELECT email, sum(salary) FROM people GROUP BY email", float("inf"))
        assert [(row["email"], row["sum"]) for row in found] == [("gone", 0)]


@pytest.mark.parametrize("role", [READER, BYPASSER])
def test_only_the_owner_reads_the_bytes(either, role):
    with open_connection(either) as root, open_connection(as_role(either, role)) as other:
        assert_reads_no_bytes(other)
        root.execute(f"GRANT SELECT ON people TO {role}")
        assert_reads_no_bytes(other)
        with root.transaction(force_rollback=True):
            root.execute(f"GRANT {OWNER} TO {role}; SET LOCAL ROLE {role}")
            for name in ("tensors", "previous", "runs", "program_tensors"):
                assert root.execute(f"TABLE bayes.{name}").rowcount, name


def test_a_cheap_function_in_a_filter_sees_no_hidden_row(owner, dsn):
    with open_connection(as_role(dsn, BYPASSER)) as other:
        heard = notices(other)
        other.execute("""
            CREATE FUNCTION pg_temp.tell(anyelement) RETURNS boolean LANGUAGE plpgsql COST 0.0001
            AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$""")
        for name in BYTES:
            other.execute(f"SELECT FROM bayes.{name} t WHERE pg_temp.tell(t)")
        assert heard == []


def test_analyze_copies_no_bytes(owner, db):
    db.execute("ANALYZE")
    query = "SELECT attname FROM pg_stats WHERE schemaname = 'bayes'"
    analyzed = {name for (name,) in db.execute(query)}
    assert "relation" in analyzed
    assert not analyzed & {"data", "tensors", "failure"}


def test_a_role_that_bypasses_policies_changes_nothing(either):
    with open_connection(either) as root, open_connection(as_role(either, BYPASSER)) as other:
        root.execute("""
            SELECT bn_schedule('people'); CREATE TABLE plain (n int);
            INSERT INTO bayes.joins VALUES ('people', '{id}', 'plain', '{n}')""")
        before = contents(root)
        for name in ("models", "schedules", "programs", "joins", "previous", "runs"):
            assert other.execute(f"DELETE FROM bayes.{name}").rowcount == 0, name
        for change in ("schedules SET every = '0'", "programs SET grantees = '{0}'"):
            assert other.execute(f"UPDATE bayes.{change}").rowcount == 0
        for row in (
            "models SELECT 'plain', 1, training, now(), 0, 0, '{}', '{}', '{}', '{}'"
            " FROM bayes.models",
            "tensors VALUES ('people', 'more', '')",
            "schedules VALUES ('plain', '0')",
            "joins VALUES ('people', '{team}', 'plain', '{n}')",
            f"programs VALUES ('planted', '{OWNER}', '{{}}', DEFAULT, now(), false, 0, 0)",
            "program_tensors VALUES ('coin', 'more', '')",
        ):
            with pytest.raises(errors.InsufficientPrivilege):
                other.execute(f"INSERT INTO bayes.{row}")
        for row in (
            "previous VALUES ('plain', '{}', '{}', '{}')",
            "runs VALUES ('people', now(), now(), '', '')",
        ):
            with pytest.raises(errors.WithCheckOptionViolation):
                other.execute(f"INSERT INTO bayes.{row}")
        for call in ("bayes.forget('{1}')", "bayes.discard('people')", "bn_erase('people')"):
            with pytest.raises(errors.InsufficientPrivilege):
                other.execute(f"SELECT {call}")
        assert contents(root) == before


def test_the_client_of_another_role_gets_the_servers_answers(owner, db, dsn):
    db.execute(f"GRANT SELECT (team, salary) ON people TO {READER}")
    theirs = as_role(dsn, READER)
    for call in (
        lambda client: client.query(TEAMS),
        lambda client: client.query(TEAMS, "infinity", False),
        lambda client: client.count("people", "team = 1", 0, False),
        lambda client: client.sum("people", "salary", None, 0, False),
        lambda client: client.avg("people", "salary", "team = 7", 0, False),
        lambda client: client.explain(TEAMS)[:2],
    ):
        with pg_bayes.connect(theirs) as reader:
            assert call(reader) == call(reader) == call(owner)
    assert "from the model" in succeed("query", TEAMS, "-d", theirs)
    with pg_bayes.connect(theirs) as reader:
        volatile = "SELECT count(*) FROM people WHERE random() < 2"
        assert [reader.query(q)[0]["_source"] for q in (TEAMS, volatile)] == ["model", "exact"]
        with pytest.raises(Unanswerable):
            reader.query(volatile, fallback=False)
        with pytest.raises(InvalidInput):
            reader.query(TEAMS, "much")
    db.execute("REVOKE EXECUTE ON FUNCTION bn_aqp FROM PUBLIC")
    with pg_bayes.connect(theirs) as reader:
        assert reader.query(TEAMS)[0]["_source"] == "exact"


def test_what_needs_the_bytes_names_the_next_step(owner, db, dsn):
    db.execute(f"GRANT SELECT ON people TO {READER}")
    with pg_bayes.connect(as_role(dsn, READER)) as reader:
        for call in (
            reader.draw,
            reader.report,
            lambda t: reader.export_btl(f"SELECT count(*) FROM {t}"),
        ):
            with pytest.raises(Forbidden) as raised:
                call("people")
            assert "Connect as the table's owner" in raised.value.hint
    assert "table's owner" in fail("report", "people", "-d", as_role(dsn, READER))
    with pytest.raises(errors.FeatureNotSupported, match="Grant SELECT"):
        db.execute(f"SELECT bn_share('people', '{READER}')")


@pytest.mark.parametrize("scheduled", [False, True])
def test_a_dropped_column_takes_the_models_and_leaves_their_options(owner, db, scheduled):
    if scheduled:
        db.execute("SELECT bn_schedule('people')")
    heard = notices(owner.connection)
    owner.connection.execute("ALTER TABLE people RENAME ssn TO code")
    owner.connection.execute("ALTER TABLE people RENAME team TO unit")
    owner.connection.execute("ALTER TABLE people DROP code")
    assert len(heard) == 2
    assert any("pg-bayes retrain public.people" in notice for notice in heard)
    assert "ssn-" not in contents(db)
    owner.connection.execute("ALTER TABLE people DROP email")
    assert db.execute("TABLE bn_schedules").rowcount == len(owner.retrain()) == scheduled
    if not scheduled:
        assert [run.failure for run in owner.retrain("people")] == [None]
    kept = db.execute("SELECT columns, options -> 'max_size' FROM bayes.models").fetchall()
    assert kept == [(["id", "salary", "unit"], 100 * 1024)]


def test_a_column_that_only_the_previous_model_holds(owner, db):
    owner.train("people", columns=["team"])
    db.execute("ALTER TABLE people DROP ssn")
    assert "ssn-" not in contents(db)
    assert owner.count("people", "team = 1", fallback=False) == 10


def test_a_column_that_no_model_holds_changes_nothing(owner, db):
    before, heard = contents(db), notices(db)
    db.execute("ALTER TABLE people DROP note; ALTER TABLE people RENAME ssn TO code")
    db.execute("SELECT bayes.tidy()")
    assert (contents(db), heard) == (before, [])


@pytest.mark.parametrize(
    "drop",
    [
        "ALTER TABLE parted DROP ssn",
        "DROP DOMAIN secret CASCADE",
        "SET session_replication_role = replica; ALTER TABLE parted DROP ssn, ADD ssn text",
    ],
)
def test_a_column_that_is_dropped_from_afar(db, dsn, drop):
    db.execute("""
        CREATE DOMAIN secret AS text;
        CREATE TABLE parted (n int, ssn secret) PARTITION BY LIST (n);
        CREATE TABLE part (ssn secret, n int); ALTER TABLE parted ATTACH PARTITION part DEFAULT;
        INSERT INTO parted SELECT n, 'ssn-' || n FROM generate_series(1, 9) AS n""")
    train(dsn, ["parted", "part"])
    assert contents(db).count("ssn-7") == 2
    db.execute(drop)
    assert "ssn-" not in contents(db)


def test_a_column_that_is_dropped_during_a_training_is_not_stored(owner, db, monkeypatch):
    monkeypatch.setattr(
        "pg_bayes.learn.upkeep.job.require_intact",
        lambda *_: db.execute("ALTER TABLE people DROP ssn"),
    )
    with pytest.raises(Error, match="was dropped while"):
        owner.train("people")
    assert "ssn-" not in contents(db)


def test_an_upgrade_erases_the_columns_that_were_dropped_before(either):
    with open_connection(either) as root:
        if client_only.is_installed(root):
            root.execute("ALTER TABLE people DROP ssn")
            assert "ssn-" in contents(root)
            client_only.install(root)
        else:
            root.execute("ALTER EVENT TRIGGER pg_bayes_forget_dropped DISABLE")
            root.execute("ALTER TABLE people DROP ssn")
            assert "ssn-" in contents(root)
            root.execute(f"ALTER EXTENSION pg_bayes UPDATE TO '{scripts.HUB_VERSION}'")
            root.execute("ALTER EXTENSION pg_bayes UPDATE")
        assert "ssn-" not in contents(root)


def test_the_manuals_steps_erase_a_person(either):
    page = (scripts.PACKAGE.parent / "docs/operations.md").read_text()
    section = page.partition("## Erasing a person's data")[2].partition("\n## ")[0]
    steps = re.findall(r"```(sql|sh)\n(.*?)```", section, re.DOTALL)
    assert len(steps) == 3
    with open_connection(either) as root, open_connection(as_role(either, OWNER)) as db:
        found = itertools.product((contents(root), dumped(either)), ("person7@", "ssn-1007"))
        assert all(value in text for text, value in found)
        for kind, text in steps:
            for line in text.splitlines():
                if kind == "sh":
                    succeed(*line.split()[1:], "-d", as_role(either, OWNER))
                else:
                    (root if line.startswith("VACUUM") else db).execute(line)
        for text in (contents(root), dumped(either)):
            assert "person7@" not in text
            assert "ssn-1007" not in text
            assert "ssn-1008" in text
        assert fetch_value(root, "SELECT columns FROM bn_models") == MODELLED
        assert root.execute("TABLE bayes.stored_previous").rowcount == 0


def test_an_erasure_that_could_miss_something_is_refused(owner, db):
    with pytest.raises(errors.InvalidTransactionState), db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT bn_erase('people')")
    db.execute("ALTER TABLE people ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    with pytest.raises(errors.InsufficientPrivilege, match="read all of"):
        owner.connection.execute("SELECT bn_erase('people')")


def test_an_erasure_waits_for_a_training(owner, db):
    tries = []

    def erase(*_):
        with pytest.raises(errors.LockNotAvailable):
            db.execute("SET lock_timeout = 10; SELECT bn_erase('people')")
        tries.append(True)

    owner.train("people", progress=erase, columns=["team"])
    assert tries
