"""Sparse messages, and joins with indexed tables whose cost follows the message alone.

A message holds logarithms. One scale for all its cells would not do: a state that long evidence has
made 1e-400 times as likely as another must still be there when later evidence turns to it.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import (
    MAX_JOIN_CELLS,
    MAX_NUMBERS,
    Codes,
    Sparse,
    Values,
    add_up,
    check_size,
    combine,
    representatives,
    runs,
)
from pg_bayes.errors import TooLarge

# From the posterior of each cell that an operation made, to that of each cell that it took.
Backward = Callable[[Values], Values]

_PAST_ALL_KEYS = np.iinfo(np.int64).max


class Message(NamedTuple):
    """Distinct cells that are possible: each variable's state, and the logarithm of a weight."""

    codes: dict[int, Codes]
    logs: Values

    def probabilities(self) -> Values:
        weights: Values = np.exp(self.logs - self.logs.max(initial=-np.inf))
        weights /= weights.sum()
        return weights


class Scope(NamedTuple):
    """Some variables, whose combinations of states are numbered by one key."""

    variables: tuple[int, ...]
    sizes: tuple[int, ...]

    def keys_of(self, factor: Sparse) -> Codes:
        columns = [factor.codes[factor.indices.index(variable)] for variable in self.variables]
        return self._keys(columns, factor.cells)

    def keys_in(self, message: Message) -> Codes:
        return self._keys([message.codes[v] for v in self.variables], len(message.logs))

    def _keys(self, columns: Sequence[Codes], cells: int) -> Codes:
        if len(columns) == 1:
            return columns[0]
        if (span := prod(self.sizes)) >= _PAST_ALL_KEYS:
            raise TooLarge(
                f"a table has {span:,} combinations of states, and the limit is 2^63",
                "Give each variable and each reading fewer variables to depend on.",
            )
        return np.ravel_multi_index(columns, self.sizes) if columns else np.zeros(cells, np.intp)


class Rows:
    """The distinct keys of some cells. One more row, the last, stands for every other key."""

    def __init__(self, keys: Codes) -> None:
        self.keys = np.unique(np.append(keys, _PAST_ALL_KEYS))

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: Codes) -> Codes:
        rows = self.keys.searchsorted(keys)
        rows[self.keys[rows] != keys] = len(self.keys) - 1
        return rows


class Table:
    """P(variables | parents), indexed by the parents. Where it has no row, the states are 0."""

    def __init__(self, variables: Sequence[int], parents: Scope, factor: Sparse) -> None:
        self.parents = parents
        keys = parents.keys_of(factor)
        possible = factor.values.nonzero()[0]
        order = possible[keys[possible].argsort(kind="stable")]
        self.rows = Rows(keys[order])
        columns = {variable: factor.codes[factor.indices.index(variable)] for variable in variables}
        self.states = {variable: np.append(own[order], 0) for variable, own in columns.items()}
        self.probabilities = np.append(factor.values[order], 1.0)
        self.row_of_cell = np.append(self.rows.find(keys[order]), len(self.rows) - 1)


class Join:
    """Multiplies a message by a table, and so brings in the table's variables."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._lengths = np.bincount(table.row_of_cell)
        self._starts = self._lengths.cumsum() - self._lengths
        self._logs = np.log(table.probabilities)

    def __call__(self, message: Message) -> tuple[Message, Backward]:
        rows = self._table.rows.find(self._table.parents.keys_in(message))
        lengths, states = self._lengths[rows], self._table.states
        limit = min(MAX_JOIN_CELLS, MAX_NUMBERS // (len(message.codes) + len(states) + 1))
        check_size(int(lengths.sum()), limit)
        cells = runs(self._starts[rows], lengths)
        joined, backward = take(message, np.arange(len(rows)).repeat(lengths))
        codes = joined.codes | {variable: column[cells] for variable, column in states.items()}
        return Message(codes, joined.logs + self._logs[cells]), backward


class Likelihood(NamedTuple):
    """A product of weights for each row, held so that one of them can be divided out again.

    Each row has two terms: the logarithm of its positive weights, and its number of zeros.
    """

    rows: Rows
    terms: Values

    @classmethod
    def of(cls, rows: Rows, weights: Values) -> "Likelihood":
        zeros = weights == 0
        return cls(rows, np.column_stack((np.log(weights + zeros), zeros)))

    @classmethod
    def of_cells(cls, scope: Scope, factor: Sparse) -> "Likelihood":
        """From a factor, which is zero outside its cells."""
        rows = Rows(keys := scope.keys_of(factor))
        return cls.of(rows, add_up(rows.find(keys), factor.values, len(rows)))

    @classmethod
    def product(cls, parts: Sequence["Likelihood"]) -> "Likelihood":
        """Multiply likelihoods of one scope, in time that follows their own rows."""
        rows = Rows(keys := np.concatenate([part.rows.keys for part in parts]))
        elsewhere = np.array([part.terms[-1] for part in parts])
        changes = np.concatenate([part.terms - part.terms[-1] for part in parts])
        return cls(rows, add_up(rows.find(keys), changes.T, len(rows)).T + elsewhere.sum(0))

    def inverse(self) -> "Likelihood":
        return Likelihood(self.rows, -self.terms)


def weigh(message: Message, scope: Scope, parts: Sequence[Likelihood]) -> tuple[Message, Backward]:
    """Multiply a message by likelihoods, and drop the cells that they rule out."""
    keys = scope.keys_in(message)
    terms = np.zeros((len(keys), 2))
    for part in parts:
        terms += part.terms[part.rows.find(keys)]
    weighed = Message(message.codes, message.logs + terms[:, 0])
    return take(weighed, (terms[:, 1] == 0).nonzero()[0])


def sum_onto(message: Message, scope: Scope) -> tuple[Message, Backward]:
    """Sum over every variable but these."""
    if message.codes.keys() == set(scope.variables):
        return message, lambda posterior: posterior
    columns = [message.codes[variable] for variable in scope.variables]
    groups, count = combine(columns, scope.sizes, len(message.logs))
    peaks = np.full(count, -np.inf)
    np.maximum.at(peaks, groups, message.logs)
    weights = np.exp(message.logs - peaks[groups])
    totals = add_up(groups, weights, count)
    first = representatives(groups, count)
    codes = {variable: message.codes[variable][first] for variable in scope.variables}
    summed = Message(codes, peaks + np.log(totals))
    return summed, lambda posterior: (posterior / totals)[groups] * weights


def take(message: Message, cells: Codes) -> tuple[Message, Backward]:
    """Keep some cells, or repeat them."""
    codes = {variable: column[cells] for variable, column in message.codes.items()}
    taken = Message(codes, message.logs[cells])
    return taken, lambda posterior: add_up(cells, posterior, len(message.logs))
