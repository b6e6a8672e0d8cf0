"""The database interface, over psycopg."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import psycopg
from psycopg import generators
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus

from pg_bayes.errors import Error, InvalidInput, SetupError
from pg_bayes.store.database import Parameter


class ClientDatabase:
    """A psycopg connection, as a `pg_bayes.store.database.Database`."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self._in_own_transaction = False

    def rows(self, sql: str, *parameters: Parameter) -> list[tuple[Any, ...]]:
        cursor = self._execute(sql, parameters, prepare=False)
        return cursor.fetchall() if cursor.description is not None else []

    def join_rows(self, sql: str, *parameters: str) -> list[tuple[Any, ...]]:
        return self.rows(sql, *parameters)

    def each(self, statements: Iterable[str]) -> Iterator[list[tuple[Any, ...]]]:
        with ThreadPoolExecutor(1) as pool:
            waiting = None
            try:
                for statement in statements:
                    rows, waiting = waiting and waiting.result(), pool.submit(self.rows, statement)
                    if rows is not None:
                        yield rows
                if waiting:
                    yield waiting.result()
            except KeyboardInterrupt:
                self.connection.cancel_safe()
                raise

    def prepare(self, sql: str) -> Callable[..., list[tuple[Any, ...]]]:
        return lambda *parameters: self._execute(sql, parameters, prepare=None).fetchall()

    def check(self, sql: str) -> None:
        try:
            with self._savepoint():
                # Waiting through psycopg lets Ctrl-C cancel a wait for a table's lock.
                self.connection.pgconn.send_prepare(b"", _encode(sql))
                (result,) = self.connection.wait(generators.execute(self.connection.pgconn))
                if result.status != ExecStatus.COMMAND_OK:
                    raise error_from_result(result)
        except psycopg.Error as error:
            raise translate(error) from error

    def poll(self) -> None:
        """Here Python itself notices Ctrl-C."""

    def describe(self, sql: str) -> list[tuple[str, int]]:
        columns = self._execute(sql, (), prepare=False).description or ()
        return [(column.name, column.type_code) for column in columns]

    @contextmanager
    def transaction(self, snapshot: bool = False) -> Iterator[None]:
        outer, self._in_own_transaction = self._in_own_transaction, True
        try:
            with self.connection.transaction():
                if snapshot:
                    self.rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                yield
        except psycopg.Error as error:
            raise translate(error) from error
        finally:
            self._in_own_transaction = outer

    def _savepoint(self) -> AbstractContextManager[object]:
        """An error that the exact query makes up for must not end the caller's transaction."""
        status = self.connection.pgconn.transaction_status
        theirs = status == TransactionStatus.INTRANS and not self._in_own_transaction
        return self.connection.transaction() if theirs else nullcontext()

    def _execute(
        self, sql: str, parameters: tuple[Parameter, ...], prepare: bool | None
    ) -> psycopg.RawCursor[Any]:
        try:
            # Binary results need the extended protocol, which takes one statement at a time.
            cursor = psycopg.RawCursor(self.connection)
            with self._savepoint():
                return cursor.execute(
                    _encode(sql), parameters or None, prepare=prepare, binary=True
                )
        except psycopg.Error as error:
            raise translate(error) from error


def translate(error: psycopg.Error) -> Error:
    """The same failure, as one of our errors."""
    if error.sqlstate is None and isinstance(error, psycopg.OperationalError):
        return SetupError("the connection to the server was lost", "Connect again.", "08006")
    message, hint = error.diag.message_primary or str(error), error.diag.message_hint
    if error.sqlstate in ("42883", "42P01") and re.search(r'[ "]bayes\.', message):
        hint = "The database may have another version of pg_bayes. Run: pg-bayes doctor"
    return Error(message, hint, error.sqlstate)


def _encode(sql: str) -> bytes:
    if "\0" in sql:  # libpq would end the statement there
        raise InvalidInput("the SQL holds a NUL character", "Remove it.", "22021")
    try:
        return sql.encode()
    except UnicodeEncodeError:
        raise InvalidInput("the SQL is not valid text", "Save it as UTF-8.", "22021") from None
