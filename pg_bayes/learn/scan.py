"""Read a table in chunks of pages, with plain SELECTs that block no writer."""

from collections.abc import Callable, Iterator

import numpy as np

from pg_bayes.learn.keys import Batch, transfer_for
from pg_bayes.model.column import Kind
from pg_bayes.store.catalog import Attribute, Table
from pg_bayes.store.database import Database

Progress = Callable[[str, float], None]  # a phase, and the share of it that is done
Chunk = list[Batch]  # the same rows of every column

CHUNK_PAGES = 1024
_TEXT_MEMORY = 2**26
_LONGEST_TEXT = 1024  # or more, where the table has few rows

# Chunks must be read by their range of pages, and rows must come in the same order every time.
_SETTINGS = """
SELECT count(set_config(name, value, true)) FROM (VALUES
    ('enable_seqscan', 'off'), ('enable_tidscan', 'on'), ('jit', 'off'),
    ('max_parallel_workers_per_gather', '0'), ('synchronize_seqscans', 'off')
) AS settings (name, value)
"""

_PAGES = """
WITH RECURSIVE tree (oid) AS (
    SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
)
SELECT coalesce(pg_relation_size(oid), 0) / current_setting('block_size')::int8 FROM tree
"""


class Scan:
    """Some columns of a table and its descendants, in the transaction's snapshot.

    Every chunk is read through the table itself, as its owner may have no grant on a partition.
    """

    def __init__(self, db: Database, table: Table, attributes: list[Attribute]) -> None:
        self.db, self._table = db, table
        self.rows: int = db.rows(f"SELECT count(*) FROM {table.sql}")[0][0]
        texts = self.rows * sum(attribute.kind is Kind.TEXT for attribute in attributes)
        longest = max(_LONGEST_TEXT, _TEXT_MEMORY // max(texts, 4))
        self.transfers = [transfer_for(attribute, longest) for attribute in attributes]
        self._pages = np.array([pages for (pages,) in db.rows(_PAGES, str(table.oid))])
        db.rows(_SETTINGS)

    def chunks(self, phase: str, progress: Progress) -> Iterator[Chunk]:
        gather = ", ".join(f"{t.select()} AS c{n}" for n, t in enumerate(self.transfers))
        done = 0
        for pages in self._ranges():
            row = self.db.rows(f"SELECT {gather} FROM {self._table.sql} WHERE {pages}")[0]
            if row[0] is not None:
                chunk = [
                    t.decode(gathered) for t, gathered in zip(self.transfers, row, strict=True)
                ]
                done += len(chunk[0].codes)
                progress(phase, done / max(self.rows, done))
                yield chunk

    def _ranges(self) -> Iterator[str]:
        """Conditions that each take about `CHUNK_PAGES` pages, over all of the partitions."""
        start, last = 0, int(self._pages.max())
        while (end := start + max(1, CHUNK_PAGES // max(1, (self._pages > start).sum()))) < last:
            yield f"ctid >= '({start},0)' AND ctid < '({end},0)'"
            start = end
        yield f"ctid >= '({start},0)'"
