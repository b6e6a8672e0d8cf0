"""A few changed rows are found where the statistics' counters say nothing of them."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import psycopg
import pytest
from answers import aqp, assert_exact_from_model, load_rows, train, truth, values
from databases import empty_database, programs
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from servers import DISPOSABLE, as_server_user, reachable_folder

import pg_bayes
from pg_bayes.client import client_only
from pg_bayes.client.cluster import Cluster
from pg_bayes.client.connection import fetch_value, open_connection

LAG = 2  # seconds that an answer may be behind another connection's commit
MAP_PAGE = 32672  # pages that one page of the visibility map covers
SETTINGS = {**DISPOSABLE, "autovacuum": "off"}
MODELLED = ["day", "tenant", "amount"]
ROWS = """
SELECT n AS id, date '2024-01-01' + n / 100 AS day, 't' || n % 4 AS tenant, 1 + n % 10 AS amount
FROM generate_series(0, 9999) n
"""
# Each of the three shows by itself: in the count, or as a group.
WRITES = """
DELETE FROM {table} WHERE id BETWEEN {first} + 500 AND {first} + 506;
UPDATE {table} SET tenant = 'corrected', amount = 5000000 WHERE id IN ({first}, {first} + 1);
INSERT INTO {table} SELECT -n, '2024-01-05', 'late', 4000000 FROM generate_series(1, 3) n;
"""
QUERIES = (
    "SELECT 'all' AS key, count(*), sum(amount), avg(amount) FROM {}",
    "SELECT tenant, count(*), sum(amount) FROM {} GROUP BY 1 ORDER BY 1",
)
READERS = ("SQL", "Python", "client-only")
UNREPORTED = ("reset", "uncounted", "vacuumed", "unlogged", "lingering", "looping")


def create(dsn, table, kind=""):
    """A trained table with a gap among its rows."""
    with open_connection(dsn) as db:
        db.execute(f"CREATE {kind} TABLE {table} WITH (autovacuum_enabled = off) AS {ROWS}")
        db.execute(f"DELETE FROM {table} WHERE id BETWEEN 4000 AND 4099")
        db.execute(f"VACUUM {table}")
    train(dsn, table, columns=MODELLED)


def writes(table, first=7000):
    return WRITES.format(table=table, first=first)


def write(dsn, *statements):
    with open_connection(dsn) as db:
        for statement in statements:
            db.execute(statement)


def wait_until(db, condition, *parameters):
    deadline = time.monotonic() + 30
    while not fetch_value(db, condition, *parameters):
        assert time.monotonic() < deadline, condition
        time.sleep(0.02)


class Reader:
    """A connection that asks in SQL, or else answers in the client."""

    def __init__(self, client, in_sql=False):
        self.db = client.connection
        self.ask = partial(aqp, self.db) if in_sql else lambda q: load_rows(client.query_json(q))

    def check(self, table, changed=True):
        """The model answers, with the true groups, and with bounds around the true values."""
        for query in (query.format(table) for query in QUERIES):
            rows, expected = self.ask(query), truth(self.db, query)
            assert {row["_source"] for row in rows} == {"model"}, query
            assert [own[0] for own in values(rows)] == [own[0] for own in expected], query
            for row, true in zip(rows, expected, strict=True):
                for name, value in zip(list(row)[1:], true[1:], strict=False):
                    low, high = (row["_bounds"] or {}).get(name) or (row[name], row[name])
                    assert float(low) - 1e-6 <= value <= float(high) + 1e-6, (query, row, true)
                    assert abs(row[name] - value) <= value / 10, (query, row, true)
        assert ({"corrected", "late"} <= {own[0] for own in expected}) == changed


@contextmanager
def readers(dsns):
    """A reader of each kind, for a database with the extension and a client-only one."""
    with ExitStack() as stack:
        yield {
            kind: Reader(stack.enter_context(pg_bayes.connect(dsn)), kind == "SQL")
            for kind, dsn in zip(READERS, (dsns[0], *dsns), strict=True)
        }


def check(group, *tables, changed=True):
    for reader in group.values():
        for table in tables:
            reader.check(table, changed)


@pytest.fixture(scope="module")
def dsns(cluster, module_dsn):
    with empty_database(cluster.dsn) as plain:
        with open_connection(plain) as db:
            client_only.install(db)
        yield module_dsn, plain


class TestOnOneServer:
    @pytest.fixture(scope="class")
    @staticmethod
    def after_writes(dsns):
        """Warm and new readers, two seconds after a write to each of the UNREPORTED tables."""
        for dsn in dsns:
            for table in UNREPORTED:
                create(dsn, table, "UNLOGGED" * (table == "unlogged"))
            write(dsn, "SELECT pg_stat_reset()")
        with ThreadPoolExecutor(len(dsns)) as pool, ExitStack() as stack:
            warm = stack.enter_context(readers(dsns))
            check(warm, *UNREPORTED, changed=False)
            for dsn in dsns:
                flush = "SELECT pg_stat_force_next_flush()"
                write(dsn, writes("reset"), flush, "SELECT pg_stat_reset()")
                write(dsn, "SET track_counts = off", writes("uncounted"))
                for table in ("vacuumed", "unlogged"):
                    write(dsn, "SET track_counts = off", writes(table), f"VACUUM (FREEZE) {table}")
                lingering, looping, gate = (
                    stack.enter_context(open_connection(dsn)) for _ in range(3)
                )
                lingering.execute(f"BEGIN; {writes('lingering')} COMMIT AND CHAIN")
                gate.execute("SELECT pg_advisory_lock(1)")
                looping.execute(f"""
                    CREATE PROCEDURE work() LANGUAGE plpgsql AS $$ BEGIN
                        {writes("looping")}
                        LOOP
                            COMMIT;
                            PERFORM pg_sleep(0.05);
                            EXIT WHEN pg_try_advisory_lock(1);
                        END LOOP;
                    END $$""")
                stack.callback(pool.submit(looping.execute, "CALL work()").result)
                stack.callback(gate.close)
                wait_until(gate, "SELECT count(*) > 0 FROM looping WHERE id < 0")
            time.sleep(LAG)
            yield {"warm": warm, "new": stack.enter_context(readers(dsns))}

    @pytest.mark.parametrize("connection", ["warm", "new"])
    @pytest.mark.parametrize("table", UNREPORTED)
    def test_writes_that_no_counter_shows_are_found(self, after_writes, table, connection):
        check(after_writes[connection], table)
        db = after_writes[connection]["SQL"].db
        assert fetch_value(db, "SELECT pg_stat_get_tuples_deleted(%s::regclass)", table) == 0
        in_a_gap = f"SELECT max(ctid) FILTER (WHERE id < 0) < max(ctid) FROM {table}"
        assert fetch_value(db, in_a_gap)


@pytest.mark.parametrize("kind", READERS)
def test_ones_own_writes_count_at_once_and_no_longer_than_they_last(dsns, kind):
    dsn = dsns[kind == "client-only"]
    with pg_bayes.connect(dsn) as client:
        reader, db = Reader(client, kind == "SQL"), client.connection
        for counts in ("on", "off"):
            table = f"own_{READERS.index(kind)}_{counts}"
            create(dsn, table)
            db.execute(f"SET track_counts = {counts}")
            reader.check(table, changed=False)
            with db.transaction(force_rollback=True):
                with db.transaction(force_rollback=True):
                    db.execute(writes(table))
                    reader.check(table)
                reader.check(table, changed=False)
                db.execute(writes(table, 2000))
                reader.check(table)
            reader.check(table, changed=False)
            assert reader.ask(QUERIES[0].format(table))[0]["_bounds"]["sum"] == [54450, 54450]
            db.execute(writes(table))
            reader.check(table)


@pytest.mark.parametrize("kind", READERS[:2])
def test_a_transaction_that_adds_too_many_rows_to_read_gets_the_exact_answer(dsns, kind):
    table = f"overrun_{READERS.index(kind)}"
    create(dsns[0], table)
    with pg_bayes.connect(dsns[0]) as client, client.connection.transaction():
        reader, query = Reader(client, kind == "SQL"), f"SELECT sum(amount) + 1 FROM {table}"
        reader.db.execute(f"INSERT INTO {table} TABLE {table}")
        assert values(reader.ask(query)) == truth(reader.db, query)


def test_a_repeatable_read_keeps_to_its_snapshot_and_then_catches_up(dsns):
    for dsn in dsns:
        create(dsn, "repeated")
    with readers(dsns) as warm, readers(dsns) as new:
        check(warm, "repeated", changed=False)
        everyone = [*warm.values(), *new.values()]
        for reader in everyone:
            reader.db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        for dsn in dsns:
            write(dsn, "SET track_counts = off", writes("repeated"), "VACUUM repeated")
        time.sleep(LAG)
        for reader in everyone:
            reader.check("repeated", changed=False)
            # What it has just found is as old as its snapshot, and so serves no later one.
            reader.db.execute("COMMIT AND CHAIN")
            reader.check("repeated")


@pytest.mark.parametrize("strategy", ["wal_log", "file_copy"])
def test_a_copy_of_a_database_knows_what_was_written_before_and_after(cluster, dsns, strategy):
    before, after = f"before_{strategy}", f"after_{strategy}"
    with ExitStack() as stack:
        root, copies = stack.enter_context(open_connection(cluster.dsn)), []
        for dsn in dsns:
            create(dsn, before)
            create(dsn, after)
            write(dsn, writes(before))
            name = conninfo_to_dict(dsn)["dbname"]
            root.execute(f"CREATE DATABASE {name}_copy TEMPLATE {name} STRATEGY {strategy}")
            stack.callback(root.execute, f"DROP DATABASE {name}_copy WITH (FORCE)")
            copies.append(make_conninfo(dsn, dbname=f"{name}_copy"))
        group = stack.enter_context(readers(copies))
        check(group, before)
        check(group, after, changed=False)
        for dsn in copies:
            write(dsn, writes(after), "SELECT pg_stat_force_next_flush()", f"VACUUM {after}")
        check(group, after)


class Server:
    """A copy of a running server."""

    def __init__(self, folder, dsns, *options):
        self.tools, self.cluster = programs(dsns[0]), Cluster(folder)
        self._names = [conninfo_to_dict(dsn)["dbname"] for dsn in dsns]
        self.start()
        self.stop()
        shutil.rmtree(self.cluster.data)
        backup = ("-d", dsns[0], "-D", self.cluster.data, "--checkpoint=fast", "--no-sync")
        as_server_user(self.cluster, self.tools / "pg_basebackup", *backup, *options)

    @property
    def dsns(self):
        return [make_conninfo(self.cluster.dsn, dbname=name) for name in self._names]

    def start(self, **settings):
        self.cluster.start(self.tools, SETTINGS | settings)

    def stop(self):
        self.cluster.stop(self.tools)

    def crash(self):
        stop = ("stop", "-D", self.cluster.data, "--mode=immediate")
        as_server_user(self.cluster, self.tools / "pg_ctl", *stop)

    def promote(self):
        write(self.cluster.dsn, "SELECT pg_promote()")

    def follow(self, primary):
        as_server_user(self.cluster, "touch", self.cluster.data / "standby.signal")
        self.start(primary_conninfo=primary.cluster.dsn)

    def catch_up(self, primary):
        with open_connection(primary.cluster.dsn) as db:
            position = fetch_value(db, "SELECT pg_current_wal_flush_lsn()::text")
        with open_connection(self.cluster.dsn) as db:
            wait_until(db, "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", position)


@contextmanager
def copied_server(dsns, *options):
    with reachable_folder() as folder:
        server = Server(folder / "copy", dsns, *options)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="module")
def primary(dsns):
    with copied_server(dsns) as server:
        yield server


@pytest.fixture
def standby(primary):
    with copied_server(primary.dsns, "--write-recovery-conf") as server:
        yield server


def test_a_standby_finds_writes_also_after_a_vacuum_and_out_of_order(primary, standby):
    tables = ("replayed", "swept", "overtaken")
    for dsn in primary.dsns:
        for table in tables:
            create(dsn, table)
    standby.catch_up(primary)
    with readers(standby.dsns) as warm, ExitStack() as stack:
        check(warm, *tables, changed=False)
        for dsn in primary.dsns:
            write(dsn, writes("replayed"), writes("swept"), "VACUUM (FREEZE, INDEX_CLEANUP) swept")
        # Between an older transaction that stays and a newer one that has ended, a commit does not
        # show in the text of a standby's snapshot.
        oldest, *slow = (
            stack.enter_context(psycopg.connect(dsn))
            for dsn in (primary.cluster.dsn, *primary.dsns)
        )
        oldest.execute("CREATE TABLE unfinished ()")
        for db in slow:
            db.execute(writes("overtaken"))
        write(primary.cluster.dsn, "CREATE TABLE overtaking ()")
        standby.catch_up(primary)
        with readers(standby.dsns) as between:
            check(between, "overtaken", changed=False)
            snapshot = partial(fetch_value, warm["SQL"].db, "SELECT pg_current_snapshot()::text")
            before = snapshot()
            for db in slow:
                db.commit()
            standby.catch_up(primary)
            time.sleep(LAG)
            assert snapshot() == before
            check(between, "overtaken")
        check(warm, *tables)
        with readers(standby.dsns) as new:
            check(new, *tables)


def test_what_was_written_between_a_switchover_and_the_switchback_is_found(primary, standby):
    tables = ("switched", "switched_and_swept")
    for dsn in primary.dsns:
        for table in tables:
            create(dsn, table)
    standby.catch_up(primary)
    with readers(standby.dsns) as there:
        check(there, *tables, changed=False)
        primary.stop()
        standby.promote()
        primary.follow(standby)
        with readers(primary.dsns) as here:
            check(here, *tables, changed=False)
            for dsn in standby.dsns:
                write(dsn, *map(writes, tables), "VACUUM (FREEZE, INDEX_CLEANUP) " + tables[1])
            primary.catch_up(standby)
            time.sleep(LAG)
            check(there, *tables)
            standby.stop()
            primary.promote()
            check(here, *tables)
    with readers(primary.dsns) as new:
        check(new, *tables)


def test_a_crash_hides_neither_writes_nor_the_loss_of_an_unlogged_tables_rows(primary):
    for dsn in primary.dsns:
        for table in ("crashed", "crashed_and_swept", "spared"):
            create(dsn, table)
        create(dsn, "emptied", "UNLOGGED")
    with readers(primary.dsns) as before:
        check(before, "emptied", changed=False)
    write(primary.cluster.dsn, "CHECKPOINT")
    for dsn in primary.dsns:
        write(dsn, writes("crashed_and_swept"), "VACUUM crashed_and_swept", writes("crashed"))
    primary.crash()
    primary.start()
    with readers(primary.dsns) as new:
        check(new, "crashed", "crashed_and_swept")
        check(new, "spared", changed=False)
        refill = f"INSERT INTO emptied SELECT id, day, 'other', 1 FROM ({ROWS}) r WHERE id < 9900"
        for statement in ("SELECT", f"DELETE FROM emptied; {refill}"):
            for reader in new.values():
                reader.db.execute(statement)
                for query in (query.format("emptied") for query in QUERIES):
                    assert values(reader.ask(query)) == truth(reader.db, query)


def rows_read(db, table):
    """How many of a table's rows it takes for its model to answer."""
    read = "SELECT pg_stat_get_xact_tuples_returned(t) + pg_stat_get_xact_tuples_fetched(t)"
    with db.transaction():
        count = partial(fetch_value, db, read + " FROM CAST(%s AS regclass) AS t", table)
        before = count()
        assert aqp(db, f"SELECT count(*) FROM {table}")[0]["_source"] == "model"
        return count() - before


def test_only_the_pages_that_were_written_to_are_read(db, dsn):
    create(dsn, "quiet")
    assert rows_read(db, "quiet") == 0
    db.execute("DELETE FROM quiet WHERE id = 500")
    assert 0 < rows_read(db, "quiet") < 500


def test_writes_are_found_under_each_page_of_a_long_visibility_map(db, dsn):
    pages = MAP_PAGE + 1500
    db.execute(f"""
        CREATE TABLE wide (id int, day date, tenant text, amount int, pad char(500) DEFAULT '')
        WITH (fillfactor = 10, autovacuum_enabled = off);
        INSERT INTO wide SELECT n, date '2024-01-01' + n / 1000, 't' || n % 4, 1 + n % 10
        FROM generate_series(0, {pages - 1}) n;
        DELETE FROM wide WHERE id BETWEEN {MAP_PAGE + 100} AND {MAP_PAGE + 120}""")
    db.execute("VACUUM wide")
    assert fetch_value(db, "SELECT bayes.pages('wide'::regclass)") == pages
    with pg_bayes.connect(dsn) as client:
        client.train("wide", columns=MODELLED)
        warm = Reader(client, in_sql=True)
        warm.check("wide", changed=False)
        # The first writes lie under the map's second page alone, and the next under both.
        for first in (MAP_PAGE + 200, MAP_PAGE - 1):
            warm.db.execute(writes("wide", first))
            if first < MAP_PAGE:
                warm.check("wide")
            warm.db.execute("VACUUM wide")
            warm.check("wide")
            with pg_bayes.connect(dsn) as other:
                Reader(other).check("wide")
            if first > MAP_PAGE:
                assert 0 < rows_read(db, "wide") < 2000


def test_closed_months_and_other_partitions_stay_exact_after_deletes_elsewhere(db, dsn):
    create(dsn, "monthly")
    db.execute("""
        CREATE TABLE parted (LIKE monthly) PARTITION BY LIST (tenant);
        CREATE TABLE low PARTITION OF parted FOR VALUES IN ('t0', 't1');
        CREATE TABLE high PARTITION OF parted DEFAULT;
        INSERT INTO parted TABLE monthly""")
    train(dsn, "parted", columns=MODELLED)
    db.execute("DELETE FROM monthly WHERE id > 9000 AND amount = 3")
    db.execute("DELETE FROM high WHERE id % 100 = 2")
    for table, spared, touched in (
        ("monthly", "day < '2024-03-01'", "day >= '2024-03-01'"),
        ("parted", "tenant IN ('t0', 't1')", "tenant IN ('t2', 't3')"),
    ):
        for query in (
            f"SELECT count(*), sum(amount), avg(amount), max(amount) FROM {table} WHERE {spared}",
            f"SELECT tenant, day, sum(amount) FROM {table} WHERE {spared} GROUP BY 1, 2",
        ):
            assert_exact_from_model(db, query)
        query = f"SELECT count(*) FROM {table} WHERE {touched}"
        (row,), ((true,),) = aqp(db, query, 0.1, False), truth(db, query)
        assert row["_bounds"]["count"][0] <= true < row["_bounds"]["count"][1]
