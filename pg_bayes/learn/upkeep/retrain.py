"""Bring models up to date: by a refresh where that will do, and else by a full training."""

from collections.abc import Iterator
from contextlib import suppress

from pg_bayes.errors import DamagedModel, Error
from pg_bayes.learn.reading.scan import Progress
from pg_bayes.learn.train import Options
from pg_bayes.learn.upkeep import job
from pg_bayes.learn.upkeep.extend import Outgrown
from pg_bayes.store import models, runs
from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database
from pg_bayes.store.runs import Run

_WORSE_ERROR = 0.1


def retrain_due(db: Database, progress: Progress, patient: bool = False) -> Iterator[Run]:
    """Each of this role's tables that is due, unless another worker is at it.

    If `patient`, a table that has only just failed waits for a later pass.
    """
    models.tidy(db)
    for oid, (name, resting) in runs.scheduled(db).items():
        with runs.turn(db, oid, wait=False) as ours:
            # Only now, since another worker may have finished a moment ago.
            reason = ours and not (patient and resting) and runs.why_due(db, oid)
            run = _attempt(db, oid, Run(name, "train", reason), progress) if reason else None
        if run:
            yield run


def retrain_now(db: Database, table: Table, progress: Progress) -> Run:
    """One table, whether it is due or not."""
    with runs.turn(db, table.oid, wait=True):
        return _attempt(db, table.oid, Run(table.name, "train", "requested"), progress)


def _attempt(db: Database, oid: int, run: Run, progress: Progress) -> Run:
    def named(stage: str, done: float) -> None:
        progress(f"{run.relation}: {stage}", done)

    try:
        with job.recorded(db, oid, run):
            job.publish(db, _draft(db, job.check_trainable(db, oid), run, named), run, named)
    except Exception:
        if not run.failure:  # not even the record could be made
            raise
    return run


def _draft(db: Database, table: Table, run: Run, progress: Progress) -> job.Draft:
    options = Options.of(runs.remembered_options(db, table.oid))
    try:
        with suppress(DamagedModel):
            draft = job.take_in_new_rows(db, table, options, progress)
            run.action = "refresh"
            return draft
    except Outgrown as outgrown:
        run.reason += f", and {outgrown}" if models.list_models(db, table.oid) else ""
    draft, _ = job.learn_anew(db, table, options, progress)
    _require_no_worse(db, table, draft)
    return draft


def _require_no_worse(db: Database, table: Table, draft: job.Draft) -> None:
    """Keep a model that still describes most of its table, in place of a far worse one."""
    if db.rows("SELECT bayes.predates_samples($1::pg_catalog.oid)", str(table.oid))[0][0]:
        return  # its network had all of the bytes, so the two errors do not compare
    error = draft.network.notes.get("error", 0.0)
    for old in models.list_models(db, table.oid):
        if old.error is not None and error > old.error + old.changed + _WORSE_ERROR:
            raise Error(
                f"the new model's error is {error:.1%}, and the old one's {old.error:.1%}",
                f"To accept it, or to give it a larger size, run: pg-bayes train {table.name}",
                "55000",
            )
