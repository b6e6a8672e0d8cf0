"""Which of the rows added since training meet a filter. Most lie at the table's end."""

from pg_bayes.query.freshness import Changes
from pg_bayes.query.model import Model
from pg_bayes.query.syntax import Expr, sql

_MAX_SHARE = 0.05  # of the table, so that looking costs little beside the exact query
_MAX_TAILS = 16
_TAILS = "SELECT * FROM bayes.tails($1::pg_catalog.oid)"


def changes_within(model: Model, where: Expr, changes: Changes) -> Changes:
    """The changes, less the added rows that are seen not to meet a filter."""
    if not 0 < changes.added <= _MAX_SHARE * model.network.rows:
        return changes
    tails = model.db.rows(_TAILS, str(model.table.oid))
    if len(tails) > _MAX_TAILS:
        return changes
    unseen, matching = changes.added, 0
    for member, last, guessed in tails:
        ((rows, met),) = model.db.rows(
            f"SELECT pg_catalog.count(*) AS rows, pg_catalog.count(*) FILTER (WHERE {sql(where)})"
            f" FROM ONLY {member} WHERE ctid OPERATOR(pg_catalog.>) $1::pg_catalog.tid",
            last,
        )
        unseen -= rows if guessed is None else guessed
        matching += met
    return changes._replace(added=max(unseen, 0) + matching)
