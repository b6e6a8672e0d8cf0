"""Decide which of a table's columns its model takes."""

from collections.abc import Collection

from pg_bayes.errors import InvalidInput
from pg_bayes.model.column import Kind
from pg_bayes.store.catalog import Attribute, Table
from pg_bayes.store.database import Database, identifier

_PROBED_ROWS = 20_000
_NEARLY_ALL = 0.9


def require_storage(table: Table) -> None:
    """Refuse a relation that has no rows of its own."""
    if table.relkind not in ("r", "p", "m", "f"):
        raise InvalidInput(
            f"{table.name} is not a table or a materialized view",
            "Train the tables that it reads, or a materialized view of it.",
            "42809",
        )


def find_attribute(table: Table, name: str) -> Attribute:
    for attribute in table.attributes:
        if attribute.name == name:
            return attribute
    raise InvalidInput(
        f"column {identifier(name)} of {table.name} does not exist",
        f"Its columns are: {', '.join(attribute.name for attribute in table.attributes)}.",
        "42703",
    )


def choose_attributes(
    db: Database,
    table: Table,
    rows: int,
    names: Collection[str] | None,
    keys: Collection[str],
    size: int,
) -> tuple[list[Attribute], dict[str, str]]:
    """The named columns or all, and the keys; and the reason for each that is left out."""
    named = [find_attribute(table, name) for name in names or ()]
    if names is not None and not any(attribute.kind for attribute in named):
        raise InvalidInput(
            f"none of the chosen columns of {table.name} can be modelled",
            "Choose columns of numbers, texts, times, booleans, UUIDs or enums.",
        )
    wanted = [a for a in table.attributes if names is None or a in named or a.name in keys]
    left_out = {a.name: f"type {a.declared_type} is not supported" for a in wanted if not a.kind}
    if keys and names is None:
        # Such a column would end as one span, and keep a joined table from being held exactly.
        texts = [a.name for a in wanted if a.kind is Kind.TEXT and a.name not in keys]
        for name in _bulky_and_unique(db, table, rows, texts, size // 2):
            left_out[name] = "its texts are nearly all different, and too many to keep"
    return [attribute for attribute in wanted if attribute.name not in left_out], left_out


def _bulky_and_unique(
    db: Database, table: Table, rows: int, names: list[str], size: int
) -> list[str]:
    """The text columns of over `size` bytes in which a value seldom repeats, by the first rows."""
    found = []
    for name in names:
        ((length, distinct, present),) = db.rows(
            "SELECT avg(coalesce(octet_length(v), 0))::float8 AS length,"
            ' count(DISTINCT hashtextextended(v COLLATE "C", 0)) AS different, count(v) AS present'
            f" FROM (SELECT {identifier(name)}::text FROM {table.sql} LIMIT {_PROBED_ROWS}) t (v)"
        )
        if present and length * rows > size and distinct > _NEARLY_ALL * present:
            found.append(name)
    return found
