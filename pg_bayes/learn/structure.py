"""Choose the families: one hub that sees many columns coarsely, then refinements of each column."""

from collections.abc import Iterator
from math import log2
from typing import NamedTuple

from pg_bayes.learn.joints import Joint, Joints, Levels
from pg_bayes.model.format import MAX_DEPTH
from pg_bayes.model.network import Family, View

HUB_SHARE = 0.8
HUB_CAP = 1.0
EPS = 0.05
STAGE = 0.2
PRICE = 0.01
_SHORTLIST = 8


class Planned(NamedTuple):
    family: Family
    joint: Joint
    size: float  # roughly, in bytes
    depth: int


class Search:
    """Plans structures for several budgets, reusing what it has measured."""

    def __init__(self, joints: Joints, losses: list[list[float]], max_cells: int) -> None:
        self._joints, self._losses, self._max_cells = joints, losses, max_cells
        self._finest = [column.finest for column in joints.columns]
        self._growth = self._grow()
        self._hubs: list[Levels] = [next(self._growth)]

    def hub(self, budget: float) -> list[Planned]:
        """The largest hub within a budget, under a small root if some of its columns make one."""
        while self._hub_size(self._hubs[-1]) <= budget and (grown := next(self._growth, None)):
            self._hubs.append(grown)
        levels = ([self._hubs[0]] + [h for h in self._hubs if self._hub_size(h) <= budget])[-1]
        joint = self._joints.of(levels)
        own = self._ordered(levels)
        root = self._root(levels, joint.cells / 32)
        if len(root) < 2 or len(root) == len(levels):
            return [Planned(Family(None, (), own), joint, self._hub_size(levels), 0)]
        given, rest = self._ordered(root), tuple(view for view in own if view.column not in root)
        return [
            Planned(Family(None, (), given), self._joints.of(root), 0, 0),
            Planned(Family(0, given, rest), joint, self._hub_size(levels), 1),
        ]

    def refine(self, hub: list[Planned], budget: float) -> list[Planned]:
        """Bring every column to its finest level, sharing the budget by the error at stake."""
        plan = list(hub)
        stages = [
            stage
            for column in range(len(self._finest))
            for stage in self._stages(column, hub[-1].family.levels.get(column, -1))
        ]
        stages.sort(key=lambda stage: -self._loss(stage[0].column, stage[1]))
        stakes = [self._gain(view, known) + 1e-9 for view, known in stages]
        least = (
            [self._refinement(plan, view, known, 0).size for view, known in stages]
            if 0
            else [self._joints.size(self._joints.of({}, v), 1, 0) for v, _ in stages]
        )
        for number, (view, known) in enumerate(stages):
            spare = budget - sum(least[number:])
            share = least[number] + spare * stakes[number] / sum(stakes[number:])
            plan.append(self._refinement(plan, view, known, share))
            budget -= plan[-1].size
        return plan[len(hub) :]

    def _loss(self, column: int, level: int) -> float:
        return self._losses[column][level + 1]

    def _gain(self, view: View, known: int) -> float:
        return self._loss(view.column, known) - self._loss(*view)

    def _hub_size(self, levels: Levels) -> float:
        information = sum(self._joints.information(View(*view)) for view in levels.items())
        return self._joints.size(self._joints.of(levels), 1, information)

    def _grow(self) -> Iterator[Levels]:
        levels: dict[int, int] = {}
        while True:
            rated = [self._best_step(levels, column) for column in range(len(self._finest))]
            ranked = sorted((step for step in rated if step), reverse=True)
            if not ranked:
                if not levels:
                    yield {0: 0}
                return
            for _, view in ranked[: 1 + len(rated) ** 2 // 200][: 1 + len(ranked) // 3]:
                if self._joints.of(levels, view).cells <= self._max_cells * HUB_CAP:
                    levels = {**levels, view.column: view.level}
                    yield levels

    def _best_step(self, levels: Levels, column: int) -> tuple[float, View] | None:
        known, finest = levels.get(column, -1), self._finest[column]
        before, steps = self._joints.of(levels), []
        for level in {known + 1, finest} if known < finest else ():
            view = View(column, level)
            after = self._joints.of(levels, view)
            if after.cells <= self._max_cells * HUB_CAP:
                cost = max(after.entropy - before.entropy, 0) + EPS * self._joints.information(
                    view, known
                )
                steps.append((self._gain(view, known) / (cost + 1e-3), view))
        return max(steps, default=None)

    def _root(self, hub: Levels, max_cells: float) -> Levels:
        """The most whole columns of the hub that have few cells together."""
        whole = [View(*view) for view in hub.items() if view[1] == self._finest[view[0]]]
        root: dict[int, int] = {}
        while whole:

            def surprise(view: View) -> float:
                return (
                    log2(self._joints.of(root, view).cells) - self._joints.information(view) * 1.01
                )

            whole = [view for view in whole if self._joints.of(root, view).cells <= max_cells]
            whole.sort(key=surprise)
            root = {**root, **dict(whole[:1])}
            whole = whole[1 : 1 + _SHORTLIST]
        return root

    def _ordered(self, levels: Levels) -> tuple[View, ...]:
        views = (View(*view) for view in levels.items())
        return tuple(sorted(views, key=lambda view: self._joints.of({}, view).cells))

    def _stages(self, column: int, known: int) -> list[tuple[View, int]]:
        finest = self._finest[column]
        if known == finest:
            return []
        for level in range(known + 1, finest - 1):
            if self._loss(column, level) <= STAGE * self._loss(column, known):
                return [(View(column, level), known), (View(column, finest), level)]
        return [(View(column, finest), known)]

    def _refinement(self, plan: list[Planned], view: View, known: int, budget: float) -> Planned:
        """Greedily add the given views that tell most about a view for each doubling of cells."""
        joints, column = self._joints, view.column
        information = joints.information(view, known)
        worth = self._gain(view, known) / (information + 1e-9)
        given = {column: known} if known >= 0 else {}
        hosts = {
            n: p.family.levels
            for n, p in enumerate(plan)
            if p.depth < MAX_DEPTH - 2 or p.family.levels.get(column) == known
        }
        others = set(range(len(self._finest))) - {column}
        joint, left = joints.of(given, view), information
        size = joints.size(joint, joints.of(given).cells, information)
        while True:
            hosts = {n: held for n, held in hosts.items() if _holds(held, given)}
            steps = []
            for other in others:
                top, now = max(held.get(other, -1) for held in hosts.values()), given.get(other, -1)
                for level in {now + 1, top} if now < top else ():
                    added = View(other, level)
                    after = joints.of({**given, column: view.level}, added)
                    if after.cells > self._max_cells:
                        continue
                    contexts = joints.of(given, added)
                    gain = left - (after.entropy - contexts.entropy)
                    cost = joints.size(after, contexts.cells, information)
                    price = PRICE * ((after.cells - joint.cells) / self._max_cells + 0.01)
                    if cost <= budget and gain * worth > price:
                        growth = log2(max(after.cells / joint.cells, 1)) + 0.1
                        steps.append((gain / growth, added, after, gain, cost))
            if not steps:
                break
            steps.sort(reverse=True)
            _, added, joint, gain, size = steps[0]
            given, left = {**given, added.column: added.level}, left - gain
            others = set(list(dict.fromkeys(step[1].column for step in steps))[:_SHORTLIST])
        parent = min(hosts, key=lambda number: plan[number].joint.cells)
        family = Family(parent, self._ordered(given), (view,))
        return Planned(family, joint, size, plan[parent].depth + 1)


def _holds(held: Levels, views: Levels) -> bool:
    return all(held.get(column, -1) >= level for column, level in views.items())
