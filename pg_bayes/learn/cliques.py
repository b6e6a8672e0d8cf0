"""Choose the cliques to keep beside the tree: those that make most questions exact for their bytes.

With no queries to go by, a question is taken to use two to four columns at random, the likelier the
fewer values they have. A time is used by its day, month, weekday or hour.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from math import log, log2
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Sparse, project
from pg_bayes.engine.memo import Memo
from pg_bayes.learn.count import split_cells
from pg_bayes.learn.cuts import GROUPS
from pg_bayes.learn.joints import Joints, Levels
from pg_bayes.model.column import CALENDAR, NUMBERS, TIMES, Column
from pg_bayes.model.network import Cells, Clique, Family, Network, View, clique_families
from pg_bayes.model.relations import MAX_ANCHORS

MAX_CLIQUES = 16
_MAX_USES = {2: 60, 3: 32, 4: 16}  # for questions of each width, which must not be too many
_SEEDS = 3


class _Questions(NamedTuple):
    """Sets of uses, as bits, and how likely each is."""

    masks: NDArray[np.uint64]
    chances: NDArray[np.float64]

    def within(self, mask: int) -> NDArray[np.bool_]:
        return np.asarray(self.masks & ~np.uint64(mask) == 0)


class CliqueSearch:
    def __init__(self, joints: Joints, max_cells: int) -> None:
        self._joints, self._columns, self._max_cells = joints, joints.columns, max_cells
        uses = [use for number, column in enumerate(self._columns) for use in _uses(number, column)]
        uses.sort(key=lambda use: (-use[1], self._columns[use[0].column].size))
        self._uses = dict(uses[: _MAX_USES[2]])
        self._covered = Memo(self._cover)

    def choose(
        self, known: Sequence[Levels], room: float, measure: Callable[[Levels], float]
    ) -> list[Levels]:
        """Cliques that fit together, the most useful first. `measure` tells one's real bytes."""
        questions, overhead, chosen = self._questions(), room / MAX_CLIQUES, list[Levels]()
        for levels in known:
            questions.chances[questions.within(self._mask(levels))] = 0
        limit = room
        for _ in range(MAX_CLIQUES):
            seeds = self._seeds(questions, limit)
            grown = [levels for seed in seeds for levels in self._grow(seed, questions, limit)]
            if not grown:
                break
            best = max(
                grown, key=lambda own: self._gain(own, questions) / (self.size(own) + overhead)
            )
            if (size := measure(best)) <= room:
                questions.chances[questions.within(self._mask(best))] = 0
                chosen.append(best)
                room -= size
            limit = min(limit, room * min(self.size(best) / size, 1))
        return chosen

    def size(self, levels: Levels) -> float:
        """Roughly a clique's bytes: which cells occur, and their counts."""
        cells = self._joints.of(levels).cells
        return 60 + cells * (2.5 + 1.3 * log2(1 + self._joints.rows / cells)) / 8

    def _questions(self) -> _Questions:
        views, masks, chances = list(self._uses), [], []
        for width, most in _MAX_USES.items():
            sets = [
                own
                for own in combinations(range(min(len(views), most)), width)
                if len({views[n].column for n in own}) == width
            ]
            numbers = np.array(sets, np.uint64).reshape(-1, width)
            weights = np.array(list(self._uses.values()))[numbers].prod(axis=1)
            masks.append((np.uint64(1) << numbers).sum(axis=1))
            chances.append(weights / max(weights.sum(), 1e-300))
        return _Questions(np.concatenate(masks), np.concatenate(chances))

    def _seeds(self, questions: _Questions, room: float) -> Iterator[Levels]:
        """The likeliest open questions that fit. Those that do not are given up."""
        found = 0
        for number in (-questions.chances).argsort(kind="stable")[:256].tolist():
            if not questions.chances[number] or found == _SEEDS:
                return
            mask = int(questions.masks[number])
            levels = dict(view for n, view in enumerate(self._uses) if mask >> n & 1)
            if self._fits(levels, room):
                found += 1
                yield levels
            else:
                questions.chances[np.equal(questions.masks & np.uint64(mask), mask)] = 0

    def _grow(self, levels: Levels, questions: _Questions, room: float) -> Iterator[Levels]:
        """Add the view that gains most for each doubling of the cells, again and again."""
        views = list(self._uses)
        while True:
            yield levels
            gain, cells, steps = self._gain(levels, questions), self._joints.of(levels).cells, []
            for view in views:
                view = self._finer(view, levels[view.column]) if view.column in levels else view
                more = {**levels, view.column: view.level}
                if (gained := self._gain(more, questions)) > gain > 0 and self._fits(
                    more, room, levels
                ):
                    growth = log(max(self._joints.of(more).cells / cells, 1)) + 0.01
                    steps.append((log(gained / gain) / growth, view))
            if not steps:
                return
            views = [view for _, view in sorted(steps, reverse=True)[:12]]
            levels = {**levels, views[0].column: views[0].level}

    def _finer(self, view: View, level: int) -> View:
        """A view that serves for two of one column."""
        column = self._columns[view.column]
        levels = [*range(column.finest + 1, column.finest + 1 + len(CALENDAR))] * (
            column.kind in TIMES
        )
        both = self._covered[view] | self._covered[View(view.column, level)]
        serving = [
            n for n in (*levels, column.finest) if not both & ~self._covered[View(view.column, n)]
        ]
        return View(view.column, min(serving, key=column.bins))

    def _fits(self, levels: Levels, room: float, base: Levels | None = None) -> bool:
        more = [View(*view) for view in levels.items() - (base or {}).items()]
        return (
            self._joints.of(base or {}, *more).cells <= self._max_cells
            and self.size(levels) <= room
        )

    def _gain(self, levels: Levels, questions: _Questions) -> float:
        return float(questions.chances[questions.within(self._mask(levels))].sum())

    def _mask(self, levels: Levels) -> int:
        return sum(self._covered[View(*view)] for view in levels.items())

    def _cover(self, view: View) -> int:
        """The uses that a view tells all about."""
        column, mask = self._columns[view.column], 0
        bins = column.coarsen(column.finest, view.level)
        for number, use in enumerate(self._uses):
            if use.column == view.column:
                pairs = bins * column.size + column.coarsen(column.finest, use.level)
                mask |= (len(np.unique(pairs)) == column.bins(view.level)) << number
        return mask


def clique_family(levels: Levels) -> Family:
    """What to count a clique as."""
    return Family(None, (), tuple(View(*view) for view in sorted(levels.items())))


def build_clique(network: Network, family: Family, counted: Cells) -> Clique:
    """With all but one column in a small first family, if that allows for running totals."""
    levels = dict(family.own)
    own = network.binned(levels)
    sizes = {column: own.columns[column].size for column in levels}
    cells = Sparse(tuple(levels), tuple(sizes.values()), counted.codes, counted.counts)
    order = sorted(levels, key=sizes.__getitem__)
    part = cells if cells.cells <= 4 * MAX_ANCHORS else _thinned(cells, 4 * MAX_ANCHORS)
    last = min(order, key=lambda last: project(part, tuple(n for n in order if n != last)).cells)
    order = [*(column for column in order if column != last), last]
    first = project(cells, tuple(order[:-1]))
    anchored = len(order) > 1 and first.cells <= min(MAX_ANCHORS, cells.cells // 4)
    own.families = clique_families(order, (len(order) - 1) * anchored)
    whole = split_cells(project(cells, tuple(order)), len(own.families[-1].given))
    own.cells = [split_cells(first, 0), whole] if anchored else [whole]
    return Clique(levels, own)


def _thinned(cells: Sparse, count: int) -> Sparse:
    step = cells.cells // count
    return Sparse(
        cells.indices, cells.sizes, [own[::step] for own in cells.codes], cells.values[::step]
    )


def _uses(number: int, column: Column) -> list[tuple[View, float]]:
    """The views that questions need of a column, each with how often they do."""
    if column.size < 2:
        return []
    if column.kind not in TIMES:
        common = column.size <= GROUPS or column.kind in NUMBERS
        return [(View(number, column.finest), 1.0 if common else 0.3)]
    found: dict[int, float] = {}
    for unit, weight in (("day", 1.0), ("month", 1.0), ("weekday", 0.3), ("hour of day", 0.5)):
        bins = column.bins(level := column.calendar_level(unit))
        if bins > 1 + column.has_null:
            level = column.finest if bins == column.size else level
            found[level] = found.get(level, 0) + weight
    return [(View(number, level), weight) for level, weight in found.items()]
