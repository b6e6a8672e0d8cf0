"""A small table that a model holds exactly, for the tests of its life on a server."""

from answers import aqp

SETUP = """
CREATE TABLE visits AS
SELECT date '2024-01-01' + n / 100 AS day, 't' || n % 4 AS tenant, n % 10 AS pages
FROM generate_series(0, 9999) n
"""
TOTAL = "SELECT count(*), sum(pages), avg(pages) FROM visits"


def source(db, query=TOTAL):
    return {row["_source"] for row in aqp(db, query)}.pop()


def report(db):
    db.execute("SELECT pg_stat_force_next_flush()")
