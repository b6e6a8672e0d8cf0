"""What the rows added since training mean to a question. Most lie at the table's end."""

from typing import Any, NamedTuple

from pg_bayes.query.language.question import LINEAR, Aggregate, Question
from pg_bayes.query.language.syntax import sql
from pg_bayes.query.states.model import Model

_MAX_SHARE = 0.1  # of the table, so that looking costs little beside the exact query
_MAX_TAILS = 16
_TAILS = "SELECT * FROM bayes.tails($1::pg_catalog.oid)"


class Total(NamedTuple):
    """What one aggregate takes in of some rows. A count has only `taken`."""

    taken: int
    sum: float
    low: float
    high: float
    scale: int


class Cell(NamedTuple):
    """The new rows that have the same keys."""

    labels: tuple[str, ...]  # JSON, for each of the question's keys
    rows: int
    totals: list[Total]  # for each aggregate, if all are ones that add up


class Tail(NamedTuple):
    cells: list[Cell]  # of the rows that meet the filter
    read: int  # whether they meet it or not
    unseen: int  # added elsewhere, so they may or may not
    unreported: int = 0  # read but not yet in the statistics, so they may be updated old rows


def unread(added: int) -> Tail:
    return Tail([], 0, added)


def adds_up(question: Question) -> bool:
    return all(a.function in LINEAR and not a.distinct for a in question.aggregates)


def read_tail(model: Model, question: Question, added: int) -> Tail:
    """Read past the last row that the model saw, unless that is much."""
    if not 0 < added <= _MAX_SHARE * model.network.rows:
        return unread(added)
    tails = model.db.rows(_TAILS, str(model.table.oid))
    cells, read, unseen = list[Cell](), 0, added
    for member, last, guessed in tails if len(tails) <= _MAX_TAILS else ():
        source = f"ONLY {member} WHERE ctid OPERATOR(pg_catalog.>) $1::pg_catalog.tid"
        # One statement, so that both are of the same rows.
        found = model.db.rows(_statement(question, source), last)
        cells += [_cell(row[1:], len(question.keys)) for row in found if row[-1]]
        read += found[0][0]
        unseen -= found[0][0] if guessed is None else guessed
    return Tail(cells, read, max(unseen, 0), max(-unseen, 0))


def _statement(question: Question, source: str) -> str:
    keys, aggregates = list(map(sql, question.keys)), question.aggregates * adds_up(question)
    outputs = [*keys, *(part for a in aggregates for part in _total(a)), "pg_catalog.count(*)"]
    names = [f"c{number}" for number in range(len(outputs))]
    labels = [
        f"coalesce(pg_catalog.to_json({name})::pg_catalog.text, 'null') AS {name}"
        for name in names[: len(keys)]
    ]
    where = f" AND ({sql(question.where)})" if question.where else ""
    groups = ", ".join(str(number + 1) for number in range(len(keys))) or "()"
    return (
        f"SELECT read, {', '.join(labels + names[len(keys) :])}"
        f" FROM (SELECT pg_catalog.count(*) FROM {source}) AS every (read) LEFT JOIN"
        f" (SELECT {', '.join(outputs)} FROM {source}{where} GROUP BY {groups})"
        f" AS cells ({', '.join(names)}) ON true"
    )


def _total(aggregate: Aggregate) -> list[str]:
    argument = sql(aggregate.argument) if aggregate.argument else "*"
    chosen = f" FILTER (WHERE {sql(aggregate.condition)})" if aggregate.condition else ""
    taken = f"pg_catalog.count({argument}){chosen}"
    if aggregate.function == "count":
        return [taken, "0", "0", "0", "0"]
    calls = [f"(pg_catalog.{name}({argument}){chosen})" for name in ("sum", "min", "max")]
    scale = f"pg_catalog.scale({calls[0]}::pg_catalog.numeric)"
    return [taken, *(f"{call}::pg_catalog.float8" for call in calls), scale]


def _cell(row: tuple[Any, ...], keys: int) -> Cell:
    figures, width = [figure or 0 for figure in row[keys:-1]], len(Total._fields)
    totals = [Total(*figures[start : start + width]) for start in range(0, len(figures), width)]
    return Cell(row[:keys], row[-1], totals)
