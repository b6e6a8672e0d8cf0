"""Expressions over one column: what they are on each of its states.

The server evaluates them on the stored values. A span is no single value, so an expression is
known there only where it cannot change between the span's ends.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.relation import Allowed
from pg_bayes.model.column import NUMBERS, TIMES
from pg_bayes.query.domain import Domain
from pg_bayes.query.model import TRUE, Classes, Figures, Model
from pg_bayes.query.ranges import ranges
from pg_bayes.query.syntax import Expr, columns
from pg_bayes.store.database import array

# The most of a table's rows that may lie in spans which a grouping cuts through.
MAX_CUT_SHARE = 0.05
MAX_PROBES = 8192

_EQUALITIES = (("operator", "="), ("operator", "<>"))
_ORDERED_TYPES = (
    *("DATE", "TIMESTAMP", "INT", "BIGINT", "SMALLINT", "DECIMAL", "DOUBLE PRECISION", "REAL"),
)
_STEPS = {"floor": 0, "ceil": 0, "ceiling": 0, "round": 0, "trunc": 0, "date": 0}
_STEPS |= {"to_timestamp": 0, "width_bucket": 0, "date_trunc": 1, "date_bin": 1, "timezone": 1}
# A field of a time changes no more often than the time, cut down to this unit.
_UNITS = {
    **dict.fromkeys(("dow", "isodow", "doy", "day", "isoyear"), "day"),
    **{unit: unit for unit in ("minute", "hour", "week", "month", "quarter", "year", "decade")},
}


class Grouping(NamedTuple):
    """The classes of a column's states, and the spans that belong to more than one."""

    classes: Classes
    cut: NDArray[np.bool_] | None
    domain: Domain  # in which such a span has the value at its middle


def selection(model: Model, domain: Domain, condition: Expr) -> Allowed:
    """The states on which a condition is true."""
    if found := ranges(model, domain, condition):
        return found.allowed(domain)
    return model.remember(
        ("selection", condition), [condition], lambda: _evaluate(model, domain, condition)
    )


def grouping(model: Model, domain: Domain, expr: Expr) -> Grouping:
    """Which states an expression tells apart."""

    def compute() -> Grouping:
        cut = _cut_spans(model, domain, expr, "a grouping")
        seen = domain if cut is None else domain.at_middles(cut.nonzero()[0].tolist())
        numbers, examples, labels = model.classes(expr, [(seen, seen.lows)])
        return Grouping(Classes(numbers[seen.places], seen.states[examples], labels), cut, seen)

    return model.remember(("grouping", expr), [expr], compute)


def figures(model: Model, domain: Domain, expr: Expr) -> tuple[Figures, NDArray[np.float64] | None]:
    """A number's mean on each state, and for spans how it strays from that: a signed deviation."""

    def compute() -> tuple[Figures, NDArray[np.float64] | None]:
        low = model.figures(expr, [(domain, domain.lows)])
        low = low._replace(values=low.values[domain.places], known=low.known[domain.places])
        spans = domain.column.spans
        if not spans:
            return low, None
        if domain.kind not in NUMBERS or not _is_itself(expr):
            if _cut_spans(model, domain, expr, "this aggregate") is not None:
                domain.require_whole("this aggregate")
            return low, None
        deviations = np.zeros(domain.size)
        deviations[spans.states] = np.sqrt(spans.variances)
        low.values[spans.states] = spans.means
        return low, deviations

    return model.remember(("figures", expr), [expr], compute)


def _evaluate(model: Model, domain: Domain, condition: Expr) -> Allowed:
    cut = _cut_spans(model, domain, condition, "this filter")
    true = model.truths(condition, [(domain, domain.lows)]) == TRUE
    shares = true[domain.places].astype(np.float64)
    if cut is not None:
        states = cut.nonzero()[0].tolist()
        count = max(2, min(64, MAX_PROBES // len(states)))
        probes = array(text for state in states for text in domain.probes(state, count))
        true = model.truths(condition, [(domain, probes)]) == TRUE
        # Never 0 or 1, since the values between the probes stay in doubt.
        shares[states] = true.reshape(-1, count).mean(axis=1).clip(1e-6, 1 - 1e-6)
    return Allowed.of(shares)


def _cut_spans(model: Model, domain: Domain, expr: Expr, purpose: str) -> NDArray[np.bool_] | None:
    """The spans within which an expression may change, if there are any and they hold few rows."""
    if not (spans := domain.column.spans):
        return None
    cut = np.zeros(domain.size, np.bool_)
    cut[spans.states] = _may_change(model, domain, expr)[domain.places][spans.states]
    cut &= domain.places < len(domain.states) - 1
    if not cut.any():
        return None
    rows = model.inference.tally({domain.number: Allowed.of(cut)}).rows.sum()
    many = rows > MAX_CUT_SHARE * model.network.rows and cut.sum() > 2
    if not domain.ordered or expr.kind == "column" or many:
        domain.require_whole(purpose)
    return cut


def _may_change(model: Model, domain: Domain, expr: Expr) -> NDArray[np.bool_]:
    changes = np.zeros(len(domain.states), np.bool_)
    if expr.kind == "column":
        return ~changes
    if not columns(expr) or ((expr.kind, expr.name) == ("is", "NULL") and _is_itself(expr.args[0])):
        return changes
    if domain.ordered and _is_monotone(expr, domain):
        return model.differs(expr, domain)
    if (expr.kind == "in" or expr[:2] in _EQUALITIES) and len(expr.args) <= 16:
        subject, *constants = expr.args
        if domain.ordered and _is_monotone(subject, domain) and not any(map(columns, constants)):
            for test in (Expr("operator", o, (subject, c)) for c in constants for o in ("<", "<=")):
                changes |= model.differs(test, domain)
            return changes
    if unit := _UNITS.get(_field(expr)):
        coarse = Expr("call", "date_trunc", (Expr("string", unit), expr.args[1]))
        return _may_change(model, domain, coarse)
    for arg in expr.args:
        changes |= _may_change(model, domain, arg)
    return changes


def _is_monotone(expr: Expr, domain: Domain) -> bool:
    """Whether an expression never turns back as its column grows."""
    if expr.kind == "column":
        return True
    moving = [position for position, arg in enumerate(expr.args) if columns(arg)]
    if len(moving) != 1:
        return False
    (position,) = moving
    match expr.kind:
        case "operator":
            steady = expr.name in ("+", "-", "*", "<", "<=", ">", ">=") or (
                expr.name == "/" and position == 0
            )
        case "cast":
            steady = expr.name.startswith(_ORDERED_TYPES) and expr.name != "INTERVAL"
        case "call" | "extract" if _field(expr):
            steady = _field(expr) == "epoch" and domain.kind in TIMES
        case "call":
            steady = _STEPS.get(expr.name) == position
        case _:
            steady = expr.kind == "negative" or ("AT TIME ZONE" in expr.name and position == 0)
    return steady and _is_monotone(expr.args[position], domain)


def _field(expr: Expr) -> str:
    """The field that an expression takes from a time, if that is what it does."""
    extracts = expr.kind == "extract" or (expr.kind, expr.name) == ("call", "date_part")
    return expr.args[0].name.lower() if extracts and expr.args[0].kind == "string" else ""


def _is_itself(expr: Expr) -> bool:
    """Whether an expression has its column's value wherever that is not NULL."""
    widens = expr.kind == "cast" and expr.name in ("DOUBLE PRECISION", "DECIMAL")
    if widens or (expr.kind, expr.name) == ("call", "coalesce"):
        return _is_itself(expr.args[0])
    return expr.kind == "column"
