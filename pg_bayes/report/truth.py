"""What PostgreSQL itself says about a query: its rows, its groups' sizes, its planner's guess."""

import json
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from pg_bayes.query.language.question import Query
from pg_bayes.query.language.statement import Statement
from pg_bayes.query.language.syntax import Expr, sql
from pg_bayes.report.scoring import Key, key_of
from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database


def read_only(db: Database, text: str) -> list[list[Any]]:
    """Run a query that gives an array of text for each row, where it cannot write."""
    return [row for (row,) in db.rows("SELECT r FROM bayes.read_only($1) AS r", text)]


def exact_objects(db: Database, statement: Statement) -> list[str]:
    """The rows that a fallback would give."""
    return [cell for (cell,) in read_only(db, statement.exact_json())]


def run_and_discard(db: Database, statement: Statement) -> None:
    """Run a query whose rows are of no use here, and may be many."""
    count = "pg_catalog.count(r.cell)::pg_catalog.text"
    read_only(db, f"SELECT ARRAY[{count}] FROM ({statement.exact_json()}) AS r (cell)")


def decode(objects: Iterable[str]) -> list[list[Any]]:
    """Each row's values, then its bounds and source. Numbers keep all their digits."""
    return [
        list(json.loads(text, parse_float=Decimal, parse_int=Decimal).values()) for text in objects
    ]


def true_rows(db: Database, table: Table, where: Expr | None) -> int:
    """How many rows a filter keeps."""
    count = "pg_catalog.count(*)::pg_catalog.text"
    return int(read_only(db, f"SELECT ARRAY[{count}] {_source(table, where)}")[0][0])


def planned_rows(db: Database, table: Table, where: Expr | None) -> int:
    """How many rows the planner expects a filter to keep."""
    ((plans,),) = db.rows(f"EXPLAIN (FORMAT JSON) SELECT {_source(table, where)}")
    return int(plans[0]["Plan"]["Plan Rows"])


def group_sizes(db: Database, table: Table, query: Query, outputs: list[int]) -> Counter[Key]:
    """The true rows behind each value of some outputs that are keys, before HAVING and LIMIT."""
    keys = [sql(key) for key in query.question.keys]
    selected = [*(keys[int(query.outputs[n].name)] for n in outputs), "pg_catalog.count(*)"]
    sets = ", ".join(f"({', '.join(keys[n] for n in own)})" for own in query.question.sets)
    statement = Statement(
        f"SELECT {', '.join(selected)} {_source(table, query.question.where)}"
        f" GROUP BY GROUPING SETS ({sets})",
        [f"c{number}" for number in range(len(selected))],
    )
    sizes: Counter[Key] = Counter()
    for row in decode(exact_objects(db, statement)):
        sizes[key_of(row, range(len(outputs)))] += int(row[len(outputs)])
    return sizes


def _source(table: Table, where: Expr | None) -> str:
    return f"FROM {table.sql}" + (f" WHERE {sql(where)}" if where else "")
