"""Where a table's rows lie: in itself or in its partitions, each in some ranges of pages."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pg_bayes.errors import Forbidden
from pg_bayes.store.catalog import Table
from pg_bayes.store.changes import on_pages
from pg_bayes.store.database import Database

CHUNK_PAGES = 1024

_MEMBERS = """
SELECT member::int8, remote, bayes.member_source($1::oid, member) AS source, bayes.pages(member)
FROM bayes.members($1::oid) ORDER BY 1
"""


class Segment(NamedTuple):
    """Some rows of one member."""

    oid: int
    source: str  # what follows FROM, up to a WHERE that more conditions may join
    remote: bool
    rows: int
    pages: Sequence[range]

    def chunks(self) -> Iterator[str]:
        """What follows FROM, for each few pages of a local member in turn."""
        for run in self.pages:
            for start in run[::CHUNK_PAGES]:
                yield f"{self.source} AND {on_pages(start, min(start + CHUNK_PAGES, run.stop))}"


def find_segments(db: Database, table: Table) -> list[Segment]:
    """Each member, with its rows only if it is remote. The search_path must be pg_catalog."""
    segments = []
    for oid, remote, source, pages in db.rows(_MEMBERS, str(table.oid)):
        if not source:
            db.rows(f"SELECT ctid FROM {table.sql} LIMIT 0")  # which may say better why
            raise Forbidden(f"permission denied for table {table.name}", "Train as its owner.")
        rows = db.rows(f"SELECT count(*) FROM {source}")[0][0] if remote else 0
        segments.append(Segment(oid, source, remote, rows, [range(pages)]))
    return segments
