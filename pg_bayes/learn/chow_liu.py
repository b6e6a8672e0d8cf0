"""The thesis's structure: the tree of columns with the most mutual information, by pomegranate."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pg_bayes.errors import SetupError
from pg_bayes.learn.joints import view_codes
from pg_bayes.learn.survey import Rows
from pg_bayes.model.column import Column
from pg_bayes.model.format import MAX_DEPTH
from pg_bayes.model.network import Family, View

_SAMPLE_ROWS = 100_000


def require_pomegranate() -> Callable[..., Any]:
    """pomegranate's structure learner. It brings torch, so it is imported only when asked for."""
    try:
        from pomegranate.bayesian_network import _learn_structure
    except ImportError as error:
        raise SetupError(
            f"the chow-liu structure needs pomegranate: {error}",
            "Install it with: pip install 'pomegranate>=1.1,<1.2'",
        ) from error
    learner: Callable[..., Any] = _learn_structure
    return learner


def chow_liu_families(columns: list[Column], sample: Rows, max_bins: int) -> list[Family]:
    """A tree over views of at most `max_bins` bins, each then refined with no other parent."""
    views = [_finest_within(number, column, max_bins) for number, column in enumerate(columns)]
    parents = _learn_parents(columns, sample, views)
    order, depths = [0], [0]
    families = [Family(None, (), (views[0],))]
    for position, column in enumerate(order):  # grows as children are found
        for child in (child for child, found in enumerate(parents) if column in found):
            # A chain that is too long for the stored format is cut, and starts again at the root.
            cut = depths[position] >= MAX_DEPTH - 1
            order.append(child)
            depths.append(1 if cut else depths[position] + 1)
            given = () if cut else (views[column],)
            families.append(Family(0 if cut else position, given, (views[child],)))
    for position, column in enumerate(order):
        if views[column].level < columns[column].finest:
            finest = View(column, columns[column].finest)
            families.append(Family(position, (views[column],), (finest,)))
    return families


def _finest_within(number: int, column: Column, max_bins: int) -> View:
    fitting = (level for level in range(column.finest + 1) if column.bins(level) <= max_bins)
    return View(number, max(fitting, default=0))


def _learn_parents(columns: list[Column], sample: Rows, views: list[View]) -> list[tuple[int, ...]]:
    rows = len(sample[0])
    if rows < 2 or len(columns) < 2:
        return [()] + [(0,)] * (len(columns) - 1)
    picked = np.random.default_rng(0).choice(rows, min(rows, _SAMPLE_ROWS), replace=False)
    codes = np.stack([view_codes(columns, sample, view)[picked] for view in views], axis=1)
    # pomegranate gives every column as many categories as the largest has, and one empty category
    # or cell makes the mutual information infinite or NaN. Nearly weightless rows fill them all.
    padding = np.arange(int(codes.max()) + 1)[:, None].repeat(len(columns), axis=1)
    found = require_pomegranate()(
        np.concatenate((codes, padding)).astype(np.int64),
        sample_weight=np.repeat(np.array([1, 1e-6], np.float32), [len(codes), len(padding)]),
        algorithm="chow-liu",
        pseudocount=1e-9,
    )
    return [tuple(map(int, parents)) for parents in found]
