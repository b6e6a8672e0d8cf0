"""Check a model before it takes the place of another."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from math import prod

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.tree import Key
from pg_bayes.errors import Error, TooLarge
from pg_bayes.learn.dependence import level_within
from pg_bayes.learn.survey import Rows
from pg_bayes.model.calibration import Calibration
from pg_bayes.model.format import load
from pg_bayes.model.inference import Inference, Shape
from pg_bayes.model.network import Network

_MOSTLY_SEEN = 0.5
_SELECTIONS = 3
_SINGLES, _PAIRS = 48, 6
_BINS = {1: 17, 2: 5}  # for each of one key, or of two
_FEWEST_ROWS = 30


def require_intact(network: Network, parts: Mapping[str, bytes]) -> None:
    """Raise an error unless what is to be stored reads back as the network."""
    stored = load(parts)
    columns = zip(stored.columns, network.columns, strict=True)
    arrays = (
        pair
        for read, made in zip(stored.cells, network.cells, strict=True)
        for pair in zip((read.counts, *read.codes), (made.counts, *made.codes), strict=True)
    )
    if any(a.values != b.values for a, b in columns) or not all(np.array_equal(*p) for p in arrays):
        raise Error("the new model does not read back as it was made", "Report this as a bug.")


def misfit(network: Network, samples: list[Rows]) -> float:
    """The largest share of some of the table's rows that lies where the bounds allow for none.

    It looks where these rows are most of all, such as at the newest dates. If they are unlike the
    others there in a way that the structure cannot show, they crowd into bins of other columns.
    """
    inference = Inference(network)
    calibration, worst = Calibration(inference), 0.0
    for rows, column, states in [
        (r, *found) for r in samples for found in _selections(inference, r)
    ]:
        inside = states.take(rows[column])
        for others in _probes(len(rows), column):
            if inference.knows_each_row(frozenset((column, *others))):
                continue
            keys = [_coarse(network, other, _BINS[len(others)]) for other in others]
            seen = [key.classes(rows[key.index_][inside]) for key in keys]
            with suppress(TooLarge):
                allowed = {column: Allowed.of(states)}
                worst = max(worst, _excess(inference, calibration, allowed, keys, seen))
    return worst


def _selections(inference: Inference, rows: Rows) -> list[tuple[int, NDArray[np.bool_]]]:
    """States of which the rows are most, in the columns that have most such rows."""
    found = []
    for column, codes in enumerate(rows):
        totals = inference.totals(column)
        seen = np.bincount(codes, None, len(totals))
        states = seen > _MOSTLY_SEEN * totals
        if (count := seen[states].sum()) >= _FEWEST_ROWS:
            found.append((count, column, states))
    return [(column, states) for _, column, states in sorted(found, reverse=True)[:_SELECTIONS]]


def _probes(columns: int, selected: int) -> Iterator[tuple[int, ...]]:
    random = np.random.default_rng(0)
    others = [column for column in random.permutation(columns).tolist() if column != selected]
    yield from ((column,) for column in others[:_SINGLES])
    pairs = list(combinations(others[:_SINGLES], 2))
    yield from (pairs[number] for number in random.permutation(len(pairs))[:_PAIRS])


def _coarse(network: Network, number: int, bins: int) -> Key:
    column = network.columns[number]
    level = level_within(column, bins)
    return Key(number, column.bins(level), column.coarsen(column.finest, level))


def _excess(
    inference: Inference,
    calibration: Calibration,
    allowed: dict[int, Allowed],
    keys: list[Key],
    seen: Rows,
) -> float:
    sizes = [key.size for key in keys]
    tally = inference.tally(allowed, keys)
    cells = np.ravel_multi_index(tuple(tally.keys), sizes)
    expected = np.bincount(cells, tally.rows, prod(sizes))
    doubts = tally.rows * (0 if tally.chances is None else 1 - tally.chances)
    noise = np.bincount(cells, doubts, prod(sizes)).astype(np.float64).clip(0)
    widths = calibration.widths("count", [(Shape.of(allowed, keys, ()), allowed)], noise, noise)
    counts = np.bincount(np.ravel_multi_index(tuple(seen), sizes), None, prod(sizes))
    return float((counts - expected - widths).clip(0).sum() / counts.sum())
