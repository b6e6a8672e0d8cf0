"""Bring a model's groups up to date: take away what may be gone, and add the new rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pg_bayes.engine.factors import Values, add_up
from pg_bayes.errors import NoModel
from pg_bayes.query import distributions, linear
from pg_bayes.query.aggregates import Grouping
from pg_bayes.query.changes import ranks
from pg_bayes.query.changes.gone import Mask, fewer, lessened
from pg_bayes.query.changes.new_groups import place
from pg_bayes.query.changes.new_rows import Cell
from pg_bayes.query.changes.outdated import about_gone_rows, outdated
from pg_bayes.query.estimates import HALF_A_ROW, Bounded, Estimate, Pick
from pg_bayes.query.language.question import LINEAR, Aggregate, Question

_MAX_DIGITS = 2.0**46  # past this, a float would lose some of an exact sum's


@dataclass
class Losses:
    """The rows that are gone, as they bear on one grouping."""

    rows: Values  # the most in each group
    total: int  # the most that meet the filter
    certain: bool  # whether the table has lost just so many, and not at most
    secret: bool  # whether the table has lost any, of which the caller must learn nothing


class Merger:
    """One grouping, with its new rows: those in `cells`, and so many `unread`."""

    def __init__(
        self, question: Question, old: Grouping, cells: Sequence[Cell], unread: int, losses: Losses
    ) -> None:
        self._question, self._old, self._cells, self._unread = question, old, cells, unread
        self._model, self._losses = old.groups.model, losses
        self._keyed, self._places, self._count = place(self._model, question.keys, old, cells)
        self._gone = self._padded(losses.rows)

    def merged(self) -> Grouping:
        old, aggregates = self._old, self._question.aggregates
        sizes = self._counts(old.sizes, [cell.rows for cell in self._cells])
        if self._losses.total and not (old.sizes.lows - self._losses.rows >= HALF_A_ROW).any():
            self._keep_secret()  # also where nothing matches, or the refusal would tell
        results = [self._aggregate(old.asked, n, own) for n, own in enumerate(aggregates)]
        return Grouping(old.keys, old.asked, self._keyed, sizes, results)

    def _aggregate(self, asked: linear.Asked, number: int, aggregate: Aggregate) -> Estimate | Pick:
        result, function = self._old.aggregates[number], aggregate.function
        new = [cell.taken[number] for cell in self._cells]
        if isinstance(result, Estimate) and function == "count" and not aggregate.distinct:
            return result._replace(numbers=self._counts(result.numbers, new, aggregate))
        summaries = [
            (group, cell.summaries[number])
            for group, cell in zip(self._places.tolist(), self._cells, strict=True)
            if cell.taken[number]
        ]
        if isinstance(result, Estimate) and function in LINEAR and not aggregate.distinct:
            return self._total(aggregate, result, new, summaries)
        if (losing := bool(self._gone.any())) and isinstance(result, Pick):
            self._keep_secret()  # it is one row's value
        padded = self._padded_result(result)
        if not (summaries or losing or self._unread):
            return padded
        if self._unread:
            raise self._unbounded(aggregate)
        if isinstance(padded, Estimate) and not padded.taken:
            counts = fewer(padded.numbers, self._gone)
            counts = ranks.distinct(asked, aggregate, counts, summaries) if summaries else counts
            return padded._replace(numbers=counts)
        assert result.taken is not None
        taken = self._counts(result.taken, new)
        found: Estimate | Pick | None = None
        if isinstance(padded, Estimate) and function == "percentile_cont":
            found = ranks.percentile(asked, aggregate, padded, summaries, self._gone, taken)
        elif isinstance(padded, Pick) and aggregate.fraction:
            found = self._shifted(asked, aggregate, result.taken, self._by_group(new), taken)
        elif isinstance(padded, Pick):
            left = fewer(result.taken, self._losses.rows)
            result = distributions.ranked(asked, aggregate, self._losses.rows) if losing else result
            padded = self._padded_result(result._replace(taken=left))
            assert isinstance(padded, Pick)
            found = ranks.extreme(self._model, padded, function, summaries, taken)
        if not found:
            raise self._unbounded(aggregate)
        return found

    def _counts(
        self, old: Bounded, new: Sequence[int], aggregate: Aggregate | None = None
    ) -> Bounded:
        if self._losses.total:
            old = fewer(old, self._losses.rows)
            if aggregate == Aggregate("count") and self._losses.certain and self._is_whole_table():
                old = Bounded.exactly(old.lows)
        self._require_survivors(old.values >= HALF_A_ROW, old.lows >= HALF_A_ROW)
        found = _plus(self._padded_numbers(old), self._by_group(new))
        return Bounded.within(*found[:2], found.highs + self._unread) if self._unread else found

    def _total(
        self, aggregate: Aggregate, old: Estimate, new: Sequence[int], summaries: ranks.Summaries
    ) -> Estimate:
        assert old.taken is not None
        losses, taken = self._losses, self._counts(old.taken, new)
        if losses.rows.any():
            if not (number := linear.expand(self._model, aggregate)):
                raise self._unbounded(aggregate)
            old = lessened(old, aggregate.function, number, losses.rows, losses.secret)
        values, lows, highs = old.numbers
        self._require_survivors(values != 0, (lows > 0) | (highs < 0))
        assert old.taken is not None
        groups = np.array([group for group, _ in summaries], np.intp)
        sums = add_up(groups, np.array([own[0] for _, own in summaries], np.float64), self._count)
        scale = old.scale
        scale = None if scale is None else max([scale, *(own[1] or 0 for _, own in summaries)])
        most = np.inf if scale is None else _MAX_DIGITS / 10 ** min(scale, 100)
        if not np.abs(sums).max(initial=0) < most:
            raise outdated(self._model, "new rows have values that a model cannot add")
        numbers, rows = self._padded_numbers(old.numbers), self._padded_numbers(old.taken)
        if aggregate.function == "avg":
            numbers = _mean(numbers, rows, self._by_group(new), sums)
        else:
            numbers = _plus(numbers, sums)
        if self._unread:  # such a row can have any value
            numbers = Bounded(numbers.values, *np.full((2, self._count), [[-np.inf], [np.inf]]))
        return Estimate(numbers, taken, old.type, scale)

    def _shifted(
        self, asked: linear.Asked, aggregate: Aggregate, old: Bounded, new: Values, taken: Bounded
    ) -> Pick | None:
        """A discrete percentile moves among the old rows by at most as many as have changed."""
        assert aggregate.fraction is not None
        fraction = distributions.fraction_of(asked.groups, aggregate.fraction)
        slack, room = new + self._gone, min(fraction, 1 - fraction) * self._padded(old.lows)
        if ((new > 0) & (slack + 2 > room)).any():
            return None
        found = distributions.ranked(asked, aggregate, slack[: asked.groups.count])
        padded = self._padded_result(found)
        return padded._replace(taken=taken) if isinstance(padded, Pick) else None

    def _is_whole_table(self) -> bool:
        return not (self._old.keys or self._question.where or self._model.members)

    def _require_survivors(self, claimed: Mask, evident: Mask) -> None:
        """Where rows may be gone, a zero is refused too, or the refusal would tell them apart."""
        if self._losses.secret:
            shown = (self._old.sizes.values >= HALF_A_ROW) | (not self._old.keys)
            if not evident[claimed | (shown & (self._losses.rows > 0))].all():
                self._keep_secret()

    def _keep_secret(self) -> None:
        """Refuse another role a key or a total that could stem from the gone rows alone."""
        if self._losses.secret:
            raise about_gone_rows(self._model)

    def _unbounded(self, aggregate: Aggregate) -> NoModel:
        return outdated(self._model, f"a changed row can move this {aggregate.function}() any way")

    def _by_group(self, figures: Sequence[int]) -> Values:
        return add_up(self._places, np.array(figures, np.float64), self._count)

    def _padded(self, values: Values) -> Values:
        more = self._count - len(values)
        return np.append(values, np.zeros(more)) if more else values

    def _padded_numbers(self, numbers: Bounded) -> Bounded:
        if numbers.exact:
            return Bounded.exactly(self._padded(numbers.values))
        return Bounded(*map(self._padded, numbers))

    def _padded_result(self, result: Estimate | Pick) -> Estimate | Pick:
        if isinstance(result, Estimate):
            taken = result.taken and self._padded_numbers(result.taken)
            return result._replace(numbers=self._padded_numbers(result.numbers), taken=taken)
        nothing = np.full(self._count - len(result.taken.values), None)
        rows = [[np.append(texts, nothing) for texts in side] for side in result.rows]
        return result._replace(rows=rows, taken=self._padded_numbers(result.taken))


def _plus(numbers: Bounded, more: Values) -> Bounded:
    if numbers.exact:
        return Bounded.exactly(numbers.values + more)
    return Bounded(*(side + more for side in numbers))


def _mean(means: Bounded, old: Bounded, taken: Values, sums: Values) -> Bounded:
    def mixed(mean: Values, rows: Values) -> Values:
        total = np.where(rows > 0, mean * rows, 0) + sums
        return np.where(taken > 0, total / np.maximum(rows + taken, 1), mean)

    values = mixed(means.values, old.values)
    if means.exact and old.exact:
        return Bounded.exactly(values)
    lows, highs = ([mixed(side, rows) for rows in old[1:]] for side in means[1:])
    return Bounded(values, np.minimum(*lows), np.maximum(*highs))
