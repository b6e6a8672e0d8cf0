"""Learn a table's network within a budget of bytes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pg_bayes.errors import InvalidInput
from pg_bayes.learn.chow_liu import require_pomegranate
from pg_bayes.learn.evidence import Parts, size_of
from pg_bayes.learn.fit import Fitter
from pg_bayes.learn.page_counts import PageCounts
from pg_bayes.learn.reading.attributes import choose_attributes, require_storage
from pg_bayes.learn.reading.scan import Progress, Scan
from pg_bayes.learn.reading.segments import find_segments
from pg_bayes.learn.survey import Rows, Survey
from pg_bayes.model.format import MAX_SIZE, dump
from pg_bayes.model.network import Network
from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database
from pg_bayes.store.footprints import Footprint

DEFAULT_SIZE = 4 * 2**20
# Of the size of a table with keys, for its links and its sample of joined rows.
_JOINS_SHARE = 1 / 3
_NOTES = 64  # bytes
STRUCTURES = ("junction-tree", "chow-liu")


@dataclass(frozen=True)
class Options:
    columns: tuple[str, ...] | None = None
    max_size: int = DEFAULT_SIZE
    structure: str = "junction-tree"
    keys: tuple[str, ...] = ()  # the columns that joins compare

    @property
    def reserved(self) -> float:
        """The share of the size that a model leaves to its joins, unless it is lossless."""
        return _JOINS_SHARE * bool(self.keys)

    @property
    def budget(self) -> int:
        return self.max_size - _NOTES

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Options":
        """From JSON, which a table's owner may have written."""
        columns = stored.get("columns")
        return cls(
            None if columns is None else tuple(columns),
            min(int(stored.get("max_size", cls.max_size)), MAX_SIZE),
            stored.get("structure", cls.structure),
            tuple(stored.get("keys", ())),
        )


@dataclass(frozen=True)
class Learned:
    network: Network
    parts: Parts  # the same, encoded
    left_out: dict[str, str]  # the reason for each column that the network lacks
    sample: Rows  # each column's states in a uniform sample: all rows, up to some millions


def learn(
    db: Database, table: Table, options: Options, seen: Footprint, progress: Progress
) -> Learned:
    """Learn from the caller's REPEATABLE READ transaction, whose planner settings this changes.

    This completes its footprint, `seen`.
    It must have search_path=pg_catalog, TimeZone=UTC, DateStyle=ISO and extra_float_digits=1.
    """
    _check(db, table, options)
    segments = find_segments(db, table)
    # An extension may keep rows outside a table's pages, where only a query finds them.
    local = not any(segment.remote for segment in segments)  # others may have no snapshot
    rows = db.rows(f"SELECT count(*) FROM {table.sql}")[0][0] if local else None
    pages = PageCounts(db, table, seen, options.columns, options.max_size)
    segments = pages.count(segments, progress)
    _require_all_rows(table, rows, sum(segment.rows for segment in segments))
    attributes, left_out = choose_attributes(
        db, table, sum(s.rows for s in segments), options.columns, options.keys, options.max_size
    )
    scan = Scan(db, attributes, segments)
    annexes = pages.annexes([attribute.name for attribute in attributes])
    budget = options.budget - size_of(annexes)
    if not attributes:
        bare = Network(scan.rows, [], [], [], [])
        parts, sample = dump(bare), []
        network = bare if size_of(parts) <= budget else None
    else:
        keys = {n for n, attribute in enumerate(attributes) if attribute.name in options.keys}
        fitter = Fitter(db, Survey(scan, progress, budget), budget, progress, keys)
        chow_liu = options.structure == "chow-liu" and scan.rows
        if not (network := None if chow_liu else fitter.exact()) and scan.rows:
            fitter.reserve(options.reserved)
            network = fitter.chow_liu() if chow_liu else fitter.junction_tree()
            # The thesis's model is a baseline, and so stays as it is.
            network = network if chow_liu else network and fitter.with_evidence(network)
        parts, sample = fitter.parts, fitter.sample
    if network is None:
        raise InvalidInput(
            f"no model of {table.name} fits in {options.max_size:,} bytes",
            "Allow a larger size, or name fewer columns.",
        )
    network.annexes = annexes
    return Learned(network, parts, left_out, sample)


def _require_all_rows(table: Table, rows: int | None, read: int) -> None:
    if rows not in (None, read):
        raise InvalidInput(
            f"{table.name} has {rows:,} rows, but {read:,} lie in its own pages",
            "An extension keeps the others, as in compressed chunks. Train a materialized view.",
            "0A000",
        )


def _check(db: Database, table: Table, options: Options) -> None:
    require_storage(table)
    if keeper := db.rows("SELECT bayes.keeper($1::oid)", str(table.oid))[0][0]:
        raise InvalidInput(
            f"{keeper} keeps rows of {table.name} where their changes cannot be seen",
            "Train a materialized view of it.",
            "0A000",
        )
    if options.structure not in STRUCTURES:
        raise InvalidInput(
            f"unknown structure {options.structure!r}", f"Choose {' or '.join(STRUCTURES)}."
        )
    if options.structure == "chow-liu":
        require_pomegranate()
