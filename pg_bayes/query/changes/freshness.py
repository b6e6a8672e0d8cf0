"""What the changes that were not read do to an answer: all of them may fall inside its filter."""

import numpy as np

from pg_bayes.query import linear
from pg_bayes.query.aggregates import Grouping
from pg_bayes.query.changes.outdated import Changes, outdated
from pg_bayes.query.estimates import Bounded, Estimate, Pick
from pg_bayes.query.language.question import Question
from pg_bayes.query.states.model import Model


def widen(model: Model, question: Question, grouping: Grouping, changes: Changes) -> Grouping:
    """Let each group have all of the changes. A row that is gone had one of the model's values."""
    results: list[Estimate | Pick] = []
    for aggregate, result in zip(question.aggregates, grouping.aggregates, strict=True):
        if not (number := linear.expand(model, aggregate)) or isinstance(result, Pick):
            raise outdated(model, f"a changed row can move this {aggregate.function}() any way")
        if not result.taken:
            results.append(result._replace(numbers=_counts(result.numbers, changes)))
            continue
        (values, lows, highs), taken = result.numbers, _counts(result.taken, changes)
        least, most = np.full_like(values, number.low), np.full_like(values, number.high)
        if aggregate.function == "avg":
            rows = np.maximum(taken.lows, 1)
            least, most = (least - highs) / rows, (most - lows) / rows
        lows = lows - changes.removed * np.maximum(most, 0)
        highs = highs - changes.removed * np.minimum(least, 0)
        if changes.added:  # a row that was not read can have any value
            lows, highs = lows - np.inf, highs + np.inf
        results.append(result._replace(numbers=Bounded(values, lows, highs), taken=taken))
    return grouping._replace(sizes=_counts(grouping.sizes, changes), aggregates=results)


def _counts(counts: Bounded, changes: Changes) -> Bounded:
    values, lows, highs = counts
    return Bounded(values, np.maximum(lows - changes.removed, 0), highs + changes.added)
