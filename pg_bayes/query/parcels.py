"""The rows that match a filter, in parcels that are alike in all that a question asks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.engine.tree import Measure
from pg_bayes.model.calibration import Source


class Parcels(NamedTuple):
    """A tally of the matching rows, with each parcel's group."""

    slots: Codes | None
    codes: list[Codes]  # of the extra keys that were asked for
    rows: Values
    chances: Values | None
    means: dict[Measure, Values]
    # How many rows lie in spans that the query cuts through, for each row that is expected.
    doubts: Values | None
    sources: list[Source]
    exact: bool  # whether these are true counts and means


def keep(parcels: Parcels, positions: Codes) -> Parcels:
    if len(positions) == len(parcels.rows):
        return parcels
    return parcels._replace(
        codes=[codes.take(positions) for codes in parcels.codes],
        rows=parcels.rows.take(positions),
        chances=None if parcels.chances is None else parcels.chances.take(positions),
        means={measure: means.take(positions) for measure, means in parcels.means.items()},
        doubts=None if parcels.doubts is None else parcels.doubts.take(positions),
    )


def thin(parcels: Parcels, shares: Values, guessed: NDArray[np.bool_]) -> Parcels:
    """Keep a share of each parcel. One whose share is guessed is in doubt as a whole."""
    before = 0.0 if parcels.doubts is None else parcels.doubts
    thinned = parcels._replace(
        rows=parcels.rows * shares,
        chances=shares if parcels.chances is None else parcels.chances * shares,
        doubts=np.maximum(before, guessed) / np.maximum(shares, 1e-30),
        exact=False,
    )
    return keep(thinned, shares.nonzero()[0])


def concatenate(parts: list[Parcels], keys: int, measures: Sequence[Measure]) -> Parcels:
    def chain(arrays: list[Values | None], default: float) -> Values | None:
        if all(array is None for array in arrays):
            return None
        pairs = zip(arrays, parts, strict=True)
        return np.concatenate([np.full(len(p.rows), default) if a is None else a for a, p in pairs])

    no_codes, no_values = np.zeros(0, np.intp), np.zeros(0)
    return Parcels(
        None,
        [np.concatenate([no_codes, *(part.codes[n] for part in parts)]) for n in range(keys)],
        np.concatenate([no_values, *(part.rows for part in parts)]),
        chain([part.chances for part in parts], 1.0),
        {m: np.concatenate([no_values, *(part.means[m] for part in parts)]) for m in measures},
        chain([part.doubts for part in parts], 0.0),
        [source for part in parts for source in part.sources],
        all(part.exact for part in parts),
    )
