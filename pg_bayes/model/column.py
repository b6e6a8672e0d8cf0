"""How a column's values map to the states of a variable."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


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


@dataclass(frozen=True)
class Spans:
    """The states that stand for several values each, in a column too large to keep whole.

    In an ordered column a span holds every row from its state's value to `highs`, and both ends
    are finite values that occur. Any other column has one span, for all of its rarer values.
    """

    states: NDArray[np.intp]
    highs: list[str]
    distinct: NDArray[np.float64]  # an estimate, at least 2
    means: NDArray[np.float64]  # true means and variances of numbers; zero for other kinds
    variances: NDArray[np.float64]


@dataclass(eq=False)
class Column:
    """A column's states: one for each of `values`, then one for NULL if any row has it.

    `values` are PostgreSQL's own text, in ISO style and UTC. Equal values that print differently
    (1.0 and 1.00) are different states. Ordered kinds are sorted as PostgreSQL sorts them.

    `cuts` are ever finer views of the states, each given as the first state of every bin and each
    containing the one before. Level `len(cuts)` is the states themselves.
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
        return self.size if level == self.finest else len(self.cuts[level])

    def coarsen(self, level: int, to: int) -> NDArray[np.intp]:
        """For each bin of `level`, the bin of the coarser level `to` that holds it."""
        firsts = np.arange(self.size) if level == self.finest else self.cuts[level]
        return firsts if to == self.finest else np.searchsorted(self.cuts[to], firsts, "right") - 1
