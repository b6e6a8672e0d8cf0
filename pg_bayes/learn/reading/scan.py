"""Read a table in chunks of pages, with plain SELECTs that block no writer."""

from collections.abc import Callable, Collection, Iterator

from pg_bayes.learn.reading.cursor import Output, gather, stream
from pg_bayes.learn.reading.keys import Batch, transfer_for
from pg_bayes.learn.reading.segments import Segment
from pg_bayes.model.column import Kind
from pg_bayes.store.catalog import Attribute
from pg_bayes.store.database import Database

Progress = Callable[[str, float], None]  # a phase, and the share of it that is done
Chunk = list[Batch]  # the same rows of every column

_TEXT_MEMORY = 2**26
_LONGEST_TEXT = 1024  # or more, where the table has few rows

# Chunks must be read by their range of pages, and rows must come in the same order every time.
BY_PAGES = """
SELECT count(set_config(name, value, true)) FROM (VALUES
    ('enable_seqscan', 'off'), ('enable_tidscan', 'on'), ('jit', 'off'),
    ('max_parallel_workers_per_gather', '0'), ('synchronize_seqscans', 'off')
) AS settings (name, value)
"""


class Scan:
    """Some columns of some segments, in the transaction's snapshot."""

    def __init__(
        self, db: Database, attributes: list[Attribute], segments: list[Segment], total: int = 0
    ) -> None:
        """`total` is the table's rows, where the segments hold only some."""
        self.db, self.segments = db, segments
        self.rows = sum(segment.rows for segment in segments)
        texts = (total or self.rows) * sum(attribute.kind is Kind.TEXT for attribute in attributes)
        longest = max(_LONGEST_TEXT, _TEXT_MEMORY // max(texts, 4))
        self.transfers = [transfer_for(attribute, longest) for attribute in attributes]
        db.rows(BY_PAGES)

    def chunks(
        self, phase: str, progress: Progress, without: Collection[Segment] = ()
    ) -> Iterator[Chunk]:
        done = sum(segment.rows for segment in without)
        for chunk in self._read([s for s in self.segments if s not in without]):
            done += len(chunk[0].codes)
            progress(phase, done / max(self.rows, done))
            yield chunk

    def _read(self, segments: list[Segment]) -> Iterator[Chunk]:
        local = (pages for segment in segments if not segment.remote for pages in segment.chunks())
        yield from gather(self.db, self.transfers, local)
        for segment in filter(lambda segment: segment.remote, segments):
            yield from stream(
                self.db, [Output(t.column, t) for t in self.transfers], segment.source
            )
