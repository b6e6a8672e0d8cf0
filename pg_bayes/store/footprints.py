"""What identifies a table as training read it. plpython/06_changes.sql compares it with now."""

import json
from dataclasses import dataclass
from typing import Any

from pg_bayes.errors import Error
from pg_bayes.store.database import Database

_IN_A_TRANSACTION = "25001"


@dataclass
class Footprint:
    mark: dict[str, Any]  # as bayes.footprint() gives it
    types: dict[str, str]
    read_at: str

    @property
    def members(self) -> dict[str, dict[str, Any]]:
        """What is known of the table itself, or of each partition, by its OID."""
        members: dict[str, dict[str, Any]] = self.mark["members"]
        return members


def vacuum(db: Database, oid: int) -> None:
    """Let the visibility maps vouch for a table's pages, so that answers need not count them."""
    names = db.rows(
        "SELECT member::pg_catalog.regclass::pg_catalog.text FROM bayes.members($1::pg_catalog.oid)"
        " WHERE bayes.owns(member) AND (bayes.map_marks(member)).partial",
        str(oid),
    )
    try:
        if names:
            options = "SKIP_LOCKED, TRUNCATE false, PROCESS_TOAST false"
            db.rows(f"VACUUM ({options}) {', '.join(name for (name,) in names)}")
    except Error as error:
        if error.sqlstate != _IN_A_TRANSACTION:  # as a procedure is, which leaves it to autovacuum
            raise


def take_footprint(db: Database, oid: int) -> Footprint:
    """Call this in training's snapshot."""
    ((mark, read_at),) = db.rows(
        "SELECT bayes.footprint($1::oid)::text AS mark, now()::text AS read_at", str(oid)
    )
    types = db.rows(
        "SELECT attname::text, bayes.column_type(a) FROM pg_attribute a"
        " WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped",
        str(oid),
    )
    return Footprint(json.loads(mark), dict(types), read_at)
