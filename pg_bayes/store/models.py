"""Reading and writing the tables in schema bayes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pg_bayes.errors import NoModel
from pg_bayes.model.format import load
from pg_bayes.model.network import Network
from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database, array
from pg_bayes.store.footprints import Footprint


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


@dataclass(frozen=True)
class Stored:
    """A table's present model."""

    network: Network
    mark: dict[str, Any]  # its footprint's
    training: str


def require_owner(db: Database, table: Table) -> None:
    """Refuse a role that may not train or drop a table's model."""
    db.rows("SELECT FROM bayes.require_owner($1::pg_catalog.oid)", str(table.oid))


def tidy(db: Database) -> None:
    """Remove what dropped tables have left behind, where no event trigger does."""
    db.rows("SELECT FROM bayes.tidy()")


def save(
    db: Database,
    table: Table,
    network: Network,
    parts: Mapping[str, bytes],
    options: Mapping[str, Any],
    seen: Footprint,
) -> None:
    """Replace a table's model. Call this in a transaction whose search_path is pg_catalog."""
    oid = str(table.oid)
    db.rows(f"SELECT FROM {table.sql} LIMIT 0")  # which fails if the table has gone
    ((version,),) = db.rows("SELECT bayes.retire($1::oid)", oid)
    db.rows(
        "INSERT INTO bayes.models"
        " (relation, version, trained_at, rows, bytes, columns, types, options, footprint, error)"
        " VALUES ($1::oid, $2::int, $3::timestamptz, $4::int8, $5::int8, $6::text[], $7::text[],"
        " $8::jsonb, $9::jsonb, $10::float8)",
        oid,
        str(version + 1),
        seen.read_at,
        str(network.rows),
        str(sum(map(len, parts.values()))),
        array(network.names),
        array(seen.types[name] for name in network.names),
        json.dumps(options),
        json.dumps(seen.mark),
        str(network.notes["error"]) if "error" in network.notes else None,
    )
    for name, data in parts.items():
        db.rows("INSERT INTO bayes.tensors VALUES ($1::oid, $2, $3)", oid, name, data)


def read_current(db: Database, oid: int) -> Stored | None:
    """A table's model, if all its columns hold. Pin the search_path."""
    rows = db.rows(
        "SELECT training::text, footprint::text FROM bayes.models m"
        " WHERE relation = $1::oid AND columns <@ bayes.intact_columns(m)",
        str(oid),
    )
    for training, mark in rows:
        if parts := read_parts(db, oid, training):
            return Stored(load(parts), json.loads(mark), training)
    return None


def drop(db: Database, table: Table) -> None:
    """Remove a table's model, the previous one, and the schedule that would bring it back."""
    require_owner(db, table)
    removals = [
        db.rows(
            f"DELETE FROM bayes.{name} WHERE relation OPERATOR(pg_catalog.=) $1::pg_catalog.oid"
            " RETURNING true",
            str(table.oid),
        )
        for name in ("models", "previous", "schedules")
    ]
    if not any(removals):
        raise NoModel(f"table {table.name} has no model", "List them with: pg-bayes models")


def read_parts(db: Database, oid: int, training: str) -> dict[str, bytes] | None:
    """A model's stored tensors, or None if this role sees no such model."""
    rows = db.rows(
        "SELECT t.name, t.data FROM bayes.models m"
        " LEFT JOIN bayes.tensors t ON t.relation OPERATOR(pg_catalog.=) m.relation"
        " WHERE m.relation OPERATOR(pg_catalog.=) $1::pg_catalog.oid"
        " AND m.training OPERATOR(pg_catalog.=) $2::pg_catalog.uuid AND bayes.may_load(m.relation)",
        str(oid),
        training,
    )
    return {name: data for name, data in rows if name is not None} if rows else None


def list_models(db: Database, oid: int | None = None) -> list[ModelInfo]:
    """The models that this role may read, or only that of one table."""
    rows = db.rows(
        "SELECT relation::pg_catalog.text, version,"
        " pg_catalog.to_json(trained_at)::pg_catalog.text, rows, bytes, error, columns,"
        " pg_catalog.float8(pg_catalog.jsonb_extract_path(bayes.rough_changes(relation), 'share'))"
        " FROM bayes.models m WHERE bayes.may_read(m)"
        " AND coalesce(relation OPERATOR(pg_catalog.=) $1::pg_catalog.oid, true) ORDER BY 1",
        None if oid is None else str(oid),
    )
    return [
        ModelInfo(name, version, datetime.fromisoformat(json.loads(trained_at)), *rest)
        for name, version, trained_at, *rest in rows
    ]
