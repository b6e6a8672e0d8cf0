"""An aggregate's value in each group, with the bounds that it lies within."""

from enum import Enum, auto
from math import isfinite
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.query.language.syntax import Expr
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.polynomials import FLOAT4, FLOAT8, INT8, NUMERIC

# A group, or the rows that an aggregate takes in, count as there from half a row up.
HALF_A_ROW = 0.5
HAIR = 1e-9  # the error of what is not known exactly, though no value shows that

TYPE_NAMES = {INT8: "int8", NUMERIC: "numeric", FLOAT4: "float4", FLOAT8: "float8"}
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


Texts = NDArray[np.object_]  # each a string, or None for NULL


class Demand(Enum):
    """What is wanted of an aggregate that no clique holds."""

    ESTIMATE = auto()  # the network's, with no bounds
    BOUNDS = auto()  # the network's, moved as far as the sample shows it to be off
    CONTRACT = auto()  # the value that the evidence best supports, and only rows that it shows


class Bounded(NamedTuple):
    """A number for each group. Where all are known exactly, the three are one array."""

    values: Values
    lows: Values
    highs: Values

    @classmethod
    def exactly(cls, values: Values) -> "Bounded":
        return cls(values, values, values)

    @classmethod
    def within(cls, values: Values, lows: Values, highs: Values) -> "Bounded":
        """With the values brought within the bounds."""
        if (lows == highs).all():
            return cls.exactly(lows)
        return cls(np.minimum(np.maximum(values, lows), highs), lows, highs)

    @property
    def exact(self) -> bool:
        return self.lows is self.values

    @property
    def doubtful(self) -> NDArray[np.bool_]:
        """Of counts: where there may be some rows, or none."""
        return (self.lows < HALF_A_ROW) & (self.highs >= HALF_A_ROW)


class Estimate(NamedTuple):
    """A numeric aggregate. It is NULL where `taken`, the rows that it takes in, are too few."""

    numbers: Bounded
    taken: Bounded | None  # None for a count, which is never NULL
    type: int
    scale: int | None = None

    def rounded(self, side: int) -> Values:
        """The values (side 0), lows (1) or highs (2) at the type's scale. Bounds round outwards."""
        numbers = self.numbers[side]
        if self.scale is None:
            return numbers
        nearest = numbers.round(min(self.scale, 15)) + 0.0  # the sum turns -0 into 0
        if not side or self.numbers.exact:
            return nearest
        step = 10.0 ** -min(self.scale, 15) * (-1 if side == 1 else 1)
        return nearest + step * ((numbers - nearest) / step > 1e-3)

    def texts(self, side: int, groups: Codes) -> list[str | None]:
        """One side of some groups, as PostgreSQL reads them."""
        numbers = self.rounded(side).take(groups)
        largest = np.maximum.reduce(np.abs(numbers), initial=0)
        if self.type == INT8 and largest < 2.0**62:
            return blank(
                list(map(str, numbers.astype(np.int64).tolist())), self.taken, side, groups
            )
        if self.scale is not None and self.scale <= 15:
            pattern = f"%.{self.scale}f"
        else:  # more digits of an estimate would only take longer to write and to read
            exact = self.numbers.exact or (self.numbers.lows == self.numbers.highs).any()
            pattern = "%r" if exact else "%.13g"
        texts: list[str | None] = [pattern % number for number in numbers.tolist()]
        if not isfinite(largest):
            texts = [_NOT_FINITE.get(text or "", text) for text in texts]
        return blank(texts, self.taken, side, groups)


class Pick(NamedTuple):
    """An aggregate that is one of its argument's values, given by a row that has that value."""

    expr: Expr
    domains: list[Domain]
    rows: list[list[Texts]]  # for each side, each column's text in each group
    taken: Bounded
    exact: bool


def blank(
    texts: list[str | None], taken: Bounded | None, side: int, groups: Codes
) -> list[str | None]:
    """Make NULL the values that take in no row, and the bounds of those that can take in none."""
    if taken:
        for position in (taken[2 if side else 0].take(groups) < HALF_A_ROW).nonzero()[0].tolist():
            texts[position] = None
    return texts
