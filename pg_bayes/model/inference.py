"""Questions to a network, answered by contracting the subtree that joins their columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pg_bayes.engine import slab
from pg_bayes.engine.factors import Codes, Values
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.relation import Allowed, Relation
from pg_bayes.engine.slab import Slab, SlabPlan
from pg_bayes.engine.tree import Key, Measure, Node, Tally
from pg_bayes.model.network import Network
from pg_bayes.model.relations import ANCHOR, Relations


class Shape(NamedTuple):
    """The columns that a question selects on, keeps and measures. Its plan depends on no more."""

    selected: frozenset[int]
    keyed: tuple[int, ...]
    measured: frozenset[int]

    @property
    def columns(self) -> frozenset[int]:
        return self.selected.union(self.keyed, self.measured)

    @classmethod
    def of(
        cls, allowed: Mapping[int, Allowed], keys: Sequence[Key], measures: Sequence[Measure]
    ) -> "Shape":
        return cls(
            frozenset(allowed),
            tuple([key.index_ for key in keys]),
            frozenset([column for measure in measures for column in measure.vectors]),
        )


class Inference:
    """Plans each shape of question once."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.plans = Memo(self._plan, limit=1024)
        self.relations = Relations(network)
        self._slabs = Memo(self._slab, limit=8)
        self._neighbours: list[list[int]] = [[] for _ in network.families]
        for number, family in enumerate(network.families):
            if family.parent is not None:
                self._neighbours[number].append(family.parent)
                self._neighbours[family.parent].append(number)
        self._fixed = Memo(self._fixed_node, limit=64)
        self._holders = Memo(self._find_holders)
        self._subtrees = Memo(self._subtree, limit=1024)

    def tally(
        self,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key] = (),
        measures: Sequence[Measure] = (),
    ) -> Tally:
        """The rows whose columns have allowed states, in parcels by key.

        Without keys, `rows.sum()` is the count and `rows @ means[i]` is a measure's sum.
        """
        return self.plans[Shape.of(allowed, keys, measures)].tally(allowed, keys, measures)

    def families(self, columns: frozenset[int]) -> frozenset[int]:
        """The families that a question about some columns passes through."""
        return self._subtrees[columns]

    def holders(self, column: int) -> frozenset[int]:
        """The families that hold a column's states."""
        return self._holders[column]

    def totals(self, column: int) -> Values:
        """The rows of each of a column's states."""
        return self.relations[min(self._holders[column])].totals[column]

    def share(self, column: int, allowed: Allowed) -> float:
        """The share of all rows that a selection on one column keeps."""
        totals = self.totals(column)
        whole = allowed.mask is None and allowed.shares is None
        kept = (
            totals[allowed.start : allowed.stop].sum()
            if whole
            else totals @ allowed.weights(len(totals))
        )
        return float(kept) / max(self.network.rows, 1)

    def holds(self, columns: frozenset[int]) -> bool:
        """Whether one family has the true counts of these columns' states."""
        return not columns or bool(frozenset.intersection(*map(self.holders, columns)))

    def _plan(self, shape: Shape) -> Node | SlabPlan:
        columns = shape.columns
        if not columns:
            everything = Relation(np.full(1, float(self.network.rows)), {}, _no_codes)
            return Node(everything, None, (), [], [], [], [])
        return self._slab_plan(shape) or self.tree_plan(shape)

    def _slab_plan(self, shape: Shape) -> SlabPlan | None:
        """For columns of the first family and one more, all with every value."""
        others = [column for column in shape.columns if 0 not in self._holders[column]]
        if len(others) != 1 or any(self.network.columns[c].spans for c in shape.columns):
            return None
        (column,) = others
        # By itself, a column has a smaller marginal in its own family.
        found = self._slabs[column] if len(shape.columns) > 1 else None
        if not found:
            return None
        selected, measured = sorted(shape.selected - {column}), sorted(shape.measured - {column})
        return SlabPlan(found, selected, measured, column in shape.keyed, column in shape.measured)

    def _slab(self, number: int) -> Slab | None:
        family, relations = min(self._holders[number]), self.relations
        cells = relations.cells(0) * self.network.columns[number].size
        if family not in relations.anchored or cells > slab.MAX_CELLS:
            return None
        return Slab(relations[0], relations[family], ANCHOR, number)

    def tree_plan(self, shape: Shape) -> Node:
        """The plan that serves any shape."""
        columns = shape.columns
        families = self._subtrees[columns]

        def merit(family: int) -> tuple[int, ...]:
            # Messages that carry keys are large, and those that carry selections are uncertain.
            held = {column for column in columns if family in self._holders[column]}
            keys = sum(column in held for column in shape.keyed)
            return keys, len(shape.selected & held), self.relations.cells(family)

        root = max(sorted(families), key=merit)
        return self.rooted(shape, families, frozenset([root]), self.relations[root].narrowed)

    def rooted(
        self,
        shape: Shape,
        families: frozenset[int],
        top: frozenset[int],
        relation_over: Callable[[frozenset[int]], Relation],
    ) -> Node:
        """A plan whose root stands for the families in `top`, as a relation over some indices."""
        columns = sorted(shape.columns)
        unplaced = set(columns)
        apart: list[Node] = []

        def build(group: frozenset[int], link: int | None) -> Node | None:
            held = [column for column in columns if group & self._holders[column]]
            placed = [column for column in held if column in unplaced]
            unplaced.difference_update(placed)
            below: list[Node] = []
            for family in sorted(group):
                for other in self._neighbours[family]:
                    to = ~max(family, other)
                    if to == link or other in group or other not in families:
                        continue
                    # What lies beyond a link of one state is independent, and joins the root.
                    if child := build(frozenset([other]), to):
                        (apart if child.relation.sizes[to] == 1 else below).append(child)
            if link is not None and not placed and not below:
                return None
            children = (*below, *apart) if link is None else tuple(below)
            weighted = [column for column in placed if column in shape.selected]
            keyed = [number for number, column in enumerate(shape.keyed) if column in placed]
            varies = weighted or keyed or any(c.selects or c.has_keys for c in children)
            if link is not None and not varies:
                return self._fixed[min(group), link, children, tuple(placed)]
            # A selection holds wherever its column does, and spares work in each such place.
            selected = [column for column in held if column in shape.selected]
            measured = [column for column in placed if column in shape.measured]
            links = [n for n in (link, *(child.link for child in below)) if n is not None]
            over = relation_over if link is None else self.relations[min(group)].narrowed
            relation = over(frozenset((*placed, *selected, *links)))
            return Node(relation, link, children, selected, weighted, measured, keyed)

        root = build(top, None)
        assert root
        return root

    def _fixed_node(self, part: tuple[int, int | None, tuple[Node, ...], tuple[int, ...]]) -> Node:
        """A node that no selection reaches. All plans share it, and so its messages."""
        family, link, children, measured = part
        links = [
            index for index in (link, *(child.link for child in children)) if index is not None
        ]
        relation = self.relations[family].narrowed(frozenset((*measured, *links)))
        return Node(relation, link, children, [], [], list(measured), [])

    def _subtree(self, columns: frozenset[int]) -> frozenset[int]:
        holders = [self._holders[column] for column in columns]
        if common := frozenset.intersection(*holders):
            return frozenset([min(sorted(common), key=self.relations.cells)])
        kept = {family for found in holders for family in self._path_to_root(min(found))}
        return self.pruned(frozenset(kept.union(*holders)), columns)

    def pruned(self, families: frozenset[int], columns: frozenset[int]) -> frozenset[int]:
        """The least part of a subtree that still holds some columns."""
        holders, kept = [self._holders[column] for column in columns], set(families)
        while spare := [
            family
            for family in kept
            if sum(other in kept for other in self._neighbours[family]) == 1
            and all(family not in found or len(found & kept) > 1 for found in holders)
        ]:
            kept.remove(max(spare, key=lambda family: (self.relations.cells(family), family)))
        return frozenset(kept)

    def _path_to_root(self, family: int | None) -> Iterator[int]:
        while family is not None:
            yield family
            family = self.network.families[family].parent

    def _find_holders(self, column: int) -> frozenset[int]:
        if column < 0:  # a link
            return frozenset([~column, self.network.families[~column].parent or 0])
        finest = self.network.columns[column].finest
        return frozenset(
            f for f, levels in enumerate(self.relations.levels) if levels.get(column) == finest
        )


def flat_plan(relation: Relation, shape: Shape) -> Node:
    """The plan over one relation that has all of a shape's columns."""
    selected, keyed = sorted(shape.selected), list(range(len(shape.keyed)))
    return Node(relation, None, (), selected, selected, sorted(shape.measured), keyed)


def _no_codes(index: int) -> Codes:
    raise KeyError(index)
