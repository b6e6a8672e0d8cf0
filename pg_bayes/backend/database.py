"""The database interface, over SPI."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from time import monotonic
from typing import Any

import plpy

from pg_bayes.errors import Error
from pg_bayes.store.database import Parameter

_BATCH = 1000
_POLL_SECONDS = 0.02
_SNAPSHOT = {
    "default_transaction_isolation": "repeatable read",
    "default_transaction_read_only": "on",
}


class ServerDatabase:
    """This backend, as a `pg_bayes.store.database.Database`."""

    _poll_at = 0.0

    def poll(self) -> None:
        if monotonic() > self._poll_at:
            self._poll_at = monotonic() + _POLL_SECONDS
            self.rows("SELECT")  # Python's loops never check for interrupts, and any query does

    def rows(self, sql: str, *parameters: Parameter) -> list[tuple[Any, ...]]:
        try:
            return [tuple(row.values()) for row in _plan(sql, parameters).execute(parameters)]
        except plpy.SPIError as error:
            raise _translate(error) from None

    def join_rows(self, sql: str, *parameters: str) -> list[tuple[Any, ...]]:
        return self.rows(sql, *parameters)

    def each(self, statements: Iterable[str]) -> Iterator[list[tuple[Any, ...]]]:
        return map(self.rows, statements)

    def prepare(self, sql: str) -> Callable[..., list[tuple[Any, ...]]]:
        plan = None

        def run(*parameters: Parameter) -> list[tuple[Any, ...]]:
            nonlocal plan
            try:
                plan = plan or _plan(sql, parameters)
                return [tuple(row.values()) for row in plan.execute(parameters)]
            except plpy.SPIError as error:
                raise _translate(error) from None

        return run

    def check(self, sql: str) -> None:
        try:
            plpy.prepare(_encoded(sql))
        except plpy.SPIError as error:
            raise _translate(error) from None

    def describe(self, sql: str) -> list[tuple[str, int]]:
        try:
            result = plpy.execute(_encoded(sql))
        except plpy.SPIError as error:
            raise _translate(error) from None
        return list(zip(result.colnames(), result.coltypes(), strict=True))

    @contextmanager
    def transaction(self, snapshot: bool = False) -> Iterator[None]:
        """Only in a procedure. This ends the transaction that is open, too."""
        # PL/Python runs each statement in a subtransaction, where SET TRANSACTION is refused.
        before = self._set(_SNAPSHOT if snapshot else {})
        _end(plpy.commit)
        try:
            yield
            _end(plpy.commit)
        except BaseException:
            _end(plpy.rollback)
            raise
        finally:
            self._set(before)
            _end(plpy.commit)

    def _set(self, settings: dict[str, str]) -> dict[str, str]:
        """Change the connection's settings, and give what they were."""
        change = "SELECT pg_catalog.current_setting($1), pg_catalog.set_config($1, $2, false)"
        return {name: self.rows(change, name, value)[0][0] for name, value in settings.items()}

    def stream(self, sql: str, *parameters: Parameter) -> Iterator[tuple[Any, ...]]:
        """Like `rows`, a batch at a time. The query has begun by the time that this returns."""
        try:
            cursor = _plan(sql, parameters).cursor(parameters)
            first = cursor.fetch(_BATCH)
        except plpy.SPIError as error:
            raise _translate(error) from None

        def batches(batch: Any) -> Iterator[tuple[Any, ...]]:
            while len(batch):
                yield from (tuple(row.values()) for row in batch)
                try:
                    batch = cursor.fetch(_BATCH)
                except plpy.SPIError as error:
                    raise _translate(error) from None
            cursor.close()

        return batches(first)


def _end(ending: Callable[[], None]) -> None:
    try:
        ending()
    except plpy.SPIError as error:
        raise _translate(error) from None


def _plan(sql: str, parameters: tuple[Parameter, ...]) -> Any:
    types = ["pg_catalog.bytea" if isinstance(p, bytes) else "pg_catalog.text" for p in parameters]
    return plpy.prepare(_encoded(sql), types)


def _encoded(sql: str) -> str:
    if sql.isascii() or _takes_utf8():
        return sql
    from pg_bayes.backend.encoding import as_ascii  # sqlglot is slow to import

    return as_ascii(sql)


@cache
def _takes_utf8() -> bool:
    (row,) = plpy.execute("SELECT pg_catalog.getdatabaseencoding() AS name")
    return row["name"] in ("UTF8", "SQL_ASCII")


def _translate(error: Any) -> Error:
    _, _, hint, *_ = getattr(error, "spidata", (None, None, None))
    return Error(str(error), hint, getattr(error, "sqlstate", None) or _sqlstate(error))


def _sqlstate(error: Any) -> str:
    """Spell a code that PL/Python has no class for: six bits for each character."""
    code = getattr(error, "spidata", (0,))[0]
    return "".join(chr((code >> shift & 63) + 48) for shift in range(0, 30, 6)) if code else "XX000"
