"""Rows that are gone: which groups each can have been in, and the worst that it can have held."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Values
from pg_bayes.errors import Unanswerable
from pg_bayes.model.format import ERAS_PART
from pg_bayes.query.estimates import Bounded, Estimate
from pg_bayes.query.grouper import Grouper
from pg_bayes.query.groups import Groups
from pg_bayes.query.language.syntax import Expr, column
from pg_bayes.query.linear import Expansion
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.filters import alternatives
from pg_bayes.query.states.model import Model
from pg_bayes.query.states.single import selection
from pg_bayes.store.changes import Changes, Era, Limits, unpack_eras

Mask = NDArray[np.bool_]

_MAX_BOXES = 32


class Box(NamedTuple):
    """So many rows are gone, and had only these states of some columns."""

    rows: int
    states: Mapping[int, Mask]


class _Boxes:
    changes: Changes | None = None
    found: list[Box]


def boxes(model: Model, changes: Changes) -> list[Box]:
    """Where a table's removed rows lay."""
    last = model.remember("boxes", [], _Boxes)
    if last.changes is not changes:
        losses = list(_losses(model, changes))
        size = -(-len(losses) // _MAX_BOXES) or 1
        batches = (losses[start : start + size] for start in range(0, len(losses), size))
        last.found, last.changes = [_box(model, batch) for batch in batches], changes
    return last.found


def gone_by_group(groups: Groups, found: Sequence[Box], offset: int) -> tuple[Values, int]:
    """The most rows that each group can have lost, and all of them together.

    The numbers of the boxes' columns are `offset` in the groups' model.
    """
    options = [own.allowed for own in alternatives(groups.model, groups.where)]
    gone, total, classes = np.zeros(groups.count), 0, groups.classes()
    for rows, states in found:
        reached, matches = np.zeros(groups.count, np.bool_), False
        for allowed in options:
            masks = {
                n + offset: mask & (allowed[n + offset].weights(len(mask)) > 0)
                if n + offset in allowed
                else mask
                for n, mask in states.items()
            }
            if all(mask.any() for mask in masks.values()):
                pairs = zip(groups.groupers, classes, strict=True)
                hits = [_classes(grouper, masks).take(own) for grouper, own in pairs]
                reached, matches = reached | np.all(hits, axis=0), True
        gone, total = gone + rows * reached, total + rows * matches
    return gone, total


def fewer(counts: Bounded, gone: Values) -> Bounded:
    """A count that may have lost so many rows."""
    values, lows, highs = counts
    return Bounded.within(values, np.maximum(lows - gone, 0), highs)


def lessened(
    result: Estimate, function: str, number: Expansion, gone: Values, blur: bool
) -> Estimate:
    """A sum or an average. If `blur`, its bounds do not show the greatest value that is stored."""
    assert result.taken is not None
    (values, lows, highs), taken = result.numbers, fewer(result.taken, gone)
    least, most = number.low, number.high
    if blur:
        least, most = -_rounded_up(-least), _rounded_up(most)
    gone = np.minimum(gone, np.ceil(result.taken.highs))
    if function == "avg":
        reach = gone / np.maximum(taken.lows, 1)
        ends = (
            np.maximum(lows - reach * (most - lows), least),
            np.minimum(highs + reach * (highs - least), most),
        )
    else:
        ends = lows - gone * max(most, 0), highs - gone * min(least, 0)
        ends = np.maximum(ends[0], -np.inf if least < 0 else np.minimum(lows, 0)), ends[1]
    # A value that is not finite may have been in any row, so that nothing is known of the rest.
    lows, highs = (
        np.where(gone > 0, np.where(np.isfinite(end), end, sign * np.inf), side)
        for end, side, sign in zip(ends, (lows, highs), (-1, 1), strict=True)
    )
    return result._replace(numbers=Bounded.within(values, lows, highs), taken=taken)


def _rounded_up(number: float) -> float:
    """To a number of one digit.

    >>> _rounded_up(91_234.5), _rounded_up(-17.0)
    (100000.0, -10.0)
    """
    if not number or not np.isfinite(number):
        return number
    unit = 10.0 ** np.floor(np.log10(abs(number)))
    return float(np.ceil(number / unit) * unit)


def _losses(model: Model, changes: Changes) -> Iterator[tuple[int, list[Era]]]:
    """Numbers of rows, each with the eras that they lay in, or with none if that is not known."""
    eras = model.remember("eras", [], lambda: unpack_eras(model.network.annexes.get(ERAS_PART)))
    yield from ((rows, eras.get(oid, [])) for oid, rows in changes.lost.items() if rows)
    for member in changes.members:
        own = eras.get(str(member.oid), [])
        starts, stops = [e.pages.start for e in own], [e.pages.stop for e in own]
        for run in filter(lambda run: run.gone, member.runs):
            first, last = bisect_right(stops, run.pages.start), bisect_left(starts, run.pages.stop)
            yield run.gone, own[first:last]


def _box(model: Model, losses: Sequence[tuple[int, list[Era]]]) -> Box:
    states, rows = {}, sum(rows for rows, _ in losses)
    eras = [era.limits for _, own in losses for era in own]
    if all(own for _, own in losses):
        present = {attribute.name for attribute in model.table.attributes}
        for name in present.intersection(model.network.names, *eras):
            with suppress(Unanswerable, ValueError, ArithmeticError):
                masks = [
                    _within(model, model.domains[name], own) for own in {e[name] for e in eras}
                ]
                states[model.domains[name].number] = np.any(masks, axis=0)
    return Box(rows, states)


def _within(model: Model, domain: Domain, limits: Limits) -> Mask:
    low, high, nulls = limits
    mask = np.zeros(domain.size, np.bool_)
    if low is None or high is None:
        pass
    elif keys := domain.plain_keys():
        start, stop = domain.key(low), domain.key(high)
        first = min(bisect_left(keys, start), bisect_right(keys, start) - 1)
        mask[max(first, 0) : bisect_right(keys, stop)] = True
    else:
        ends = [(">=", low), ("<=", high)]
        tests = (Expr("operator", s, (column(domain.name), Expr("string", v))) for s, v in ends)
        mask = selection(model, domain, Expr("and", "", tuple(tests))).weights(domain.size) > 0
    mask[domain.null :] = nulls
    return mask


def _classes(grouper: Grouper, masks: Mapping[int, Mask]) -> Mask:
    """Which of a key's classes rows with only some states can be in."""
    key = grouper.keys[0]
    if grouper.joint or key.index_ not in masks:
        return np.ones(len(grouper.labels), np.bool_)
    reached = np.zeros(len(grouper.labels), np.bool_)
    for own, shares in grouper.layers or [(key, np.ones(1))]:
        reached[own.classes((masks[key.index_] & (shares > 0)).nonzero()[0])] = True
    return reached
