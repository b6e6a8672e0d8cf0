"""Rows for bn_rows(), matched by position to columns that only the caller's SQL knows."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NoReturn

import plpy

from pg_bayes.errors import Error, InvalidInput

# PL/Python puts an exception's name before its message.
_Failure = type("pg_bayes", (plpy.Error,), {"__module__": "builtins"})
_ARRAY_PARTS = re.compile(r'[{}]|"(?:[^"\\]|\\.)*"|[^{},]+', re.DOTALL)
_BOOLEANS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}


def fail(error: Error) -> NoReturn:
    """Raise an error from PL/Python itself, as a function that returns records must."""
    failure = _Failure(error.message)
    failure.sqlstate, failure.hint = error.sqlstate, error.hint
    raise failure from None


class _Cell(str):
    """A value's text. For a boolean, a bytea or an array, PL/Python wants more than text."""

    wrong: list[str]  # its record's list of what could not be read

    def __bool__(self) -> bool:
        if (found := _BOOLEANS.get(self)) is None:
            self.wrong.append(f'"{self!s}" is not a boolean')
        return bool(found)

    def __bytes__(self) -> bytes:
        text = str(self)
        return bytes.fromhex(text[2:]) if text.startswith("\\x") else text.encode()

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    @cached_property
    def _items(self) -> list[Any]:
        if not self.endswith("}") or self.startswith("{{"):
            self.wrong.append(f'"{self!s}" is not an array of one dimension')
            return []
        texts = (part for part in _ARRAY_PARTS.findall(self.partition("{")[2]) if part != "}")
        return [
            None
            if text == "NULL"
            else _cell(re.sub(r'\\(.)|"', r"\1", text, flags=re.S), self.wrong)
            for text in texts
        ]


def _cell(text: str, wrong: list[str]) -> _Cell:
    cell = _Cell(text)
    cell.wrong = wrong
    return cell


class _Record(dict[str, str | None]):
    """PL/Python asks a row for each listed column by name, and this gives it the next value."""

    def __init__(self, values: list[str | None], bounds: str | None, source: str) -> None:
        super().__init__(_bounds=bounds, _source=source)
        self.cells = values
        self.asked = 0
        self.wrong: list[str] = []

    def __missing__(self, name: str) -> str | None:
        self.asked += 1
        text = self.cells[self.asked - 1] if self.asked <= len(self.cells) else None
        return None if text is None else _cell(text, self.wrong)

    def require_read(self) -> None:
        """Raise an error if the listed columns did not fit the values."""
        if self.asked != len(self.cells):
            self.wrong.insert(
                0, f"the query has {len(self.cells)} columns, but AS lists {self.asked}"
            )
        if self.wrong:
            hint = "List each of the query's columns with its type, and _bounds or _source at will."
            raise InvalidInput(self.wrong[0], hint, "42804")


def records(rows: Iterable[tuple[list[str | None], str | None]], source: str) -> Iterator[_Record]:
    """A record for each row of values and bounds."""
    try:
        for values, bounds in rows:
            yield (record := _Record(values, bounds, source))
            record.require_read()
    except Error as error:
        fail(error)
