"""Expressions over several columns, evaluated on the combinations of values that occur."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.comparisons import Comparison
from pg_bayes.engine.factors import Codes, Values, combine, representatives
from pg_bayes.engine.tree import Key
from pg_bayes.errors import TooLarge
from pg_bayes.query.language.syntax import COMPARISONS, Expr, columns
from pg_bayes.query.states import single
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.model import TRUE, Classes, Figures, Model, Rows

# Sending more combinations than this share of the rows is slower than the exact query.
MAX_SHARE = 0.04
MAX_COMBINATIONS = (30_000, 500_000)  # for the smallest tables, and for the largest

_COMPARE = {"=": operator.eq, "<>": operator.ne, "<": operator.lt}
_COMPARE |= {"<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Joint:
    """Asks a contraction to keep `keys`, and gives the expression's value on each parcel."""

    def __init__(self, model: Model, expr: Expr) -> None:
        self.model = model
        self.expr = expr
        self.domains = [model.domains[name] for name in sorted(columns(expr))]
        self.keys: list[Key] = []
        self._examples: list[Codes] = []
        for domain in self.domains:
            classes, count = self._merge(domain)
            whole = count == domain.size
            self.keys.append(Key(domain.number, count, None if whole else classes))
            self._examples.append(np.arange(count) if whole else representatives(classes, count))

    def holds(self, codes: list[Codes]) -> NDArray[np.bool_]:
        """Whether it is true."""
        if (compared := self._compare(self.expr, codes)) is not None:
            return compared
        numbers, states = self.combinations(codes)
        true: NDArray[np.bool_] = self.model.truths(self.expr, self._rows(states)) == TRUE
        return true.take(numbers)

    def figures(self, codes: list[Codes]) -> tuple[Figures, single.Spread | None]:
        """Its value as a float, and how that varies within spans."""
        if len(self.domains) == 1:
            found, spread = single.figures(self.model, self.domains[0], self.expr)
            numbers = self._examples[0].take(codes[0])
        else:
            numbers, states = self.combinations(codes)
            found, spread = self.model.figures(self.expr, self._rows(states)), None
        found = found._replace(values=found.values.take(numbers), known=found.known.take(numbers))
        return found, spread and single.Spread(*(side.take(numbers) for side in spread))

    def classes(self, codes: list[Codes]) -> tuple[Classes, list[Codes]]:
        """Its distinct values, and for each of them a state of every column."""
        numbers, states = self.combinations(codes)
        found = self.model.classes(self.expr, self._rows(states))
        examples = [column.take(found.examples) for column in states]
        return found._replace(numbers=found.numbers.take(numbers)), examples

    def combinations(self, codes: list[Codes]) -> tuple[Codes, list[Codes]]:
        """Each parcel's combination, and each combination's states, then one row of NULLs."""
        cells = len(codes[0]) if codes else 1
        numbers, count = combine(codes, [key.size for key in self.keys], cells)
        least, most = MAX_COMBINATIONS
        if count > min(max(least, MAX_SHARE * self.model.network.rows), most):
            raise TooLarge(f"an expression would be evaluated on {count:,} combinations of values")
        first = representatives(numbers, count)
        return numbers, [
            np.append(examples.take(column.take(first)), domain.null)
            for domain, examples, column in zip(self.domains, self._examples, codes, strict=True)
        ]

    def _rows(self, states: list[Codes]) -> Rows:
        return [(d, d.literal(column)) for d, column in zip(self.domains, states, strict=True)]

    def _merge(self, domain: Domain) -> tuple[Codes, int]:
        """Make one class of the states that the expression cannot tell apart."""
        parts = _parts_on(self.expr, domain.name)
        if not all(map(_is_condition, parts)):
            if len(self.domains) > 1:
                domain.require_whole("an expression over several columns")
            return np.arange(domain.size), domain.size
        groupings = [single.grouping(self.model, domain, part) for part in parts]
        if any(grouping.layers for grouping in groupings):
            domain.require_whole("an expression over several columns")
        truths = [grouping.classes.numbers[: domain.size] for grouping in groupings]
        return combine(truths, [3] * len(parts), domain.size)

    def _compare(self, expr: Expr, codes: list[Codes]) -> NDArray[np.bool_] | None:
        """Compare two columns of one kind without the server."""
        if expr.kind == "not" and expr.args[0][:2] == ("is", "TRUE"):
            inner = self._compare(expr.args[0].args[0], codes)
            return None if inner is None else ~inner
        if not (places := _compared_ranks(self.model, expr)):
            return None
        states = {domain.name: own for domain, own in zip(self.domains, codes, strict=True)}
        left, right = (r.take(states[arg.name]) for r, arg in zip(places, expr.args, strict=True))
        true: NDArray[np.bool_] = _COMPARE[expr.name](left, right) & (np.minimum(left, right) >= 0)
        return true


class Coarse:
    """A comparison of two columns, each kept as classes of `step` neighbouring values."""

    def __init__(self, model: Model, expr: Expr, step: int) -> None:
        self._compare = _COMPARE[expr.name]
        self._tied = self._compare(*np.ogrid[:step, :step]).mean()
        self.keys = [
            Key(model.domains[arg.name].number, int(own.max()) // step + 2, own // step + 1)
            for arg, own in zip(expr.args, _compared_ranks(model, expr), strict=True)
        ]

    @staticmethod
    def suits(model: Model, expr: Expr) -> bool:
        return bool(_compared_ranks(model, expr))

    def shares(self, codes: list[Codes]) -> Values:
        """The share of each parcel that is expected to meet it."""
        known = np.minimum(*codes) > 0
        return np.asarray(np.where(codes[0] == codes[1], self._tied, self._compare(*codes)) * known)


def ordering(model: Model, expr: Expr) -> Comparison | None:
    """A condition as a comparison that a contraction can hold, if it is one."""
    if expr.name == "<>" or not (places := _compared_ranks(model, expr)):
        return None
    left, right = (model.domains[arg.name] for arg in expr.args)
    if left.column.spans or right.column.spans or not model.can_compare(left.number, right.number):
        return None
    return Comparison(left.number, expr.name, right.number, places)


def ranks(model: Model, *sides: Expr) -> list[Codes]:
    """For two columns of one kind: each state's place among both's values, or -1 for NULL."""

    def rank() -> list[Codes]:
        domains = [model.domains[side.name] for side in sides]
        keys = [domain.plain_keys() for domain in domains]
        if len({domain.kind for domain in domains}) > 1 or not all(keys):
            return []
        places: dict[Any, int] = {key: n for n, key in enumerate(sorted({*keys[0], *keys[1]}))}
        return [np.array([*map(places.__getitem__, own), -1], np.int32) for own in keys]

    return model.remember(("ranks", *sides), [], rank)


def _compared_ranks(model: Model, expr: Expr) -> list[Codes]:
    compares = expr.kind == "operator" and expr.name in COMPARISONS
    return (
        ranks(model, *expr.args) if compares and all(a.kind == "column" for a in expr.args) else []
    )


def _is_condition(expr: Expr) -> bool:
    compares = expr.kind == "operator" and (expr.name in COMPARISONS or "~" in expr.name)
    return compares or expr.kind in ("and", "or", "not", "is", "in")


def _parts_on(expr: Expr, name: str) -> list[Expr]:
    """The largest parts of an expression that mention one column and no other."""
    names = columns(expr)
    if names == {name} and (expr.kind == "column" or _is_condition(expr)):
        return [expr]
    return [part for arg in expr.args for part in _parts_on(arg, name)] if name in names else []
