"""Every aggregate of a question, for one grouping."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pg_bayes.model.inference import Shape
from pg_bayes.query import distributions, linear
from pg_bayes.query.clipping import clipped
from pg_bayes.query.estimates import HALF_A_ROW, Estimate, Pick
from pg_bayes.query.filters import alternatives
from pg_bayes.query.groups import Groups
from pg_bayes.query.model import Model
from pg_bayes.query.question import LINEAR, SPREADS, Aggregate, Question

_COUNT_ALL = (Aggregate("count"),)


class Grouping(NamedTuple):
    """The groups by some of a question's keys, and each aggregate in them."""

    keys: Sequence[int]
    groups: Groups
    aggregates: list[Estimate | Pick]


def estimate(model: Model, question: Question, keys: Sequence[int], bounded: bool) -> Grouping:
    """Work out the aggregates. Those that expand share one contraction."""
    model = clipped(model, question)
    expansions = [linear.expand(model, aggregate) for aggregate in question.aggregates]
    measures = [measure for e in expansions if e for measure in e.measures]
    squares = [measure for e in expansions if e for measure in e.squares] if bounded else []
    if squares and not model.inference.knows_each_row(
        frozenset([model.domains[name].number for name in question.columns()])
    ):
        measures += squares
    measures = list(dict.fromkeys(measures))
    groups = Groups(model, question.where, [question.keys[key] for key in keys], measures, bounded)
    means = dict(zip(measures, groups.parcels.means, strict=True))
    results = [
        linear.from_expansion(groups, aggregate.function, expansion, means)
        if expansion
        else _by_value(groups, aggregate)
        for aggregate, expansion in zip(question.aggregates, expansions, strict=True)
    ]
    return Grouping(keys, groups, results)


def total(model: Model, question: Question) -> float | None:
    """The one aggregate of a question without keys, and no bounds."""
    if question.aggregates == _COUNT_ALL:
        parts = alternatives(model, question.where)
        # The commonest call needs no more than this.
        if (
            len(parts) == 1
            and not parts[0].joint
            and all(a.shares is None for a in parts[0].allowed.values())
        ):
            shape = Shape(frozenset(parts[0].allowed), (), frozenset())
            return round(float(np.add.reduce(model.tally(shape, parts[0].allowed, (), ()).rows)))
    with np.errstate(all="ignore"):
        (result,) = estimate(model, question, (), bounded=False).aggregates
    assert isinstance(result, Estimate)
    if result.taken and result.taken.values[0] < HALF_A_ROW:
        return None
    value = float(result.numbers.values[0])
    return value if result.scale is None else round(value, result.scale)


def _by_value(groups: Groups, aggregate: Aggregate) -> Estimate | Pick:
    if aggregate.distinct:
        return distributions.distinct(groups, aggregate)
    if aggregate.function in LINEAR:
        return linear.from_values(groups, aggregate)
    if aggregate.function in SPREADS:
        return distributions.spread(groups, aggregate)
    return distributions.ranked(groups, aggregate)
