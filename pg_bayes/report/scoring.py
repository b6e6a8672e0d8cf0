"""How far an answer's rows are from the true ones."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import zip_longest
from typing import Any, NamedTuple

Row = Sequence[Any]  # JSON values, with numbers as decimals
Key = tuple[Hashable, ...]

_ZERO = Decimal(0)
_ROUNDING = Decimal("1e-9")  # sums of floats differ this much by the order of their terms
_POINTS = 30  # of a column, so that one query with many groups does not fill a plot


class Pair(NamedTuple):
    """A group in the answer and in the truth. Either may lack it."""

    estimated: Row | None
    true: Row | None


class Estimated(NamedTuple):
    """One estimated column of an answer."""

    position: int
    name: str
    kind: str  # count, sum, avg or other


@dataclass(frozen=True)
class ColumnScore:
    """One column's error, and how many of its values' bounds held."""

    name: str
    kind: str
    error: float
    values: int
    held: int
    points: list[tuple[float, float]]  # some true values, each with its estimate


def key_of(row: Row, positions: Iterable[int]) -> Key:
    """Some of a row's values, as what tells its group from the others."""
    return tuple(repr(row[n]) if isinstance(row[n], list | dict) else row[n] for n in positions)


def pair_rows(
    answer: Iterable[Row], truth: Iterable[Row], keys: Sequence[int], values: Sequence[int]
) -> list[Pair]:
    """Match rows by their keys. Those that share a key are matched in order of their values."""

    def order(row: Row) -> list[tuple[str, Any]]:
        return [(type(value).__name__, value) for value in key_of(row, values)]

    groups: dict[Key, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((answer, truth)):
        for row in sorted(rows, key=order, reverse=True):
            groups[key_of(row, keys)][side].append(row)
    return [Pair(*rows) for sides in groups.values() for rows in zip_longest(*sides)]


def score_column(
    column: Estimated, pairs: Sequence[Pair], weights: Sequence[int] | None = None
) -> ColumnScore:
    """Score a column. An answer's row ends with its bounds and its source, as from bn_aqp()."""
    cells: list[Row] = [[row and row[column.position] for row in pair] for pair in pairs]
    held = [
        _holds(pair.estimated[-2], column, true, exists=pair.true is not None)
        for pair, (_, true) in zip(pairs, cells, strict=True)
        if pair.estimated
    ]
    points = [(float(t), float(e)) for e, t in cells if _is_number(e) and _is_number(t)]
    return ColumnScore(
        column.name,
        column.kind,
        _error(cells, weights or [1] * len(pairs)),
        len(held),
        sum(held),
        points[:: len(points) // _POINTS + 1],
    )


def q_error(estimate: float, truth: float) -> float:
    """The factor between two counts, each taken as at least 1."""
    low, high = sorted((max(estimate, 1), max(truth, 1)))
    return high / low


def _error(cells: Sequence[Row], weights: Sequence[int]) -> float:
    """Sum |estimate - truth| over sum |truth|, up to 1. What is absent or NULL counts as 0."""
    wrong = total = _ZERO
    missed, unequal = False, 0
    for (estimate, true), weight in zip(cells, weights, strict=True):
        if not all(value is None or _is_number(value) for value in (estimate, true)):
            unequal += estimate != true  # a text, a time or NaN is either right or wrong
            continue
        estimate, true = estimate or _ZERO, true or _ZERO
        total += weight * abs(true)
        if abs(estimate - true) > _slack(true):
            wrong, missed = wrong + weight * abs(estimate - true), True
    share = min(float(wrong / total), 1.0) if total else float(missed)
    return max(share, unequal / max(len(cells), 1))


def _holds(bounds: Mapping[str, Row], column: Estimated, true: Any, exists: bool) -> bool:
    low, high = bounds[column.name]
    if true is None and column.kind in ("count", "sum") and _is_number(low):
        true = _ZERO  # of no rows
    elif not exists:
        return False
    if all(map(_is_number, (low, true, high))):
        return bool(low - _slack(true) <= true <= high + _slack(true))
    if all(isinstance(value, str) for value in (low, true, high)):
        return bool(min(low, high) <= true <= max(low, high))
    return true in (low, high)


def _slack(true: Decimal) -> Decimal:
    """None for an integer, which has no rounding to excuse."""
    return _ZERO if true.as_tuple().exponent == 0 else abs(true) * _ROUNDING


def _is_number(value: object) -> bool:
    return isinstance(value, Decimal)
