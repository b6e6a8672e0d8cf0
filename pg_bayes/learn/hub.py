"""Choose the hub: one large family that sees as many columns as finely as it can afford."""

from collections.abc import Iterator
from math import log2

import numpy as np

from pg_bayes.engine.memo import Memo
from pg_bayes.learn.joints import Joints, Levels, Planned
from pg_bayes.model.network import Family, View

# Once most rows are distinct, a view adds no entropy to the hub, but its own bits are still stored.
_STORAGE_WEIGHT = 0.05
_ROOT_SHARE = 1 / 32  # of the hub's cells
_SHORTLIST = 8
_CREDIT_POWER = 4  # so that only a column that is nearly determined earns much


class Hubs:
    """A sequence of ever larger hubs, each adding the view that removes most error for its bits."""

    def __init__(
        self,
        joints: Joints,
        losses: list[list[float]],
        max_cells: int,
        max_codes: int,
        start: Levels,
    ) -> None:
        self._joints, self._losses = joints, losses
        self._max_cells, self._max_codes = max_cells, max_codes
        self._finest = [column.finest for column in joints.columns]
        self._credits = Memo(self._find_credits)
        stakes = np.bincount(joints.groups, [column[0] for column in losses])
        self._columns = [n for n, group in enumerate(joints.groups) if group == stakes.argmax()]
        self._growth = self._grow(start, float("inf"))
        self._grown: list[Levels] = [start or next(self._growth, {0: 0})]
        self._sizes = [self.size(self._grown[0])]

    def within(self, budget: float) -> Levels:
        """The last hub of the sequence whose estimated size is within a budget, or the first."""
        while self._sizes[-1] <= budget and (grown := next(self._growth, None)):
            self._grown.append(grown)
            self._sizes.append(self.size(grown))
        return self._grown[max((n for n, s in enumerate(self._sizes) if s <= budget), default=0)]

    def topped_up(self, levels: Levels, spare: float) -> Levels:
        """A hub with whatever smaller steps still fit, where the sequence's next is too large."""
        return [levels, *self._grow(levels, self.size(levels) + spare)][-1]

    def size(self, levels: Levels, *more: View) -> float:
        """Roughly the bytes of a hub."""
        views = {**levels, **dict(more)}.items()
        information = sum(self._joints.information(View(*view)) for view in views)
        return self._joints.size(self._joints.of(levels, *more), 1, information)

    def plan(self, levels: Levels) -> list[Planned]:
        """The hub's family, under a small root if some of its columns make one."""
        joints, size = self._joints, self.size(levels)
        joint, own = joints.of(levels), joints.in_order(levels)
        root = self._root(levels, joint.cells * _ROOT_SHARE)
        if len(root) < 2 or len(root) == len(levels):
            return [Planned(Family(None, (), own), joint, size, 0)]
        given, rest = joints.in_order(root), tuple(view for view in own if view.column not in root)
        return [
            Planned(Family(None, (), given), joints.of(root), 0, 0),
            Planned(Family(0, given, rest), joint, size, 1),
        ]

    def _grow(self, levels: Levels, budget: float) -> Iterator[Levels]:
        columns = len(self._columns)
        while steps := [s for n in self._columns for s in self._best_step(levels, n, budget)]:
            steps.sort(reverse=True)
            # A wide table takes several steps on each rating, or the search would be quadratic.
            for _, view in steps[: 1 + min(columns**2 // 200, len(steps) // 3)]:
                if self._allows(levels, view, budget):
                    levels = {**levels, view.column: view.level}
                    yield levels

    def _allows(self, levels: Levels, view: View, budget: float) -> bool:
        cells = self._joints.of(levels, view).cells
        if cells > min(self._max_cells, self._max_codes / (len(levels) + 1)):
            return False
        return budget == float("inf") or self.size(levels, view) <= budget

    def _best_step(self, levels: Levels, column: int, budget: float) -> list[tuple[float, View]]:
        known, finest = levels.get(column, -1), self._finest[column]
        joints, losses = self._joints, self._losses[column]
        steps = []
        for level in {known + 1, finest} if known < finest else ():
            view = View(column, level)
            if self._allows(levels, view, budget):
                before, after = joints.of(levels), joints.of(levels, view)
                cost = max(after.entropy - before.entropy, 0)
                cost += _STORAGE_WEIGHT * joints.information(view, known) + 1e-3
                gain = losses[known + 1] - losses[level + 1]
                # What a whole column determines will follow it into the hub for nothing.
                for other, credit in self._credits[column] if level == finest else ():
                    gain += credit * self._losses[other][levels.get(other, -1) + 1]
                steps.append((gain / cost, view))
        return sorted(steps)[-1:]

    def _find_credits(self, column: int) -> list[tuple[int, float]]:
        """Other columns, and the share of each one's error that goes when this one is whole."""
        joints, whole = self._joints, View(column, self._finest[column])
        credits = []
        for other in (View(n, self._finest[n]) for n in joints.related(column)):
            unknown = joints.of({}, whole, other).entropy - joints.information(whole)
            told = max(1 - unknown / (joints.information(other) + 1e-9), 0)
            credits.append((other.column, min(told, 1) ** _CREDIT_POWER))
        return credits

    def _root(self, hub: Levels, max_cells: float) -> Levels:
        """Whole columns of the hub that tell much with few cells, such as a route's."""
        joints = self._joints
        whole = [View(*view) for view in hub.items() if view[1] == self._finest[view[0]]]
        root: dict[int, int] = {}
        while whole := [view for view in whole if joints.of(root, view).cells <= max_cells]:
            whole.sort(key=lambda v: log2(joints.of(root, v).cells) - 2 * joints.information(v))
            root, whole = {**root, **dict(whole[:1])}, whole[1 : 1 + _SHORTLIST]
        return root
