"""Put one query to the model and to PostgreSQL, and compare what they say."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import TypeVar

from pg_bayes.errors import DamagedModel, Error, NoModel, Unanswerable
from pg_bayes.query.aggregates import count_rows
from pg_bayes.query.language.question import LINEAR, Aggregate, Query
from pg_bayes.query.language.statement import Statement, check, unique
from pg_bayes.query.language.syntax import Expr, levels, walk
from pg_bayes.query.results.answer import Answer
from pg_bayes.query.session import Session, is_refusal, require_within, run
from pg_bayes.query.states.model import Model
from pg_bayes.report import truth
from pg_bayes.report.outcome import FilterRows, Outcome, Status
from pg_bayes.report.queries import Source
from pg_bayes.report.scoring import Estimated, Pair, key_of, pair_rows, q_error, score_column
from pg_bayes.store.catalog import Table

T = TypeVar("T")

_COUNT_ALL = (Aggregate("count"),)
_LOST_CONNECTION = ("08", "57P")
_TOO_SLOW_TO_REPEAT = 2.0  # seconds


class _OtherTable(Exception):
    """A query has no place in this table's report."""


@dataclass(frozen=True)
class Examiner:
    """Measures queries about one table, which has `rows` now."""

    session: Session
    table: Table
    rows: int
    max_error: float

    def measure(self, source: Source) -> Outcome:
        """A query's outcome. A fault of its own is one, and is not raised."""
        try:
            return self._measure(source, check(self.session.db, source.sql))
        except _OtherTable:
            return Outcome(*source, Status.SKIPPED, f"it is not about {self.table.name}")
        except Error as error:
            if isinstance(error, DamagedModel) or error.sqlstate.startswith(_LOST_CONNECTION):
                raise
            return Outcome(*source, Status.FAILED, error.message)

    def _measure(self, source: Source, statement: Statement) -> Outcome:
        db = self.session.db
        try:
            (model, query, answer, objects), model_ms = _warm(lambda: self._answer(statement))
        except Error as error:
            if not is_refusal(error):
                raise
            if isinstance(error, NoModel) and f" {self.table.name} " not in error.message:
                raise _OtherTable from None
            _, exact_ms = _warm(lambda: truth.run_and_discard(db, statement))
            return Outcome(*source, Status.EXACT, error.message, exact_ms=exact_ms)
        true_objects, exact_ms = _warm(lambda: truth.exact_objects(db, statement))
        outcome = Outcome(*source, *self._verdict(answer), model_ms=model_ms, exact_ms=exact_ms)
        outcome = self._score(outcome, query, answer, objects, true_objects)
        return self._count_filter(outcome, model, query.question.where)

    def _answer(self, statement: Statement) -> tuple[Model, Query, Answer, list[str]]:
        """All that a call does to answer from the model, at any error."""
        session, text = self.session, statement.text
        session.catalog.refresh()
        access, query = session.recognize(text) or session.understand(text, statement)
        if access.model.table.oid != self.table.oid:
            raise _OtherTable
        answer = run(access, query, self.max_error)
        return access.model, query, answer, answer.objects()

    def _verdict(self, answer: Answer) -> tuple[Status, str | None]:
        try:
            require_within(answer, self.max_error)
        except Unanswerable as refusal:
            return Status.FALLBACK, refusal.message
        return Status.MODEL, None

    def _score(
        self, outcome: Outcome, query: Query, answer: Answer, ours: list[str], true: list[str]
    ) -> Outcome:
        names = unique(answer.names)
        keys = [n for n in range(len(names)) if n not in answer.bounds]
        pairs = pair_rows(truth.decode(ours), truth.decode(true), keys, list(answer.bounds))
        estimated = [Estimated(n, names[n], _kind(query, n)) for n in answer.bounds]
        sizes = self._sizes(query, pairs) if any(c.kind == "avg" for c in estimated) else None
        columns = [score_column(c, pairs, sizes if c.kind == "avg" else None) for c in estimated]
        missing = sum(pair.estimated is None for pair in pairs)
        invented = sum(pair.true is None for pair in pairs)
        wrong_rows = min(1.0, (missing + invented) / max(len(true), 1))
        plain_count = not (query.upper or query.question.keys) and (
            [column.kind for column in columns] == ["count"]
        )
        return replace(
            outcome,
            error=max((column.error for column in columns), default=wrong_rows),
            bound=float(answer.error),
            q_error=q_error(*columns[0].points[0]) if plain_count else None,
            groups=len(true),
            missing=missing,
            invented=invented,
            columns=columns,
        )

    def _sizes(self, query: Query, pairs: list[Pair]) -> list[int] | None:
        """The true rows of each group, if the result shows the keys that tell them apart."""
        shown = [n for n, output in enumerate(query.outputs) if output.kind == "key"]
        if not shown or len({query.outputs[n] for n in shown}) < len(query.question.keys):
            return None
        sizes = truth.group_sizes(self.session.db, self.table, query, shown)
        return [sizes[key_of(pair.true or pair.estimated or (), shown)] for pair in pairs]

    def _count_filter(self, outcome: Outcome, model: Model, where: Expr | None) -> Outcome:
        if not where:
            return replace(outcome, selectivity=1.0)
        model.begin()
        rows = FilterRows(
            model=round(count_rows(model, where)[0]),
            true=truth.true_rows(model.db, self.table, where),
            planner=truth.planned_rows(model.db, self.table, where),
        )
        return replace(outcome, selectivity=min(1.0, rows.true / self.rows), filter_rows=rows)


def _kind(query: Query, output: int) -> str:
    """The one function that a column is computed from, or else `other`."""
    if query.upper and len(levels(query.upper)) > 1:
        return "other"  # the outputs are those of an inner level
    nodes = list(walk(query.outputs[output]))
    used = {query.question.aggregates[int(n.name)] for n in nodes if n.kind == "aggregate"}
    if len(used) != 1 or any(node.kind == "window" for node in nodes):
        return "other"
    (aggregate,) = used
    return (
        aggregate.function if aggregate.function in LINEAR and not aggregate.distinct else "other"
    )


def _warm(work: Callable[[], T]) -> tuple[T, float]:
    """A result, and the milliseconds that it takes once all that it needs is loaded."""
    times = []
    for _ in range(2):
        start = perf_counter()
        result = work()
        times.append(perf_counter() - start)
        if times[0] > _TOO_SLOW_TO_REPEAT:
            break
    return result, 1000 * min(times)
