"""Choose the families that bring each column from its level in the hub to its finest."""

from collections import defaultdict
from math import log2, sqrt
from typing import NamedTuple

from pg_bayes.learn.cuts import GROUPS
from pg_bayes.learn.joints import Joints, Levels, Planned
from pg_bayes.model.format import MAX_DEPTH
from pg_bayes.model.network import Family, View

_LEFT_BY_FIRST_STAGE = 0.2  # of a column's error
_PRICE = 0.002  # the error that a family of the largest size must remove, to be worth its time
_EXACT_GROUPS = 0.05  # roughly the error that chance alone leaves in a column's groups
_SHORTLIST = 8


class Stage(NamedTuple):
    """One family's job: to take a column from a known level, or -1, to a finer view."""

    view: View
    known: int
    stake: float  # the error that it would remove if it were exact
    least: float  # roughly its bytes with no other parent


class Refiner:
    def __init__(self, joints: Joints, losses: list[list[float]], max_cells: int) -> None:
        self._joints, self._losses, self._max_cells = joints, losses, max_cells

    def stages(self, hub: Levels) -> list[Stage]:
        """What is left to do, the most important first."""
        stages = []
        for column, losses in enumerate(self._losses):
            known, finest = hub.get(column, -1), self._joints.columns[column].finest
            # Levels that remove most of the error get a family, and so parents, of their own.
            target = _LEFT_BY_FIRST_STAGE * losses[known + 1]
            enough = (n for n in range(known + 1, finest - 1) if losses[n + 1] <= target)
            for level in (next(enough, known), finest):
                if level > known:
                    view, stake = View(column, level), losses[known + 1] - losses[level + 1]
                    least = self._joints.size(self._joints.of({}, view), 1, 0)
                    stages.append(Stage(view, known, max(stake, 1e-9), least))
                    known = level
        return sorted(stages, key=lambda s: -self._losses[s.view.column][s.known + 1])

    def plan(self, earlier: list[Planned], stage: Stage, budget: float) -> Planned:
        """Greedily add the given views that remove most error for each doubling of the cells."""
        joints, (view, known, stake, _) = self._joints, stage
        column = view.column
        information = joints.information(view, known)
        given = {column: known} if known >= 0 else {}
        # A column's first stage leaves room below it for the second.
        deepest = MAX_DEPTH - 1 - (view.level < joints.columns[column].finest)
        hosts = {n: p.levels for n, p in enumerate(earlier) if p.depth <= deepest}
        others = joints.related(column)
        told: defaultdict[int, float] = defaultdict(float)  # bits beyond chance, by given column
        while True:
            hosts = {n: held for n, held in hosts.items() if _holds(held, given)}
            joint, before = joints.of(given, view), joints.of(given)
            steps = []
            for other in others:
                top, now = max(held.get(other, -1) for held in hosts.values()), given.get(other, -1)
                for level in {now + 1, top} if now < top else ():
                    added = View(other, level)
                    after = joints.of({**given, column: view.level}, added)
                    if after.cells > self._max_cells:
                        continue
                    contexts = joints.of(given, added)
                    gain = (joint.entropy - before.entropy) - (after.entropy - contexts.entropy)
                    price = _PRICE * ((after.cells - joint.cells) / self._max_cells + 0.01)
                    cost = joints.size(after, contexts.cells, information)
                    if cost > budget or gain * stake <= price * information:
                        continue
                    # Each free cell tells about a bit by chance, which helps no other question.
                    free = (after.cells - contexts.cells) - (joint.cells - before.cells)
                    real = max(gain - free / joints.rows, 0)
                    # Two columns' error goes with the root of the information that is missed.
                    worth = sqrt(told[other] + real) - sqrt(told[other])
                    if self._answers_groups(view, added):
                        worth += _EXACT_GROUPS
                    if worth > 0:
                        growth = log2(max(after.cells / joint.cells, 1)) + 0.1
                        steps.append((worth / growth, added, real))
            if not steps:
                break
            steps.sort(reverse=True)
            _, added, real = steps[0]
            given = {**given, added.column: added.level}
            told[added.column] += real
            others = list(dict.fromkeys(step[1].column for step in steps))[:_SHORTLIST]
        parent = min(hosts, key=lambda number: earlier[number].joint.cells)
        family = Family(parent, joints.in_order(given), (view,))
        size = joints.size(joint, before.cells, information)
        return Planned(family, joint, size, earlier[parent].depth + 1)

    def _answers_groups(self, view: View, given: View) -> bool:
        """Whether a family with these views knows one column exactly in the other's groups."""
        columns = self._joints.columns
        whole = all(level == columns[column].finest for column, level in (view, given))
        return whole and columns[given.column].size <= GROUPS


def first_share(stages: list[Stage], budget: float) -> float:
    """The first stage's part of a budget for all of them."""
    spare = max(0.0, budget - sum(stage.least for stage in stages))
    return stages[0].least + spare * stages[0].stake / sum(stage.stake for stage in stages)


def _holds(held: Levels, views: Levels) -> bool:
    return all(held.get(column, -1) >= level for column, level in views.items())
