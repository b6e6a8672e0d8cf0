"""Count and encode planned families on the sample, to learn what they would really cost."""

from pg_bayes.engine.memo import Memo
from pg_bayes.learn.count import count_cells
from pg_bayes.learn.joints import Planned
from pg_bayes.learn.survey import Rows
from pg_bayes.model.column import Column
from pg_bayes.model.lazy import LazyList
from pg_bayes.model.network import Cells, Family, Network, View
from pg_bayes.model.trie import write_cells

Outline = tuple[tuple[View, ...], tuple[View, ...]]  # given and own: the parent changes no cell

_MARGIN = 1.1  # on estimated cells, since a plan that proves too large costs a pass over the table


class Trials:
    def __init__(self, columns: list[Column], sample: Rows, rows: int) -> None:
        self._columns, self._sample, self._rows = columns, sample, rows
        self._cells = Memo(self._count)
        self._sizes: dict[Outline, int] = {}

    def cells(self, family: Family) -> Cells:
        """A family's cells in the sample."""
        return self._cells[family.given, family.own]

    def size(self, plan: list[Planned], start: int = 0) -> float:
        """The bytes of a plan's families from `start` on, scaled from the sample to the table."""
        families, sampled = [planned.family for planned in plan], len(self._sample[0])
        cells = LazyList(len(plan), lambda number: self.cells(families[number]))
        known = Network(sampled, self._columns, [], families, cells).contexts
        total = 0.0
        for number in range(start, len(plan)):
            outline = families[number].given, families[number].own
            if outline not in self._sizes:
                self._sizes[outline] = len(write_cells(known, number))
            growth = _MARGIN * plan[number].joint.cells / len(cells[number].counts)
            total += self._sizes[outline] * (max(growth, 1) if sampled < self._rows else 1)
        return total

    def _count(self, outline: Outline) -> Cells:
        counted = count_cells(self._columns, [Family(None, *outline)], [self._sample], self._rows)
        assert counted
        return counted[0]
