"""flights3m arrives day by day under the scheduler, and is queried all along."""

import random
from collections import Counter
from datetime import date, timedelta
from statistics import mean, median
from typing import Any

import pg_bayes
from benchmarks.accuracy import answer
from benchmarks.bench import Bench
from benchmarks.drawn import with_truth
from pg_bayes.cli.tables import print_table

SOURCE, TABLE = "flights3m", "replayed"
_FIRST_DAY, _DAYS = date(2001, 1, 1), 181
_QUERIES = 2  # of each kind, at each of a day's two moments
_ALL, _WEEK = "any dates", "the last seven days"
_MOMENTS = ("before the scheduler's pass", "after it")


def run(bench: Bench) -> None:
    bench.load(SOURCE)
    queries, draw = bench.workload(SOURCE, "aqp"), random.Random(0)
    undated = [query for query in queries if "flight_date" not in _where(query["sql"])]
    results: list[tuple[str, str, bool, bool]] = []
    runs = []
    with bench.connect() as db, pg_bayes.connect(bench.dsn) as client:
        db.execute(f"DROP TABLE IF EXISTS {TABLE}; CREATE TABLE {TABLE} (LIKE {SOURCE})".encode())
        db.execute(f"CREATE INDEX ON {TABLE} USING brin (flight_date)".encode())
        db.execute("SELECT bn_schedule(%s)", [TABLE])
        for day in (_FIRST_DAY + timedelta(number) for number in range(_DAYS)):
            _add_day(db, day)
            for moment in _MOMENTS:
                runs += client.retrain() if moment == _MOMENTS[1] else []
                texts = [(_ALL, query["sql"]) for query in draw.sample(queries, _QUERIES)]
                texts += [(_WEEK, _in_week(q["sql"], day)) for q in draw.sample(undated, _QUERIES)]
                results += [(kind, moment, *_ask(bench, db, text)) for kind, text in texts]
        db.execute(f"DROP TABLE {TABLE}".encode())
    rows = [
        [kind or "all", moment or "both", *_shares(results, kind, moment)]
        for kind, moment in [("", ""), *((k, m) for k in (_ALL, _WEEK) for m in ("", *_MOMENTS))]
    ]
    names = ["queries", "moment", "asked", "within 10%", "from the model"]
    print_table(names, [*rows, ["goal", "", "", "97%", "50%"]], "Replay, with default settings")
    actions = Counter("failure" if run.failure else run.action for run in runs)
    seconds = {a: median(r.seconds for r in runs if r.action == a) for a in ("train", "refresh")}
    print_table(
        ["runs", "how many", "median time"],
        [[a, str(n), f"{seconds[a]:.1f} s" if a in seconds else ""] for a, n in actions.items()],
    )


def _add_day(db: Any, day: date) -> None:
    db.execute(f"INSERT INTO {TABLE} SELECT * FROM {SOURCE} WHERE flight_date = %s", [day])
    db.execute(f"SELECT brin_summarize_new_values('{TABLE}_flight_date_idx')")
    db.execute("SELECT pg_stat_force_next_flush()")
    # The clock moves with the data.
    aging = "UPDATE bayes.models SET trained_at = trained_at - interval '1 day' WHERE relation = %s"
    db.execute(aging + "::regclass", [TABLE])


def _where(text: str) -> str:
    return text.partition(" WHERE ")[2].partition(" GROUP BY ")[0]


def _in_week(text: str, today: date) -> str:
    head, grouping, keys = text.partition(" GROUP BY ")
    joining = "AND" if _where(text) else "WHERE"
    return f"{head} {joining} flight_date > '{today - timedelta(7)}'{grouping}{keys}"


def _ask(bench: Bench, db: Any, text: str) -> tuple[bool, bool]:
    """Whether the answer is within 10% of the truth, and whether the model gave it."""
    text = text.replace(SOURCE, TABLE)
    found = answer(db, {"id": 0, "sql": text, "spec": {"group": _keys(text)}}, None, True)
    if found["source"] == "exact":
        return True, False
    error = bench.scorer.error(with_truth(db, 0, text), found["groups"])
    return error <= 10, found["source"] == "model"


def _keys(text: str) -> list[str]:
    return text.removeprefix("SELECT ").partition(" FROM ")[0].split(", ")[:-1]


def _shares(results: list[tuple[str, str, bool, bool]], kind: str, moment: str) -> list[str]:
    chosen = [row[2:] for row in results if kind in ("", row[0]) and moment in ("", row[1])]
    return [str(len(chosen)), *(f"{mean(column):.1%}" for column in zip(*chosen, strict=True))]
