"""Bounds for whatever the server computes from the aggregates.

The query's upper part runs again with the aggregates at the ends of their bounds. The range of each
result is its bound, and a row of the answer must be there every time.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes
from pg_bayes.query.estimates import HAIR, Bounded, Texts
from pg_bayes.query.language.question import Query
from pg_bayes.query.language.syntax import Select, expressions, walk
from pg_bayes.query.results.answer import Answer, Cells, worst_error
from pg_bayes.query.results.monotone import Motions

_CORNERED = 5  # estimates in one expression that meet at all of their corners; more do in pairs
_SHUFFLED = 3  # doublings of the scenarios, where groups are set against each other

_ENDLESS = '"-Infinity"', '"Infinity"'  # as JSON has them


def scenarios(
    block: Select, nested: bool, across: bool, uncertain: list[int], shape: tuple[int, int]
) -> Iterator[Codes]:
    """Sides (1 low, 2 high) for each estimate in each group. The last is the groups' sizes.

    With `across`, the groups are set against each other, and so take different sides.
    """
    yield np.ones(shape, np.intp)
    yield np.full(shape, 2)
    parts = [list(walk(expr)) for expr in expressions(block)]
    meetings = [
        [int(n.name) for n in nodes if n.kind == "aggregate" and int(n.name) in uncertain]
        for nodes in parts
    ]
    windowed = any(node.kind == "window" for nodes in parts for node in nodes)
    across |= nested or windowed
    colours = _colours([uncertain] if nested else meetings, shape[0])
    if not across and not colours.any():
        return
    bits = max(min(int(colours.max()) + 1, _CORNERED), _SHUFFLED * across)
    masks = np.array(sorted(range(1, 2**bits), key=int.bit_count)).take(colours, mode="wrap")
    signs = np.bitwise_count(np.arange(2**bits)[:, None] & masks) & 1
    order = np.tile(np.arange(2**bits), (shape[1], 1))
    if across and shape[1] > 1:  # numpy.random is slow to import
        order = np.random.default_rng(0).permuted(order, axis=1)
    for chosen in order.T:
        yield 1 + signs[chosen].T.astype(np.intp)


def compare(query: Query, base: list[Cells], others: list[list[Cells]], motions: Motions) -> Answer:
    """Match the scenarios' rows to the answer's by their other columns, and take their range."""
    fixed = [number for number, flag in enumerate(query.estimated) if not flag]
    places = {row: place for place, row in enumerate(_identities(base, fixed))}
    count = len(places)
    found = [[places.setdefault(row, len(places)) for row in _identities(o, fixed)] for o in others]
    seen = np.zeros((len(others) + 1, len(places)), np.bool_)
    for number, where in enumerate([list(range(count)), *found]):
        seen[number, where] = True
    # A row that may be missing is measured by its values, if it has any.
    steady = seen[:, : None if len(fixed) == len(base) else count].all()
    if motions.hidden_order:
        steady &= all(where == sorted(where) for where in found)
    bounds, error, worst = {}, 0.0 if steady and not motions.wild_rows else np.inf, ""
    for number in sorted(set(range(len(base))) - set(fixed)):
        cells = np.full(seen.shape, "null", object)
        cells[0, :count] = base[number]
        for row, (other, where) in enumerate(zip(others, found, strict=True), 1):
            cells[row, where] = other[number]
        computed = query.upper and (query.upper.source or query.outputs[number].kind != "aggregate")
        bounds[number], own = _range(cells, seen, count, bool(computed))
        if motions.outputs[number].wild:
            bounds[number], own = ([_ENDLESS[0]] * count, [_ENDLESS[1]] * count), np.inf
        if own > error:
            error, worst = own, query.names[number]
    return Answer(query.names, base, bounds, error, worst)


def _colours(meetings: list[list[int]], estimates: int) -> Codes:
    """A small number for each estimate, which differs from those of all that it meets."""
    colours = np.zeros(estimates, np.intp)
    for estimate in range(estimates):
        met = {colours[n] for own in meetings if estimate in own for n in own if n < estimate}
        colours[estimate] = min(set(range(len(met) + 1)) - met)
    return colours


def _range(
    cells: Texts, seen: NDArray[np.bool_], count: int, computed: bool
) -> tuple[tuple[Cells, Cells], float]:
    """One column's bounds and error, from its cells in the answer and then in each scenario."""
    missing = cells == "null"
    texts = np.where(missing, "nan", cells)
    for end in (*_ENDLESS, '"NaN"'):
        texts[cells == end] = end.strip('"')
    try:
        numbers = texts.astype(np.float64)
    except ValueError:  # not numbers: a value is either right or wrong
        ends = [sorted(set(own) - {"null"}) or ["null"] for own in cells.T[:count].tolist()]
        wrong = (cells != cells[0]).any()
        return ([e[0] for e in ends], [e[-1] for e in ends]), np.inf if wrong else 0.0
    every = np.arange(cells.shape[1])
    lowest = np.where(missing, np.inf, numbers).argmin(axis=0)
    highest = np.where(missing, -np.inf, numbers).argmax(axis=0)
    lows, highs = cells[lowest, every][:count].tolist(), cells[highest, every][:count].tolist()
    numbers[missing] = 0
    value, low, high = numbers[0], numbers.min(axis=0), numbers.max(axis=0)
    wild = np.isnan(low) & ~np.isnan(numbers).all(axis=0)
    low[wild], high[wild] = -np.inf, np.inf
    # A row that drops out of some scenarios does not show both ends of its range.
    for row in ((wild | ~seen.all(axis=0)) & ~missing[0]).nonzero()[0].tolist():
        lows[row], highs[row] = _ENDLESS
    # Rounding may give one result in every scenario, which is not to pass for an exact one.
    for row in ((low == high) & ~missing[0] & np.isfinite(value) & computed).nonzero()[0].tolist():
        hair = HAIR * max(abs(value[row]), 1)
        lows[row], highs[row] = f"{value[row] - hair:.15g}", f"{value[row] + hair:.15g}"
    error = worst_error(Bounded(value, low, high), ~missing.any(axis=0))
    return (lows, highs), max(error, HAIR * computed)


def _identities(rows: list[Cells], fixed: list[int]) -> Iterator[tuple[object, ...]]:
    repeats: Counter[tuple[str, ...]] = Counter()
    for row in zip(*rows, strict=True):
        key = tuple(row[number] for number in fixed)
        repeats[key] += 1
        yield key, repeats[key]
