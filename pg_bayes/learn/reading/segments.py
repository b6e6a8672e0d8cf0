"""Where a table's rows lie: in itself or in its partitions, each from one place to another."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database, literal
from pg_bayes.store.strays import find_strays

Place = tuple[int, int]  # a ctid: a page, and a row's number in it from 1

START = (0, 0)
CHUNK_PAGES = 1024

_MEMBERS = """
SELECT member::int8, member::regclass::text AS name, remote,
    has_table_privilege(member, 'SELECT') AND bayes.may_count(member) AS readable
FROM bayes.members($1::oid) ORDER BY 1
"""


class Segment(NamedTuple):
    """The rows of one member that lie past `after`, of which `last` is the last."""

    oid: int
    source: str  # what follows FROM, up to a WHERE that more conditions may join
    remote: bool
    rows: int
    after: Place
    last: Place
    scattered: bool = False  # if so, `source` names each row

    def chunks(self) -> Iterator[str]:
        """What follows FROM, for each few pages of a local member in turn."""
        if self.scattered:
            yield self.source
            return
        start = self.after
        while start < self.last:
            end = min((start[0] + CHUNK_PAGES, 0), self.last)
            yield f"{self.source} AND ctid > {_tid(start)} AND ctid <= {_tid(end)}"
            start = end


def find_segments(
    db: Database, table: Table, after: Mapping[int, Place] | None = None
) -> list[Segment]:
    """Count each member's rows, or those past a place. The search_path must be pg_catalog."""
    segments = []
    for oid, name, remote, readable in db.rows(_MEMBERS, str(table.oid)):
        # A table's owner may have no grant on a partition.
        source = f"ONLY {name} WHERE true" if readable else f"{table.sql} WHERE tableoid = {oid}"
        start = last = (after or {}).get(oid, START)
        tail = f" AND ctid > {_tid(start)}" * (start != START)
        end = "NULL" if remote else "max(ctid)"
        ((rows, found),) = db.rows(f"SELECT count(*), {end}::text AS last FROM {source}{tail}")
        if found:
            page, number = found.strip("()").split(",")
            last = int(page), int(number)
        segments.append(Segment(oid, source, remote, rows, start, last))
    return segments


def stray_segment(db: Database, tail: Segment, snapshot: str, most: int) -> Segment | None:
    """The rows that a snapshot lacked and that lie before a tail, if from 1 to `most`."""
    rows, places = find_strays(db, tail.source, _tid(tail.after)[1:-1], snapshot, most) or (0, "")
    if not rows:
        return None
    source = f"{tail.source} AND ctid = ANY ({literal(places)}::tid[])"
    return tail._replace(source=source, rows=rows, scattered=True)


def _tid(place: Place) -> str:
    return f"'({int(place[0])},{int(place[1])})'"
