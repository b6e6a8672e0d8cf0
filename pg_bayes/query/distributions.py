"""Aggregates that need each group's values in order: extremes, percentiles, distinct counts."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Sparse, Values, add_up, project
from pg_bayes.engine.tree import Key
from pg_bayes.errors import Unanswerable
from pg_bayes.model.column import NUMBERS
from pg_bayes.query.bounds.confidence import critical_value, half_widths
from pg_bayes.query.bounds.evidence import TAKEN, Observed, gather
from pg_bayes.query.estimates import HALF_A_ROW, Bounded, Demand, Estimate, Pick, Texts
from pg_bayes.query.grouper import Grouper, find
from pg_bayes.query.groups import Groups
from pg_bayes.query.language.question import Aggregate
from pg_bayes.query.language.syntax import Expr, both, columns
from pg_bayes.query.linear import Asked, is_known
from pg_bayes.query.states import single
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.polynomials import FLOAT8, INT8, require_number
from pg_bayes.store.database import array


def distinct(asked: Asked, aggregate: Aggregate) -> Estimate:
    """COUNT(DISTINCT): no fewer than the values that were seen, no more than those that can be."""
    ladder = ladder_of(asked, aggregate)
    for domain in ladder.domains:
        if ladder.spanned:
            domain.require_whole("COUNT(DISTINCT)")
    chances = np.where(ladder.sure, 1, 1 - np.exp(-ladder.rows))
    sides = np.array([chances * ladder.possible, ladder.sure, ladder.possible], np.float64)
    return Estimate(
        Bounded.within(*add_up(ladder.groups, sides, asked.groups.count)), None, INT8, 0
    )


def ranked(asked: Asked, aggregate: Aggregate, slack: Values | float = 0) -> Estimate | Pick:
    """MIN, MAX or a percentile, which may lie so many rows of `slack` further off."""
    ladder, groups = ladder_of(asked, aggregate), asked.groups
    if not len(ladder.rows):
        none = np.zeros(groups.count, np.intp)
        places = _Places(none, none, none, none, np.zeros(groups.count))
    elif aggregate.fraction:
        places = ladder.percentile(
            fraction_of(groups, aggregate.fraction), aggregate.function, slack
        )
    else:
        places = ladder.first(slack)
    # Classes are counted from the top in a descending order, which swaps the bounds.
    classes = [np.append(ladder.classes, 0).take(place) for place in places[:4]]
    value, following, low, high = (ladder.size - 1 - c if ladder.reverse else c for c in classes)
    low, high = (high, low) if ladder.reverse else (low, high)
    exact = bool((places.low == places.high).all())
    if aggregate.fraction:
        exact = ladder.certain and not np.any(slack)
    whole_table = not (
        groups.groupers or groups.where or aggregate.condition or groups.model.members
    )
    tops = [ladder.reverse, False, True]
    if whole_table and not (aggregate.fraction or np.any(slack)):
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
    numbers = Bounded.exactly(values)
    if not exact:
        lows, highs = ladder.floats(low, False), ladder.floats(high, True)
        numbers = Bounded(values, np.minimum(lows, values), np.maximum(highs, values))
    return Estimate(numbers, ladder.taken, FLOAT8)


def ladder_of(asked: Asked, aggregate: Aggregate) -> "Ladder":
    """Several percentiles of one argument share a ladder."""
    key = (
        aggregate.argument,
        aggregate.condition,
        aggregate.function == "max" or aggregate.descending,
    )
    if key not in asked.latest:
        asked.latest.clear()
        asked.latest[key] = Ladder(asked, aggregate)
    ladder: Ladder = asked.latest[key]
    return ladder


class _Places(NamedTuple):
    """Steps of a ladder: an aggregate's, the next one that it leans towards, and its bounds."""

    value: Codes
    following: Codes
    low: Codes
    high: Codes
    between: Values


class Ladder:
    """Each group's rows by the argument's value, in order: a step for each value that can occur."""

    def __init__(self, asked: Asked, aggregate: Aggregate) -> None:
        if not (expr := aggregate.argument) or not columns(expr):
            raise Unanswerable(f"models do not cover this {aggregate.function}() of a constant")
        # Without `latest`, or the two would keep each other alive.
        self._asked, self._groups, self.expr = asked._replace(latest={}), asked.groups, expr
        self.reverse = aggregate.function == "max" or aggregate.descending
        groups, condition, keys = (
            asked.groups,
            both(aggregate.condition, is_known(expr)),
            self._keys(),
        )
        parcels = groups.collect(condition, keys)
        classes = self._classify(parcels.codes)
        sizes = groups.count, self.size
        steps = project(Sparse((0, 1), sizes, [groups.of(parcels), classes], parcels.rows), (0, 1))
        (self.groups, self.classes), self.rows = steps.codes, steps.values
        self._starts = self.groups.searchsorted(np.arange(groups.count))
        self._lasts = np.maximum(self.groups.searchsorted(np.arange(groups.count), "right") - 1, 0)
        self._expected = groups.total(parcels, parcels.rows)
        self.taken, self.certain = Bounded.exactly(self._expected), parcels.certain
        self.sure = self.possible = np.ones(steps.cells, np.bool_)
        if self.certain:
            return
        self._evidence = evidence = gather(groups, condition, parcels, keys=keys)
        self.taken = asked.totals(evidence, self._expected).taken
        self.sure = ~self.sure
        for seen in filter(None, evidence[:2]):
            self.sure = self.sure | (self._by_step(seen, seen.quantities[TAKEN].lows) > 0)
        if evidence.sample and (sample := groups.model.sample()) and len(keys) == 1:
            # A value whose rows are all in the sample occurs only where the sample has it.
            unturned = self.size - 1 - self.classes if self.reverse else self.classes
            missable = sample.most_excess(keys, [unturned], steps.cells) > 0
            there = self._by_step(evidence.sample, evidence.sample.quantities[TAKEN].highs) > 0
            self.possible = there | (missable & (evidence.excess.take(self.groups) > 0))

    def first(self, slack: Values | float) -> _Places:
        """The first step that has a row, where so many rows of `slack` may be gone."""
        earliest, latest = (
            np.minimum(found.take(found.searchsorted(self._starts)), self._lasts)
            for found in (np.append(m.nonzero()[0], len(m)) for m in (self.possible, self.sure))
        )
        likely = self._reaching(self.rows, np.minimum(HALF_A_ROW, self._expected))
        likely = latest if self._asked.demand is Demand.CONTRACT else likely.clip(earliest, latest)
        if np.any(slack):
            sure = self.rows if self.certain else self.sure.astype(np.float64)
            latest = np.maximum(latest, self._reaching(sure, np.add(slack, HALF_A_ROW)))
        return _Places(likely, likely, earliest, latest, np.zeros(len(likely)))

    def percentile(self, fraction: float, function: str, slack: Values | float) -> _Places:
        """The steps that hold the rows at a fraction of each group."""
        places = self._at(self.rows, fraction, function, np.add(slack, np.sign(slack)))
        if self.certain:
            return places
        low, high = np.minimum(self._starts, self._lasts), self._lasts
        if seen := self._evidence.sample or self._evidence.proof:
            found = self._within(seen, fraction, function, slack)
            low, high = found.low, found.high
            if seen is self._evidence.sample:
                refuted = (places.value < low) | (places.value > high)
                chosen = (refuted | (self._asked.demand is Demand.CONTRACT)) & (self.taken.lows > 0)
                places = _Places(
                    *(np.where(chosen, *pair) for pair in zip(found, places, strict=True))
                )
        return places._replace(
            low=np.minimum(low, places.value), high=np.maximum(high, places.following)
        )

    def _at(
        self, rows: Values, fraction: Values | float, function: str, doubt: Values | float = 0
    ) -> _Places:
        """Among some rows of each step, of which so many in `doubt` may lie on either side."""
        total = add_up(self.groups, rows, len(self._starts))
        count = np.maximum(np.rint(total), 1)
        rank = fraction * (count - 1)
        if function == "percentile_disc":
            rank = np.maximum(np.ceil(fraction * count), 1) - 1
        before, after = ((side(rank) + HALF_A_ROW) * total / count for side in (np.floor, np.ceil))
        ranks = before, after, before - doubt, after + doubt
        value, following, low, high = (self._reaching(rows, own) for own in ranks)
        return _Places(value, following, low, high, rank % 1)

    @cached_property
    def evident_rows(self) -> Values | None:
        """The rows of each step, by proof or by the sample, if there is either."""
        if self.certain:
            return self.rows
        seen = self._evidence.sample or self._evidence.proof
        return self._by_step(seen, seen.quantities[TAKEN].values) if seen else None

    def doubt(self, fraction: Values | float, function: str) -> Values:
        """How many of those may lie on the other side of a percentile: Woodruff's interval."""
        count = len(self._starts)
        if self.certain or not (seen := self._evidence.sample or self._evidence.proof):
            return np.zeros(count)
        shares = seen.quantities[TAKEN]
        doubt = add_up(seen.groups, seen.rows * (shares.highs - shares.lows), count)
        if seen is not self._evidence.sample or not len(self.rows):
            return doubt
        rows, spread = self.evident_rows, self._spread
        assert rows is not None
        variances = fraction * (1 - fraction) * add_up(self.groups, spread, count)
        reach = self._reach()
        z = critical_value(half_widths(variances, reach, 1), self.taken.values, self._asked.columns)
        # Rows of unequal weights may vary more on one side, so the side that does counts for both.
        below = self._running(spread)
        split, every = below.take(self._at(rows, fraction, function).value), below.take(self._lasts)
        variances = np.maximum(
            variances, (1 - fraction) ** 2 * split + fraction**2 * (every - split)
        )
        return doubt + half_widths(variances, reach * np.maximum(fraction, 1 - fraction), z)

    def step_values(self, top: bool) -> Values:
        """The lowest value of each step, or the highest."""
        classes, steps = np.unique(self.classes, return_inverse=True)
        if not len(classes):
            return np.zeros(0)
        return self.floats(self.size - 1 - classes if self.reverse else classes, top).take(steps)

    @cached_property
    def _spread(self) -> Values:
        sample = self._evidence.sample
        assert sample is not None
        return self._by_step(sample, sample.excess * sample.quantities[TAKEN].highs)

    def _reach(self) -> Values:
        return np.minimum(self._evidence.reaches[TAKEN], self._evidence.excess)

    def _within(
        self, seen: Observed, fraction: float, function: str, slack: Values | float
    ) -> _Places:
        """The interval of the rows below the percentile, read off the ladder."""
        rows = self.evident_rows
        assert rows is not None
        doubt = self.doubt(fraction, function) + slack
        places = self._at(rows, fraction, function, doubt + (doubt > 0))
        if seen is not self._evidence.sample:
            return places
        value, following, low, high, between = places
        # Many rows may share a value, and bounds without width would claim to know it.
        alike = (low == high) & (self._reach() > 0)
        low = np.where(alike, np.maximum(low - 1, np.minimum(self._starts, low)), low)
        return _Places(
            value, following, low, np.where(alike, np.minimum(high + 1, self._lasts), high), between
        )

    def texts(self, classes: Codes, top: bool) -> list[Texts]:
        """Each column's text in a row of each class: a span's lowest value, or its highest."""
        return [
            np.array(domain.top_texts if top else domain.texts, object).take(states.take(classes))
            for domain, states in zip(self.domains, self._examples, strict=True)
        ]

    def floats(self, classes: Codes, top: bool) -> Values:
        """The value of each class."""
        if self.spanned and self.domains[0].kind in NUMBERS:
            _, ends = single.figures(self._groups.model, self.domains[0], self.expr)
            assert ends is not None
            return (ends.highs if top else ends.lows).take(classes)
        texts = self.texts(np.append(classes, 0), top)
        rows = [(d, array(column)) for d, column in zip(self.domains, texts, strict=True)]
        found = self._groups.model.figures(self.expr, rows)
        require_number(found.type)
        return found.values[:-1]

    def _keys(self) -> list[Key]:
        model = self._groups.model
        domain = model.domains[min(columns(self.expr))]
        self.spanned = bool(self.expr.kind == "column" and domain.ordered and domain.column.spans)
        self._grouper = None if self.spanned else Grouper(model, self.expr)
        self.domains: list[Domain] = self._grouper.domains if self._grouper else [domain]
        if self._grouper and self._grouper.layers:
            domain.require_whole("this aggregate")
        return self._grouper.keys if self._grouper else [Key(domain.number, domain.size)]

    def _classify(self, codes: list[Codes]) -> Codes:
        """Each parcel's class, in the ladder's order. A column's states are in order already."""
        grouper = self._grouper
        classes = grouper.classify(codes) if grouper else codes[0]
        self.size = len(grouper.labels) if grouper else self.domains[0].size
        self.labels = grouper.labels if grouper else []
        self._examples = grouper.examples if grouper else [np.arange(self.size)]
        return np.where(classes < 0, -1, self.size - 1 - classes) if self.reverse else classes

    def _by_step(self, seen: Observed, values: Values) -> Values:
        """Add up something of each observed row."""
        classes, ladder = self._classify(seen.codes), self.groups * self.size + self.classes
        steps = np.where(classes < 0, -1, find(ladder, seen.groups * self.size + classes))
        return add_up(steps + 1, seen.rows * values, len(ladder) + 1)[1:]

    def _running(self, values: Values) -> Values:
        """Running totals that begin again in each group."""
        totals = values.cumsum()
        running: Values = totals - np.append(0, totals).take(self._starts).take(self.groups)
        return np.maximum(running, 0)

    def _reaching(self, by_step: Values, rows: Values) -> Codes:
        """In each group, the first step by which there are so many rows."""
        totals = by_step.cumsum()
        steps = totals.searchsorted(np.append(0, totals).take(self._starts) + rows)
        return np.asarray(np.minimum(np.maximum(steps, self._starts), self._lasts))


def fraction_of(groups: Groups, expr: Expr) -> float:
    if not columns(expr) and expr.kind != "array":
        found = groups.model.remember(
            ("figures", expr), [expr], lambda: groups.model.figures(expr, [])
        )
        if found.known[0] and 0 <= found.values[0] <= 1:
            return float(found.values[0])
    raise Unanswerable("a percentile's fraction must be one constant from 0 to 1")
