"""Every aggregate of a question, for one grouping."""

from collections.abc import Sequence
from typing import NamedTuple

from pg_bayes.query import distributions, linear
from pg_bayes.query.estimates import Estimate, Pick
from pg_bayes.query.groups import Groups
from pg_bayes.query.model import Model
from pg_bayes.query.question import LINEAR, SPREADS, Aggregate, Question


class Grouping(NamedTuple):
    """The groups by some of a question's keys, and each aggregate in them."""

    keys: Sequence[int]
    groups: Groups
    aggregates: list[Estimate | Pick]


def estimate(model: Model, question: Question, keys: Sequence[int], bounded: bool) -> Grouping:
    """Work out the aggregates. Those that expand share one contraction."""
    expansions = [linear.expand(model, aggregate) for aggregate in question.aggregates]
    squares = bounded and not model.knows_each_row(question.columns())
    measures = list({m: None for e in expansions if e for m in e.measures(squares)})
    groups = Groups(model, question.where, [question.keys[key] for key in keys], measures, bounded)
    means = dict(zip(measures, groups.parcels.means, strict=True))
    results = [
        linear.from_expansion(groups, aggregate.function, expansion, means)
        if expansion
        else _by_value(groups, aggregate)
        for aggregate, expansion in zip(question.aggregates, expansions, strict=True)
    ]
    return Grouping(keys, groups, results)


def _by_value(groups: Groups, aggregate: Aggregate) -> Estimate | Pick:
    if aggregate.distinct:
        return distributions.distinct(groups, aggregate)
    if aggregate.function in LINEAR:
        return linear.from_values(groups, aggregate)
    if aggregate.function in SPREADS:
        return distributions.spread(groups, aggregate)
    return distributions.ranked(groups, aggregate)
