"""A database as commit 0a0bb40 wrote it.

With that commit's package first on PYTHONPATH, `python tests/released.py DSN` fills an empty
database, and prints a record of it. fixtures/released-0a0bb40.json.xz is such a record, from which
`replay` makes the same database where the repository's history is absent.
"""

import json
import sys
from pathlib import Path

import psycopg

import pg_bayes
from pg_bayes.client import client_only, scripts

GRANTEE = "released_grantee"
LIBRARY = "/library"  # stands for a server's own, in the recorded script
VISITS = """
SELECT date '2024-01-01' + n / 100 AS day, 't' || n % 4 AS tenant, n % 10 AS pages
FROM generate_series(0, 2999) n
"""
LIKE_VISITS = ("visits", "refreshed", "corrected", "extended", "thinned", "refreshed_and_thinned")
TABLES = (*LIKE_VISITS, "parted", "orders", "regions", "products")
CHANGED = ("corrected", "extended", "thinned", "refreshed_and_thinned")
SETUP = f"""
{"".join(f"CREATE TABLE {t} WITH (autovacuum_enabled = off) AS {VISITS};" for t in LIKE_VISITS)}
CREATE TABLE parted (LIKE visits) PARTITION BY RANGE (day);
CREATE TABLE early PARTITION OF parted FOR VALUES FROM (MINVALUE) TO ('2024-01-11');
CREATE TABLE late PARTITION OF parted DEFAULT;
INSERT INTO parted TABLE visits;
CREATE TABLE orders AS
SELECT timestamp '2024-01-01' + n * interval '17 minutes' AS placed, 'r' || a % 6 AS region,
    'p' || (a % 6 * 5 + b % 9) AS product, 1 + b % 9 / 2 + c % 3 AS quantity,
    (b % 9 + 1) * 1000 + c % 997 AS cents
FROM generate_series(1::int8, 8000) n,
    LATERAL (SELECT n * n * 7919 % 10007 AS a, n * n * n % 30011 AS b, n * n * 31 % 50021 AS c) r;
CREATE TABLE regions AS SELECT 'r' || n AS region, n % 2 AS coast FROM generate_series(0, 5) n;
CREATE TABLE products AS SELECT 'p' || n AS product, n % 3 AS line FROM generate_series(0, 39) n;
ALTER TABLE regions ADD PRIMARY KEY (region);
ALTER TABLE orders ADD FOREIGN KEY (region) REFERENCES regions
"""
APPEND = "INSERT INTO {} SELECT '2024-01-30', 't1', 7 FROM generate_series(1, 20)"
# Statements, and calls of the client.
HISTORY = [
    SETUP,
    ("train", ["visits"], {"columns": ["tenant", "pages"]}),
    ("train", [*LIKE_VISITS, "parted"], {}),
    (
        "train",
        ["regions", "products", "orders"],
        {"max_size": "12kB", "joins": ["orders.product=products.product"]},
    ),
    APPEND.format("refreshed"),
    APPEND.format("refreshed_and_thinned"),
    ("retrain", ["refreshed", "refreshed_and_thinned"], {}),
    "UPDATE corrected SET tenant = 'new', pages = 4000000 WHERE ctid = '(3,1)'",
    "INSERT INTO extended VALUES ('2024-01-02', 'new', 4000000)",
    "DELETE FROM thinned WHERE day = '2024-01-05' AND pages = 9",
    "DELETE FROM refreshed_and_thinned WHERE day = '2024-01-05' AND pages = 9",
]
UNCHANGED_QUERIES = [
    *(
        f"SELECT tenant, count(*), sum(pages) FROM {table} WHERE day > '2024-01-05' GROUP BY 1"
        for table in ("visits", "refreshed", "parted")
    ),
    "SELECT count(*), avg(cents) FROM orders WHERE placed > '2024-02-10' AND quantity > 3",
    "SELECT region, sum(cents) FROM orders WHERE cents < 5500 AND quantity = 3 GROUP BY 1",
    "SELECT coast, count(*) FROM orders JOIN regions USING (region) GROUP BY 1",
    "SELECT line, sum(quantity) FROM orders JOIN products USING (product) GROUP BY 1",
]
_STORED = (
    *("models", "tensors", "previous", "joins", "links", "samples"),
    *("programs", "program_tensors", "schedules", "runs"),
)
# What a footprint says of one server, and not of the rows that were read.
_LOCAL = ("resets", "snapshot", "quiet", "file", "bytes", "last", "inserted", "updated", "deleted")
_FOOTPRINT = """
SELECT bayes.footprint(%s) || jsonb_build_object('snapshot', now::text, 'quiet', now::text)
FROM pg_current_snapshot() AS now
"""


def _run(db, statement):
    db.execute(statement)
    db.execute("SELECT pg_stat_force_next_flush()")


def _oids(db):
    query = "SELECT relname, oid::text FROM pg_class WHERE relnamespace = 'public'::regnamespace"
    return dict(db.execute(query).fetchall())


def _footprint(db, table):
    ((footprint,),) = db.execute(_FOOTPRINT, [table])
    for oid, last in db.execute(f"SELECT tableoid::text, max(ctid)::text FROM {table} GROUP BY 1"):
        footprint["members"][oid]["last"] = [int(part) for part in last[1:-1].split(",")]
    return footprint


def record(dsn):
    with psycopg.connect(dsn, autocommit=True) as db:
        if not db.execute("SELECT FROM pg_extension WHERE extname = 'pg_bayes'").rowcount:
            client_only.install(db)
    with pg_bayes.connect(dsn) as client:
        db = client.connection
        for step in HISTORY:
            if isinstance(step, str):
                _run(db, step)
            else:
                getattr(client, step[0])(step[1], **step[2])
        for name in ("coin", "secret"):
            client.store(name, pg_bayes.compile("flip 0.25"))
        db.execute(f"SELECT bn_grant('coin', '{GRANTEE}')")
        for table in ("visits", "orders", "refreshed_and_thinned"):
            db.execute("SELECT bn_schedule(%s, '1000 years', 0.25)", [table])
        version = scripts.sql_version()
        return {
            "version": version,
            "extension": scripts.extension_files(Path(LIBRARY))[f"pg_bayes--{version}.sql"],
            "client-only": scripts.client_script(),
            "answers": {q: client.query(q, "infinity", False) for q in UNCHANGED_QUERIES},
            "oids": _oids(db),
            "rows": {
                table: [row for (row,) in db.execute(f"SELECT to_jsonb(t) FROM bayes.{table} t")]
                for table in _STORED
            },
        }


def replay(db, recorded):
    """Put the recorded rows into that version's empty tables, with this server's footprints."""
    footprints = {}
    for step in HISTORY:
        if isinstance(step, str):
            _run(db, step)
        else:
            for table in step[1]:
                footprints.setdefault(table, []).append(_footprint(db, table))
    here = _oids(db)
    oids = {oid: here.get(name) for name, oid in recorded["oids"].items()}

    def moved(old, new):
        local = old | {key: new[key] for key in _LOCAL if old.get(key) is not None}
        if "members" in old:
            members = ((oids[oid], own) for oid, own in old["members"].items())
            local["members"] = {oid: moved(own, new["members"][oid]) for oid, own in members}
            local["identity"] = new["identity"]
        return local

    for table in _STORED:
        rows = json.loads(json.dumps(recorded["rows"][table]))
        for row in rows if table in ("models", "previous") else ():
            model = row.get("model", row)
            new = footprints[row["relation"]][model["version"] - 1]
            model["footprint"] = moved(model["footprint"], new)
        source = f"jsonb_populate_recordset(NULL::bayes.{table}, %s)"
        db.execute(f"INSERT INTO bayes.{table} SELECT * FROM {source}", [json.dumps(rows)])


if __name__ == "__main__":
    json.dump(record(sys.argv[1]), sys.stdout)
