"""Draw random questions from a table's rows, in terms of states, and answer them exactly.

Filters are built around a row that occurs, as people ask about what exists.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.tree import Key, Measure
from pg_bayes.learn.cuts import GROUPS
from pg_bayes.learn.survey import Rows
from pg_bayes.model.column import NUMBERS, ORDERED, Column
from pg_bayes.model.inference import Inference

_MAX_GROUPS = 5000


@dataclass(frozen=True)
class Question:
    aggregate: str  # count, sum or avg
    allowed: dict[int, Allowed]
    keys: tuple[int, ...] = ()
    measured: int | None = None


@dataclass(frozen=True)
class Answer:
    """For every combination of the keys' states, in order; zero where a group does not occur."""

    rows: Values  # those that the aggregate takes in
    values: Values


class Examiner:
    """Asks about some rows of a table. It draws the same questions for the same seed."""

    def __init__(self, columns: Sequence[Column], rows: Rows, seed: int = 0) -> None:
        self._columns, self._rows = columns, rows
        self._random = np.random.default_rng(seed)
        self._filtered = [n for n, column in enumerate(columns) if len(column.values) > 1]
        whole = [n for n in self._filtered if not columns[n].spans]
        self._grouped = [n for n in whole if columns[n].size <= GROUPS]
        numbers = {n: _numbers(columns[n]) for n in self._filtered if columns[n].kind in NUMBERS}
        self._measures = {
            n: [Measure({n: 1.0 * np.isfinite(v)}), Measure({n: np.where(np.isfinite(v), v, 0)})]
            for n, v in numbers.items()
        }

    def counts(self, number: int) -> Iterator[Question]:
        """Plain counts with one to five filters."""
        for _ in range(number if self._filtered else 0):
            yield Question("count", self._filters(self._pick(self._filtered, 1, 5)))

    def aggregates(self, number: int) -> Iterator[Question]:
        """Counts, sums and averages with up to three filters and two grouping columns."""
        for _ in range(number if self._filtered else 0):
            keys = self._pick(self._grouped, 0, 2)
            keys = keys[:1] if prod(self._columns[n].size for n in keys) > _MAX_GROUPS else keys
            allowed = self._filters(self._pick([n for n in self._filtered if n not in keys], 0, 3))
            aggregate = str(self._random.choice(["count", "sum", "avg"]))
            if aggregate == "count" or not self._measures:
                yield Question("count", allowed, tuple(keys))
            else:
                yield Question(
                    aggregate, allowed, tuple(keys), self._pick([*self._measures], 1, 1)[0]
                )

    def truth(self, question: Question, scale: float = 1.0) -> Answer:
        """The answer on the rows, each standing for `scale` rows. A span counts as its mean."""
        kept = np.ones(len(self._rows[0]), np.bool_)
        for column, allowed in question.allowed.items():
            kept &= (allowed.weights(self._columns[column].size) > 0).take(self._rows[column])
        positions = np.flatnonzero(kept)
        means = [
            vector.take(self._rows[column][positions])
            for measure in self.measures_of(question)
            for column, vector in measure.vectors.items()
        ]
        keys = [self._rows[column][positions] for column in question.keys]
        return self._answer(question, keys, np.full(len(positions), scale), means)

    def estimate(self, question: Question, inference: Inference) -> Answer:
        keys = [Key(column, self._columns[column].size) for column in question.keys]
        tally = inference.tally(question.allowed, keys, self.measures_of(question))
        return self._answer(question, tally.keys, tally.rows, tally.means)

    def measures_of(self, question: Question) -> list[Measure]:
        return [] if question.measured is None else self._measures[question.measured]

    def _answer(
        self, question: Question, keys: list[Codes], rows: Values, means: list[Values]
    ) -> Answer:
        sizes = [self._columns[column].size for column in question.keys]
        groups = np.ravel_multi_index(tuple(keys), sizes) if keys else np.zeros(len(rows), np.intp)
        weights = [rows * mean for mean in means] or [rows]
        totals = [np.bincount(groups, w, prod(sizes)).astype(np.float64) for w in weights]
        if question.aggregate == "avg":
            return Answer(totals[0], totals[1] / np.maximum(totals[0], 1e-300))
        return Answer(totals[0], totals[-1])

    def _pick(self, columns: list[int], least: int, most: int) -> list[int]:
        number = self._random.integers(least, most + 1)
        return [columns[n] for n in self._random.permutation(len(columns))[:number]]

    def _filters(self, columns: list[int]) -> dict[int, Allowed]:
        row = self._random.integers(len(self._rows[0]))
        return {column: self._filter(column, int(self._rows[column][row])) for column in columns}

    def _filter(self, number: int, state: int) -> Allowed:
        column, rows = self._columns[number], self._rows[number]
        values, form = len(column.values), self._random.random()
        others = [int(other) for other in self._random.choice(rows, 3) if other < values]
        if state == values or form < (0.0 if column.spans else 0.3 if values <= GROUPS else 0.1):
            return Allowed(state, state + 1)
        if column.kind in ORDERED:
            low, high = min([state, *others[:1]]), max([state, *others[:1]])
            side = self._random.integers(3)
            return Allowed(0 if side == 0 else low, values if side == 1 else high + 1)
        mask = np.zeros(column.size, np.bool_)
        mask[[state, *others] if form > 0.7 else state] = True
        return Allowed.of(mask)


def q_error(truth: Answer, estimate: Answer) -> float:
    """The factor by which a plain count is off."""
    true, guess = max(truth.values[0], 1.0), max(estimate.values[0], 1.0)
    return float(max(true / guess, guess / true))


def relative_error(question: Question, truth: Answer, estimate: Answer) -> float:
    """The groups' errors over their true values, at most 1. Averages are weighted by their rows."""
    weights = truth.rows if question.aggregate == "avg" else np.ones(len(truth.rows))
    wrong, total = weights @ np.abs(estimate.values - truth.values), weights @ np.abs(truth.values)
    return min(1.0, float(wrong / total)) if total else float(wrong > 1e-9)


def _numbers(column: Column) -> Values:
    """Each state's number, or a span's mean. NULL is NaN."""
    numbers = np.array([*map(float, column.values), *[np.nan] * column.has_null])
    if column.spans:
        numbers[column.spans.states] = column.spans.means
    return numbers
