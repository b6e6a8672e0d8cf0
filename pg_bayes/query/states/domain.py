"""A modelled column as a query sees it: its states, with the type that the catalog gives them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable
from copy import copy
from datetime import datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from math import ceil, floor, inf, nextafter
from typing import Any
from zlib import crc32

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.engine.relation import Allowed
from pg_bayes.errors import Unanswerable
from pg_bayes.model.column import NUMBERS, ORDERED, TIMES, Column, Kind, is_plain_time
from pg_bayes.store.catalog import Attribute
from pg_bayes.store.database import array

_BPCHAR = 1042
_REMEMBERED_STATES = 2**19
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

    def __init__(
        self,
        number: int,
        column: Column,
        attribute: Attribute,
        window: range | None = None,
        shares: Values | None = None,
    ) -> None:
        """A clipped column has a `window` of states that matter, and `shares` of their rows."""
        self.shares = shares
        self.selections: dict[Hashable, Allowed] = {}  # a dashboard's filters come again
        self.comparisons: dict[Hashable, Any] = {}  # and so do their constants, in other filters
        self._window = range(len(column.values)) if window is None else window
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
    def distinct(self) -> float:
        """About how many values it has."""
        spans = self.column.spans
        return self.null + (float((spans.distinct - 1).sum()) if spans else 0.0)

    @cached_property
    def texts(self) -> list[str | None]:
        """Each state's value, or a span's lowest. NULL comes last, whether or not it occurs."""
        return [*self.column.values, None]

    @cached_property
    def states(self) -> Codes:
        """The states that expressions are evaluated on, with NULL last."""
        return np.append(np.arange(self._window.start, self._window.stop), self.null)

    @cached_property
    def places(self) -> Codes:
        """Each state's place among those. The others, which no row has, get NULL's."""
        places = np.full(self.null + 1, len(self.states) - 1)
        places[self.states] = np.arange(len(self.states))
        return places[: self.size]

    @cached_property
    def lows(self) -> str:
        """The `texts` of the `states`, as an array."""
        return self.literal(self.states)

    @cached_property
    def top_texts(self) -> list[str | None]:
        """Like `texts`, with each span's highest value."""
        return [self._spans.get(state, (text,))[0] for state, text in enumerate(self.texts)]

    @cached_property
    def highs(self) -> str:
        """Likewise for `top_texts`."""
        return array(map(self.top_texts.__getitem__, self.states.tolist()))

    def remember(self, filters: Hashable, allowed: Allowed) -> None:
        if len(self.selections) * max(self.size, 1000) > _REMEMBERED_STATES:
            self.selections.clear()
        self.selections[filters] = allowed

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
        if (after := self.nearest(key, 1, False)) != key:  # no value can be equal to it
            return (self.locate(after)[0],) * 2
        through = float(_between(low, key) / _between(low, high)) if high > low else 0.0
        # Rounding must not put a key that lies inside the span at one of its ends.
        through = min(max(through, 1e-8), 1 - 1e-8) if low < key < high else through
        begin = stop - 1 + through * (1 - 1 / distinct)
        return (start if start < stop - 1 else begin), (
            stop if key == high else begin + 1 / distinct
        )

    def nearest(self, key: Any, direction: int, strict: bool) -> Any:
        """The first key from this one up (1) or down (-1) that a value of the column can have."""
        if self.kind in TIMES:
            moment = datetime.fromisoformat(key)
            if self.kind != Kind.DATE:
                return self._time(moment + strict * direction * timedelta.resolution)
            late = moment.time() != time()
            days = direction > 0 if late else strict * direction
            return self._time(moment + timedelta(days))
        if self.kind == Kind.DOUBLE:
            return nextafter(key, direction * inf) if strict else key
        if self.kind == Kind.REAL:
            near = np.float32(key)
            short = (float(near) - key) * direction < 0 or (strict and float(near) == key)
            return float(np.nextafter(near, np.float32(direction * inf)) if short else near)
        unit = Decimal(1).scaleb(-self._decimals)
        steps = (ceil if direction > 0 else floor)(Fraction(key) / Fraction(unit))
        steps += direction * (strict and steps * Fraction(unit) == key)
        return Decimal(f"{steps}e-{self._decimals}") if self._decimals else steps

    def text(self, key: Any) -> str:
        """A key as the text of a value."""
        text = format(key, "f") if isinstance(key, Decimal) else str(key)
        return text + "+00" if self.kind == Kind.TIMESTAMPTZ else text

    def with_texts(self, more: list[str | None]) -> "Domain":
        """This column with more values after its states' own, for examples to refer to."""
        other = copy(self)
        other.texts = self.texts + more
        return other

    def probes(self, state: int, count: int) -> list[str]:
        """Evenly spaced values in a span."""
        low, high = self.key(self.column.values[state]), self.key(self._spans[state][0])
        if self.kind in TIMES:
            if not (is_plain_time(low) and is_plain_time(high)):
                self.require_whole("a time before the year 1 or after 9999")
            start, width = datetime.fromisoformat(low), _between(low, high)
            if self.kind == Kind.DATE:
                width += timedelta(1)
            return [self.text(self._time(start + width * (n + 0.5) / count)) for n in range(count)]
        width = Decimal(high - low + (self.kind == Kind.INTEGER))
        keys = (Decimal(low) + width * (2 * n + 1) / (2 * count) for n in range(count))
        exact = self.kind in (Kind.INTEGER, Kind.NUMERIC)
        return [self.text(self.nearest(k if exact else float(k), -1, False)) for k in keys]

    def find(self, key: str) -> list[tuple[float, float]]:
        """Where the rows that equal a key lie, in any other column."""
        if found := self._states.get(key):
            return found
        if not (spans := self.column.spans):
            return []
        # A value that is not stored gets a sliver of the rarer ones, and always the same.
        state = int(self.column.states_of([key])[0])
        distinct = float(spans.distinct[state - spans.states[0]])
        begin = state + crc32(key.encode()) % int(distinct) / distinct
        return [(begin, begin + min(1 / distinct, 1 - 1e-6))]

    def _time(self, moment: datetime) -> str:
        if self.kind == Kind.DATE:
            return moment.date().isoformat()
        return moment.isoformat(" ").rstrip("0") if moment.microsecond else moment.isoformat(" ")

    @cached_property
    def _decimals(self) -> int:
        """A numeric's declared scale, or else more decimals than any stored value has."""
        if self.kind == Kind.INTEGER:
            return 0
        declared = re.fullmatch(r"numeric\(\d+,(\d+)\)", self.attribute.declared_type)
        stored = max(len(text.partition(".")[2]) for text in self.column.values)
        return int(declared[1]) if declared else stored + 20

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
        spans = self.column.spans
        for state, text in enumerate(self.column.values[: spans.states[0] if spans else None]):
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


def _between(low: Any, high: Any) -> Any:
    if isinstance(low, str):
        return datetime.fromisoformat(high) - datetime.fromisoformat(low)
    return high - low


def _unpadded(text: str) -> Any:
    return text.rstrip(" ")
