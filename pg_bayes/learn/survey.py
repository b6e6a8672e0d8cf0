"""The first pass over a table: a census of each column, and a uniform sample of the rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.learn.dictionary import MAX_STATES
from pg_bayes.learn.reading.scan import Chunk, Progress, Scan
from pg_bayes.learn.reading.spool import Spool
from pg_bayes.learn.shards import Shards
from pg_bayes.learn.states import States, census_for
from pg_bayes.model.column import ORDERED

Rows = list[Codes]  # each column's states, for the same rows

SAMPLE_ROWS = 2**22
CENSUS_MEMORY = 2**29
_SAMPLE_MEMORY = 2**28
SHARD_SAMPLE_ROWS = 2**15  # or more, for a large model


class Survey:
    """Where the sample is the whole table, nothing is read a second time."""

    def __init__(self, scan: Scan, progress: Progress, budget: int) -> None:
        self._scan, self._progress = scan, progress
        self.shards = Shards(scan)
        self.remote = any(segment.remote for segment in scan.segments)
        share = CENSUS_MEMORY // max(4, len(scan.transfers))
        self.censuses = [census_for(transfer, share) for transfer in scan.transfers]
        self._random = np.random.default_rng(0)
        self._chunks: list[Chunk] = []
        self._rate, self._memory = min(1.0, SAMPLE_ROWS / max(scan.rows, 1)), 0
        # Shards of up to four samples are read whole, as the model may well hold them exactly.
        wanted = max(SHARD_SAMPLE_ROWS, budget // 15)
        if self.shards.rows > 4 * wanted or (self.shards.rows and self._rate < 1):
            self._rate = min(self._rate, wanted / self.shards.rows)
            self._survey_shards(min(2 * MAX_STATES, budget // 2))
            chunks = scan.chunks("reading", progress, self.shards.segments)
        else:
            chunks = chain(
                self.shards.sample(1.0), scan.chunks("reading", progress, self.shards.segments)
            )
        self._spool = Spool() if self._rate < 1 and not self.remote else None
        for chunk in chunks:
            if self._spool:
                self._spool.add(chunk)
            for census, batch in zip(self.censuses, chunk, strict=True):
                census.add(batch)
            self._keep(chunk, 1.0)
        self.rows = self.censuses[0].rows
        self.complete = self._rate == 1

    def sample(self, states: list[States]) -> Rows:
        encoded = [_encode(states, chunk) for chunk in self._chunks]
        nothing = np.zeros(0, np.uint8)
        return [np.concatenate([nothing, *[e[n] for e in encoded]]) for n in range(len(states))]

    def read_again(self, states: list[States]) -> Iterator[Rows]:
        """All rows but those of the shards."""
        if self._spool and self._spool.whole:
            for chunk, done in self._spool.chunks():
                self._progress("counting", done)
                yield _encode(states, chunk)
        else:
            for chunk in self._scan.chunks("counting", self._progress, self.shards.segments):
                yield _encode(states, chunk)

    def estimate_distinct(self, number: int, states: States) -> None:
        """Fill in the distinct values of a column's spans, by Haas and Stokes's estimator."""
        spans = states.column.spans
        if spans is None or (states.column.kind not in ORDERED and len(spans.states) > 1):
            return
        batches = [chunk[number] for chunk in self._chunks]
        keys = np.concatenate([batch.keys for batch in batches])
        if keys.dtype == object:
            # Hashes sort far faster than texts, and 64 bits do not collide.
            identities = np.fromiter(map(hash, keys), np.int64, len(keys))
        else:
            identities = keys
        _, examples, distinct = np.unique(identities, return_index=True, return_inverse=True)
        counts = np.bincount(distinct, np.concatenate([b.counts()[:-1] for b in batches]))
        owners = states.locate(keys[examples])
        seen, once, sampled = (
            np.bincount(owners, weights, len(states.counts))[spans.states]
            for weights in (None, counts == 1, counts)
        )
        rows = states.counts[spans.states]
        estimate = sampled * seen / np.maximum(sampled - once + once * sampled / rows, 1e-9)
        states.column.spans = replace(spans, distinct=np.maximum(estimate.round(), 2))

    def _survey_shards(self, most_values: int) -> None:
        drawn = self._rate
        for chunk in self.shards.sample(drawn):
            self._progress("reading", 0.0)
            self._keep(chunk, drawn)
        for number, census in enumerate(self.censuses):
            self._progress(
                "reading", number / len(self.censuses) * self.shards.rows / self._scan.rows
            )
            self.shards.take_census(census, [chunk[number] for chunk in self._chunks], most_values)

    def _keep(self, chunk: Chunk, drawn: float) -> None:
        """Add to the sample from a chunk that has the share `drawn` of its rows."""
        self._chunks.append(chunk if self._rate == drawn else self._thin(chunk, self._rate / drawn))
        self._memory += sum(batch.memory() for batch in self._chunks[-1])
        if self._memory > _SAMPLE_MEMORY:
            self._chunks = [self._thin(kept, 0.5) for kept in self._chunks]
            self._rate /= 2
            self._memory = sum(batch.memory() for kept in self._chunks for batch in kept)

    def _thin(self, chunk: Chunk, rate: float) -> Chunk:
        rows = self._random.random(len(chunk[0].codes)) < rate
        return [batch.select(rows) for batch in chunk]


def _encode(states: list[States], chunk: Chunk) -> Rows:
    return [found.encode(batch) for found, batch in zip(states, chunk, strict=True)]
