"""One training from start to end: read the table in one snapshot, then store its model."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass

from pg_bayes.errors import InvalidInput
from pg_bayes.learn.scan import Progress
from pg_bayes.learn.train import Options, learn
from pg_bayes.store import models
from pg_bayes.store.catalog import describe_table
from pg_bayes.store.database import Database

_SETTINGS = {
    "search_path": "pg_catalog, pg_temp",
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "extra_float_digits": "1",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
}


@dataclass(frozen=True)
class Trained:
    """What a training made."""

    model: models.ModelInfo
    left_out: dict[str, str]  # the reason for each column that the model lacks
    exact: bool  # whether the model holds the whole table


def train(
    db: Database,
    transaction: Callable[[], AbstractContextManager[object]],
    oid: int,
    options: Options,
    progress: Progress,
) -> Trained:
    """Learn a table's model and put it in the place of the one before."""
    table = describe_table(db, oid)
    models.require_owner(db, table)
    if db.rows(_IS_TEMPORARY, str(oid))[0][0]:
        raise InvalidInput(
            f"{table.name} is a temporary table", "Copy it to an ordinary one first.", "42809"
        )
    with transaction():
        db.rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        if table.relkind in ("r", "p"):
            # Before the snapshot is taken, or a rewrite that ends meanwhile would look empty.
            db.rows(f"LOCK TABLE {table.sql} IN ACCESS SHARE MODE")
        _configure(db, _SETTINGS)
        ((read_at,),) = db.rows("SELECT now()::text")
        seen = models.footprint(db, table)
        _configure(db, {"row_security": "off"})  # a policy that hides rows now raises an error
        learned = learn(db, describe_table(db, oid), options, progress)
    with transaction():
        _configure(db, _SETTINGS)
        models.save(db, table, learned.network, asdict(options), seen, read_at)
    network = learned.network
    exact = len(network.families) <= 1 and not any(column.spans for column in network.columns)
    return Trained(models.list_models(db, oid)[0], learned.left_out, exact)


_IS_TEMPORARY = (
    "SELECT relpersistence OPERATOR(pg_catalog.=) 't' FROM pg_catalog.pg_class"
    " WHERE oid OPERATOR(pg_catalog.=) $1::pg_catalog.oid"
)


def _configure(db: Database, settings: dict[str, str]) -> None:
    for name, value in settings.items():
        db.rows("SELECT pg_catalog.set_config($1, $2, true)", name, value)
