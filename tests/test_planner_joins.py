"""The planner's counts of joins among tables with many cells, against PostgreSQL's."""

import pytest
from answers import train

import pg_bayes
from pg_bayes.client.connection import open_connection
from pg_bayes.query.joins.counter import JoinCounter
from pg_bayes.query.joins.held import DRAWS
from pg_bayes.query.language.parse import parse

# A few authors write most posts, and a few posts get most votes. Some keys are NULL or unmatched.
FORUM = """
SELECT setseed(0.5);
CREATE TABLE authors AS SELECT n AS id, n / 60 AS rank FROM generate_series(1, 6000) n;
CREATE TABLE posts AS SELECT n AS id, n / 120 AS age, n % 2 AS odd,
    nullif(ceil(6100 * (n / 12000.0 * random()) ^ 2)::int, 2) AS author
FROM generate_series(1, 12000) n;
CREATE TABLE votes AS SELECT n AS id, n % 10 AS kind, ceil(12000 * random() ^ 4)::int AS post,
    CASE WHEN n % 3 > 0 THEN ceil(6000 * random() ^ 2)::int END AS voter
FROM generate_series(1, 20000) n;
CREATE TABLE nobody (id int, rank int);
"""
WROTE, GOT, CAST = "a.id=p.author", "p.id=v.post", "b.id=v.voter"
TABLES = {"a": "authors", "b": "authors", "p": "posts", "v": "votes", "n": "nobody"}


@pytest.fixture(scope="module")
def client(module_dsn):
    with open_connection(module_dsn) as db:
        db.execute(FORUM)
    for table in set(TABLES.values()):
        train(module_dsn, table)
    with pg_bayes.connect(module_dsn) as client:
        yield client


def counts(client, joins, **filters):
    """The counter's rows, and the true ones."""
    pairs = [[side.split(".") for side in join.split("=")] for join in joins]
    aliases = sorted({alias for pair in pairs for alias, _ in pair})
    catalog = client._session.catalog
    catalog.refresh()
    counter, numbers, sources = JoinCounter(catalog), {}, []
    for alias in aliases:
        access, test = catalog.tables[catalog.look_up(TABLES[alias])[0]], filters.get(alias)
        numbers[alias] = counter.add(access, test and parse(f"SELECT 1 FROM t WHERE {test}").where)
        sources.append(f"(SELECT * FROM {TABLES[alias]} WHERE {test or 'true'}) {alias}")
    equalities = [tuple((numbers[alias], name) for alias, name in pair) for pair in pairs]
    query = f"SELECT count(*) FROM {', '.join(sources)} WHERE {' AND '.join(joins)}"
    truth = client.connection.execute(query).fetchone()[0]
    return counter.rows(numbers.values(), equalities), truth


@pytest.mark.parametrize(
    ("joins", "filters"),
    [
        ([WROTE], {"a": "rank >= 10", "p": "age > 20"}),
        ([WROTE, GOT], {"a": "rank < 5", "p": "odd = 0", "v": "kind < 8"}),
        ([WROTE, GOT], {"p": "age > 50 OR odd = 1"}),
        ([WROTE, "p.author=v.voter"], {"p": "odd = 1", "v": "kind > 6"}),
        ([WROTE, GOT, CAST], {"a": "rank < 20", "b": "rank > 10", "p": "age > 3"}),
        ([WROTE, GOT, CAST], {"a": "rank > 2", "v": "kind <> 3"}),
    ],
)
def test_many_cells_are_counted_from_draws(client, joins, filters):
    found, truth = counts(client, joins, **filters)
    assert found != truth
    assert found == pytest.approx(truth, rel=0.15)
    assert counts(client, joins, **filters)[0] == found


@pytest.mark.parametrize(
    ("joins", "filters"),
    [
        ([WROTE, GOT, CAST], {}),
        ([WROTE, GOT], {"p": f"id <= {DRAWS}", "v": "kind < 8"}),
        ([WROTE, GOT], {"a": "rank = 70", "v": "kind = 1"}),
        ([WROTE, GOT, CAST], {"b": "rank = 90", "v": "kind < 8"}),
        ([WROTE, "p.author=v.voter"], {"a": "rank > 80", "v": "kind < 8"}),
        ([WROTE, GOT], {"a": "rank > 500"}),
        ([GOT, "p.author=n.id", "n.rank=a.rank"], {}),
    ],
)
def test_what_is_unfiltered_or_rare_is_counted_exactly(client, joins, filters):
    found, truth = counts(client, joins, **filters)
    assert found == truth


def test_a_key_of_two_columns(client):
    found, truth = counts(client, [GOT, "p.odd=v.kind"], p="age > 3", v="voter > 100")
    assert found == truth


def test_models_that_are_too_small_to_hold_their_tables(dsn):
    with pg_bayes.connect(dsn) as client:
        client.connection.execute(f"{FORUM} DELETE FROM votes WHERE voter IS NULL")
        joins = ["votes.voter=authors.id", "votes.post=posts.id", "posts.author=authors.id"]
        client.train(["authors", "posts", "votes"], max_size="16KB", joins=joins)
        # Every vote has a voter and a post, but not every post has an author.
        for joins, filters in [
            ([CAST], {"v": "kind < 3"}),
            ([CAST], {"b": "rank < 50"}),
            ([WROTE], {"p": "age < 2"}),
            ([GOT, WROTE], {"v": "kind < 3"}),
            ([GOT, CAST], {"b": "rank < 50", "p": "age > 10 OR odd = 1"}),
            ([GOT, CAST, WROTE], {"a": "rank < 50", "b": "rank > 10", "v": "kind > 1"}),
        ]:
            found, truth = counts(client, joins, **filters)
            assert found == pytest.approx(truth, rel=0.2), (joins, filters)
        tables = client._session.catalog.tables.values()
        assert sum(not access.model.network.exact for access in tables) >= 2
