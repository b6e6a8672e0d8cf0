"""What a table's new rows add to a question: read once, and extended as more arrive."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from pg_bayes.query.language.question import LINEAR, Aggregate, Question
from pg_bayes.query.language.syntax import Expr, columns, sql
from pg_bayes.query.states.model import Model
from pg_bayes.store.changes import Changes, Run, coalesce, on_pages, written_after
from pg_bayes.store.database import identifier, literal

NEW = "bayes_new"  # the relation of the new rows

_MAX_RANGES = 16  # of a member, in one statement
_MAX_READINGS = 16  # after which all is read again, so that a group has few cells


class Joined(Protocol):
    """The rows of a join that the new rows of its tables make."""

    names: dict[str, str]  # the root's columns that it needs, each with its name in the question
    passing: bool  # whether its own conditions read the clock
    identity: object  # changes when what was read before cannot be extended

    def sql(self) -> str:
        """A query over `NEW`, which has the root's new rows."""


class Cell(NamedTuple):
    """Some new rows that meet the filter and have the same keys."""

    labels: tuple[str, ...]  # JSON, for each of the question's keys
    examples: tuple[tuple[str | None, ...], ...]  # for each key, its columns in one of the rows
    rows: int
    taken: tuple[int, ...]  # by each aggregate
    summaries: tuple[tuple[Any, ...], ...]  # for each aggregate, as `_summary` selects them


class _Read:
    """A question's cells, and the changes that they are of."""

    changes = Changes()
    identity: object = None
    cells: Sequence[Cell] = ()
    readings = 0


def read_cells(
    model: Model, question: Question, changes: Changes, joined: Joined | None
) -> Sequence[Cell] | None:
    """The cells of just those rows that the changes list, or None if some have gone meanwhile."""
    parts = [question.where, *question.keys]
    parts += [own for a in question.aggregates for own in (a.argument, a.condition)]
    passing = any(model.passes(part) for part in parts if part) or bool(joined and joined.passing)
    read = _Read() if passing else model.recall(question, _Read)
    identity, before = joined and joined.identity, read.changes
    known = read.identity == identity and read.readings
    if known and (before.added, before.hash) == (changes.added, changes.hash):
        return read.cells
    attempts = [before] * bool(known and before.snapshot and read.readings < _MAX_READINGS)
    for earlier in (*attempts, None):
        count, hashed, cells = _read(model, question, changes, earlier, joined)
        had = Changes() if earlier is None else earlier
        if (had.added + count, had.hash + hashed) == (changes.added, changes.hash):
            read.cells = cells if earlier is None else [*read.cells, *cells]
            read.readings = 1 if earlier is None else read.readings + 1
            read.changes, read.identity = changes, identity
            return read.cells
    return None


def new_rows_sql(changes: Changes, outputs: str, earlier: Changes | None = None) -> str | None:
    """A query for a table's new rows, less those that it had `earlier`. None if it has none."""
    limits = f" AND NOT {written_after(changes.snapshot)}" if changes.snapshot else ""
    read = set[tuple[int, Run]]()
    if earlier is not None and earlier.snapshot:
        limits += f" AND {written_after(earlier.snapshot)}"
        read = {(member.oid, run) for member in earlier.members for run in member.runs}
    selects = [
        # No index is to be used for the question's filter, which may match far more rows.
        f"(SELECT {outputs} FROM {member.source}{limits} AND {place} OFFSET 0)"
        for member in changes.members
        for place in _places([r for r in member.runs if r.added and (member.oid, r) not in read])
    ]
    return " UNION ALL ".join(selects) or None


def _places(runs: Sequence[Run]) -> list[str]:
    """Conditions that share no row, and together cover the new ones of some runs."""
    dense = coalesce([run.pages for run in runs if not run.places], 0)
    gaps = sorted((later.start - own.stop for own, later in pairwise(dense)), reverse=True)
    dense = coalesce(dense, gaps[_MAX_RANGES - 1]) if len(dense) > _MAX_RANGES else dense
    sparse = [r.places for r in runs if r.places and not any(r.pages.start in own for own in dense)]
    listed = literal('{"' + " ".join(sparse).replace(" ", '","') + '"}')
    return [on_pages(own.start, own.stop) for own in dense] + [
        f"ctid OPERATOR(pg_catalog.=) ANY ({listed}::pg_catalog.tid[])"
    ] * bool(sparse)


def _read(
    model: Model,
    question: Question,
    changes: Changes,
    earlier: Changes | None,
    joined: Joined | None,
) -> tuple[int, int, list[Cell]]:
    """How many rows were read, their hash, and their cells, all from one snapshot."""
    names = joined.names if joined else {name: name for name in question.columns()}
    outputs = [f"{identifier(own)} AS {identifier(name)}" for own, name in sorted(names.items())]
    listed = ", ".join(["bayes.version_hash(ctid, xmin) AS bayes_hash", *outputs])
    if not (rows := new_rows_sql(changes, listed, earlier)):
        if not joined or earlier is not None:
            return 0, 0, []
        rows = f"SELECT {listed} FROM {model.table.sql} WHERE false"
    source = f"({joined.sql()}) AS bayes_joined" if joined else NEW
    pieces = [
        [sql(key) for key in question.keys],
        *([_example(name) for name in sorted(columns(key))] for key in question.keys),
        ["pg_catalog.count(*)"],
        [f"pg_catalog.count({_argument(a)}){_filter(a)}" for a in question.aggregates],
        *map(_summary, question.aggregates),
    ]
    selected = [text for piece in pieces for text in piece]
    slots, keys = [f"c{number}" for number in range(len(selected))], len(question.keys)
    labels = [
        f"coalesce(pg_catalog.to_json({slot})::pg_catalog.text, 'null') AS {slot}"
        for slot in slots[:keys]
    ]
    where = f" WHERE {sql(question.where)}" if question.where else ""
    groups = ", ".join(str(number + 1) for number in range(keys)) or "()"
    found = model.db.rows(
        f"WITH {NEW} AS MATERIALIZED ({rows}) SELECT every.*, {', '.join(labels + slots[keys:])}"
        " FROM (SELECT pg_catalog.count(*), pg_catalog.sum(bayes_hash)::pg_catalog.text"
        f" FROM {NEW}) AS every (read, hash)"
        f" LEFT JOIN (SELECT {', '.join(selected)} FROM {source}{where} GROUP BY {groups})"
        f" AS cells ({', '.join(slots)}) ON true"
    )
    cells = (_cell(row[2:], map(len, pieces), keys) for row in found)
    return found[0][0], int(found[0][1] or 0), [cell for cell in cells if cell.rows]


def _cell(row: tuple[Any, ...], widths: Iterable[int], keys: int) -> Cell:
    pieces, start = [], 0
    for width in widths:
        pieces.append(row[start : start + width])
        start += width
    (rows,), taken, *summaries = pieces[1 + keys :]
    return Cell(pieces[0], tuple(pieces[1 : 1 + keys]), rows, taken, tuple(summaries))


def _summary(aggregate: Aggregate) -> list[str]:
    """What `merge` needs to know of the values that an aggregate takes in."""
    function, value = aggregate.function, _argument(aggregate)
    if function == "count" and not aggregate.distinct:
        return []
    assert aggregate.argument is not None
    known = _filter(aggregate, f"{value} IS NOT NULL")
    if aggregate.distinct:
        return [
            f"pg_catalog.to_json(pg_catalog.array_agg(DISTINCT {value}){known})::pg_catalog.text"
        ]
    if function in LINEAR:
        total = f"(pg_catalog.sum({value}){_filter(aggregate)})"
        return [f"{total}::pg_catalog.float8", f"pg_catalog.scale({total}::pg_catalog.numeric)"]
    if function == "percentile_cont":
        sent = f"pg_catalog.float8send({value}::pg_catalog.float8)"
        return [f"pg_catalog.string_agg({sent}, ''::pg_catalog.bytea){known}"]
    if function in ("min", "max"):
        return _extreme(function, aggregate.argument, known)
    return []


def _extreme(function: str, argument: Expr, known: str) -> list[str]:
    if argument.kind == "column":
        return [_text(f"pg_catalog.{function}({sql(argument)}){known}")]
    names = list(map(identifier, sorted(columns(argument))))
    order = f" ORDER BY {sql(argument)}{' DESC' * (function == 'max')}, {', '.join(names)}"
    return [_text(f"(pg_catalog.array_agg({name}{order}){known})[1]") for name in names]


def _example(name: str) -> str:
    return _text(f"(pg_catalog.array_agg({identifier(name)}))[1]")


def _text(value: str) -> str:
    """By way of JSON, whose times read back the same under any DateStyle."""
    return f"(pg_catalog.to_json({value}) OPERATOR(pg_catalog.#>>) '{{}}')"


def _argument(aggregate: Aggregate) -> str:
    return sql(aggregate.argument) if aggregate.argument else "*"


def _filter(aggregate: Aggregate, *more: str) -> str:
    tests = [*([sql(aggregate.condition)] if aggregate.condition else ()), *more]
    return f" FILTER (WHERE {' AND '.join(tests)})" if tests else ""
