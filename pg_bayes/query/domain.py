"""A modelled column as a query sees it: its states, with the type that the catalog gives them."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.errors import Unanswerable
from pg_bayes.model.column import NUMBERS, ORDERED, TIMES, Column, Kind
from pg_bayes.store.catalog import Attribute
from pg_bayes.store.database import array

_BPCHAR = 1042
_KEYS: dict[Kind, Callable[[str], Any]] = {
    Kind.INTEGER: int,
    Kind.NUMERIC: Decimal,
    Kind.DOUBLE: float,
    Kind.REAL: lambda text: float(np.float32(text)),
    Kind.TIMESTAMPTZ: lambda text: text.removesuffix("+00"),  # ISO text sorts as time does
}


class Domain:
    """Places constants among a column's states.

    A position is a point on a line where state `s` takes up `s` to `s + 1`. A constant inside a
    span falls part of the way through its state.
    """

    def __init__(self, number: int, column: Column, attribute: Attribute) -> None:
        self.number = number
        self.column = column
        self.attribute = attribute
        self.name = column.name
        self.kind = column.kind
        self.size = column.size
        self.null = len(column.values)  # NULL's state, if it has one
        self.ordered = column.kind in ORDERED
        self.compares_bytes = column.kind == Kind.TEXT and attribute.deterministic
        # Turns a value's text into something that Python compares as PostgreSQL does the value.
        self.key = _unpadded if attribute.base_oid == _BPCHAR else _KEYS.get(column.kind, str)

    @cached_property
    def texts(self) -> list[str | None]:
        """Each state's value, or a span's lowest. NULL comes last, whether or not it occurs."""
        return [*self.column.values, None]

    @cached_property
    def lows(self) -> str:
        """`texts` as an array."""
        return array(self.texts)

    @cached_property
    def top_texts(self) -> list[str | None]:
        """Like `texts`, with each span's highest value."""
        return [self._spans.get(state, (text,))[0] for state, text in enumerate(self.texts)]

    @cached_property
    def highs(self) -> str:
        """`top_texts` as an array."""
        return array(self.top_texts)

    def literal(self, states: Codes) -> str:
        """Some states' values as an array."""
        return array(map(self.texts.__getitem__, states.tolist()))

    def require_whole(self, purpose: str) -> None:
        """Refuse work that needs each of the column's values."""
        if self.column.spans:
            raise Unanswerable(
                f'the model does not know every value of "{self.name}", which {purpose} needs',
                "Train with a larger --max-size or fewer --columns, or run the exact query.",
            )

    def plain_keys(self) -> list[Any]:
        """Every value's key, or none where some would not sort as PostgreSQL sorts it."""
        if not self.ordered:
            return []
        keys, first, last = self._keys
        return keys if last - first == len(keys) else []

    def locate(self, key: Any) -> tuple[float, float]:
        """Where the rows that equal a key begin and end, in an ordered column."""
        keys, first, last = self._keys
        start, stop = bisect_left(keys, key, first, last), bisect_right(keys, key, first, last)
        if stop - 1 not in self._spans:
            return start, stop
        high_text, distinct = self._spans[stop - 1]
        low, high = keys[stop - 1], self.key(high_text)
        if key > high:
            return stop, stop
        if self.kind in TIMES:
            low, key, high = map(datetime.fromisoformat, (low, key, high))
        through = float((key - low) / (high - low)) if high > low else 0.0
        begin = stop - 1 + through * (1 - 1 / distinct)
        return (start if start < stop - 1 else begin), (
            stop if key == high else begin + 1 / distinct
        )

    def find(self, key: str) -> list[tuple[float, float]]:
        """Where the rows that equal a key lie, in any other column."""
        if found := self._states.get(key):
            return found
        # A value that is not stored gets a sliver of the rarer ones, and always the same.
        return [
            (begin := state + crc32(key.encode()) % int(distinct) / distinct, begin + 1 / distinct)
            for state, (_, distinct) in self._spans.items()
        ]

    @cached_property
    def _spans(self) -> dict[int, tuple[str, float]]:
        spans = self.column.spans
        if not spans:
            return {}
        details = zip(spans.highs, spans.distinct.tolist(), strict=True)
        return dict(zip(spans.states.tolist(), details, strict=True))

    @cached_property
    def _states(self) -> dict[str, list[tuple[float, float]]]:
        states: dict[str, list[tuple[float, float]]] = {}
        for state, text in enumerate(self.column.values):
            if state not in self._spans:
                states.setdefault(self.key(text), []).append((state, state + 1))
        return states

    @cached_property
    def _keys(self) -> tuple[list[Any], int, int]:
        """The states' keys, and the stretch in which they sort as PostgreSQL sorts them.

        What lies outside it (NaN, infinite times, years BC or past 9999) is beyond every constant.
        """
        values = self.column.values
        first, last = 0, len(values)
        if self.kind in NUMBERS:
            last -= values.count("NaN")
        else:
            while first < last and values[first].endswith(("BC", "-infinity")):
                first += 1
            while first < last and not is_plain_time(values[last - 1]):
                last -= 1
        if any(not first <= state < last for state in self._spans) or (
            self.kind in TIMES and not all(is_plain_time(h) for h, _ in self._spans.values())
        ):
            self.require_whole("a comparison")
        return [self.key(text) for text in values], first, last


def _unpadded(text: str) -> Any:
    return text.rstrip(" ")


def is_plain_time(text: str) -> bool:
    """Whether a time's ISO text has a year from 1 to 9999."""
    return text[4:5] == "-" and text[:4].isdigit() and not text.endswith("BC")
