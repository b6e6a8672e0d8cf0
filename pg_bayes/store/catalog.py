"""What the system catalogs say about a table and its columns."""

from dataclasses import dataclass

from pg_bayes.errors import InvalidInput
from pg_bayes.model.column import Kind
from pg_bayes.store.database import Database

# The OIDs of built-in types never change.
_KINDS = {
    16: Kind.BOOLEAN,
    20: Kind.INTEGER,
    21: Kind.INTEGER,
    23: Kind.INTEGER,
    25: Kind.TEXT,
    700: Kind.REAL,
    701: Kind.DOUBLE,
    1042: Kind.TEXT,
    1043: Kind.TEXT,
    1082: Kind.DATE,
    1114: Kind.TIMESTAMP,
    1184: Kind.TIMESTAMPTZ,
    1700: Kind.NUMERIC,
    2950: Kind.UUID,
}

# This runs under the caller's search_path, so every function, type and operator is qualified.
_DESCRIBE = """
WITH RECURSIVE bases (attnum, type) AS (
    SELECT attnum, atttypid FROM pg_catalog.pg_attribute
    WHERE attrelid OPERATOR(pg_catalog.=) $1::pg_catalog.oid
        AND attnum OPERATOR(pg_catalog.>) 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, (
        SELECT typbasetype FROM pg_catalog.pg_type WHERE oid OPERATOR(pg_catalog.=) type
    ) FROM bases WHERE type OPERATOR(pg_catalog.<>) 0::pg_catalog.oid
)
SELECT
    c.oid::pg_catalog.regclass::pg_catalog.text AS table_name,
    pg_catalog.format('%s.%I', c.relnamespace::pg_catalog.regnamespace, c.relname) AS table_sql,
    c.relkind::pg_catalog.text AS relkind,
    a.attname::pg_catalog.text AS name,
    pg_catalog.format_type(a.atttypid, a.atttypmod) AS declared_type,
    t.typnamespace::pg_catalog.regnamespace::pg_catalog.text AS type_schema,
    pg_catalog.quote_ident(t.typname) AS type_name,
    t.oid::pg_catalog.int8 AS type_oid,
    t.typtype::pg_catalog.text AS type_class,
    l.collnamespace::pg_catalog.regnamespace::pg_catalog.text AS collation_schema,
    pg_catalog.quote_ident(l.collname) AS collation_name,
    l.collisdeterministic IS NOT FALSE AS deterministic
FROM pg_catalog.pg_class AS c
LEFT JOIN (
    bases
    JOIN pg_catalog.pg_type AS t ON t.oid OPERATOR(pg_catalog.=) bases.type
        AND t.typtype OPERATOR(pg_catalog.<>) 'd'
    JOIN pg_catalog.pg_attribute AS a ON a.attnum OPERATOR(pg_catalog.=) bases.attnum
        AND a.attrelid OPERATOR(pg_catalog.=) $1::pg_catalog.oid
    LEFT JOIN pg_catalog.pg_collation AS l ON l.oid OPERATOR(pg_catalog.=) a.attcollation
) ON true
WHERE c.oid OPERATOR(pg_catalog.=) $1::pg_catalog.oid
ORDER BY a.attnum
"""


@dataclass(frozen=True)
class Attribute:
    """A column, as declared."""

    name: str
    declared_type: str
    base_type: str  # under any domains, qualified and without a typmod, so safe to cast to
    base_oid: int
    collation: str | None  # qualified and quoted
    deterministic: bool
    kind: Kind | None  # None where models do not take the type


@dataclass(frozen=True)
class Table:
    """Any relation, with its columns in order."""

    oid: int
    name: str  # as regclass prints it
    sql: str  # qualified and quoted
    relkind: str
    attributes: list[Attribute]


def describe_table(db: Database, oid: int) -> Table:
    """Look up a relation. This needs no privilege on it."""
    rows = db.rows(_DESCRIBE, str(oid))
    if not rows:
        raise InvalidInput(
            f"relation with OID {oid} does not exist", "It may have been dropped.", "42P01"
        )
    name, sql, relkind = rows[0][:3]
    attributes = [_attribute(*row[3:]) for row in rows if row[3] is not None]
    return Table(oid, name, sql, relkind, attributes)


def _attribute(
    name: str,
    declared_type: str,
    type_schema: str,
    type_name: str,
    type_oid: int,
    type_class: str,
    collation_schema: str | None,
    collation_name: str | None,
    deterministic: bool,
) -> Attribute:
    return Attribute(
        name,
        declared_type,
        f"{type_schema}.{type_name}",
        type_oid,
        f"{collation_schema}.{collation_name}" if collation_name else None,
        deterministic,
        Kind.ENUM if type_class == "e" else _KINDS.get(type_oid),
    )
