"""flights3m on two other servers: what training takes and sends, against fetching the rows."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.accuracy import answer, figures
from benchmarks.bench import Bench, fetch, timed
from benchmarks.parquet import load_parquet
from benchmarks.proxy import Traffic, counting_proxy
from pg_bayes.cli.tables import format_size, print_table
from pg_bayes.client.cluster import PORT, SUPERUSER, Cluster
from pg_bayes.client.connection import open_connection
from pg_bayes.client.downloads import fetch_postgresql

TABLE = "flights3m"
_HALVES = {"MINVALUE) TO ('2001-04-01'": ">=", "'2001-04-01') TO (MAXVALUE": "<"}


def run(bench: Bench) -> None:
    bench.load(TABLE)
    bench.train(TABLE)
    sharded = bench.database("shards")
    sharded.keep_models = False
    with ExitStack() as stack, sharded.connect() as db:
        traffic = _spread(bench, db, stack)
        rows = []
        for name, work, trained in (
            ("fetching the rows", partial(fetch, db, f"SELECT count(t) FROM {TABLE} t"), None),
            ("training on the shards", partial(sharded.train, TABLE), sharded),
        ):
            seconds = timed(work)
            sent = [sum(t.answered for t in traffic), sum(t.asked for t in traffic)]
            rows.append([name, f"{seconds:.1f} s", *map(format_size, sent), *_errors(trained)])
            for counted in traffic:
                counted.asked = counted.answered = 0
    local = bench.training_seconds.get((TABLE, "4MB"))
    rows.append(["training locally", f"{local:.1f} s" if local else "", "", "", *_errors(bench)])
    names = ["", "time", "from the shards", "to them", "count q-error, 95th", "aqp mean error"]
    print_table(names, rows, "Shards")


def _spread(bench: Bench, db: Any, stack: ExitStack) -> list[Traffic]:
    """Start a server for each half of the days, and make the table of both."""
    db.execute("DROP EXTENSION IF EXISTS postgres_fdw CASCADE; CREATE EXTENSION postgres_fdw")
    db.execute(f"DROP TABLE IF EXISTS {TABLE}")
    programs, traffic = fetch_postgresql(), []
    for n, (ends, others) in enumerate(_HALVES.items()):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        folder.chmod(0o755)
        server = Cluster(folder / "server")
        server.start(programs, {"fsync": "off", "work_mem": "64MB"})
        stack.callback(server.stop, programs)
        traffic.append(stack.enter_context(counting_proxy(folder, server.socket_folder)))
        with open_connection(server.dsn) as shard:
            load_parquet(shard, TABLE, bench.shared / "data" / f"{TABLE}.parquet")
            shard.execute(f"DELETE FROM {TABLE} WHERE flight_date {others} '2001-04-01'".encode())
            shard.execute(f"VACUUM FULL ANALYZE {TABLE}".encode())
        db.execute(f"""
            CREATE SERVER shard{n} FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '{folder}', port '{PORT}', dbname 'postgres', fetch_size '10000');
            CREATE USER MAPPING FOR PUBLIC SERVER shard{n} OPTIONS (user '{SUPERUSER}');
            IMPORT FOREIGN SCHEMA public LIMIT TO ({TABLE}) FROM SERVER shard{n} INTO public;
            ALTER FOREIGN TABLE {TABLE} RENAME TO part{n};
            CREATE TABLE IF NOT EXISTS whole (LIKE part{n}) PARTITION BY RANGE (flight_date);
            ALTER TABLE whole ATTACH PARTITION part{n} FOR VALUES FROM ({ends})
        """)
    db.execute(f"ALTER TABLE whole RENAME TO {TABLE}")
    return traffic


def _errors(bench: Bench | None) -> list[str]:
    if not bench:
        return ["", ""]
    workload = bench.workload(TABLE)
    with bench.connect() as db:
        answers = [answer(db, query, float("inf"), False) for query in workload]
    q_error, mean, _ = figures(bench, workload, answers)
    return [f"{q_error:.2f}", f"{mean:.1f}%"]
