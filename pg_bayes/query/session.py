"""Answering for one connection, in the server and in the client alike."""

from collections.abc import Hashable

import numpy as np

from pg_bayes.errors import Error, InvalidInput, Unanswerable
from pg_bayes.query import quick
from pg_bayes.query.access import Access, Catalog, Loader
from pg_bayes.query.aggregates import estimate, total
from pg_bayes.query.answer import Answer, plain_answer
from pg_bayes.query.general import understand
from pg_bayes.query.question import Aggregate, Query, Question
from pg_bayes.query.statement import Statement, check, check_syntax
from pg_bayes.query.syntax import Expr
from pg_bayes.query.upper import upper_answer
from pg_bayes.store.database import Database

DEFAULT_MAX_ERROR = 0.1
MAX_UNDERSTOOD = 256

# Classes of SQLSTATE for what a stored value or our own SQL may run into where the query would not.
_MISHAPS = ("0A", "22", "2F", "3F", "42", "54")


class Session:
    """Gives a model's answer where it can, and otherwise the exact query to run."""

    def __init__(self, db: Database, loader: Loader) -> None:
        self.db = db
        self.catalog = Catalog(db, loader)

    def answer(self, text: str, max_error: float | None, fallback: bool) -> Answer | Statement:
        """What bn_aqp() does."""
        self.catalog.refresh()
        limit = self.limit(max_error)
        statement = None
        try:
            if not (understood := self.recognize(text)):
                statement = check(self.db, text)
                understood = self.understand(text, statement)
            return require_within(run(*understood), limit)
        except Error as error:
            if not is_refusal(error):
                raise
            statement = statement or check(self.db, text)
            if not fallback:
                raise as_refusal(error) from None
            return statement

    def estimate(
        self, oid: int, function: str, expression: str | None, condition: str | None
    ) -> float | None:
        """What bn_count(), bn_sum() and bn_avg() do."""
        self.catalog.refresh()
        access = self.catalog.tables[oid]
        if function != "count" and not (expression or "").strip():
            raise InvalidInput("the expression is empty", "Name a column, as in 'distance'.")
        condition = condition if condition and condition.strip() else None
        argument = access.spellings.column(expression) if expression else None
        where = quick.condition(condition, access.spellings) if condition else None
        if bool(argument) == bool(expression) and bool(where) == bool(condition):
            question = Question(where, (), ((),), (Aggregate(function, argument),))
        else:
            question = self._question(access, function, expression, condition)
        access.model.begin()
        try:
            return total(access.model, question)
        except Error as error:
            if not is_refusal(error):
                raise
            self._statement(access, function, expression, condition)  # PostgreSQL may object first
            raise as_refusal(error) from None

    def recognize(self, text: str) -> tuple[Access, Query] | None:
        """A query that was understood a moment ago, or that the quick path takes."""
        understood: tuple[Access, Query] | None = self.catalog.checked.get(text)
        if understood or not (head := quick.head(text)):
            return understood
        outputs, name, filtered, position = head
        found = self.catalog.relations[name]
        # A keyword in FROM is a table's name to to_regclass(), but not to the parser.
        if not found or found[1] == "v" or not (found[2] or name.endswith('"')):
            return None
        access = self.catalog.tables[found[0]]
        query = quick.query(text, outputs, filtered, position, access.spellings)
        return query and (access, query)

    def understand(self, key: Hashable, statement: Statement) -> tuple[Access, Query]:
        """Any other query. It is remembered under `key`."""
        understood = understand(self.db, self.catalog, statement)
        if len(self.catalog.checked) < MAX_UNDERSTOOD:
            self.catalog.checked[key] = understood
        return understood

    def limit(self, max_error: float | None) -> float:
        """The error to accept: as given, or else as set."""
        source, given = "max_error", max_error
        if given is None:
            source = "the setting pg_bayes.max_error"
            try:
                given = float(self.catalog.max_error or DEFAULT_MAX_ERROR)
            except ValueError:
                given = np.nan
        if not given >= 0:
            raise InvalidInput(
                f"{source} must be a number from 0 up",
                "0.1 accepts an error of 10%, and 'infinity' accepts any.",
            )
        return given

    def _question(
        self, access: Access, function: str, expression: str | None, condition: str | None
    ) -> Question:
        call = access.model.table.oid, function, expression, condition
        if not (understood := self.catalog.checked.get(call)):
            understood = self.understand(call, self._statement(access, *call[1:]))
        query: Query = understood[1]
        if query.upper or query.outputs != (Expr("aggregate", "0"),) or query.question.keys:
            raise InvalidInput("the argument is not one expression", "Use bn_aqp() for a query.")
        return query.question

    def _statement(
        self, access: Access, function: str, expression: str | None, condition: str | None
    ) -> Statement:
        """The query that a call stands for."""
        table, where = access.model.table.sql, condition or "true"
        # Valid both bare and in parentheses, each piece is one expression and no more.
        check_syntax(self.db, f"SELECT {expression or 1}\nFROM {table} WHERE {where}")
        argument = f"({expression}\n)" if expression else "*"
        return check(self.db, f"SELECT {function}({argument}) FROM {table} WHERE ({where}\n)")


def run(access: Access, query: Query) -> Answer:
    """A model's answer, whatever its error."""
    model = access.model
    model.begin()
    with np.errstate(all="ignore"):  # NaN and infinity are values like any other
        groupings = [estimate(model, query.question, keys, True) for keys in query.question.sets]
        if query.upper:
            return upper_answer(model, query, groupings)
        return plain_answer(query, groupings[0])


def require_within(answer: Answer, limit: float) -> Answer:
    """Refuse an answer whose error may be over the limit."""
    if answer.error > limit:
        subject = f'column "{answer.worst}"' if answer.worst else "the set of rows"
        amount = f"{answer.error:.1%}" if answer.error < 1 else "100% or more"
        raise Unanswerable(
            f"{subject} may be off by {amount}, and max_error is {limit:.1%}",
            "Raise max_error, allow the fallback, or train with a larger --max-size.",
        )
    return answer


def is_refusal(error: Error) -> bool:
    """Whether the exact query may yet succeed."""
    return isinstance(error, Unanswerable) or error.sqlstate.startswith(_MISHAPS)


def as_refusal(error: Error) -> Error:
    """An error with a hint, for a caller who gets no exact query."""
    error.hint = error.hint or "The model cannot answer this. Check it by running the exact query."
    return error
