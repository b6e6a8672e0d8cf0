"""Find the joins of a table: those that a user names, foreign keys, and those named before."""

import re
from collections.abc import Callable

from pg_bayes.errors import InvalidInput
from pg_bayes.learn.reading.attributes import find_attribute, require_storage
from pg_bayes.model.column import NUMBERS, TIMES, Kind
from pg_bayes.store.catalog import Attribute, Table, describe_table
from pg_bayes.store.database import Database
from pg_bayes.store.links import Join

_NAME = r'(?:"(?:[^"]|"")+"|[^\s".,=]+)'
_SIDE = rf"\s*((?:{_NAME}\.)?{_NAME})\.({_NAME}(?:\s*,\s*{_NAME})*)\s*"
_DEFAULT_COLLATION = 'pg_catalog."default"'

# A foreign key to a partitioned table has a copy for each partition, which holds only some matches.
_KNOWN = """
SELECT conrelid::int8 AS left_oid, confrelid::int8 AS right_oid, names.*
FROM pg_constraint c, LATERAL (
    SELECT array_agg(l.attname::text ORDER BY n) AS left_columns,
        array_agg(r.attname::text ORDER BY n) AS right_columns
    FROM unnest(conkey, confkey) WITH ORDINALITY AS k (ours, theirs, n)
    JOIN pg_attribute l ON l.attrelid = conrelid AND l.attnum = ours
    JOIN pg_attribute r ON r.attrelid = confrelid AND r.attnum = theirs
) AS names
WHERE contype = 'f' AND $1::oid IN (conrelid, confrelid) AND NOT EXISTS (
    SELECT FROM pg_constraint p WHERE p.oid = c.conparentid AND p.confrelid <> c.confrelid
)
UNION
SELECT left_table::int8, right_table::int8, left_columns, right_columns FROM bayes.joins
WHERE $1::oid IN (left_table::oid, right_table::oid)
    AND array_ndims(left_columns) = 1 AND array_ndims(right_columns) = 1
    AND EXISTS (SELECT FROM pg_class WHERE oid = left_table::oid)
    AND EXISTS (SELECT FROM pg_class WHERE oid = right_table::oid)
ORDER BY 1, 2, 3, 4
"""


def parse_join(db: Database, text: str, find_table: Callable[[str], int]) -> Join:
    """Read T.A=U.B or T.A,B=U.C,D, whose names are spelled as in SQL."""
    if not (found := re.fullmatch(f"{_SIDE}={_SIDE}", text)):
        raise InvalidInput(
            f"{text!r} is not a join", "Write it as T.A=U.B, or T.A,B=U.C,D for a longer key."
        )
    left, right = (tuple(map(_unquoted, re.findall(_NAME, found[n]))) for n in (2, 4))
    join = Join(find_table(found[1]), find_table(found[3]), left, right)
    _check(db, join)
    return join


def known_joins(db: Database, oid: int) -> list[Join]:
    """A table's joins that models can follow, each once. The search_path must be pg_catalog."""
    joins: dict[frozenset[object], Join] = {}
    for left, right, ours, theirs in db.rows(_KNOWN, str(oid)):
        join = Join(left, right, tuple(ours), tuple(theirs))
        try:
            _check(db, join)
        except InvalidInput:
            continue  # a type that models do not take, or a column that has gone since
        pairs = frozenset(zip(ours, theirs, strict=True))
        mirrored = frozenset(pair[::-1] for pair in pairs)
        joins.setdefault(frozenset({(left, right, pairs), (right, left, mirrored)}), join)
    return list(joins.values())


def key_columns(joins: list[Join], oid: int) -> tuple[str, ...]:
    """The columns of one table that some joins compare."""
    names = [name for join in joins if join.left == oid for name in join.left_columns]
    names += [name for join in joins if join.right == oid for name in join.right_columns]
    return tuple(dict.fromkeys(names))


def spell_join(db: Database, join: Join) -> str:
    """A join as `parse_join` reads it."""
    quoted = "SELECT pg_catalog.quote_ident($1)"
    return "=".join(
        f"{describe_table(db, oid).name}." + ",".join(db.rows(quoted, n)[0][0] for n in names)
        for oid, names in ((join.left, join.left_columns), (join.right, join.right_columns))
    )


def _unquoted(name: str) -> str:
    if name.startswith('"'):
        return name[1:-1].replace('""', '"')
    return re.sub("[A-Z]+", lambda capitals: capitals[0].lower(), name)


def _check(db: Database, join: Join) -> None:
    left, right = describe_table(db, join.left), describe_table(db, join.right)
    if len(join.left_columns) != len(join.right_columns):
        raise InvalidInput(
            f"the keys of {left.name} and {right.name} differ in their number of columns",
            "Name as many on each side, as in T.A,B=U.C,D.",
        )
    for names in zip(join.left_columns, join.right_columns, strict=True):
        ours, theirs = _key(left, names[0]), _key(right, names[1])
        if not _comparable(ours, theirs):
            raise InvalidInput(
                f"{left.name}.{ours.name} ({ours.declared_type}) cannot be compared with"
                f" {right.name}.{theirs.name} ({theirs.declared_type})",
                "Join numbers with numbers, times with times, and texts of one collation.",
                "42804",
            )


def _key(table: Table, name: str) -> Attribute:
    require_storage(table)
    attribute = find_attribute(table, name)
    if not attribute.kind:
        raise InvalidInput(
            f"{table.name}.{name} cannot be a key: type {attribute.declared_type} is not supported",
            "Join on numbers, texts, times, booleans, UUIDs or enums.",
            "42804",
        )
    return attribute


def _comparable(one: Attribute, other: Attribute) -> bool:
    """By a built-in operator alone: a cast could be a function of the other table's owner."""
    if len({one.collation, other.collation} - {None, _DEFAULT_COLLATION}) > 1:
        return False
    kinds = {one.kind, other.kind}
    return one.base_oid == other.base_oid or any(kinds <= k for k in (NUMBERS, TIMES, {Kind.TEXT}))
