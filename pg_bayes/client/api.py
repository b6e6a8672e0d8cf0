"""The Python API."""

import json
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import psycopg

from pg_bayes.client.connection import open_connection
from pg_bayes.client.database import ClientDatabase
from pg_bayes.client.remote import Remote
from pg_bayes.client.sizes import parse_size
from pg_bayes.errors import Error, Forbidden, InvalidInput, SetupError
from pg_bayes.query.explain import explain
from pg_bayes.query.language.statement import Statement
from pg_bayes.query.session import Session
from pg_bayes.store import models, programs
from pg_bayes.store.catalog import describe_table
from pg_bayes.store.database import literal
from pg_bayes.store.runs import Run

if TYPE_CHECKING:
    from pg_bayes.btl.dynamic import DynamicProgram
    from pg_bayes.btl.program import Program
    from pg_bayes.learn.reading.scan import Progress
    from pg_bayes.learn.upkeep.job import Trained
    from pg_bayes.report.results import Report

T = TypeVar("T")

_MAY_LOAD = "SELECT bayes.may_load($1::pg_catalog.oid)"
_EXACT = "SELECT r[1] FROM bayes.read_only($1) AS r"


class Client:
    """A connection that trains models, and answers from them in this process.

    Once it meets a model that its role may not read, it asks the server, if that has the extension.
    """

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self._db = ClientDatabase(connection)
        if not self._db.rows("SELECT pg_catalog.to_regclass('bayes.models') IS NOT NULL")[0][0]:
            raise SetupError(
                f"database {connection.info.dbname} does not have pg_bayes",
                "Run pg-bayes install, then CREATE EXTENSION pg_bayes."
                " Without a superuser or PL/Python, run: pg-bayes install --client-only",
            )
        self._session = Session(self._db, self._load)
        self._remote: Remote | None = None

    @overload
    def train(  # type: ignore[overload-overlap]
        self,
        table: str,
        columns: Sequence[str] | None = ...,
        max_size: int | str = ...,
        structure: str = ...,
        progress: "Progress | None" = ...,
        joins: Sequence[str] = ...,
    ) -> "Trained": ...

    @overload
    def train(
        self,
        table: Sequence[str],
        columns: Sequence[str] | None = ...,
        max_size: int | str = ...,
        structure: str = ...,
        progress: "Progress | None" = ...,
        joins: Sequence[str] = ...,
    ) -> "list[Trained]": ...

    def train(
        self,
        table: str | Sequence[str],
        columns: Sequence[str] | None = None,
        max_size: int | str = "4MB",
        structure: str = "junction-tree",
        progress: "Progress | None" = None,
        joins: Sequence[str] = (),
    ) -> "Trained | list[Trained]":
        """Learn and store the model of a table, or of each in a list.

        `joins` are written as T.A=U.B. `progress` hears each stage and the share done.
        """
        steps = self.trainings(_listed(table), columns, max_size, structure, joins)
        trained = [step(progress or (lambda *_: None)) for _, step in steps]
        return trained[0] if isinstance(table, str) else trained

    def trainings(
        self,
        tables: Sequence[str],
        columns: Sequence[str] | None = None,
        max_size: int | str = "4MB",
        structure: str = "junction-tree",
        joins: Sequence[str] = (),
    ) -> "list[tuple[str, Callable[[Progress], Trained]]]":
        """Check the tables and declare the joins. Give each table's training, to run in turn."""
        from pg_bayes.client.training import plan_trainings
        from pg_bayes.learn.train import Options

        names = None if columns is None else _listed(columns)
        options = Options(names, parse_size(max_size), structure)
        return plan_trainings(self._db, self._oid, tables, options, _listed(joins))

    def retrain(
        self, tables: str | Sequence[str] = (), progress: "Progress | None" = None
    ) -> list[Run]:
        """Bring some tables' models up to date, or else those that are due by their schedules.

        Each keeps the options of its last training. A table's failure is in its `Run`.
        """
        return list(self.retrainings(tables, progress))

    def retrainings(
        self,
        tables: str | Sequence[str] = (),
        progress: "Progress | None" = None,
        patient: bool = False,
    ) -> Iterator[Run]:
        """Likewise, one at a time. If `patient`, a table that has just failed waits a while."""
        from pg_bayes.learn.upkeep import job, retrain

        progress = progress or (lambda *_: None)
        named = [job.check_trainable(self._db, self._oid(table)) for table in _listed(tables)]
        if not named:
            job.require_writable(self._db)
            return retrain.retrain_due(self._db, progress, patient)
        return (retrain.retrain_now(self._db, table, progress) for table in named)

    def models(self) -> list[models.ModelInfo]:
        """The models that this role may read."""
        return models.list_models(self._db)

    def drop(self, table: str) -> None:
        """Remove a table's model and its schedule. The table itself stays."""
        with self._db.transaction():
            models.drop(self._db, describe_table(self._db, self._oid(table)))

    def query(
        self, sql: str, max_error: float | str | None = None, fallback: bool = True
    ) -> list[dict[str, Any]]:
        """The rows that bn_aqp() gives, each with its `_bounds` and `_source`."""
        texts = self.query_json(sql, max_error, fallback)
        rows: list[dict[str, Any]] = json.loads(f"[{','.join(texts)}]")
        return rows

    def query_json(
        self, sql: str, max_error: float | str | None = None, fallback: bool = True
    ) -> list[str]:
        """Those rows as JSON text, in which a numeric keeps all its digits."""

        def here() -> list[str] | Statement:
            found = self._session.answer(sql, max_error, fallback)
            return found if isinstance(found, Statement) else found.objects()

        found = self._ask(here, lambda remote: remote.answer(sql, self._limit(max_error), fallback))
        if not isinstance(found, Statement):
            return found
        rows = self._db.rows(_EXACT, found.exact_json())
        return [row for (row,) in rows]

    def count(
        self,
        table: str,
        filter: str | None = None,
        max_error: float | str | None = None,
        fallback: bool = True,
    ) -> int:
        """How many rows match, as from bn_count()."""
        return round(self._number(table, "count", None, filter, max_error, fallback) or 0)

    def sum(
        self,
        table: str,
        expression: str,
        filter: str | None = None,
        max_error: float | str | None = None,
        fallback: bool = True,
    ) -> float | None:
        """A sum, as from bn_sum()."""
        return self._number(table, "sum", expression, filter, max_error, fallback)

    def avg(
        self,
        table: str,
        expression: str,
        filter: str | None = None,
        max_error: float | str | None = None,
        fallback: bool = True,
    ) -> float | None:
        """An average, as from bn_avg()."""
        return self._number(table, "avg", expression, filter, max_error, fallback)

    def explain(self, sql: str) -> list[str]:
        """How a query would be answered, as from bn_explain()."""
        return self._ask(lambda: explain(self._session, sql), lambda remote: remote.explain(sql))

    def report(
        self,
        table: str,
        queries: str | PathLike[str] | Sequence[str] | None = None,
        count: int = 200,
        seed: int = 1,
        max_error: float | str | None = None,
        progress: "Progress | None" = None,
    ) -> "Report":
        """Compare estimates with the truth, on a file or list of queries or on `count` drawn."""
        from pg_bayes.report.build import build_report

        oid, progress = self._oid(table), progress or (lambda *_: None)
        return build_report(self._session, oid, queries, count, seed, max_error, progress)

    def draw(self, table: str, count: int = 200, seed: int = 1) -> list[str]:
        """The random queries that `report` would ask about a table."""
        from pg_bayes.report.queries import drawn

        oid = self._oid(table)
        self._session.catalog.refresh()
        access = self._session.catalog.tables[oid]
        return [source.sql for source in drawn(access, access.model.network.rows, count, seed)]

    def export_btl(self, sql: str) -> str:
        """A COUNT query as a BTL program, whose probability times the table's rows is the count."""
        from pg_bayes.query.export import export_btl

        return export_btl(self._session, sql)

    def store(
        self,
        name: str,
        program: "Program | DynamicProgram",
        query: Sequence[str] = (),
        given: Sequence[str] = (),
    ) -> int:
        """Store what `pg_bayes.compile` or `pg_bayes.load` gave, and return its bytes.

        The plan for its result is stored too, or that for a `query` with some names `given`.
        """
        from pg_bayes.btl import stored
        from pg_bayes.btl.program import Program

        if isinstance(program, Program):
            planned = query or given or program.graph.result is not None
            orders = [program.order(query or None, given)] if planned else []
            parts, tables = stored.dump(program.graph, orders), program.graph.tables
        elif query or given:
            raise InvalidInput(
                "a dynamic network is planned for its readings", "Leave out --query and --given."
            )
        else:
            parts, tables = stored.dump(program.graph, []), program.graph.step.tables
        with self._db.transaction():
            programs.save(self._db, name, parts, not isinstance(program, Program), len(tables))
        return sum(map(len, parts.values()))

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self, oid: int, training: str) -> dict[str, bytes] | None:
        parts = models.read_parts(self._db, oid, training)
        if parts is not None or self._db.rows(_MAY_LOAD, str(oid))[0][0]:
            return parts
        name = describe_table(self._db, oid).name
        if remote := Remote.find(self._db):
            self._remote = remote if remote.usable else None
            hint = (
                "This needs the model itself. Connect as the table's owner, or as a member of it."
            )
        else:
            hint = (
                f"Ask the table's owner to call bn_share({literal(name)}, ROLE) for your role. That"
                " needs SELECT on every modelled column, and a retraining if one was altered."
            )
        raise Forbidden(f"permission denied to load the model of {name}", hint)

    def _ask(self, here: Callable[[], T], there: Callable[[Remote], T]) -> T:
        """Work in this process, unless `_load` finds, or has found, that only the server can."""
        if not (remote := self._remote):
            try:
                found = here()
                if not (remote := self._remote):
                    return found
            except Error:
                if not (remote := self._remote):
                    raise
        return there(remote)

    def _limit(self, max_error: float | str | None) -> float | None:
        return None if max_error is None else self._session.limit(max_error)

    def _number(
        self,
        table: str,
        function: str,
        expression: str | None,
        condition: str | None,
        max_error: float | str | None,
        fallback: bool,
    ) -> float | None:
        call = self._oid(table), function, expression, condition
        found = self._ask(
            lambda: self._session.estimate(*call, max_error, fallback),
            lambda remote: remote.number(*call, self._limit(max_error), fallback),
        )
        if not isinstance(found, Statement):
            return found
        ((text,),) = self._db.rows(_EXACT, found.exact_number())
        return None if text is None else float(text)

    def _oid(self, table: str) -> int:
        if not (found := self._session.catalog.look_up(table)):
            raise InvalidInput(
                f'relation "{table}" does not exist',
                "Check the name and the search_path. Capitals and spaces need double quotes.",
                "42P01",
            )
        return found[0]


def connect(dsn: str | None = None) -> Client:
    """Connect as psql would, or to the embedded server if it runs and nothing else is named."""
    connection = open_connection(dsn)
    try:
        return Client(connection)
    except BaseException:
        connection.close()
        raise


def _listed(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
