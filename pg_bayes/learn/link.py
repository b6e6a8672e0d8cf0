"""Measure what two models cannot tell of their join: its size, and a sample of its rows."""

from dataclasses import replace
from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.engine.tree import Key
from pg_bayes.learn.attributes import find_attribute
from pg_bayes.learn.dependence import Observed, count_bridge, find_dependence, level_within
from pg_bayes.learn.keys import Transfer
from pg_bayes.model.column import ORDERED
from pg_bayes.model.format import load
from pg_bayes.model.inference import Inference
from pg_bayes.model.network import Network, View
from pg_bayes.store import links, models
from pg_bayes.store.catalog import Table, describe_table
from pg_bayes.store.database import Database, array, identifier, literal
from pg_bayes.store.links import MAX_BINS, MAX_COLUMNS, Join, Link

SAMPLE_ROWS = 250_000
_BRIDGE_ROWS = (2**20, 2**23)  # where a column arrives as texts, and where both arrive as bins
_SAMPLE_CODES = 2**24  # rows times columns
_MAX_JOINED = 2e7  # rows that a many-to-many join may make, to draw the sample from


class _Side(NamedTuple):
    table: Table
    network: Network
    inference: Inference
    training: str
    keys: tuple[str, ...]
    intact: list[str]  # the modelled columns that are as they were


def measure_link(db: Database, join: Join) -> tuple[Link, tuple[str, str]] | None:
    """A link and the trainings that it is for, if the join needs one and this role can read it.

    The transaction needs the settings that `learn.train.learn` does.
    """
    left, right = _side(db, join.left, join.left_columns), _side(db, join.right, join.right_columns)
    if left is None or right is None or (left.network.exact and right.network.exact):
        return None
    rows, *most = _size(db, left, right)
    bridge, biases = None, dict[tuple[int, int], float]()
    ours, theirs = _readers(left, "l"), _readers(right, "r")
    sample = partial(_sample, db, left, right, rows, most)
    if rows and (found := sample(ours + theirs, SAMPLE_ROWS)):
        bridge, biases = find_dependence(found[: len(ours)], found[len(ours) :], rows)
    if bridge and rows > SAMPLE_ROWS:
        # Its noise would be in every answer, and two columns cost little to read from more rows.
        ends = [_Reader(left, bridge.left, "l"), _Reader(right, bridge.right, "r")]
        one, other = sample(ends, _BRIDGE_ROWS[all(end.ordered for end in ends)])
        bridge = count_bridge(one, other, rows)
    link = Link(*join, rows, max(biases.values(), default=0.0), bridge, biases)
    return link, (left.training, right.training)


def _side(db: Database, oid: int, keys: tuple[str, ...]) -> _Side | None:
    for training, intact in links.readable_model(db, oid):
        if set(keys) <= set(intact) and (parts := models.read_parts(db, oid, training)):
            network = load(parts)
            if set(keys) <= set(network.names):
                table = describe_table(db, oid)
                return _Side(table, network, Inference(network), training, keys, intact)
    return None


def _condition(left: _Side, right: _Side) -> str:
    pairs = zip(map(identifier, left.keys), map(identifier, right.keys), strict=True)
    return " AND ".join(f"l.{ours} = r.{theirs}" for ours, theirs in pairs)


def _key_counts(side: _Side) -> str:
    keys = ", ".join(map(identifier, side.keys))
    return f"(SELECT count(*), {keys} FROM {side.table.sql} GROUP BY {keys})"


def _size(db: Database, left: _Side, right: _Side) -> tuple[float, ...]:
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
    left: _Side,
    right: _Side,
    rows: float,
    most: list[float],
    readers: list["_Reader"],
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
        f"{side.table.sql} AS {alias}"
        + f" TABLESAMPLE BERNOULLI ({100 * share}) REPEATABLE ({ord(alias)})" * (share < 1)
        for side, alias, share in zip((left, right), "lr", rates, strict=True)
    )
    db.rows("SELECT FROM setseed(0)")
    (gathered,) = db.rows(
        f"SELECT {', '.join(f'{reader.select()} AS {reader.name}' for reader in readers)} FROM ("
        f"SELECT {', '.join(f'{reader.source} AS {reader.name}' for reader in readers)}"
        f" FROM {ours} JOIN {theirs} ON {_condition(left, right)} OFFSET 0"
        f") AS joined WHERE random() < {rate / (rates[0] * rates[1])}"
    )
    if gathered[0] is None:
        return []
    return [reader.observe(found) for reader, found in zip(readers, gathered, strict=True)]


def _readers(side: _Side, alias: str) -> list["_Reader"]:
    readers: list[_Reader] = []
    for number, name in enumerate(side.network.names):
        if name in side.intact and name not in side.keys and len(readers) < MAX_COLUMNS:
            column = side.network.columns[number]
            level = level_within(column, MAX_BINS)
            if 1 < column.bins(level) <= MAX_BINS:
                readers.append(_Reader(side, View(number, level), alias))
    return readers


class _Reader:
    """Brings one column of the joined rows into the bins of a view."""

    def __init__(self, side: _Side, view: View, alias: str) -> None:
        self._inference, self._view = side.inference, view
        self._column = column = side.network.columns[view.column]
        self._bins = column.coarsen(column.finest, view.level)
        name = side.network.names[view.column]
        self.name, self.source = f"{alias}{view.column}", f"{alias}.{identifier(name)}"
        self._attribute = replace(find_attribute(side.table, name), name=self.name)
        self.ordered = self._attribute.kind in ORDERED
        self._transfer = Transfer(self._attribute, max(map(len, column.values)))

    def select(self) -> str:
        """An aggregate that gathers the column."""
        if not self.ordered:
            return self._transfer.select()
        values, kind = self._column.values, self._attribute.base_type
        firsts = np.flatnonzero(np.diff(self._bins[: len(values)])) + 1
        bounds = f"{literal(array(values[state] for state in firsts))}::{kind}[]"
        found = f"coalesce(width_bucket({self.name}::{kind}, {bounds}), {self._bins[-1]})"
        return f"string_agg(int2send({found}::int2), '')"

    def observe(self, gathered: Any) -> Observed:
        column = self._column
        tally = self._inference.tally({}, [Key(self._view.column, column.size)])
        rows = np.bincount(self._bins[tally.keys[0]], tally.rows, column.bins(self._view.level))
        return Observed(self._view, column, self._codes(gathered), rows / rows.sum())

    def _codes(self, gathered: Any) -> Codes:
        if self.ordered:
            return np.frombuffer(gathered, ">i2").astype(np.intp)
        # The last value is the span or the rarest, and takes any text that the model lacks.
        states = {value: state for state, value in enumerate(self._column.values)}
        texts, codes = self._transfer.decode(gathered)
        found = [states.get(text, len(states) - 1) for text in texts]
        return self._bins[[*found, -1]].take(codes)
