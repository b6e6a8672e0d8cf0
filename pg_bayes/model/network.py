"""A table's Bayesian network: a junction tree of families that store only the cells that occur."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.model.column import Column


class View(NamedTuple):
    """A column, seen at one level of detail."""

    column: int
    level: int


class Cells(NamedTuple):
    """The combinations that occur in a family, sorted by context.

    A cell's context numbers its combination of the family's `given` views, among those that occur
    in the parent, as `engine.factors.combine` numbers them.
    """

    contexts: Codes
    codes: Sequence[Codes]  # one array for each `own` view; may decode on first use
    counts: Values


@dataclass(eq=False)
class Family:
    """The distribution of some views, given others that lie within one earlier family.

    The first family has no parent and is given nothing. A `given` view is one that the parent has,
    at that level or a finer one. An `own` view is of a new column, or refines a column whose
    finest earlier view is among those given. Every column reaches its finest level somewhere.
    """

    parent: int | None
    given: tuple[View, ...]
    own: tuple[View, ...]

    @property
    def levels(self) -> dict[int, int]:
        """The finest level at which the family holds each of its columns."""
        return dict(self.given + self.own)


@dataclass(eq=False)
class Network:
    """What is learned from a table, and stored."""

    rows: int
    columns: Sequence[Column]  # may decode on first use
    names: list[str]
    families: list[Family]
    cells: Sequence[Cells]  # one for each family; may decode on first use
    notes: dict[str, Any] = field(default_factory=dict)  # plain data, stored as JSON

    @property
    def exact(self) -> bool:
        """Whether it holds the whole table."""
        return len(self.families) <= 1 and not any(column.spans for column in self.columns)
