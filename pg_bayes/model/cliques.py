"""A model's tables of true counts: the families of its tree, and the cliques stored beside it.

A clique answers exactly whatever cannot tell two states of one of its bins apart. One that holds a
time by day knows every filter on whole days, and every grouping by week or month.
"""

from collections.abc import Mapping, Sequence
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
from pg_bayes.model.network import View

_FAR_CHEAPER = 8  # for a coarse clique to be worth testing, where another holds every state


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
        self, levels: Mapping[int, int], inference: Inference, family: int, cliques: "Cliques"
    ) -> None:
        """It is a `family` of the model's own tree, or of a clique's binned network."""
        self.levels, self.cells = levels, inference.network.length(family)
        self._inference, self._family, self._cliques = inference, family, cliques
        columns = cliques.network.columns
        self._binned = {n for n, level in levels.items() if level != columns[n].finest}
        self.plans = Memo(self._plan, limit=256)

    def cost(self, columns: frozenset[int]) -> int:
        """The cells to touch. Running totals stand in for one column beside the first family."""
        relations = self._inference.relations
        beyond = len(columns - relations.levels[0].keys())
        if beyond > 1 or self._family not in relations.anchored:
            return self.cells
        return min(self.cells, relations.cells(0) * (1 + beyond))

    def coarse(self, columns: frozenset[int]) -> dict[int, Bins]:
        """The views of those columns that it does not hold at their finest."""
        return {n: self._cliques.bins[View(n, self.levels[n])] for n in columns & self._binned}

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
        codes, rows, means, _ = plan.tally(allowed, keys, measures)
        return Tally(codes, rows, means, True)

    def _plan(self, shape: Shape) -> tuple[Node | SlabPlan, dict[int, Bins]]:
        inference, coarse = self._inference, self.coarse(shape.columns)
        in_tree = inference.network is self._cliques.network  # whose plans are for states
        return self._flat(shape) if in_tree and coarse else inference.plans[shape], coarse

    def _flat(self, shape: Shape) -> Node:
        return flat_plan(self._inference.relations[self._family].narrowed(shape.columns), shape)


class Cliques:
    """Finds the clique for a question."""

    def __init__(self, inference: Inference) -> None:
        self._inference, self.network = inference, inference.network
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
        tree = enumerate(self._inference.relations.levels)
        return [TrueCounts(levels, self._inference, family, self) for family, levels in tree] + [
            TrueCounts(levels, Inference(own), len(own.families) - 1, self)
            for levels, own in self.network.cliques
        ]

    def _candidates(self, columns: frozenset[int]) -> list[TrueCounts]:
        """Those that may know a question about some columns, in the order to try them."""
        holding = [clique for clique in self._all if columns and columns <= clique.levels.keys()]
        costs = {clique: clique.cost(columns) for clique in holding}
        holding.sort(key=costs.__getitem__)
        for whole in (clique for clique in holding if not clique.coarse(columns)):
            return [*(own for own in holding if costs[own] < costs[whole] / _FAR_CHEAPER), whole]
        return holding

    def _view(self, view: View) -> Bins:
        """Level -1 is one bin for all states."""
        column = self.network.columns[view.column]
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
