"""What the SQL functions call. Each returns None where `sequel` has more to say."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from pg_bayes.backend import records as listed
from pg_bayes.backend.database import ServerDatabase
from pg_bayes.engine.memo import Memo
from pg_bayes.errors import Error, InvalidInput
from pg_bayes.query import explain as explaining
from pg_bayes.query.language.statement import Statement
from pg_bayes.query.session import Session
from pg_bayes.store.models import read_parts

if TYPE_CHECKING:
    from pg_bayes.backend.programs import Programs

T = TypeVar("T")
Sequel = tuple[str | None, str | None, str | None, str | None]

_NOTHING: Sequel = None, None, None, None


class _AnsweringDatabase(ServerDatabase):
    """Reads links and samples with the extension owner's rights, as training must not."""

    def __init__(self) -> None:
        self._statements = Memo(self.prepare)
        self._wanted: list[tuple[str, tuple[str, ...]]] = []
        self._found: list[list[tuple[Any, ...]]] = []

    def join_rows(self, sql: str, *parameters: str) -> list[tuple[Any, ...]]:
        self._wanted = [(sql, parameters)]
        try:
            self._statements["SELECT bayes.load_joins()"]()
            return self._found.pop()
        finally:
            self._wanted, self._found = [], []

    def deliver(self) -> None:
        self._found = [self._statements[sql](*parameters) for sql, parameters in self._wanted]


_db = _AnsweringDatabase()
_sequel = _NOTHING
_delivered: dict[tuple[int, str], dict[str, bytes] | None] = {}


def _load(oid: int, training: str) -> dict[str, bytes] | None:
    _db.rows("SELECT bayes.load($1::pg_catalog.oid, $2)", str(oid), training)
    return _delivered.pop((oid, training), None)


_session = Session(_db, _load)


def deliver(oid: int, training: str) -> None:
    """Read a model with the extension owner's rights, for `_load` to pick up."""
    _delivered.clear()
    try:
        _delivered[oid, training] = read_parts(_db, oid, training)
    except Error as error:
        listed.fail(error)  # or a cancel would lose its SQLSTATE


def deliver_joins() -> None:
    """Likewise, the rows that `join_rows` is waiting for."""
    try:
        _db.deliver()
    except Error as error:
        listed.fail(error)


def estimate(
    oid: int | None,
    function: str,
    expression: str | None,
    condition: str | None,
    max_error: float | None,
    fallback: bool | None,
) -> float | None:
    """bn_count(), bn_sum() and bn_avg()."""
    global _sequel
    found = _guarded(
        lambda: _session.estimate(
            _given(oid, "relation"),
            function,
            expression,
            condition,
            max_error,
            _given(fallback, "fallback"),
        )
    )
    if isinstance(found, Statement):
        _sequel = None, None, None, found.exact_number()
        return None
    return found


def answer(query: str | None, max_error: float | None, fallback: bool | None) -> list[str] | None:
    """bn_aqp()."""
    global _sequel
    found = _guarded(lambda: _answer(query, max_error, fallback))
    if isinstance(found, Statement):
        _sequel = None, None, None, found.exact_json()
        return None
    return found and found.objects()


def records(query: str | None, max_error: float | None, fallback: bool | None) -> Iterator[Any]:
    """bn_rows()."""
    try:
        found = _answer(query, max_error, fallback)
        if not isinstance(found, Statement):
            return listed.records(found.records(), "model")
        rows = _db.stream("SELECT * FROM bayes.read_only($1)", found.exact_texts())
        return listed.records(((values, None) for (values,) in rows), "exact")
    except Error as error:
        listed.fail(error)


def explain(query: str | None) -> list[str] | None:
    """bn_explain()."""
    return _guarded(lambda: explaining.explain(_session, _given(query, "query")))


def infer(program: str | None, query: list[str] | None, given: str | None) -> tuple[Any, ...]:
    """bn_infer()."""
    found = _guarded(lambda: _programs().infer(_given(program, "program"), query, given or "{}"))
    return found or (None, None)


def readings_query(program: str | None, readings: str | None) -> str | None:
    """The exact query whose rows `track` takes."""
    return _guarded(
        lambda: _programs().readings_query(_given(program, "program"), _given(readings, "readings"))
    )


def track(program: str, readings: list[str], smooth: bool) -> tuple[Any, ...]:
    """bn_filter() and bn_smooth()."""
    found = _guarded(lambda: _programs().track(program, readings, smooth))
    return found or (None, None, None)


def sequel() -> Sequel:
    """The SQLSTATE, message and hint of the last call's failure, or the exact query to run."""
    global _sequel
    found, _sequel = _sequel, _NOTHING
    return found


@cache
def _programs() -> "Programs":
    from pg_bayes.backend.programs import Programs  # most connections run none

    return Programs(_db, _session.catalog)


def _answer(query: str | None, max_error: float | None, fallback: bool | None) -> Any:
    return _session.answer(_given(query, "query"), max_error, _given(fallback, "fallback"))


def _guarded(work: Callable[[], T]) -> T | None:
    global _sequel
    try:
        result = work()
    except Error as error:
        _sequel = error.sqlstate, error.message, error.hint, None
        return None
    _sequel = _NOTHING
    return result


def _given(value: T | None, name: str) -> T:
    if value is None:
        raise InvalidInput(f"{name} must not be NULL", f"Pass a value for {name}.", "22004")
    return value
