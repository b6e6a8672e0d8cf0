"""The database interface, over psycopg."""

from typing import Any

import psycopg

from pg_bayes.errors import Error, SetupError
from pg_bayes.store.database import Parameter


class ClientDatabase:
    """A psycopg connection, as a `pg_bayes.store.database.Database`."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection

    def rows(self, sql: str, *parameters: Parameter) -> list[tuple[Any, ...]]:
        cursor = self._execute(sql, parameters)
        return cursor.fetchall() if cursor.description is not None else []

    def describe(self, sql: str) -> list[tuple[str, int]]:
        return [(c.name, c.type_code) for c in self._execute(sql, ()).description or ()]

    def _execute(self, sql: str, parameters: tuple[Parameter, ...]) -> psycopg.RawCursor[Any]:
        # Binary results need the extended protocol, which takes only one statement at a time.
        cursor = psycopg.RawCursor(self.connection)
        try:
            return cursor.execute(sql.encode(), parameters or None, binary=True)
        except psycopg.Error as error:
            raise translate(error) from error


def translate(error: psycopg.Error) -> Error:
    """The same failure, as one of our errors."""
    if error.sqlstate is None and isinstance(error, psycopg.OperationalError):
        return SetupError("the connection to the server was lost", "Connect again.", "08006")
    return Error(error.diag.message_primary or str(error), error.diag.message_hint, error.sqlstate)
