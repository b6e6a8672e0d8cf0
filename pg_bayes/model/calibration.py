"""How far a model's answers stray from the truth, as measured when it was trained."""

from collections.abc import Sequence

import numpy as np

from pg_bayes.engine.factors import Values
from pg_bayes.model.inference import Inference, Shape


class Calibration:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference

    def widths(self, function: str, shapes: Sequence[Shape], noise: Values, rows: Values) -> Values:
        """Half the width of each group's 95% interval."""
        return 2.5 * np.sqrt(noise * (1 + 0.005 * rows))
