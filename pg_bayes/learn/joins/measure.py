"""After a training, measure the links and draw the samples that its table's joins lack."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from pg_bayes.errors import Error
from pg_bayes.learn.joins.link import measure_link, unlinked_joins
from pg_bayes.learn.joins.sample import Sampler
from pg_bayes.learn.reading.scan import Progress
from pg_bayes.learn.reading.settings import configure, pinned
from pg_bayes.store import links, samples
from pg_bayes.store.database import Database

T = TypeVar("T")

# The other table is closed to this role, has gone, or has a damaged model.
_UNREADABLE = ("42501", "42P01", "42703", "XX001")


def measure_joins(
    db: Database,
    oids: Sequence[int],
    later: Collection[int],
    progress: Progress,
    sampled: Collection[int] = (),
) -> None:
    """Measure the links that some tables lack, and draw the samples that they are in.

    The samples of the roots that are `sampled` are up to date.
    """
    joins = dict.fromkeys(
        join for oid in oids for join in in_snapshot(db, unlinked_joins, db, oid) or ()
    )
    due = [join for join in joins if join.left not in later and join.right not in later]
    for number, join in enumerate(due):
        progress("measuring its joins", number / len(due))
        if measured := in_snapshot(db, measure_link, db, join):
            with pinned(db):
                links.save_link(db, *measured)
    sampler = Sampler(db, later)
    roots = [root for root in in_snapshot(db, sampler.roots, oids) or () if root not in sampled]
    for number, root in enumerate(roots):
        progress("sampling its joins", number / len(roots))
        if drawn := in_snapshot(db, sampler.draw, root):
            with pinned(db):
                samples.save_sample(db, drawn)


def in_snapshot(db: Database, work: Callable[..., T], *arguments: object) -> T | None:
    """None where a table is out of reach."""
    try:
        with pinned(db, snapshot=True):
            configure(db, {"jit": "off", "work_mem": "64MB"})
            return work(*arguments)
    except Error as failure:
        if failure.sqlstate not in _UNREADABLE:
            raise
        return None
