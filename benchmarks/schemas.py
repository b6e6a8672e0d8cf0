"""The databases of several tables, STATS and TPC-H: loaded, indexed, analyzed and trained."""

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psycopg

import pg_bayes
from benchmarks.bench import Bench, fetch, timed
from benchmarks.parquet import load_parquet

STATS_TABLES = ("users", "posts", "badges", "votes", "postLinks", "tags")
STATS_JOINS = (
    *(f"{key}=users.id" for key in ("badges.userid", "votes.userid")),
    *(f"posts.{column}=users.id" for column in ("owneruserid", "lasteditoruserid")),
    *(f"{key}=posts.id" for key in ("votes.postid", "tags.excerptpostid")),
    *(f"postlinks.{column}=posts.id" for column in ("postid", "relatedpostid")),
)
_TPCH_PRIMARY_KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "supplier": "s_suppkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey, ps_suppkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey, l_linenumber",
}
_TPCH_FOREIGN_KEYS = (
    ("nation", "n_regionkey", "region"),
    ("supplier", "s_nationkey", "nation"),
    ("customer", "c_nationkey", "nation"),
    ("partsupp", "ps_partkey", "part"),
    ("partsupp", "ps_suppkey", "supplier"),
    ("orders", "o_custkey", "customer"),
    ("lineitem", "l_orderkey", "orders"),
    ("lineitem", "l_partkey", "part"),
    ("lineitem", "l_suppkey", "supplier"),
    ("lineitem", "l_partkey, l_suppkey", "partsupp"),
)

_trained: dict[str, Bench] = {}  # in this run, by connection string


def stats(bench: Bench) -> Bench:
    """The six tables of STATS. It declares no foreign keys, so its joins are named."""
    bench, folder = bench.database("stats"), bench.shared / "data" / "stats"
    with bench.connect() as db:
        if not _has(db, "users"):
            with db.transaction():
                for table in STATS_TABLES:
                    load_parquet(db, table, folder / f"{table}.parquet")
                    for column in db.execute(f"TABLE {table} LIMIT 0".encode()).description or ():
                        # The queries do not quote the files' capitals.
                        rename = f'RENAME "{column.name}" TO {column.name}'
                        db.execute(f"ALTER TABLE {table} {rename}".encode())
                db.execute((folder / "keys.sql").read_bytes())
            db.execute("VACUUM ANALYZE")
    return _train(bench, STATS_TABLES, "1MB", STATS_JOINS)


def tpch(bench: Bench) -> Bench:
    """TPC-H at scale 1, with an index on each primary and foreign key."""
    bench = bench.database("tpch")
    with bench.connect() as db:
        if not _has(db, "lineitem"):
            with db.transaction():
                _load_tpch(db)
            db.execute("VACUUM ANALYZE")
    return _train(bench, tuple(_TPCH_PRIMARY_KEYS), "4MB", ())


def tpch_queries() -> dict[str, str]:
    """Q1 to Q22, and "Q3 total", which is Q3 without its grouping by order."""
    text = Path(__file__).with_name("tpch.sql").read_text(encoding="utf-8")
    return dict(re.findall(r"^-- (Q\d+[ a-z]*)\n(.*?);$", text, re.MULTILINE | re.DOTALL))


def _has(db: psycopg.Connection[Any], table: str) -> bool:
    return bool(fetch(db, "SELECT to_regclass(%s)", [table])[0][0])


def _load_tpch(db: psycopg.Connection[Any]) -> None:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    db.execute("SET LOCAL maintenance_work_mem = '512MB'")
    with TemporaryDirectory() as folder:
        subprocess.run([generator, "parquet", "-q", "-s", "1", "-o", folder], check=True)
        for table, key in _TPCH_PRIMARY_KEYS.items():
            load_parquet(db, table, Path(folder, f"{table}.parquet"))
            db.execute(f"ALTER TABLE {table} ADD PRIMARY KEY ({key})".encode())
    for table, key, parent in _TPCH_FOREIGN_KEYS:
        # The generator's keys all match, and checking them takes longer than loading.
        constraint = f"FOREIGN KEY ({key}) REFERENCES {parent} NOT VALID"
        db.execute(f"ALTER TABLE {table} ADD {constraint}".encode())
        others = [_TPCH_PRIMARY_KEYS[table], *(k for t, k, _ in _TPCH_FOREIGN_KEYS if t == table)]
        if not any(other.startswith(f"{key},") for other in others):
            db.execute(f"CREATE INDEX ON {table} ({key})".encode())


def _train(bench: Bench, tables: Sequence[str], size: str, joins: Sequence[str]) -> Bench:
    """Train once in a run. The time is in `training_seconds`, under the table "all"."""
    if bench.dsn not in _trained:
        with pg_bayes.connect(bench.dsn) as client:
            if not bench.keep_models or len(client.models()) < len(tables):
                seconds = timed(lambda: client.train(tables, max_size=size, joins=joins))
                bench.training_seconds["all", size] = seconds
        _trained[bench.dsn] = bench
    return _trained[bench.dsn]
