"""Learn a table's network within a budget of bytes."""

from dataclasses import dataclass

from pg_bayes.errors import InvalidInput
from pg_bayes.learn.chow_liu import require_pomegranate
from pg_bayes.learn.fit import Fitter, size_of
from pg_bayes.learn.scan import Progress, Scan
from pg_bayes.learn.survey import Rows, Survey
from pg_bayes.model.network import Network
from pg_bayes.store.catalog import Attribute, Table
from pg_bayes.store.database import Database, identifier

DEFAULT_SIZE = 4 * 2**20
STRUCTURES = ("junction-tree", "chow-liu")


@dataclass(frozen=True)
class Options:
    columns: tuple[str, ...] | None = None
    max_size: int = DEFAULT_SIZE
    structure: str = "junction-tree"


@dataclass(frozen=True)
class Learned:
    network: Network
    left_out: dict[str, str]  # the reason for each column that the network lacks
    sample: Rows  # each column's states in a uniform sample: all rows, up to some millions


def learn(db: Database, table: Table, options: Options, progress: Progress) -> Learned:
    """Learn from the caller's REPEATABLE READ transaction, whose planner settings this changes.

    It must have search_path=pg_catalog, TimeZone=UTC, DateStyle=ISO and extra_float_digits=1.
    """
    _check(table, options)
    attributes, left_out = _choose_columns(table, options.columns)
    scan = Scan(db, table, attributes)
    budget = options.max_size - min(3000, options.max_size // 50)  # the rest is for notes
    if not attributes:
        bare = Network(scan.rows, [], [], [], [])
        network, sample = bare if size_of(bare) <= budget else None, []
    else:
        fitter = Fitter(db, Survey(scan, progress), budget, progress)
        if not scan.rows:
            network = fitter.exact()
        elif options.structure == "chow-liu":
            network = fitter.chow_liu()
        else:
            network = fitter.exact() or fitter.junction_tree()
        sample = fitter.sample
    if network is None:
        raise InvalidInput(
            f"no model of {table.name} fits in {options.max_size:,} bytes",
            "Allow a larger size, or name fewer columns.",
        )
    return Learned(network, left_out, sample)


def _check(table: Table, options: Options) -> None:
    if table.relkind not in ("r", "p", "m"):
        raise InvalidInput(
            f"{table.name} is not a table or a materialized view",
            "Train the tables that it reads, or a materialized view of it.",
            "42809",
        )
    if options.structure not in STRUCTURES:
        raise InvalidInput(
            f"unknown structure {options.structure!r}", f"Choose {' or '.join(STRUCTURES)}."
        )
    if options.structure == "chow-liu":
        require_pomegranate()


def _choose_columns(
    table: Table, names: tuple[str, ...] | None
) -> tuple[list[Attribute], dict[str, str]]:
    known = [attribute.name for attribute in table.attributes]
    for name in names or ():
        if name not in known:
            raise InvalidInput(
                f"column {identifier(name)} of {table.name} does not exist",
                f"Its columns are: {', '.join(known)}.",
                "42703",
            )
    wanted = [a for a in table.attributes if names is None or a.name in names]
    left_out = {a.name: f"type {a.declared_type} is not supported" for a in wanted if not a.kind}
    if names is not None and len(left_out) == len(wanted):
        raise InvalidInput(
            f"none of the chosen columns of {table.name} can be modelled",
            "Choose columns of numbers, texts, times, booleans, UUIDs or enums.",
        )
    return [attribute for attribute in wanted if attribute.kind], left_out
