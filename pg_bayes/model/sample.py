"""A sample's rows, to be asked as a network is, and what it can have missed."""

from collections.abc import Callable, Mapping, Sequence
from math import prod

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.relation import Allowed, Relation
from pg_bayes.engine.tree import Key, Measure, Tally
from pg_bayes.model.design import Design
from pg_bayes.model.inference import Shape, flat_plan
from pg_bayes.model.network import Sample

CELL = -1  # the index that tells each cell from the others


class SampledRows:
    """Its tallies have a parcel for each cell, with the rows of the table that it stands for.

    A row's *excess* is its weight less one: the rows that it stands for besides itself. It is zero
    for one that was drawn with certainty.
    """

    def __init__(
        self,
        design: Design,
        states: Callable[[int], Codes],
        size: Callable[[int], int],
        counts: Values,
        weights: Values,
        together: Values | float = 1.0,
        fanout: float = 1.0,
        shares: Values | None = None,
    ) -> None:
        """In a join, `together` rows were drawn as one, and `fanout` is the most that can be.

        Where its ON cuts a span, `shares` under one mark the rows that may not be in it.
        """
        self.shares = shares
        self.rows = int(counts.sum())
        self.real = Measure({CELL: 1 / weights})
        self.excess = Measure({CELL: (weights - 1) * together})
        self._design, self._fanout = design, fanout
        self._most = (1 / design.rate - 1) * fanout
        self._relation = Relation(
            counts * weights,
            Memo(lambda index: len(counts) if index == CELL else size(index)),
            lambda index: np.arange(len(counts)) if index == CELL else states(index),
        )

    @classmethod
    def of(cls, sample: Sample) -> "SampledRows":
        design, network = sample
        cells = network.cells[0]
        places = {view.column: place for place, view in enumerate(network.families[0].own)}

        def states(column: int) -> Codes:
            return cells.codes[places[column]]

        weights = design.weights(design.boosts(states, len(cells.counts)))
        return cls(design, states, lambda n: network.columns[n].size, cells.counts, weights)

    def tally(
        self,
        shape: Shape,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key],
        measures: Sequence[Measure],
    ) -> Tally:
        return flat_plan(self._relation, shape).tally(allowed, keys, measures)

    def reach(self, sizes: Mapping[int, Values]) -> float:
        """The most that any row's excess can be, times its entry in each of some vectors."""
        largest = {column: float(vector.max(initial=0)) for column, vector in sizes.items()}
        reach = self._most * prod(largest.values())
        for column, vector in sizes.items():
            if (excess := self._excess(column)) is not None:
                others = prod(size for n, size in largest.items() if n != column)
                reach = min(reach, float((excess * vector).max()) * others)
        return reach

    def most_excess(self, keys: Sequence[Key], classes: Sequence[Codes], count: int) -> Values:
        """The most that a row's excess can be, for some combinations of keys' classes."""
        most = np.full(count, self._most)
        for key, own in zip(keys, classes, strict=True):
            if (excess := self._excess(key.index_)) is not None:
                by_class = np.zeros(key.size)
                np.maximum.at(by_class, key.classes(np.arange(len(excess))), excess)
                most = np.minimum(most, by_class.take(own))
        return most

    def _excess(self, column: int) -> Values | None:
        weights = self._design.heaviest(column)
        return None if weights is None else (weights - 1) * self._fanout
