"""Record where a table's rows lie, so that plpython/06_changes.sql can tell what became of them.

A *zone* is a page, or a few, whose number of rows is stored. An *era* is many zones,
and has the limits of its times and partition keys, within which any row that it loses must lie.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import Any

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.learn.reading.scan import BY_PAGES, Progress
from pg_bayes.learn.reading.segments import Segment
from pg_bayes.model.column import ORDERED, TIMES, Kind
from pg_bayes.model.format import ERAS_PART, PAGES_PART
from pg_bayes.store.catalog import Table
from pg_bayes.store.changes import XIDS, Era, pack_eras, unpack_eras
from pg_bayes.store.database import Database, array, identifier
from pg_bayes.store.footprints import Footprint
from pg_bayes.store.models import Stored

_SHARE = 1 / 32  # of a model's size, for the zones, and at most as much for the eras
_ERAS = 256
_ERA_BYTES = 64  # of one column's limits, with room to grow
_LEAST_ERA = 4  # pages
_MAX_COLUMNS = 4

_PARTITION_KEYS = """
SELECT attname::text FROM pg_partition_tree($1::oid) JOIN pg_partitioned_table ON partrelid = relid
JOIN pg_attribute ON attrelid = partrelid AND attnum = ANY (partattrs) WHERE partstrat <> 'h'
"""


@dataclass
class _Member:
    width: int  # of a zone, in pages
    era: int  # likewise
    counts: Codes = field(default_factory=lambda: np.zeros(0, np.intp))
    eras: dict[int, Era] = field(default_factory=dict)  # by their first page
    due: set[int] | None = None  # the eras to count, unless all


class PageCounts:
    """Counts in the snapshot of a footprint, and completes it."""

    def __init__(
        self, db: Database, table: Table, seen: Footprint, names: Collection[str] | None, size: int
    ) -> None:
        self._db, self._seen, self._room = db, seen, int(_SHARE * size)
        keys = {name for (name,) in db.rows(_PARTITION_KEYS, str(table.oid))}
        chosen = [a for a in table.attributes if names is None or a.name in names]
        self._columns = list(
            dict.fromkeys(
                [a.name for a in chosen if a.name in keys and a.kind in {*ORDERED, Kind.TEXT}]
                + [a.name for a in chosen if a.kind in TIMES]
            )
        )[:_MAX_COLUMNS]
        pages = sum(member["pages"] for member in seen.members.values())
        zones = self._room if pages <= self._room else self._room // 2  # of one byte, or of two
        self._width = max(ceil(pages / max(zones, 1)), 1)
        eras = min(_ERAS, self._room // (_ERA_BYTES * max(len(self._columns), 1)))
        self._era = self._width * ceil(max(pages / max(eras, 1), _LEAST_ERA) / self._width)
        self._members: dict[str, _Member] = {}
        self._transactions: set[int] = set()

    def resume(self, stored: Stored, added: Sequence[Segment]) -> None:
        """Go on from a model's own counts, of a table that has only gained some rows."""
        data = stored.network.annexes.get(PAGES_PART, b"")
        eras = unpack_eras(stored.network.annexes.get(ERAS_PART))
        pages = {str(segment.oid): segment.pages for segment in added}
        for oid, was in stored.mark["members"].items():
            if "era" in was and was["file"] == self._seen.members.get(oid, {}).get("file"):
                era, counts = was["era"], np.full(min(was["pages"], 1), was["rows"])
                if "first" in was:
                    zones = ceil(was["pages"] / was["width"])
                    counts = np.frombuffer(data, f"<u{was['digits']}", zones, was["first"])
                runs = (range(r.start // era * era, r.stop, era) for r in pages.get(oid, ()))
                known = {own.pages.start: own for own in eras.get(oid, ())}
                self._members[oid] = _Member(was["width"], era, counts, known, set().union(*runs))
        horizon, earlier = int(self._seen.mark["horizon"]), stored.mark.get("seen", "{}")[1:-1]
        numbers = map(int, filter(None, earlier.replace('"', "").split(",")))
        self._transactions = {xid for xid in numbers if (xid - horizon) % XIDS < XIDS // 2}

    def count(self, segments: Sequence[Segment], progress: Progress) -> list[Segment]:
        """Give the whole members with their rows. This changes the planner's settings."""
        self._db.rows(BY_PAGES)
        ((is_new,),) = self._db.rows(
            "SELECT bayes.is_new(jsonb_build_object('horizon', $1::text))",
            self._seen.mark["horizon"],
        )
        work = [(s, low) for s in segments if not s.remote for low in self._begin(s)]
        statements = (self._statement(segment, low, is_new) for segment, low in work)
        for done, (row,) in enumerate(self._db.each(statements)):
            progress("counting its pages", done / len(work))
            self._enter(self._members[str(work[done][0].oid)], work[done][1], row)
        counted = [
            s if s.remote else s._replace(rows=int(self._members[str(s.oid)].counts.sum()))
            for s in segments
        ]
        for segment in counted:
            self._seen.members[str(segment.oid)]["rows"] = segment.rows
        self._seen.mark["seen"] = array(map(str, sorted(self._transactions)))
        return counted

    def annexes(self, names: Collection[str]) -> dict[str, bytes]:
        """The parts to store with a model of some columns."""
        data = bytearray()
        for oid, member in self._members.items():
            own = self._seen.members[oid]
            own |= {"width": member.width, "era": member.era}
            if len(member.counts) > 1:
                kind = np.min_scalar_type(member.counts.max()).newbyteorder("<")
                own |= {"first": len(data), "digits": kind.itemsize}
                data += member.counts.astype(kind).tobytes()
        eras = {
            oid: [
                Era(pages, {name: own for name, own in limits.items() if name in names})
                for _, (pages, limits) in sorted(member.eras.items())
            ]
            for oid, member in self._members.items()
            # An era that is not listed has no rows, so a member has all of them or none.
            if _occupied(member) <= member.eras.keys()
        }
        packed = pack_eras(eras) if self._columns else b""
        parts = {PAGES_PART: bytes(data), ERAS_PART: packed * (len(packed) <= self._room)}
        return {name: part for name, part in parts.items() if part}

    def _begin(self, segment: Segment) -> list[int]:
        """The first pages of the eras that are to be counted."""
        member = self._members.setdefault(str(segment.oid), _Member(self._width, self._era))
        pages = self._seen.members[str(segment.oid)]["pages"]
        counts, member.counts = member.counts, np.zeros(ceil(pages / member.width), np.intp)
        member.counts[: len(counts)] = counts[: len(member.counts)]
        return [
            low for low in range(0, pages, member.era) if member.due is None or low in member.due
        ]

    def _statement(self, segment: Segment, low: int, is_new: str) -> str:
        member = self._members[str(segment.oid)]
        high = min(low + member.era, member.width * len(member.counts))
        inner = outer = ""
        for n, name in enumerate(map(identifier, self._columns)):
            inner += f", min({name}) AS l{n}, max({name}) AS h{n}, bool_or({name} IS NULL) AS n{n}"
            outer += f", min(l{n})::text AS l{n}, max(h{n})::text AS h{n}, bool_or(n{n}) AS n{n}"
        return (
            f"SELECT array_agg(rows ORDER BY page) AS counts, string_agg(xids, ',') AS xids{outer}"
            f" FROM generate_series({low}::int8, {high - 1}, {member.width}) AS bayes_zone (page),"
            " LATERAL (SELECT count(*) AS rows,"
            f" string_agg(xmin::text, ',') FILTER (WHERE {is_new}) AS xids{inner}"
            f" FROM {segment.source} AND ctid >= format('(%s,0)', bayes_zone.page)::tid"
            f" AND ctid < format('(%s,0)', bayes_zone.page + {member.width})::tid) AS own"
        )

    def _enter(self, member: _Member, low: int, row: tuple[Any, ...]) -> None:
        counts, transactions, *ends = row
        member.counts[low // member.width :][: len(counts)] = counts
        self._transactions.update(map(int, set(transactions.split(","))) if transactions else ())
        if any(counts):
            limits = zip(ends[::3], ends[1::3], ends[2::3], strict=True)
            pages = range(low, low + member.era)
            member.eras[low] = Era(pages, dict(zip(self._columns, limits, strict=True)))


def _occupied(member: _Member) -> set[int]:
    """The first pages of the eras that have rows."""
    pages = member.counts.nonzero()[0] * member.width
    return set(np.unique(pages - pages % member.era).tolist())
