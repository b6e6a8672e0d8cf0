"""pg-bayes install --client-only, by an ordinary role, in a database without PL/Python."""

import json

import psycopg
import pytest
from commands import fail, succeed
from databases import catalog, copy_database, empty_database
from psycopg import errors
from psycopg.conninfo import make_conninfo
from visits import SETUP, TOTAL, report

import pg_bayes
from pg_bayes.client import client_only
from pg_bayes.client.connection import fetch_value, open_connection
from pg_bayes.errors import Error

ADMIN, TENANT = "cloud_admin", "cloud_tenant"
KEPT = ("models", "stored_tensors", "stored_previous", "schedules", "stored_runs", "joins")


@pytest.fixture(scope="module", autouse=True)
def _roles(cluster):
    with open_connection(cluster.dsn) as connection:
        connection.execute(f"CREATE ROLE {ADMIN} LOGIN; CREATE ROLE {TENANT} LOGIN")


@pytest.fixture
def bare(cluster):
    """A superuser's connection string for a database that the admin owns."""
    with empty_database(cluster.dsn) as dsn:
        hand_over(dsn)
        yield dsn


def hand_over(dsn):
    with open_connection(dsn) as root:
        root.execute(f"ALTER DATABASE {root.info.dbname} OWNER TO {ADMIN}")
        root.execute(f"GRANT CREATE ON SCHEMA public TO {TENANT}")


def as_role(dsn, role):
    return make_conninfo(dsn, user=role)


@pytest.fixture
def root(bare):
    with open_connection(bare) as connection:
        yield connection


@pytest.fixture
def admin(bare):
    with open_connection(as_role(bare, ADMIN)) as connection:
        client_only.install(connection)
    with pg_bayes.connect(as_role(bare, ADMIN)) as client:
        yield client


@pytest.fixture
def tenant(admin, bare):
    with pg_bayes.connect(as_role(bare, TENANT)) as client:
        yield client


def rows(client, query):
    return client.connection.execute(query).fetchall()


def train_visits(client):
    client.connection.execute(SETUP)
    report(client.connection)
    client.train("visits")
    client.train("visits", columns=["tenant", "pages"])
    client.connection.execute("SELECT bn_schedule('visits')")


def source(client, query=TOTAL):
    return client.query(query)[0]["_source"]


def stored(root):
    return sum(fetch_value(root, f"SELECT count(*) FROM bayes.{table}") for table in KEPT)


def test_the_commands_work_and_removal_leaves_nothing(bare, root, tmp_path):
    dsn, before = as_role(bare, ADMIN), catalog(root)
    assert "--client-only" in fail("install", "-d", dsn)
    assert "--client-only" in fail("models", "-d", dsn)
    assert 'schema "public"' in succeed("install", "--client-only", "-d", dsn)
    assert "has a client-only install" in succeed("doctor", "-d", as_role(bare, TENANT))
    assert root.execute("SELECT extname FROM pg_extension").fetchall() == [("plpgsql",)]
    with pg_bayes.connect(dsn) as client:
        db = client.connection
        train_visits(client)
        assert client.query(TOTAL, 0, False)[0]["sum"] == 45000
        assert client.count("visits", "tenant = 't1'") == 2500
        assert client.report("visits", count=5)
        db.execute("INSERT INTO visits TABLE visits")
        report(db)
        assert source(client) == "exact"
        assert "visits" in succeed("retrain", "-d", dsn)
        assert client.count("visits") == 20000
        assert fetch_value(db, "SELECT bn_rollback('visits')") == 2
        assert rows(client, "SELECT count(*), count(failure) FROM bn_runs") == [(4, 0)]
        client.store("coin", pg_bayes.compile("flip 0.25"))
        assert rows(client, "SELECT name FROM bn_programs") == [("coin",)]
        db.execute("DROP SCHEMA bayes CASCADE; DROP TABLE visits")
    assert catalog(root) == before


def test_create_on_the_database_is_enough(bare, root):
    dsn = as_role(bare, TENANT)
    root.execute(f"REVOKE CREATE ON SCHEMA public FROM {TENANT}")
    with open_connection(dsn) as connection:
        with pytest.raises(Error, match="may not create a schema"):
            client_only.install(connection)
        root.execute(f"GRANT CREATE ON DATABASE {root.info.dbname} TO {TENANT}")
        assert client_only.install(connection) == "bayes"
        root.execute(f"GRANT CREATE ON SCHEMA public TO {TENANT}")
        assert client_only.install(connection) == "bayes"
        assert connection.execute("TABLE bayes.bn_models").fetchall() == []


def test_only_its_owner_upgrades_it_and_a_foreign_schema_is_left_alone(admin, tenant, root, db):
    before = catalog(root)
    with pytest.raises(Error, match=f'role "{ADMIN}" installed'):
        client_only.install(tenant.connection)
    client_only.install(root)
    assert catalog(root) == before
    with pytest.raises(Error, match="has the extension"):
        client_only.install(db)
    root.execute("DROP SCHEMA bayes CASCADE; CREATE SCHEMA bayes")
    with pytest.raises(Error, match="did not make it"):
        client_only.install(root)


def test_each_role_has_its_own_models_and_the_installer_is_no_exception(admin, tenant):
    train_visits(tenant)
    tenant.store("coin", pg_bayes.compile("flip 0.25"))
    assert source(tenant) == "model"
    assert admin.models() == []
    for view in ("bn_models", "bn_runs", "bn_schedules", "bn_programs", "bayes.exports()"):
        assert rows(admin, f"SELECT * FROM {view}") == []
    for act in (admin.count, admin.train, admin.drop):
        with pytest.raises(Error, match=r"permission denied|must be owner"):
            act("visits")
    tenant.connection.execute(f"GRANT SELECT (tenant) ON visits TO {ADMIN}")
    with pytest.raises(Error, match="permission denied to load"):
        admin.count("visits", fallback=False)
    tenant.connection.execute(f"GRANT SELECT ON visits TO {ADMIN}")
    with pytest.raises(Error, match="permission denied to load"):
        admin.count("visits", fallback=False)
    tenant.connection.execute(f"SELECT bn_share('visits', '{ADMIN}')")
    assert admin.count("visits", fallback=False) == 10000

    admin.connection.execute("CREATE TABLE secrets AS SELECT 1 AS n")
    admin.train("secrets")
    assert rows(tenant, "SELECT DISTINCT relation::text FROM bayes.tensors") == [("visits",)]


def loads(client, table="visits"):
    """Whether a role reads a model's bytes."""
    return bool(rows(client, f"SELECT 1 FROM bayes.tensors WHERE relation = '{table}'::regclass"))


@pytest.fixture
def shared(admin, tenant):
    """The admin's visits, which the tenant may read, and its model too."""
    train_visits(admin)
    admin.connection.execute(
        f"GRANT SELECT ON visits TO PUBLIC; SELECT bn_share('visits', '{TENANT}')"
    )
    assert loads(tenant)


@pytest.mark.parametrize("grantee", [TENANT, "public"])
def test_another_role_reads_a_model_only_where_its_owner_shares_it(admin, tenant, bare, grantee):
    train_visits(admin)
    admin.connection.execute(f"GRANT SELECT ON visits TO {TENANT}")
    assert (source(tenant), loads(tenant)) == ("exact", False)
    assert "bn_share('visits'" in fail("query", "--no-fallback", TOTAL, "-d", as_role(bare, TENANT))
    with pytest.raises(errors.InsufficientPrivilege, match="must be owner"):
        rows(tenant, f"SELECT bn_share('visits', '{grantee}')")
    with pytest.raises(errors.InsufficientPrivilege):
        rows(tenant, "INSERT INTO bayes.shares VALUES ('visits', 0, 'public', '{}')")

    for _ in range(2):
        rows(admin, f"SELECT bn_share('visits', '{grantee}')")
    admin.train("visits")
    assert source(tenant) == "model"
    assert rows(tenant, "SELECT 1 FROM bayes.previous UNION SELECT 1 FROM bayes.runs") == []
    assert not tenant.connection.execute("DELETE FROM bayes.shares").rowcount
    with pytest.raises(errors.InsufficientPrivilege):
        rows(tenant, "INSERT INTO bayes.tensors VALUES ('visits', 'more', '')")

    rows(admin, f"SELECT bn_unshare('visits', '{grantee}')")
    with pg_bayes.connect(as_role(bare, TENANT)) as anew:
        assert (source(anew), loads(anew)) == ("exact", False)


@pytest.mark.parametrize(
    "change",
    [
        "REVOKE SELECT ON visits FROM PUBLIC; GRANT SELECT (pages) ON visits TO PUBLIC",
        "ALTER TABLE visits ENABLE ROW LEVEL SECURITY",
    ],
)
def test_a_share_gives_no_more_than_select_does(admin, tenant, shared, change):
    admin.connection.execute(change)
    assert not loads(tenant)


def test_a_share_passes_to_no_role_with_the_same_oid(tenant, root, shared):
    root.execute(f"CREATE ROLE leaver; SELECT bn_unshare('visits', '{TENANT}')")
    root.execute("SELECT bn_share('visits', 'leaver'); DROP ROLE leaver")
    root.execute(f"UPDATE bayes.shares SET role = '{TENANT}'")
    assert not loads(tenant)
    root.execute("SELECT bayes.tidy()")
    assert root.execute("TABLE bayes.shares").fetchall() == []


@pytest.mark.parametrize("reused", [False, True])
def test_a_share_goes_with_its_table(admin, tenant, root, shared, reused):
    admin.drop("visits")
    admin.connection.execute("CREATE TABLE heir AS TABLE visits; GRANT SELECT ON heir TO PUBLIC")
    admin.train("heir")
    admin.connection.execute("DROP TABLE visits")
    if reused:
        root.execute("""
            UPDATE bayes.shares SET relation = 'heir',
                identity = identity || jsonb_build_object('oid', 'heir'::regclass::oid)""")
    assert not loads(tenant, "heir")
    root.execute("SELECT bayes.tidy()")
    assert root.execute("TABLE bayes.shares").fetchall() == []


def test_a_share_outlives_a_rename_and_a_restore(admin, bare, shared, tmp_path):
    admin.connection.execute("ALTER TABLE visits RENAME TO calls")
    with empty_database(bare) as target:
        hand_over(target)
        copy_database(as_role(bare, ADMIN), as_role(target, ADMIN), folder=tmp_path)
        succeed("retrain", "-d", as_role(target, ADMIN))
        with pg_bayes.connect(as_role(target, TENANT)) as restored:
            assert restored.count("calls", fallback=False) == 10000


def test_a_dropped_column_is_hidden_from_a_share_and_then_erased(admin, tenant, root, shared):
    admin.connection.execute("ALTER TABLE visits DROP tenant, ADD tenant text")
    assert (source(tenant), loads(tenant)) == ("exact", False)
    assert rows(tenant, "SELECT 1 FROM bayes.exports() WHERE kind = 'model'") == []
    rows(tenant, "SELECT bayes.tidy()")
    for table in KEPT[:3]:
        assert root.execute(f"TABLE bayes.{table}").fetchall() == []
    assert [run.failure for run in admin.retrain()] == [None]
    assert [model.columns for model in admin.models()] == [["pages", "tenant"]]
    assert source(tenant) == "model"


def test_another_role_dumps_it_without_the_models(admin, bare, root, shared, tmp_path):
    admin.connection.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA bayes TO {TENANT}")
    with empty_database(bare) as target:
        options = ["--exclude-table-data=bayes.*"]
        copy_database(as_role(bare, TENANT), target, dump=options, folder=tmp_path)
    with pg_bayes.connect(as_role(bare, TENANT)) as dumper:
        assert rows(dumper, "TABLE bayes.stored_tensors") == []


def test_a_dropped_tables_rows_are_hidden_and_then_removed(admin, tenant, root):
    train_visits(tenant)
    tenant.connection.execute("DROP TABLE visits")
    for view in ("bn_models", "bn_runs", "bn_schedules"):
        assert root.execute(f"TABLE {view}").fetchall() == []
    assert stored(root)
    assert admin.retrain() == []
    assert not stored(root)


def test_a_table_does_not_inherit_from_another_that_had_its_oid(admin, tenant, root):
    train_visits(admin)
    old = fetch_value(root, "SELECT 'visits'::regclass::oid")
    admin.connection.execute("DROP TABLE visits")
    tenant.connection.execute(SETUP.replace("visits", "heir").replace("n % 10", "0"))
    report(tenant.connection)
    # OIDs take four billion objects to come round. So give the rows the heir's, also for its file.
    new = fetch_value(root, "SELECT 'heir'::regclass::oid")
    root.execute("SET session_replication_role = replica")
    for table in KEPT[:-1]:
        root.execute(f"UPDATE bayes.{table} SET relation = {new}")
    root.execute(
        "UPDATE bayes.models SET footprint = replace(footprint::text, %s, %s)::jsonb",
        (f'"{old}"', f'"{new}"'),
    )
    for table in ("bn_models", "bn_runs", "bn_schedules", "bayes.tensors", "bayes.previous"):
        assert rows(tenant, f"TABLE {table}") == []
    assert tenant.query("SELECT sum(pages) FROM heir")[0]["sum"] == 0
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="no previous model"):
        rows(tenant, "SELECT bn_rollback('heir')")
    assert tenant.train("heir").model.version == 1
    assert rows(tenant, "TABLE bn_schedules") == []


def test_a_model_stays_with_its_table_through_ddl_and_vacuum(admin, root):
    train_visits(admin)
    root.execute(f"""
        ALTER TABLE visits RENAME TO renamed; CREATE SCHEMA moved AUTHORIZATION {ADMIN};
        ALTER TABLE renamed SET SCHEMA moved; ALTER TABLE moved.renamed ADD more int;
        ALTER TABLE moved.renamed OWNER TO {TENANT}; GRANT SELECT ON moved.renamed TO {TENANT};
        REVOKE ALL ON moved.renamed FROM PUBLIC; ALTER TABLE moved.renamed OWNER TO {ADMIN}""")
    root.execute("VACUUM (FULL, FREEZE) pg_attribute")
    assert admin.count("moved.renamed") == 10000
    assert admin.retrain() == []
    assert admin.count("moved.renamed") == 10000


@pytest.mark.parametrize("plain", [False, True])
def test_after_the_owners_dump_and_restore_models_wait_for_retraining(admin, bare, tmp_path, plain):
    train_visits(admin)
    admin.store("coin", pg_bayes.compile("flip 0.25"))
    admin.connection.execute("CREATE TABLE dropped AS TABLE visits")
    admin.train("dropped")
    admin.connection.execute("DROP TABLE dropped; UPDATE visits SET pages = 1")
    with empty_database(bare) as target:
        hand_over(target)
        copy_database(as_role(bare, ADMIN), as_role(target, ADMIN), plain=plain, folder=tmp_path)
        with pg_bayes.connect(as_role(target, ADMIN)) as restored:
            assert source(restored) == "exact"
            assert rows(restored, "SELECT name FROM bn_programs") == [("coin",)]
            client_only.install(restored.connection)
            assert source(restored) == "exact"
            assert [(run.relation, run.failure) for run in restored.retrain()] == [("visits", None)]
            assert restored.query(TOTAL, 0, False)[0]["sum"] == 10000
            assert [model.columns for model in restored.models()] == [["tenant", "pages"]]


def test_the_extension_refuses_it_and_takes_its_models_by_export(admin, bare, root):
    train_visits(admin)
    assert "has a client-only install" in fail("install", "-d", bare)
    with pytest.raises(psycopg.Error, match="exists already"):
        root.execute("CREATE EXTENSION pg_bayes CASCADE")
    assert source(admin) == "model"

    root.execute("""
        CREATE TEMP TABLE moved AS SELECT kind, item FROM bayes.exports();
        DROP SCHEMA bayes CASCADE;
        CREATE EXTENSION pg_bayes CASCADE;
        INSERT INTO bayes.backup TABLE moved""")
    answer = fetch_value(root, "SELECT bn_aqp(%s, 0, false)::text", TOTAL)
    assert json.loads(answer)["sum"] == 45000
    assert fetch_value(root, "SELECT count(*) FROM bn_schedules") == 1
