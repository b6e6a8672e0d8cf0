"""Every aggregate of a question, for one grouping."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.engine.tree import Measure
from pg_bayes.model.inference import Shape
from pg_bayes.query import distributions, linear, values
from pg_bayes.query.estimates import Bounded, Demand, Estimate, Pick
from pg_bayes.query.grouper import Grouper
from pg_bayes.query.groups import Groups
from pg_bayes.query.language.question import LINEAR, SPREADS, Aggregate, Question
from pg_bayes.query.language.syntax import Expr
from pg_bayes.query.states.clipping import clipped
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.filters import alternatives
from pg_bayes.query.states.model import Model
from pg_bayes.query.states.polynomials import ALWAYS

_MEASURES_AT_ONCE = 4  # so that memory does not follow the number of aggregates
_BYTES_PER_VALUE = 256  # with its bounds, as numbers and as text

Check = Callable[[int, Estimate], None]  # may refuse an aggregate before the rest are worked out


class Keyed(NamedTuple):
    """One key of some groups. Its classes are in PostgreSQL's order."""

    domains: list[Domain]
    complete: bool  # whether its classes are all that there can be
    labels: list[str]  # of each class, as JSON
    examples: list[tuple[Sequence[str | None], Codes]]  # a column's texts, and each class's one
    classes: Codes  # of each group

    def example(self, column: int, classes: Codes) -> list[str | None]:
        """One of its columns, in a row of each of some classes."""
        texts, places = self.examples[column]
        return [texts[place] for place in places.take(classes).tolist()]


class Grouping(NamedTuple):
    """The groups by some of a question's keys, their rows, and each aggregate in them."""

    keys: Sequence[int]
    asked: linear.Asked  # of the model's own groups, which come before any of new rows
    keyed: list[Keyed]
    sizes: Bounded
    aggregates: list[Estimate | Pick]

    @property
    def groups(self) -> Groups:
        return self.asked.groups


class _Batch(NamedTuple):
    """Aggregates over the same rows and columns, which share a contraction."""

    condition: Expr | None
    measures: list[Measure]
    members: list[tuple[int, linear.Expansion]]


def estimate(
    model: Model,
    question: Question,
    keys: Sequence[int],
    demand: Demand,
    check: Check | None = None,
) -> Grouping:
    """Work out the aggregates, exactly where a clique holds them and else from the evidence."""
    model, aggregates = clipped(model, question), question.aggregates
    model.budget.aggregates = len(aggregates)
    batches = _batches(model, aggregates)
    first = next((batch for batch in batches if not batch.condition), None)
    measures = first.measures if first else ()
    groups = Groups(model, question.where, [question.keys[k] for k in keys], measures)
    model.budget.hold(_BYTES_PER_VALUE * groups.count * len(aggregates))
    asked = linear.Asked(groups, demand, len(aggregates) or 1, {})
    results: dict[int, Estimate | Pick] = {}
    sizes = None if keys and not groups.parcels.certain else Bounded.exactly(groups.rows)
    for batch in batches:
        condition, own, members = batch
        parcels = groups.parcels if batch is first else groups.collect(condition, (), own)
        for number, expansion in members:
            found = linear.from_expansion(asked, parcels, aggregates[number], expansion)
            if not sizes and not condition and expansion.present is ALWAYS:
                sizes = found.taken or found.numbers
            if check:
                check(number, found)
            results[number] = found
    if not sizes:
        parcels = groups.collect() if measures else groups.parcels
        sizes = linear.from_expansion(asked, parcels, Aggregate("count"), linear.EVERY_ROW).numbers
    every = [results.get(n) or _by_value(asked, own) for n, own in enumerate(aggregates)]
    return Grouping(keys, asked, list(map(_keyed, groups.groupers, groups.classes())), sizes, every)


def count_rows(model: Model, where: Expr | None) -> tuple[float, bool]:
    """The network's count of the rows that meet a filter, and whether it is exact."""
    parts = alternatives(model, where)
    # The commonest filter needs no more than this.
    if len(parts) == 1 and not parts[0].joint:
        allowed = parts[0].allowed
        tally = model.tally(Shape(frozenset(allowed), (), frozenset()), allowed, (), ())
        whole = all(part.shares is None for part in allowed.values())
        return float(np.add.reduce(tally.rows)), tally.exact and whole
    groups = Groups(clipped(model, Question(where, (), ((),), ())), where, (), ())
    return float(groups.rows[0]), groups.parcels.certain


def _keyed(grouper: Grouper, classes: Codes) -> Keyed:
    examples = zip([domain.texts for domain in grouper.domains], grouper.examples, strict=False)
    return Keyed(grouper.domains, grouper.complete, grouper.labels, list(examples), classes)


def _batches(model: Model, aggregates: Sequence[Aggregate]) -> list[_Batch]:
    batches: dict[tuple[Expr | None, frozenset[int]], list[_Batch]] = {}
    for number, aggregate in enumerate(aggregates):
        if expansion := linear.expand(model, aggregate):
            alike = batches.setdefault((aggregate.condition, expansion.columns), [])
            if not alike or len(alike[-1].measures) >= _MEASURES_AT_ONCE:
                alike.append(_Batch(aggregate.condition, [], []))
            _, measures, members = alike[-1]
            measures += [measure for measure in expansion.measures if measure not in measures]
            members.append((number, expansion))
    # A count by itself may be exact, where it would not be beside a measure.
    return sorted((b for alike in batches.values() for b in alike), key=lambda b: bool(b.measures))


def _by_value(asked: linear.Asked, aggregate: Aggregate) -> Estimate | Pick:
    if aggregate.distinct:
        return distributions.distinct(asked, aggregate)
    if aggregate.function == "count":
        return linear.counted(asked, aggregate)
    if aggregate.function in LINEAR:
        return values.summed_values(asked, aggregate)
    if aggregate.function in SPREADS:
        return values.spread(asked, aggregate)
    return distributions.ranked(asked, aggregate)
