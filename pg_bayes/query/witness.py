"""Hold a model's answer to a sample's, so that its bounds take in all that the sample allows."""

import numpy as np

from pg_bayes.engine.factors import Codes, Values, combine
from pg_bayes.errors import Unanswerable
from pg_bayes.query.estimates import Bounded, Estimate
from pg_bayes.query.groups import Groups

_FEW = 10  # sampled rows, which say little of their average


class Testimony:
    """A sample's groups, matched with a model's. Each sampled row stands for `weight` rows."""

    def __init__(self, groups: Groups, sampled: Groups, weight: float) -> None:
        self._places, self._count, self._weight = _places(groups, sampled), groups.count, weight
        self.sizes = self._total(groups.sizes, sampled.sizes)

    def widen(self, own: Estimate, seen: Estimate, averages: bool) -> Estimate:
        """The model's estimate, with bounds that hold if either its own do or the sample's."""
        taken = own.taken and seen.taken and self._total(own.taken, seen.taken)
        if not (averages and own.taken and seen.taken):
            return own._replace(numbers=self._total(own.numbers, seen.numbers), taken=taken)
        rows = self._spread(seen.taken.values) / self._weight
        values, lows, highs = own.numbers
        _, least, most = self._total(own.numbers, seen.numbers)
        # The model's own bounds rest on the sampled rows that it expects.
        lost = (rows < _FEW) & (own.taken.values / self._weight > 2 * rows + _FEW / 2)
        lows = np.where(lost, -np.inf, np.where(rows > 0, least, lows))
        highs = np.where(lost, np.inf, np.where(rows > 0, most, highs))
        return own._replace(numbers=Bounded(values, lows, highs), taken=taken)

    def _total(self, own: Bounded, seen: Bounded) -> Bounded:
        lows, highs = self._spread(seen.lows), self._spread(seen.highs)
        return Bounded(own.values, np.minimum(own.lows, lows), np.maximum(own.highs, highs))

    def _spread(self, values: Values) -> Values:
        """By the model's groups, with zero for those that the sample lacks."""
        found = np.zeros(self._count)
        found[self._places] = values
        return found


def _places(groups: Groups, sampled: Groups) -> Codes:
    """For each of the sample's groups, the model's."""
    if not groups.groupers or not sampled.count:
        return np.zeros(sampled.count, np.intp)
    codes = []
    for own, other, ours, theirs in zip(
        groups.groupers, sampled.groupers, groups.classes(), sampled.classes(), strict=True
    ):
        if own.labels is not other.labels:
            known = {label: number for number, label in enumerate(own.labels)}
            theirs = np.array([known.get(label, len(own.labels)) for label in other.labels])[theirs]
        codes.append(np.concatenate([ours, theirs]))
    sizes = [len(grouper.labels) + 1 for grouper in groups.groupers]
    numbers, count = combine(codes, sizes, groups.count + sampled.count)
    if count > groups.count:
        raise Unanswerable("a sample of the join has groups that its models do not expect")
    return numbers[groups.count :]  # as the model's groups are in order
