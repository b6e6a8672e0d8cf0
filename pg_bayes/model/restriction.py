"""A network's rows that meet some comparisons between its columns.

The families that join the compared columns are contracted once, into one relation over whatever
else a question needs of them. That relation is then the root of the question's plan.
"""

from collections.abc import Mapping, Sequence
from functools import partial

from pg_bayes.engine.comparisons import Comparison, compared_join
from pg_bayes.engine.factors import Index
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.relation import Allowed, Relation
from pg_bayes.engine.tree import Key, Measure, Node, Tally
from pg_bayes.errors import TooLarge
from pg_bayes.model.inference import Inference, Shape

MAX_CELLS = 2_000_000
MAX_RELATIONS = 8


class Restriction:
    def __init__(self, inference: Inference, comparisons: frozenset[Comparison]) -> None:
        self._inference = inference
        self._comparisons = sorted(comparisons)
        self._compared = frozenset(column for c in comparisons for column in (c.left, c.right))
        self._sizes = Memo(self._size)
        self._plans = Memo(self._plan, limit=MAX_RELATIONS)
        self._relations = Memo(self._relation, limit=MAX_RELATIONS)

    def tally(
        self,
        shape: Shape,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key],
        measures: Sequence[Measure],
        limit: float,
    ) -> Tally:
        """As a plan's. A column whose selection keeps every state need not be in the relation."""
        idle = {
            column
            for column in self._compared & shape.selected
            if allowed[column][:2] == (0, self._sizes[column])
            and allowed[column].mask is None
            and allowed[column].shares is None
        }
        plan = self._plans[shape._replace(selected=shape.selected - idle)]
        exact = self._inference.holds(shape.columns)
        return plan.tally(allowed, keys, measures, limit)._replace(exact=exact)

    def _plan(self, shape: Shape) -> Node:
        families = self._inference.families(shape.columns | self._compared)
        core = self._inference.pruned(families, self._compared)
        return self._inference.rooted(shape, families, core, partial(self._over, core))

    def _over(self, core: frozenset[int], indices: frozenset[int]) -> Relation:
        if not (relation := self._relations[core, indices]):
            raise TooLarge("the compared columns have too many pairs of values")
        return relation

    def _relation(self, wanted: tuple[frozenset[int], frozenset[int]]) -> Relation | None:
        """None if it is too large, which is then remembered as well."""
        core, indices = wanted
        inference, keyed = self._inference, tuple(sorted(indices | self._compared))
        hub = max(sorted(core), key=inference.relations.cells)
        shape = Shape(frozenset(), keyed, frozenset())
        root = inference.rooted(shape, core, frozenset([hub]), inference.relations[hub].narrowed)
        names: dict[int, Index] = {index: ("key", place) for place, index in enumerate(keyed)}
        kept = sorted(indices)
        try:
            factors = root.factors([Key(index, self._sizes[index]) for index in keyed], MAX_CELLS)
            output = tuple(names[index] for index in kept)
            found = compared_join(factors, self._comparisons, names, output, MAX_CELLS)
        except TooLarge:
            return None
        codes = dict(zip(kept, found.codes, strict=True)).__getitem__
        return Relation(found.values[0], self._sizes, codes)

    def _size(self, index: int) -> int:
        return self._inference.relations[min(self._inference.holders(index))].sizes[index]
