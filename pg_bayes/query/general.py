"""Any query that the quick path passes over: parsed, checked against the server, and resolved."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

from pg_bayes.errors import NoModel, TooLarge, Unanswerable
from pg_bayes.query.access import Access, Catalog
from pg_bayes.query.joins.assemble import assemble
from pg_bayes.query.joins.tree import Column
from pg_bayes.query.language.question import Query
from pg_bayes.query.language.resolve import resolve
from pg_bayes.query.language.sources import Member, Sources
from pg_bayes.query.language.statement import Statement, output_names
from pg_bayes.query.language.syntax import (
    Join,
    Select,
    Source,
    TableName,
    all_expressions,
    parts,
    select_sql,
    walk,
)
from pg_bayes.query.language.templates import read
from pg_bayes.store.database import Database

MAX_VIEWS = 12
MAX_TABLES = 12
MAX_PARTS = 64

_WINDOW_NAME = re.compile(r"( OVER|Window:) \w+")


@dataclass
class _Reading:
    query: Query
    members: Sequence[Member]
    names: Mapping[str, Column]
    vouched: bool = False


def understand(
    db: Database, catalog: Catalog, text: str, checked: Callable[[], Statement]
) -> tuple[Access, Query]:
    """The model that a query is about, and what it asks of it. The text has been `checked` before.

    That is done again, unless the query has no view, and its tables and grants are as they were.
    """
    written, template = read(text)
    select = _through_views(db, catalog, written)
    tables = [part for part in parts(select) if isinstance(part, TableName)]
    if len(tables) > MAX_TABLES:
        raise TooLarge(f"the query joins more than {MAX_TABLES} tables")

    oids = {table: _relation(catalog, table)[0] for table in tables}
    accesses = {oid: catalog.tables[oid] for oid in oids.values()}
    aggregate_names = catalog.require_built_in(*_routines(select))

    def look_up(table: TableName) -> tuple[int, list[str]]:
        return oids[table], [own.name for own in accesses[oids[table]].model.table.attributes]

    def names_of(level: Select) -> list[str]:
        return checked().names if level is select else output_names(db, select_sql(level))

    def reading() -> _Reading:
        checked()
        sources = Sources(look_up, names_of, aggregate_names, several=len(tables) > 1)
        return _Reading(resolve(select, sources), sources.members, sources.names)

    # Beside a busy writer every call checks the catalogs again, but they seldom say anything new.
    access, known = (
        accesses[oids[tables[0]]],
        tuple((a.model, a.readable) for a in accesses.values()),
    )
    found = access.model.recall((text, select, frozenset(aggregate_names), known), reading)
    if select != written:
        checked()
    query = found.query
    if len(tables) > 1:
        access, query = assemble(catalog, found.members, found.names, query)
    else:
        access.require(query.question.columns())
    # A view may change at any time, but the way that a text is read does not.
    lasting = template if template and template.plain and select == written else None
    if found.vouched or (lasting and lasting.vouched):
        return access, query
    # Only if the server plans our reading as it plans the user's text has nothing been misread.
    if _plan(db, text) != _plan(db, select_sql(select)):
        raise Unanswerable("part of this query, such as a MATERIALIZED CTE, is not covered")
    found.vouched = select == written
    if lasting:
        lasting.vouched = True
    return access, query


@lru_cache(maxsize=256)
def _routines(select: Select) -> tuple[set[str], set[str]]:
    """The names of a query's functions, and of its operators."""
    nodes = [node for expr in all_expressions(select) for node in walk(expr)]
    return (
        {node.name for node in nodes if node.kind in ("call", "window_call")},
        {node.name for node in nodes if node.kind == "operator"},
    )


def _through_views(db: Database, catalog: Catalog, select: Select) -> Select:
    """The query with each view replaced by its definition."""
    met = count()

    def expand(source: Source, depth: int) -> Source:
        if next(met) > MAX_PARTS:
            raise TooLarge(f"with its views, the query has more than {MAX_PARTS} parts")
        if isinstance(source, Select):
            return level(source, depth)
        if isinstance(source, Join):
            left, right = (item._replace(source=expand(item.source, depth)) for item in source[:2])
            return source._replace(left=left, right=right)
        assert isinstance(source, TableName)
        oid, kind = _relation(catalog, source)
        if kind != "v":
            return source
        if depth == MAX_VIEWS:
            raise TooLarge(f"views nest more than {MAX_VIEWS} deep")
        ((text,),) = db.rows("SELECT pg_catalog.pg_get_viewdef($1::pg_catalog.oid)", str(oid))
        return level(read(text.rstrip(";"))[0], depth + 1)

    def level(inner: Select, depth: int) -> Select:
        semis = tuple(semi._replace(select=level(semi.select, depth)) for semi in inner.semis)
        return inner._replace(source=expand(inner.source, depth), semis=semis)

    return level(select, 0)


def _relation(catalog: Catalog, table: TableName) -> tuple[int, str]:
    if not (found := catalog.relations[table.sql]):
        raise NoModel(f"{table.sql} is not a table")
    return found[:2]


def _plan(db: Database, text: str) -> list[str]:
    lines = db.rows("SELECT * FROM bayes.plan($1)", text)
    kept = (line for (line,) in lines if not line.startswith("Query Identifier"))
    return [_WINDOW_NAME.sub(r"\1", line) for line in kept]
