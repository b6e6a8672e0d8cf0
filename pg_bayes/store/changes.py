"""What has happened to a table since its model read it, as plpython/06_changes.sql finds out."""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from pg_bayes.store.database import Database, array

XIDS = 2**32  # after so many transactions, their numbers in rows begin again
_MAX_ERAS_BYTES = 2**24
_CHANGES = """
SELECT bayes.changes($1::pg_catalog.oid, $2::pg_catalog.jsonb, $3::pg_catalog.int4)::pg_catalog.text
"""

Limits = tuple[str | None, str | None, bool]  # a column's least and greatest value; any NULL


class Doubt(StrEnum):
    """Why there may be other changes."""

    REMOTE = "remote"  # rows lie where no change can be seen
    RESTORED = "restored"  # from a dump that has no checksum of them
    BARRED = "barred"  # the role may not count them
    UNTRACED = "untraced"  # even so, there is a sign of some


class Run(NamedTuple):
    """Some pages in a row. An update is one row gone and one added."""

    pages: range
    gone: int
    added: int
    hash: int  # of the added rows
    places: str | None  # their ctids, where they are few among the others


class Member(NamedTuple):
    """The table itself, or a partition."""

    oid: int
    source: str | None  # what follows FROM for its new rows, if the role may read those
    runs: list[Run]  # in order
    fresh: bool  # whether the model has none of its rows

    @property
    def added(self) -> int:
        return sum(run.added for run in self.runs)


class Era(NamedTuple):
    """Some pages of a member, and the values that training found on them."""

    pages: range
    limits: Mapping[str, Limits]


@dataclass(frozen=True, eq=False)
class Changes:
    """The one description that answers, the planner, refreshes and the scheduler go by."""

    training: str | None = None
    rows: int = 0  # that the model has
    added: int = 0
    removed: int = 0
    members: Sequence[Member] = ()  # that have changed
    lost: Mapping[str, int] = field(default_factory=dict)  # rows that went with each member
    rewritten: bool = False  # if so, all of the model's rows went with their members
    doubt: Doubt | None = None
    barred: bool = False  # if so, the role may not count the rows, and these are the most
    restored: bool = False  # if so, its rows no longer lie where the model read them
    is_new: str = "false"  # SQL for a row of the members that the model knows
    snapshot: str | None = None  # that this was read in, unless its transaction had written
    text: str | None = None  # all of this, for the next reading to go on from

    def __bool__(self) -> bool:
        return bool(self.added or self.removed)

    @cached_property
    def hash(self) -> int:
        """Of the added rows."""
        return sum(run.hash for member in self.members for run in member.runs)

    @cached_property
    def moved(self) -> int:
        """The rows that came or went with a whole member."""
        return sum(self.lost.values()) + sum(m.added for m in self.members if m.fresh)

    @property
    def is_old(self) -> str:
        """SQL for whether a row is none of the added ones, if those are `readable`."""
        tests = []
        for fresh, is_new in ((True, "true"), (False, self.is_new)):
            if oids := [str(m.oid) for m in self.members if m.fresh == fresh and m.added]:
                among = f"tableoid OPERATOR(pg_catalog.=) ANY ('{array(oids)}'::pg_catalog.oid[])"
                tests.append(f"NOT ({among} AND {is_new})")
        return " AND ".join(tests) or "true"

    @cached_property
    def readable(self) -> bool:
        """Whether the members' sources give all the added rows."""
        return self.added == sum(member.added for member in self.members if member.source)


def read_changes(
    db: Database, oid: int, since: Changes | None = None, most: int | None = None
) -> Changes:
    """Count what may have changed. With `most` ranges of pages at most, this is an estimate."""
    earlier = None if since is None else since.text
    ((text,),) = db.rows(_CHANGES, str(oid), earlier, str(most) if most else None)
    found = json.loads(text)
    doubt = found["doubt"] and Doubt(found["doubt"])
    return Changes(
        found["training"],
        found["rows"] or 0,
        found["added"],
        found["removed"],
        [_member(own) for own in found["members"] if own["ranges"]],
        found["lost"],
        found["rewritten"],
        doubt,
        found["barred"],
        bool(found["restored"]),
        found["is_new"],
        found["snapshot"],
        None if most or doubt in (Doubt.BARRED, Doubt.UNTRACED) else text,
    )


def on_pages(low: int, high: int) -> str:
    """SQL for the rows from one page up to another."""
    return (
        f"ctid OPERATOR(pg_catalog.>=) '({int(low)},0)'"
        f" AND ctid OPERATOR(pg_catalog.<) '({int(high)},0)'"
    )


def written_after(snapshot: str) -> str:
    """SQL for the rows that a snapshot lacked. It misses those of running subtransactions."""
    _, end, running = snapshot.split(":")
    ids = array(str(int(number) % XIDS) for number in running.split(",") if number)
    return (
        "(pg_catalog.age(xmin) OPERATOR(pg_catalog.<=)"
        f" (SELECT pg_catalog.age('{int(end) % XIDS}'::pg_catalog.xid))"
        f" OR xmin OPERATOR(pg_catalog.=) ANY ('{ids}'::pg_catalog.xid[]))"
    )


def coalesce(runs: Iterable[range], gap: int) -> list[range]:
    """Join ascending ranges that lie at most `gap` apart.

    >>> coalesce([range(0, 2), range(3, 4), range(9, 10)], 1)
    [range(0, 4), range(9, 10)]
    """
    joined: list[range] = []
    for run in runs:
        near = joined and run.start - joined[-1].stop <= gap
        joined.append(range(joined.pop().start, run.stop) if near else run)
    return joined


def pack_eras(eras: Mapping[str, Sequence[Era]]) -> bytes:
    """Each member's eras, by its OID, as a part of a model."""
    plain = {m: [[e.pages.start, e.pages.stop, e.limits] for e in own] for m, own in eras.items()}
    return zlib.compress(json.dumps(plain, separators=(",", ":")).encode(), 9)


def unpack_eras(data: bytes | None) -> dict[str, list[Era]]:
    """No eras if the part is missing or unsound, as an owner may store any."""
    try:
        plain = json.loads(zlib.decompressobj().decompress(data or b"", _MAX_ERAS_BYTES))
        return {member: list(map(_era, own)) for member, own in plain.items()}
    except (zlib.error, ValueError, TypeError, AttributeError, RecursionError):
        return {}


def _era(plain: list[Any]) -> Era:
    start, stop, columns = plain
    limits = {
        name: (None if low is None else str(low), None if high is None else str(high), bool(nulls))
        for name, (low, high, nulls) in columns.items()
    }
    return Era(range(start, stop), limits)


def _member(found: dict[str, Any]) -> Member:
    runs = [
        Run(range(own["low"], own["high"]), own["gone"], own["added"], own["hash"], own["places"])
        for own in found["ranges"]
    ]
    return Member(
        int(found["member"]),
        found["source"],
        sorted(runs, key=lambda r: r.pages.start),
        found["fresh"],
    )
