"""True row counts for the planner hook, counted once and kept in the benchmark's database."""

from collections.abc import Iterable
from typing import Any

import psycopg

from pg_bayes.report.timing import ON, Stopwatch

TRUE = {**ON, "pg_bayes.estimator": "public.true_rows"}

_COUNTING_SECONDS = 60
# Each question becomes the SQL that counts its rows, which is sent as a notice until it has run.
_SETUP = """
CREATE TABLE IF NOT EXISTS true_counts (query text, rows float8);
CREATE OR REPLACE FUNCTION true_rows(planning bigint, request text) RETURNS float8[]
LANGUAGE plpython3u STABLE AS $python$
import json
if not SD:
    SD["counts"] = {r["query"]: r["rows"] for r in plpy.execute("SELECT * FROM true_counts")}
    tables = "SELECT oid::int8, relname, reltuples < 5e5 AS small FROM pg_class"
    SD["tables"] = {r["oid"]: (r["relname"], r["small"]) for r in plpy.execute(tables)}
    SD["scans"] = {}
asked = json.loads(request)
if "member" in asked:
    SD["scans"][asked["member"]] = *SD["tables"][asked["table"]], asked["clauses"]
members, pairs = asked.get("members") or [asked["member"]], asked.get("equalities", [])
names = {member: f"t{n}" for n, member in enumerate(members)}
sources = []
for member in members:
    table, small, clauses = SD["scans"][member]
    keys = sorted({f'"{key}"' for pair in pairs for own, key in pair if own == member})
    rows = f"FROM {table} WHERE {' AND '.join(clauses) or 'true'}"
    # Grouping by the keys first keeps a many-to-many join small.
    grouped = f"count(*)::float8 AS n {rows} GROUP BY {', '.join(keys) or '()'}"
    columns = ", ".join([*keys, grouped if small else f"1::float8 AS n {rows}"])
    sources.append(f"(SELECT {columns}) AS {names[member]}")
joins = [" = ".join(f'{names[own]}."{key}"' for own, key in pair) for pair in pairs]
query = (
    f"SELECT coalesce(sum({' * '.join(f'{name}.n' for name in names.values())}), 0)"
    f" FROM {', '.join(sources)} WHERE {' AND '.join(joins) or 'true'}"
)
if query not in SD["counts"]:
    plpy.notice(query)
rows = SD["counts"].get(query, 1)
return None if rows is None else [rows]
$python$
"""


def count_truths(db: psycopg.Connection[Any], queries: Iterable[str]) -> int:
    """Count all that the hook asks about some queries. Only a new connection sees the counts.

    Returns how many could not be counted, for which PostgreSQL's estimates stand.
    """
    db.execute(_SETUP)
    wanted: set[str] = set()
    db.add_notice_handler(lambda notice: wanted.add(notice.message_primary or ""))
    for query in queries:
        Stopwatch(db, _COUNTING_SECONDS).plan(query, TRUE)
    db.execute(f"SET jit = off; SET statement_timeout = '{_COUNTING_SECONDS}s'".encode())
    db.execute("SET work_mem = '256MB'")
    for query in sorted(wanted):
        try:
            ((rows,),) = db.execute(query.encode()).fetchall()
        except psycopg.errors.QueryCanceled:
            rows = None
        db.execute("INSERT INTO true_counts VALUES (%s, %s)", (query, rows))
    return db.execute("SELECT FROM true_counts WHERE rows IS NULL").rowcount
