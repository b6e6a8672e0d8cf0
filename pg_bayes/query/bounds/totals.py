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


class Totals:
    """Each method takes the network's estimates, and gives them as the `demand` wants them."""

    def __init__(
        self, evidence: Evidence, rows: Values, most_rows: float, demand: Demand, columns: int
    ) -> None:
        """`rows` are those that the network expects to be taken in, in one of so many `columns`."""
        self.evidence, self._demand, self.columns = evidence, demand, columns
        self.expected, self._count, self._possible = rows, len(rows), rows > 0
        self._most = most_rows * self._possible
        sure = np.zeros(self._count)
        for seen in filter(None, evidence[:2]):
            lows = seen.quantities[TAKEN].lows.clip(0)
            sure = np.maximum(sure, self.add(seen, lows * seen.real).round(6))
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
        if sample := self.evidence.sample:
            taken, sums = (self.add(sample, own.values) for own in sample.quantities)
            centres = np.where(taken >= HALF_A_ROW, sums / np.maximum(taken, HALF_A_ROW), guess)
        (values, lows, highs), sampled = self._total(VALUE, centres, limits, np.abs(centres) * rows)
        lows = centres + lows / np.maximum(np.where(lows < 0, fewest, most), 1)
        highs = centres + highs / np.maximum(np.where(highs > 0, fewest, most), 1)
        found = Bounded.within(
            centres + values / np.maximum(rows, 1), lows.clip(*limits), highs.clip(*limits)
        )
        return self._choose(guess, _Found(found, sampled & (fewest > 0)))

    def add(self, seen: Observed, values: Values) -> Values:
        """Something of each observed row, added up over the table's rows in each group."""
        return add_up(seen.groups, seen.rows * values, self._count)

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
        proof, sample = self.evidence[:2]
        shift = np.zeros(self._count) if centres is None else centres
        least, most = np.minimum(limits[0] - shift, 0), np.maximum(limits[1] - shift, 0)
        known = Bounded(
            np.zeros(self._count),
            *(np.where(self._possible, e * self._most, 0) for e in (least, most)),
        )
        if proof:
            own = _centred(proof.quantities, proof, which, centres)
            known = (
                Bounded(*(self.add(proof, side) for side in own[:1] * 3))
                if own.exact
                else Bounded(*(self.add(proof, side) for side in own))
            )
        if not sample:
            return _Found(self._where_possible(known), np.zeros(self._count, np.bool_))

        own = _centred(sample.quantities, sample, which, centres)
        signed = np.less(limits[0], 0) & np.greater(limits[1], 0)
        excess, (reaches, controls) = self.evidence.excess, self.evidence[3:]
        moved = np.abs(shift) * reaches[TAKEN]
        reach = np.where(signed, reaches[which] + moved, np.maximum(reaches[which], moved))
        options = [
            self._sampled(sample, own, 0, np.minimum(reach, excess * np.maximum(-least, most)))
        ]
        if sample.controls:
            expected = _centred(list(map(Bounded.exactly, sample.controls)), sample, which, centres)
            pair = reaches[which], controls[which]
            reach = (
                np.where(signed, np.add(*pair), np.maximum(*pair)) + np.abs(shift) * controls[TAKEN]
            )
            reach = np.minimum(reach, excess * (most - least))
            options.append(self._sampled(sample, subtract(own, expected), known.values, reach))
        best = np.argmin([half_widths(o[3], o[4], 2) + o[2] - o[1] for o in options], axis=0)
        values, lows, highs, variances, reach = np.take_along_axis(
            np.array(options), best[None, None], 0
        )[0]
        errors = np.minimum(half_widths(variances, reach, 1), known.highs - known.lows)
        z = critical_value(
            errors * self._possible, np.abs(values) if sizes is None else sizes, self.columns
        )
        widths = half_widths(variances, reach, z)
        lows, highs = lows - widths, highs + widths
        narrower = highs - lows < known.highs - known.lows
        # A sample that contradicts a proof was unlucky.
        agree = (lows <= known.highs) & (highs >= known.lows)
        lows = np.where(agree, np.maximum(lows, known.lows), known.lows)
        highs = np.where(agree, np.minimum(highs, known.highs), known.highs)
        return _Found(self._where_possible(Bounded(values, lows, highs)), narrower & agree)

    def _sampled(
        self, sample: Observed, own: Bounded, start: Values | float, reach: Values
    ) -> list[Values]:
        """An estimate, its ends by the spans' worst cases, its variance, and the `reach`."""
        values = start + self.add(sample, own.values)
        ends = [values, values] if own.exact else [start + self.add(sample, end) for end in own[1:]]
        return [values, *ends, self.add(sample, sample.excess * magnitude(own) ** 2), reach]

    def _where_possible(self, numbers: Bounded) -> Bounded:
        """Where the network has no row at all, the table has none."""
        return Bounded(*(np.where(self._possible, side, 0) for side in numbers))


def _centred(
    quantities: list[Bounded], seen: Observed, which: int, centres: Values | None
) -> Bounded:
    if centres is None:
        return quantities[which]
    moved = multiply(quantities[TAKEN], Bounded.exactly(centres.take(seen.groups)))
    return subtract(quantities[which], moved)
