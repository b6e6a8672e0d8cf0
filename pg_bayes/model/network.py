"""A table's Bayesian network: a junction tree of families that store only the cells that occur."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values, combine, representatives
from pg_bayes.model.column import Column
from pg_bayes.model.design import Design
from pg_bayes.model.lazy import LazyList
from pg_bayes.model.packing import narrow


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
    cliques: list["Clique"] = field(default_factory=list)  # beside those of the tree
    samples: Sequence["Sample"] = ()  # one at most; may decode on first use
    lengths: Sequence[int] = ()  # each family's number of cells, if known without decoding them
    annexes: dict[str, bytes] = field(default_factory=dict)  # where its rows lay, by `ANNEXES`

    @property
    def sample(self) -> "Sample | None":
        return self.samples[0] if self.samples else None

    def length(self, family: int) -> int:
        return self.lengths[family] if self.lengths else len(self.cells[family].counts)

    def binned(self, levels: dict[int, int]) -> "Network":
        """A network of no families yet, whose columns' states are the bins of some views."""

        def column(number: int) -> Column:
            whole = self.columns[number]
            if levels.get(number, whole.finest) == whole.finest:
                return replace(whole, cuts=[])
            level = levels[number]
            return Column(whole.view_name(level), whole.kind, [""] * whole.bins(level), False)

        return Network(self.rows, LazyList(len(self.names), column), self.names, [], [])

    @cached_property
    def exact(self) -> bool:
        """Whether it holds the whole table."""
        return len(self.families) <= 1 and not any(column.spans for column in self.columns)

    @cached_property
    def contexts(self) -> "Contexts":
        return Contexts(self)


class Clique(NamedTuple):
    """The true counts of some views. Its network is `binned`, and its last family has all."""

    levels: dict[int, int]
    network: Network


class Sample(NamedTuple):
    """Rows of the table, drawn at random. Their network is `binned`, and is one family."""

    design: Design
    network: Network


def clique_families(columns: Sequence[int], first: int) -> list[Family]:
    """For a binned network: a family of the `first` few columns, and one of the rest."""
    views = tuple(View(column, 0) for column in columns)
    if not 0 < first < len(views):
        return [Family(None, (), views)]
    return [Family(None, (), views[:first]), Family(0, views[:first], views[first:])]


class Contexts:
    """The codes of each family's given views, by context, as its parent implies them."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._numbered = LazyList(len(network.families), self._number)

    def rows(self, number: int) -> Codes:
        """The rows in each context of a family."""
        return self._numbered[number][1]

    def of_parent(self, number: int) -> Codes:
        """The context that each of its parent's cells gives a family."""
        return self._numbered[number][2]

    def examples(self, number: int) -> Codes:
        """For each context of a family, one of its parent's cells."""
        return self._numbered[number][0]

    def codes(self, number: int, view: View) -> Codes:
        """The bin of a given view in each context of a family."""
        parent = self.network.families[number].parent
        assert parent is not None
        return self._at(parent, view, self.examples(number))

    def _at(self, number: int, view: View, cells: Codes | slice) -> Codes:
        family, stored = self.network.families[number], self.network.cells[number]
        held = View(view.column, family.levels[view.column])
        if held not in family.own:
            return self.codes(number, view).take(stored.contexts[cells])
        codes = stored.codes[family.own.index(held)][cells]
        if held == view:
            return codes
        column = self.network.columns[view.column]
        return column.coarsen(held.level, view.level).astype(codes.dtype).take(codes)

    def _number(self, number: int) -> tuple[Codes, Codes, Codes]:
        family = self.network.families[number]
        if family.parent is None:
            return np.zeros(1, np.intp), np.full(1, self.network.rows), np.zeros(1, np.intp)
        counts = self.network.cells[family.parent].counts
        contexts, count = combine(
            [self._at(family.parent, view, slice(None)) for view in family.given],
            [self.network.columns[column].bins(level) for column, level in family.given],
            len(counts),
        )
        examples = narrow(representatives(contexts, count), len(counts))
        return examples, np.bincount(contexts, counts).astype(np.int64), narrow(contexts, count)
