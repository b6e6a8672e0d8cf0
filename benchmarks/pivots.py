"""A backend's memory for a pivot of many columns."""

import re
from pathlib import Path

from benchmarks.bench import Bench, fetch, timed
from pg_bayes.cli.tables import print_table

_TABLE = """
CREATE TABLE IF NOT EXISTS pivoted AS
SELECT timestamptz '2025-01-01' + n * interval '7.7 s' AS at, (random() * 89)::int AS kind,
    (random() * 30)::int AS country, (random() * 25)::int AS page, (random() * 200)::int AS tenant,
    exp(random() * 6)::numeric(10, 2) AS amount
FROM generate_series(1, 1000000) AS n;
SELECT pg_stat_force_next_flush()
"""
_COLUMNS = {
    "FILTER": "sum(amount) FILTER (WHERE kind = {})",
    "CASE": "sum(CASE WHEN kind = {} THEN amount ELSE 0 END)",
}


def run(bench: Bench) -> None:
    with bench.connect() as db:
        db.execute(_TABLE)
    bench.train("pivoted")
    rows = []
    for name, column in _COLUMNS.items():
        (one, _), (many, seconds) = (_peak(bench, column, count) for count in (1, 90))
        rows.append([name, f"{one:.0f} MB", f"{many - one:+.0f} MB", f"{seconds:.1f} s"])
    headings = ["", "peak with 1 column", "with 90; the limit is +100 MB", "their time"]
    print_table(headings, rows, "A pivot on 1,000,000 rows, from the model")


def _peak(bench: Bench, column: str, count: int) -> tuple[float, float]:
    """A new backend's greatest resident megabytes, as Linux tells them, and its seconds."""
    columns = ", ".join(map(column.format, range(count)))
    query = f"SELECT country, {columns} FROM pivoted WHERE tenant > 3 GROUP BY 1"
    with bench.connect() as db:
        seconds = timed(fetch, db, "SELECT bn_aqp(%s, 'infinity', false)", [query])
        status = Path(f"/proc/{db.info.backend_pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024, seconds
