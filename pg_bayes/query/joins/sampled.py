"""A join's rows in a stored sample, which shows any dependence between its tables as it is."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes, add_up, combine, representatives
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.tree import Key, Measure, Tally
from pg_bayes.query.joins.tree import Branch
from pg_bayes.query.states.model import Model
from pg_bayes.store.samples import Drawn, Part, States, read_drawn, read_parts

STRIDE = 2048  # between members' column numbers; a table has at most 1,600 columns

Mask = NDArray[np.bool_]
Options = Sequence[Mapping[int, Allowed]]


class Sample(NamedTuple):
    """Each member's part of some rows of one of them, all equally likely to have been drawn."""

    parts: dict[int, Drawn]
    weight: float  # the rows that each stands for


def find_sample(models: Sequence[Model], root: Branch) -> Sample | None:
    """The sample of the inner member whose keys lead to all the others, if there is one."""
    inner, edges = [root.member], []
    for parent in (branches := [root]):
        branches += parent.children
        for child in parent.children:
            pairs = frozenset(zip(child.own, child.keys, strict=True))
            edges.append((parent.member, child.member, pairs))
            if child.kind == "inner" and parent.member in inner:
                inner.append(child.member)
                edges.append((child.member, parent.member, frozenset((b, a) for a, b in pairs)))
    for first in inner:
        db, oid = models[first].db, models[first].table.oid
        stored = read_parts(db, oid)
        parts = {first: Part(None, oid, frozenset())}
        for at in (reached := [first]):
            for start, to, pairs in edges:
                if start == at and to not in parts and parts[at] in stored:
                    parts[to] = Part(stored[parts[at]], models[to].table.oid, pairs)
                    reached.append(to)
        if len(parts) == len(models) and all(part in stored for part in parts.values()):
            wanted = [(part, stored[part], models[m].network) for m, part in parts.items()]
            key = "sample", *((part, models[m].inference) for m, part in parts.items())
            if drawn := models[first].remember(key, [], partial(read_drawn, db, oid, wanted)):
                weight = max(models[first].network.rows / len(drawn[0].matched), 1)
                return Sample(dict(zip(parts, drawn, strict=True)), weight)
    return None


class SampledJoin:
    """The sampled rows that are in a join, given each member's ON condition as its `options`."""

    def __init__(
        self, sample: Sample, models: Sequence[Model], root: Branch, options: Mapping[int, Options]
    ) -> None:
        self.weight = sample.weight
        self._parts, self._models, self._options = sample.parts, models, options
        self._present: dict[int, Mask] = {}  # of the members that a left join may lack
        self._rows = self._joined(root, np.ones(len(sample.parts[root.member].matched), np.bool_))
        self._states = Memo(self._column)

    def tally(
        self, allowed: Mapping[int, Allowed], keys: Sequence[Key], measures: Sequence[Measure]
    ) -> Tally:
        """As a model's. No row is sure, so that a total's noise is the sum of its squares."""
        positions = _meeting(self._rows, self._states, allowed)
        states: Memo[int, Codes] = Memo(lambda n: self._states[n].take(positions).astype(np.intp))
        rows = np.full(len(positions), self.weight)
        for number, part in allowed.items():
            if part.shares is not None:
                rows *= part.shares.take(states[number])
        codes = [key.classes(states[key.index_]) for key in keys]
        parcels, count = combine(codes, [key.size for key in keys], len(positions))

        def total(measure: Measure) -> NDArray[np.float64]:
            factors = (vector.take(states[n]) for n, vector in measure.vectors.items())
            values = reduce(np.multiply, factors, rows)
            return add_up(parcels, values, count) if keys else np.full(count, values.sum())

        totals, first = total(Measure({})), representatives(parcels, count)
        means = [total(measure) / totals for measure in measures]
        return Tally([own.take(first) for own in codes], totals, np.zeros(count), means)

    def _joined(self, branch: Branch, above: Mask) -> Mask:
        """Whether each row is kept by this member and those below it."""
        drawn, present = self._parts[branch.member], np.zeros(len(above), np.bool_)
        for option in self._options[branch.member]:
            if option:
                present[_meeting(above & drawn.matched, drawn.states, option)] = True
            else:
                present = above & drawn.matched
        if branch.kind == "left":
            self._present[branch.member] = present
        kept = {"left": np.ones_like(present), "anti": ~present}.get(branch.kind, present)
        for child in branch.children:
            kept = kept & self._joined(child, present)
        return kept

    def _column(self, number: int) -> States:
        member, column = divmod(number, STRIDE)
        states = self._parts[member].states[column]
        if member not in self._present:
            return states
        null = len(self._models[member].network.columns[column].values)
        return np.where(self._present[member], states, null)


def _meeting(
    rows: Mask, states: Mapping[int, States] | Sequence[States], allowed: Mapping[int, Allowed]
) -> Codes:
    """The positions of the rows whose states are allowed."""
    for number, part in allowed.items():
        rows = rows & (states[number] >= part.start) & (states[number] < part.stop)
    positions: Codes = rows.nonzero()[0]
    for number, part in allowed.items():
        if part.mask is not None:
            positions = positions.compress(part.mask.take(states[number].take(positions)))
    return positions
