"""Whether the contract holds on tables and queries that are made to break it."""

import time

import click

from benchmarks.bench import Bench
from benchmarks.hostile.judge import Score
from benchmarks.hostile.kinds import KINDS
from benchmarks.hostile.summary import print_scores
from benchmarks.hostile.trial import trial

# Each kind's seeds, with their rows and sizes.
_TABLES = {1: (400_000, "1MB"), 2: (400_000, "1536kB"), 3: (600_000, "2MB")}
# Few tables are larger, as training and the true answers take most of the time.
_LARGE = dict.fromkeys([("segments", 3), ("heavy", 3)], (1_000_000, "4MB"))
_QUERIES = 200


def run(bench: Bench) -> None:
    dsn = bench.database("hostile").dsn
    scores = {kind: Score() for kind in KINDS}
    plan = [(kind, seed) for kind in KINDS for seed in _TABLES]
    for number, (kind, seed) in enumerate(plan, 1):
        rows, size = _LARGE.get((kind, seed), _TABLES[seed])
        title = f"{number}/{len(plan)} {kind}, seed {seed}, {rows:,} rows, {size}"
        click.echo(f"{title}: ", nl=False, err=True)
        start = time.perf_counter()
        scores[kind] += trial(dsn, kind, seed, rows, size, _QUERIES)
        click.echo(f"{time.perf_counter() - start:.0f} s", err=True)
    print_scores(scores, offenders=2)
