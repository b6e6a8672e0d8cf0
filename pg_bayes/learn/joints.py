"""The entropy and the cells that any set of views would have in the table, judged on a sample."""

from collections.abc import Mapping
from math import log2
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, combine
from pg_bayes.engine.memo import Memo
from pg_bayes.learn.survey import Rows
from pg_bayes.model.column import Column
from pg_bayes.model.entropy import extrapolate, occurrences
from pg_bayes.model.network import View
from pg_bayes.model.packing import narrow

Levels = Mapping[int, int]  # a level for each of some columns

_SAMPLE_CODES = 2**21  # rows times columns, which the search's time follows
_FEWEST_ROWS = 2**13


class Joint(NamedTuple):
    entropy: float  # in bits
    cells: float


class Joints:
    """Searches ask about many small changes to one set of views, so that set is numbered once."""

    def __init__(self, columns: list[Column], sample: Rows, rows: int) -> None:
        self.columns, self.rows = columns, rows
        self._size = min(len(sample[0]), max(_FEWEST_ROWS, _SAMPLE_CODES // len(columns)))
        picked = np.random.default_rng(0).choice(len(sample[0]), self._size, replace=False)
        picked.sort()
        self._states = [states[picked] for states in sample]
        self._codes = Memo(lambda view: view_codes(columns, self._states, view))
        self._numbered: dict[frozenset[tuple[int, int]], tuple[Codes, int]] = {}
        self._joints: dict[frozenset[tuple[int, int]], Joint] = {}

    def of(self, base: Levels, *more: View) -> Joint:
        """The joint of some views and a few more, which may refine them."""
        name = frozenset({**base, **dict(more)}.items())
        if name not in self._joints:
            keys, span = self._number(base)
            for view in more:
                keys, span = keys * self._bins(view) + self._codes[view], span * self._bins(view)
            counts = occurrences(keys, span)
            self._joints[name] = Joint(*extrapolate(counts, self.rows / self._size))
        return self._joints[name]

    def information(self, view: View, known: int = -1) -> float:
        """The bits that a view adds to a coarser level of its column, or to nothing."""
        before = self.of({}, View(view.column, known)).entropy if known >= 0 else 0.0
        return self.of({}, view).entropy - before

    def size(self, joint: Joint, contexts: float, information: float) -> float:
        """Roughly the bytes of a family whose own views bring this many bits."""
        codes = max(0.0, information - log2(max(joint.cells / contexts, 1)))
        return 30 + joint.cells * (1.5 + log2(1 + self.rows / joint.cells) + 0.7 * codes) / 8

    def _bins(self, view: View) -> int:
        return self.columns[view.column].bins(view.level)

    def _number(self, levels: Levels) -> tuple[Codes, int]:
        name = frozenset(levels.items())
        if name not in self._numbered:
            start = min(self._numbered, key=lambda old: _distance(old, levels), default=name)
            if start == name or _distance(start, levels) > len(levels):
                start, arrays, sizes = frozenset(), [], []
            else:
                arrays, sizes = [self._numbered[start][0]], [self._numbered[start][1]]
            views = [View(*view) for view in name - start]
            arrays += [self._codes[view] for view in views]
            if len(self._numbered) > 8:
                del self._numbered[next(iter(self._numbered))]
            self._numbered[name] = combine(arrays, [*sizes, *map(self._bins, views)], self._size)
        return self._numbered[name]


def view_codes(columns: list[Column], rows: Rows, view: View) -> Codes:
    column = columns[view.column]
    if view.level == column.finest:
        return rows[view.column]
    bins = narrow(column.coarsen(column.finest, view.level), column.bins(view.level))
    return bins.take(rows[view.column])


def _distance(old: frozenset[tuple[int, int]], levels: Levels) -> float:
    """How many views must be added to `old` to give `levels`, if that can be done."""
    if any(levels.get(column, -1) < level for column, level in old):
        return float("inf")
    return len(levels.items() - old)
