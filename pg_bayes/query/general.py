"""Any query that the quick path passes over: parsed, checked against the server, and resolved."""

import re
from functools import lru_cache

from pg_bayes.errors import NoModel, TooLarge, Unanswerable
from pg_bayes.query.access import Access, Catalog
from pg_bayes.query.question import Query
from pg_bayes.query.resolve import resolve
from pg_bayes.query.statement import MAX_LENGTH, Statement, output_names
from pg_bayes.query.syntax import Select, TableName, expressions, levels, select_sql, walk
from pg_bayes.store.database import Database

MAX_VIEWS = 12

_WINDOW_NAME = re.compile(r"( OVER|Window:) \w+")


def understand(db: Database, catalog: Catalog, statement: Statement) -> tuple[Access, Query]:
    """The model that a query is about, and what it asks of it."""
    select, oid = _through_views(db, catalog, _parse(statement.text), MAX_VIEWS)
    access = catalog.tables[oid]
    nodes = [n for level in levels(select) for expr in expressions(level) for n in walk(expr)]
    aggregate_names = catalog.require_built_in(
        (node.name for node in nodes if node.kind in ("call", "window_call")),
        (node.name for node in nodes if node.kind == "operator"),
    )

    def names_of(level: Select) -> list[str]:
        return statement.names if level is select else output_names(db, select_sql(level))

    attributes = [attribute.name for attribute in access.model.table.attributes]
    query = resolve(select, attributes, names_of, aggregate_names)
    access.require(query.question.columns())
    # Only if the server plans our reading as it plans the user's text has nothing been misread.
    if _plan(db, statement.text) != _plan(db, select_sql(select)):
        raise Unanswerable("part of this query, such as a MATERIALIZED CTE, is not covered")
    return access, query


@lru_cache(maxsize=256)
def _parse(text: str) -> Select:
    if len(text) > MAX_LENGTH:
        raise TooLarge(f"the query is longer than {MAX_LENGTH:,} characters")
    from pg_bayes.query.parse import parse  # sqlglot is slow to import

    return parse(text)


def _through_views(
    db: Database, catalog: Catalog, select: Select, views: int
) -> tuple[Select, int]:
    """The query with each view replaced by its definition, and the table under it all."""
    source = select.source
    if isinstance(source, TableName):
        if not (found := catalog.relations[source.sql]):
            raise NoModel(f"{source.sql} is not a table")
        oid, kind, _ = found
        if kind != "v":
            return select, oid
        if not views:
            raise TooLarge(f"views nest more than {MAX_VIEWS} deep")
        ((text,),) = db.rows("SELECT pg_catalog.pg_get_viewdef($1::pg_catalog.oid)", str(oid))
        source, views = _parse(text.rstrip(";")), views - 1
    assert isinstance(source, Select)
    source, oid = _through_views(db, catalog, source, views)
    return select._replace(source=source), oid


def _plan(db: Database, text: str) -> list[str]:
    """Planning also checks the role's privileges, on views too."""
    lines = db.rows("SELECT * FROM bayes.plan($1)", text)
    kept = (line for (line,) in lines if not line.startswith("Query Identifier"))
    return [_WINDOW_NAME.sub(r"\1", line) for line in kept]
