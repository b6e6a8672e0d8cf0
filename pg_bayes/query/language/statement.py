"""What PostgreSQL makes of a user's text, and the exact query for it."""

from typing import NamedTuple

from pg_bayes.errors import Error, InvalidInput
from pg_bayes.store.database import Database, identifier

MAX_LENGTH = 100_000
EXTRAS = ("_bounds", "_source")

_HINTS = {
    "42601": "Check the SQL by running it on its own. A quote inside a quoted query is doubled.",
    "42P01": "Check the table's name, and the search_path.",
    "42703": "Check the column's name. One with capitals or spaces needs double quotes.",
    "42501": "Ask the owner for USAGE on the schema and SELECT on the table.",
}


class Statement(NamedTuple):
    """One valid query that only reads, and the names of its columns."""

    text: str
    names: list[str]

    def exact_json(self) -> str:
        """A query that gives each row as an array of one JSON object."""
        names = ", ".join(map(identifier, unique(self.names)))
        row = "SELECT q.*, NULL AS _bounds, 'exact' AS _source"
        source = f"(\n{self.text}\n) AS q" + (names and f" ({names})")
        cell = "pg_catalog.row_to_json(r.*)::pg_catalog.text"
        return f"SELECT ARRAY[{cell}] FROM ({row} FROM {source}) AS r"

    def exact_number(self) -> str:
        """A query that gives the one value as an array of its text. It must be a number."""
        number = "q.v::pg_catalog.float8::pg_catalog.text"
        return f"SELECT ARRAY[{number}] FROM (\n{self.text}\n) AS q (v)"

    def exact_texts(self) -> str:
        """A query that gives each row as an array of its values' texts."""
        names = [f"c{number}" for number in range(len(self.names))]
        cells = ", ".join(
            f"CASE pg_catalog.num_nulls(q.{name}) WHEN 0 THEN pg_catalog.concat(q.{name}) END"
            ' COLLATE pg_catalog."default"'
            for name in names
        )
        source = f"(\n{self.text}\n) AS q" + (f" ({', '.join(names)})" if names else "")
        return f"SELECT ARRAY[{cells}]::pg_catalog.text[] FROM {source}"


def check(db: Database, text: str) -> Statement:
    """Have PostgreSQL vouch for a query, without running any of it."""
    if ";" in text or text.lstrip().startswith(("--", "/*")):
        text = _only_statement(text)
    if not text.strip():
        raise InvalidInput("the query is empty", "Pass one SELECT statement.", "42601")
    # Valid by itself, the text cannot close the parentheses that are put around it.
    check_syntax(db, text)
    try:
        return Statement(text, output_names(db, text))
    except Error as error:
        if error.sqlstate not in ("42601", "0A000"):
            raise _with_hint(error) from None
    raise InvalidInput(
        "only a query that reads can be answered",
        "Pass one SELECT statement. Run any other statement by itself.",
        "25006",
    )


def call_text(
    db: Database, table: str, function: str, expression: str | None, condition: str | None
) -> str:
    """The query that a call of bn_count(), bn_sum() or bn_avg() stands for."""
    where = condition or "true"
    # Valid both bare and in parentheses, each piece is one expression and no more.
    check_syntax(db, f"SELECT {expression or 1}\nFROM {table} WHERE {where}")
    argument = f"({expression}\n)" if expression else "*"
    return f"SELECT {function}({argument}) FROM {table} WHERE ({where}\n)"


def check_syntax(db: Database, text: str) -> None:
    """Raise what PostgreSQL would on reading some SQL, with a hint."""
    try:
        db.check(text)
    except Error as error:
        raise _with_hint(error) from None


def output_names(db: Database, text: str) -> list[str]:
    """The names of a query's columns. Behind OFFSET and a false filter it is not even planned.

    The role's privileges are checked all the same, on views too.
    """
    fenced = f"SELECT * FROM (SELECT * FROM (\n{text}\n) AS q OFFSET 0) AS q WHERE false"
    return [name for name, _ in db.describe(fenced)]


def unique(names: list[str]) -> list[str]:
    """Names for a JSON object's keys: a repeated `sum` becomes `sum_2`."""
    if len({*names, *EXTRAS}) == len(names) + len(EXTRAS):
        return names
    taken, result = set(EXTRAS), []
    for name in names:
        candidate, number = name, 1
        while candidate in taken or (number > 1 and candidate in names):
            number += 1
            # PostgreSQL would cut a longer name back to the one that is taken.
            candidate = f"{name.encode()[:58].decode(errors='ignore')}_{number}"
        taken.add(candidate)
        result.append(candidate)
    return result


def _only_statement(text: str) -> str:
    stripped = text.rstrip("; \t\r\n")
    if ";" not in stripped and stripped.lstrip()[:2] not in ("--", "/*"):
        return stripped
    from pg_bayes.query.language.tokens import statements  # sqlglot is slow to import

    found = statements(text)
    if len(found) > 1:
        raise InvalidInput(
            f"the text holds {len(found)} statements", "Pass one SELECT at a time.", "42601"
        )
    return found[0] if found else ""


def _with_hint(error: Error) -> Error:
    if error.hint is None and error.sqlstate[:2] in ("42", "22", "3F", "0A", "54"):
        error.hint = _HINTS.get(error.sqlstate, "Check the query by running it on its own.")
    return error
