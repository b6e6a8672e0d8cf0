"""How far a model's answers stray from the truth, as measured when it was trained.

If the network were the truth, a total would still differ from its mean by chance, with a variance
that a contraction gives: the noise. The dependences that the network lacks add a bias, which grows
with the rows that are in doubt. So half of a 95% interval is

    factor * sqrt(noise * (1 + bias * rows))

where the logarithm of `bias` is a sum of weights, one for each feature of the question.
"""

from collections.abc import Mapping, Sequence
from math import exp, isfinite
from typing import Any

import numpy as np

from pg_bayes.engine.factors import Values
from pg_bayes.engine.memo import Memo
from pg_bayes.model.inference import Inference, Shape
from pg_bayes.model.packing import require

KINDS = ("count", "sum", "avg")
# For a model with too little room or too few questions for its own: a bias of a fifth.
DEFAULT_WEIGHTS = {"": -3.2}
DEFAULT_FACTOR = 3.0
# What was not drawn gets a wider interval of its nearest kind.
_LIKE = {"spread": ("avg", 1.5), "extreme": ("count", 1.5)}


class Calibration:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        stored = inference.network.notes
        self._weights = _numbers(stored.get("weights", DEFAULT_WEIGHTS))
        self._factors = _numbers(stored.get("factors", {}))
        self._biases: Memo[tuple[str, Shape], float] = Memo(self._bias, limit=1024)

    def widths(self, kind: str, shapes: Sequence[Shape], noise: Values, rows: Values) -> Values:
        """Half the width of each group's interval."""
        kind, margin = _LIKE.get(kind, (kind, 1.0))
        bias = max([self._biases[kind, shape] for shape in shapes], default=0.0)
        factor = margin * abs(self._factors.get(kind, DEFAULT_FACTOR))
        return np.sqrt(noise * (factor**2 + factor**2 * bias * rows))

    def _bias(self, question: tuple[str, Shape]) -> float:
        found = features(self._inference, *question)
        return exp(min(sum(self._weights.get(name, 0.0) for name in found), 5.0))


def features(inference: Inference, kind: str, shape: Shape) -> list[str]:
    """What predicts a question's bias: the links that it crosses, and the columns they hide."""
    columns = shape.columns
    families = inference.families(columns) if columns else frozenset()
    links = [f for f in families if inference.network.families[f].parent in families]
    # A link passes on all that there is to know of a column that both its sides hold.
    hidden = [c for c in columns if not families <= inference.holders(c)]
    return [
        "",
        kind,
        f"links {min(len(links), 3)}",
        f"hidden {min(len(hidden), 4)}",
        f"columns {min(len(columns), 5)}",
        *(f"l{link}" for link in links),
        *(f"h{column}" for column in hidden),
        *(f"m{column}" for column in shape.measured),
    ]


def _numbers(stored: Any) -> Mapping[str, float]:
    require(
        isinstance(stored, dict)
        and all(isinstance(value, float) and isfinite(value) for value in stored.values()),
        "calibration",
    )
    return dict(stored)
