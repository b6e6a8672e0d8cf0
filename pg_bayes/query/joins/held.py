"""Counts of inner joins among tables that are held exactly, for a planner.

With no sums or groups to carry, a message is one vector, and far cheaper than a contraction.
Where the root has many cells, only a fixed draw from the unfiltered join is looked at.
"""

from collections.abc import Hashable, Mapping
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes, Values, add_up
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.tree import codes_at
from pg_bayes.query.joins.messages import Request
from pg_bayes.query.joins.routes import Router
from pg_bayes.query.joins.tree import Branch

DRAWS = 2048
# A draw adds at most 1, so with this much the standard error is at most a sixth of the count.
ENOUGH_HITS = 36


class _Drawn(NamedTuple):
    """A member's part in the rows that were drawn from an unfiltered join."""

    places: NDArray[np.int32]  # its cells, or for a leaf its key's states
    rows: NDArray[np.float32] | None  # for a leaf, those of these states
    children: list["_Drawn"]


class _Member:
    """A table's cells that meet its filter."""

    def __init__(self, request: Request) -> None:
        self.model = request.model
        self.relation = relation = request.model.inference.relations[0]
        self.mask, self.cells = None, relation.cells
        if all(request.options):
            masks = [relation.meeting(list(option.items())) for option in request.options]
            self.mask = reduce(np.logical_or, masks or [np.zeros(relation.cells, np.bool_)])
            self.cells = int(np.count_nonzero(self.mask))
        self._codes: dict[str, Codes] = {}

    @cached_property
    def positions(self) -> Codes | None:
        return None if self.mask is None else self.mask.nonzero()[0]

    @cached_property
    def rows(self) -> Values:
        counts = self.relation.counts
        return counts if self.positions is None else counts.take(self.positions)

    def codes(self, name: str) -> Codes:
        if name not in self._codes:
            number = self.model.domains[name].number
            self._codes[name] = codes_at(self.relation, number, self.positions)
        return self._codes[name]

    def size(self, name: str) -> int:
        return self.model.domains[name].size

    def order(self, name: str) -> Codes:
        return self.relation.order[self.model.domains[name].number]

    def add_up(self, name: str, rows: Values) -> Values:
        """By a column's states, and one more for the values that it lacks."""
        return add_up(self.codes(name), rows, self.size(name) + 1)

    def totals(self, name: str) -> Values:
        """Likewise, for the rows themselves."""
        if self.cells * 2 < self.relation.cells:
            return self.add_up(name, self.rows)
        relation, number = self.relation, self.model.domains[name].number
        whole = self.model.remember(
            ("totals and none", number), [], lambda: np.append(relation.totals[number], 0)
        )
        if self.mask is None:
            return whole
        rest = (~self.mask).nonzero()[0]
        found = add_up(codes_at(relation, number, rest), relation.counts.take(rest), len(whole))
        np.subtract(whole, found, out=found)
        return found


class HeldCounter:
    """Lasts for one planning. Each link must be by one column."""

    def __init__(self, requests: Mapping[int, Request]) -> None:
        self._requests = requests
        self._members: Memo[int, _Member] = Memo(lambda member: _Member(requests[member]))
        self._messages: dict[Branch, Values] = {}
        self._fanouts: dict[tuple[int, Branch], Values] = {}

    def rows(self, root: Branch) -> float:
        """The rows of a join of two or more members."""
        member = self._members[root.member]
        if member.cells > DRAWS:
            whole, drawn = member.model.remember(self._shape(root), [], lambda: self._draw(root))
            if not drawn:
                return 0
            hits = float(self._hits(root, drawn, np.ones(DRAWS)).sum())
            if hits >= ENOUGH_HITS:
                return whole * hits / DRAWS
        *others, last = root.children
        (key,) = last.keys
        if all(c.keys == last.keys for c in others) and member.size(key) < member.cells:
            rows = self._message(Branch(root.member, root.kind, last.keys, (), None, ()))[:-1]
            for child in root.children:
                rows = rows * self._message(child).take(self._equal_states(root.member, child))
            return float(rows.sum())
        rows = self._weights(root._replace(children=tuple(others)))
        return float(np.einsum("i,i", rows, self._fanout(root.member, last)))

    def _hits(self, branch: Branch, drawn: _Drawn, hits: Values) -> Values:
        """Multiply by the share of each draw that a subtree's filters keep."""
        if (mask := self._members[branch.member].mask) is not None:
            if drawn.rows is None:
                hits *= mask.take(drawn.places)
            else:
                hits *= self._message(branch).take(drawn.places) / drawn.rows
        for child, part in zip(branch.children, drawn.children, strict=True):
            self._hits(child, part, hits)
        return hits

    def _shape(self, branch: Branch) -> Hashable:
        inference = self._requests[branch.member].model.inference
        return inference, branch.own, branch.keys, *map(self._shape, branch.children)

    @cached_property
    def _unfiltered(self) -> "HeldCounter":
        requests = self._requests
        return HeldCounter(Memo(lambda member: Request(requests[member].model)))

    def _draw(self, root: Branch) -> tuple[float, _Drawn | None]:
        """The rows of the unfiltered join, and some of them: always the same ones."""
        random, ends = np.random.default_rng(0), self._unfiltered._weights(root).cumsum()
        if not ends[-1]:
            return 0, None
        # Each lies anywhere in its own stretch, or they could fall in step with the data.
        cells = ends.searchsorted((np.arange(DRAWS) + random.random(DRAWS)) / DRAWS * ends[-1])
        return float(ends[-1]), self._unfiltered._follow(root, cells, random)

    def _follow(self, branch: Branch, cells: Codes, random: "np.random.Generator") -> _Drawn:
        """From some cells of a member, to one that each joins with in all but the leaves."""
        children = []
        for child in branch.children:
            codes = self._members[branch.member].codes(child.keys[0]).take(cells)
            states = self._equal_states(branch.member, child).take(codes)
            message = self._message(child)
            rows = message.take(states)
            if child.children:
                order = self._members[child.member].order(child.own[0])
                places = message.cumsum().take(states) - rows * random.random(DRAWS)
                found = self._weights(child).take(order).cumsum().searchsorted(places)
                children.append(self._follow(child, order.take(found, mode="clip"), random))
            else:
                rows = np.maximum(rows, 1)
                children.append(_Drawn(states.astype(np.int32), rows.astype(np.float32), []))
        return _Drawn(cells.astype(np.int32), None, children)

    def _weights(self, branch: Branch) -> Values:
        """For each cell of a member, the joined rows of its subtree."""
        rows = self._members[branch.member].rows
        for child in branch.children:
            rows = rows * self._fanout(branch.member, child)
        return rows

    def _fanout(self, parent: int, child: Branch) -> Values:
        """For each cell of a parent, the rows that one of its own joins with."""
        if (parent, child) not in self._fanouts:
            codes = self._members[parent].codes(child.keys[0])
            message, states = self._message(child), self._equal_states(parent, child)
            self._fanouts[parent, child] = (
                message.take(states).take(codes)
                if len(states) < len(codes)
                else message.take(states.take(codes))
            )
        return self._fanouts[parent, child]

    def _message(self, branch: Branch) -> Values:
        """For each state of a subtree's key, its joined rows. It serves any parent."""
        key = Branch(branch.member, branch.kind, branch.own, (), None, branch.children)
        if key not in self._messages:
            member, (name,) = self._members[branch.member], branch.own
            self._messages[key] = (
                member.add_up(name, self._weights(branch))
                if branch.children
                else member.totals(name)
            )
        return self._messages[key]

    def _equal_states(self, parent: int, child: Branch) -> Codes:
        """For each state of the parent's key, the child's."""
        models = {member: self._requests[member].model for member in (parent, child.member)}

        def find() -> Codes:
            turned = Branch(parent, "inner", child.keys, child.own, None, ())
            (key,) = Router(models, []).route(child.member, turned, set()).child
            assert key.mapping is not None
            return key.mapping[: self._members[parent].size(child.keys[0])]

        key = "equal states", models[child.member].inference, child.own, child.keys
        return models[parent].remember(key, [], find)
