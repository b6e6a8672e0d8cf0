"""Rows for a client's plain query, while pg_bayes.approximate is on."""

from typing import NamedTuple

from pg_bayes.errors import Error
from pg_bayes.query.language.statement import Statement
from pg_bayes.query.session import Session


class Reply(NamedTuple):
    """An answer's cells, row after row, and its bound; or no cells, and why."""

    cells: list[str | None] | None
    note: str
    state: str | None = None  # the SQLSTATE, if an error is why


def reply(session: Session, query: str, explaining: bool) -> Reply:
    """What bn_aqp() would do with a query. Only EXPLAIN pays for the reason to run it exactly."""
    try:
        found = session.answer(query, None, fallback=True)
        if not isinstance(found, Statement):
            return Reply([cell for row, _ in found.records() for cell in row], f"{found.error:.2%}")
        if explaining:
            session.answer(query, None, fallback=False)
    except Error as error:
        return Reply(None, error.message, error.sqlstate)
    except Exception as error:  # on a standby, nothing around this would catch it
        return Reply(None, f"{type(error).__name__}: {error}", getattr(error, "sqlstate", None))
    return Reply(None, "the exact query is quicker")
