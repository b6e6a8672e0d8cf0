"""Sums, averages and spreads of an argument that is evaluated on each combination of states."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.errors import Unanswerable
from pg_bayes.query.bounds.evidence import TAKEN, Evidence, Observed, gather
from pg_bayes.query.bounds.intervals import magnitude, multiply, subtract
from pg_bayes.query.bounds.totals import Totals
from pg_bayes.query.estimates import HALF_A_ROW, Bounded, Demand, Estimate
from pg_bayes.query.language.question import Aggregate
from pg_bayes.query.language.syntax import columns
from pg_bayes.query.linear import Asked, Expansion, summed
from pg_bayes.query.states.joint import Joint
from pg_bayes.query.states.polynomials import ALWAYS, FLOAT4, FLOAT8, NUMERIC, require_number

Transform = Callable[[Bounded, Codes], Bounded]  # of some parcels' values, given their groups


def summed_values(asked: Asked, aggregate: Aggregate) -> Estimate:
    """SUM or AVG."""
    argument = _Argument(asked, aggregate)
    groups, parcels, values = asked.groups, argument.parcels, argument.values.values
    totals = None if argument.certain else argument.totals(lambda own, _: own)[0]
    taken = totals.taken if totals else Bounded.exactly(argument.rows)
    weighted = parcels.rows * (np.where(np.isfinite(values), values, 0) if totals else values)
    found = summed(asked, parcels, weighted, aggregate.function, argument.number, taken, totals)
    if not np.isfinite(found.numbers.values[argument.special == 0]).all():
        raise Unanswerable("this sum is too large for a float")
    if not totals:
        return found
    odd = groups.total(parcels, np.where(np.isfinite(values), 0, values))
    return found._replace(numbers=argument.with_special(found.numbers, odd))


def spread(asked: Asked, aggregate: Aggregate) -> Estimate:
    """A variance or a standard deviation."""
    argument = _Argument(asked, aggregate)
    groups, parcels, number = asked.groups, argument.parcels, argument.number
    value, unit = argument.values.values, 1.0
    if number.scale is not None and argument.values.exact:
        # Whole numbers of the smallest unit subtract without error.
        unit = 10.0 ** min(number.scale, 15)
        value = np.rint(value * unit)
        if np.abs(value[np.isfinite(value)]).max(initial=0) >= 1e11:
            raise Unanswerable(f"this {aggregate.function}() needs more digits than a model keeps")
    value = value if argument.certain else np.where(np.isfinite(value), value, 0)
    rows, weights = np.maximum(argument.rows, 1e-300), parcels.rows * argument.known
    means = groups.total(parcels, weights * value) / rows
    squares = ((value - means.take(argument.groups)) / unit) ** 2 + argument.deviations**2
    numbers = Bounded.exactly(groups.total(parcels, weights * squares) / rows)
    taken = Bounded.exactly(argument.rows)
    if not argument.certain:
        totals, limits = argument.totals(lambda own, _: own)
        taken, centres = totals.taken, totals.means(means / unit, limits)

        def square(own: Bounded, places: Codes) -> Bounded:
            gaps = subtract(own, Bounded.exactly(centres.values.take(places)))
            nearest = np.maximum(np.maximum(gaps.lows, -gaps.highs), 0)
            return Bounded.within(gaps.values**2, nearest**2, magnitude(gaps) ** 2)

        # The mean square about any centre is the variance, plus the centre's squared error.
        totals, limits = argument.totals(square)
        values, lows, highs = totals.means(numbers.values, limits)
        missed = magnitude(subtract(centres, Bounded.exactly(centres.values))) ** 2
        numbers = Bounded.within(values, np.maximum(lows - missed, 0), highs)
        numbers = argument.with_special(numbers, np.full(groups.count, np.nan))
    if not aggregate.function.endswith("_pop"):
        counts, fewest, most = (np.maximum(side, 1) for side in taken)
        factors = (n / np.maximum(n - 1, HALF_A_ROW) for n in (counts, np.maximum(most, 2), fewest))
        numbers = multiply(
            numbers, Bounded.exactly(next(factors)) if taken.exact else Bounded(*factors)
        )
        taken = subtract(taken, Bounded.exactly(np.ones(groups.count)))
    if aggregate.function.startswith("stddev"):
        roots = (np.sqrt(np.maximum(side, 0)) for side in numbers)
        numbers = Bounded.exactly(next(roots)) if numbers.exact else Bounded(*roots)
    return Estimate(numbers, taken, FLOAT8 if number.type in (FLOAT4, FLOAT8) else NUMERIC)


class _Argument:
    """The network's rows by the value of an aggregate's numeric argument."""

    def __init__(self, asked: Asked, aggregate: Aggregate) -> None:
        if not aggregate.argument or not columns(aggregate.argument):
            raise Unanswerable(f"models do not cover this {aggregate.function}() of a constant")
        groups, self._asked, self._condition = asked.groups, asked, aggregate.condition
        self._joint = Joint(groups.model, aggregate.argument)
        self.parcels = parcels = groups.collect(aggregate.condition, self._joint.keys)
        (values, self.known, kind, scale), within = self._joint.figures(parcels.codes)
        require_number(kind)
        self.values = Bounded(values, *within[1:]) if within else Bounded.exactly(values)
        self.deviations = within.deviations if within else 0.0
        self.groups = groups.of(parcels)
        self.rows = groups.total(parcels, parcels.rows * self.known)
        self.special = groups.total(parcels, parcels.rows * ~np.isfinite(values))
        self.certain = (parcels.certain and not within) or asked.demand is Demand.ESTIMATE
        finite = _finite(self.values)
        ends = float(finite.lows.min(initial=0)), float(finite.highs.max(initial=0))
        self.number = Expansion(
            ALWAYS, [], kind, None if kind in (FLOAT4, FLOAT8) else scale, *ends
        )

    def totals(self, transform: Transform) -> tuple[Totals, tuple[Values, Values]]:
        """For some function of the finite values, with its least and greatest in each group."""
        asked, (evidence, figures) = self._asked, self._evidence
        own = transform(_finite(self.values), self.groups)
        lows, highs, reach = np.zeros((3, asked.groups.count))
        np.minimum.at(lows, self.groups, own.lows)
        np.maximum.at(highs, self.groups, own.highs)
        if evidence.sample and (sample := asked.groups.model.sample()):
            excess = sample.most_excess(self._joint.keys, self.parcels.codes, len(self.groups))
            excess = np.minimum(excess, evidence.reaches[TAKEN].take(self.groups))
            np.maximum.at(reach, self.groups, excess * magnitude(own))

        def valued(seen: Observed | None, found: tuple[Bounded, Values] | None) -> Observed | None:
            if not seen or not found:
                return None
            taken = multiply(seen.quantities[TAKEN], Bounded.exactly(found[1]))
            value = multiply(taken, transform(found[0], seen.groups))
            return seen._replace(quantities=[taken, value], controls=[])

        proof, sampled = map(valued, evidence[:2], figures)
        evidence = Evidence(proof, sampled, evidence.excess, [*evidence.reaches, reach], [])
        return asked.totals(evidence, self.rows), (lows, highs)

    def with_special(self, numbers: Bounded, results: Values) -> Bounded:
        """One NaN or infinity decides the result, so any chance of one leaves it unbounded."""
        if not (possible := self.special > 0).any():
            return numbers
        values = np.where(self.special >= HALF_A_ROW, results, numbers.values)
        ends = np.array([values, values] if self.parcels.certain else [[-np.inf], [np.inf]])
        return Bounded(
            values, *(np.where(possible, e, own) for e, own in zip(ends, numbers[1:], strict=True))
        )

    @cached_property
    def _evidence(self) -> tuple[Evidence, list[tuple[Bounded, Values] | None]]:
        evidence = gather(self._asked.groups, self._condition, self.parcels, keys=self._joint.keys)
        if evidence.sample:  # a coarse clique has combinations on which the argument may fail
            evidence = evidence._replace(proof=None)
        return evidence, [seen and self._figures(seen) for seen in evidence[:2]]

    def _figures(self, seen: Observed) -> tuple[Bounded, Values]:
        (values, known, _, _), within = self._joint.figures(seen.codes)
        return _finite(Bounded(values, *within[1:]) if within else Bounded.exactly(values)), known


def _finite(numbers: Bounded) -> Bounded:
    return Bounded.within(*(np.where(np.isfinite(side), side, 0) for side in numbers))
