"""COUNT, SUM and AVG: totals over parcels, which the evidence bounds where they are not exact."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pg_bayes.engine.factors import Values
from pg_bayes.errors import Unanswerable
from pg_bayes.query.bounds.evidence import Evidence, gather
from pg_bayes.query.bounds.intervals import share
from pg_bayes.query.bounds.totals import Totals
from pg_bayes.query.estimates import Bounded, Demand, Estimate
from pg_bayes.query.groups import Groups
from pg_bayes.query.language.question import LINEAR, Aggregate
from pg_bayes.query.language.syntax import Expr, both, columns
from pg_bayes.query.parcels import Parcels
from pg_bayes.query.states import polynomials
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
)

_ROUNDING = 1e-9  # of a span's stored mean


@dataclass
class Expansion:
    """An aggregate's argument, as sums of products whose means a contraction gives."""

    present: list[Term]  # one where it is not NULL
    value: list[Term] | None = None  # None for a count
    type: int = INT8
    scale: int | None = 0
    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        self.terms = [self.present] if self.value is None else [self.present, self.value]
        self.sums = [[(term.coefficient, term.measure()) for term in own] for own in self.terms]
        self.measures = [measure for own in self.sums for _, measure in own if measure.vectors]
        self.columns = frozenset(column for m in self.measures for column in m.vectors)
        every = [term for own in self.terms for term in own]
        self.cut = not all(share(vector).exact for t in every for vector in t.shares.values())
        self.spanned = [number for t in every for number in t.numbers.values() if number.spread]


class Asked(NamedTuple):
    """The groups, and what is wanted of an answer with so many `columns` of aggregates."""

    groups: Groups
    demand: Demand
    columns: int
    latest: dict[Hashable, Any]  # what the last aggregate worked out, which the next may share

    def totals(self, evidence: Evidence, rows: Values) -> Totals:
        return Totals(evidence, rows, self.groups.model.most_rows, self.demand, self.columns)


EVERY_ROW = Expansion(ALWAYS)


def expand(model: Model, aggregate: Aggregate) -> Expansion | None:
    """An aggregate's expansion, if the contraction alone can give it."""
    if aggregate.function not in LINEAR or aggregate.distinct:
        return None
    if not (argument := aggregate.argument):
        return EVERY_ROW
    key = "expansion", aggregate.function == "count", argument
    return model.remember(key, [argument], lambda: [_expand(model, aggregate, argument)])[0]


def from_expansion(
    asked: Asked, parcels: Parcels, aggregate: Aggregate, number: Expansion
) -> Estimate:
    """Estimate from parcels that have the means of an expansion's measures."""
    groups, function = asked.groups, aggregate.function
    if number.present is not ALWAYS:
        rows = groups.total(parcels, parcels.rows * parcels.mean(number.sums[0]))
    else:
        rows = groups.rows if parcels is groups.parcels else groups.total(parcels, parcels.rows)
    taken, totals = Bounded.exactly(rows), None
    certain = parcels.certain and not number.cut and not number.spanned
    marginal = not certain and _is_marginal(groups, parcels, aggregate, number)
    if not (certain or marginal or asked.demand is Demand.ESTIMATE):
        totals = asked.totals(gather(groups, aggregate.condition, parcels, number.terms), rows)
        taken = totals.taken
    if number.value is None:
        return Estimate(taken, None, INT8, 0)
    weighted = parcels.rows * parcels.mean(number.sums[1])
    found = summed(asked, parcels, weighted, function, number, taken, totals)
    if not marginal or not number.spanned:
        return found
    values = found.numbers.values
    widths = _ROUNDING * max(-number.low, number.high) * (rows if function == "sum" else rows > 0)
    return found._replace(numbers=Bounded(values, values - widths, values + widths))


def counted(asked: Asked, aggregate: Aggregate) -> Estimate:
    """A count of any argument, as that of the rows where it is not NULL."""
    condition = both(aggregate.condition, aggregate.argument and is_known(aggregate.argument))
    parcels = asked.groups.collect(condition) if condition else asked.groups.parcels
    return from_expansion(asked, parcels, Aggregate("count", None, condition), EVERY_ROW)


def summed(
    asked: Asked,
    parcels: Parcels,
    weighted: Values,
    function: str,
    number: Expansion,
    taken: Bounded,
    totals: Totals | None,
) -> Estimate:
    """A sum or an average, from the network's sum in each parcel."""
    groups = asked.groups
    values = sums = groups.total(parcels, weighted)
    if not totals and not number.spanned and number.scale is not None and parcels.certain:
        sums = sums.round(min(number.scale, 15))
    if function == "avg":
        rows = np.maximum(totals.expected if totals else taken.values, 1e-300)
        # A quotient of whole numbers is rounded only once.
        unit = 10**number.scale if sums is not values and number.scale and number.scale <= 6 else 0
        sums = np.rint(sums * unit) / (rows * unit) if unit else sums / rows
    numbers = Bounded.exactly(sums)
    if totals:
        bound = totals.means if function == "avg" else totals.sums
        numbers = bound(sums, (number.low, number.high))
    claims = numbers.exact or (numbers.lows == numbers.highs)[taken.highs > 0].any()
    if claims and number.scale is not None and asked.demand is not Demand.ESTIMATE:
        _check_precision(groups, parcels, weighted, values, number)
    if function == "avg":
        return Estimate(numbers, taken, FLOAT8 if number.type in (FLOAT4, FLOAT8) else NUMERIC)
    kind = {INT2: INT8, INT4: INT8, INT8: NUMERIC}.get(number.type, number.type)
    return Estimate(numbers, taken, kind, number.scale)


def is_known(argument: Expr) -> Expr:
    return Expr("not", "", (Expr("is", "NULL", (argument,)),))


def _is_marginal(groups: Groups, parcels: Parcels, aggregate: Aggregate, number: Expansion) -> bool:
    """Whether each term is a total over whole states of one column, which every network knows."""
    model = groups.model
    if model.members or parcels.cut or number.cut or not all(n.linear for n in number.spanned):
        return False
    parts = groups.where, aggregate.condition, *(grouper.expr for grouper in groups.groupers)
    asked = {model.domains[name].number for part in parts if part for name in columns(part)}
    return len(asked) <= 1 and all(len(asked.union(m.vectors)) == 1 for m in number.measures)


def _check_precision(
    groups: Groups, parcels: Parcels, weighted: Values, sums: Values, number: Expansion
) -> None:
    """Refuse an exact type's sum where floats would get digits of it wrong."""
    limit = 2.0 ** (46 if number.scale else 50) / 10 ** min(number.scale or 0, 100)
    if number.spanned or max(-number.low, number.high) * groups.model.most_rows < limit:
        return
    gross = groups.total(parcels, np.abs(weighted))
    doubtful = gross >= limit
    if number.type == NUMERIC and number.scale:
        doubtful &= np.abs(sums) < 1e-4 * gross
    if (doubtful & np.isfinite(gross)).any():
        raise Unanswerable("this sum needs more digits than a model keeps")


def _expand(model: Model, aggregate: Aggregate, argument: Expr) -> Expansion | None:
    try:
        if aggregate.function == "count":
            return Expansion(polynomials.not_null(model, argument))
        number = polynomials.polynomial(model, argument)
        return Expansion(number.present, number.value, *number[2:])
    except NotPolynomial:
        return None
