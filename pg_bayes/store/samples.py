"""A sample of a table's rows, each with the rows that its keys lead to, as the models' states."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.model.network import Network
from pg_bayes.store.database import Database, array

MAX_ROWS = 2**17
MAX_PARTS = 16

Pairs = frozenset[tuple[str, str]]  # a part's own columns, each with the one that it equals
States = NDArray[np.unsignedinteger[Any]]

_PARTS = f"""
SELECT number, parent, relation::pg_catalog.int8 AS relation, own_columns, parent_columns
FROM bayes.samples WHERE root OPERATOR(pg_catalog.=) $1::pg_catalog.oid ORDER BY 1 LIMIT {MAX_PARTS}
"""
# One statement, so that the parts are of one drawing.
_DATA = """
SELECT number, parent, relation::pg_catalog.int8 AS relation, own_columns, parent_columns, states
FROM bayes.samples WHERE root OPERATOR(pg_catalog.=) $1::pg_catalog.oid
    AND number OPERATOR(pg_catalog.=) ANY ($2::pg_catalog.int4[])
    AND pg_catalog.octet_length(states) OPERATOR(pg_catalog.<=) $3::pg_catalog.int8
"""


class Part(NamedTuple):
    """A table of a sample, and the join that leads to it from an earlier part."""

    parent: int | None  # None for the root, which is part 0
    relation: int
    pairs: Pairs


class Drawn(NamedTuple):
    """A part's share of each sampled row."""

    matched: NDArray[np.bool_]
    states: list[States]  # of each of its model's columns


def row_bytes(network: Network) -> int:
    """What a part takes for each row."""
    return sum(kind.itemsize for kind in _types(network))


def read_parts(db: Database, root: int) -> dict[Part, int]:
    """The parts of a table's sample that this role may read, with their numbers."""
    return {_part(*row): number for number, *row in db.rows(_PARTS, str(root))}


def read_drawn(
    db: Database, root: int, wanted: Sequence[tuple[Part, int, Network]]
) -> list[Drawn] | None:
    """Some parts' rows, unless one has gone or does not fit its model: an owner may store any."""
    numbers = array(str(number) for _, number, _ in wanted)
    most = MAX_ROWS * max(row_bytes(network) for _, _, network in wanted)
    rows = db.rows(_DATA, str(root), numbers, str(most))
    stored = {(_part(*row), number): data for number, *row, data in rows}
    found = [_unpack(stored.get((part, n), b""), network) for part, n, network in wanted]
    drawn = [own for own in found if own]
    whole = len(drawn) == len(found) and len({len(own.matched) for own in drawn}) == 1
    return drawn if whole else None


def pack(drawn: Drawn, network: Network) -> bytes:
    """A part's rows as they are stored."""
    columns = zip((drawn.matched, *drawn.states), _types(network), strict=True)
    return b"".join(column.astype(kind).tobytes() for column, kind in columns)


def save_sample(db: Database, parts: Sequence[tuple[Part, str, bytes]]) -> None:
    """Replace a sample, each part given with its training. The search_path must be pg_catalog."""
    root = str(parts[0][0].relation)
    db.rows("DELETE FROM bayes.samples WHERE root = $1::oid", root)
    for number, (part, training, data) in enumerate(parts):
        pairs = sorted(part.pairs)
        # A part is left out if its model has gone meanwhile, and so are those beyond it.
        db.rows(
            "INSERT INTO bayes.samples SELECT $1::oid, $2::int, p.number, m.relation, m.training,"
            " p.path || m.relation, $6::text[], $7::text[], $8"
            " FROM bayes.models m"
            " LEFT JOIN bayes.samples p ON (p.root, p.number) = ($1::oid, $3::int)"
            " WHERE m.relation = $4::oid AND m.training = $5::uuid"
            " AND (p.number IS NULL) = ($3::int IS NULL)",
            *(root, str(number), None if part.parent is None else str(part.parent)),
            *(str(part.relation), training),
            *(array(pair[side] for pair in pairs) for side in (0, 1)),
            data,
        )


def _part(parent: int | None, relation: int, own: list[Any], theirs: list[Any]) -> Part:
    return Part(parent, relation, frozenset(zip(map(str, own), map(str, theirs), strict=False)))


def _types(network: Network) -> list[np.dtype[Any]]:
    sizes = (1, *(column.size for column in network.columns))
    return [np.min_scalar_type(size).newbyteorder("<") for size in sizes]


def _unpack(data: bytes, network: Network) -> Drawn | None:
    rows, rest = divmod(len(data), row_bytes(network))
    if rest or not rows:
        return None
    columns, start = [], 0
    for kind in _types(network):
        columns.append(np.frombuffer(data, kind, rows, start).copy())  # a copy is aligned
        start += rows * kind.itemsize
    if any(own.max() >= c.size for own, c in zip(columns[1:], network.columns, strict=True)):
        return None
    return Drawn(columns[0] > 0, columns[1:])
