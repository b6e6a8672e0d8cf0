"""A network's families as relations for the engine."""

from collections.abc import Sequence

import numpy as np

from pg_bayes.engine.factors import Codes, combine
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.relation import Relation
from pg_bayes.model.network import Network, View

# The index that numbers the first family's cells, in the families that determine them.
ANCHOR = 1 << 20
MAX_ANCHORS = 1 << 14


class Relations(Memo[int, Relation]):
    """Each family's relation, built on first use.

    A column's index is its number. The link between family `f` and its parent is the index `~f`.
    """

    def __init__(self, network: Network) -> None:
        super().__init__(self._relation)
        self.network = network
        self.levels = [family.levels for family in network.families]
        self.anchored = self._find_anchored()

    def _find_anchored(self) -> frozenset[int]:
        """The families that tell the first one's cells apart. They hold all that it holds, too."""
        families, first = self.network.families, self.levels[0] if self.levels else {}
        if len(families) < 2 or self.cells(0) > MAX_ANCHORS:
            return frozenset()
        anchored = {0}
        for number, family in enumerate(families):
            views = [View(c, min(level, first[c])) for c, level in family.given if c in first]
            if family.parent in anchored and (
                dict(views) == first or self._combine(0, views)[1] == self.cells(0)
            ):
                anchored.add(number)
        for number in anchored:
            own = self.levels[number]
            self.levels[number] = own | {c: max(v, own.get(c, 0)) for c, v in first.items()}
        return frozenset(anchored)

    def cells(self, family: int) -> int:
        """How many cells a family has."""
        return self.network.length(family)

    def _relation(self, number: int) -> Relation:
        family, cells = self.network.families[number], self.network.cells[number]
        contexts = self.network.contexts
        own = {view.column: position for position, view in enumerate(family.own)}

        def size(index: int) -> int:
            if index == ANCHOR:
                return self.cells(0)
            if index < 0:
                return len(contexts.examples(~index))
            return self.network.columns[index].bins(self.levels[number][index])

        def codes(index: int) -> Codes:
            if index == ~number:
                return cells.contexts
            if index < 0:
                return contexts.of_parent(~index)
            if index in own:
                return cells.codes[own[index]]
            if family.parent is None:
                return np.arange(len(cells.counts))  # the anchor
            if index == ANCHOR:
                inherited = self[family.parent].codes[ANCHOR]
            else:
                inherited = self._view(family.parent, View(index, self.levels[number][index]))
            return inherited.take(contexts.examples(number)).take(cells.contexts)

        return Relation(cells.counts, Memo(size), codes)

    def _view(self, family: int, view: View) -> Codes:
        codes = self[family].codes[view.column]
        level = self.levels[family][view.column]
        if level == view.level:
            return codes
        bins = self.network.columns[view.column].coarsen(level, view.level)
        return bins.astype(codes.dtype).take(codes)

    def _combine(self, family: int, views: Sequence[View]) -> tuple[Codes, int]:
        return combine(
            [self._view(family, view) for view in views],
            [self.network.columns[view.column].bins(view.level) for view in views],
            self.cells(family),
        )
