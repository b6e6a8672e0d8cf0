"""The doubt in comparing two columns whose pairs of values a model knows only roughly.

Many rows may have equal or nearly equal values in both. A model spreads those over a bin, where no
filter on single columns would notice, but a comparison does. They still show as a ridge of rows
along the diagonal, no wider than a bin, and any row of that ridge may lie on either side.
"""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from pg_bayes.engine.factors import Values, add_up
from pg_bayes.engine.tree import Measure
from pg_bayes.model.inference import Shape
from pg_bayes.query.language.syntax import COMPARISONS, TRUE, Expr, column, columns, replace, walk
from pg_bayes.query.states.joint import ranks
from pg_bayes.query.states.model import Model

_MAX_STEPS = 4096  # with more, the bands are too narrow for the columns' own shapes to matter
_UNBOUNDED = 1e30  # and yet finite, as no rows times this are none
_MARGIN = 2.0  # a ridge that is spread over a bin shows only in part


def hidden_ties(model: Model, exprs: Sequence[Expr], width: int) -> float:
    """How many rows are in doubt for each that is expected, where some expressions relate columns.

    `exprs` are all that select or divide the rows, and the question has `width` columns. The ridge
    is measured on the whole table, so it bounds a comparison only if nothing can single it out.
    """
    compared = {node for expr in exprs for node in walk(expr) if _is_plain(node)}
    rest = (replace(expr, lambda node: TRUE if node in compared else None) for expr in exprs)
    if len(compared) != 1 or width != 2 or any(map(columns, rest)):
        return _UNBOUNDED
    (node,) = compared
    return _doubts(model, *sorted(columns(node)))[node.name in ("=", "<>")]


def _is_plain(node: Expr) -> bool:
    compares = node.kind == "operator" and node.name in COMPARISONS
    return compares and all(arg.kind == "column" for arg in node.args) and len(columns(node)) == 2


def _doubts(model: Model, left: str, right: str) -> tuple[float, float]:
    """The doubt in an order, and in an equality."""
    (owner, first), (other, second) = (model.owner(model.domains[n].number) for n in (left, right))
    if owner is not other:
        return _UNBOUNDED, _UNBOUNDED
    if owner.knows_each_row(frozenset((first, second))):
        return 0.0, 0.0
    return owner.remember(("ties", first, second), [], lambda: _measure(owner, first, second))


def _measure(model: Model, *numbers: int) -> tuple[float, float]:
    if not (places := ranks(model, *(column(model.network.names[n]) for n in numbers))):
        return _UNBOUNDED, _UNBOUNDED
    measures = [
        Measure({number: (own >= 0) * own.astype(np.float64) ** power})
        for number, own in zip(numbers, places, strict=True)
        for power in range(3)
    ]
    plan = model.inference.tree_plan(Shape.of({}, (), measures))
    _, rows, _, moments = plan.tally({}, (), measures)
    rows, variances, means = rows * moments[0] * moments[3], np.zeros(len(rows)), []
    for known, sums, squares in (moments[:3], moments[3:]):
        known = np.maximum(known, 1e-300)
        means.append(sums / known)
        variances += (squares / known - means[-1] ** 2).clip(0)
    gaps = means[0] - means[1]
    undecided = rows * (gaps * gaps <= 12 * variances)
    if not (spread := _total(undecided, variances)):
        return 0.0, 0.0
    width = max(sqrt(12 * spread / undecided.sum()), 1)
    near, wider = _bands(rows, gaps, width)
    share = _share_by_chance(rows, means, width)
    ridge = _MARGIN * max(near - share * wider - sqrt(near), 0) / max(1 - share, 0.1)
    below = _total(rows, (0.5 - gaps / width).clip(0, 1))
    # The model already has about half of the ridge on each side.
    return ridge / 2 / max(min(below, rows.sum() - below), 1), ridge / max(near / width, 1)


def _share_by_chance(rows: Values, means: list[Values], width: float) -> float:
    """What the narrow band would have of the wider one, if the columns were independent."""
    step = width / 8
    if (steps := int(max(own.max() for own in means) / step) + 2) > _MAX_STEPS:
        return 0.5
    left, right = (add_up(np.rint(own / step).astype(np.intp), rows, steps) for own in means)
    gaps = np.arange(1 - steps, steps, dtype=np.float64) * step
    near, wider = _bands(np.correlate(left, right, "full"), gaps, width)
    return near / max(wider, 1e-300)


def _bands(rows: Values, gaps: Values, width: float) -> tuple[float, float]:
    """The rows near the diagonal, and those twice as far. The further, the less each counts."""
    close = (np.abs(gaps) < 2 * width).nonzero()[0]
    rows, distances = rows.take(close), np.abs(gaps.take(close)) / width
    return _total(rows, (1 - distances).clip(0)), _total(rows, 1 - distances / 2)


def _total(rows: Values, values: Values) -> float:
    return float(np.einsum("i,i", rows, values))  # a dot product would wake the BLAS threads
