"""What rows written since training do to an answer: all of them may fall inside its filter."""

import numpy as np

from pg_bayes.model.column import TIMES
from pg_bayes.query import linear
from pg_bayes.query.aggregates import Grouping
from pg_bayes.query.changes.outdated import Changes, outdated
from pg_bayes.query.changes.tails import Tail
from pg_bayes.query.estimates import HALF_A_ROW, Bounded, Estimate, Pick
from pg_bayes.query.language.question import Query, Question
from pg_bayes.query.language.syntax import Select, columns, expressions, walk
from pg_bayes.query.results.answer import Answer
from pg_bayes.query.states.model import Model


def widen(
    model: Model, question: Question, grouping: Grouping, changes: Changes, tail: Tail
) -> Grouping:
    """Let each group have all of the changes."""
    results: list[Estimate | Pick] = []
    for place, result in enumerate(grouping.aggregates):
        aggregate = question.aggregates[place]
        if not (number := linear.expand(model, aggregate)) or isinstance(result, Pick):
            raise outdated(model, f"a changed row can move this {aggregate.function}() any way")
        values, lows, highs = result.numbers
        if not result.taken:
            results.append(result._replace(numbers=_counts(result.numbers, changes)))
            continue
        # Rows that were not read are taken to lie within the range of the others.
        read = [total for cell in tail.cells for total in cell.totals[place : place + 1]]
        ranges = [end for total in read if total.taken for end in (total.low, total.high)]
        ends = np.array([number.low, number.high, *ranges])
        low, high = ends.min(), ends.max()
        if not (np.isfinite(ends).all() and values.any()):
            raise outdated(model, f"new rows may decide this {aggregate.function}()")
        taken = _counts(result.taken, changes)
        widths = np.full(len(values), changes.total * max(-low, high))
        if aggregate.function == "avg":
            widths = changes.total * (high - low) / np.maximum(taken.lows, 1)
        numbers = Bounded(values, lows - widths, highs + widths)
        results.append(result._replace(numbers=numbers, taken=taken))
    return grouping._replace(sizes=_counts(grouping.sizes, changes), aggregates=results)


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
        raise outdated(model, "new rows may make new groups")


def _largest_first(query: Query, upper: Select) -> bool:
    if not upper.order or not upper.order[0].name.startswith("DESC"):
        return False
    (first,) = upper.order[0].args
    first = query.outputs[int(first.name) - 1] if first.kind == "number" else first
    return (
        first.kind == "aggregate" and query.question.aggregates[int(first.name)].function != "avg"
    )


def require_same_keys(
    model: Model, groupings: list[Grouping], changes: Changes, tail: Tail
) -> None:
    """Refuse where a key has gained or lost a value. A missing day would read as an empty one."""
    for keys, groups, *_ in (grouping for grouping in groupings if grouping.keys):
        # A few short rows fill gaps on old pages, and are taken to be like those read.
        if tail.unseen > changes.removed + tail.read:
            raise outdated(model, "new rows that were not read may make new groups")
        sizes = groups.rows[groups.rows >= HALF_A_ROW]
        if changes.moved and changes.removed >= sizes.min(initial=np.inf):
            raise outdated(model, "groups may have gone with a partition")
        for key, grouper, classes in zip(keys, groups.groupers, groups.classes(), strict=True):
            known = {grouper.labels[number] for number in np.unique(classes).tolist()}
            if not {cell.labels[key] for cell in tail.cells} <= known:
                raise outdated(model, "new rows make new groups")
            if len(sizes) and any(model.domains[n].kind in TIMES for n in columns(grouper.expr)):
                earliest = groups.rows[classes == classes.min()].sum()
                if changes.removed >= earliest:
                    raise outdated(model, "its earliest times may have gone")


def _counts(counts: Bounded, changes: Changes) -> Bounded:
    values, lows, highs = counts
    return Bounded(values, np.maximum(lows - changes.removed, 0), highs + changes.added)
