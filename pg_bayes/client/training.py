"""Check a request to train some tables, before any of them is read."""

from collections.abc import Callable, Sequence
from functools import partial

from pg_bayes.errors import InvalidInput
from pg_bayes.learn.joins.known import parse_join
from pg_bayes.learn.reading.attributes import find_attribute
from pg_bayes.learn.reading.scan import Progress
from pg_bayes.learn.train import Options
from pg_bayes.learn.upkeep import job
from pg_bayes.store.database import Database


def plan_trainings(
    db: Database,
    oid_of: Callable[[str], int],
    tables: Sequence[str],
    options: Options,
    joins: Sequence[str],
) -> list[tuple[str, Callable[[Progress], job.Trained]]]:
    """Declare the joins, and give each table's name and its training."""
    named = {}
    for table in tables:
        described = job.check_trainable(db, oid_of(table))
        for name in options.columns or ():
            find_attribute(described, name)
        named[described.oid] = table
    declared = {text: parse_join(db, text, oid_of) for text in joins}
    for text, join in declared.items():
        if join.left not in named and join.right not in named:
            raise InvalidInput(
                f"the join {text} is of no table that is being trained",
                "Name its tables too, as in: pg-bayes train a b --join a.b_id=b.id",
            )
    if declared:
        job.declare(db, list(declared.values()))
    train, oids = partial(job.train, db), list(named)
    return [
        (named[oid], partial(train, oid, options, later=oids[number + 1 :]))
        for number, oid in enumerate(oids)
    ]
