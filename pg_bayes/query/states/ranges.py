"""Comparisons of a column with constants, as stretches of its states.

This is the quick way to a filter, and the only one into spans. It gives None for whatever it does
not understand as PostgreSQL would.
"""

import re
from datetime import datetime
from decimal import Decimal
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from pg_bayes.engine.relation import Allowed
from pg_bayes.model.column import NUMBERS, TIMES, Kind, is_plain_time
from pg_bayes.query.language.syntax import COMPARISONS, NULL, Expr, columns, sql
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.model import Model

Stretches = list[tuple[float, float]]

# The least share that is kept, or left out, of a span whose rows may go either way.
TRACE = 1e-9

_MAX_COMPARISONS = 1024
_LITERALS = frozenset({"number", "string"})
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "<>": "<>"}
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d( (?:[01]\d|2[0-3]):\d\d:\d\d)?", re.ASCII)
_EXACT_TYPES = {20, 21, 23, 1700}
_FLOAT_TYPES = {700, 701}
_FLOATS = {Kind.REAL, Kind.DOUBLE}
_LOCAL_TIMES = {Kind.DATE, Kind.TIMESTAMP}
_TEXT_TYPES = {25, 1043}
_DATE, _TIMESTAMP, _TIMESTAMPTZ = 1082, 1114, 1184


class Ranges(NamedTuple):
    """Where a condition is true among a column's values, and what it is for NULL."""

    stretches: Stretches  # in order, and apart
    null: bool | None
    cut: frozenset[int] = frozenset()  # the spans that a constant lies in

    def allowed(self, domain: Domain) -> Allowed:
        stretches = self.stretches
        if self.null and domain.column.has_null:
            stretches = _unite([*stretches, (domain.null, domain.null + 1)])
        if not stretches and not self.cut:
            return Allowed(0, 0)
        if not domain.column.spans:
            start, stop = stretches[0][0], stretches[-1][1]
            if len(stretches) == 1:
                return Allowed(int(start), int(stop))
            mask = np.zeros(domain.size, np.bool_)
            for low, high in stretches:
                mask[int(low) : int(high)] = True
            return Allowed(int(start), int(stop), mask)
        shares = np.zeros(domain.size + 1)
        for low, high in stretches:
            shares[int(low) : int(high)] += 1
            shares[int(low)] -= low % 1
            shares[int(high)] += high % 1
        # Where the values lie in such a span is a guess, which must not pass for all or none.
        shares[[*self.cut]] = shares[[*self.cut]].clip(TRACE, 1 - TRACE)
        return Allowed.of(shares[:-1].clip(0, 1))


def conjunction(model: Model, parts: tuple[Expr, ...]) -> dict[int, Allowed] | None:
    """The selection for the commonest filter, in which each part compares a column."""
    by_column: dict[str, tuple[Expr, ...]] = {}
    for part in parts:
        if part.kind not in ("operator", "in") or (subject := part.args[0]).kind != "column":
            return None
        by_column[subject.name] = (*by_column.get(subject.name, ()), part)
    found = {}
    for name, own in by_column.items():
        domain = model.domains[name]
        if not (allowed := domain.selections.get(own)):
            if not (met := ranges(model, domain, Expr("and", "", own) if own[1:] else own[0])):
                return None
            allowed = met.allowed(domain)
            constants = {constant.kind for part in own for constant in part.args[1:]}
            if constants <= _LITERALS and domain.kind not in TIMES:  # as 'now' is one
                domain.remember(own, allowed)
        found[domain.number] = allowed
    return found


def comparison(model: Model, condition: Expr) -> tuple[Domain, str, Any] | None:
    """A condition as an ordered column, an operator other than <>, and a constant's key."""
    if condition.kind != "operator" or condition.name not in COMPARISONS - {"<>"}:
        return None
    operator, (left, right) = condition.name, condition.args
    if left.kind != "column":
        operator, left, right = _MIRRORED[operator], right, left
    if left.kind != "column" or not (domain := model.domains[left.name]).ordered:
        return None
    key = _key(model, domain, right)
    # The first and last days have no neighbours that Python can spell.
    usable = key is not None and (domain.kind not in TIMES or "0001-01-02" < key < "9999-12-30")
    return (domain, operator, key) if usable else None


def ranges(model: Model, domain: Domain, condition: Expr) -> Ranges | None:
    """Where a condition on one column holds."""
    kind, name, args = condition
    if kind == "operator" and name in COMPARISONS:
        if args[0].kind == "column":
            return _compare(model, domain, name, args[1])
        if args[1].kind == "column":
            return _compare(model, domain, _MIRRORED[name], args[0])
    elif kind == "in" and args[0].kind == "column":
        return _among(model, domain, args[1:])
    elif kind == "is" and name == "NULL" and args[0].kind == "column":
        return Ranges([], True)
    elif kind in ("and", "or", "not"):
        parts = []
        for arg in args:
            if not (part := ranges(model, domain, arg)):
                return None
            parts.append(part)
        if kind == "not":
            return _negate(parts[0], domain)
        if kind == "and":
            return _both(parts, domain)
        return _either(parts)
    return None


def _compare(model: Model, domain: Domain, operator: str, constant: Expr) -> Ranges | None:
    if not domain.ordered and operator not in ("=", "<>"):
        return None
    found: Ranges | None = domain.comparisons.get((operator, constant))
    if found:
        return found
    if (key := _literal(domain, constant)) is None:  # its value may be another the next time
        key = _key(model, domain, constant)
        return None if key is None else _compare_key(domain, operator, key)
    if len(domain.comparisons) >= _MAX_COMPARISONS:
        domain.comparisons.clear()
    found = domain.comparisons[operator, constant] = _compare_key(domain, operator, key)
    return found


def _compare_key(domain: Domain, operator: str, key: Any) -> Ranges:
    if operator == "<>":
        return _negate(_compare_key(domain, "=", key), domain)
    if not domain.ordered:
        return _cutting(domain, domain.find(key))
    start, stop = domain.locate(key)
    if operator[0] == "<":
        start, stop = 0, start if operator == "<" else stop
    elif operator[0] == ">":
        start, stop = stop if operator == ">" else start, domain.null
    return _cutting(domain, [(start, stop)] if start < stop else [])


def _cutting(domain: Domain, stretches: Stretches) -> Ranges:
    if not domain.column.spans:
        return Ranges(stretches, None)
    return Ranges(stretches, None, frozenset([int(e) for ends in stretches for e in ends if e % 1]))


def _among(model: Model, domain: Domain, constants: tuple[Expr, ...]) -> Ranges | None:
    # A list is brought to one type first, so its items need not compare as they would alone.
    if len(constants) > 1 and (
        domain.kind == Kind.REAL or {c.kind for c in constants} not in ({"number"}, {"string"})
    ):
        return None
    # Past a few calls to the server, one call over all the states is quicker.
    if len(constants) > 8 and not domain.column.spans and _literal(domain, constants[0]) is None:
        return None
    parts = []
    for constant in constants:
        if not (equal := _compare(model, domain, "=", constant)):
            return None
        parts.append(equal)
    return _either(parts)


def _key(model: Model, domain: Domain, constant: Expr) -> Any:
    key = _literal(domain, constant)
    if key is not None or columns(constant) or constant.name.startswith(("ANY(", "all")):
        return key
    if constant == NULL or not (domain.ordered or domain.column.spans):
        return None
    lookup = ("constant", domain.number, constant)
    return model.remember(lookup, [constant], lambda: [_fold(model, domain, constant)])[0]


def _literal(domain: Domain, constant: Expr) -> Any:
    """The key of a literal that needs no help from the server."""
    if (
        constant.kind == "cast"
        and domain.kind in _LOCAL_TIMES
        and constant.name == domain.kind.upper()
    ):
        constant = constant.args[0]
    kind, text = domain.kind, constant.name
    if constant.kind == "number" and kind in NUMBERS and len(text) < 40 and "e" not in text.lower():
        if kind in _FLOATS:
            return float(text)
        return Decimal(text) if "." in text else int(text)
    if constant.kind != "string":
        return None
    if domain.compares_bytes:
        return domain.key(text)
    if kind in _LOCAL_TIMES and (found := _ISO_TIME.fullmatch(text)):
        try:
            datetime.fromisoformat(text)
        except ValueError:
            return None
        return text[:10] if kind == Kind.DATE else text + " 00:00:00" * (not found[1])
    return None


def _fold(model: Model, domain: Domain, constant: Expr) -> Any:
    """The key of any other constant, from its value and type on the server."""
    value = sql(constant)
    if constant.kind == "string":
        value += f"::{domain.attribute.base_type}"
    if domain.kind in TIMES:
        return _fold_time(model, domain, value)
    as_float = "v::pg_catalog.float8" if domain.kind in _FLOATS else "NULL"
    ((type_oid, text, number),) = model.db.rows(
        f"SELECT {_type_of('v')} AS a, v::pg_catalog.text AS b, {as_float} AS c"
        f" FROM (SELECT {value} AS v) AS c"
    )
    if text is None:
        return None
    if number is not None:
        return number if type_oid in _EXACT_TYPES | _FLOAT_TYPES and isfinite(number) else None
    if domain.ordered:
        # Against a float the column would be rounded, which matters only to values that are known.
        usable = _EXACT_TYPES | (_FLOAT_TYPES if domain.column.spans else set())
        return Decimal(text) if type_oid in usable and Decimal(text).is_finite() else None
    own = domain.attribute.base_oid
    same = type_oid == own or {type_oid, own} <= _TEXT_TYPES
    return domain.key(text) if same and domain.attribute.deterministic else None


def _fold_time(model: Model, domain: Domain, value: str) -> str | None:
    moment, local = "v::pg_catalog.timestamptz", "v::pg_catalog.timestamp"
    if domain.kind == Kind.TIMESTAMPTZ:
        local = f"pg_catalog.timezone('UTC', {moment})"
    day = "'24 hours'::pg_catalog.interval"
    ((type_oid, text, even),) = model.db.rows(
        f"SELECT {_type_of('v')} AS a, pg_catalog.to_json({local})::pg_catalog.text AS b,"
        f" ({moment} + {day})::pg_catalog.timestamp - ({moment} - {day})::pg_catalog.timestamp"
        f" = {day} + {day} AS c FROM (SELECT {value} AS v WHERE pg_catalog.isfinite({value})) AS c"
    ) or [(None, None, None)]
    if type_oid not in (_DATE, _TIMESTAMP, _TIMESTAMPTZ) or not is_plain_time(text.strip('"')):
        return None
    # Around a change of the clocks, local times do not sort as their moments do.
    shifted = type_oid == _TIMESTAMPTZ and domain.kind != Kind.TIMESTAMPTZ
    if shifted and not even and not domain.column.spans:
        return None
    key: str = text.strip('"').replace("T", " ")
    return key.removesuffix(" 00:00:00") if domain.kind == Kind.DATE else key


def _type_of(value: str) -> str:
    return f"pg_catalog.pg_typeof({value})::pg_catalog.oid::pg_catalog.int8"


def _negate(ranges: Ranges, domain: Domain) -> Ranges:
    gaps, position = [], 0.0
    for start, stop in [*ranges.stretches, (domain.null, domain.null)]:
        if start > position:
            gaps.append((position, start))
        position = stop
    return Ranges(gaps, None if ranges.null is None else not ranges.null, ranges.cut)


def _both(parts: list[Ranges], domain: Domain) -> Ranges:
    match parts:
        case [([(start, stop)], None, cut), ([(later, earlier)], None, more)]:  # as BETWEEN gives
            start, stop = max(start, later), min(stop, earlier)
            return Ranges([(start, stop)] if start < stop else [], None, cut | more)
    return _negate(_either([_negate(part, domain) for part in parts]), domain)


def _either(parts: list[Ranges]) -> Ranges:
    nulls = [part.null for part in parts]
    null = True if True in nulls else None if None in nulls else False
    stretches = _unite([stretch for part in parts for stretch in part.stretches])
    return Ranges(stretches, null, frozenset().union(*[part.cut for part in parts]))


def _unite(stretches: Stretches) -> Stretches:
    united: Stretches = []
    for start, stop in sorted(stretches):
        if united and start <= united[-1][1]:
            united[-1] = united[-1][0], max(stop, united[-1][1])
        else:
            united.append((start, stop))
    return united
