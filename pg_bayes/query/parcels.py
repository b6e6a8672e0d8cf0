"""The rows that match a filter, in parcels that are alike in all that a question asks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.engine.tree import Measure

Sum = list[tuple[float, Measure]]  # of measures, each with a coefficient


class Parcels(NamedTuple):
    """A tally of the matching rows, with each parcel's group."""

    slots: Codes | None
    codes: list[Codes]  # of the extra keys that were asked for
    rows: Values
    means: dict[Measure, Values]
    exact: bool  # whether they come from the true counts of one clique
    cut: bool  # whether the question takes only a share of some span

    @property
    def certain(self) -> bool:
        return self.exact and not self.cut

    def mean(self, terms: Sum) -> Values:
        """A sum's mean in each parcel."""
        if len(terms) == 1 and terms[0][0] == 1 and terms[0][1].vectors:
            return self.means[terms[0][1]]
        total = np.zeros(len(self.rows))
        for coefficient, measure in terms:
            total += coefficient * self.means[measure] if measure.vectors else coefficient
        return total


def keep(parcels: Parcels, positions: Codes) -> Parcels:
    if len(positions) == len(parcels.rows):
        return parcels
    return parcels._replace(
        codes=[codes.take(positions) for codes in parcels.codes],
        rows=parcels.rows.take(positions),
        means={measure: means.take(positions) for measure, means in parcels.means.items()},
    )


def concatenate(parts: list[Parcels], keys: int, measures: Sequence[Measure]) -> Parcels:
    no_codes, no_values = np.zeros(0, np.intp), np.zeros(0)
    return Parcels(
        None,
        [np.concatenate([no_codes, *(part.codes[n] for part in parts)]) for n in range(keys)],
        np.concatenate([no_values, *(part.rows for part in parts)]),
        {m: np.concatenate([no_values, *(part.means[m] for part in parts)]) for m in measures},
        all(part.exact for part in parts),
        any(part.cut for part in parts),
    )
