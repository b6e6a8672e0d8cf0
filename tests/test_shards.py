"""Foreign tables: other servers count their own rows, and the model is as true as a local one."""

from contextlib import ExitStack
from typing import NamedTuple

import psycopg
import pytest
from learning import check_spans, learned_from, model_counts, network_of, true_counts
from servers import DEBIAN_PROGRAMS, DISPOSABLE, reachable_folder
from test_learn_types import AWKWARD, CASELESS, CROWDED, TYPES, fill

import pg_bayes
from benchmarks.proxy import Traffic, counting_proxy
from pg_bayes.client.cluster import PORT, SUPERUSER, Cluster
from pg_bayes.client.connection import open_connection
from pg_bayes.client.database import ClientDatabase
from pg_bayes.client.downloads import fetch_postgresql
from pg_bayes.errors import Error
from pg_bayes.learn import survey
from pg_bayes.learn.reading import cursor
from pg_bayes.store.catalog import describe_table
from pg_bayes.store.sampling import sample_of


class Shard(NamedTuple):
    db: psycopg.Connection
    host: str
    traffic: Traffic


@pytest.fixture(scope="module")
def servers(request):
    """Two more servers, without pg_bayes, each behind a relay that counts bytes."""
    debian = request.config.getoption("--server") == "debian"
    programs = DEBIAN_PROGRAMS if debian else fetch_postgresql()
    with ExitStack() as stack:
        found = []
        for _ in range(2):
            folder = stack.enter_context(reachable_folder())
            cluster = Cluster(folder / "server")
            cluster.start(programs, DISPOSABLE)
            stack.callback(cluster.stop, programs)
            traffic = stack.enter_context(counting_proxy(folder, cluster.socket_folder))
            connection = stack.enter_context(open_connection(cluster.dsn))
            connection.execute(f"{TYPES}; {CASELESS}")
            found.append(Shard(connection, str(folder), traffic))
        yield found


@pytest.fixture(scope="module")
def home(module_dsn, servers):
    with open_connection(module_dsn) as connection:
        connection.execute(f"CREATE EXTENSION postgres_fdw; {TYPES}; {CASELESS}")
        for scope in ("", f"ALTER DATABASE {connection.info.dbname}"):
            connection.execute(f"{scope} SET pg_bayes.max_age = '1 day'")
        for n, shard in enumerate(servers):
            connection.execute(
                f"CREATE SERVER shard{n} FOREIGN DATA WRAPPER postgres_fdw OPTIONS"
                f" (host '{shard.host}', port '{PORT}', dbname 'postgres', fetch_size '10000');"
                f"CREATE USER MAPPING FOR PUBLIC SERVER shard{n} OPTIONS (user '{SUPERUSER}')"
            )
        yield connection


@pytest.fixture
def db(home, servers, monkeypatch):
    """With small samples and pieces, so that a few thousand rows make a large table."""
    monkeypatch.setattr(survey, "SHARD_SAMPLE_ROWS", 1000)
    monkeypatch.setattr(cursor, "PIECE_CODES", 2**12)
    home.execute("SELECT setseed(0)")
    yield home
    home.execute("DROP TABLE IF EXISTS t, sharded, other CASCADE")
    home.execute("DROP FOREIGN TABLE IF EXISTS lone")
    for shard in servers:
        shard.db.execute("DROP TABLE IF EXISTS part CASCADE")


def spread(db, servers, layout, local=False):
    """Make the table `sharded` of the rows of `t`, over both servers and perhaps this one."""
    db.execute(f"CREATE TABLE sharded (place int, {layout}) PARTITION BY LIST (place)")
    for n, shard in enumerate(servers):
        shard.db.execute(f"CREATE TABLE part (place int, {layout})")
        db.execute(
            f"CREATE FOREIGN TABLE part{n} PARTITION OF sharded FOR VALUES IN ({n})"
            f" SERVER shard{n} OPTIONS (table_name 'part', batch_size '1000')"
        )
    db.execute("CREATE TABLE here PARTITION OF sharded DEFAULT")
    db.execute(f"INSERT INTO sharded SELECT floor(random() * {2 + local}), * FROM t")


def answered(servers, work):
    """The bytes that the servers send for some work, and its result."""
    before = sum(shard.traffic.answered for shard in servers)
    result = work()
    return sum(shard.traffic.answered for shard in servers) - before, result


def reading(db, servers):
    return answered(servers, lambda: db.execute("SELECT count(sharded) FROM sharded"))[0]


@pytest.mark.parametrize("declared", AWKWARD)
def test_awkward_values_are_counted_where_they_lie(db, servers, declared):
    db.execute(f"CREATE TABLE t (x {declared})")
    fill(db, declared, AWKWARD[declared])
    spread(db, servers, f"x {declared}")
    assert model_counts(network_of(db, "sharded"), "x") == true_counts(db, "x")

    for shard in servers:
        shard.db.execute("DELETE FROM part WHERE length(concat(x)) > 1024")  # too long to keep
        shard.db.execute(
            "INSERT INTO part SELECT part.* FROM part, generate_series(1, 3000 / %s)",
            [len(AWKWARD[declared])],
        )
    sent, network = answered(servers, lambda: network_of(db, "sharded", max_size=15_000))
    assert network.rows > 4000
    assert model_counts(network, "place", "x") == true_counts(db, "place", "x", table="sharded")
    if declared not in ('"Odd schema".mood', "nested", "feeling"):
        assert sent < reading(db, servers) / 2


@pytest.mark.parametrize("local", [False, True], ids=["remote", "mixed"])
@pytest.mark.parametrize("declared", CROWDED)
def test_spans_are_true_to_the_shards(db, servers, declared, local):
    crowd, special = CROWDED[declared]
    db.execute(f"CREATE TABLE t (x {declared})")
    fill(db, declared, special + special[:1] * 1000)
    db.execute(f"INSERT INTO t SELECT {crowd} FROM generate_series(1, 16000) AS n")
    spread(db, servers, f"x {declared}", local)
    network = network_of(db, "sharded", columns=("x",), max_size=12_000)
    (column,) = network.columns
    spans, counts, truth = column.spans, model_counts(network, "x"), true_counts(db, "x")
    wide = {column.values[state] for state in spans.states}
    exact = {value: rows for value, rows in counts.items() if value[0] not in wide}
    assert exact.items() <= truth.items()
    assert len(exact) >= 1 + len(set(special) - {"0", "-0"})
    assert len(wide) > 3
    assert sum(counts.values()) == sum(truth.values())
    db.execute("CREATE INDEX ON t (x)")
    check_spans(db, declared, column, counts)
    if declared == "timestamptz":
        for state, high in zip(spans.states, spans.highs, strict=True):
            assert column.values[state][:7] == high[:7]


@pytest.mark.parametrize("declared", ["text COLLATE caseless", "bpchar", "uuid"])
def test_frequent_texts_keep_their_counts_among_rare_ones(db, servers, declared):
    common = "(ARRAY['a', 'A', 'a ', 'it''s \"é\\'])[1 + n % 4]"
    common = "md5((n % 4)::text)" if declared == "uuid" else common
    db.execute(f"CREATE TABLE t (x {declared})")
    db.execute(
        f"INSERT INTO t SELECT (CASE WHEN n % 3 = 0 THEN {common} WHEN n % 10 > 0"
        f" THEN md5(n::text) END)::{declared.split()[0]} FROM generate_series(4, 15000) AS n"
    )
    spread(db, servers, f"x {declared}")
    sent, network = answered(servers, lambda: network_of(db, "sharded", max_size=6000))
    counts, truth = model_counts(network, "x"), true_counts(db, "x")
    assert dict(truth.most_common(5)).items() <= counts.items()
    assert sum(counts.values()) == sum(truth.values())
    assert sent < reading(db, servers) / 5


def test_a_family_too_wide_for_one_number_is_counted(db, servers):
    names = [f"c{n}" for n in range(30)]
    values = ", ".join(f"hashint4(n % 50 * 99 + {n}) % 4 AS {c}" for n, c in enumerate(names))
    db.execute(f"CREATE TABLE t AS SELECT {values} FROM generate_series(1, 12000) AS n")
    spread(db, servers, ", ".join(f"{name} int" for name in names), local=True)
    network = network_of(db, "sharded", max_size=15_000)
    assert network.exact
    assert model_counts(network, *names[::3]) == true_counts(db, *names[::3])


def test_a_role_without_a_grant_on_a_shard_reads_it_through_the_table(db, servers):
    db.execute("CREATE TABLE t AS SELECT n % 7 AS x FROM generate_series(1, 9000) AS n")
    spread(db, servers, "x int")
    truth = true_counts(db, "x")
    db.execute("""
        ALTER USER MAPPING FOR PUBLIC SERVER shard0 OPTIONS (password_required 'false');
        ALTER USER MAPPING FOR PUBLIC SERVER shard1 OPTIONS (password_required 'false');
        GRANT SELECT ON sharded, part0 TO pg_monitor;
        SET ROLE pg_monitor
    """)
    try:
        assert model_counts(network_of(db, "sharded", max_size=15_000), "x") == truth
    finally:
        db.execute("RESET ROLE")


SALES = "id int8, at timestamptz, shop text, region char(3), price float8, paid boolean"


def sales(db, rows):
    db.execute(f"""
        CREATE TABLE t ({SALES});
        INSERT INTO t SELECT n, timestamptz '2024-01-01 +00' + random() * interval '60 days',
            'shop ' || shop, 'r' || shop % 5, exp(random() + shop % 5), random() < shop / 40.0
        FROM (SELECT n, (random() * 40)::int FROM generate_series(1, {rows}) AS n) AS s (n, shop)
    """)


@pytest.mark.parametrize("settings", ["plain", "analyzed", "remote estimates"])
def test_traffic_does_not_follow_the_rows(db, servers, settings):
    sales(db, 10_000)
    spread(db, servers, SALES, local=True)
    sent = []
    for copies in (0, 7):
        for n, shard in enumerate(servers):
            shard.db.execute(
                "INSERT INTO part SELECT place, id + 10000 * n, at + n * interval '1 s', shop,"
                f" region, price + random(), paid FROM part, generate_series(1, {copies}) AS n"
            )
            if settings == "analyzed":
                db.execute(f"ANALYZE part{n}")
            elif settings == "remote estimates" and not copies:
                db.execute(f"ALTER FOREIGN TABLE part{n} OPTIONS (use_remote_estimate 'on')")
        found, network = answered(servers, lambda: network_of(db, "sharded", max_size=15_000))
        sent.append(found)
        assert not network.exact
        for names in (("shop", "region"), ("paid",), ("place",)):
            assert model_counts(network, *names) == true_counts(db, *names, table="sharded")
    assert sent[1] < 1.5 * sent[0]
    assert sent[1] < reading(db, servers) / 4


def test_answers_are_as_good_as_from_local_rows(db, servers, module_dsn):
    sales(db, 30_000)
    spread(db, servers, SALES)
    filters = [
        f"region = 'r{n}' AND price > {2.72 ** (n + 0.5)} AND {more}"
        for n in range(5)
        for more in ("paid", "at < '2024-02-01'", "id > 9000")
    ]
    errors = {}
    with pg_bayes.connect(module_dsn) as client:
        for table in ("t", "sharded"):
            client.train(table, columns=[c.split()[0] for c in SALES.split(",")], max_size="30kB")
            errors[table] = sum(
                abs(client.count(table, f) / rows - 1) / len(filters)
                for f in filters
                for (rows,) in db.execute(f"SELECT count(*) FROM t WHERE {f}")
            )
    assert errors["sharded"] < errors["t"] + 0.02


def lone(db, servers, source, layout="x int"):
    servers[0].db.execute(
        "CREATE TABLE part AS SELECT n % 7 AS x, (n % 7 / 10.0)::real AS r, n / 1000.0 AS fine"
        " FROM generate_series(1, 9000) AS n; CREATE VIEW seen AS TABLE part"
    )
    db.execute(
        f"CREATE FOREIGN TABLE lone ({layout}) SERVER shard0 OPTIONS (table_name '{source}')"
    )


@pytest.mark.parametrize(
    ("source", "layout"),
    [("part", "x int"), ("seen", "x int"), ("part", "x text"), ("part", "r float8")],
)
def test_views_and_columns_of_other_types_are_right_too(db, servers, source, layout):
    lone(db, servers, source, layout)
    network = network_of(db, "lone", max_size=15_000)
    assert model_counts(network, layout[0]) == true_counts(db, layout[0], table="lone")


def test_a_column_that_rounds_its_source_is_refused(db, servers):
    lone(db, servers, "part", "fine numeric(3,1)")
    with pytest.raises(Error, match='disagree on column "fine"'):
        network_of(db, "lone", max_size=15_000)


def test_a_shard_is_read_in_one_snapshot(db, servers):
    lone(db, servers, "part")
    truth = true_counts(db, "x", table="lone")

    def write(phase, share):
        servers[0].db.execute("INSERT INTO part VALUES (-1), (NULL)")

    assert model_counts(learned_from(db, "lone", write, max_size=15_000).network, "x") == truth


@pytest.mark.parametrize("inside", [False, True], ids=["client", "bn_retrain"])
def test_retraining_reads_a_foreign_table_afresh(db, servers, module_dsn, inside):
    lone(db, servers, "part")
    with pg_bayes.connect(module_dsn) as client:
        client.train("lone")
        servers[0].db.execute("DELETE FROM part WHERE x = 3")
        servers[0].db.execute("INSERT INTO part SELECT 9 FROM generate_series(1, 200000)")
        db.execute("SELECT bn_schedule('lone', '1 millisecond')")
        db.execute("CALL bn_retrain()") if inside else client.retrain()
    for condition in ("true", "x < 5", "x = 9"):
        (found, truth) = db.execute(
            f"SELECT bn_count('lone', '{condition}'), count(*) FROM lone WHERE {condition}"
        ).fetchone()
        assert found == truth


def test_a_foreign_table_can_be_reported_on(db, servers, module_dsn):
    lone(db, servers, "part", "x int, r real")
    with pg_bayes.connect(module_dsn) as client:
        client.train("lone")
        report = client.report("lone", count=5, max_error="infinity")
    assert [outcome.status for outcome in report.queries] == ["model"] * 5


def test_retraining_does_not_count_a_shard_twice(db, servers, module_dsn):
    db.execute("CREATE TABLE t AS SELECT n % 7 AS x FROM generate_series(1, 3000) AS n")
    spread(db, servers, "x int", local=True)
    with pg_bayes.connect(module_dsn) as client:
        client.train("sharded")
        db.execute("INSERT INTO here SELECT 2, 1 FROM generate_series(1, 100)")
        db.execute("SELECT bn_schedule('sharded', '1 millisecond')")
        client.retrain()
    assert db.execute("SELECT bn_count('sharded')").fetchone() == (3100,)


def test_a_join_with_shards_is_measured_on_a_fair_sample(db, servers, module_dsn, monkeypatch):
    monkeypatch.setattr("pg_bayes.learn.joins.link.SAMPLE_ROWS", 5000)
    sales(db, 20_000)
    spread(db, servers, SALES, local=True)
    db.execute("CREATE TABLE other AS SELECT id, 'p' || place AS kind, random() FROM sharded")
    with pg_bayes.connect(module_dsn) as client:
        client.train(["sharded", "other"], joins=["sharded.id=other.id"], max_size="20kB")
    query = "SELECT count(*) FROM sharded JOIN other USING (id) WHERE place = 2 AND kind = 'p2'"
    ((found,),) = db.execute("SELECT bn_aqp(%s, 'infinity', false)", [query])
    assert found["count"] == pytest.approx(db.execute(query).fetchone()[0], rel=0.1)

    database = ClientDatabase(db)
    table = describe_table(database, db.execute("SELECT 'sharded'::regclass::oid").fetchone()[0])
    source = sample_of(database, table, ["place"], 0.25, 1)
    drawn = db.execute(f"SELECT count(*) FROM {source} AS drawn GROUP BY place").fetchall()
    assert [rows for (rows,) in drawn] == pytest.approx([20_000 / 3 / 4] * 3, rel=0.1)


def test_a_file_is_read_in_pieces_and_must_not_change(db, folder, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 1000)
    path = folder / "rows.csv"
    path.write_text("".join(f"{n % 7},w{n % 3}\n" for n in range(5000)))
    path.chmod(0o644)
    db.execute(f"""
        CREATE EXTENSION file_fdw;
        CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
        CREATE FOREIGN TABLE lone (x int, y text) SERVER files
            OPTIONS (filename '{path}', format 'csv')
    """)
    network = network_of(db, "lone")
    assert model_counts(network, "x", "y") == true_counts(db, "x", "y", table="lone")
    for line in ("1,w1\n", ",\n"):

        def append(phase, share, line=line):
            if (phase, share) == ("counting", 0):
                path.write_text(path.read_text() + line)

        with pytest.raises(Error, match="two readings of a foreign table disagree"):
            learned_from(db, "lone", append)
