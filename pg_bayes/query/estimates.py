"""An aggregate's value in each group, with the bounds that it lies within."""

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

TYPE_NAMES = {INT8: "int8", NUMERIC: "numeric", FLOAT4: "float4", FLOAT8: "float8"}
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


Texts = NDArray[np.object_]  # each a string, or None for NULL


class Bounded(NamedTuple):
    """A number for each group. Where all are known exactly, the three are one array."""

    values: Values
    lows: Values
    highs: Values

    @classmethod
    def around(
        cls, values: Values, widths: Values | None, least: float = -np.inf, most: float = np.inf
    ) -> "Bounded":
        if widths is None:
            return cls(values, values, values)
        lows = np.minimum(np.maximum(values - widths, least), values)
        return cls(values, lows, np.maximum(np.minimum(values + widths, most), values))

    @property
    def exact(self) -> bool:
        return self.lows is self.values


class Estimate(NamedTuple):
    """A numeric aggregate. It is NULL where `taken`, the rows that it takes in, are too few."""

    numbers: Bounded
    taken: Bounded | None  # None for a count, which is never NULL
    type: int
    scale: int | None = None

    def texts(self, side: int, groups: Codes) -> list[str | None]:
        """Some groups' values (side 0), lows (1) or highs (2), as PostgreSQL reads them."""
        numbers = self.numbers[side].take(groups)
        if self.type == INT8 and numbers @ numbers < 2.0**124:
            return blank(
                list(map(str, np.rint(numbers).astype(np.int64).tolist())), self.taken, groups
            )
        if self.scale is not None:
            numbers = numbers.round(min(self.scale, 15)) + 0.0  # the sum turns -0 into 0
        if self.scale is not None and self.scale <= 15:
            pattern = f"%.{self.scale}f"
        else:  # more digits of an estimate would only take longer to write and to read
            pattern = "%r" if self.numbers.exact else "%.13g"
        texts: list[str | None] = [pattern % number for number in numbers.tolist()]
        if not isfinite(numbers @ numbers):
            texts = [_NOT_FINITE.get(text or "", text) for text in texts]
        return blank(texts, self.taken, groups)


class Pick(NamedTuple):
    """An aggregate that is one of its argument's values, given by a row that has that value."""

    expr: Expr
    domains: list[Domain]
    rows: list[list[Texts]]  # for each side, each column's text in each group
    taken: Bounded
    exact: bool


def blank(texts: list[str | None], taken: Bounded | None, groups: Codes) -> list[str | None]:
    """Make NULL the values of groups in which an aggregate takes in no row."""
    if taken:
        for position in (taken.values.take(groups) < HALF_A_ROW).nonzero()[0].tolist():
            texts[position] = None
    return texts
