"""The little that pg_bayes needs of a database, so that one code base runs over SPI and psycopg."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

Parameter = str | bytes | None


class Database(Protocol):
    """A connection. Failures arrive as `pg_bayes.errors.Error`, with PostgreSQL's SQLSTATE."""

    def rows(self, sql: str, *parameters: Parameter) -> list[tuple[Any, ...]]:
        """Run one statement whose `$1`, `$2`... are text, or bytea where given as bytes.

        Result columns need distinct names, and types that both drivers read alike: text,
        integers, float8, boolean, bytea and arrays of those.
        """

    def join_rows(self, sql: str, *parameters: str) -> list[tuple[Any, ...]]:
        """Like `rows`, for a constant statement of ours on the stored links or samples.

        A backend that answers runs it with the extension's rights, so it must name no other table.
        """

    def each(self, statements: Iterable[str]) -> Iterator[list[tuple[Any, ...]]]:
        """The rows of each statement. The next may run while the caller works on these."""

    def prepare(self, sql: str) -> Callable[..., list[tuple[Any, ...]]]:
        """Like `rows`, for a statement of ours that runs often. Its parameters are text."""

    def check(self, sql: str) -> None:
        """Raise what PostgreSQL finds wrong with some SQL, without planning or running it."""

    def poll(self) -> None:
        """Give the server a chance to notice a cancel. This is cheap enough to call often."""

    def describe(self, sql: str) -> list[tuple[str, int]]:
        """Run one query and give the name and type OID of each result column."""

    def transaction(self, snapshot: bool = False) -> AbstractContextManager[None]:
        """One transaction. A `snapshot` only reads, and sees the same rows throughout."""


def identifier(name: str) -> str:
    """Quote a name for SQL."""
    return '"' + name.replace('"', '""') + '"'


def array(texts: Iterable[str | None]) -> str:
    """Spell an array's literal, to be passed as a parameter."""
    items = (
        "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        for text in texts
    )
    return "{" + ",".join(items) + "}"


def literal(text: str) -> str:
    """Quote a string for SQL, where `standard_conforming_strings` is on."""
    return "'" + text.replace("'", "''") + "'"
