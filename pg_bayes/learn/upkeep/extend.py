"""Give a column the states that new rows need. Old rows stay in the bins that they were in."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.learn.histogram import Histogram
from pg_bayes.learn.reading.keys import Batch, Keys, Transfer
from pg_bayes.learn.states import States, moved_bins, ordered_states, text_states
from pg_bayes.model.column import NUMBERS, ORDERED, Column
from pg_bayes.model.format import MAX_VALUES
from pg_bayes.store.database import Database

_FEWEST_SPANS = 4
_FULL_BIN = 0.25  # of the mean; past it, values beyond the last bin open another


class Outgrown(Exception):
    """The model's structure cannot take the new rows in. The text says why."""


class Extension(NamedTuple):
    states: States
    moved: Codes  # what each old state has become

    def bins(self, old: Column, level: int) -> Codes:
        """What each old bin of a level has become."""
        return moved_bins(old, self.states.column, self.moved, level)


def extend(
    db: Database, transfer: Transfer, old: Column, totals: Values, batches: Sequence[Batch]
) -> Extension:
    """`totals` has the rows of each old state."""
    if not old.values:
        raise Outgrown(f'column "{old.name}" had no values')
    has_null = old.has_null or any(batch.counts()[-1] for batch in batches)
    grow = _extend_ordered if old.kind in ORDERED else _extend_texts
    states, moved = grow(db, transfer, old, totals[: len(old.values)], batches)
    if len(states.counts) > MAX_VALUES:
        raise Outgrown(f'column "{old.name}" has too many values')
    null = [len(states.counts)]
    levels = _extend_cuts(old, moved, states.counts)
    cuts = [np.array([*firsts, *null * has_null], np.intp) for firsts in levels]
    states.column = replace(states.column, has_null=has_null, cuts=cuts)
    return Extension(states, np.array([*moved.tolist(), *null * old.has_null], np.intp))


def _extend_ordered(
    db: Database, transfer: Transfer, old: Column, totals: Values, batches: Sequence[Batch]
) -> tuple[States, Codes]:
    keys, numbers = np.unique(np.concatenate([b.keys for b in batches]), return_inverse=True)
    counts = np.bincount(numbers, np.concatenate([b.counts()[:-1] for b in batches]), len(keys))
    known, distinct = _histogram(db, transfer, old, totals)
    places = known.lows.searchsorted(keys, "right") - 1
    inside = (places >= 0) & (keys <= known.highs[places])
    grown = known.add(Histogram.of(transfer, keys[inside], counts[inside]))
    seen = np.bincount(places[inside], None, len(totals))
    distinct = _more_distinct(distinct, seen, grown.counts / totals)

    fresh = Histogram.of(transfer, keys[~inside], counts[~inside])
    if old.spans and len(fresh.lows):
        fresh = _reduce_gaps(transfer, fresh, places[~inside], len(totals) / totals.sum())
    owners = fresh.lows.searchsorted(keys[~inside], "right") - 1
    order = np.concatenate([grown.lows, fresh.lows]).argsort(kind="stable")
    both = Histogram(*[np.concatenate(pair)[order] for pair in zip(grown, fresh, strict=True)])
    if old.spans and old.kind in NUMBERS and _splits_equals(transfer, both):
        raise Outgrown(f'column "{old.name}" has a value in a new spelling')
    texts = np.array([*old.values, *transfer.spell(db, fresh.lows)], object)[order].tolist()
    distinct = np.append(distinct, np.bincount(owners, None, len(fresh.lows)).astype(np.float64))
    states = ordered_states(db, transfer, both, texts, distinct[order])
    return states, order.argsort()[: len(totals)]


def _histogram(
    db: Database, transfer: Transfer, column: Column, totals: Values
) -> tuple[Histogram, Values]:
    """A stored column's states as intervals, and how many values each stands for."""
    lows = transfer.read(db, column.values)
    found = Histogram.of(transfer, lows, totals)._replace(highs=lows.copy())
    distinct = np.ones(len(lows))
    if spans := column.spans:
        found.highs[spans.states] = transfer.read(db, spans.highs)
        found.means[spans.states], found.variances[spans.states] = spans.means, spans.variances
        distinct[spans.states] = spans.distinct
    return found, distinct


def _reduce_gaps(transfer: Transfer, fresh: Histogram, gaps: Codes, density: float) -> Histogram:
    """Merge the new values between two old states into spans, no larger than the old ones."""
    parts = []
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(gaps)) + 1), len(gaps)]):
        part = Histogram(*[array[start:stop] for array in fresh])
        limit = max(_FEWEST_SPANS, ceil(2 * density * part.counts.sum()))
        parts.append(part.reduce(transfer, limit) if stop - start > limit else part)
    return Histogram(*map(np.concatenate, zip(*parts, strict=True)))


def _splits_equals(transfer: Transfer, found: Histogram) -> bool:
    """Whether a span ends in a value that its neighbour spells in another way, as 1.0 and 1.00."""
    wide = found.lows != found.highs
    equal = transfer.numbers(found.lows[1:]) == transfer.numbers(found.highs[:-1])
    return bool((equal & (wide[1:] | wide[:-1])).any())


def _extend_texts(
    db: Database, transfer: Transfer, old: Column, totals: Values, batches: Sequence[Batch]
) -> tuple[States, Codes]:
    added: Counter[str] = Counter()
    for batch in batches:
        added.update(dict(zip(batch.keys.tolist(), batch.counts().tolist(), strict=False)))
    values, spans, counts, same = old.values, old.spans, totals.copy(), np.arange(len(totals))
    if spans:
        states = old.states_of(added)
        counts += np.bincount(states, list(added.values()), len(counts))
        seen, growth = np.bincount(states, None, len(counts)), counts / totals
        distinct = _more_distinct(spans.distinct, seen[spans.states], growth[spans.states])
        return text_states(transfer, values, counts, replace(spans, distinct=distinct)), same
    counts += [added.pop(value, 0) for value in values]
    if any(len(text) > transfer.longest for text in added):
        raise Outgrown(f'column "{old.name}" has longer texts than before')
    counts = np.append(counts, list(added.values()))
    return text_states(transfer, [*values, *added], counts, None), same


def _more_distinct(distinct: Values, seen: Keys, growth: Values) -> Values:
    """A span's values are taken to grow as its rows do, by no more than the new rows have."""
    return np.asarray(distinct + np.minimum(seen, distinct * (growth - 1))).round()


def _extend_cuts(old: Column, moved: Codes, counts: Values) -> list[list[int]]:
    """Each view's bins but for NULL's. Values past the old end, as new dates are, get new ones."""
    end, opened, levels = int(moved[-1]) + 1, set[int](), []
    before = counts[end:].cumsum() - counts[end:]
    for cuts in old.cuts:
        firsts = [0, *moved[cuts[1 : len(cuts) - old.has_null]].tolist()]
        mean, last = counts[:end].sum() / len(firsts), counts[firsts[-1] : end].sum()
        start = mean if last >= _FULL_BIN * mean else last
        opened.update((end + np.flatnonzero(np.diff((start + before) // mean, prepend=0))).tolist())
        levels.append(firsts + sorted(opened))
    return levels
