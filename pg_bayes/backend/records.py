"""Rows for bn_rows(), matched by position to columns that only the caller's SQL knows."""

from collections.abc import Iterable, Iterator
from typing import NoReturn

import plpy

from pg_bayes.errors import Error, InvalidInput

# PL/Python puts an exception's name before its message.
_Failure = type("pg_bayes", (plpy.Error,), {"__module__": "builtins"})


def fail(error: Error) -> NoReturn:
    """Raise an error from PL/Python itself, as a function that returns records must."""
    failure = _Failure(error.message)
    failure.sqlstate, failure.hint = error.sqlstate, error.hint
    raise failure from None


class _Record(dict[str, str | None]):
    """PL/Python asks a row for each listed column by name, and this gives it the next value."""

    def __init__(self, values: list[str | None], bounds: str | None, source: str) -> None:
        super().__init__(_bounds=bounds, _source=source)
        self.cells = values
        self.asked = 0

    def __missing__(self, name: str) -> str | None:
        self.asked += 1
        return self.cells[self.asked - 1] if self.asked <= len(self.cells) else None


def records(rows: Iterable[tuple[list[str | None], str | None]], source: str) -> Iterator[_Record]:
    """A record for each row of values and bounds."""
    for values, bounds in rows:
        yield (record := _Record(values, bounds, source))
        if record.asked != len(values):
            fail(
                InvalidInput(
                    f"the query has {len(values)} columns, but AS lists {record.asked}",
                    "List each of the query's columns, then _bounds and _source if you want them.",
                    "42804",
                )
            )
