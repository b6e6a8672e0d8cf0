"""Add the new rows that were read to a model's groups, so that they leave no doubt."""

from collections.abc import Iterable

import numpy as np

from pg_bayes.engine.factors import Values, add_up
from pg_bayes.query.aggregates import Grouping
from pg_bayes.query.changes.outdated import outdated, require_some_rows
from pg_bayes.query.changes.tails import Cell
from pg_bayes.query.estimates import Bounded, Estimate
from pg_bayes.query.language.question import Question
from pg_bayes.query.states.model import Model

_MAX_DIGITS = 2.0**46  # past this, a float would lose some of an exact sum's


def merge(
    model: Model, question: Question, grouping: Grouping, cells: list[Cell]
) -> tuple[Grouping, int]:
    """Give also how many of the rows belong to no group that the model has."""
    groups = grouping.groups
    require_some_rows(model, groups.rows.sum())  # or no part of the answer would be the model's
    labels = [
        [grouper.labels[number] for number in classes.tolist()]
        for grouper, classes in zip(groups.groupers, groups.classes(), strict=True)
    ]
    keys: Iterable[tuple[str, ...]] = zip(*labels, strict=True) if labels else [()]
    places = {own: place for place, own in enumerate(keys)}
    found = [(places.get(tuple(cell.labels[key] for key in grouping.keys)), cell) for cell in cells]
    placed = [cell for place, cell in found if place is not None]
    numbers = np.array([place for place, _ in found if place is not None], np.intp)

    def by_group(figures: list[float]) -> Values:
        return add_up(numbers, np.array(figures, np.float64), groups.count)

    rows = by_group([cell.rows for cell in placed])
    results = []
    for number, result in enumerate(grouping.aggregates):
        assert isinstance(result, Estimate)
        totals = [cell.totals[number] for cell in placed]
        taken, sums = by_group([t.taken for t in totals]), by_group([t.sum for t in totals])
        if not result.taken:
            results.append(result._replace(numbers=_plus(result.numbers, taken)))
            continue
        scale = result.scale
        scale = None if scale is None else max([scale, *(t.scale for t in totals)])
        most = np.inf if scale is None else _MAX_DIGITS / 10 ** min(scale, 100)
        if not np.abs(sums).max(initial=0) < most:
            raise outdated(model, "new rows have values that a model cannot add")
        if question.aggregates[number].function == "avg":
            merged = _mean(result.numbers, result.taken, taken, sums)
        else:
            merged = _plus(result.numbers, sums)
        results.append(Estimate(merged, _plus(result.taken, taken), result.type, scale))
    left_out = sum(cell.rows for place, cell in found if place is None)
    return Grouping(grouping.keys, groups, _plus(grouping.sizes, rows), [*results]), left_out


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
