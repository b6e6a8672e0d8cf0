"""A model's tables of true counts: the families of its tree, and the cliques stored beside it.

A clique answers exactly whatever cannot tell two states of one of its bins apart. One that holds a
time by day knows every filter on whole days, and every grouping by week or month.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes, Values, add_up, representatives
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.slab import SlabPlan
from pg_bayes.engine.tree import Key, Measure, Node, Tally
from pg_bayes.model.inference import Inference, Shape, flat_plan
from pg_bayes.model.network import Network, View

_FAR_SMALLER = 8  # for a coarse clique to be worth testing, where another holds every state


class Bins(NamedTuple):
    """A view of a column."""

    of_state: Codes
    examples: Codes  # a state in each

    def resolves(self, vector: NDArray[Any] | None) -> bool:
        """Whether a vector over the states is constant in each bin. None tells all apart."""
        if vector is None:
            return len(self.examples) == len(self.of_state)
        spread = vector.take(self.examples).take(self.of_state)
        return bool((spread == vector[: len(spread)]).all())

    def means(self, vector: Values, rows: Values) -> Values:
        """A vector's mean in each bin, given the rows of each state."""
        sums, totals = (add_up(self.of_state, v, len(self.examples)) for v in (rows * vector, rows))
        return sums / np.maximum(totals, 1)


class TrueCounts:
    """One clique, to be asked in terms of its columns' states."""

    def __init__(
        self,
        network: Network,
        levels: Mapping[int, int],
        bins: Mapping[View, Bins],
        inference: Callable[[], Inference],
        family: int,
        cells: int,
    ) -> None:
        self.levels, self.cells = levels, cells
        self._network, self._bins, self._inference, self._family = network, bins, inference, family
        self.plans = Memo(self._plan, limit=256)

    def coarse(self, columns: frozenset[int]) -> dict[int, Bins]:
        """The views of those columns that it does not hold at their finest."""
        finest = ((column, self._network.columns[column].finest) for column in columns)
        return {n: self._bins[View(n, self.levels[n])] for n, f in finest if self.levels[n] != f}

    def tally(
        self,
        shape: Shape,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key],
        measures: Sequence[Measure],
    ) -> Tally | None:
        """True counts, unless the question tells the states of a bin apart."""
        plan, coarse = self.plans[shape]
        for column, bins in coarse.items():
            weights = allowed[column].weights(len(bins.of_state)) if column in allowed else None
            asked: list[NDArray[Any] | None] = [key.mapping for key in keys if key.index_ == column]
            asked += [m.vectors[column] for m in measures if column in m.vectors]
            if not all(map(bins.resolves, asked if weights is None else [weights, *asked])):
                return None
            if weights is not None:
                allowed = {**allowed, column: Allowed.of(weights.take(bins.examples))}
                if allowed[column].shares is not None:  # which running totals cannot take
                    plan = self._flat(shape)
        if coarse:
            keys = [_binned_key(key, coarse.get(key.index_)) for key in keys]
            measures = [_binned_measure(measure, coarse) for measure in measures]
        return Tally(*plan.tally(allowed, keys, measures)[:3], True)

    def _plan(self, shape: Shape) -> tuple[Node | SlabPlan, dict[int, Bins]]:
        inference, coarse = self._inference(), self.coarse(shape.columns)
        in_tree = inference.network is self._network  # whose own plans are for states, not bins
        return self._flat(shape) if in_tree and coarse else inference.plans[shape], coarse

    def _flat(self, shape: Shape) -> Node:
        return flat_plan(self._inference().relations[self._family].narrowed(shape.columns), shape)


class Cliques:
    """Finds the clique for a question."""

    def __init__(self, inference: Inference) -> None:
        self._inference, self._network = inference, inference.network
        self.bins = Memo(self._view)
        self.candidates = Memo(self._candidates, limit=1024)

    def closest(
        self, vectors: Mapping[int, Values], keys: Sequence[Key], least: float
    ) -> dict[int, Bins] | None:
        """The coarse views of the clique that knows the keys, and most of a product of vectors.

        None if it would explain less than the share `least` of the product's mean square.
        """
        shares = Memo(partial(self._explained, vectors))
        knows: Memo[tuple[View, int], bool] = Memo(
            lambda pair: self.bins[pair[0]].resolves(keys[pair[1]].mapping)
        )

        def merit(clique: TrueCounts) -> tuple[float, int]:
            explained = prod(shares[View(n, clique.levels.get(n, -1))] for n in vectors)
            return round(explained, 3), -clique.cells

        usable = [
            clique
            for clique in self._all
            if all(
                key.index_ in clique.levels
                and knows[View(key.index_, clique.levels[key.index_]), n]
                for n, key in enumerate(keys)
            )
        ]
        if not (best := max(usable, key=merit, default=None)) or merit(best)[0] < least:
            return None
        views = (View(column, best.levels.get(column, -1)) for column in vectors)
        return {v.column: self.bins[v] for v in views if not self.bins[v].resolves(None)}

    @cached_property
    def _all(self) -> list[TrueCounts]:
        network, inference = self._network, self._inference
        found = [
            TrueCounts(
                network, levels, self.bins, lambda: inference, family, network.length(family)
            )
            for family, levels in enumerate(inference.relations.levels)
        ]
        for levels, own in network.cliques:
            last, lazy = len(own.families) - 1, Memo(Inference).__getitem__
            found.append(
                TrueCounts(network, levels, self.bins, partial(lazy, own), last, own.length(last))
            )
        return sorted(found, key=lambda clique: clique.cells)

    def _candidates(self, columns: frozenset[int]) -> list[TrueCounts]:
        """Those that may know a question about some columns, in the order to try them."""
        holding = [clique for clique in self._all if columns and columns <= clique.levels.keys()]
        for whole in (clique for clique in holding if not clique.coarse(columns)):
            return [*(c for c in holding if c.cells * _FAR_SMALLER < whole.cells), whole]
        return holding

    def _view(self, view: View) -> Bins:
        """Level -1 is one bin for all states."""
        column = self._network.columns[view.column]
        if view.level < 0:
            return Bins(np.zeros(column.size, np.intp), np.zeros(1, np.intp))
        bins = column.coarsen(column.finest, view.level)
        return Bins(bins, representatives(bins, column.bins(view.level)))

    def _explained(self, vectors: Mapping[int, Values], view: View) -> float:
        """The share of a vector's mean square that a view's bins account for."""
        vector, rows = vectors[view.column], self._inference.totals(view.column)
        means = self.bins[view].means(vector, rows).take(self.bins[view].of_state)
        return float((rows * means**2).sum() / max((rows * vector**2).sum(), 1e-300))


def _binned_key(key: Key, bins: Bins | None) -> Key:
    return key._replace(mapping=key.classes(bins.examples)) if bins else key


def _binned_measure(measure: Measure, coarse: Mapping[int, Bins]) -> Measure:
    if coarse.keys().isdisjoint(measure.vectors):
        return measure
    vectors = measure.vectors.items()
    return Measure({n: v.take(coarse[n].examples) if n in coarse else v for n, v in vectors})
