"""Answers through retrainings, killed trainers, a killed server, and a million calls."""

import random
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any

import psutil
import psycopg

import pg_bayes
from benchmarks.bench import Bench, fetch, timed
from pg_bayes.cli.tables import print_table

SOURCE, TABLE = "flights", "enduring"
_CONNECTIONS, _RETRAININGS, _KILLS, _CALLS = 16, 20, 20, 1_000_000
# Each sum comes from another part of the model, so a mix of two models would match neither.
_QUERY = f"SELECT count(*), sum(distance), sum(month), sum(dep_delay) FROM {TABLE}"


def run(bench: Bench) -> None:
    bench.load(SOURCE)
    with bench.connect() as db:
        db.execute(f"DROP TABLE IF EXISTS {TABLE}; CREATE TABLE {TABLE} AS TABLE {SOURCE}".encode())
    bench.train(TABLE, "1MB")
    print_table(["", "measured"], [_while_retraining(bench), *_kills(bench)], "Endurance")
    print_table(["calls", "a backend's private memory"], _memory(bench))


def _modelled(db: Any) -> tuple[int, ...]:
    ((row,),) = fetch(db, "SELECT bn_aqp(%s, 'infinity', false)", [_QUERY])
    return tuple(round(value) for value in list(row.values())[:4])


def _add_rows(db: Any) -> tuple[int, ...]:
    """Give the true answer afterwards."""
    db.execute(f"INSERT INTO {TABLE} SELECT * FROM {SOURCE} TABLESAMPLE BERNOULLI (0.5)")
    db.execute("SELECT pg_stat_force_next_flush()")
    return tuple(map(round, fetch(db, _QUERY)[0]))


def _while_retraining(bench: Bench) -> list[str]:
    done = Event()

    def ask() -> Counter[Any]:
        answers: Counter[Any] = Counter()
        with bench.connect() as db:
            while not done.wait(0.02):
                try:
                    answers[_modelled(db)] += 1
                except psycopg.Error:
                    answers["error"] += 1
        return answers

    with ThreadPoolExecutor(_CONNECTIONS) as pool, pg_bayes.connect(bench.dsn) as client:
        truths = {_modelled(client.connection)}
        readers = [pool.submit(ask) for _ in range(_CONNECTIONS)]
        try:
            for number in range(_RETRAININGS):
                truths.add(_add_rows(client.connection))
                client.retrain(TABLE) if number % 2 else client.train(TABLE, max_size="1MB")
        finally:
            done.set()
    answers = sum((reader.result() for reader in readers), Counter[Any]())
    errors = answers.pop("error", 0)
    mixed = sum(count for found, count in answers.items() if found not in truths)
    return [
        f"{_CONNECTIONS} connections through {_RETRAININGS} retrainings",
        f"{answers.total():,} answers from {len(answers)} models; {errors} errors; {mixed} mixed",
    ]


def _kills(bench: Bench) -> list[list[str]]:
    program = Path(sys.executable).with_name("pg-bayes")
    command = [str(program), "train", TABLE, "--max-size", "1MB", "-d", bench.dsn]
    seconds = timed(lambda: subprocess.run(command, capture_output=True, check=True))
    moments, outcomes = random.Random(0), list[str]()
    while (number := len(outcomes)) <= _KILLS:
        with bench.connect() as db:
            old, new = _modelled(db), _add_rows(db)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as trainer:
            time.sleep(seconds * (moments.random() if number < _KILLS else 0.5))
            if trainer.poll() is not None:
                seconds *= 0.9  # it was done already, which does not count
                continue
            if number == _KILLS:
                _kill_server(bench)
            trainer.kill()
        with bench.connect() as db:
            found = _modelled(db)
        outcome = "the new" if found == new else "WRONG"
        outcomes.append("the old model" if found == old else outcome)
    told = ", ".join(f"{name} {count} times" for name, count in Counter(outcomes[:-1]).items())
    return [[f"The trainer killed {_KILLS} times", told], ["The server killed", outcomes[-1]]]


def _kill_server(bench: Bench) -> None:
    with bench.connect() as db:
        postmaster = psutil.Process(db.info.backend_pid).parent()
    assert postmaster
    processes = [postmaster, *postmaster.children()]
    for process in processes:
        if process.is_running():
            process.kill()
    psutil.wait_procs(processes, timeout=30)
    bench.start()


def _memory(bench: Bench) -> list[list[str]]:
    """No two calls in a row are alike, and every text has a constant that is new."""
    bench.train(SOURCE, "1MB")
    counts, aggregates = (bench.workload(SOURCE, kind) for kind in ("count", "aqp"))
    filters = [query["sql"].partition(" WHERE ")[2] for query in counts]
    texts = [query["sql"] for query in aggregates if " WHERE " in query["sql"]]
    draw, rows, batch = random.Random(0), [], 1000
    with bench.connect() as db:
        backend = psutil.Process(db.info.backend_pid)
        for done in range(batch, _CALLS + 1, batch):
            extras = [f"distance < {draw.uniform(2000, 5000):.6f} AND " for _ in range(batch)]
            plain = [extra + draw.choice(filters) for extra in extras[100:]]
            db.execute(
                f"SELECT bn_count('{SOURCE}', f, 'inf') FROM unnest(%s::text[]) f", [plain[100:]]
            )
            db.execute(
                f"SELECT bn_sum('{SOURCE}', 'air_time', f, 'inf') FROM unnest(%s::text[]) f",
                [plain[:100]],
            )
            extras[:10] = [
                f"abs(distance) < {draw.uniform(2000, 5000):.6f} AND " for _ in range(10)
            ]
            whole = [draw.choice(texts).replace(" WHERE ", f" WHERE {e}") for e in extras[:100]]
            db.execute("SELECT count(*) FROM unnest(%s::text[]) q, bn_aqp(q, 'infinity')", [whole])
            if done in (_CALLS // 100, _CALLS // 10) or done % (_CALLS // 4) == 0:
                memory = backend.memory_info()
                rows.append([f"{done:,}", f"{(memory.rss - memory.shared) / 2**20:.0f} MB"])
    return rows
