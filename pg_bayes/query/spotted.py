"""The doubt that a model's spots put on a contraction's rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from pg_bayes.engine.factors import Values
from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.tree import Key, Tally
from pg_bayes.query.states.model import Model

_NEGLIGIBLE = 0.003


def spotted(
    model: Model,
    columns: frozenset[int],
    allowed: Mapping[int, Allowed],
    keys: Sequence[Key],
    tally: Tally,
) -> Values | None:
    """For each parcel, the rows in doubt for each that is expected.

    A spot's columns are taken to be independent. Contracting them would cost ten times the answer.
    """
    doubts, places = None, {key.index_: place for place, key in enumerate(keys)}
    for spot in model.spots():
        if not spot.keys() <= columns:
            continue
        share, by_class = 1.0, {}
        for column, (totals, doubted) in spot.items():
            rows, wrong = _kept(totals, allowed.get(column)), _kept(doubted, allowed.get(column))
            if (place := places.get(column)) is None:
                share *= wrong.sum() / max(rows.sum(), 1e-300)
            else:
                classes, size = keys[place].classes(np.arange(len(rows))), keys[place].size
                sums = np.bincount(classes, wrong, size), np.bincount(classes, rows, size)
                by_class[place] = sums[0] / np.maximum(sums[1], 1e-300)
            if not share:
                break
        if share * np.prod([vector.max() for vector in by_class.values()]) > _NEGLIGIBLE:
            own = np.full(len(tally.rows), share)
            for place, vector in by_class.items():
                own *= vector.take(tally.keys[place])
            doubts = own if doubts is None else np.maximum(doubts, own)  # spots may overlap
    return doubts


def _kept(rows: Values, allowed: Allowed | None) -> Values:
    if allowed is None:
        return rows
    # An outer join may have added a state for NULL.
    size = max(len(rows), allowed.stop) if allowed.mask is None else len(allowed.mask)
    return rows * allowed.weights(size)[: len(rows)]
