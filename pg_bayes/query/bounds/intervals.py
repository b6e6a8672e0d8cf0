"""Numbers that a state gives only as an interval: a span's values, or a share of its rows."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Values
from pg_bayes.engine.tree import Measure
from pg_bayes.model.cliques import Bins
from pg_bayes.query.estimates import Bounded
from pg_bayes.query.parcels import Sum
from pg_bayes.query.states.polynomials import Term

Factors = dict[int, Bounded]  # for each of some columns, over its states or else one for them all


class Product(NamedTuple):
    """A number for each row, between the products of its states' lows and highs."""

    coefficient: float
    factors: Factors

    @classmethod
    def of(cls, term: Term) -> "Product":
        numbers = {
            column: Bounded(means, *spread[1:]) if spread else Bounded.exactly(means)
            for column, (means, spread, _) in term.numbers.items()
        }
        shares = {column: share(vector) for column, vector in term.shares.items()}
        return cls(term.coefficient, numbers).times(shares)

    def times(self, more: Factors) -> "Product":
        both = {n: multiply(self.factors[n], more[n]) for n in self.factors.keys() & more.keys()}
        return Product(self.coefficient, self.factors | more | both)


def share(shares: Values) -> Bounded:
    """One on the rows that are kept. Any row of a state that is kept in part may go either way."""
    sure, possible = shares >= 1, shares > 0
    if (sure == possible).all():
        return Bounded.exactly(shares)
    return Bounded(shares, sure.astype(np.float64), possible.astype(np.float64))


def multiply(first: Bounded, second: Bounded) -> Bounded:
    values = first.values * second.values
    if first.exact and second.exact:
        return Bounded.exactly(values)
    corners = [one * other for one in first[1:] for other in second[1:]]
    return Bounded(values, reduce(np.minimum, corners), reduce(np.maximum, corners))


def subtract(first: Bounded, second: Bounded) -> Bounded:
    values = first.values - second.values
    if first.exact and second.exact:
        return Bounded.exactly(values)
    return Bounded(values, first.lows - second.highs, first.highs - second.lows)


def magnitude(numbers: Bounded) -> Values:
    """The furthest that each can be from zero."""
    return np.abs(numbers.values) if numbers.exact else np.maximum(-numbers.lows, numbers.highs)


def coarsen(factor: Bounded, bins: Bins, rows: Values) -> Bounded:
    """What a state's bin tells of it: the bin's mean, and the ends of all its states."""
    lows, highs = (np.full(len(bins.examples), end) for end in (np.inf, -np.inf))
    np.minimum.at(lows, bins.of_state, factor.lows)
    np.maximum.at(highs, bins.of_state, factor.highs)
    found = Bounded.within(bins.means(factor.values, rows), lows, highs)
    if len(lows) == 1:
        return found
    if found.exact:
        return Bounded.exactly(lows.take(bins.of_state))
    return Bounded(*(side.take(bins.of_state) for side in found))


class Measures:
    """Turns products into the measures of one contraction, each only once."""

    def __init__(self) -> None:
        self._made: dict[frozenset[tuple[int, int]], Measure] = {}

    @property
    def all(self) -> list[Measure]:
        return [measure for measure in self._made.values() if measure.vectors]

    def means(self, products: Sequence[Product]) -> Sum:
        return [self._term(c, {n: f.values for n, f in own.items()}) for c, own in products]

    def sides(self, products: Sequence[Product]) -> list[Sum]:
        """The sum of some products, and unless it is certain its least and its greatest."""
        if all(factor.exact for _, factors in products for factor in factors.values()):
            return [self.means(products)]
        parts = [part for own in products for part in _without_signs(own)]
        lows, highs = (
            [
                self._term(c, {n: f[side if c > 0 else 3 - side] for n, f in own.items()})
                for c, own in parts
            ]
            for side in (1, 2)
        )
        return [self.means(products), lows, highs]

    def _term(self, coefficient: float, vectors: Mapping[int, Values]) -> tuple[float, Measure]:
        varying = {column: vector for column, vector in vectors.items() if len(vector) > 1}
        constant = prod(float(v[0]) for column, v in vectors.items() if column not in varying)
        # A measure keeps its vectors alive, so no others can get their identities.
        identity = frozenset((column, id(vector)) for column, vector in varying.items())
        return coefficient * constant, self._made.setdefault(identity, Measure(varying))


def _without_signs(whole: Product) -> Iterator[Product]:
    """As a sum of products whose factors are never negative, so that their ends multiply."""
    choices = [_halves(factor) for factor in whole.factors.values()]
    for chosen in product(*choices):
        factors = dict(zip(whole.factors, (factor for _, factor in chosen), strict=True))
        yield Product(whole.coefficient * prod(sign for sign, _ in chosen), factors)


def _halves(factor: Bounded) -> list[tuple[int, Bounded]]:
    if factor.lows.min(initial=0) >= 0:
        return [(1, factor)]
    values, lows, highs = factor
    halves = (1, (values, lows, highs)), (-1, (-values, -highs, -lows))
    return [(sign, Bounded.within(*(side.clip(0) for side in half))) for sign, half in halves]
