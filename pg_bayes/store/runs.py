"""Which tables are due, whose turn it is to train one, and the record of what was done."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pg_bayes.errors import Error
from pg_bayes.store.database import Database

_SCHEDULED = """
SELECT relation::pg_catalog.int8 AS oid, relation::pg_catalog.text AS name, bayes.resting(relation)
FROM bayes.schedules s WHERE bayes.owns(relation) AND bayes.is_set(s) ORDER BY 2
"""
_LOCK = "(bayes.lock_key(), $1::pg_catalog.oid::pg_catalog.int4)"


@dataclass
class Run:
    """A row of the view bn_runs."""

    relation: str
    action: str  # train or refresh
    reason: str
    seconds: float = 0.0
    failure: Error | None = None

    def summary(self) -> str:
        if self.failure:
            return f"Could not retrain {self.relation}: {self.failure.message}."
        done = "Refreshed" if self.action == "refresh" else "Trained"
        return f"{done} {self.relation} in {self.seconds:.1f} s: {self.reason}."


def scheduled(db: Database) -> dict[int, tuple[str, bool]]:
    """This role's scheduled tables: each one's name, and whether it failed only just now."""
    return {oid: (name, resting) for oid, name, resting in db.rows(_SCHEDULED)}


def why_due(db: Database, oid: int) -> str | None:
    rows = db.rows(
        "SELECT bayes.due(s) FROM bayes.schedules s"
        " WHERE relation OPERATOR(pg_catalog.=) $1::pg_catalog.oid",
        str(oid),
    )
    return rows[0][0] if rows else None


def remembered_options(db: Database, oid: int) -> dict[str, Any]:
    ((text,),) = db.rows("SELECT bayes.options($1::pg_catalog.oid)::pg_catalog.text", str(oid))
    options: dict[str, Any] = json.loads(text)
    return options


@contextmanager
def turn(db: Database, oid: int, wait: bool) -> Iterator[bool]:
    """Keep others from training a table. Gives False if one is at it, and we are not to wait."""
    if wait:
        db.rows(f"SELECT FROM pg_catalog.pg_advisory_lock{_LOCK}", str(oid))
    elif not db.rows(f"SELECT pg_catalog.pg_try_advisory_lock{_LOCK}", str(oid))[0][0]:
        yield False
        return
    try:
        yield True
    finally:
        with suppress(Error):  # a lost connection has lost its locks too
            db.rows(f"SELECT pg_catalog.pg_advisory_unlock{_LOCK}", str(oid))


def begin(db: Database, oid: int, run: Run) -> None:
    db.rows(
        "SELECT FROM bayes.begin_run($1::pg_catalog.oid, $2, $3)", str(oid), run.action, run.reason
    )


def end(db: Database, oid: int, run: Run) -> None:
    db.rows(
        "SELECT FROM bayes.end_run($1::pg_catalog.oid, $2, $3, $4)",
        *(str(oid), run.action, run.reason, run.failure.message if run.failure else None),
    )


def prolong(db: Database, oid: int) -> None:
    """Add what followed the storing of a model to the time of its run."""
    db.rows("SELECT FROM bayes.prolong_run($1::pg_catalog.oid)", str(oid))
