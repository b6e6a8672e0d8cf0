"""Measure what two models cannot tell of their join: its size, and what ties their columns."""

from collections.abc import Sequence
from functools import partial
from math import isqrt, sqrt

from pg_bayes.learn.dependence import Observed, choose_ends, count_bridge, level_within
from pg_bayes.learn.joins.known import known_joins
from pg_bayes.learn.joins.sides import Reader, Side, find_side
from pg_bayes.model.network import View
from pg_bayes.store import links
from pg_bayes.store.database import Database, identifier
from pg_bayes.store.links import MAX_BINS, Join, Link
from pg_bayes.store.sampling import sample_of

SAMPLE_ROWS = 250_000
_BRIDGE_ROWS = (2**20, 2**23)  # where a column arrives as texts, and where both arrive as bins
_MAX_COLUMNS = 128  # of each table, among which a bridge is sought
_BRIDGE_SHARE = 1 / 4  # of the bytes that the left table has to spare
_SAMPLE_CODES = 2**24  # rows times columns
_MAX_JOINED = 2e7  # rows that a many-to-many join may make, to draw the sample from


def unlinked_joins(db: Database, oid: int) -> list[Join]:
    """A table's joins that have no link. The search_path must be pg_catalog."""
    linked = {Join(*link[:4]) for link in links.read_links(db, oid)}
    return [join for join in known_joins(db, oid) if join not in linked]


def measure_link(db: Database, join: Join) -> tuple[Link, tuple[str, str]] | None:
    """A link and the trainings that it is for, if the join needs one and this role can read it.

    The transaction needs the settings that `learn.train.learn` does.
    """
    left, right = (
        find_side(db, join.left, join.left_columns),
        find_side(db, join.right, join.right_columns),
    )
    if left is None or right is None or (left.network.exact and right.network.exact):
        return None
    rows, *most = _size(db, left, right)
    bridge, bins = None, min(MAX_BINS, isqrt(int(max(left.spare, 0) * _BRIDGE_SHARE) // 4))
    ours, theirs = _readers(left, "l", bins), _readers(right, "r", bins)
    sample = partial(_sample, db, left, right, rows, most)
    if rows and (found := sample(ours + theirs, SAMPLE_ROWS)):
        chosen = choose_ends(found[: len(ours)], found[len(ours) :])
        bridge = chosen and count_bridge(*chosen, rows)
    if bridge and rows > SAMPLE_ROWS:
        # Its noise would be in every answer, and two columns cost little to read from more rows.
        ends = [Reader(left, bridge.left, "l"), Reader(right, bridge.right, "r")]
        one, other = sample(ends, _BRIDGE_ROWS[all(end.binned for end in ends)])
        bridge = count_bridge(one, other, rows)
    link = Link(*join, rows, bridge)
    return link, (left.training, right.training)


def equal_keys(left: Side, right: Side) -> str:
    pairs = zip(map(identifier, left.keys), map(identifier, right.keys), strict=True)
    return " AND ".join(f"l.{ours} = r.{theirs}" for ours, theirs in pairs)


def _key_counts(side: Side) -> str:
    keys = ", ".join(map(identifier, side.keys))
    return f"(SELECT count(*), {keys} FROM {side.rows()} AS own GROUP BY {keys})"


def _size(db: Database, left: Side, right: Side) -> tuple[float, ...]:
    """The join's rows, without making them, and the most that share a key on each side."""
    numbers = range(len(left.keys))
    ours, theirs = _key_counts(left), _key_counts(right)
    names = ", ".join(f"k{n}" for n in numbers)
    return db.rows(
        "SELECT coalesce(sum(l.n::float8 * r.n), 0) AS rows, max(l.n) AS ours, max(r.n) AS theirs"
        f" FROM {ours} AS l (n, {names}) JOIN {theirs} AS r (n, {names})"
        f" ON {' AND '.join(f'l.k{n} = r.k{n}' for n in numbers)}"
    )[0]


def _sample(
    db: Database,
    left: Side,
    right: Side,
    rows: float,
    most: list[float],
    readers: list[Reader],
    size: int,
) -> list[Observed]:
    if not readers:
        return []
    rate = min(1.0, min(size, _SAMPLE_CODES / len(readers)) / rows)
    # Sampling a table whose rows have several matches would draw those together, and they would
    # pass for dependence. So such a join is thinned after it is made, as far as time allows.
    thinned = max(sqrt(rate), sqrt(min(1.0, _MAX_JOINED / rows)))
    rates = (rate, 1.0) if most[1] == 1 else (1.0, rate) if most[0] == 1 else (thinned, thinned)
    ours, theirs = (
        f"{sample_of(db, side.table, side.intact, share, ord(alias))} AS {alias}"
        for side, alias, share in zip((left, right), "lr", rates, strict=True)
    )
    db.rows("SELECT FROM setseed(0)")
    joined = f"{ours} JOIN {theirs} ON {equal_keys(left, right)}"
    return observe_join(db, readers, joined, rate / (rates[0] * rates[1]))


def observe_join(
    db: Database, readers: Sequence[Reader], joined: str, chance: float
) -> list[Observed]:
    """Some columns of a join's rows, each drawn with a chance. Nothing if no row is."""
    (gathered,) = db.rows(
        f"SELECT {', '.join(f'{reader.select()} AS {reader.name}' for reader in readers)} FROM ("
        f"SELECT {', '.join(f'{reader.source} AS {reader.name}' for reader in readers)}"
        f" FROM {joined} OFFSET 0) AS joined WHERE random() < {chance}"
    )
    if gathered[0] is None:
        return []
    return [reader.observe(found) for reader, found in zip(readers, gathered, strict=True)]


def _readers(side: Side, alias: str, bins: int) -> list[Reader]:
    readers: list[Reader] = []
    for number, name in enumerate(side.network.names):
        if name in side.intact and name not in side.keys and len(readers) < _MAX_COLUMNS:
            column = side.network.columns[number]
            level = level_within(column, bins)
            if 1 < column.bins(level) <= bins:
                readers.append(Reader(side, View(number, level), alias))
    return readers
