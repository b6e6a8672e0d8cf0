"""Answering for one connection, in the server and in the client alike."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from pg_bayes.engine.memo import Memo
from pg_bayes.errors import Error, InvalidInput, NoModel, Unanswerable
from pg_bayes.query.access import Access, Catalog, Loader
from pg_bayes.query.aggregates import Check, Grouping, count_rows, estimate
from pg_bayes.query.changes.outdated import about_gone_rows, outdated
from pg_bayes.query.changes.update import update
from pg_bayes.query.estimates import Demand, Estimate
from pg_bayes.query.general import understand
from pg_bayes.query.language import quick
from pg_bayes.query.language.question import Aggregate, Query, Question
from pg_bayes.query.language.statement import Statement, call_text, check
from pg_bayes.query.language.syntax import Expr
from pg_bayes.query.results.answer import Answer, column_error, plain_answer
from pg_bayes.query.results.upper import upper_answer
from pg_bayes.query.states.model import Model
from pg_bayes.store.catalog import describe_table
from pg_bayes.store.database import Database

T = TypeVar("T")

DEFAULT_MAX_ERROR = 0.1
MAX_UNDERSTOOD = 256

_ONE_AGGREGATE = (Expr("aggregate", "0"),)

# Classes of SQLSTATE for what a stored value or our own SQL may run into where the query would not.
_MISHAPS = ("0A", "22", "2F", "3F", "42", "54")


class _Call(NamedTuple):
    """The arguments of bn_count(), bn_sum() or bn_avg()."""

    oid: int
    function: str
    expression: str | None
    condition: str | None


class Session:
    """Gives a model's answer where it can, and otherwise the exact query to run."""

    def __init__(self, db: Database, loader: Loader) -> None:
        self.db = db
        self.catalog = Catalog(db, loader)
        self._valid: dict[str, str] = {}  # texts that were once, each without its semicolon

    def answer(
        self, text: str, max_error: float | str | None, fallback: bool
    ) -> Answer | Statement:
        """What bn_aqp() does."""
        self.catalog.refresh()
        limit = self.limit(max_error)
        statements = Memo(partial(check, self.db))

        def attempt() -> Answer:
            understood = self.recognize(text) or self._understand(
                text, self._valid.get(text) or statements[text].text, lambda: statements[text]
            )
            return _attempt(*understood, limit, fallback)

        return _or_exact(attempt, lambda: statements[text], fallback)

    def estimate(
        self,
        oid: int,
        function: str,
        expression: str | None,
        condition: str | None,
        max_error: float | str | None,
        fallback: bool,
    ) -> float | Statement | None:
        """What bn_count(), bn_sum() and bn_avg() do: bn_aqp()'s one value."""
        self.catalog.refresh()
        limit = self.limit(max_error)
        if function != "count" and not (expression or "").strip():
            raise InvalidInput("the expression is empty", "Name a column, as in 'distance'.")
        call = _Call(
            oid, function, expression, condition if condition and condition.strip() else None
        )

        def attempt() -> float | None:
            access, query = self._recognize_call(call) or self._understand_call(call)
            if function == "count" and not (access.tables[0].futile() or access.changed()):
                access.model.begin(fallback and limit < np.inf)
                rows, exact = count_rows(access.model, query.question.where)
                if exact:  # and so needs no bounds, nor a row to be spelled
                    return round(rows)
            ((cell,),) = _attempt(access, query, limit, fallback).columns
            return None if cell == "null" else float(cell.strip('"'))

        return _or_exact(attempt, partial(self._statement, call), fallback)

    def recognize(self, text: str) -> tuple[Access, Query] | None:
        """A query that was understood a moment ago, or that the quick path takes."""
        understood: tuple[Access, Query] | None = self.catalog.checked.get(text)
        if understood or not (head := quick.head(text)):
            return understood
        found = self.catalog.relations[head.table]
        # A keyword in FROM is a table's name to to_regclass(), but not to the parser.
        if not found or found[1] == "v" or not (found[2] or head.table.endswith('"')):
            return None
        access = self.catalog.tables[found[0]]
        query = quick.query(text, head, access.spellings)
        return query and (access, query)

    def understand(self, key: Hashable, statement: Statement) -> tuple[Access, Query]:
        """Any other query. It is remembered under `key`."""
        return self._understand(key, statement.text, lambda: statement)

    def _understand(
        self, key: Hashable, text: str, checked: Callable[[], Statement]
    ) -> tuple[Access, Query]:
        understood = understand(self.db, self.catalog, text, checked)
        if isinstance(key, str):
            if len(self._valid) >= MAX_UNDERSTOOD:
                self._valid.clear()
            self._valid[key] = text
        if len(self.catalog.checked) < MAX_UNDERSTOOD:
            self.catalog.checked[key] = understood
        return understood

    def limit(self, max_error: float | str | None) -> float:
        """The error to accept: as given, or else as set."""
        source = "the setting pg_bayes.max_error" if max_error is None else "max_error"
        try:
            setting = self.catalog.max_error or DEFAULT_MAX_ERROR
            given = float(setting if max_error is None else max_error)
        except ValueError:
            given = np.nan
        if not given >= 0:
            raise InvalidInput(
                f"{source} must be a number from 0 up",
                "0.1 accepts an error of 10%, and 'infinity' accepts any.",
            )
        return given

    def _recognize_call(self, call: _Call) -> tuple[Access, Query] | None:
        oid, function, expression, condition = call
        try:
            access = self.catalog.tables[oid]
        except NoModel:
            if describe_table(self.db, oid).relkind == "v":
                return None
            raise
        argument = access.spellings.column(expression) if expression else None
        where = quick.condition(condition, access.spellings) if condition else None
        if (expression and not argument) or (condition and not where):
            return None
        question = Question(where, (), ((),), (Aggregate(function, argument),))
        return access, Query(question, [function], _ONE_AGGREGATE)

    def _understand_call(self, call: _Call) -> tuple[Access, Query]:
        access, query = self.catalog.checked.get(call) or self.understand(
            call, self._statement(call)
        )
        if query.upper or query.outputs != _ONE_AGGREGATE or query.question.keys:
            raise Unanswerable("this is not one aggregate of a table's rows")
        return access, query

    def _statement(self, call: _Call) -> Statement:
        table = describe_table(self.db, call.oid).sql
        return check(self.db, call_text(self.db, table, *call[1:]))


def _or_exact(
    attempt: Callable[[], T], statement: Callable[[], Statement], fallback: bool
) -> T | Statement:
    """A model's answer, or else the exact query. PostgreSQL's own objection comes first."""
    try:
        return attempt()
    except Error as error:
        if not is_refusal(error):
            raise
        exact = statement()
        if not fallback:
            raise as_refusal(error) from None
        return exact


def _attempt(access: Access, query: Query, limit: float, fallback: bool) -> Answer:
    """An answer within the limit. A refusal is remembered, so a query pays for it only once."""
    refusals, thrifty = access.model.refusals, fallback and limit < np.inf
    early = partial(_check_column, query, limit) if len(query.outputs) > 3 else None
    if not thrifty:
        return require_within(run(access, query, limit, False, early), limit)
    key = query.question, query.upper, limit
    if refusals and key in refusals:
        raise Unanswerable("the model could not answer this before")
    if not access.model.members and access.tables[0].futile():
        raise outdated(access.model, "its changes take too long to read")
    changed = access.changed()
    try:
        return require_within(run(access, query, limit, thrifty, early), limit)
    except Unanswerable:
        if not changed:  # as the changes may yet turn out to be none
            if len(refusals) >= MAX_UNDERSTOOD:
                refusals.clear()
            refusals.add(key)
        raise


def _check_column(query: Query, limit: float, number: int, found: Estimate) -> None:
    """Give up on a wide answer at its first bad column, if that is shown for every group."""
    upper, output = query.upper, Expr("aggregate", str(number))
    cut = upper and (upper.source or upper.where or upper.limit or upper.offset)
    if limit < np.inf and output in query.outputs and not cut and len(query.question.sets) == 1:
        name = query.names[query.outputs.index(output)]
        require_within(Answer([], [], {}, column_error(found), name), limit)


def run(
    access: Access,
    query: Query,
    limit: float = np.inf,
    thrifty: bool = False,
    check: Check | None = None,
) -> Answer:
    """A model's answer, whatever its error. With a limit, rows added since are read."""
    model, question, changed = access.model, query.question, access.changed()
    # Wide bounds end at stored values, and a small total can be mostly that of the gone rows.
    secret = changed and any(table.has_secrets() for table in access.tables)
    limit = min(limit, DEFAULT_MAX_ERROR) if secret else limit
    model.begin(thrifty)
    demand = Demand.CONTRACT if limit < np.inf else Demand.BOUNDS
    try:
        with np.errstate(all="ignore"):  # NaN and infinity are values like any other
            early = None if changed else check  # new rows may make up for a bad column
            groupings = [estimate(model, question, keys, demand, early) for keys in question.sets]
            if changed:
                groupings = update(access, question, groupings, demand)
            answer = _finish(model, query, groupings)
    except Error as error:
        # A message can quote a stored value, or tell how many rows had it.
        if is_refusal(error) and any(table.has_secrets() for table in access.tables):
            raise about_gone_rows(model) from None
        raise
    if secret and answer.error > limit:
        raise about_gone_rows(model)
    return answer


def _finish(model: Model, query: Query, groupings: list[Grouping]) -> Answer:
    return (
        upper_answer(model, query, groupings) if query.upper else plain_answer(query, groupings[0])
    )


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
    if error.sqlstate == "42846":  # from our own cast of a value to a float
        return Unanswerable("models add up only integers, numerics and floats")
    error.hint = error.hint or "The model cannot answer this. Check it by running the exact query."
    return error
