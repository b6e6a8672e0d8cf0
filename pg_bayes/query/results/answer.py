"""A model's answer as rows, and the error that it may have."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes
from pg_bayes.query.aggregates import Grouping
from pg_bayes.query.bounds.confidence import FLOOR
from pg_bayes.query.estimates import HAIR, HALF_A_ROW, Bounded, Estimate
from pg_bayes.query.language.question import Query
from pg_bayes.query.language.statement import unique

Cells = list[str]  # a column's values, as JSON


class Answer(NamedTuple):
    """Columns of values, with lows and highs for those that are estimated."""

    names: list[str]
    columns: list[Cells]
    bounds: dict[int, tuple[Cells, Cells]]
    error: float  # the most that any value may be off, as the contract measures it
    worst: str = ""

    def objects(self) -> list[str]:
        """Each row as a JSON object."""
        template = _templates(tuple(self.names), tuple(self.bounds))[0]
        ends = [cells for pair in self.bounds.values() for cells in pair]
        return [template % row for row in zip(*self.columns, *ends, strict=True)]

    def records(self) -> Iterator[tuple[list[str | None], str]]:
        """Each row's values as text, and its bounds as JSON."""
        template = _templates(tuple(self.names), tuple(self.bounds))[1]
        for number, row in enumerate(zip(*self.columns, strict=True)):
            ends = tuple(cells[number] for pair in self.bounds.values() for cells in pair)
            texts = [json.loads(cell) if cell[0] in '"n' else cell for cell in row]
            yield texts, template % ends


@lru_cache(maxsize=256)
def _templates(names: tuple[str, ...], bounded: tuple[int, ...]) -> tuple[str, str]:
    """The JSON of a row and of its bounds, with a %s for each cell."""
    keys = [json.dumps(name, ensure_ascii=False).replace("%", "%%") for name in unique([*names])]
    bounds = "{" + ", ".join(f"{keys[column]}: [%s, %s]" for column in bounded) + "}"
    fields = "".join(f"{key}: %s, " for key in keys)
    return f'{{{fields}"_bounds": {bounds}, "_source": "model"}}', bounds


def plain_answer(query: Query, grouping: Grouping) -> Answer:
    """The answer to a query whose columns are just keys and numeric aggregates."""
    keyed, sizes = grouping.keyed, grouping.sizes
    there = sizes.values >= HALF_A_ROW if grouping.keys else np.ones(1, np.bool_)
    shown = there.nonzero()[0]
    classes = [key.classes for key in keyed]
    if query.order:
        ranks = [
            classes[key].take(shown).astype(np.intp) * (-1 if down else 1)
            for key, down in query.order
        ]
        shown = shown.take(np.lexsort(ranks[::-1]))
    columns, bounds = [], {}
    error, worst = rows_error(grouping, any(o.kind != "key" for o in query.outputs)), ""
    for position, output in enumerate(query.outputs):
        number = int(output.name)
        if output.kind == "key":
            labels = keyed[number].labels
            columns.append([labels[label] for label in classes[number].take(shown).tolist()])
            continue
        estimate = grouping.aggregates[number]
        assert isinstance(estimate, Estimate)
        columns.append(values := _cells(estimate, 0, shown))
        exact = estimate.numbers.exact
        bounds[position] = (
            (values, values) if exact else (_cells(estimate, 1, shown), _cells(estimate, 2, shown))
        )
        if (own := column_error(estimate, None if sizes.exact else there)) > error:
            error, worst = own, query.names[position]
    return Answer(query.names, columns, bounds, error, worst)


def rows_error(grouping: Grouping, valued: bool) -> float:
    """Infinite if a row may be invented, or may be missing with no values to measure that by.

    It is never zero while a row, or whether a value is NULL, is in doubt.
    """
    if not all(key.complete for key in grouping.keyed):
        return np.inf
    error = 0.0
    for rows in (grouping.sizes, *(result.taken for result in grouping.aggregates)):
        if rows and not rows.exact and (doubtful := rows.doubtful).any():
            shown = (rows.values >= HALF_A_ROW) | (not valued)
            if rows is grouping.sizes and grouping.keys and (doubtful & shown).any():
                return np.inf
            error = HAIR
    return error


def worst_error(numbers: Bounded, certain: NDArray[np.bool_]) -> float:
    """The most that a column's values may be off, if the truths lie within their bounds.

    An error is relative to the truth, or to `FLOOR` of the largest value that is `certain` to be
    there. A missing value counts as 0. Here the second may be off by 3, which is 15% of 20:

    >>> numbers = Bounded(*np.array([[2000.0, 0], [2000, 0], [2100, 3]]))
    >>> round(worst_error(numbers, np.array([True, False])), 2)
    0.15
    """
    values, lows, highs = numbers
    known = ((lows == values) & (highs == values)) | (np.isnan(lows) & np.isnan(highs))
    if known.all():
        return 0.0
    nearest = np.maximum(np.maximum(lows, -highs), 0)  # to zero
    floor = FLOOR * nearest[certain & np.isfinite(nearest)].max(initial=0)
    truths = lows, highs, *(np.clip(end, lows, highs) for end in (-floor, floor))
    errors = [np.abs(values - truth) / np.maximum(np.abs(truth), floor) for truth in truths]
    misses = np.where(np.equal(values, truths), 0, errors)[:, ~known]
    return float(np.nan_to_num(misses, nan=np.inf, posinf=np.inf).max())


def column_error(estimate: Estimate, there: NDArray[np.bool_] | None = None) -> float:
    """The `worst_error` of an aggregate, where only some groups are `there` in the answer."""
    taken = estimate.taken
    if estimate.numbers.exact and there is None and (not taken or taken.exact):
        return 0.0
    there = np.ones(len(estimate.numbers.values), np.bool_) if there is None else there
    values, lows, highs = map(estimate.rounded, range(3))
    certain = there
    if taken:  # NULL counts as 0, in the answer and in the truth
        there, certain = there & (taken.values >= HALF_A_ROW), there & (taken.lows >= HALF_A_ROW)
        lows, highs = (np.where(taken.highs >= HALF_A_ROW, side, 0) for side in (lows, highs))
    lows = np.where(certain, lows, np.minimum(lows, 0))
    highs = np.where(certain, highs, np.maximum(highs, 0))
    return worst_error(Bounded(np.where(there, values, 0), lows, highs), certain)


def _cells(estimate: Estimate, side: int, groups: Codes) -> Cells:
    texts = estimate.texts(side, groups)
    if None not in texts and np.isfinite(estimate.numbers[side]).all():
        return cast(Cells, texts)
    return ["null" if t is None else t if t[-1] <= "9" else f'"{t}"' for t in texts]
