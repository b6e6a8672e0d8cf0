"""Every aggregate of a question, for one grouping."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.tree import Measure
from pg_bayes.errors import Unanswerable
from pg_bayes.model.inference import Shape
from pg_bayes.query import distributions, linear
from pg_bayes.query.estimates import HALF_A_ROW, Estimate, Pick
from pg_bayes.query.groups import Groups
from pg_bayes.query.language.question import LINEAR, SPREADS, Aggregate, Question
from pg_bayes.query.states.clipping import clipped
from pg_bayes.query.states.filters import alternatives
from pg_bayes.query.states.model import Model
from pg_bayes.query.states.relating import argument_relates, question_relates
from pg_bayes.query.witness import Testimony

_COUNT_ALL = (Aggregate("count"),)


class Grouping(NamedTuple):
    """The groups by some of a question's keys, and each aggregate in them."""

    keys: Sequence[int]
    groups: Groups
    aggregates: list[Estimate | Pick]


def estimate(model: Model, question: Question, keys: Sequence[int], bounded: bool) -> Grouping:
    """Work out the aggregates, and hold them to a sample if the model has need of one."""
    model = clipped(model, question)
    if not (witness := model.witness(question) if bounded else None):
        return _estimate(model, question, keys, bounded)
    found, seen = (_estimate(m, question, keys, True) for m in (witness.checked, witness.sample))
    testimony = Testimony(found.groups, seen.groups, witness.weight)
    found.groups.sizes = testimony.sizes
    for number, (own, other) in enumerate(zip(found.aggregates, seen.aggregates, strict=True)):
        assert isinstance(own, Estimate) and isinstance(other, Estimate)
        averages = question.aggregates[number].function == "avg"
        found.aggregates[number] = testimony.widen(own, other, averages)
    return found


def _estimate(model: Model, question: Question, keys: Sequence[int], bounded: bool) -> Grouping:
    """Aggregates over the same columns share a contraction."""
    expansions = [linear.expand(model, aggregate) for aggregate in question.aggregates]
    batches: dict[frozenset[int], list[Measure]] = {}
    for expansion in expansions:
        if expansion and expansion.columns:
            batch = batches.setdefault(expansion.columns, [])
            batch += expansion.measures
            if bounded and expansion.squares and not _knows_each_row(model, question, expansion):
                batch += expansion.squares
    measures = [list(dict.fromkeys(batch)) for batch in batches.values()] or [[]]
    groups = Groups(model, question.where, [question.keys[k] for k in keys], measures[0], bounded)
    tallies = {
        columns: groups.collect(measures=own) if number else groups.parcels
        for number, (columns, own) in enumerate(zip(batches, measures, strict=False))
    }
    results: list[Estimate | Pick] = []
    for aggregate, expansion in zip(question.aggregates, expansions, strict=True):
        if not expansion:
            results.append(_by_value(groups, aggregate))
            continue
        parcels = tallies.get(expansion.columns, groups.parcels)
        # Over a whole table, each column's own total is known however they are tied.
        marginal = not (question.where or keys) and all(
            len(measure.vectors) == 1 for measure in expansion.measures
        )
        if len(expansion.columns) > 1 and not marginal and argument_relates(model, aggregate):
            parcels = groups.doubting(parcels, aggregate.condition, aggregate.argument)
        results.append(linear.from_expansion(groups, parcels, aggregate.function, expansion))
    return Grouping(keys, groups, results)


def total(model: Model, question: Question, limit: float = np.inf) -> float | None:
    """The one aggregate of a question without keys, and no bounds.

    One that relates columns or tables may be no more than a guess, so its error is held to `limit`.
    """
    if question.aggregates == _COUNT_ALL and not (limit < np.inf and _guesses(model, question)):
        parts = alternatives(model, question.where)
        # The commonest call needs no more than this.
        if (
            len(parts) == 1
            and not parts[0].joint
            and all(a.shares is None for a in parts[0].allowed.values())
        ):
            shape = Shape(frozenset(parts[0].allowed), (), frozenset())
            return round(float(np.add.reduce(model.tally(shape, parts[0].allowed, (), ()).rows)))
    checked = limit < np.inf and (question_relates(model, question) or _guesses(model, question))
    with np.errstate(all="ignore"):
        (result,) = estimate(model, question, (), bounded=checked).aggregates
    assert isinstance(result, Estimate)
    if checked:
        _require_within(result, limit)
    if result.taken and result.taken.values[0] < HALF_A_ROW:
        return None
    value = float(result.numbers.values[0])
    return value if result.scale is None else round(value, result.scale)


def _guesses(model: Model, question: Question) -> bool:
    """Whether it joins tables whose models may lack what ties them together."""
    return len(model.members) > 1 and not model.knows_each_row(
        frozenset(model.domains[name].number for name in question.columns())
    )


def _require_within(result: Estimate, limit: float) -> None:
    value, low, high = (float(side[0]) for side in result.numbers)
    if max(value - low, high - value) > limit * abs(value):
        raise Unanswerable(
            "the model knows too little of how these columns relate within a row:"
            f" the answer may be anywhere from {low:.6g} to {high:.6g}",
            "Use bn_aqp(), train with a larger --max-size, or raise pg_bayes.max_error.",
        )


def _knows_each_row(model: Model, question: Question, expansion: linear.Expansion) -> bool:
    names = question._replace(aggregates=()).columns()
    return model.knows_each_row(
        expansion.columns.union([model.domains[name].number for name in names])
    )


def _by_value(groups: Groups, aggregate: Aggregate) -> Estimate | Pick:
    if aggregate.distinct:
        return distributions.distinct(groups, aggregate)
    if aggregate.function in LINEAR:
        return linear.from_values(groups, aggregate)
    if aggregate.function in SPREADS:
        return distributions.spread(groups, aggregate)
    return distributions.ranked(groups, aggregate)
