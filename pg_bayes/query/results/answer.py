"""A model's answer as rows, and the error that it may have."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.query.aggregates import Grouping
from pg_bayes.query.estimates import HALF_A_ROW, Bounded, Estimate
from pg_bayes.query.language.question import Query
from pg_bayes.query.language.statement import unique

Cells = list[str]  # a column's values, as JSON


class Answer(NamedTuple):
    """Columns of values, with lows and highs for those that are estimated."""

    names: list[str]
    columns: list[Cells]
    bounds: dict[int, tuple[Cells, Cells]]
    # The bound on the worst column's error: sum |estimate - truth| over sum |truth|.
    error: float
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
    groups = grouping.groups
    shown = (groups.rows >= HALF_A_ROW).nonzero()[0] if grouping.keys else np.zeros(1, np.intp)
    classes = groups.classes()
    if query.order:
        ranks = [
            classes[key].take(shown).astype(np.intp) * (-1 if down else 1)
            for key, down in query.order
        ]
        shown = shown.take(np.lexsort(ranks[::-1]))
    columns, bounds = [], {}
    error, worst = (0.0 if query.question.aggregates else rows_error(groups.sizes)), ""
    for position, output in enumerate(query.outputs):
        number = int(output.name)
        if output.kind == "key":
            labels = groups.groupers[number].labels
            columns.append([labels[label] for label in classes[number].take(shown).tolist()])
            continue
        estimate = grouping.aggregates[number]
        assert isinstance(estimate, Estimate)
        columns.append(values := _cells(estimate, 0, shown))
        exact = estimate.numbers.exact
        bounds[position] = (
            (values, values) if exact else (_cells(estimate, 1, shown), _cells(estimate, 2, shown))
        )
        averages = query.question.aggregates[number].function == "avg"
        if (own := column_error(estimate, groups.sizes, averages)) > error:
            error, worst = own, query.names[position]
    return Answer(query.names, columns, bounds, error, worst)


def column_error(estimate: Estimate, sizes: Bounded, averages: bool) -> float:
    """A column's error at the ends of its bounds, with groups that may be missing or invented."""
    values, lows, highs = estimate.numbers
    taken = estimate.taken or sizes
    if estimate.numbers.exact and taken.exact:
        return 0.0
    shown = taken.values >= HALF_A_ROW
    if not np.isfinite(values).all() or (not shown.any() and taken.highs.any()):
        return np.inf
    widths, magnitudes = np.maximum(values - lows, highs - values), np.abs(values)
    if averages:
        # An average is lost whole if its group is, and weighs as much as its rows.
        widths = (
            np.where(taken.lows < HALF_A_ROW, np.maximum(widths, magnitudes), widths) * taken.values
        )
        magnitudes = magnitudes * taken.values
    invented = ghost_share(taken) if averages else 0.0
    # Each group that is left out is unlikely, so their errors add up as independent ones do.
    hidden = magnitudes[~shown].sum() + np.sqrt((widths[~shown] ** 2).sum())
    if not magnitudes[shown].any() and not (taken.lows >= HALF_A_ROW).any() and shown.any():
        return np.inf  # a zero that may be a NULL
    return max(invented, relative(widths[shown].sum() + hidden, magnitudes[shown].sum()))


def ghost_share(taken: Bounded) -> float:
    """The share of values that may have no rows at all, and so be wrong however few they claim."""
    shown = taken.values >= HALF_A_ROW
    ghosts = np.maximum(np.exp(-taken.values[shown & (taken.lows < HALF_A_ROW)]), 0.1).sum()
    return float(2 * ghosts / max(shown.sum(), 1))


def rows_error(sizes: Bounded) -> float:
    """The share of the groups that may be missing or invented."""
    if sizes.exact:
        return 0.0
    shown = sizes.values >= HALF_A_ROW
    unsure = (shown & (sizes.lows < HALF_A_ROW)).sum() + sizes.values[~shown].sum()
    return relative(unsure, shown.sum())


def relative(error: float | Values, total: float | Values) -> float:
    return float(error / total) if total and error == error else np.inf if error else 0.0


def _cells(estimate: Estimate, side: int, groups: Codes) -> Cells:
    texts = estimate.texts(side, groups)
    if None not in texts and np.isfinite(estimate.numbers[side]).all():
        return cast(Cells, texts)
    return ["null" if t is None else t if t[-1] <= "9" else f'"{t}"' for t in texts]
