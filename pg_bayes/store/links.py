"""What is stored about joins: those that were declared, and what was measured on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Values
from pg_bayes.model.network import Network, View
from pg_bayes.store.database import Database, array

MAX_BINS = 257  # of a bridge's view: 256, and NULL
_MAX_ROWS = 1e30

# The foreign keys of bayes.links remove a link with the models that it was measured on.
_READ = f"""
SELECT left_table::pg_catalog.int8 AS left_oid, right_table::pg_catalog.int8 AS right_oid,
    left_columns, right_columns, rows, biases, bridge,
    CASE WHEN pg_catalog.octet_length(counts) OPERATOR(pg_catalog.<=) {4 * MAX_BINS**2}
        THEN counts END AS counts
FROM bayes.links
WHERE left_table OPERATOR(pg_catalog.=) $1::pg_catalog.oid
    OR right_table OPERATOR(pg_catalog.=) $1::pg_catalog.oid
ORDER BY 1, 2, 3, 4
"""


class Join(NamedTuple):
    """Two tables, by OID, and the columns that are equal in their join."""

    left: int
    right: int
    left_columns: tuple[str, ...]
    right_columns: tuple[str, ...]


class Bridge(NamedTuple):
    """The joined rows in each bin of a view of each model: a sample's, scaled to the join."""

    left: View
    right: View
    counts: Values

    def fits(self, left: Network, right: Network) -> bool:
        """Whether these models have such views. Ask before use, as an owner may store any."""
        return all(
            column < len(network.names)
            and level <= network.columns[column].finest
            and network.columns[column].bins(level) == bins
            for network, (column, level), bins in zip(
                (left, right), (self.left, self.right), self.counts.shape, strict=True
            )
        )


class Link(NamedTuple):
    """What ties two models together, where matching the values of their keys cannot tell."""

    left: int
    right: int
    left_columns: tuple[str, ...]
    right_columns: tuple[str, ...]
    rows: float  # the true size of the unfiltered inner join
    bridge: Bridge | None
    # Only between models of format 1, whose estimates rest on them: a left and a right column's
    # number, or -1 for none, and the squared error that the bridge leaves between those.
    misses: Sequence[Sequence[float]] | None = None


def read_links(db: Database, oid: int) -> list[Link]:
    """The links between a table's present model and others, as far as `db` may read them.

    A malformed one is passed over, or its writer could spoil every join of the other table.
    """
    links = []
    for left, right, ours, theirs, rows, triples, views, counts in db.join_rows(_READ, str(oid)):
        bridge = None if views is None else _bridge(views, counts)
        if (
            _all_of(str, ours)
            and _all_of(str, theirs)
            and len(ours) == len(theirs) > 0
            and 0 <= rows < _MAX_ROWS
            and (views is None or bridge is not None)
            and (triples is None or (_all_of(float, triples) and not len(triples) % 3))
        ):
            misses = None if triples is None else np.reshape(triples, (-1, 3)).tolist()
            links.append(Link(left, right, tuple(ours), tuple(theirs), rows, bridge, misses))
    return links


def save_link(db: Database, link: Link, trainings: tuple[str, str]) -> None:
    """Store a link, unless one of those models has gone. The search_path must be pg_catalog."""
    views = counts = None
    if bridge := link.bridge:
        height, width = bridge.counts.shape
        views = array(map(str, (*bridge.left, height, *bridge.right, width)))
        counts = bridge.counts.astype("<f4").tobytes()
    db.rows(
        "INSERT INTO bayes.links"
        " SELECT l.relation, $2::text[], r.relation, $4::text[], l.training, r.training,"
        " $7::float8, $8::int[], decode($9::text, 'hex')"
        " FROM bayes.models l, bayes.models r WHERE l.relation = $1::oid AND r.relation = $3::oid"
        " AND l.training = $5::uuid AND r.training = $6::uuid ON CONFLICT DO NOTHING",
        *_parameters(Join(*link[:4])),
        *trainings,
        repr(float(link.rows)),
        views,
        None if counts is None else counts.hex(),
    )


def readable_model(db: Database, oid: int) -> list[tuple[str, list[str], int]]:
    """If this role may read a table's model: its training, intact columns and bytes to spare.

    Those are what its size leaves beside the model, and the links that lead from it.
    """
    return db.rows(
        "SELECT training::text, bayes.intact_columns(m),"
        " CASE WHEN options ->> 'max_size' ~ '^[0-9]{1,18}$' THEN (options ->> 'max_size')::int8"
        " ELSE 0 END - bytes - (SELECT coalesce(sum(octet_length(counts)), 0) FROM bayes.links"
        " WHERE left_table = relation) AS spare FROM bayes.models m"
        " WHERE relation = $1::oid AND bayes.may_load(relation)",
        str(oid),
    )


def declare(db: Database, join: Join) -> None:
    """Remember a join for later trainings. The search_path must be pg_catalog."""
    db.rows(
        "INSERT INTO bayes.joins VALUES ($1::oid, $2::text[], $3::oid, $4::text[])"
        " ON CONFLICT DO NOTHING",
        *_parameters(join),
    )


def _parameters(join: Join) -> tuple[str, str, str, str]:
    return str(join.left), array(join.left_columns), str(join.right), array(join.right_columns)


def _bridge(views: Sequence[int], data: bytes | None) -> Bridge | None:
    if len(views) != 6 or not _all_of(int, views) or min(views) < 0 or data is None:
        return None
    shape = views[2], views[5]
    if not 0 < min(shape) <= max(shape) <= MAX_BINS or len(data) != 4 * shape[0] * shape[1]:
        return None
    counts = np.frombuffer(data, "<f4").reshape(shape)
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.any()):
        return None
    return Bridge(View(*views[:2]), View(*views[3:5]), counts.astype(np.float64))


def _all_of(kind: type, items: Sequence[object]) -> bool:
    """An array may hold NULLs, or have more than one dimension."""
    return all(isinstance(item, kind) for item in items)
