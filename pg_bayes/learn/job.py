"""One training from start to end: read the table in one snapshot, then store its model."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from typing import Any

from pg_bayes.errors import Error, InvalidInput
from pg_bayes.learn.calibrate import calibrate
from pg_bayes.learn.fit import size_of
from pg_bayes.learn.joins import key_columns, known_joins, spell_join
from pg_bayes.learn.link import measure_link
from pg_bayes.learn.scan import Progress
from pg_bayes.learn.train import Options, learn
from pg_bayes.model.network import Network
from pg_bayes.store import links, models
from pg_bayes.store.catalog import Table, describe_table
from pg_bayes.store.database import Database
from pg_bayes.store.links import Join

Transaction = Callable[[], AbstractContextManager[object]]

_SETTINGS = {
    "search_path": "pg_catalog, pg_temp",
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "extra_float_digits": "1",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "pg_bayes.approximate": "off",
}
# The other table is closed to this role, has gone, or has a damaged model.
_UNREADABLE = ("42501", "42P01", "42703", "XX001")
_OBSTACLES = """
SELECT relpersistence OPERATOR(pg_catalog.=) 't' AS temporary,
    pg_catalog.current_setting('transaction_read_only')::pg_catalog.bool AS read_only
FROM pg_catalog.pg_class WHERE oid OPERATOR(pg_catalog.=) $1::pg_catalog.oid
"""


@dataclass(frozen=True)
class Trained:
    """What a training made."""

    model: models.ModelInfo
    left_out: dict[str, str]  # the reason for each column that the model lacks
    exact: bool  # whether the model holds the whole table
    joins: list[str]  # all that are known of the table, as in T.A=U.B


def check_trainable(db: Database, oid: int) -> Table:
    """Raise an error unless this role can store a model of the table."""
    table = describe_table(db, oid)
    models.require_owner(db, table)
    ((temporary, read_only),) = db.rows(_OBSTACLES, str(oid))
    if read_only:
        raise InvalidInput(
            "this connection is read-only, and cannot store a model",
            "Train on the primary server, with default_transaction_read_only off.",
            "25006",
        )
    if temporary:
        raise InvalidInput(
            f"{table.name} is a temporary table", "Copy it to an ordinary one first.", "42809"
        )
    return table


def declare(db: Database, transaction: Transaction, joins: Sequence[Join]) -> None:
    """Remember some joins, for this training and later ones."""
    with transaction():
        _configure(db, _SETTINGS)
        for join in joins:
            links.declare(db, join)


def train(
    db: Database,
    transaction: Transaction,
    oid: int,
    options: Options,
    progress: Progress,
    later: Collection[int] = (),
) -> Trained:
    """Learn a table's model, put it in the place of the one before, and measure its joins.

    Joins with the tables that are to be trained `later` are left for then.
    """
    table = check_trainable(db, oid)
    counted = models.counters(db, table)
    with transaction():
        db.rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        if table.relkind in ("r", "p"):
            # Before the snapshot is taken, or a rewrite that ends meanwhile would look empty.
            db.rows(f"LOCK TABLE {table.sql} IN ACCESS SHARE MODE")
        _configure(db, _SETTINGS)
        seen = models.footprint(db, table, counted)
        joins = known_joins(db, oid)
        options = replace(options, keys=key_columns(joins, oid))
        _configure(db, {"row_security": "off"})  # a policy that hides rows now raises an error
        table = describe_table(db, oid)
        learned = learn(db, table, options, progress)
    network = learned.network
    _annotate(network, calibrate(db, table, network, learned.sample, progress), options.max_size)
    with transaction():
        _configure(db, _SETTINGS)
        models.save(db, table, network, asdict(options), seen)
    due = [join for join in joins if join.left not in later and join.right not in later]
    for number, join in enumerate(due):
        progress("measuring its joins", number / len(due))
        _link(db, transaction, join)
    names = [spell_join(db, join) for join in joins]
    return Trained(models.list_models(db, oid)[0], learned.left_out, network.exact, names)


def _link(db: Database, transaction: Transaction, join: Join) -> None:
    try:
        with transaction():
            db.rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            _configure(db, _SETTINGS | {"jit": "off", "work_mem": "64MB"})
            measured = measure_link(db, join)
    except Error as failure:
        if failure.sqlstate not in _UNREADABLE:
            raise
        return
    if measured:
        with transaction():
            _configure(db, _SETTINGS)
            links.save_link(db, *measured)


def _annotate(network: Network, notes: dict[str, Any], max_size: int) -> None:
    """Keep as much of the notes as fits. Without its calibration, a model has wide bounds."""
    for network.notes in (notes, {"error": notes["error"]}, {}):
        if size_of(network) <= max_size:
            return


def _configure(db: Database, settings: dict[str, str]) -> None:
    for name, value in settings.items():
        db.rows("SELECT pg_catalog.set_config($1, $2, true)", name, value)
