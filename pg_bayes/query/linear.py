"""COUNT, SUM and AVG: totals over parcels, and how far chance and bias may move them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Values
from pg_bayes.engine.tree import Measure
from pg_bayes.errors import Unanswerable
from pg_bayes.query.estimates import HALF_A_ROW, Bounded, Estimate
from pg_bayes.query.groups import Groups, without_dust
from pg_bayes.query.language.question import LINEAR, Aggregate
from pg_bayes.query.language.syntax import Expr, both, columns
from pg_bayes.query.parcels import Parcels
from pg_bayes.query.states import polynomials
from pg_bayes.query.states.joint import Joint
from pg_bayes.query.states.model import Model
from pg_bayes.query.states.polynomials import (
    ALWAYS,
    FLOAT4,
    FLOAT8,
    INT2,
    INT4,
    INT8,
    NUMERIC,
    NotPolynomial,
    Term,
    times,
)

Sum = list[tuple[float, Measure]]


@dataclass
class Expansion:
    """An aggregate's argument, as the measures whose means give its moments."""

    present: Sum | None  # None where it is never NULL
    value: Sum | None  # None for a count
    square: Sum | None
    doubt: Sum | None  # the rows in spans that its own conditions cut through
    type: int = INT8
    scale: int | None = 0
    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        sums = self.present, self.value, self.doubt
        self.measures = [m for terms in sums for _, m in terms or () if m.vectors]
        self.squares = [m for _, m in self.square or () if m.vectors]
        self.columns = frozenset(column for m in self.measures for column in m.vectors)


class Moments(NamedTuple):
    """For each parcel: the share of rows taken in, and the argument's mean and mean square."""

    present: Values | None
    value: Values | None
    square: Values | None  # None where all of a parcel's rows have the one value
    doubt: Values | None


EVERY_ROW = Expansion(None, None, None, None)


def expand(model: Model, aggregate: Aggregate) -> Expansion | None:
    """An aggregate's expansion, if the contraction alone can give it."""
    if aggregate.function not in LINEAR or aggregate.distinct:
        return None
    if not aggregate.argument and not aggregate.condition:
        return EVERY_ROW
    parts = aggregate.argument, aggregate.condition
    key = ("expansion", aggregate.function == "count", parts)
    return model.remember(key, parts, lambda: [_expand(model, aggregate)])[0]


def from_expansion(
    groups: Groups, parcels: Parcels, function: str, expansion: Expansion
) -> Estimate:
    """Estimate from parcels that have the means of an expansion's measures."""
    if expansion is EVERY_ROW:
        return Estimate(groups.sizes, None, INT8, 0)
    means = parcels.means

    def add(terms: Sum | None) -> Values | None:
        if terms is None:
            return None
        if len(terms) == 1 and terms[0][0] == 1 and terms[0][1].vectors:
            return means.get(terms[0][1])
        if any(measure.vectors and measure not in means for _, measure in terms):
            return None  # squares that were not asked for
        total = np.zeros(len(parcels.rows))
        for coefficient, measure in terms:
            total += coefficient * means[measure] if measure.vectors else coefficient
        return total

    sums = expansion.present, expansion.value, expansion.square, expansion.doubt
    return _estimate(groups, parcels, function, Moments(*map(add, sums)), expansion)


def from_values(groups: Groups, aggregate: Aggregate) -> Estimate:
    """Estimate from the argument's value on each combination of its columns."""
    argument = aggregate.argument
    if aggregate.function == "count" or not argument:
        known = argument and Expr("not", "", (Expr("is", "NULL", (argument,)),))
        parcels = groups.collect(both(aggregate.condition, known))
        return _estimate(groups, parcels, "count", Moments(None, None, None, None), EVERY_ROW)
    parcels, moments, expansion = evaluate(groups, aggregate)
    assert moments.value is not None
    special = ~np.isfinite(moments.value)
    expected = groups.total(parcels, parcels.rows * special)
    # One NaN or infinity decides a sum, so it counts only where a row is likely to have it.
    unlikely = (expected > 0) & (expected < HALF_A_ROW)
    if unlikely.any():
        ignored = special & unlikely.take(groups.of(parcels))
        moments = Moments(*(None if m is None else np.where(ignored, 0, m) for m in moments))
    found = _estimate(groups, parcels, aggregate.function, moments, expansion)
    values, lows, highs = found.numbers
    if not np.isfinite(values[expected == 0]).all():
        raise Unanswerable("this sum is too large for a float")
    if not (doubtful := (expected > 0) & (parcels.chances is not None)).any():
        return found
    ends = np.where(doubtful, -np.inf, lows), np.where(doubtful, np.inf, highs)
    return found._replace(numbers=Bounded(values, *ends))


def evaluate(groups: Groups, aggregate: Aggregate) -> tuple[Parcels, Moments, Expansion]:
    """Tally the rows by the value of an aggregate's numeric argument."""
    if not aggregate.argument or not columns(aggregate.argument):
        raise Unanswerable(f"models do not cover this {aggregate.function}() of a constant")
    joint = Joint(groups.model, aggregate.argument)
    parcels = groups.collect(aggregate.condition, joint.keys, argument=joint.expr)
    (values, known, kind, scale), deviations = joint.figures(parcels.codes)
    polynomials.require_number(kind)
    square = None if deviations is None else values * values + deviations * deviations
    exact = kind not in (FLOAT4, FLOAT8)
    expansion = Expansion(None, None, None, None, kind, scale if exact else None, -np.inf, np.inf)
    return parcels, Moments(known, values, square, None), expansion


def _estimate(
    groups: Groups, parcels: Parcels, function: str, moments: Moments, number: Expansion
) -> Estimate:
    present, value, square, doubt = moments
    if parcels is groups.parcels and present is None and doubt is None:
        taken = groups.sizes
    else:
        taken = groups.counted(parcels, present, doubt)
    if function == "count" or value is None:
        return Estimate(taken, None, INT8, 0)
    weighted = parcels.rows * value
    sums = groups.total(parcels, weighted)
    slack = groups.slack(parcels, doubt)
    certain = parcels.exact or (parcels.chances is None and square is None and slack is None)
    if certain and groups.bounded and number.scale is not None:
        _check_precision(groups, parcels, weighted, sums, number)
        sums = sums.round(min(number.scale, 15))
    rows = np.maximum(taken.values, 1e-300)
    totals = sums if function == "sum" else sums / rows
    if function == "avg" and parcels.exact and number.scale and number.scale <= 6:
        unit = 10**number.scale  # a quotient of whole numbers is rounded only once
        totals = np.rint(sums * unit) / (rows * unit)
    widths = None
    if groups.bounded and not certain:
        square = value * value if square is None else square
        scale = groups.total(parcels, parcels.rows * square)
        if function == "avg":  # a ratio moves only by its rows' distances from it
            means = totals.take(groups.of(parcels))
            shared = means if present is None else means * present
            square, value = square - 2 * means * value + means * shared, value - shared
        known = value * value if parcels.chances is None else value * value * parcels.chances
        noise = without_dust(groups.total(parcels, parcels.rows * (square - known)), scale)
        if slack is not None:
            reach = 2 * np.sqrt(np.maximum(groups.total(parcels, parcels.rows * square), 0) / rows)
            slack = slack * reach
            # Where most rows are in doubt, the others say little about them.
            slack[slack > reach * rows / 4] = np.inf
        widths = groups.widths(parcels, function, noise, taken.values, slack)
        widths = widths / rows if function == "avg" and widths is not None else widths
    if function == "avg":
        kind = FLOAT8 if number.type in (FLOAT4, FLOAT8) else NUMERIC
        return Estimate(Bounded.around(totals, widths, number.low, number.high), taken, kind)
    kind = {INT2: INT8, INT4: INT8, INT8: NUMERIC}.get(number.type, number.type)
    most = groups.model.most_rows
    least, greatest = min(number.low, 0) * most, max(number.high, 0) * most
    return Estimate(Bounded.around(totals, widths, least, greatest), taken, kind, number.scale)


def _check_precision(
    groups: Groups, parcels: Parcels, weighted: Values, sums: Values, number: Expansion
) -> None:
    """Refuse an exact type's sum where floats would get digits of it wrong."""
    limit = 2.0 ** (46 if number.scale else 50) / 10 ** min(number.scale or 0, 100)
    if max(-number.low, number.high) * groups.model.most_rows < limit:
        return
    gross = groups.total(parcels, np.abs(weighted))
    doubtful = gross >= limit
    if number.type == NUMERIC and number.scale:
        doubtful &= np.abs(sums) < 1e-4 * gross
    if (doubtful & np.isfinite(gross)).any():
        raise Unanswerable("this sum needs more digits than a model keeps")


def _expand(model: Model, aggregate: Aggregate) -> Expansion | None:
    argument, condition = aggregate.argument, aggregate.condition
    try:
        chosen = polynomials.indicator(model, condition) if condition else ALWAYS
        if aggregate.function == "count" or not argument:
            present = times(chosen, polynomials.not_null(model, argument) if argument else ALWAYS)
            return Expansion(_measures(present), None, None, _doubts(present))
        number = polynomials.polynomial(model, argument)
        present, value = times(chosen, number.present), times(chosen, number.value)
        return Expansion(
            None if present is ALWAYS else _measures(present),
            _measures(value),
            _measures(times(value, value)),
            _doubts(present + value),
            *number[2:],
        )
    except NotPolynomial:
        return None


def _measures(terms: list[Term]) -> Sum:
    return [(term.coefficient, term.measure()) for term in terms]


def _doubts(terms: list[Term]) -> Sum | None:
    cut: dict[int, Values] = {}
    for term in terms:
        for column, shares in term.shares.items():
            if (partial := (shares > 0) & (shares < 1)).any():
                cut[column] = np.maximum(cut.get(column, 0.0), partial)
    return [(1.0, Measure({column: vector})) for column, vector in cut.items()] or None
