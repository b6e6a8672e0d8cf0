"""One training from start to end: read the table in one snapshot, then store its model."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from time import perf_counter

from pg_bayes.errors import Error, InvalidInput
from pg_bayes.learn.error import mean_error
from pg_bayes.learn.joins.carry import Carrier, Growth
from pg_bayes.learn.joins.known import key_columns, known_joins, spell_join
from pg_bayes.learn.joins.measure import measure_joins
from pg_bayes.learn.reading.scan import Progress
from pg_bayes.learn.reading.settings import SETTINGS, configure, pinned
from pg_bayes.learn.train import Options, learn
from pg_bayes.learn.upkeep.audit import require_intact
from pg_bayes.learn.upkeep.extend import Outgrown
from pg_bayes.learn.upkeep.refresh import refresh
from pg_bayes.model.format import dump
from pg_bayes.model.network import Network
from pg_bayes.store import links, models, runs
from pg_bayes.store.catalog import Table, describe_table
from pg_bayes.store.database import Database
from pg_bayes.store.footprints import Footprint, take_footprint, vacuum
from pg_bayes.store.links import Join
from pg_bayes.store.runs import Run

_TEMPORARY = """
SELECT relpersistence OPERATOR(pg_catalog.=) 't'
FROM pg_catalog.pg_class WHERE oid OPERATOR(pg_catalog.=) $1::pg_catalog.oid
"""


@dataclass(frozen=True)
class Trained:
    """What a training made."""

    model: models.ModelInfo
    left_out: dict[str, str]  # the reason for each column that the model lacks
    exact: bool  # whether the model holds the whole table
    joins: list[str]  # all that are known of the table, as in T.A=U.B


@dataclass
class Draft:
    """A model that is yet to be stored."""

    table: Table
    options: Options
    seen: Footprint
    joins: list[Join]
    growth: Growth | None = None  # of a refresh
    network: Network = field(init=False)
    parts: dict[str, bytes] = field(init=False)

    @property
    def size(self) -> int:
        return sum(map(len, self.parts.values()))


def check_trainable(db: Database, oid: int) -> Table:
    """Raise an error unless this role can store a model of the table."""
    table = describe_table(db, oid)
    models.require_owner(db, table)
    require_writable(db)
    if db.rows(_TEMPORARY, str(oid))[0][0]:
        raise InvalidInput(
            f"{table.name} is a temporary table", "Copy it to an ordinary one first.", "42809"
        )
    models.tidy(db)
    return table


def require_writable(db: Database) -> None:
    if db.rows("SELECT pg_catalog.current_setting('transaction_read_only')")[0][0] == "on":
        raise InvalidInput(
            "this connection is read-only, and cannot store a model",
            "Train on the primary server, with default_transaction_read_only off.",
            "25006",
        )


def declare(db: Database, joins: Sequence[Join]) -> None:
    """Remember some joins, for this training and later ones."""
    with pinned(db):
        for join in joins:
            links.declare(db, join)


def train(
    db: Database, oid: int, options: Options, progress: Progress, later: Collection[int] = ()
) -> Trained:
    """Learn a table's model, put it in the place of the one before, and measure its joins.

    Joins with the tables that are to be trained `later` are left for then, or until one fails.
    """
    try:
        table = check_trainable(db, oid)
        run = Run(table.name, "train", "requested")
        with runs.turn(db, oid, wait=True), recorded(db, oid, run):
            draft, left_out = learn_anew(db, table, options, progress)
            publish(db, draft, run, progress, later)
    except Error:
        with suppress(Error):  # the first failure is the one to tell
            measure_joins(db, [oid, *later], (), progress)
        raise
    names = [spell_join(db, join) for join in draft.joins]
    return Trained(models.list_models(db, oid)[0], left_out, draft.network.exact, names)


@contextmanager
def recorded(db: Database, oid: int, run: Run) -> Iterator[None]:
    """Enter some work in bn_runs, and its failure. `publish` enters its success."""
    start = perf_counter()
    with db.transaction():
        runs.begin(db, oid, run)
    try:
        yield
    except Exception as failure:
        run.failure = failure if isinstance(failure, Error) else Error(repr(failure))
        raise
    finally:
        run.seconds = perf_counter() - start
        if run.failure:
            with suppress(Error), db.transaction():
                runs.end(db, oid, run)


def learn_anew(
    db: Database, table: Table, options: Options, progress: Progress
) -> tuple[Draft, dict[str, str]]:
    """A model from all of the rows, and the reason for each column that it lacks."""
    with _reading(db, table, options) as draft:
        learned = learn(db, draft.table, draft.options, draft.seen, progress)
    network = draft.network = learned.network
    network.notes = {"error": mean_error(db, draft.table, network, learned.sample, progress)}
    draft.parts = dump(network, learned.parts)
    return draft, learned.left_out


def take_in_new_rows(db: Database, table: Table, options: Options, progress: Progress) -> Draft:
    """The present model with the rows that were added since. This may raise `Outgrown`."""
    with pinned(db):
        stored = models.read_current(db, table.oid)
    if not stored:
        raise Outgrown("its columns or keys changed")
    with _reading(db, table, options) as draft:
        if stored.mark["numbers"] != draft.seen.mark["numbers"] or draft.options != options:
            raise Outgrown("its columns or keys changed")
        draft.network, parts, draft.growth = refresh(
            db, draft.table, stored, draft.seen, options, progress
        )
    draft.parts = dump(draft.network, parts)
    if draft.size > options.max_size:
        raise Outgrown("the model has outgrown its size")
    return draft


def publish(
    db: Database, draft: Draft, run: Run, progress: Progress, later: Collection[int] = ()
) -> None:
    """Replace the model in one transaction, if the new one checks out. Then measure its joins."""
    progress("checking", 0.5)
    require_intact(draft.network, draft.parts)
    carrier = draft.growth and Carrier(db, draft.growth)  # before the joins go with the old model
    with pinned(db):
        models.save(db, draft.table, draft.network, draft.parts, asdict(draft.options), draft.seen)
        runs.end(db, draft.table.oid, run)
    measure_joins(
        db, [draft.table.oid], later, progress, carrier.carry(progress) if carrier else ()
    )
    with db.transaction():
        runs.prolong(db, draft.table.oid)


@contextmanager
def _reading(db: Database, table: Table, options: Options) -> Iterator[Draft]:
    """One snapshot of a table, and a draft that still lacks its network."""
    vacuum(db, table.oid)
    with db.transaction(snapshot=True):
        if table.relkind in ("r", "p"):
            # Before the snapshot is taken, or a rewrite that ends meanwhile would look empty.
            db.rows(f"LOCK TABLE {table.sql} IN ACCESS SHARE MODE")
        configure(db, SETTINGS)
        seen, joins = take_footprint(db, table.oid), known_joins(db, table.oid)
        options = replace(options, keys=key_columns(joins, table.oid))
        configure(db, {"row_security": "off"})  # a policy that hides rows now raises an error
        yield Draft(describe_table(db, table.oid), options, seen, joins)
