"""Make a report, from the checks on its table to its last query."""

from collections.abc import Callable, Sequence
from datetime import datetime
from os import PathLike

from pg_bayes.errors import InvalidInput, NoModel
from pg_bayes.query.session import Session
from pg_bayes.report import truth
from pg_bayes.report.measure import Examiner
from pg_bayes.report.queries import drawn, given
from pg_bayes.report.results import Report
from pg_bayes.store.models import list_models


def build_report(
    session: Session,
    oid: int,
    queries: str | PathLike[str] | Sequence[str] | None,
    count: int,
    seed: int,
    max_error: float | str | None,
    progress: Callable[[str, float], None],
) -> Report:
    """Compare a table's model with the table, on the given queries or else on drawn ones."""
    if count < 1:
        raise InvalidInput(f"cannot draw {count} queries", "Give a count from 1 up.")
    sources = None if queries is None else given(queries)
    session.catalog.refresh()
    limit, access = session.limit(max_error), session.catalog.tables[oid]
    access.changed()  # which refuses a table whose changes cannot be known
    table, network = access.model.table, access.model.network
    if not (stored := list_models(session.db, oid)) or not access.usable:
        raise NoModel(
            f"the model of {table.name} covers none of its columns",
            f"Train it with: pg-bayes train {table.name}",
        )
    if not (rows := truth.true_rows(session.db, table, None)):
        raise InvalidInput(
            f"table {table.name} is empty, so there is nothing to compare",
            "Load it, and train it again.",
        )
    sources = sources or drawn(access, rows, count, seed)
    examiner, outcomes = Examiner(session, table, rows, limit), []
    for done, source in enumerate(sources):
        progress(f"query {done + 1:,} of {len(sources):,}", done / len(sources))
        outcomes.append(examiner.measure(source))
    made_at = datetime.now(stored[0].trained_at.tzinfo)
    return Report(
        stored[0], network, rows, limit, seed if queries is None else None, made_at, outcomes
    )
