"""How far a model's answers stray from the truth, as measured when it was trained.

If the network were the truth, a total would still differ from its mean by chance, with a variance
that a contraction gives: the noise. The dependences that the network lacks add a bias, which grows
with the rows that are in doubt, but more slowly, as the many values of a large group even out. So
half of a 95% interval is

    factor * sqrt(noise * (1 + bias * sqrt(rows * all rows)))

where the logarithm of `bias` is a sum of weights, one for each feature of the question.
"""

from collections.abc import Mapping, Sequence
from math import exp, isfinite
from typing import Any

import numpy as np

from pg_bayes.engine.factors import Values
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.relation import Allowed
from pg_bayes.model.inference import Inference, Shape
from pg_bayes.model.packing import require

KINDS = ("count", "sum", "avg")
# For a model with too little room or too few questions for its own: a fifth of the rows in doubt.
DEFAULT_WEIGHTS = {"": -3.2}
DEFAULT_FACTOR = 3.0
# What was not drawn gets a wider interval of its nearest kind.
_LIKE = {"spread": ("avg", 1.5), "rank": ("count", 1.5)}
_RARITIES = (0.1, 0.01, 0.001)


# A contraction, as far as its bias depends on it.
Source = tuple[Shape, Mapping[int, Allowed]]


class Calibration:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        stored = inference.network.notes
        self._weights = _numbers(stored.get("weights", DEFAULT_WEIGHTS))
        self._measured = "weights" in stored
        self._factors = _numbers(stored.get("factors", {}))
        self._structures = Memo(self._structure, limit=1024)

    def widths(self, kind: str, sources: Sequence[Source], noise: Values, rows: Values) -> Values:
        """Half the width of each group's interval."""
        kind, margin = _LIKE.get(kind, (kind, 1.0))
        exponents = [
            sum([self._weights.get(name, 0.0) for name in self.features(kind, source)])
            for source in sources
        ]
        bias = exp(min(max(exponents, default=0.0), 5.0))
        factor = margin * abs(self._factors.get(kind, DEFAULT_FACTOR))
        rows = self.exposure(rows) if self._measured else rows
        return np.sqrt(noise * (factor**2 + factor**2 * bias * rows))

    def exposure(self, rows: Values) -> Values:
        """What a bias grows with. It scales with the table, so a sample can measure the bias."""
        return np.sqrt(rows * np.maximum(rows, self._inference.network.rows))

    def features(self, kind: str, source: Source) -> list[str]:
        """What predicts a bias: the links crossed, the columns they hide, and how few rows of
        those are kept, since a rare value may be unlike all that it shares a bin with.
        """
        shape, allowed = source
        names, hidden = self._structures[shape]
        rare = min(
            [self._inference.share(c, allowed[c]) for c in hidden if c in allowed], default=1
        )
        return [kind, *names, *(f"under {limit}" for limit in _RARITIES if rare < limit)]

    def _structure(self, shape: Shape) -> tuple[list[str], list[int]]:
        inference, columns = self._inference, shape.columns
        families = inference.families(columns) if columns else frozenset()
        links = [f for f in families if inference.network.families[f].parent in families]
        # A link passes on all that there is to know of a column that both its sides hold.
        hidden = [column for column in columns if not families <= inference.holders(column)]
        names = ["", f"links {min(len(links), 3)}", f"hidden {min(len(hidden), 4)}"]
        names += [f"columns {min(len(columns), 5)}", *(f"l{link}" for link in links)]
        return names + [f"h{c}" for c in hidden] + [f"m{c}" for c in shape.measured], hidden


def _numbers(stored: Any) -> Mapping[str, float]:
    require(
        isinstance(stored, dict)
        and all(isinstance(value, float) and isfinite(value) for value in stored.values()),
        "calibration",
    )
    return dict(stored)
