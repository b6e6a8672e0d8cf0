"""Expressions over one column: what they are on each of its states.

The server evaluates them on the stored values. A span is no single value, so an expression is
known there only where it cannot change between the span's ends.
"""

import re
from collections import Counter
from functools import reduce
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.engine.relation import Allowed
from pg_bayes.model.column import NUMBERS, TIMES
from pg_bayes.query.language.syntax import Expr, columns
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.model import TRUE, Classes, Figures, Model
from pg_bayes.query.states.ranges import ranges
from pg_bayes.store.database import array

MAX_PROBES = 8000
MAX_LAYERS = 4  # groups that one span may be shared among
_TRACE = 1e-6  # the share of what no probe met, which may yet be there

_ORDERS = ("<", "<=", ">", ">=")
_EQUALITIES = (("operator", "="), ("operator", "<>"))
_ORDERED_TYPES = (
    *("DATE", "TIMESTAMP", "INT", "BIGINT", "SMALLINT", "DECIMAL", "DOUBLE PRECISION", "REAL"),
)
_STEPS = {"floor": 0, "ceil": 0, "ceiling": 0, "round": 0, "trunc": 0, "date": 0}
_STEPS |= {"coalesce": 0, "greatest": 0, "least": 0}
_STEPS |= {"to_timestamp": 0, "width_bucket": 0, "date_trunc": 1, "date_bin": 1, "timezone": 1}
# A field of a time changes no more often than the time, cut down to this unit.
_UNITS = {
    **dict.fromkeys(("dow", "isodow", "doy", "day", "isoyear"), "day"),
    **{unit: unit for unit in ("minute", "hour", "week", "month", "quarter", "year", "decade")},
}
_FORMATS = {
    "month": re.compile(r"(FM|Y|MM|Month|Mon|Q|\W)*+", re.IGNORECASE),
    "day": re.compile(r"(FM|IY|IW|ID|Y|MM|Month|Mon|Q|Day|Dy|D|W|\W)*+", re.IGNORECASE),
}


class Grouping(NamedTuple):
    """The classes of a column's states. A span may be shared among several.

    Each layer gives every state a class, and the share of its rows that fall there.
    """

    classes: Classes
    layers: list[tuple[Codes, Values]]  # none where every state has just one class
    domain: Domain  # whose texts the classes' examples index
    complete: bool = True  # if not, a span may hide a class that no probe met


class Spread(NamedTuple):
    """How a number varies within each state."""

    deviations: Values  # signed, so that a product's mean can be told
    lows: Values
    highs: Values


def selection(model: Model, domain: Domain, condition: Expr) -> Allowed:
    """The states on which a condition is true."""
    if found := ranges(model, domain, condition):
        return found.allowed(domain)
    if condition.kind == "and" and not domain.column.spans and model.passes(condition):
        # Apart, the parts that do not read the clock are evaluated only once.
        parts = (selection(model, domain, part).weights(domain.size) for part in condition.args)
        return Allowed.of(reduce(np.minimum, parts))
    return model.remember(
        ("selection", condition), [condition], lambda: _evaluate(model, domain, condition)
    )


def grouping(model: Model, domain: Domain, expr: Expr) -> Grouping:
    """Which states an expression tells apart."""

    def compute() -> Grouping:
        cut = _cut_spans(model, domain, expr, "a grouping")
        if cut is not None:
            # Between two changes lies a class of any width, such as that of one price.
            shared = _share_spans(model, domain, expr, cut.nonzero()[0])
            return shared._replace(complete=bool(cut.max() == 1))
        numbers, examples, labels = model.classes(expr, [(domain, domain.lows)])
        return Grouping(
            Classes(numbers[domain.places], domain.states[examples], labels), [], domain
        )

    return model.remember(("grouping", expr), [expr], compute)


def figures(model: Model, domain: Domain, expr: Expr) -> tuple[Figures, Spread | None]:
    """A number's mean on each state, and how it varies within any spans."""

    def compute() -> tuple[Figures, Spread | None]:
        low = model.figures(expr, [(domain, domain.lows)])
        low = low._replace(values=low.values[domain.places], known=low.known[domain.places])
        spans = domain.column.spans
        if not spans:
            return low, None
        if domain.kind not in NUMBERS or not _is_itself(expr):
            if _cut_spans(model, domain, expr, "this aggregate") is not None:
                domain.require_whole("this aggregate")
            return low, None
        spread = Spread(np.zeros(domain.size), low.values.copy(), low.values.copy())
        spread.deviations[spans.states] = np.sqrt(spans.variances)
        for side, texts in ((spread.lows, domain.texts), (spread.highs, domain.top_texts)):
            side[spans.states] = [domain.key(texts[state] or "") for state in spans.states.tolist()]
        low.values[spans.states] = spans.means
        return low, spread

    return model.remember(("figures", expr), [expr], compute)


def _evaluate(model: Model, domain: Domain, condition: Expr) -> Allowed:
    cut = _cut_spans(model, domain, condition, "this filter")
    true = model.truths(condition, [(domain, domain.lows)]) == TRUE
    shares = true[domain.places].astype(np.float64)
    if cut is not None:
        states = cut.nonzero()[0]
        true = model.truths(condition, [(domain, array(_probes(domain, states)))]) == TRUE
        shares[states] = true.reshape(len(states), -1).mean(axis=1).clip(_TRACE, 1 - _TRACE)
    return Allowed.of(shares)


def _share_spans(model: Model, domain: Domain, expr: Expr, cut: Codes) -> Grouping:
    """Share each cut span among the classes that its ends and its probes fall into."""
    probes = _probes(domain, cut)
    seen = domain.with_texts([*(domain.top_texts[state] for state in cut.tolist()), *probes])
    rows = np.append(domain.states, np.arange(len(domain.texts), len(seen.texts)))
    numbers, examples, labels = model.classes(expr, [(seen, seen.literal(rows))])
    lows, highs, inner = np.split(numbers, [len(domain.states), len(domain.states) + len(cut)])
    first = lows[domain.places]
    layers = [(first.copy(), np.full(domain.size, 1.0 * (not n))) for n in range(MAX_LAYERS)]
    for state, high, probed in zip(
        cut, highs.tolist(), inner.reshape(len(cut), -1).tolist(), strict=True
    ):
        met = dict.fromkeys([first.item(state), high], _TRACE) | Counter(probed)
        if len(met) > MAX_LAYERS:
            domain.require_whole("so fine a grouping")
        total = sum(met.values()) + _TRACE
        for (classes, shares), (number, weight) in zip(layers, met.items(), strict=False):
            classes[state], shares[state] = number, weight / total
    used = [layer for layer in layers if layer[1].any()]
    return Grouping(Classes(first, rows[examples], labels), used, seen)


def _probes(domain: Domain, states: Codes) -> list[str]:
    count = max(4, min(256, MAX_PROBES // len(states)))
    return [text for state in states.tolist() for text in domain.probes(state, count)]


def _cut_spans(model: Model, domain: Domain, expr: Expr, purpose: str) -> Codes | None:
    """For each span, how many of an expression's parts may change within it, if any may."""
    if not (spans := domain.column.spans):
        return None
    cut = np.zeros(domain.size, np.intp)
    cut[spans.states] = _changes(model, domain, expr)[domain.places][spans.states]
    cut *= domain.places < len(domain.states) - 1
    if not (count := np.count_nonzero(cut)):
        return None
    # Probes cannot stand for values that have no order, or that an expression jumps about among.
    if not domain.ordered or (count > 2 and _is_erratic(expr, domain)) or expr.kind == "column":
        domain.require_whole(purpose)
    return cut


def _changes(model: Model, domain: Domain, expr: Expr) -> Codes:
    changes = np.zeros(len(domain.states), np.intp)
    if expr.kind == "column":
        return changes + 2  # any number of times
    if not columns(expr) or ((expr.kind, expr.name) == ("is", "NULL") and _is_itself(expr.args[0])):
        return changes
    if domain.ordered and _is_monotone(expr, domain):
        return changes + model.differs(expr, domain)
    if (expr.kind == "in" or expr[:2] in _EQUALITIES) and len(expr.args) <= 16:
        subject, *constants = expr.args
        if domain.ordered and _is_monotone(subject, domain) and not any(map(columns, constants)):
            for test in (Expr("operator", o, (subject, c)) for c in constants for o in ("<", "<=")):
                changes += model.differs(test, domain)
            return changes
    if expr.kind == "operator" and expr.name in _ORDERS and expr.args[0][:2] == ("call", "abs"):
        (inner,), other = expr.args[0].args, expr.args[1]
        for side in (inner, Expr("negative", "", (inner,))):
            changes += _changes(model, domain, expr._replace(args=(side, other)))
        return changes
    if coarse := _coarse_time(expr, domain):
        return _changes(model, domain, coarse)
    for arg in expr.args:
        changes += _changes(model, domain, arg)
    return changes


def _is_erratic(expr: Expr, domain: Domain) -> bool:
    """Whether an expression uses its column other than through steps that never turn back."""
    if expr.kind == "column":
        return True
    if not columns(expr) or _is_monotone(expr, domain) or _coarse_time(expr, domain):
        return False
    compares = expr.kind in ("in", "is") or expr[:2] in _EQUALITIES
    return not (compares and expr.args[0].kind == "column") and any(
        _is_erratic(arg, domain) for arg in expr.args
    )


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


def _coarse_time(expr: Expr, domain: Domain) -> Expr | None:
    """A truncated time that an expression is a function of."""
    unit, time = _UNITS.get(_field(expr)), expr.args[-1]
    if expr[:2] == ("call", "to_char") and domain.kind in TIMES and time.kind == "string":
        unit = next((u for u, pattern in _FORMATS.items() if pattern.fullmatch(time.name)), None)
        time = expr.args[0]
    return Expr("call", "date_trunc", (Expr("string", unit), time)) if unit else None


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
