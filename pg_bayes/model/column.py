"""How a column's values map to the states of a variable."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.memo import Memo
from pg_bayes.model.packing import damaged, require


class Kind(StrEnum):
    """The families of types that a model takes. A domain has the kind of its base type."""

    INTEGER = "integer"
    REAL = "real"
    DOUBLE = "double"
    NUMERIC = "numeric"
    DATE = "date"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    BOOLEAN = "boolean"
    TEXT = "text"
    UUID = "uuid"
    ENUM = "enum"


NUMBERS = frozenset({Kind.INTEGER, Kind.REAL, Kind.DOUBLE, Kind.NUMERIC})
TIMES = frozenset({Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ})
ORDERED = NUMBERS | TIMES

# The views of a time that follow the calendar, in UTC. Stored models number them in this order.
CALENDAR = ("hour of day", "weekday", "hour of week", "day", "month")


@dataclass(frozen=True)
class Spans:
    """The states that stand for several values each, in a column too large to keep whole.

    In an ordered column a span holds every row from its state's value to `highs`, and both ends
    are finite values that occur. Any other column's last states are spans for its rarer values,
    each for those whose `fingerprint` lies from its entry in `means` up to the next one's.
    """

    states: NDArray[np.intp]
    highs: list[str]
    distinct: NDArray[np.float64]  # an estimate, at least 1
    means: NDArray[np.float64]  # true means and variances of numbers; zero for times
    variances: NDArray[np.float64]


@dataclass(eq=False)
class Column:
    """A column's states: one for each of `values`, then one for NULL if any row has it.

    `values` are PostgreSQL's own text, in ISO style and UTC. Equal values that print differently
    (1.0 and 1.00) are different states. Ordered kinds are sorted as PostgreSQL sorts them.

    `cuts` are ever finer views of the states, each given as the first state of every bin and each
    containing the one before. Level `len(cuts)` is the states themselves. The levels after it
    are a time's `CALENDAR`.
    """

    name: str
    kind: Kind
    values: list[str]
    has_null: bool
    spans: Spans | None = None
    cuts: list[NDArray[np.intp]] = field(default_factory=list)

    @cached_property
    def size(self) -> int:
        """The number of states."""
        return len(self.values) + self.has_null

    @property
    def finest(self) -> int:
        """The level at which each state is its own bin."""
        return len(self.cuts)

    def bins(self, level: int) -> int:
        """The number of bins at a level."""
        if level > self.finest:
            return int(self._calendar[level].max(initial=0)) + 1
        return self.size if level == self.finest else len(self.cuts[level])

    def coarsen(self, level: int, to: int) -> NDArray[np.intp]:
        """For each bin of `level`, the bin of the coarser level `to` that holds it."""
        if to > self.finest:
            return self._calendar[to]
        firsts = np.arange(self.size) if level == self.finest else self.cuts[level]
        return firsts if to == self.finest else np.searchsorted(self.cuts[to], firsts, "right") - 1

    def states_of(self, texts: Iterable[str]) -> NDArray[np.intp]:
        """In a column without order. If it has no spans, its last value takes any other text."""
        texts, known = list(texts), self._positions
        states = np.fromiter((known.get(text, -1) for text in texts), np.intp, len(texts))
        others = (states < 0).nonzero()[0]
        states[others] = len(self.values) - 1
        if self.spans and len(self.spans.states) > 1:
            hashes = [fingerprint(texts[other]) for other in others.tolist()]
            states[others] = self.spans.states[self.spans.means[1:].searchsorted(hashes, "right")]
        return states

    def calendar_level(self, unit: str) -> int:
        return self.finest + 1 + CALENDAR.index(unit)

    def view_name(self, level: int) -> str:
        """The column's name, with the unit or the bins of any view but the finest."""
        if level > self.finest:
            return f"{self.name}_{CALENDAR[level - self.finest - 1].replace(' ', '_')}"
        return self.name + ("" if level == self.finest else f"_{self.bins(level)}")

    @cached_property
    def _positions(self) -> dict[str, int]:
        named = self.values[: self.spans.states[0]] if self.spans else self.values
        return dict(zip(named, range(len(named)), strict=True))

    @cached_property
    def _calendar(self) -> Memo[int, NDArray[np.intp]]:
        return Memo(self._calendar_bins)

    def _calendar_bins(self, level: int) -> NDArray[np.intp]:
        """By each state's lowest value. Times that numpy cannot read share a bin."""
        require(self.kind in TIMES, "view")
        try:
            moments = np.array(
                [v[:13] if is_plain_time(v) else "NaT" for v in self.values], "M8[h]"
            )
        except ValueError:
            raise damaged("value") from None
        hours, months = moments.astype(np.int64), moments.astype("M8[M]").astype(np.int64)
        units = hours % 24, hours // 24 % 7, hours % 168, hours // 24, months
        numbers = np.where(np.isnat(moments), 2**40, units[level - self.finest - 1])
        return np.unique(np.append(numbers, 2**41)[: self.size], return_inverse=True)[1]


def fingerprint(text: str) -> int:
    """22 bits, which are the same for a text that is padded, or cut off at training."""
    return crc32(text[:256].rstrip(" ").encode()) >> 10


def is_plain_time(text: str) -> bool:
    """Whether a time's ISO text has a year from 1 to 9999."""
    return text[4:5] == "-" and text[:4].isdigit() and not text.endswith("BC")
