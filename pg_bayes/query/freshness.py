"""What rows written since training do to an answer: all of them may fall inside its filter."""

from copy import copy
from typing import NamedTuple

import numpy as np

from pg_bayes.errors import NoModel
from pg_bayes.model.column import ORDERED, TIMES, Kind
from pg_bayes.query import linear
from pg_bayes.query.aggregates import Grouping
from pg_bayes.query.answer import Answer, relative
from pg_bayes.query.estimates import HALF_A_ROW, Bounded, Estimate, Pick
from pg_bayes.query.filters import alternatives
from pg_bayes.query.model import Model
from pg_bayes.query.question import Query, Question
from pg_bayes.query.syntax import Select, expressions, walk

_GROWING = TIMES | {Kind.INTEGER}


class Changes(NamedTuple):
    """Rows gained and lost. An update is both."""

    added: int
    removed: int

    def __bool__(self) -> bool:
        return self.added + self.removed > 0


def widen(
    model: Model, question: Question, grouping: Grouping, changes: Changes
) -> tuple[Grouping, float]:
    """Let each group have all of the changes. Give also the error that they add up to together."""
    groups = copy(grouping.groups)
    groups.sizes = _counts(groups.sizes, changes)
    errors = [relative(sum(changes), groups.rows.sum())]
    results: list[Estimate | Pick] = []
    for aggregate, result in zip(question.aggregates, grouping.aggregates, strict=True):
        if not (number := linear.expand(model, aggregate)) or isinstance(result, Pick):
            raise _outdated(model, f"a changed row can move this {aggregate.function}() any way")
        values, lows, highs = result.numbers
        if not result.taken:
            results.append(result._replace(numbers=_counts(result.numbers, changes)))
            errors.append(relative(sum(changes), values.sum()))
            continue
        # New rows are taken to lie within the range of the old ones.
        taken, weights = _counts(result.taken, changes), np.ones(len(values))
        reach = sum(changes) * max(-number.low, number.high)
        widths = reach * weights
        if aggregate.function == "avg":
            reach, weights = sum(changes) * (number.high - number.low), taken.values
            widths = reach / np.maximum(taken.lows, 1)
        numbers = Bounded(values, lows - widths, highs + widths)
        results.append(result._replace(numbers=numbers, taken=taken))
        errors.append(relative(reach, np.abs(values) @ weights))
    return grouping._replace(groups=groups, aggregates=results), max(errors)


def require_all_groups(
    model: Model, query: Query, answer: Answer, groupings: list[Grouping], changes: Changes
) -> None:
    """Refuse where a group of new rows alone would matter more than its few rows do."""
    upper, question = query.upper, query.question
    if not changes.added or not question.keys:
        return
    harmless = bool(question.aggregates)
    if upper:
        nodes = [node for expr in expressions(upper) for node in walk(expr)]
        harmless &= upper.source == "" and not (upper.distinct or upper.where or upper.offset)
        harmless &= not any(node.kind == "window" for node in nodes)
        if harmless and len(answer.columns[0]) < sum(g.groups.count for g in groupings):
            harmless = _largest_first(query, upper)
    if not harmless:
        raise _outdated(model, "new rows may make new groups")


def _largest_first(query: Query, upper: Select) -> bool:
    if not upper.order or not upper.order[0].name.startswith("DESC"):
        return False
    (first,) = upper.order[0].args
    first = query.outputs[int(first.name) - 1] if first.kind == "number" else first
    return (
        first.kind == "aggregate" and query.question.aggregates[int(first.name)].function != "avg"
    )


def require_current(model: Model, question: Question, changes: Changes, limit: float) -> None:
    """Refuse an estimate without bounds, where the table has left the model behind."""
    if max(changes) > limit * model.network.rows:
        raise _outdated(model, f"{max(changes):,} rows have changed")
    for allowed, _ in alternatives(model, question.where) if changes.added else ():
        for number, part in allowed.items():
            column = model.network.columns[number]
            # Dates and serial numbers grow, so the new rows crowd beyond the last known value.
            # A new text lies in the span, which is the last state too.
            grows = column.kind in _GROWING or (column.spans and column.kind not in ORDERED)
            if grows and part.stop >= len(column.values):
                rows = model.inference.tally({number: part}).rows.sum()
                if changes.added > limit * rows:
                    raise _outdated(model, f'the filter reaches new values of "{column.name}"')


def require_some_rows(model: Model, rows: float) -> None:
    """Refuse to say that no row matches, of a table that may have gained some."""
    if rows < HALF_A_ROW:
        raise nothing_known(model)


def nothing_known(model: Model) -> NoModel:
    """The refusal for a filter that no old row meets, and that new ones may."""
    return _outdated(model, "the filter may match only rows that are newer")


def _counts(counts: Bounded, changes: Changes) -> Bounded:
    values, lows, highs = counts
    return Bounded(values, np.maximum(lows - changes.removed, 0), highs + changes.added)


def _outdated(model: Model, reason: str) -> NoModel:
    name = model.table.name
    return NoModel(
        f"table {name} has changed since its model was trained: {reason}",
        f"Train it again with: pg-bayes train {name}",
    )
