"""What the rows added since training mean to a question. Most lie at the table's end."""

from time import monotonic
from typing import Any, NamedTuple

from pg_bayes.query.changes.outdated import Changes
from pg_bayes.query.language.question import LINEAR, Aggregate, Question
from pg_bayes.query.language.syntax import sql
from pg_bayes.query.states.model import Model
from pg_bayes.store.database import literal
from pg_bayes.store.strays import find_strays

_MAX_SHARE = 0.1  # of the table, so that looking costs little beside the exact query
_MAX_TAILS = 16
_TAILS = "SELECT * FROM bayes.new_rows($1::pg_catalog.oid)"
_PAUSE = 10  # times as long as the last search for strays took, before the next
_PATIENCE = 0.1  # seconds, within which a search needs no pause


class Total(NamedTuple):
    """What one aggregate takes in of some rows. A count has only `taken`."""

    taken: int
    sum: float
    scale: int


class Cell(NamedTuple):
    """The new rows that have the same keys."""

    labels: tuple[str, ...]  # JSON, for each of the question's keys
    rows: int
    totals: list[Total]  # for each aggregate, if all are ones that add up


class Tail(NamedTuple):
    cells: list[Cell]  # of the rows that meet the filter
    unseen: int  # that were not read, so they may or may not
    unreported: int = 0  # read but not yet in the statistics, so they may be updated old rows


class _Search:
    """The last search for a table's strays."""

    key: object = None
    places: list[tuple[str, str]]
    next = 0.0


def unread(added: int) -> Tail:
    return Tail([], added)


def adds_up(question: Question) -> bool:
    return all(a.function in LINEAR and not a.distinct for a in question.aggregates)


def read_tail(model: Model, question: Question, changes: Changes) -> Tail:
    """Read the new rows, unless they are many: past the last that the model saw, and in gaps."""
    if not 0 < changes.added <= _MAX_SHARE * model.network.rows:
        return unread(changes.added)
    members = model.db.rows(_TAILS, str(model.table.oid))
    if len(members) > _MAX_TAILS or not all(source for source, *_ in members):
        return unread(changes.added)
    cells, unseen = list[Cell](), changes.added
    for source, last, guessed, _ in members:
        found, read = _read(
            model, question, f"{source} AND ctid OPERATOR(pg_catalog.>) {literal(last)}"
        )
        cells, unseen = cells + found, unseen - (read if guessed is None else guessed)
    for source, places in _strays(model, members, unseen, changes) if unseen > 0 else ():
        listed = f"ctid OPERATOR(pg_catalog.=) ANY ({literal(places)}::pg_catalog.tid[])"
        found, read = _read(model, question, f"{source} AND {listed}")
        cells, unseen = cells + found, unseen - read
    # Those that were not found may be gone again. But a snapshot does not list subtransactions.
    return Tail(cells, max(unseen, 0), max(-unseen, 0))


def _strays(
    model: Model, members: list[tuple[Any, ...]], unseen: int, changes: Changes
) -> list[tuple[str, str]]:
    """Each member's new rows in gaps. They are sought again only when there may be others."""
    search, key = model.remember("strays", [], _Search), (members, unseen, changes.removed)
    if search.key != key:
        if (start := monotonic()) < search.next:
            return []
        found = [
            (source, snapshot and find_strays(model.db, source, last, snapshot))
            for source, last, _, snapshot in members
        ]
        search.places = [(source, own[1]) for source, own in found if own]
        search.key = key
        search.next = monotonic() + _PAUSE * (monotonic() - start - _PATIENCE)
    return search.places


def _read(model: Model, question: Question, source: str) -> tuple[list[Cell], int]:
    """Some rows' cells, and how many they are before the filter, from one snapshot."""
    found = model.db.rows(_statement(question, source))
    return [_cell(row[1:], len(question.keys)) for row in found if row[-1]], found[0][0]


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
        return [taken, "0", "0"]
    total = f"(pg_catalog.sum({argument}){chosen})"
    return [taken, f"{total}::pg_catalog.float8", f"pg_catalog.scale({total}::pg_catalog.numeric)"]


def _cell(row: tuple[Any, ...], keys: int) -> Cell:
    figures, width = [figure or 0 for figure in row[keys:-1]], len(Total._fields)
    totals = [Total(*figures[start : start + width]) for start in range(0, len(figures), width)]
    return Cell(row[:keys], row[-1], totals)
