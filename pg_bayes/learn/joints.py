"""The entropy and the cells that any set of views would have in the table, judged on a sample."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import log2
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes, combine
from pg_bayes.engine.memo import Memo
from pg_bayes.learn.survey import Rows
from pg_bayes.model.column import Column
from pg_bayes.model.entropy import extrapolate, occurrences
from pg_bayes.model.network import Family, View
from pg_bayes.model.packing import narrow

Levels = Mapping[int, int]  # a level for each of some columns

_SAMPLE_CODES = 2**21  # rows times columns, which the search's time follows
_FEWEST_ROWS = 2**13
_MAX_RELATED = 48
_FEW_RELATED = 12


class Joint(NamedTuple):
    entropy: float  # in bits
    cells: float


@dataclass
class Planned:
    """A family that is yet to be counted."""

    family: Family
    joint: Joint
    size: float  # roughly, in bytes
    depth: int

    @cached_property
    def levels(self) -> Levels:
        return self.family.levels


class Joints:
    """Searches ask about many small changes to one set of views, so that set is numbered once."""

    def __init__(self, columns: list[Column], sample: Rows, rows: int) -> None:
        self.columns, self.rows = columns, rows
        self._finest = [column.finest for column in columns]
        self.groups = [0] * len(columns)  # no family need hold columns of two groups
        self._size = min(len(sample[0]), max(_FEWEST_ROWS, _SAMPLE_CODES // len(columns)))
        picked = np.random.default_rng(0).choice(len(sample[0]), self._size, replace=False)
        picked.sort()
        self._states = [states[picked] for states in sample]
        self._codes: Memo[View, Codes] = Memo(lambda view: view_codes(columns, self._states, view))
        self._entropies: Memo[tuple[int, int], float] = Memo(
            lambda view: self.of({}, View(*view)).entropy
        )
        self._numbered: dict[frozenset[tuple[int, int]], tuple[Codes, int]] = {}
        self._joints: dict[int, Joint] = {}  # by hash, as a wide table's sets are large

    def of(self, base: Levels, *more: View) -> Joint:
        """The joint of some views and a few more, which may refine them."""
        name = hash(frozenset({**base, **dict(more)}.items()))
        if name not in self._joints:
            keys, span = self._number(base)
            for view in more:
                keys, span = keys * self._bins(view) + self._codes[view], span * self._bins(view)
            counts = occurrences(keys, span)
            self._joints[name] = Joint(*extrapolate(counts, self.rows / self._size))
        return self._joints[name]

    def information(self, view: View, known: int = -1) -> float:
        """The bits that a view adds to a coarser level of its column, or to nothing."""
        return self._entropies[view] - (self._entropies[view.column, known] if known >= 0 else 0.0)

    def related(self, column: int) -> list[int]:
        """The other columns that are worth trying as parents: in a wide table, the most alike."""
        others: Iterable[int] = range(len(self.columns))
        if len(self.columns) > _MAX_RELATED:
            likeness = np.abs(self._standardized @ self._standardized[column])
            others = (-likeness).argsort(kind="stable")[:_FEW_RELATED].tolist()
        return [n for n in others if n != column and self.groups[n] == self.groups[column]]

    def in_order(self, levels: Levels) -> tuple[View, ...]:
        """Views with few bins first, which keeps the upper layers of a trie small."""
        return tuple(sorted((View(*view) for view in levels.items()), key=self._bins))

    def size(self, joint: Joint, contexts: float, information: float) -> float:
        """Roughly the bytes of a family whose own views bring this many bits."""
        codes = max(0.0, information - log2(max(joint.cells / contexts, 1)))
        return 30 + joint.cells * (1.5 + log2(1 + self.rows / joint.cells) + 0.7 * codes) / 8

    @cached_property
    def _standardized(self) -> NDArray[np.float32]:
        states = np.array(self._states, np.float32)
        states -= states.mean(axis=1, keepdims=True)
        states /= states.std(axis=1, keepdims=True) + 1e-9
        return states

    def _bins(self, view: View) -> int:
        return self.columns[view.column].bins(view.level)

    def _number(self, levels: Levels) -> tuple[Codes, int]:
        name = frozenset(levels.items())
        if name not in self._numbered:
            start = min(
                self._numbered, key=lambda old: _distance(old, levels, self._finest), default=name
            )
            if start == name or _distance(start, levels, self._finest) > len(levels):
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


def _distance(old: frozenset[tuple[int, int]], levels: Levels, finest: list[int]) -> float:
    """How many views must be added to `old` to give `levels`, if that can be done."""
    # A view of the calendar refines no other.
    if any(
        not level <= levels.get(column, -1) <= finest[column]
        and (column, level) not in levels.items()
        for column, level in old
    ):
        return float("inf")
    return len(levels.items() - old)
