"""Whether the ends of the estimates' bounds give the ends of what is computed from them.

They do for `sum(a) / count(*)`. They do not for `abs(avg(a) - 50)` or `count(*) = 7`, which may
turn or flip anywhere between. What is not known to move one way is *wild*, and has no bounds.
"""

from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from pg_bayes.query.language.syntax import Expr, Select, levels

_RISING = {
    *("round", "floor", "ceil", "ceiling", "trunc", "sqrt", "cbrt", "exp", "date_trunc"),
    *("coalesce", "greatest", "least", "sum", "avg", "min", "max", "count"),
    *("lag", "lead", "first_value", "last_value", "nth_value"),
    *("rank", "dense_rank", "row_number", "ntile", "percent_rank", "cume_dist"),
}
_SIGNED = {"-", "ln", "log", "log10", "sign"}  # may be negative where their arguments are not
_ORDERS = {"<", "<=", ">", ">="}
_PLAIN = {"cast", "window", "order", "is", "and", "or", "not", "case"}


class Motion(NamedTuple):
    """How an expression follows the estimates."""

    estimates: frozenset[int] = frozenset()
    positive: bool = False  # never below zero, so that zero can only be an end
    tested: frozenset[int] = frozenset()  # the estimates that it compares with something
    wild: bool = False


class Motions(NamedTuple):
    outputs: list[Motion]
    wild_rows: bool  # whether it is wild which rows there are
    hidden_order: bool  # whether they are sorted by estimates that no column shows


def follow(upper: Select, uncertain: Set[int], positive: Set[int]) -> Motions:
    """Through each level of a query, given the numbers of such aggregates."""
    known = {
        Expr("aggregate", str(n)): Motion(frozenset({n} & uncertain), n in positive)
        for n in {*uncertain, *positive}
    }
    outputs: list[tuple[str | None, Motion]] = []
    wild, sorting = False, Motion()
    for level in levels(upper):
        renamed = zip(level.renames, (motion for _, motion in outputs), strict=False)
        inputs = [*renamed, *outputs[len(level.renames) :]]
        reader = _Reader(known, inputs)
        outputs = [
            pair
            for expr, alias in level.outputs
            for pair in (
                inputs if expr.kind == "star" else [(alias or expr.name, reader.read(expr))]
            )
        ]
        wild |= any(reader.read(test).wild for test in (level.where, level.having) if test)
        reader = _Reader(known, inputs + outputs)
        keys = (item.args[0] for item in level.order)
        own = _merged(
            outputs[int(k.name) - 1][1] if k.kind == "number" else reader.read(k) for k in keys
        )
        wild, sorting = wild or own.wild, own if level.order else sorting
    shown = _merged(motion for _, motion in outputs)
    return Motions(
        [motion for _, motion in outputs], wild, not sorting.estimates <= shown.estimates
    )


class _Reader:
    def __init__(
        self, known: Mapping[Expr, Motion], inputs: list[tuple[str | None, Motion]]
    ) -> None:
        self._known, self._inputs = known, inputs

    def read(self, expr: Expr) -> Motion:
        kind, name, args = expr
        if kind == "column":  # one that PostgreSQL named may be any of them
            named = [motion for own, motion in self._inputs if own == name]
            return _merged(named or [motion for _, motion in self._inputs])
        if not args:
            constant = kind == "keyword" or (kind == "number" and name[0] != "-")
            return self._known.get(expr, Motion(positive=constant))
        parts = list(map(self.read, args))
        whole, first = _merged(parts), parts[0]
        if kind == "window" or name == "nullif":
            whole = whole._replace(positive=first.positive)
        if not whole.estimates:
            return whole._replace(
                positive=whole.positive and (kind in _PLAIN or name in {*"+*/", "nullif", *_RISING})
            )
        if name in ("=", "<>", "nullif"):
            return _unless(
                first.positive and args[1].kind == "number" and not float(args[1].name), whole
            )
        if name in _ORDERS:
            return whole._replace(tested=whole.estimates, positive=True)
        if name in _SIGNED or kind == "negative":
            return whole._replace(positive=False)
        if name == "/":
            return _unless(parts[1].positive or not parts[1].estimates, whole)
        if name == "*":
            return _unless(whole.positive or not first.estimates & parts[1].estimates, whole)
        if name in ("abs", "^", "power", "pow"):
            return _unless(first.positive, whole)
        # Two tests of one estimate may hold only between its ends.
        once = sum(len(part.tested) for part in parts) == len(whole.tested)
        return _unless(once and (kind in _PLAIN or name in _RISING or name == "+"), whole)


def _unless(monotone: bool, motion: Motion) -> Motion:
    return motion if monotone else motion._replace(wild=True)


def _merged(motions: Iterable[Motion]) -> Motion:
    estimates, positive, tested, wild = zip(Motion(positive=True), *motions, strict=True)
    return Motion(
        frozenset().union(*estimates), all(positive), frozenset().union(*tested), any(wild)
    )
