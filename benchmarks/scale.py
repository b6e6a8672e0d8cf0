"""flights3m ten times over, with later dates: training, answering and refreshing at that size."""

import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import mean
from threading import Event, Thread
from typing import Any

import pg_bayes
from benchmarks.accuracy import answer
from benchmarks.bench import Bench, fetch, median_seconds, timed
from benchmarks.drawn import drawn_workload
from pg_bayes.cli.tables import print_table

SMALL, LARGE, PARTED = "flights3m", "flights30m", "flights30m_parted"
_DAYS = 182  # of flights3m
_QUERIES = 300
_COMMITS = "DO 'BEGIN FOR n IN 1 .. 9999 LOOP PERFORM txid_current(); COMMIT; END LOOP; END'"
_OTHERS = "hour, origin, origin_state, dest, dest_state, delay, distance"


def run(bench: Bench) -> None:
    bench.load(SMALL)
    with bench.connect() as db:
        load_large(db)
    rows = []
    for table in (SMALL, LARGE, PARTED):
        # In a process of its own, so that the peak memory is the training's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds, megabytes = pool.submit(_train, bench.dsn, table).result()
        times = [f"{t * 1e3:.2f} ms" for t in _answering(bench, table)]
        rows.append([table, f"{seconds:.1f} s", f"{megabytes:,.0f} MB", *times])
    names = ["", "training", "its memory", "bn_count", "bn_aqp", "bn_count beside a writer"]
    goals = ["goal", "10 times the first", "1,500 MB", "as the first", "as the first", ""]
    print_table(names, [*rows, goals], "Scale")
    print_table(
        ["", "refresh", "training", "times faster", "mean error: refreshed", "trained"],
        [*(_refreshing(bench, table) for table in (SMALL, LARGE)), ["goal", "", "", "10", "", ""]],
        "Adding 1% of new rows",
    )


def _copies(first: int, last: int) -> str:
    return (
        f"SELECT flight_date + {_DAYS} * copy AS flight_date, {_OTHERS}"
        f" FROM generate_series({first}, {last}) AS copy, {SMALL}"
    )


def load_large(db: Any) -> None:
    if fetch(db, "SELECT to_regclass(%s)", [PARTED])[0][0]:
        return
    with db.transaction():
        db.execute(f"CREATE TABLE {LARGE} (LIKE {SMALL})")
        for copy in range(10):
            db.execute(f"INSERT INTO {LARGE} {_copies(copy, copy)}")
        db.execute(f"CREATE TABLE {PARTED} (LIKE {SMALL}) PARTITION BY RANGE (flight_date)")
        for number in range(365):
            ends = (f"(date '2001-01-01' + {5 * n})" for n in (number, number + 1))
            bounds = "FOR VALUES FROM {} TO {}".format(*ends)
            db.execute(f"CREATE TABLE {PARTED}_{number} PARTITION OF {PARTED} {bounds}")
        db.execute(f"INSERT INTO {PARTED} TABLE {LARGE}")
    db.execute(f"VACUUM ANALYZE {LARGE}, {PARTED}")


def _train(dsn: str, table: str) -> tuple[float, float]:
    with pg_bayes.connect(dsn) as client:
        seconds = timed(client.train, table)
    # getrusage() would give the parent's peak, if that is higher.
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, int(peak) / 1024


def _answering(bench: Bench, table: str) -> list[float]:
    """Median times. Beside a writer, transactions keep ending, so nothing checked can be kept."""
    counts, aggregates = (bench.workload(SMALL, kind) for kind in ("count", "aqp"))
    call = f"SELECT bn_count('{table}', %s, 'infinity', false)"
    count = [(call, [q["sql"].split(" WHERE ")[1]]) for q in counts]
    aqp = [
        ("SELECT bn_aqp(%s, 'infinity', false)", [query["sql"].replace(SMALL, table)])
        for query in aggregates
    ]
    done = Event()

    def write() -> None:
        with bench.connect() as other:
            while not done.is_set():
                other.execute(_COMMITS)

    with bench.connect() as db:
        round_trip = median_seconds(db, [("SELECT 1", None)] * 1000)
        times = [median_seconds(db, count), median_seconds(db, aqp)]
    with bench.connect() as db:
        (writer := Thread(target=write)).start()
        try:
            times.append(median_seconds(db, count))
        finally:
            done.set()
            writer.join()
    return [time - round_trip for time in times]


def _refreshing(bench: Bench, table: str) -> list[str]:
    with bench.connect() as db, pg_bayes.connect(bench.dsn) as client:
        ((rows, last),) = fetch(db, f"SELECT count(*), max(flight_date) FROM {table}")
        shift = f"flight_date + (date '{last}' - date '2000-12-31')"
        added = f"SELECT {shift}, {_OTHERS} FROM {SMALL} LIMIT {rows // 100}"
        db.execute(f"INSERT INTO {table} {added}".encode())
        db.execute("SELECT pg_stat_force_next_flush()")
        try:
            (refresh,) = client.retrain(table)
            workload = drawn_workload(bench, table, _QUERIES)
            errors = [_mean_error(bench, workload)]
            training = timed(client.train, table)
            errors.append(_mean_error(bench, workload))
        finally:
            db.execute(f"DELETE FROM {table} WHERE flight_date > %s".encode(), [last])
            db.execute(f"VACUUM {table}".encode())
            client.drop(table)
            bench.training_seconds.pop((table, "4MB"), None)
    took = f"{refresh.seconds:.2f} s" if refresh.action == "refresh" else refresh.summary()
    ratio = f"{training / refresh.seconds:.0f}"
    return [table, took, f"{training:.1f} s", ratio, *(f"{error:.2f}%" for error in errors)]


def _mean_error(bench: Bench, workload: list[dict[str, Any]]) -> float:
    with bench.connect() as db:
        answers = [answer(db, query, float("inf"), False)["groups"] for query in workload]
    return float(mean(map(bench.scorer.error, workload, answers)))
