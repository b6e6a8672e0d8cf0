"""Split a table's columns into groups that do not depend on each other."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.learn.dependence import COARSE_BINS, are_dependent, level_within
from pg_bayes.learn.joints import view_codes
from pg_bayes.learn.survey import Rows
from pg_bayes.model.column import Column
from pg_bayes.model.network import View
from pg_bayes.store.links import MAX_BINS

_ROWS = 2**18
_MAX_COLUMNS = 48
_MAX_CONTEXTS = 4096


def independent_groups(columns: list[Column], sample: Rows) -> list[int]:
    """A group's number for each column. In any doubt there is one group."""
    together = [0] * len(columns)
    if len(columns) > _MAX_COLUMNS:
        return together
    picked = np.random.default_rng(0).permutation(len(sample[0]))[:_ROWS]
    rows = [states[picked] for states in sample]
    coarsest, coarse, fine = (
        [
            view_codes(columns, rows, View(n, level_within(column, bins))).astype(np.intp)
            for n, column in enumerate(columns)
        ]
        for bins in (0, COARSE_BINS, MAX_BINS)
    )
    groups = list(range(len(columns)))
    for one, other in combinations(range(len(columns)), 2):
        if groups[one] != groups[other] and any(
            are_dependent(codes[one], codes[other]) for codes in (coarse, fine)
        ):
            groups = [groups[one] if group == groups[other] else group for group in groups]
    # A column can depend on several others together, and on none of them alone.
    for codes, group in zip(coarsest, groups, strict=True):
        others = [found for found, g in zip(coarsest, groups, strict=True) if g != group]
        if others and are_dependent(codes, _combined(others)):
            return together
    return groups


def _combined(columns: Sequence[Codes]) -> Codes:
    """As many of some columns as the sample can tell apart, as one."""
    contexts, count = np.zeros(len(columns[0]), np.intp), 1
    for codes in columns:
        if count * (bins := int(codes.max()) + 1) <= _MAX_CONTEXTS:
            contexts, count = contexts * bins + codes, count * bins
    return contexts
