"""Bounds for whatever the server computes from the aggregates.

The query's upper part runs again with the aggregates at the ends of their bounds. The range of each
result is its bound, and a row that comes and goes counts as error.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.query.estimates import Texts
from pg_bayes.query.language.question import Query
from pg_bayes.query.language.syntax import Select, expressions, walk
from pg_bayes.query.results.answer import Answer, Cells, relative

_MIXED_SCENARIOS = 8

_ENDLESS = '"-Infinity"', '"Infinity"'  # as JSON has them


def mixes(block: Select, uncertain: list[int], cut: bool) -> bool:
    """Whether a result depends on several estimates, which all low and all high do not bound."""
    if cut and (block.limit or block.offset):
        return True
    for expr in expressions(block):
        nodes = list(walk(expr))
        moving = [n for n in nodes if n.kind == "aggregate" and int(n.name) in uncertain]
        if len(moving) > 1 or (moving and any(node.kind == "window" for node in nodes)):
            return True
    return False


def scenarios(estimates: int, groups: int, mixed: bool) -> Iterator[Codes]:
    """Sides (1 low, 2 high) for each estimate in each group."""
    yield np.ones((estimates, groups), np.intp)
    yield np.full((estimates, groups), 2)
    if mixed:
        # Any two of the first seven estimates meet at all four corners, in every group.
        signs = np.bitwise_count(
            np.arange(_MIXED_SCENARIOS)[:, None] & (np.arange(estimates) % 7 + 1)
        )
        order = np.tile(np.arange(_MIXED_SCENARIOS), (groups, 1))
        if groups > 1:  # numpy.random is slow to import
            order = np.random.default_rng(0).permuted(order, axis=1)
        for chosen in order.T:
            yield 1 + (signs[chosen].T & 1).astype(np.intp)


def compare(
    query: Query, base: list[Cells], others: list[list[Cells]], weights: list[Values | None]
) -> Answer:
    """Match the scenarios' rows to the answer's by their other columns, and take their range."""
    fixed = [number for number, flag in enumerate(query.estimated) if not flag]
    places = {row: place for place, row in enumerate(_identities(base, fixed))}
    count = len(places)
    found = [[places.setdefault(row, len(places)) for row in _identities(o, fixed)] for o in others]
    seen = np.zeros((len(others) + 1, len(places)), np.bool_)
    for number, where in enumerate([list(range(count)), *found]):
        seen[number, where] = True
    flickers = np.asarray(~seen.all(axis=0))
    bounds, error, worst = (
        {},
        relative(flickers.sum(), count) if len(fixed) == len(base) else 0.0,
        "",
    )
    for number in sorted(set(range(len(base))) - set(fixed)):
        cells = np.full(seen.shape, "null", object)
        cells[0, :count] = base[number]
        for row, (other, where) in enumerate(zip(others, found, strict=True), 1):
            cells[row, where] = other[number]
        bounds[number], own = _range(cells, count, flickers, weights[number])
        if own > error:
            error, worst = own, query.names[number]
    return Answer(query.names, base, bounds, error, worst)


def _range(
    cells: Texts, count: int, flickers: NDArray[np.bool_], weights: Values | None
) -> tuple[tuple[Cells, Cells], float]:
    """One column's bounds and error, from its cells in the answer and then in each scenario."""
    missing = cells == "null"
    unsteady = flickers | (missing.any(axis=0) & ~missing.all(axis=0))
    texts = np.where(missing, "nan", cells)
    for end in _ENDLESS:
        texts[cells == end] = end.strip('"')
    try:
        numbers = texts.astype(np.float64)
    except ValueError:  # not numbers: a value is either right or wrong
        ends = [sorted(set(own) - {"null"}) or ["null"] for own in cells.T[:count].tolist()]
        wrong = unsteady | (cells != cells[0]).any(axis=0)
        return ([e[0] for e in ends], [e[-1] for e in ends]), relative(wrong.sum(), count)
    every = np.arange(cells.shape[1])
    lowest = np.where(missing, np.inf, numbers).argmin(axis=0)
    highest = np.where(missing, -np.inf, numbers).argmax(axis=0)
    lows, highs = cells[lowest, every][:count].tolist(), cells[highest, every][:count].tolist()
    value, low, high = (np.nan_to_num(numbers[row, every]) for row in (0, lowest, highest))
    widths = np.where(missing[0], 0, np.maximum(value - low, high - value))
    # A row that drops out of some scenarios does not show both ends of its range.
    for row in (unsteady & ~missing[0]).nonzero()[0].tolist():
        reach = widths[row] if missing[1:, row].sum() < len(cells) - 1 else abs(value[row])
        lows[row], highs[row] = f"{value[row] - reach:.15g}", f"{value[row] + reach:.15g}"
        if reach >= np.finfo(np.float64).max:
            lows[row], highs[row] = _ENDLESS
    widths = np.where(unsteady, np.maximum(np.abs(low), np.abs(high)), widths)
    if weights is not None:
        weights = np.append(weights, np.full(len(value) - count, weights.min(initial=1)))
        widths, value = widths * weights, value * weights
    error = relative(widths.sum(), np.abs(value).sum())
    return (lows, highs), np.inf if unsteady.all() and unsteady.any() else error


def _identities(rows: list[Cells], fixed: list[int]) -> Iterator[tuple[object, ...]]:
    repeats: Counter[tuple[str, ...]] = Counter()
    for row in zip(*rows, strict=True):
        key = tuple(row[number] for number in fixed)
        repeats[key] += 1
        yield key, repeats[key]
