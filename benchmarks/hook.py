"""What the planner hook adds to planning on a warm connection, and to pgbench's lookups."""

import re
import subprocess
from random import Random
from statistics import median

from psycopg.conninfo import make_conninfo

from benchmarks.bench import Bench, fetch
from benchmarks.schemas import stats
from pg_bayes.cli.tables import print_table
from pg_bayes.client.downloads import fetch_postgresql

# Each run has constants of its own, so that nothing remembered answers it.
_QUERIES = {
    "one table": (
        "SELECT * FROM posts WHERE score >= {0} AND viewcount < {1} AND answercount <= {2}",
        "0.3 ms",
    ),
    "a join of five": (
        "SELECT count(*) FROM users u, posts p, votes v, badges b, postlinks l"
        " WHERE p.owneruserid = u.id AND b.userid = u.id AND v.postid = p.id"
        " AND l.relatedpostid = p.id AND p.score >= {0} AND u.reputation < {1}"
        " AND v.votetypeid <= {2}",
        "3 ms",
    ),
}
_RUNS = 300
_ROUNDS, _TRANSACTIONS = 25, 10_000


def run(bench: Bench) -> None:
    database = stats(bench)
    rows = []
    for name, (query, target) in _QUERIES.items():
        off, on = _planning(database, query)
        rows.append([name, f"{off:.3f}", f"{on:.3f}", f"{on - off:.3f} ms", target])
    off, on = _lookups(bench.database("pgbench"))
    rows.append(["pgbench -S", f"{off:.4f}", f"{on:.4f}", f"{on / off - 1:.1%}", "2%"])
    print_table(["", "off, ms", "on, ms", "added", "target"], rows, "The cost of the planner hook")


def _planning(bench: Bench, query: str) -> tuple[float, float]:
    """The median planning time with the hook off, and on."""
    random = Random(1)
    times: dict[str, list[float]] = {"off": [], "on": []}
    with bench.connect() as db:
        heard: list[object] = []
        db.add_notice_handler(heard.append)
        db.execute("SET pg_bayes.planner = on; SET pg_bayes.planner_notices = on")
        fetch(db, f"EXPLAIN {query.format(1, 1000, 3)}")
        assert heard, "the hook replaced no estimate"
        db.execute("RESET pg_bayes.planner_notices")
        for _ in range(_RUNS):
            text = query.format(random.randrange(20), random.randrange(9000), random.randint(2, 9))
            for setting, own in times.items():
                db.execute(f"SET pg_bayes.planner = {setting}".encode())
                (((explained,),),) = fetch(db, f"EXPLAIN (SUMMARY, FORMAT JSON) {text}")
                own.append(explained["Planning Time"])
    return median(times["off"]), median(times["on"])


def _lookups(bench: Bench) -> tuple[float, float]:
    """A transaction's time on a modelled table: without the module, and with the hook on."""
    _pgbench(bench.dsn, "--initialize", "--quiet")
    bench.train("pgbench_accounts")
    times: dict[str, list[float]] = {"session_preload_libraries=": [], "pg_bayes.planner=on": []}
    for _ in range(_ROUNDS):
        for setting, own in times.items():
            dsn = make_conninfo(bench.dsn, options=f"-c {setting}")
            report = _pgbench(dsn, "--select-only", "--no-vacuum", f"-t{_TRANSACTIONS}")
            own.append(1000 / float(re.findall(r"tps = ([\d.]+)", report)[0]))
    off, on = map(median, times.values())
    return off, on


def _pgbench(dsn: str, *options: str) -> str:
    command = [str(fetch_postgresql() / "pgbench"), *options, dsn]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
