"""Stands in for `entry` where a package of the wrong version bars models. It imports no numpy."""

from collections.abc import Callable, Iterator
from typing import Any

from pg_bayes.backend import records as listed
from pg_bayes.backend.database import ServerDatabase
from pg_bayes.errors import Error, InvalidInput
from pg_bayes.query.language.statement import (
    Statement,
    call_text,
    check,
    check_syntax,
    output_names,
)

_NAME = "SELECT $1::pg_catalog.oid::pg_catalog.regclass::pg_catalog.text"
_NOTHING = None, None, None, None


class ExactOnly:
    """Leaves every query to PostgreSQL, and refuses what has no exact query."""

    def __init__(self, obstacle: Error) -> None:
        self._obstacle = obstacle
        self._db = ServerDatabase()
        self._sequel: tuple[str | None, ...] = _NOTHING

    def deliver(self, oid: int, training: str) -> None:
        """No model is loaded."""

    def estimate(
        self,
        oid: int | None,
        function: str,
        expression: str | None,
        condition: str | None,
        max_error: float | None,
        fallback: bool | None,
    ) -> None:
        def exact() -> str:
            if oid is None or not (function == "count" or (expression or "").strip()):
                raise InvalidInput("the relation or expression is missing", "Pass a value for it.")
            ((table,),) = self._db.rows(_NAME, str(oid))
            query = call_text(self._db, table, function, expression, (condition or "").strip())
            return self._statement(query, fallback).exact_number()

        self._defer(exact)

    def answer(self, query: str | None, max_error: float | None, fallback: bool | None) -> None:
        self._defer(lambda: self._statement(query, fallback).exact_json())

    def records(
        self, query: str | None, max_error: float | None, fallback: bool | None
    ) -> Iterator[Any]:
        try:
            exact = self._statement(query, fallback).exact_texts()
            rows = self._db.stream("SELECT * FROM bayes.read_only($1)", exact)
        except Error as error:
            listed.fail(error)
        return listed.records(((values, None) for (values,) in rows), "exact")

    def explain(self, query: str | None) -> list[str] | None:
        try:
            self._statement(query, fallback=True)
        except Error as error:
            self._fail(error)
            return None
        reason = self._obstacle
        return ["Source: exact", f"Reason: {reason.message}", f"Hint: {reason.hint}"]

    def infer(self, *arguments: object) -> tuple[None, None]:
        self._fail(self._obstacle)
        return None, None

    def readings_query(self, *arguments: object) -> None:
        self._fail(self._obstacle)

    def track(self, *arguments: object) -> tuple[None, None, None]:
        self._fail(self._obstacle)
        return None, None, None

    def sequel(self) -> tuple[str | None, ...]:
        found, self._sequel = self._sequel, _NOTHING
        return found

    def _statement(self, query: str | None, fallback: bool | None) -> Statement:
        try:
            statement = check(self._db, query or "")
        except (ImportError, AttributeError):  # from the wrong sqlglot, at a comment or semicolon
            text = (query or "").rstrip("; \t\r\n")
            check_syntax(self._db, text)
            statement = Statement(text, output_names(self._db, text))
        if not fallback:
            raise self._obstacle.with_traceback(None)
        return statement

    def _defer(self, exact: Callable[[], str]) -> None:
        try:
            self._sequel = None, None, None, exact()
        except Error as error:
            self._fail(error)

    def _fail(self, error: Error) -> None:
        self._sequel = error.sqlstate, error.message, error.hint, None
