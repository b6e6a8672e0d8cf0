"""The reference dashboards' queries on real tables, where that folder is present."""

import re
from pathlib import Path

import psycopg
import pytest
from answers import aqp, modelled, same_rows, train, truth, values

from benchmarks.parquet import load_parquet

SHARED = Path(__file__).parents[2] / "shared"
FILE = SHARED / "workloads" / "dashboards.sql"
QUERIES = re.findall(
    r"^-- \[(\w+)\] (.*)\n((?:.+\n?)+)", FILE.read_text() if FILE.exists() else "", re.M
)
TABLES = ["flights", "airlines", "airports", "planes", "weather"]

pytestmark = pytest.mark.skipif(not QUERIES, reason="the reference folder is absent")


@pytest.fixture(scope="module")
def loaded(module_dsn):
    with psycopg.connect(module_dsn, autocommit=True) as db:
        for table in TABLES:
            load_parquet(db, table, SHARED / "data" / "nycflights13" / f"{table}.parquet")
        load_parquet(db, "retail", SHARED / "data" / "retail.parquet")
        db.execute("ANALYZE; SET TimeZone = 'America/Chicago'")
        yield db


@pytest.fixture(scope="module", params=["4MB", "1MB"])
def trained(loaded, module_dsn, request):
    exact = [train(module_dsn, t, max_size=request.param).exact for t in ("flights", "retail")]
    for table in TABLES[1:]:
        train(module_dsn, table)
    assert exact == [request.param == "4MB"] * 2
    return all(exact)


@pytest.mark.parametrize(("tag", "title", "query"), QUERIES, ids=[title for _, title, _ in QUERIES])
def test_a_dashboards_query(loaded, trained, tag, title, query):
    expected = truth(loaded, query)
    if tag != "any":
        assert {row["_source"] for row in modelled(loaded, query)} == {"model"}
    rows = aqp(loaded, query)
    if trained or rows[0]["_source"] == "exact":
        assert same_rows(values(rows), expected)
        assert tag == "any" or not trained or rows[0]["_source"] == "model"
        return
    for position, name in enumerate(rows[0]):
        if name in rows[0]["_bounds"]:
            found, true = (
                sum(abs(r[position] or 0) for r in own) for own in (values(rows), expected)
            )
            assert abs(found - true) <= true / 10
