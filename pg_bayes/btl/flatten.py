"""Flattening: a diagram's nested tests become one table, or a chain of small ones."""

from collections.abc import Sequence
from math import prod
from operator import attrgetter

import numpy as np

from pg_bayes.btl import diagrams
from pg_bayes.btl.diagrams import Diagram, Diagrams, Node
from pg_bayes.btl.limits import check_table
from pg_bayes.engine.factors import Codes, Dense, Factor, Sparse, runs

SMALL_TABLE = 4096
LINK_ROWS = 64  # of a table in a chain, unless one variable needs more
DENSE_SHARE = 8  # a large table is sparse if under one cell in this many is not zero


class Tables:
    """The variables made so far. `factors[v]` is P(v | its parents)."""

    def __init__(self, store: Diagrams) -> None:
        self.factors: list[Factor] = []
        self.sizes: list[int] = []
        self.pinned: set[int] = set()  # something refers to these, so they cannot be summed out
        self._store = store

    def draw(self, values: Sequence[int], probabilities: Sequence[float]) -> Diagram:
        """A new variable with no parents."""
        number = self._add(Dense((len(self.factors),), np.array(probabilities)))
        return self._store.node(number, values)

    def is_private(self, variable: int, since: int) -> bool:
        """Whether this is a recent random choice that no table or observation refers to."""
        return (
            variable >= since
            and variable not in self.pinned
            and len(self.factors[variable].indices) == 1
        )

    def is_narrow(self, diagram: Diagram, variables: Sequence[int]) -> bool:
        """Whether a table over these variables is small, or not much larger than the diagram."""
        rows = 1
        for variable in variables:
            rows = min(rows * self.sizes[variable], 1 << 62)
        return rows <= SMALL_TABLE or rows <= 4 * diagrams.size([diagram])

    def indicator(self, condition: Diagram, variables: Sequence[int]) -> Dense:
        """The table that is 1 where a condition holds."""
        codes, ends = self._follow([condition], variables)
        self._store.charge(codes.size)
        return Dense(tuple(variables), np.asarray(np.array(ends, float)[codes[0]]))

    def define(
        self, diagram: Diagram, parents: Sequence[int], values: Sequence[int] | None = None
    ) -> tuple[int, Sequence[int]]:
        """A new variable for a diagram's value, and the value in each of its states.

        Any variables besides `parents` must be private and newer than those, and are summed out.
        """
        self.pinned.update(parents)
        starts = [diagram]
        link: list[int] = []
        done = 0
        # A link is a variable that says which node the parents read so far lead to.
        narrow = self.is_narrow(diagram, parents)
        while True:
            count = len(parents) if narrow else self._batch(len(starts), parents, done)
            batch, done = parents[done : done + count], done + count
            codes, starts = self._follow(starts, batch)
            codes = codes if link else codes[0]
            if done == len(parents):
                break
            rows = [{state: 1.0} for state in range(len(starts))]
            link = [self._table([*link, *batch], codes, rows, range(len(starts)))]
        rows = [{end: 1.0} if isinstance(end, int) else self._distribution(end) for end in starts]
        values = values or sorted({value for row in rows for value in row})
        return self._table([*link, *batch], codes, rows, values), values

    def _batch(self, rows: int, parents: Sequence[int], start: int) -> int:
        count = 1
        rows *= self.sizes[parents[start]]
        while start + count < len(parents):
            rows *= self.sizes[parents[start + count]]
            if rows > LINK_ROWS:
                break
            count += 1
        return count

    def _follow(
        self, starts: list[Diagram], variables: Sequence[int]
    ) -> tuple[Codes, list[Diagram]]:
        """Where each start leads in each state of some variables, as positions in a list."""
        check_table(len(starts) * prod(self.sizes[variable] for variable in variables))
        codes: Codes = np.arange(len(starts))
        for variable in variables:
            ends: dict[Diagram, int] = {}
            moves = [
                [ends.setdefault(child, len(ends)) for child in start.children]
                if isinstance(start, Node) and start.variable == variable
                else [ends.setdefault(start, len(ends))] * self.sizes[variable]
                for start in starts
            ]
            codes, starts = np.array(moves)[codes], list(ends)
        return codes, starts

    def _distribution(self, diagram: Diagram) -> dict[int, float]:
        """The chance of each value, where all the variables tested have no parents."""
        reaching: dict[Diagram, float] = {diagram: 1.0}
        for node in sorted(diagrams.nodes([diagram]), key=attrgetter("variable")):
            self._store.charge(len(node.children))
            weight, chances = reaching[node], self.factors[node.variable].values.tolist()
            for child, chance in zip(node.children, chances, strict=True):
                reaching[child] = reaching.get(child, 0.0) + weight * chance
        return {end: chance for end, chance in reaching.items() if isinstance(end, int)}

    def _table(
        self, parents: list[int], codes: Codes, rows: list[dict[int, float]], values: Sequence[int]
    ) -> int:
        """Add the variable whose distribution is `rows[codes[parents' states]]`."""
        states = {value: state for state, value in enumerate(values)}
        lengths = np.array([len(row) for row in rows])
        columns = np.array([states[value] for row in rows for value in row])
        chances = np.array([chance for row in rows for chance in row.values()])
        indices, shape = (*parents, len(self.factors)), (*np.shape(codes), len(values))
        flat = np.ravel(codes)
        counts = lengths[flat]
        check_table(cells := int(counts.sum()))
        if prod(shape) <= max(SMALL_TABLE, DENSE_SHARE * cells):
            distinct = np.zeros((len(rows), len(values)))
            distinct[np.arange(len(rows)).repeat(lengths), columns] = chances
            return self._add(Dense(indices, distinct[codes]))
        taken = runs((lengths.cumsum() - lengths)[flat], counts)
        cell_rows = np.arange(len(flat)).repeat(counts)
        cell_codes = np.unravel_index(cell_rows * len(values) + columns[taken], shape)
        return self._add(Sparse(indices, shape, cell_codes, chances[taken]))

    def _add(self, table: Factor) -> int:
        self._store.charge(table.cells)
        self.factors.append(table)
        self.sizes.append(table.sizes[-1])
        return len(self.factors) - 1
