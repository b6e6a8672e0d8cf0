"""Arithmetic over several columns as sums of products, whose means a contraction gives directly."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Values
from pg_bayes.engine.tree import Measure
from pg_bayes.errors import Unanswerable
from pg_bayes.model.column import NUMBERS
from pg_bayes.query.language.syntax import NULL, Expr, columns
from pg_bayes.query.states import single
from pg_bayes.query.states.filters import alternatives
from pg_bayes.query.states.model import Figures, Model
from pg_bayes.query.states.single import Spread

INT2, INT4, INT8, NUMERIC, FLOAT4, FLOAT8 = 21, 23, 20, 1700, 700, 701
NUMBER_TYPES = (INT2, INT4, INT8, NUMERIC, FLOAT4, FLOAT8)  # each is converted to any later one
MAX_TERMS = 48

_MAX_CANCELLING = 2**16
_DATE, _UNTYPED = 1082, 25  # a literal with no type is text by itself
_LIMITS = {INT2: 2.0**15, INT4: 2.0**31, INT8: 2.0**63, NUMERIC: 1e150, FLOAT8: 1e150}


class NotPolynomial(Exception):
    """The expression has to be evaluated for each combination of its columns' values."""


class Number(NamedTuple):
    """A number's mean on each state of a column, and how it varies within any spans."""

    means: Values
    spread: Spread | None = None
    linear: bool = True  # in the column, so that a span's mean is true of its rows as a whole


class Term(NamedTuple):
    """A product, over columns, of a share of each state's rows and of a number."""

    coefficient: float
    shares: dict[int, Values]
    numbers: dict[int, Number]

    def measure(self) -> Measure:
        vectors = dict(self.shares)
        for column, (means, *_) in self.numbers.items():
            vectors[column] = vectors[column] * means if column in vectors else means
        return Measure(vectors)


ALWAYS = [Term(1.0, {}, {})]


class Polynomial(NamedTuple):
    """A number on each row. `value` is zero wherever `present` is, which is where it is NULL."""

    value: list[Term]
    present: list[Term]
    type: int
    scale: int | None  # decimals, where the type is exact and they are known
    low: float
    high: float


def polynomial(model: Model, expr: Expr) -> Polynomial:
    """Expand a numeric expression."""
    names = columns(expr)
    if len(names) <= 1:
        domain = model.domains[next(iter(names))] if names else None
        if domain is None:
            return _leaf(model.remember(("figures", expr), [expr], lambda: model.figures(expr, [])))
        if not domain.column.spans or not _is_arithmetic(expr):
            return _leaf(*single.figures(model, domain, expr), domain.number)
    if not _is_arithmetic(expr):
        raise NotPolynomial
    if expr.kind == "case":
        return _case(model, expr)
    if any(model.domains[name].kind not in NUMBERS for name in names):
        types = [model.type_of(arg) for arg in expr.args]
        if types == [_DATE, _DATE] and len(names) > 1:
            return _operate(expr.name, *(_days(model, arg) for arg in expr.args))
        if not set(types) <= {*NUMBER_TYPES, _UNTYPED}:
            raise NotPolynomial
    first, *others = (polynomial(model, arg) for arg in expr.args)
    if expr.kind == "negative":
        return _negative(first)
    if expr.kind == "cast":
        wider = FLOAT8 if expr.name == "DOUBLE PRECISION" else NUMERIC
        return first._replace(type=wider, scale=first.scale if wider == NUMERIC else None)
    return _operate(expr.name, first, others[0])


def indicator(model: Model, condition: Expr, wanted: bool = True) -> list[Term]:
    """One on the rows where a condition is true (or where it is not), and zero elsewhere."""
    terms = []
    for allowed, joint in alternatives(model, condition, wanted):
        if joint:
            raise NotPolynomial
        model.budget.hold(8 * sum(map(model.size, allowed)))
        shares = {n: part.weights(model.size(n)) for n, part in allowed.items()}
        terms.append(Term(1.0, shares, {}))
    return terms


def not_null(model: Model, expr: Expr) -> list[Term]:
    """One on the rows where an expression of any type is not NULL."""
    if len(columns(expr)) <= 1:
        return indicator(model, Expr("not", "", (Expr("is", "NULL", (expr,)),)))
    if expr.kind == "case":
        return [t for taken, arm in _arms(model, expr) for t in times(taken, not_null(model, arm))]
    raise NotPolynomial


def times(left: list[Term], right: list[Term]) -> list[Term]:
    """The product of two sums."""
    if left is ALWAYS or right is ALWAYS:
        return right if left is ALWAYS else left
    if len(left) * len(right) > MAX_TERMS:
        raise NotPolynomial
    return [_multiply(first, second) for first in left for second in right]


def require_number(type_oid: int) -> None:
    if type_oid not in NUMBER_TYPES:
        raise Unanswerable("models add up only integers, numerics and floats")


def _is_arithmetic(expr: Expr) -> bool:
    return (
        expr.kind in ("case", "negative")
        or (expr.kind == "operator" and expr.name in ("+", "-", "*", "/"))
        or (expr.kind == "cast" and expr.name in ("DOUBLE PRECISION", "DECIMAL"))
    )


def _days(model: Model, date: Expr) -> Polynomial:
    """A date as a number, for subtracting it from another."""
    if len(names := columns(date)) != 1:
        raise NotPolynomial
    domain = model.domains[names.pop()]
    domain.require_whole("a difference of dates")
    days = Expr("operator", "-", (date, Expr("string", "2000-01-01")))
    return _leaf(*single.figures(model, domain, days), domain.number)


def _leaf(found: Figures, spread: Spread | None = None, column: int | None = None) -> Polynomial:
    if found.type not in NUMBER_TYPES or not (np.abs(found.values) < _LIMITS[FLOAT8]).all():
        raise NotPolynomial
    scale = None if found.type in (FLOAT4, FLOAT8) else found.scale
    known = found.values[found.known > 0]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    if spread and len(known):
        there = found.known > 0
        low, high = float(spread.lows[there].min()), float(spread.highs[there].max())
    if column is None:
        value = [Term(low, {}, {})] if low else []
        return Polynomial(value, ALWAYS if len(known) else [], found.type, scale, low, high)
    present = ALWAYS if found.known.all() else [Term(1.0, {column: found.known}, {})]
    value = [Term(1.0, {}, {column: Number(found.values, spread)})]
    return Polynomial(value, present, found.type, scale, low, high)


def _negative(number: Polynomial) -> Polynomial:
    value = [term._replace(coefficient=-term.coefficient) for term in number.value]
    return _checked(number._replace(value=value, low=-number.high, high=-number.low))


def _operate(operator: str, left: Polynomial, right: Polynomial) -> Polynomial:
    kind = max(left.type, right.type, key=NUMBER_TYPES.index)
    if kind == FLOAT4 and left.type != right.type:
        kind = FLOAT8
    if operator == "-":
        right = _negative(right)
    elif operator == "/":
        right = _reciprocal(right, kind)
    exact = left.scale is not None and right.scale is not None
    scales = left.scale or 0, right.scale or 0
    if operator in "+-":
        value = times(left.value, right.present) + times(right.value, left.present)
        scale, ends = max(scales), [left.low + right.low, left.high + right.high]
        # Floats lose the digits of a difference that is small beside its parts.
        gross = max(max(-side.low, side.high) for side in (left, right))
        digits = gross * 10.0 ** min(scale, 15) if kind in (INT8, NUMERIC) and exact else 0
        opposed = min(left.low, right.low) < 0 < max(left.high, right.high)
        if opposed and (gross > _MAX_CANCELLING * max(map(abs, ends)) or digits >= 2**53):
            raise NotPolynomial
    else:
        value, scale = times(left.value, right.value), sum(scales)
        ends = [a * b for a in (left.low, left.high) for b in (right.low, right.high)]
    present = times(left.present, right.present)
    return _checked(
        Polynomial(value, present, kind, scale if exact else None, min(ends), max(ends))
    )


def _reciprocal(number: Polynomial, kind: int) -> Polynomial:
    """One over a constant, or over a single column whose values are all known and not zero."""
    if kind in (INT2, INT4, INT8) or len(number.value) != 1 or number.value[0].shares:
        raise NotPolynomial
    ((coefficient, _, numbers),) = number.value
    inverses: dict[int, Number] = {}
    largest = abs(1 / coefficient)
    for column, (means, spread, _) in numbers.items():
        known = number.present[0].shares.get(column, 1.0) if len(number.present) == 1 else None
        if spread or known is None or ((means == 0) * known).any():
            raise NotPolynomial
        inverse = np.divide(1, means, out=np.zeros_like(means), where=means != 0)
        inverses[column] = Number(inverse)
        largest *= float(np.abs(inverse).max(initial=0))
    value = [Term(1 / coefficient, {}, inverses)]
    return number._replace(value=value, scale=None, low=-largest * (number.low < 0), high=largest)


def _case(model: Model, expr: Expr) -> Polynomial:
    value: list[Term] = []
    present: list[Term] = []
    arms = []
    for taken, result in _arms(model, expr):
        arms.append(arm := polynomial(model, result))
        value += times(taken, arm.value)
        present += times(taken, arm.present)
    if not arms:
        raise NotPolynomial
    always = NULL not in expr.args and all(arm.present is ALWAYS for arm in arms)
    scales = [arm.scale for arm in arms if arm.scale is not None]
    return _checked(
        Polynomial(
            value,
            ALWAYS if always else present,
            max((arm.type for arm in arms), key=NUMBER_TYPES.index),
            max(scales) if len(scales) == len(arms) else None,
            min(arm.low for arm in arms),
            max(arm.high for arm in arms),
        )
    )


def _arms(model: Model, expr: Expr) -> Iterator[tuple[list[Term], Expr]]:
    """Each result of a CASE other than NULL, with the indicator of the rows that get it."""
    remaining = ALWAYS
    for test, result in zip(expr.args[:-1:2], expr.args[1::2], strict=True):
        if result != NULL:
            yield times(remaining, indicator(model, test)), result
        remaining = times(remaining, indicator(model, test, wanted=False))
    if expr.args[-1] != NULL:
        yield remaining, expr.args[-1]


def _checked(number: Polynomial) -> Polynomial:
    # What may overflow or round to `real` is left to PostgreSQL's own arithmetic.
    limit = _LIMITS.get(number.type, 0)
    if max(-number.low, number.high) >= limit or len(number.value) > MAX_TERMS:
        raise NotPolynomial
    return number


def _multiply(first: Term, second: Term) -> Term:
    shares, numbers = first.shares | second.shares, first.numbers | second.numbers
    for column in first.shares.keys() & second.shares.keys():
        shares[column] = np.minimum(first.shares[column], second.shares[column])
    for column in first.numbers.keys() & second.numbers.keys():
        numbers[column] = _product(first.numbers[column], second.numbers[column])
    return Term(first.coefficient * second.coefficient, shares, numbers)


def _product(first: Number, second: Number) -> Number:
    if not (first.spread or second.spread):
        return Number(first.means * second.means)
    a, b = (n.spread or Spread(np.zeros_like(n.means), n.means, n.means) for n in (first, second))
    corners = [one * other for one in a[1:] for other in b[1:]]
    return Number(
        first.means * second.means + a.deviations * b.deviations,
        Spread(
            first.means * b.deviations + second.means * a.deviations,
            np.minimum.reduce(corners),
            np.maximum.reduce(corners),
        ),
        first.linear and second.linear and not (first.spread and second.spread),
    )
