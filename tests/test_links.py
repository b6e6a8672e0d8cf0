"""Training tables that join: finding the keys, keeping them whole, and measuring links."""

import numpy as np
import pytest
from answers import aqp
from commands import fail, succeed
from learning import model_counts, network_of, true_counts
from psycopg import errors
from psycopg.conninfo import make_conninfo

import pg_bayes
from pg_bayes.client.database import ClientDatabase
from pg_bayes.errors import Error, InvalidInput
from pg_bayes.learn import fit
from pg_bayes.model.format import load
from pg_bayes.model.inference import Inference
from pg_bayes.query.joins.passages import Way
from pg_bayes.store.links import read_links
from pg_bayes.store.samples import read_drawn, read_parts

# An order's lines ship soon after it, and share its colour. Nothing else is tied.
SHOP = """
SELECT setseed(0.5);
CREATE TABLE orders AS
SELECT n AS id, date '2020-01-01' + (random() * 900)::int AS placed,
    (random() * 9)::int AS region, (ARRAY['red', 'blue', NULL])[1 + (random() * 2)::int] AS colour
FROM generate_series(1, 10000) AS n;
ALTER TABLE orders ADD PRIMARY KEY (id);
CREATE TABLE lines AS
SELECT id AS order_id, placed + (random() * 20)::int AS shipped, (random() * 50)::int AS quantity,
    colour::char(6) AS paint
FROM orders, generate_series(1, 3);
INSERT INTO lines VALUES (NULL, NULL, 1, 'red'), (-1, '2020-01-01', 1, 'red');
"""
JOIN = "lines.order_id=orders.id"


@pytest.fixture
def client(dsn):
    with pg_bayes.connect(dsn) as connected:
        yield connected


@pytest.fixture
def large(monkeypatch):
    """Treat small tables as large ones, whose keys have spans."""
    monkeypatch.setattr(fit, "FAMILY_CELLS", 5000)
    monkeypatch.setattr(fit, "EXACT_CELLS", 1000)
    monkeypatch.setattr(fit, "MAX_STATES", 1000)
    monkeypatch.setattr("pg_bayes.learn.joins.link.SAMPLE_ROWS", 20000)


@pytest.fixture
def shop(db, client, large):
    db.execute(SHOP)
    client.train(["orders", "lines"], max_size="60kB", joins=[JOIN])


def links_of(db, table):
    (oid,) = db.execute("SELECT %s::regclass::oid", [table]).fetchone()
    return read_links(ClientDatabase(db), oid)


def sampled(db):
    return [path for (path,) in db.execute("SELECT path::text FROM bayes.samples ORDER BY number")]


def stored(db, table):
    parts = db.execute(
        "SELECT name, data FROM bayes.tensors WHERE relation = %s::regclass", [table]
    )
    return load(dict(parts.fetchall()))


def test_foreign_keys_are_found_from_both_ends(db, client):
    db.execute("""
        CREATE TABLE a (x int, y text, z int, PRIMARY KEY (x, y)) PARTITION BY HASH (x);
        CREATE TABLE a0 PARTITION OF a FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE TABLE b (q text, p bigint, r int, s int, FOREIGN KEY (p, q) REFERENCES a);
        CREATE TABLE c (k inet PRIMARY KEY, up inet REFERENCES c, n int);
    """)
    assert client.train("a").joins == ["b.p,q=a.x,y"]
    trained = client.train("b", columns=["r"], joins=["a.y,x=b.q,p"])
    assert len(trained.joins) == 1
    assert trained.model.columns == ["q", "p", "r"]
    assert client.train("c").joins == []


def test_the_command_takes_quoted_names_and_remembers_them(db, dsn):
    db.execute('CREATE SCHEMA "S.1"; CREATE TABLE "S.1"."T=" ("a,""b" int, up int)')
    db.execute("CREATE TABLE u (id int)")
    table = '"S.1"."T="'
    joins = [f'{table}."a,""b" = public.U.ID', f'{table}.up={table}."a,""b"']
    output = succeed("train", table, "u", "-d", dsn, *(f"--join={join}" for join in joins))
    assert "Found 2 joins:" in output
    assert f"  {joins[1]}\n" in output
    assert f'Found 1 join:\n  {table}."a,""b"=u.id\n' in succeed("train", "u", "-d", dsn)
    assert "is not a join" in fail("train", "u", "--join", "id=id", "-d", dsn)
    db.execute("DROP TABLE u")
    assert db.execute("SELECT count(*) FROM bayes.joins").fetchone() == (1,)


@pytest.mark.parametrize(
    ("join", "complaint"),
    [
        ("a.n", "is not a join"),
        ("a.n=nowhere.n", '"nowhere" does not exist'),
        ("a.m=b.n", 'column "m" of a does not exist'),
        ("a.n,t=b.n", "number of columns"),
        ("a.n=b.t", "cannot be compared"),
        ("a.t=b.t", "cannot be compared"),
        ("a.j=b.n", "type jsonb is not supported"),
        ("a.n=v.n", "not a table"),
        ("b.n=b.n", "no table that is being trained"),
    ],
)
def test_a_wrong_join_stores_nothing(db, client, join, complaint):
    db.execute("""
        CREATE TABLE a (n int, t text COLLATE "C", j jsonb);
        CREATE TABLE b (n int, t text COLLATE "POSIX"); CREATE VIEW v AS TABLE b
    """)
    with pytest.raises(InvalidInput, match=complaint):
        client.train("a", joins=["a.n=b.n", join])
    assert client.models() == []
    assert not db.execute("TABLE bayes.joins").rowcount


def test_a_small_table_has_its_keys_whole_in_the_hub(db):
    db.execute("""
        CREATE TABLE t AS SELECT n AS id, (random() * 999)::int AS owner, random() AS x,
            (random() * 3)::int AS kind FROM generate_series(1, 80000) AS n
    """)
    assert network_of(db, max_size=300_000).columns[0].spans
    network = network_of(db, max_size=300_000, keys=("id", "owner"))
    assert not network.exact
    assert model_counts(network, "id", "owner", "kind") == true_counts(db, "id", "owner", "kind")
    network = network_of(db, max_size=100_000, keys=("id", "owner"))
    assert model_counts(network, "id", "kind") == true_counts(db, "id", "kind")
    assert network_of(db, max_size=8000, keys=("id", "owner")).rows == 80000


@pytest.mark.parametrize(("last", "apart"), [("random() < 0.5", True), ("(a < 5) = b", False)])
def test_independent_columns_of_a_large_table_share_no_family(db, large, last, apart):
    db.execute(f"""
        SELECT setseed(0.5);
        CREATE TABLE t AS SELECT *, a + (random() * 3)::int AS near, {last} AS c FROM (
            SELECT n AS id, (random() * 9)::int AS a, random() < 0.5 AS b
            FROM generate_series(1, 20000) AS n
        ) AS drawn
    """)
    network = network_of(db, max_size=50_000, keys=("id",))
    assert model_counts(network, "a", "near") == true_counts(db, "a", "near")
    assert (model_counts(network, "a", "b", "c") != true_counts(db, "a", "b", "c")) == apart


def test_bulky_unique_texts_give_way_in_a_joined_table(db, client):
    db.execute("""
        CREATE TABLE t AS SELECT md5(n::text) AS id, repeat(md5((-n)::text), 9) AS remark,
            repeat((n % 5)::text, 300) AS kind FROM generate_series(1, 2000) AS n
    """)
    assert client.train("t", max_size="100kB").left_out == {}
    trained = client.train("t", max_size="100kB", joins="t.id=t.id")
    assert list(trained.left_out) == ["remark"]
    assert trained.exact
    assert client.train("t", ["remark"], "100kB").model.columns == ["id", "remark"]


def test_tables_held_exactly_need_no_link(db, client):
    db.execute(SHOP)
    assert [t.exact for t in client.train(["orders", "lines"], joins=[JOIN])] == [True, True]
    assert links_of(db, "orders") == []


def test_a_link_has_the_size_and_the_bridge(db, shop):
    (link,) = links_of(db, "orders")
    lines, orders = stored(db, "lines"), stored(db, "orders")
    assert (link.left_columns, link.right_columns, link.rows) == (("order_id",), ("id",), 30000)
    left, right, counts = link.bridge
    assert (lines.names[left.column], orders.names[right.column]) == ("shipped", "placed")
    assert link.bridge.fits(lines, orders)
    assert not link.bridge.fits(orders, lines)
    # It was chosen on a sample, and then counted on the whole join.
    firsts = [orders.columns[1].values[state] for state in orders.columns[1].cuts[right.level]]
    before = "SELECT 3 * count(*) FROM orders WHERE placed < %s::date"
    assert counts[:, :5].sum() == db.execute(before, [firsts[5]]).fetchone()[0]


def test_independent_tables_have_no_bridge(db, client, large):
    db.execute("""
        SELECT setseed(0.5);
        CREATE TABLE a AS SELECT n % 3000 AS k, n % 2 AS j, random() AS x, random() < 0.3 AS flag
        FROM generate_series(1, 30000) AS n;
        CREATE TABLE b AS SELECT (n % 3000)::numeric AS k, n % 2 AS j, random() AS y
        FROM generate_series(1, 90000) AS n
    """)
    client.train(["a", "b"], max_size="40kB", joins=["a.k,j=b.k,j"])
    (link,) = links_of(db, "a")
    assert link[4:] == (900_000, None, None)


def test_a_link_follows_retraining_and_goes_with_a_model(db, client, shop):
    db.execute("DELETE FROM orders WHERE id > 9000")
    assert client.train("orders", max_size="60kB").joins == [JOIN]
    assert [link.rows for link in links_of(db, "lines")] == [27000]
    client.drop("lines")
    assert links_of(db, "orders") == []
    db.execute("UPDATE lines SET order_id = -order_id - 5")
    client.train("lines", max_size="60kB")
    assert [link[4:] for link in links_of(db, "orders")] == [(0, None, None)]
    db.execute("DROP TABLE lines")
    assert not db.execute(
        "SELECT FROM bayes.stored_links UNION ALL SELECT FROM bayes.joins"
    ).rowcount


def test_a_link_needs_the_rights_of_both_owners(db, dsn, shop):
    role = f"clerk_{db.info.dbname}"
    db.execute(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON lines, orders TO {role}")
    db.execute(f"CREATE TABLE copied AS TABLE bayes.links; GRANT SELECT ON copied TO {role}")
    plant = "INSERT INTO bayes.links TABLE copied"
    with pg_bayes.connect(make_conninfo(dsn, user=role)) as clerk:
        assert links_of(clerk.connection, "orders") == []
        assert not clerk.connection.execute("DELETE FROM bayes.links").rowcount
        assert not clerk.connection.execute("DELETE FROM bayes.joins").rowcount
        with pytest.raises(errors.InsufficientPrivilege):
            clerk.connection.execute(plant)
        db.execute(f"ALTER TABLE orders OWNER TO {role}")
        assert links_of(clerk.connection, "orders") == []
        db.execute("DELETE FROM bayes.links")
        with pytest.raises(errors.WithCheckOptionViolation):
            clerk.connection.execute(plant)
        assert clerk.train("orders", max_size="60kB").joins == [JOIN]
        assert links_of(db, "orders") == []
        db.execute(f"ALTER TABLE lines OWNER TO {role}")
        clerk.train("orders", max_size="60kB")
        assert len(links_of(clerk.connection, "orders")) == 1
        db.execute("ALTER TABLE lines ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
        assert links_of(clerk.connection, "orders") == []
        assert clerk.train("orders", max_size="60kB").joins == [JOIN]
    assert links_of(db, "orders") == []


def test_malformed_links_are_passed_over(db, shop):
    not_numbers = np.full(1, np.nan, "<f4").tobytes().hex()
    for change in (
        "rows = 'NaN'",
        "left_columns = '{{order_id}}'",
        "right_columns = '{id,NULL}'",
        "bridge = bridge[:5]",
        "bridge[1] = -1",
        "counts = NULL",
        "counts = substr(counts, 5)",
        f"counts = '\\x{not_numbers}'::bytea || substr(counts, 5)",
        "biases = '{1,2}'",
        "biases = '{1,NULL,1}'",
    ):
        with db.transaction(force_rollback=True):
            db.execute(f"UPDATE bayes.links SET {change}")
            assert links_of(db, "orders") == [], change
    db.execute("""
        CREATE FUNCTION never(oid, oid) RETURNS boolean LANGUAGE sql RETURN false;
        CREATE OPERATOR = (FUNCTION = never, LEFTARG = oid, RIGHTARG = oid);
        SET search_path = public, pg_catalog
    """)
    assert len(links_of(db, "orders")) == 1


CHAIN = """
CREATE TABLE regions AS SELECT n AS id, n % 3 AS zone FROM generate_series(0, 9) AS n;
CREATE TABLE visits AS SELECT n % 10 AS region FROM generate_series(1, 50) AS n
"""
PATHS = ["{lines}", "{lines,orders}", "{lines,orders,regions}"]
BOTH_WAYS = ["{lines,orders}", "{lines}", "{orders,lines}", "{orders}"]


def test_a_sample_follows_unique_keys_and_needs_each_table_on_the_way(db, dsn, client, shop):
    db.execute(CHAIN)
    joins = ["regions.id=orders.region", "visits.region=orders.region"]
    client.train(["regions", "visits"], joins=joins)
    db.execute("DELETE FROM bayes.samples WHERE root <> 'lines'::regclass")
    assert sampled(db) == PATHS
    role = f"analyst_{db.info.dbname}"
    db.execute(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON lines, orders, regions TO {role}")
    db.execute(f"CREATE TABLE copied AS TABLE bayes.samples; GRANT SELECT ON copied TO {role}")
    with pg_bayes.connect(make_conninfo(dsn, user=role)) as analyst:
        assert sampled(analyst.connection) == []
        assert not analyst.connection.execute("DELETE FROM bayes.samples").rowcount
        with pytest.raises(errors.InsufficientPrivilege):
            analyst.connection.execute("INSERT INTO bayes.samples TABLE copied")
        db.execute(f"ALTER TABLE lines OWNER TO {role}; ALTER TABLE regions OWNER TO {role}")
        assert sampled(analyst.connection) == PATHS[:1]
        with pytest.raises(errors.WithCheckOptionViolation):
            analyst.connection.execute(
                "INSERT INTO bayes.samples SELECT root, 9, 0, relation, training, '{lines}',"
                " own_columns, parent_columns, data FROM copied WHERE number = 1"
            )
        db.execute(f"ALTER TABLE orders OWNER TO {role}")
        assert sampled(analyst.connection) == PATHS
    client.drop("orders")
    assert sampled(db) == PATHS[:1]


def test_a_sample_has_the_states_of_every_kind_of_column(db, client, monkeypatch):
    db.execute("""
        CREATE TABLE d AS SELECT n AS id, n % 2 = 0 AS even FROM generate_series(0, 1999) AS n;
        CREATE TABLE t AS SELECT n % 2100 AS id, nullif(n % 7, 0)::text AS word, NULL::int AS void,
            CASE n % 500 WHEN 0 THEN 'NaN' ELSE nullif(n % 900, 1) / 8.0 - 9 END AS amount,
            date '2020-01-01' + n % 300 AS day, random() AS x FROM generate_series(1, 20000) AS n
    """)
    monkeypatch.setattr(fit.Fitter, "exact", lambda _: None)
    client.train(["t", "d"], max_size="1MB", joins=["t.id=d.id"])
    ours, root = ClientDatabase(db), db.execute("SELECT 't'::regclass::oid").fetchone()[0]
    networks = stored(db, "t"), stored(db, "d")
    parts = [(part, number, networks[number]) for part, number in read_parts(ours, root).items()]
    _, (rows, matches) = read_drawn(ours, root, parts)
    for number, states in enumerate(rows.states):  # so small a table is sampled whole
        assert np.array_equal(np.bincount(states), Inference(networks[0]).totals(number))
    assert [(matches.matches.sum(),)] == db.execute(
        "SELECT count(*) FROM t JOIN d USING (id)"
    ).fetchall()


def test_all_that_is_stored_for_a_table_fits_its_size(db, shop):
    sizes = db.execute("""
        SELECT bytes, (SELECT sum(octet_length(data)) FROM bayes.samples WHERE root = m.relation),
            (SELECT coalesce(sum(length(counts)), 0) FROM bayes.links WHERE left_table = m.relation)
        FROM bayes.models m
    """).fetchall()
    assert len(sizes) == 2
    assert all(0.7 * 60 * 1024 < sum(own) <= 60 * 1024 for own in sizes)


def test_a_malformed_sample_is_passed_over(db, dsn, shop):
    query = (
        "SELECT count(*) FROM lines JOIN orders ON id = order_id WHERE region < 5 AND quantity > 9"
    )
    assert aqp(db, query)[0]["_source"] == "model"
    for states in ("substr(data, 2)", "''", "decode(repeat('ff', length(data)), 'hex')"):
        with pg_bayes.connect(dsn) as client, client.connection.transaction(force_rollback=True):
            client.connection.execute(f"UPDATE bayes.samples SET data = {states}")
            assert client.query(query)[0]["_source"] == "exact"


def test_a_role_with_some_columns_gets_the_owners_answer_to_a_join(db, dsn, shop):
    query = (
        "SELECT count(*) FROM lines JOIN orders ON id = order_id WHERE region < 5 AND quantity > 9"
    )
    role = f"guest_{db.info.dbname}"
    db.execute(f"""
        CREATE ROLE {role} LOGIN; GRANT SELECT (order_id, quantity) ON lines TO {role};
        GRANT SELECT (id, region) ON orders TO {role}""")
    with pg_bayes.connect(make_conninfo(dsn, user=role)) as guest:
        theirs = guest.connection
        assert aqp(theirs, query, None, False) == aqp(db, query, None, False)
        assert guest.query(query)[0]["_source"] == "model"
        lines = guest.explain(query)
        assert lines == [line for (line,) in db.execute("SELECT bn_explain(%s)", [query])]
        assert "Bounds: from a stored sample" in lines
        assert any(line.endswith(f"by {Way.LINK}") for line in lines)
        assert theirs.execute("SELECT bayes.load_joins()::text").fetchall() == [("",)]
        assert (links_of(theirs, "orders"), sampled(theirs)) == ([], [])
        with pytest.raises(errors.InsufficientPrivilege):
            aqp(theirs, query + " AND colour = 'red'", None, False)


def test_the_server_trains_a_table_that_joins_another_owners(db, shop):
    role = f"keeper_{db.info.dbname}"
    db.execute(f"""
        CREATE ROLE {role}; ALTER TABLE lines OWNER TO {role}; GRANT SELECT ON orders TO {role};
        SET ROLE {role}; SELECT bn_schedule('lines', '0')""")
    db.execute("CALL bn_retrain()")
    assert db.execute("SELECT count(*), count(failure) FROM bn_runs").fetchone() == (2, 0)
    assert db.execute("SELECT DISTINCT relation::text FROM bayes.tensors").fetchall() == [
        ("lines",)
    ]
    db.execute("RESET ROLE")
    assert (links_of(db, "orders"), sampled(db)) == ([], ["{orders}"])


def test_a_dropped_column_takes_its_links_and_samples_along(db, shop):
    db.execute("ALTER TABLE orders DROP colour")
    assert not db.execute("TABLE bayes.stored_links").rowcount
    assert db.execute("SELECT path::text FROM bayes.stored_samples").fetchall() == [("{lines}",)]


def test_a_training_that_fails_midway_leaves_no_link_missing(db, client, shop):
    db.execute("CREATE TABLE closed (n int)")
    first, second, _ = client.trainings(["orders", "closed", "lines"], max_size="60kB")
    first[1](lambda *_: None)
    assert links_of(db, "orders") == []
    db.execute("DROP TABLE closed")
    with pytest.raises(Error):
        second[1](lambda *_: None)
    assert len(links_of(db, "orders")) == 1
    assert sorted(sampled(db)) == BOTH_WAYS


def test_a_backup_keeps_links_and_joins(db, shop):
    (before,) = links_of(db, "orders")
    db.execute("SET search_path = ''")  # as pg_dump does
    db.execute("CREATE TABLE public.dump AS SELECT * FROM bayes.exports(); RESET search_path")
    db.execute("DELETE FROM bayes.models; DELETE FROM bayes.joins")
    db.execute("INSERT INTO bayes.backup TABLE dump")
    (after,) = links_of(db, "orders")
    assert after[:5] == before[:5]
    assert np.array_equal(after.bridge.counts, before.bridge.counts)
    assert db.execute("TABLE bayes.joins").rowcount == 1
    assert sorted(sampled(db)) == BOTH_WAYS
    db.execute("DROP TABLE lines; INSERT INTO bayes.backup TABLE dump")
    assert links_of(db, "orders") == []
