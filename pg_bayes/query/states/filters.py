"""A WHERE clause as alternatives that share no row, each a selection on single columns."""

from itertools import combinations, starmap
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.relation import Allowed
from pg_bayes.errors import TooLarge
from pg_bayes.query.language.syntax import Expr, columns
from pg_bayes.query.states.model import TRUE, Model
from pg_bayes.query.states.ranges import conjunction
from pg_bayes.query.states.single import selection

MAX_ALTERNATIVES = 64


class Alternative(NamedTuple):
    """Rows whose columns all have allowed states, and on which each of `joint` is true."""

    allowed: dict[int, Allowed]
    joint: tuple[Expr, ...] = ()  # conditions that relate several columns


def alternatives(model: Model, condition: Expr | None, wanted: bool = True) -> list[Alternative]:
    """The rows on which a condition is true, or else those on which it is false or unknown."""
    if not condition:
        return [Alternative({})]
    if wanted and condition.kind == "and" and (allowed := conjunction(model, condition.args)):
        return [Alternative(allowed)]
    return _split(model, _inwards(condition), wanted)


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    """The conditions that must all be true."""
    flat = _inwards(condition)
    return flat.args if flat.kind == "and" else (flat,)


def _split(model: Model, condition: Expr, wanted: bool) -> list[Alternative]:
    if condition.kind not in ("and", "or"):
        return _atom(model, condition, columns(condition), wanted)
    undecided = [Alternative({})]
    parts = _by_column(condition)
    # An AND is true only if every part is, and an OR fails only if every part does.
    if wanted == (condition.kind == "and"):
        for part, names in parts:
            undecided = _meet(model, undecided, _part(model, part, names, wanted))
        return undecided
    _check_count(len(parts))
    options = [_part(model, part, names, wanted) for part, names in parts]
    found = [alternative for option in options for alternative in option]
    if len(found) <= MAX_ALTERNATIVES and all(starmap(_apart, combinations(found, 2))):
        return found
    found = []
    for position, ((part, names), option) in enumerate(zip(parts, options, strict=True), 1):
        found += _meet(model, undecided, option)
        _check_count(len(found))
        if position < len(parts):
            undecided = _meet(model, undecided, _part(model, part, names, not wanted))
    return found


def _apart(first: Alternative, second: Alternative) -> bool:
    """Whether some column's ranges show that no row meets both."""
    pairs = ((own, second.allowed[n]) for n, own in first.allowed.items() if n in second.allowed)
    return any(a.stop <= b.start or b.stop <= a.start for a, b in pairs)


def _part(model: Model, part: Expr, names: set[str], wanted: bool) -> list[Alternative]:
    return _split(model, part, wanted) if len(names) > 1 else _atom(model, part, names, wanted)


def _atom(model: Model, condition: Expr, names: set[str], wanted: bool) -> list[Alternative]:
    if len(names) > 1:
        failing = Expr("not", "", (Expr("is", "TRUE", (condition,)),))
        return [Alternative({}, (condition if wanted else failing,))]
    if not names:
        truths = model.remember(
            ("truth", condition), [condition], lambda: model.truths(condition, [])
        )
        return [Alternative({})] if (truths[0] == TRUE) == wanted else []
    domain = model.domains[next(iter(names))]
    allowed = selection(model, domain, condition)
    if not wanted:
        allowed = Allowed.of(1 - allowed.weights(domain.size))
    return [Alternative({domain.number: allowed})]


def _by_column(condition: Expr) -> list[tuple[Expr, set[str]]]:
    """The parts of an AND or OR, with those on the same column made one."""
    single: dict[str, list[Expr]] = {}
    others = []
    for part in condition.args:
        if len(names := columns(part)) == 1:
            single.setdefault(names.pop(), []).append(part)
        else:
            others.append((part, names))
    return [
        (parts[0] if len(parts) == 1 else Expr(condition.kind, "", tuple(parts)), {name})
        for name, parts in single.items()
    ] + others


def _meet(model: Model, left: list[Alternative], right: list[Alternative]) -> list[Alternative]:
    met = []
    for first in left:
        for second in right:
            allowed = first.allowed | second.allowed
            for number in first.allowed.keys() & second.allowed.keys():
                size = model.size(number)
                weights = first.allowed[number].weights(size), second.allowed[number].weights(size)
                allowed[number] = Allowed.of(np.minimum(*weights))
            if all(allowed[number].stop for number in second.allowed):
                met.append(Alternative(allowed, first.joint + second.joint))
                _check_count(len(met))
    return met


def _inwards(condition: Expr, negated: bool = False) -> Expr:
    """Move NOT below AND and OR, which holds with NULLs too, and flatten them."""
    if condition.kind == "not":
        return _inwards(condition.args[0], not negated)
    if condition.kind not in ("and", "or"):
        return Expr("not", "", (condition,)) if negated else condition
    kind = "and" if (condition.kind == "and") != negated else "or"
    parts: list[Expr] = []
    for arg in condition.args:
        part = _inwards(arg, negated)
        parts += part.args if part.kind == kind else [part]
    return Expr(kind, "", tuple(parts))


def _check_count(count: int) -> None:
    if count > MAX_ALTERNATIVES:
        raise TooLarge(f"the filter has more than {MAX_ALTERNATIVES} alternatives across columns")
