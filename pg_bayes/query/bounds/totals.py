"""Counts, sums and means in each group, from the evidence: the one place where bounds are made.

A clique's true counts give an interval by proof. The sample gives an estimate by itself, and
another as the clique's total plus the sampled rows' differences from what the clique expects of
them, which survey statistics calls model-assisted. The narrowest interval gives the value.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Values, add_up
from pg_bayes.query.bounds.confidence import critical_value, half_widths
from pg_bayes.query.bounds.evidence import TAKEN, VALUE, Evidence, Observed
from pg_bayes.query.bounds.intervals import magnitude, multiply, subtract
from pg_bayes.query.estimates import HALF_A_ROW, Bounded, Demand

Limits = tuple[float, float] | tuple[Values, Values]  # the least and the greatest value of a row


class _Found(NamedTuple):
    numbers: Bounded
    sampled: NDArray[np.bool_]  # where the value is the sample's


class _Estimator(NamedTuple):
    """What the sample says of a total. `lows` and `highs` allow only for the spans' worst cases."""

    values: Values
    lows: Values
    highs: Values
    variances: Values
    reach: Values  # the most that a row which it missed can add

    def width(self) -> Values:
        return self.highs - self.lows + 2 * half_widths(self.variances, self.reach, 2)


class Totals:
    """Each method takes the network's estimates, and gives them as the `demand` wants them."""

    def __init__(
        self, evidence: Evidence, rows: Values, most_rows: float, demand: Demand, columns: int
    ) -> None:
        """`rows` are those that the network expects to be taken in, in one of so many `columns`."""
        self._evidence, self._demand, self._columns = evidence, demand, columns
        self.expected, self._count, self._possible = rows, len(rows), rows > 0
        self._most = most_rows * self._possible
        sure = np.zeros(self._count)
        for seen in filter(None, evidence[:2]):
            lows = seen.quantities[TAKEN].lows.clip(0)
            sure = np.maximum(sure, self._add(seen, lows * seen.real).round(6))
        (values, lows, highs), sampled = self._total(TAKEN, None, (1, 1), None)
        # Only a row that was seen shows that there is one.
        lows = np.where(sure >= HALF_A_ROW, np.maximum(lows, sure), 0)
        self._counted = Bounded.within(values, lows, np.maximum(highs, lows))
        self.taken = self._hidden(self._choose(rows, _Found(self._counted, sampled)))

    def sums(self, guess: Values, limits: Limits) -> Bounded:
        (values, lows, highs), sampled = self._total(VALUE, None, limits, None)
        ends = [rows * end for rows in self._counted[1:] for end in limits]
        least, most = np.minimum.reduce(ends), np.maximum.reduce(ends)
        found = Bounded.within(values, lows.clip(least, most), highs.clip(least, most))
        return self._hidden(self._choose(guess, _Found(found, sampled)))

    def means(self, guess: Values, limits: Limits) -> Bounded:
        """A mean is any first guess, plus the rows' total distance from that over their number."""
        centres, (rows, fewest, most) = guess, self._counted
        if sample := self._evidence.sample:
            taken, sums = (self._add(sample, own.values) for own in sample.quantities)
            centres = np.where(taken >= HALF_A_ROW, sums / np.maximum(taken, HALF_A_ROW), guess)
        (values, lows, highs), sampled = self._total(VALUE, centres, limits, np.abs(centres) * rows)
        lows = centres + lows / np.maximum(np.where(lows < 0, fewest, most), 1)
        highs = centres + highs / np.maximum(np.where(highs > 0, fewest, most), 1)
        found = Bounded.within(
            centres + values / np.maximum(rows, 1), lows.clip(*limits), highs.clip(*limits)
        )
        return self._choose(guess, _Found(found, sampled & (fewest > 0)))

    def _choose(self, guess: Values, found: _Found) -> Bounded:
        (values, lows, highs), sampled = found
        if self._demand is Demand.BOUNDS:
            # As James and Stein shrink: a gap that chance explains moves the guess hardly at all.
            gaps, chance = values - guess, (highs - lows) / 4
            values = guess + gaps * np.nan_to_num(1 - (chance / gaps) ** 2, neginf=0).clip(0)
        return Bounded.within(np.where(sampled, values, guess), lows, highs)

    def _hidden(self, numbers: Bounded) -> Bounded:
        """Under the contract, nothing is claimed of rows that are not known to exist."""
        unknown = self._counted.lows < HALF_A_ROW
        if self._demand is not Demand.CONTRACT or numbers.exact or not unknown.any():
            return numbers
        values, lows, highs = numbers
        nothing = np.where(unknown, 0, values)
        return Bounded(nothing, np.minimum(lows, nothing), np.maximum(highs, nothing))

    def _total(
        self, which: int, centres: Values | None, limits: Limits, sizes: Values | None
    ) -> _Found:
        """The total of a quantity, less any `centres` for each row that is taken in."""
        proof, sample = self._evidence[:2]
        shift = np.zeros(self._count) if centres is None else centres
        if proof:
            known = self._sums(proof, _centred(proof.quantities, proof, which, centres), 0)
        else:
            least, most = np.minimum(limits[0] - shift, 0), np.maximum(limits[1] - shift, 0)
            known = Bounded(0 * shift, least * self._most, most * self._most)
        # Where the network has no row at all, the table has none.
        proved = Bounded(*np.where(self._possible, known, 0))
        if not sample:
            return _Found(proved, np.zeros(self._count, np.bool_))
        own = _centred(sample.quantities, sample, which, centres)
        reach, assisted_reach = self._reaches(which, shift, limits)
        best = self._estimator(sample, own, 0, reach)
        if sample.controls:
            expected = _centred(list(map(Bounded.exactly, sample.controls)), sample, which, centres)
            assisted = self._estimator(
                sample, subtract(own, expected), known.values, assisted_reach
            )
            best = _Estimator(*np.where(assisted.width() < best.width(), assisted, best))
        errors = np.minimum(half_widths(*best[3:], 1), proved.highs - proved.lows)
        z = critical_value(errors, np.abs(best.values) if sizes is None else sizes, self._columns)
        widths = half_widths(*best[3:], z)
        lows, highs = best.lows - widths, best.highs + widths
        # A sample that contradicts a proof was unlucky.
        agree = (lows <= proved.highs) & (highs >= proved.lows)
        ends = np.where(
            agree, (np.maximum(lows, proved.lows), np.minimum(highs, proved.highs)), proved[1:]
        )
        return _Found(
            Bounded(best.values, *ends), agree & (highs - lows < proved.highs - proved.lows)
        )

    def _reaches(self, which: int, shift: Values, limits: Limits) -> tuple[Values, Values]:
        """For the plain and the assisted estimator. Sizes add up only where signs may differ."""
        excess, reaches, controls = self._evidence[2:]
        least, most = np.minimum(limits[0] - shift, 0), np.maximum(limits[1] - shift, 0)
        signed = np.less(limits[0], 0) & np.greater(limits[1], 0)

        def apart(one: Values, other: Values) -> Values:
            return np.where(signed, one + other, np.maximum(one, other))

        plain = apart(reaches[which], np.abs(shift) * reaches[TAKEN])
        assisted = (
            apart(reaches[which], controls[which]) + np.abs(shift) * controls[TAKEN]
            if controls
            else plain
        )
        return np.minimum(plain, excess * np.maximum(-least, most)), np.minimum(
            assisted, excess * (most - least)
        )

    def _estimator(
        self, sample: Observed, own: Bounded, start: Values | float, reach: Values
    ) -> _Estimator:
        variances = self._add(sample, sample.excess * magnitude(own) ** 2)
        return _Estimator(*self._sums(sample, own, start), variances, reach)

    def _sums(self, seen: Observed, own: Bounded, start: Values | float) -> Bounded:
        if own.exact:
            return Bounded.exactly(start + self._add(seen, own.values))
        return Bounded(*(start + self._add(seen, side) for side in own))

    def _add(self, seen: Observed, values: Values) -> Values:
        """Something of each observed row, added up over the table's rows in each group."""
        if self._count == 1:
            return np.full(1, np.einsum("i,i", seen.rows, values))  # a dot product wakes threads
        return add_up(seen.groups, seen.rows * values, self._count)


def _centred(
    quantities: list[Bounded], seen: Observed, which: int, centres: Values | None
) -> Bounded:
    if centres is None:
        return quantities[which]
    moved = multiply(quantities[TAKEN], Bounded.exactly(centres.take(seen.groups)))
    return subtract(quantities[which], moved)
