"""A table of a join with its stored model, and its columns read as that model's bins."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.learn.dependence import Observed
from pg_bayes.learn.reading.attributes import find_attribute
from pg_bayes.learn.reading.keys import Transfer
from pg_bayes.model.column import ORDERED, Kind
from pg_bayes.model.format import load
from pg_bayes.model.inference import Inference
from pg_bayes.model.network import Network, View
from pg_bayes.store import links, models
from pg_bayes.store.catalog import Table, describe_table
from pg_bayes.store.changes import Changes, Doubt, read_changes
from pg_bayes.store.database import Database, array, identifier, literal


class Side(NamedTuple):
    """A table, its model, and the columns that it is joined by."""

    table: Table
    network: Network
    inference: Inference
    training: str
    keys: tuple[str, ...]
    intact: list[str]  # the modelled columns that are as they were
    spare: int  # the bytes that its size leaves for links and samples
    changes: Changes

    def rows(self, sources: Sequence[str] = ()) -> str:
        """A relation of the rows that its model has: all, or those of some `Segment` sources."""
        place = "'(0,0)'::tid AS ctid" if self.changes.doubt is Doubt.REMOTE else "ctid"
        names = ", ".join(["tableoid", place, *map(identifier, self.intact)])
        selects = (
            f"SELECT {names} FROM {source} AND {self.changes.is_old}"
            for source in sources or [f"{self.table.sql} WHERE true"]
        )
        return f"({' UNION ALL '.join(selects)})"


def find_side(db: Database, oid: int, keys: tuple[str, ...]) -> Side | None:
    """None unless this role may read the model, and its keys and its rows can still be told."""
    for training, intact, spare in links.readable_model(db, oid):
        if set(keys) <= set(intact) and (parts := models.read_parts(db, oid, training)):
            network = load(parts)
            changes = read_changes(db, oid)
            known = changes.readable and changes.doubt not in (Doubt.BARRED, Doubt.UNTRACED)
            if known and set(keys) <= set(network.names):
                table = describe_table(db, oid)
                return Side(
                    table, network, Inference(network), training, keys, intact, spare, changes
                )
    return None


class Reader:
    """Brings one column of the joined rows into the bins of a view."""

    def __init__(self, side: Side, view: View, alias: str) -> None:
        self._view = view
        self._column = column = side.network.columns[view.column]
        self._bins = column.coarsen(column.finest, view.level)
        name = side.network.names[view.column]
        self.name, self.source = f"{alias}{view.column}", f"{alias}.{identifier(name)}"
        self._attribute = replace(find_attribute(side.table, name), name=self.name)
        self.type = self._attribute.base_type
        # The server walks through an array of numerics for each row, so it bins only by short ones.
        slow = column.kind == Kind.NUMERIC and column.bins(view.level) > links.MAX_BINS
        self.binned = self._attribute.kind in ORDERED and not slow
        longest = max(map(len, column.values), default=0)
        self._transfer = Transfer(self._attribute, longest)

    def select(self) -> str:
        """An aggregate that gathers the column."""
        if not self.binned:
            return self._transfer.select()
        values, kind = self._column.values, self.type
        firsts = np.flatnonzero(np.diff(self._bins[: len(values)])) + 1
        bounds = f"{literal(array(values[state] for state in firsts))}::{kind}[]"
        found = f"coalesce(width_bucket({self.name}::{kind}, {bounds}), {self._bins[-1]})"
        return f"string_agg(int4send({found}), '')"

    def observe(self, gathered: Any) -> Observed:
        return Observed(self._view, self._column, self.codes(gathered))

    def codes(self, gathered: Any) -> Codes:
        """Each gathered row's bin."""
        if self.binned:
            return np.frombuffer(gathered, ">i4").astype(np.intp)
        values = self._column.values
        texts, codes = self._transfer.decode(gathered)
        if self._column.kind == Kind.NUMERIC:
            lows = list(map(_in_order, values[1:]))
            found = [bisect_right(lows, _in_order(text)) for text in texts]
        else:
            found = self._column.states_of(texts).tolist()
        return self._bins[[*found, -1]].take(codes)


def _in_order(numeric: str) -> tuple[bool, Decimal]:
    """NaN sorts last."""
    return (True, Decimal()) if numeric == "NaN" else (False, Decimal(numeric))
