"""The first pass over a table: a census of each column, and a uniform sample of the rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.learn.scan import Chunk, Progress, Scan
from pg_bayes.learn.states import States, census_for

Rows = list[Codes]  # each column's states, for the same rows

SAMPLE_ROWS = 2**22
CENSUS_MEMORY = 2**29
_SAMPLE_MEMORY = 2**28


class Survey:
    """Where the sample is the whole table, nothing is read a second time."""

    def __init__(self, scan: Scan, progress: Progress) -> None:
        self._scan, self._progress = scan, progress
        share = CENSUS_MEMORY // max(4, len(scan.transfers))
        self.censuses = [census_for(transfer, share) for transfer in scan.transfers]
        self._random = np.random.default_rng(0)
        self._chunks: list[Chunk] = []
        rate, memory = min(1.0, SAMPLE_ROWS / max(scan.rows, 1)), 0
        for chunk in scan.chunks("reading", progress):
            for census, batch in zip(self.censuses, chunk, strict=True):
                census.add(batch)
            self._chunks.append(chunk if rate == 1 else self._thin(chunk, rate))
            memory += sum(batch.memory() for batch in self._chunks[-1])
            if memory > _SAMPLE_MEMORY:
                self._chunks = [self._thin(kept, 0.5) for kept in self._chunks]
                rate, memory = rate / 2, sum(b.memory() for kept in self._chunks for b in kept)
        self.rows = self.censuses[0].rows
        self.complete = rate == 1

    def sample(self, states: list[States]) -> Rows:
        encoded = [_encode(states, chunk) for chunk in self._chunks]
        nothing = np.zeros(0, np.uint8)
        return [np.concatenate([nothing, *[e[n] for e in encoded]]) for n in range(len(states))]

    def read_again(self, states: list[States]) -> Iterator[Rows]:
        return (_encode(states, chunk) for chunk in self._scan.chunks("counting", self._progress))

    def estimate_distinct(self, number: int, states: States) -> None:
        """Fill in the distinct values of a column's spans, by Haas and Stokes's estimator."""
        spans = states.column.spans
        if spans is None:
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

    def _thin(self, chunk: Chunk, rate: float) -> Chunk:
        rows = self._random.random(len(chunk[0].codes)) < rate
        return [batch.select(rows) for batch in chunk]


def _encode(states: list[States], chunk: Chunk) -> Rows:
    return [found.encode(batch) for found, batch in zip(states, chunk, strict=True)]
