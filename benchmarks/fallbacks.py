"""What it costs to decide on the exact query: for a large error, and for a query past a limit."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import Bench, fetch, timed
from pg_bayes.cli.tables import print_table

TABLE = "flights3m"
_DECIDE = "SELECT bayes.answer(%s, NULL, true) IS NULL"
_COUNT = f"SELECT count(*) FROM {TABLE} WHERE "
# Each at the limit's size, and then at ten times that.
_PAST_LIMITS = {
    "length": lambda n: _COUNT + f"origin <> '{'x' * 100_000 * n}'",
    "nesting": lambda n: _COUNT + "(" * 25 * n + "hour = 1" + ")" * 25 * n,
    "OR terms": lambda n: (
        _COUNT + " OR ".join(f"(hour = {i % 24} AND delay = {i})" for i in range(65 * n))
    ),
    "groups": lambda n: (
        f"SELECT count(*) FROM {TABLE} GROUP BY origin, dest, flight_date"
        + ", hour, delay" * (n > 1)
    ),
}


def run(bench: Bench) -> None:
    bench.load(TABLE)
    bench.train(TABLE)
    texts = [query["sql"] for query in bench.workload(TABLE, "aqp")]
    rows = []
    with bench.connect() as db:
        first = [(timed(fetch, db, _DECIDE, [text]), text) for text in texts]
        refused = [(seconds, text) for seconds, text in first if fetch(db, _DECIDE, [text])[0][0]]
        again = [timed(fetch, db, _DECIDE, [text]) for _, text in refused]
    for name, times in (("first time", [seconds for seconds, _ in refused]), ("again", again)):
        median, worst = np.percentile(times, [50, 95]) * 1e3
        rows.append([f"error over max_error, {name}", f"{median:.2f}; 95th {worst:.2f}", ""])
    for name, make in _PAST_LIMITS.items():
        rows += [[f"{name}, {n}x", *_past_limit(bench, make(n))] for n in (1, 10)]
    print_table(["cause", "added, in ms", "added peak memory"], rows, f"Fallbacks on {TABLE}")


def _past_limit(bench: Bench, text: str) -> list[str]:
    with bench.connect() as db:
        fetch(db, _DECIDE, [_COUNT + "hour + 0 = 1 AND delay > 3 AND flight_date > '2001-02-02'"])
        before = _peak_megabytes(db)
        seconds = timed(fetch, db, _DECIDE, [text])
        grown = _peak_megabytes(db) - before
        assert fetch(db, _DECIDE, [text])[0][0], "the model answered"
    return [f"{seconds * 1e3:.1f}", f"{grown:.0f} MB"]


def _peak_megabytes(db: Any) -> float:
    status = Path(f"/proc/{db.info.backend_pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024
