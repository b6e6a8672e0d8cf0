"""Aggregates that need each group's whole distribution: spread, extremes, percentiles, distinct."""

from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Sparse, Values, add_up, project
from pg_bayes.engine.tree import Key
from pg_bayes.errors import Unanswerable
from pg_bayes.query import linear
from pg_bayes.query.estimates import HALF_A_ROW, Bounded, Estimate, Pick, Texts
from pg_bayes.query.grouper import Grouper
from pg_bayes.query.groups import Groups
from pg_bayes.query.language.question import Aggregate
from pg_bayes.query.language.syntax import Expr, both, columns
from pg_bayes.query.parcels import Parcels
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.polynomials import FLOAT4, FLOAT8, INT8, NUMERIC, require_number
from pg_bayes.store.database import array


def spread(groups: Groups, aggregate: Aggregate) -> Estimate:
    """A variance or a standard deviation."""
    parcels, (present, value, square, _), number = linear.evaluate(groups, aggregate)
    assert present is not None and value is not None
    within = None if square is None else np.maximum(square - value * value, 0)
    unit = 10.0 ** min(number.scale or 0, 15)
    if number.scale is not None and within is None:
        # Whole numbers of the smallest unit subtract without error.
        value = np.rint(value * unit)
        if np.abs(value[np.isfinite(value)]).max(initial=0) >= 1e11:
            raise Unanswerable(f"this {aggregate.function}() needs more digits than a model keeps")
    else:
        unit = 1.0
    taken, group = groups.counted(parcels, present), groups.of(parcels)
    rows, weights = np.maximum(taken.values, 1e-300), parcels.rows * present
    between = ((value - (groups.total(parcels, weights * value) / rows).take(group)) / unit) ** 2
    squares = between if within is None else between + within
    totals = groups.total(parcels, weights * squares)
    noise = np.zeros(len(weights)) if within is None else within * (4 * between + 2 * within)
    if parcels.chances is not None:
        noise += (1 - parcels.chances) * (squares - (totals / rows).take(group)) ** 2
    noise, slack = groups.total(parcels, weights * noise), groups.slack(parcels)
    widths = groups.model.widths("spread", parcels.sources, noise, rows)
    if slack is not None:
        widths = widths + np.where(slack > rows / 8, np.inf, 4 * slack * totals / rows)
    if not aggregate.function.endswith("_pop"):
        taken = (
            Bounded.around(taken.values - 1, None)
            if taken.exact
            else Bounded(*(s - 1 for s in taken))
        )
        rows = np.maximum(rows - 1, HALF_A_ROW)
    root = np.sqrt if aggregate.function.startswith("stddev") else np.asarray
    numbers = Bounded.around(root(totals / rows), None)
    if (widths > 0).any():
        numbers = Bounded(*map(root, Bounded.around(totals / rows, widths / rows, 0)))
    return Estimate(numbers, taken, FLOAT8 if number.type in (FLOAT4, FLOAT8) else NUMERIC)


def distinct(groups: Groups, aggregate: Aggregate) -> Estimate:
    """COUNT(DISTINCT): no fewer than the values sure to occur, no more than those that can."""
    ladder = _Ladder(groups, aggregate)
    for domain in ladder.domains:
        if ladder.spanned:
            domain.require_whole("COUNT(DISTINCT)")
    sure = ladder.sure
    chances = np.where(sure, 1, 1 - np.exp(-ladder.rows))
    sides = np.array([chances, sure, np.ones(len(sure))], np.float64)
    numbers = Bounded(*add_up(ladder.groups, sides, groups.count))
    return Estimate(Bounded.around(numbers.values, None) if sure.all() else numbers, None, INT8, 0)


def ranked(groups: Groups, aggregate: Aggregate) -> Estimate | Pick:
    """MIN, MAX or a percentile."""
    ladder = _Ladder(groups, aggregate)
    if not len(ladder.rows):
        none = np.zeros(groups.count, np.intp)
        places = _Places(none, none, none, none, np.zeros(groups.count))
    elif aggregate.fraction:
        places = ladder.percentile(_fraction(groups, aggregate.fraction), aggregate.function)
    else:
        places = ladder.first()
    # Classes are counted from the top in a descending order, which swaps the bounds.
    classes = [np.append(ladder.classes, 0).take(place) for place in places[:4]]
    value, following, low, high = (ladder.size - 1 - c if ladder.reverse else c for c in classes)
    low, high = (high, low) if ladder.reverse else (low, high)
    exact = bool((places.low == places.high).all()) if not aggregate.fraction else ladder.certain
    whole_table = not groups.groupers and not groups.where and not aggregate.condition
    tops = [ladder.reverse, False, True]
    if whole_table and not aggregate.fraction:
        tops = [ladder.reverse] * 3  # the ends of the column itself are stored
    elif ladder.spanned:
        exact = False
    sides = (value, value, value) if exact else (value, low, high)
    if aggregate.function != "percentile_cont":
        rows = [ladder.texts(side, top) for side, top in zip(sides, tops, strict=True)]
        return Pick(ladder.expr, ladder.domains, rows, ladder.taken, exact)
    start, end = ladder.floats(value, False), ladder.floats(following, False)
    if ladder.spanned:
        start, end = (
            (v + ladder.floats(c, True)) / 2 for v, c in ((start, value), (end, following))
        )
    values = np.where(value == following, start, start + (end - start) * places.between)
    numbers = Bounded.around(values, None)
    if not exact:
        lows, highs = ladder.floats(low, False), ladder.floats(high, True)
        numbers = Bounded(values, np.minimum(lows, values), np.maximum(highs, values))
    return Estimate(numbers, ladder.taken, FLOAT8)


class _Places(NamedTuple):
    """Steps of a ladder: an aggregate's, the next one that it leans towards, and its bounds."""

    value: Codes
    following: Codes
    low: Codes
    high: Codes
    between: Values


class _Ladder:
    """Each group's rows by the argument's value, in order: a step for each value that can occur."""

    def __init__(self, groups: Groups, aggregate: Aggregate) -> None:
        if not (expr := aggregate.argument) or not columns(expr):
            raise Unanswerable(f"models do not cover this {aggregate.function}() of a constant")
        self._groups, self.expr = groups, expr
        self.reverse = aggregate.function == "max" or aggregate.descending
        known = Expr("not", "", (Expr("is", "NULL", (expr,)),))
        self._parcels, classes = self._collect(both(aggregate.condition, known))
        parcels = self._parcels
        self.taken = groups.counted(parcels)
        classes = self.size - 1 - classes if self.reverse else classes
        nothing = np.zeros(len(parcels.rows))
        unsure = nothing if parcels.chances is None else 1 - parcels.chances
        doubts = nothing if parcels.doubts is None else parcels.doubts
        values = np.array(
            [
                parcels.rows,
                parcels.rows * unsure,
                parcels.rows * doubts,
                (unsure + doubts == 0) * parcels.rows,
            ]
        )
        sizes = groups.count, self.size
        steps = project(Sparse((0, 1), sizes, [groups.of(parcels), classes], values), (0, 1))
        self.groups, self.classes = steps.codes
        self.rows, self.noise, self.slack, known = steps.values
        # However many rows are expected, a missing dependence may mean that there are none.
        self.sure = known > 0
        self.certain = self.taken.exact
        self._starts = self.groups.searchsorted(np.arange(groups.count))
        self._lasts = np.maximum(self.groups.searchsorted(np.arange(groups.count), "right") - 1, 0)

    def first(self) -> _Places:
        """The first step that has a row."""
        likely = self._reaching(np.minimum(HALF_A_ROW, self.taken.values))
        found = np.append(self.sure.nonzero()[0], len(self.sure))
        latest = np.minimum(found.take(found.searchsorted(self._starts)), self._lasts)
        earliest = np.minimum(self._starts, self._lasts)
        return _Places(likely, likely, earliest, np.maximum(latest, likely), np.zeros(len(likely)))

    def percentile(self, fraction: float, function: str) -> _Places:
        """The steps that hold the rows at a fraction of each group."""
        total = self.taken.values
        rows = np.maximum(np.rint(total), 1)
        rank = fraction * (rows - 1)
        if function == "percentile_disc":
            rank = np.maximum(np.ceil(fraction * rows), 1) - 1
        before, after = ((side(rank) + HALF_A_ROW) * total / rows for side in (np.floor, np.ceil))
        value = self._reaching(before)
        below = self._running(self.noise).take(value)
        above = add_up(self.groups, self.noise, len(total)) - below
        noise = (1 - fraction) ** 2 * below + fraction**2 * np.maximum(above, 0)
        widths = self._groups.model.widths("rank", self._parcels.sources, noise, noise)
        widths = widths + add_up(self.groups, self.slack, len(total))
        low, high = self._reaching(before - widths), self._reaching(after + widths)
        # Many rows may share a value, and a bound without width would claim to know it.
        doubtful = widths > 0
        low = np.where(doubtful, np.minimum(low, np.maximum(value - 1, self._starts)), low)
        high = np.where(doubtful, np.maximum(high, value + 1), high)
        low, high = np.minimum(low, self._lasts), np.minimum(high, self._lasts)
        return _Places(value, self._reaching(after), low, high, rank % 1)

    def texts(self, classes: Codes, top: bool) -> list[Texts]:
        """Each column's text in a row of each class: a span's lowest value, or its highest."""
        return [
            np.array(domain.top_texts if top else domain.texts, object).take(states.take(classes))
            for domain, states in zip(self.domains, self._examples, strict=True)
        ]

    def floats(self, classes: Codes, top: bool) -> Values:
        """The value of each class."""
        texts = self.texts(np.append(classes, 0), top)
        rows = [(d, array(column)) for d, column in zip(self.domains, texts, strict=True)]
        found = self._groups.model.figures(self.expr, rows)
        require_number(found.type)
        return found.values[:-1]

    def _collect(self, condition: Expr | None) -> tuple[Parcels, Codes]:
        model = self._groups.model
        domain = model.domains[min(columns(self.expr))]
        self.spanned = bool(self.expr.kind == "column" and domain.ordered and domain.column.spans)
        if self.spanned:  # its states are in order already
            self.domains: list[Domain] = [domain]
            self._examples: list[Codes] = [np.arange(domain.size)]
            self.size = domain.size
            parcels = self._groups.collect(condition, [Key(domain.number, domain.size)])
            return parcels, parcels.codes[0]
        grouper = Grouper(model, self.expr)
        if grouper.layers:
            domain.require_whole("this aggregate")
        parcels = self._groups.collect(condition, grouper.keys, argument=self.expr)
        classes = grouper.classify(parcels.codes)
        self.domains, self.size, self._examples = (
            grouper.domains,
            len(grouper.labels),
            grouper.examples,
        )
        return parcels, classes

    def _running(self, values: Values) -> Values:
        """Running totals that begin again in each group."""
        totals = values.cumsum()
        running: Values = totals - np.append(0, totals).take(self._starts).take(self.groups)
        return np.maximum(running, 0)

    def _reaching(self, rows: Values) -> Codes:
        """In each group, the first step by which there are so many rows."""
        totals = self.rows.cumsum()
        steps = totals.searchsorted(np.append(0, totals).take(self._starts) + rows)
        return np.asarray(np.minimum(np.maximum(steps, self._starts), self._lasts))


def _fraction(groups: Groups, expr: Expr) -> float:
    if not columns(expr) and expr.kind != "array":
        found = groups.model.remember(
            ("figures", expr), [expr], lambda: groups.model.figures(expr, [])
        )
        if found.known[0] and 0 <= found.values[0] <= 1:
            return float(found.values[0])
    raise Unanswerable("a percentile's fraction must be one constant from 0 to 1")
