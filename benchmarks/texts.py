"""Counts that name one of some 100,000 texts, beside a uniform sample of the model's size."""

from random import Random

import numpy as np

from benchmarks.bench import Bench, fetch
from pg_bayes.cli.tables import print_table

_QUERIES = 600
_SAMPLE_ROW_BYTES = 9  # three for the text, and one or two for each other value
_OTHERS = {"origin_state": "=", "hour": "=", "flight_date": ">=", "delay": "<="}
_TEXTS = {
    "route, hour and month": "concat_ws('-', origin, dest, hour, to_char(flight_date, 'Mon'))",
    "the same, hashed": "md5(concat(origin, dest, hour, to_char(flight_date, 'Mon')))",
    "route and delay": "concat(origin, ' to ', dest, ', ', delay / 5)",
}


def run(bench: Bench) -> None:
    bench.load("flights3m")
    rows = [[name, *_figures(bench, text)] for name, text in _TEXTS.items()]
    headings = ["text", "values", "pg_bayes: q-error, 95th", "a sample of 4 MB", "bounds hold"]
    print_table(headings, rows, "Counts on a text column, from the model")


def _figures(bench: Bench, text: str) -> list[str]:
    share = 4 * 2**20 / _SAMPLE_ROW_BYTES / 3e6
    with bench.connect() as db:
        db.execute("DROP TABLE IF EXISTS texts; SELECT setseed(0)")
        columns = ", ".join(_OTHERS)
        db.execute(
            f"CREATE TABLE texts AS SELECT {text} AS name, {columns} FROM flights3m".encode()
        )
        db.execute("CREATE INDEX ON texts (name); ANALYZE texts; SELECT pg_stat_force_next_flush()")
        bench.training_seconds.pop(("texts", "4MB"), None)
        bench.train("texts")
        drawn = (
            f"SELECT name, {'::text, '.join(_OTHERS)}::text FROM texts ORDER BY random() LIMIT %s"
        )
        random, errors, held = Random(0), [], []
        for name, *values in fetch(db, drawn, [_QUERIES]):
            tests = [f"{c} {o} '{v}'" for (c, o), v in zip(_OTHERS.items(), values, strict=True)]
            where = " AND ".join([f"name = '{name}'", *random.sample(tests, random.randint(0, 2))])
            sampled = f"count(*) FILTER (WHERE hashtid(ctid) < {int(share * 2**32) - 2**31})"
            ((true, seen),) = fetch(db, f"SELECT count(*), {sampled} FROM texts WHERE {where}")
            query = f"SELECT count(*) FROM texts WHERE {where}"
            ((row,),) = fetch(db, "SELECT bn_aqp(%s, 'infinity', false)", [query])
            guesses = np.maximum([row["count"], seen / share], 1)
            errors.append(np.maximum(guesses / true, true / guesses))
            held.append(row["_bounds"]["count"][0] <= true <= row["_bounds"]["count"][1])
        ((distinct,),) = fetch(db, "SELECT count(DISTINCT name) FROM texts")
        db.execute("DROP TABLE texts")
    ours, theirs = np.percentile(errors, 95, axis=0)
    return [f"{distinct:,}", f"{ours:.2f}", f"{theirs:.2f}", f"{np.mean(held):.1%}"]
