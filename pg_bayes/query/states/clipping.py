"""A model as one statement sees it: with spans cut down to the range that its filter keeps.

Otherwise a span that the filter cuts through would bring its whole stretch of values along, into
groups and extremes that the filter rules out.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pg_bayes.model.column import NUMBERS
from pg_bayes.query.language.question import Question
from pg_bayes.query.language.syntax import both, columns
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.filters import conjuncts
from pg_bayes.query.states.model import Model
from pg_bayes.query.states.ranges import comparison


def clipped(model: Model, question: Question) -> Model:
    """The model to ask. It is the same one unless the filter bounds a column that has spans."""
    if not question.where or not any(
        model.domains[n].column.spans for n in columns(question.where)
    ):
        return model
    ends: dict[str, tuple[Any, Any]] = {}
    others = []
    for part in conjuncts(question.where):
        if not (found := comparison(model, part)) or not found[0].column.spans:
            others.append(part)
            continue
        domain, operator, key = found
        low, high = ends.get(domain.name, (None, None))
        if operator in (">", ">=", "="):
            above = domain.nearest(key, 1, operator == ">")
            low = above if low is None else max(low, above)
        if operator in ("<", "<=", "="):
            below = domain.nearest(key, -1, operator == "<")
            high = below if high is None else min(high, below)
        ends[domain.name] = low, high
    used = question._replace(where=both(*others)).columns() if ends else set()
    bounded = tuple((name, *ends[name]) for name in sorted(used & ends.keys()))
    if not bounded:
        return model
    return model.variant(bounded, lambda: [_clip(model.domains[n], *pair) for n, *pair in bounded])


def _clip(domain: Domain, low: Any, high: Any) -> Domain:
    column, spans = domain.column, domain.column.spans
    assert spans
    start = 0 if low is None else domain.locate(low)[0]
    stop = domain.null if high is None else domain.locate(high)[1]
    if start >= stop:
        return domain
    values, highs = list(column.values), list(spans.highs)
    distinct, means, variances = spans.distinct.copy(), spans.means.copy(), spans.variances.copy()
    shares = np.ones(domain.size)
    for state in {int(start), int(np.ceil(stop)) - 1}:
        shares[state] = min(stop, state + 1) - max(start, state)
        if shares[state] == 1:
            continue
        span = int(spans.states.searchsorted(state))
        if start > state:
            values[state] = domain.text(low)
        if stop < state + 1:
            highs[span] = domain.text(high)
        distinct[span] = max(distinct[span] * shares[state], 1)
        if domain.kind in NUMBERS:
            first, last = float(values[state]), float(highs[span])
            means[span], variances[span] = (first + last) / 2, (last - first) ** 2 / 12
    spans = replace(spans, highs=highs, distinct=distinct, means=means, variances=variances)
    window = range(int(start), int(np.ceil(stop)))
    column = replace(column, values=values, spans=spans)
    return Domain(domain.number, column, domain.attribute, window, shares)
