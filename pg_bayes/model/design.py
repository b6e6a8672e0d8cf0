"""How likely each row of a table is to be in its sample."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.model.packing import Reader, Writer, require

MAX_DOUBLINGS = 40


class Design(NamedTuple):
    """Each row is drawn by itself, at a rate that doubles as often as any of its states asks.

    So far tails and rare values are drawn more often than the rest, or with certainty.
    """

    rate: float
    doublings: Mapping[int, Codes]  # for each state of the columns that have any

    def boosts(self, states: Callable[[int], Codes], rows: int) -> Values:
        """How many times the rate some rows are drawn at, given each column's states in them."""
        most = np.zeros(rows, np.uint8)
        for column, doublings in self.doublings.items():
            np.maximum(most, doublings.astype(np.uint8).take(states(column)), out=most)
        return _POWERS.take(most)

    def weights(self, boosts: Values) -> Values:
        """The rows that each of those stands for, if it is drawn."""
        return np.maximum(1 / (self.rate * boosts), 1)

    def heaviest(self, column: int) -> Values | None:
        """The greatest weight that a row in each state can have, unless all are alike."""
        doublings = self.doublings.get(column)
        return None if doublings is None else self.weights(_POWERS.take(doublings))

    def write(self, out: Writer) -> None:
        out.floats(np.array([self.rate]))
        out.number(len(self.doublings))
        for column, doublings in self.doublings.items():
            out.number(column)
            out.integers(doublings)

    @classmethod
    def read(cls, source: Reader, columns: int, size: Callable[[int], int]) -> "Design":
        (rate,), doublings = source.floats(1).tolist(), {}
        require(2.0**-MAX_DOUBLINGS <= rate <= 1, "rate")
        for _ in range(source.number(columns)):
            column = source.number(columns - 1)
            doublings[column] = source.integers(size(column), MAX_DOUBLINGS)
        return cls(rate, doublings)


_POWERS: Values = np.exp2(np.arange(MAX_DOUBLINGS + 1, dtype=np.float64))
