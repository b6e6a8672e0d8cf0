"""When a connection looks at a table again, and for how long what it found may stand."""

from time import monotonic
from typing import NamedTuple

from pg_bayes.store.changes import Changes, Doubt, read_changes
from pg_bayes.store.database import Database

MAX_LAG = 1.9  # seconds; an answer is at most two behind
MAX_NEW = 0.1  # of a model's rows, so that reading them costs little beside the exact query
_SLOW = 1.0  # seconds of a look, past which few other statements can share it
_ROUGH_RANGES = 16
_ROUGH_SHARE = 0.001  # of the rows, which may be written before an estimate looks again
_PAUSE = 20  # times as long as a look took, if another would be wasted


class Moment(NamedTuple):
    """What the server says of a table at the start of a statement."""

    snapshot: str | None  # None unless the same text means the same rows
    files: str  # changes with the table's files, and with the role's right to count them
    writes: int | None  # by the statistics, if the caller's own show there
    writing: bool  # whether the caller's transaction has written anything
    began: str  # names the statement, or the transaction, that took the snapshot
    since: float  # when that was, on our own clock


class _Look(NamedTuple):
    changes: Changes
    moment: Moment
    start: float
    end: float
    slow: bool  # though it went on from an earlier one, as the next would

    def deadline(self, now: Moment, rough: bool = False) -> float:
        """Until when this may stand for the table, or for an estimate of it."""
        then = self.moment
        if now.files != then.files or self.changes.doubt in (Doubt.BARRED, Doubt.UNTRACED):
            return 0.0
        if (then.writing or now.writing) and not rough:
            return 0.0
        if now.snapshot and (now.snapshot, now.writes, False) == (
            then.snapshot,
            then.writes,
            now.writing,
        ):
            return float("inf")
        if now.writes is None or then.writes is None:  # so the caller may have written
            return 0.0
        if abs(now.writes - then.writes) > rough * _ROUGH_SHARE * self.changes.rows:
            return 0.0
        return MAX_LAG + (self.start if now.began == then.began else then.since)


class Tracker:
    """Follows one model's table."""

    def __init__(self, db: Database, oid: int) -> None:
        self._db, self._oid = db, oid
        self._looks: dict[tuple[str, bool], _Look] = {}  # by role, as sources differ
        self._last: Changes | None = None

    def look(self, role: str, now: Moment, rough: bool, afresh: bool) -> tuple[Changes, float]:
        """The changes, and until when they stand. `rough` ones may be an estimate."""
        for key in () if afresh else ((role, False), (role, rough)):
            if (look := self._looks.get(key)) and monotonic() < (
                deadline := look.deadline(now, rough)
            ):
                return look.changes, deadline
        start = monotonic()
        changes = read_changes(self._db, self._oid, self._last, _ROUGH_RANGES if rough else None)
        slow = self._last is not None and monotonic() - start > _SLOW
        self._last = changes if changes.text else self._last
        self._looks = {key: look for key, look in self._looks.items() if key[0] == role}
        self._looks[role, rough] = _Look(changes, now, start, monotonic(), slow)
        return changes, now.since + MAX_LAG

    def futile(self, role: str, now: Moment) -> bool:
        """Whether a recent look showed that the exact query is quicker than another."""
        look = self._looks.get((role, False))
        if (
            not look
            or look.moment.writing
            or monotonic() > look.end + _PAUSE * (look.end - look.start)
        ):
            return False
        return is_overrun(look.changes) or (look.slow and monotonic() > look.deadline(now))


def is_overrun(changes: Changes) -> bool:
    return changes.added > MAX_NEW * changes.rows
