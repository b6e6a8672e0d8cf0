"""Reading and writing the tables in schema bayes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pg_bayes.errors import NoModel, NotAllowed
from pg_bayes.model.format import dump
from pg_bayes.model.network import Network
from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database, array


@dataclass(frozen=True)
class ModelInfo:
    """A row of the view bn_models."""

    relation: str
    version: int
    trained_at: datetime
    rows: int
    bytes: int
    error: float | None
    columns: list[str]
    changed: float  # the share of its table's rows


def require_owner(db: Database, table: Table) -> None:
    """Refuse a role that may not train or drop a table's model."""
    if not db.rows("SELECT bayes.owns($1::pg_catalog.oid)", str(table.oid))[0][0]:
        raise NotAllowed(
            f"must be owner of table {table.name}",
            "Only a table's owner trains or drops its model. Connect as that role.",
        )


@dataclass(frozen=True)
class Footprint:
    """What identifies a table as training reads it."""

    mark: str  # JSON
    types: dict[str, str]
    snapshot: str
    read_at: str


def footprint(db: Database, table: Table, counted: str) -> Footprint:
    """Call this in training's snapshot, with the table's `counters` from before it."""
    oid = str(table.oid)
    ((mark, snapshot, read_at),) = db.rows(
        "SELECT (bayes.footprint($1::oid) || $2::jsonb)::text AS mark,"
        " pg_current_snapshot()::text AS snapshot, now()::text AS read_at",
        oid,
        counted,
    )
    types = db.rows(
        "SELECT attname::text, bayes.column_type(a) FROM pg_attribute a"
        " WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped",
        oid,
    )
    return Footprint(mark, dict(types), snapshot, read_at)


def counters(db: Database, table: Table) -> str:
    """The writes to a table so far. Any later one counts as a change, even if training sees it."""
    ((inserted, updated, deleted),) = db.rows(
        "SELECT inserted, updated, deleted FROM bayes.counters($1::pg_catalog.oid)", str(table.oid)
    )
    return json.dumps({"inserted": inserted, "updated": updated, "deleted": deleted})


def save(
    db: Database, table: Table, network: Network, options: Mapping[str, Any], seen: Footprint
) -> None:
    """Replace a table's model. Call this in a transaction whose search_path is pg_catalog."""
    oid, parts = str(table.oid), dump(network)
    # The first lock fails if the table has gone; the second makes two trainers take turns.
    db.rows(f"SELECT FROM {table.sql} LIMIT 0")
    db.rows("SELECT FROM pg_advisory_xact_lock(hashtext('pg_bayes'), $1::oid::int)", oid)
    # If ours is the only transaction since training's snapshot, this is the snapshot after it.
    ((own,),) = db.rows("SELECT pg_current_xact_id()::text::int8")
    quiet = f"{own + 1}:{own + 1}:" if seen.snapshot == f"{own}:{own}:" else None
    previous = db.rows("DELETE FROM bayes.models WHERE relation = $1::oid RETURNING version", oid)
    db.rows(
        "INSERT INTO bayes.models"
        " (relation, version, trained_at, rows, bytes, columns, types, options, footprint, error)"
        " VALUES ($1::oid, $2::int, $3::timestamptz, $4::int8, $5::int8, $6::text[], $7::text[],"
        " $8::jsonb, $9::jsonb, $10::float8)",
        oid,
        str(previous[0][0] + 1 if previous else 1),
        seen.read_at,
        str(network.rows),
        str(sum(map(len, parts.values()))),
        array(network.names),
        array(seen.types[name] for name in network.names),
        json.dumps(options),
        json.dumps(json.loads(seen.mark) | {"quiet": quiet}),
        str(network.notes["error"]) if "error" in network.notes else None,
    )
    for name, data in parts.items():
        db.rows("INSERT INTO bayes.tensors VALUES ($1::oid, $2, $3)", oid, name, data)


def drop(db: Database, table: Table) -> None:
    """Remove a table's model."""
    require_owner(db, table)
    if not db.rows(
        "DELETE FROM bayes.models WHERE relation OPERATOR(pg_catalog.=) $1::pg_catalog.oid"
        " RETURNING version",
        str(table.oid),
    ):
        raise NoModel(f"table {table.name} has no model", "List them with: pg-bayes models")


def read_parts(db: Database, oid: int, training: str) -> dict[str, bytes] | None:
    """A model's stored tensors, or None if this role sees no such model."""
    rows = db.rows(
        "SELECT t.name, t.data FROM bayes.models m"
        " LEFT JOIN bayes.tensors t ON t.relation OPERATOR(pg_catalog.=) m.relation"
        " WHERE m.relation OPERATOR(pg_catalog.=) $1::pg_catalog.oid"
        " AND m.training OPERATOR(pg_catalog.=) $2::pg_catalog.uuid",
        str(oid),
        training,
    )
    return {name: data for name, data in rows if name is not None} if rows else None


def list_models(db: Database, oid: int | None = None) -> list[ModelInfo]:
    """The models that this role may read, or only that of one table."""
    rows = db.rows(
        "SELECT relation::pg_catalog.text, version,"
        " pg_catalog.to_json(trained_at)::pg_catalog.text, rows, bytes, error, columns,"
        " bayes.changed(m) FROM bayes.models m"
        " WHERE coalesce(relation OPERATOR(pg_catalog.=) $1::pg_catalog.oid, true) ORDER BY 1",
        None if oid is None else str(oid),
    )
    return [
        ModelInfo(name, version, datetime.fromisoformat(json.loads(trained_at)), *rest)
        for name, version, trained_at, *rest in rows
    ]
