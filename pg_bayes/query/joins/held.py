"""Counts of inner joins among tables that are held exactly, each filtered only once.

With no noise, sums or groups to carry, a message is one vector, and far cheaper than a contraction.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.tree import Key, codes_at
from pg_bayes.query.joins.messages import Request
from pg_bayes.query.joins.passages import Passage
from pg_bayes.query.joins.tree import Branch


class _Cells(NamedTuple):
    """A member's cells that meet its filter."""

    rows: Values
    codes: Memo[int, Codes]


class HeldCounter:
    """Lasts for one planning. `passage` must match the values of one column."""

    def __init__(
        self, requests: Mapping[int, Request], passage: Callable[[int, Branch], Passage]
    ) -> None:
        self._passage = passage
        self._cells: Memo[int, _Cells] = Memo(lambda member: _matching(requests[member]))
        self._messages = Memo(self._message)
        self._fanouts = Memo(self._fanout)

    def rows(self, root: Branch) -> float:
        """The rows of a join of two or more members."""
        *others, last = root.children
        rows = self._weights(root._replace(children=tuple(others)))
        return float(np.einsum("i,i", rows, self._fanouts[root.member, last]))

    def _weights(self, branch: Branch) -> Values:
        """For each cell of a member, the joined rows of its subtree."""
        rows = self._cells[branch.member].rows
        for child in branch.children:
            rows = rows * self._fanouts[branch.member, child]
        return rows

    def _fanout(self, link: tuple[int, Branch]) -> Values:
        """For each cell of a parent, the rows that one of its own joins with."""
        (key,) = self._passage(*link).parent
        return self._messages[link].take(self._cells[link[0]].codes[key.index_])

    def _message(self, link: tuple[int, Branch]) -> Values:
        (key,), branch = self._passage(*link).child, link[1]
        return _by_class(key, self._cells[branch.member].codes[key.index_], self._weights(branch))


def _by_class(key: Key, states: Codes, rows: Values) -> Values:
    return np.bincount(key.classes(states), rows, key.size).astype(np.float64, copy=False)


def _matching(request: Request) -> _Cells:
    relation = request.model.inference.relations[0]
    parts = [relation.matching(list(option.items())) for option in request.options]
    found = [part for part in parts if part is not None]
    positions = None if len(found) < len(parts) else np.concatenate([np.zeros(0, np.intp), *found])
    rows = relation.counts if positions is None else relation.counts.take(positions)
    return _Cells(rows, Memo(lambda column: codes_at(relation, column, positions)))
