"""What identifies a table as training read it. plpython/05_footprints.sql compares it with now."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pg_bayes.store.database import Database

Counters = Mapping[str, Mapping[str, int]]  # by a member's OID


@dataclass
class Footprint:
    mark: dict[str, Any]  # as bayes.footprint() gives it, with the `snapshot`
    types: dict[str, str]
    read_at: str
    whole: bool = True  # whether the model has all the rows of its snapshot

    @property
    def members(self) -> dict[str, dict[str, Any]]:
        """What is known of the table itself, or of each partition, by its OID."""
        members: dict[str, dict[str, Any]] = self.mark["members"]
        return members


def counters(db: Database, oid: int) -> Counters:
    """The writes to a table so far. Any later one counts as a change, even if training sees it."""
    rows = db.rows(
        "SELECT member::pg_catalog.text, inserted, updated, deleted"
        " FROM bayes.counters($1::pg_catalog.oid)",
        str(oid),
    )
    return {member: {"inserted": i, "updated": u, "deleted": d} for member, i, u, d in rows}


def take_footprint(db: Database, oid: int, counted: Counters) -> Footprint:
    """Call this in training's snapshot, with the table's `counters` from before it."""
    ((mark, snapshot, read_at),) = db.rows(
        "SELECT bayes.footprint($1::oid)::text AS mark,"
        " pg_current_snapshot()::text AS snapshot, now()::text AS read_at",
        str(oid),
    )
    types = db.rows(
        "SELECT attname::text, bayes.column_type(a) FROM pg_attribute a"
        " WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped",
        str(oid),
    )
    footprint = Footprint(json.loads(mark) | {"snapshot": snapshot}, dict(types), read_at)
    for member, found in footprint.members.items():
        found.update(counted.get(member, {"inserted": 0, "updated": 0, "deleted": 0}))
    return footprint
