"""Gather each column's values in bounded memory, and turn them into states that fit a budget."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pg_bayes.engine.factors import Codes, Values, add_up, representatives
from pg_bayes.learn.histogram import Histogram
from pg_bayes.learn.reading.keys import Batch, Keys, Transfer
from pg_bayes.model.column import NUMBERS, ORDERED, Column, Spans, fingerprint
from pg_bayes.model.format import MAX_VALUES
from pg_bayes.model.packing import narrow
from pg_bayes.store.database import Database

_EXAMPLE_LENGTH = 64
_NAMED_SHARE = 8  # beside fingerprints, one state in so many may spell its text
_MOST_SPELLED = 4096  # states; with no more than so many, all spell their texts
_REPEATS = 3  # rows for each rarer text, below which their mean is as good as a fingerprint


@dataclass
class States:
    """A column without its coarse views, and what is needed to choose them and to encode rows."""

    column: Column
    keys: Keys  # of each value, for ordered kinds
    counts: Values  # of each value; only roughly where texts have a span
    means: Values  # of each value, for ordered kinds; zero where not finite
    locate: Callable[[Keys], Codes]

    def encode(self, batch: Batch) -> Codes:
        states = np.append(self.locate(batch.keys), len(self.column.values))
        return narrow(states, self.column.size).take(batch.codes)


def ordered_states(
    db: Database, transfer: Transfer, found: Histogram, texts: list[str], distinct: Values
) -> States:
    """A state for each interval, whose low ends are spelled as `texts`. None is for NULL."""
    wide, spans = np.flatnonzero(found.lows != found.highs), None
    if len(wide):
        means, variances = found.means[wide], found.variances[wide]
        if transfer.kind not in NUMBERS:
            means = variances = np.zeros(len(wide))
        spans = Spans(wide, transfer.spell(db, found.highs[wide]), distinct[wide], means, variances)

    def locate(keys: Keys) -> Codes:
        return np.searchsorted(found.lows[1:], keys, "right")

    column = Column(transfer.name, transfer.kind, texts, False, spans)
    return States(column, found.lows, found.counts, found.means, locate)


def text_states(
    transfer: Transfer, values: list[str], counts: Values, spans: Spans | None
) -> States:
    """A state for each text. None is for NULL."""
    column = Column(transfer.name, transfer.kind, values, False, spans)
    return States(column, np.zeros(0), counts, np.zeros(0), column.states_of)


class Census(ABC):
    """The values of one column, over all of the rows so far."""

    def __init__(self, transfer: Transfer, memory: int) -> None:
        self.transfer = transfer
        self.whole = True  # whether every value is still known
        self.fingerprints = False  # whether rarer texts may be told apart by those
        self.rows = self.nulls = 0
        self._memory = memory

    def add(self, batch: Batch, weights: Codes | None = None) -> None:
        counts = batch.counts(weights)
        self.rows += int(counts.sum())
        self.nulls += int(counts[-1])
        if len(batch.keys):
            self._add(batch.keys, counts[:-1])

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of values or intervals that are known."""

    @abstractmethod
    def states(self, db: Database, limit: int | None = None) -> States:
        """About `limit` states, or every value of a whole column."""

    @abstractmethod
    def _add(self, keys: Keys, counts: Codes) -> None: ...

    def _finish(self, states: States) -> States:
        states.column.has_null = self.nulls > 0
        return states


class OrderedCensus(Census):
    def __init__(self, transfer: Transfer, memory: int) -> None:
        super().__init__(transfer, memory)
        nothing = np.zeros(0, np.int64)
        self._histogram = Histogram.of(transfer, nothing, nothing)

    @property
    def size(self) -> int:
        return len(self._histogram.lows)

    def states(self, db: Database, limit: int | None = None) -> States:
        found = self._histogram if limit is None else self._histogram.reduce(self.transfer, limit)
        texts = self.transfer.spell(db, found.lows)
        return self._finish(ordered_states(db, self.transfer, found, texts, found.counts))

    def add_intervals(self, found: Histogram, nulls: int) -> None:
        self.rows += int(found.counts.sum()) + nulls
        self.nulls += nulls
        self.whole = False
        if len(found.lows):
            self._keep(self._histogram.unite(found))

    def _add(self, keys: Keys, counts: Codes) -> None:
        values = Histogram.of(self.transfer, keys, counts)
        self._keep(self._histogram.add(values) if self.size else values)

    def _keep(self, histogram: Histogram) -> None:
        self._histogram = histogram
        limit = min(MAX_VALUES, self._memory // (200 if histogram.lows.dtype == object else 64))
        if self.size > (limit if self.whole else limit // 4):
            self._histogram = self._histogram.reduce(self.transfer, limit // 8)
            self.whole = False


class TextCensus(Census):
    """Counts texts, and forgets the rarest when they outgrow the memory."""

    def __init__(self, transfer: Transfer, memory: int) -> None:
        super().__init__(transfer, memory)
        self._counts: Counter[str] = Counter()
        self._bytes = 0
        self._example = ""  # of a forgotten text, to name the span

    @property
    def size(self) -> int:
        return len(self._counts)

    def states(self, db: Database, limit: int | None = None) -> States:
        if limit is None:
            # Alphabetical order among equals compresses better.
            ranked = sorted(self._counts.items(), key=lambda item: (-item[1], item[0]))
            counts = np.array([count for _, count in ranked], np.float64)
            return self._finish(text_states(self.transfer, [t for t, _ in ranked], counts, None))
        ranked = self._counts.most_common()
        example = ranked[-1][0][:_EXAMPLE_LENGTH] if self.whole else self._example
        # A span's mean stands well enough for a text that has about the usual rows.
        rare = 2 * ranked[len(ranked) // 2][1] if self.whole else 1
        apart = self.fingerprints and self.whole and self.rows - self.nulls >= _REPEATS * self.size
        most = limit // _NAMED_SHARE if apart and limit > _MOST_SPELLED else limit
        named = {text: count for text, count in ranked[:most] if count > rare and text != example}
        rest = np.full(1, self.rows - self.nulls - sum(named.values()), np.float64)
        starts, distinct = np.zeros(1), rest
        if most < limit:
            starts, rest, distinct = _by_fingerprint(
                [r for r in ranked if r[0] not in named], limit
            )
        examples = [example] * len(starts)
        spans = Spans(len(named) + np.arange(len(starts)), examples, distinct, starts, 0 * starts)
        counts = np.append(list(named.values()), rest)
        return self._finish(text_states(self.transfer, [*named, *examples], counts, spans))

    def add_rare(self, rows: int, example: str) -> None:
        """Take in rows whose texts are not known."""
        self.rows += rows
        self._forget(example)

    def _add(self, keys: Keys, counts: Codes) -> None:
        known = self._counts
        for text, count in zip(keys.tolist(), counts.tolist(), strict=True):
            if text in known:
                known[text] += count
            elif len(text) > self.transfer.longest:
                self._forget(text)
            else:
                known[text] = count
                self._bytes += len(text.encode())
        while self.size > MAX_VALUES or self._bytes + 120 * self.size > self._memory:
            ranked = self._counts.most_common()
            self._forget(ranked[-1][0])
            self._counts = Counter(dict(ranked[: len(ranked) // 8]))
            self._bytes = sum(len(text.encode()) for text in self._counts)

    def _forget(self, text: str) -> None:
        self.whole, self._example = False, text[:_EXAMPLE_LENGTH]


def _by_fingerprint(counted: list[tuple[str, int]], limit: int) -> tuple[Values, Values, Values]:
    """Up to so many ranges of fingerprints: each one's start, its rows and its texts."""
    hashes = np.array([fingerprint(text) for text, _ in counted], np.float64)
    starts = np.unique(hashes)[:: -(-len(counted) // limit)]
    owners = starts.searchsorted(hashes, "right") - 1
    figures = np.array([[count for _, count in counted], np.ones(len(counted))])
    rows, texts = add_up(owners, figures, len(starts))
    return starts, rows, texts


def census_for(transfer: Transfer, memory: int) -> Census:
    return (OrderedCensus if transfer.kind in ORDERED else TextCensus)(transfer, memory)


def moved_bins(old: Column, new: Column, moved: Codes, level: int) -> Codes:
    """What each bin of a level has become, given what each state has."""
    examples = representatives(old.coarsen(old.finest, level), old.bins(level))
    return new.coarsen(new.finest, level)[moved[examples]]
