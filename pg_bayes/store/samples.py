"""A sample of a table's rows, each with all the rows that it joins, as the models' states."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes
from pg_bayes.errors import DamagedModel
from pg_bayes.model.design import Design
from pg_bayes.model.format import MAX_SIZE
from pg_bayes.model.network import Network
from pg_bayes.model.packing import Reader, Writer, narrow, require
from pg_bayes.store.database import Database, array

MAX_ROWS = 2**20  # of a part, and of its matches
MAX_PARTS = 16

# A row's member and ctid, as PostgreSQL sends them.
PLACE = np.dtype([("member", ">u4"), ("page", ">u4"), ("line", ">u2")])

Places = NDArray[np.void]
Pairs = frozenset[tuple[str, str]]  # a part's own columns, each with the one that it equals

_PARTS = f"""
SELECT number, parent, relation::pg_catalog.int8 AS relation, own_columns, parent_columns
FROM bayes.samples WHERE root OPERATOR(pg_catalog.=) $1::pg_catalog.oid ORDER BY 1 LIMIT {MAX_PARTS}
"""
# One statement, so that the parts are of one drawing.
_DATA = f"""
SELECT number, parent, relation::pg_catalog.int8 AS relation, own_columns, parent_columns, data
FROM bayes.samples WHERE root OPERATOR(pg_catalog.=) $1::pg_catalog.oid
    AND number OPERATOR(pg_catalog.=) ANY ($2::pg_catalog.int4[])
    AND pg_catalog.octet_length(data) OPERATOR(pg_catalog.<=) {MAX_SIZE}
"""


class Part(NamedTuple):
    """A table of a sample, and the join that leads to it from an earlier part."""

    parent: int | None  # None for the root, which is part 0
    relation: int
    pairs: Pairs


class Drawn(NamedTuple):
    """A part's rows, and which of them each row of its parent matches."""

    rows: int
    states: list[Codes]  # of each of its model's columns
    matches: Codes  # how many, for each row of the parent
    matched: Codes  # those rows, parent after parent, numbered as they first appear
    most: int  # that any row of the parent's whole table matches
    places: Places | None = None  # of the root's rows, in order, by which a refresh knows them


def read_parts(db: Database, root: int) -> dict[Part, int]:
    """The parts of a table's sample that `db` may read, with their numbers."""
    return {_part(*row): number for number, *row in db.join_rows(_PARTS, str(root))}


def roots_with(db: Database, oid: int) -> list[int]:
    """The tables whose samples have a part of this one. The search_path must be pg_catalog."""
    rows = db.rows(
        "SELECT DISTINCT root::int8 FROM bayes.samples"
        " WHERE relation = $1::oid AND bayes.owns(root)",
        str(oid),
    )
    return [root for (root,) in rows]


def read_drawn(
    db: Database, root: int, wanted: Sequence[tuple[Part, int, Network]], placed: bool = False
) -> tuple[Design, list[Drawn]] | None:
    """The root and some later parts, unless one has gone or is unsound: an owner may store any."""
    rows = db.join_rows(_DATA, str(root), array(str(number) for _, number, _ in wanted))
    stored = {(_part(*row), number): Reader(data) for number, *row, data in rows}
    found: dict[int | None, Drawn] = {}
    try:
        for part, number, network in wanted:
            source = stored.get((part, number), Reader(b""))
            if not found:
                design = Design.read(source, len(network.names), partial(_size, network))
            found[number] = _unpack(source, network, found[part.parent].rows if found else 0)
            if placed and part.parent is None:
                found[number] = found[number]._replace(
                    places=_unpack_places(source, found[number].rows)
                )
    except DamagedModel:
        return None
    return design, [found[number] for _, number, _ in wanted]


def pack(drawn: Drawn, design: Design | None) -> bytes:
    """A part as it is stored. The root has the design."""
    out = Writer()
    if design:
        design.write(out)
    out.number(drawn.rows, drawn.most)
    out.integers(drawn.matches)
    # A row's first match needs no number, as it is the next one.
    seen = np.maximum.accumulate(np.append(-1, drawn.matched))[:-1]
    out.integers(np.where(drawn.matched > seen, 0, drawn.matched + 1))
    for states in drawn.states:
        out.integers(states)
    if drawn.places is not None:
        members, pages, lines = (drawn.places[name].astype(np.intp) for name in PLACE.names or ())
        out.integers(np.diff(members, prepend=0))
        out.integers(np.diff(pages, prepend=0) % 2**32)
        out.integers(lines)
    return bytes(out.data)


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


def _size(network: Network, column: int) -> int:
    return network.columns[column].size


def _unpack(source: Reader, network: Network, parents: int) -> Drawn:
    rows, most = source.number(MAX_ROWS), source.number(2**53)
    matches = source.integers(parents, MAX_ROWS).astype(np.intp)
    require(matches.sum() <= MAX_ROWS, "sample")
    numbers = source.integers(int(matches.sum()), rows).astype(np.intp)
    matched = np.where(numbers, numbers, (numbers == 0).cumsum()) - 1
    require(matched.max(initial=-1) < rows, "sample")
    sizes = [column.size for column in network.columns]
    states = [narrow(source.integers(rows, max(size - 1, 0)), size + 1) for size in sizes]
    return Drawn(rows, states, matches, matched, most)


def _unpack_places(source: Reader, rows: int) -> Places:
    places = np.zeros(rows, PLACE)
    for name in ("member", "page"):
        places[name] = source.integers(rows, 2**32).cumsum(dtype=np.int64) % 2**32
    places["line"] = source.integers(rows, 2**16 - 1)
    return places
