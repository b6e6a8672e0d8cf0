"""What the rows added since training mean to a question. Most lie at the table's end."""

from typing import NamedTuple

import numpy as np

from pg_bayes.query.language.question import Question
from pg_bayes.query.language.syntax import Expr, sql
from pg_bayes.query.states.model import Model

_MAX_SHARE = 0.1  # of the table, so that looking costs little beside the exact query
_MAX_TAILS = 16
_ADDING = ("sum", "avg")
_TAILS = "SELECT * FROM bayes.tails($1::pg_catalog.oid)"


class Tail(NamedTuple):
    """The added rows that meet a question's filter."""

    rows: int
    read: int  # whether they meet it or not
    unseen: int  # added elsewhere, so they may or may not
    labels: dict[Expr, set[str]]  # each key's values in them, as JSON
    ranges: dict[Expr, tuple[float, float]]  # of what is summed or averaged


def unread(added: int) -> Tail:
    return Tail(0, 0, added, {}, {})


def read_tail(model: Model, question: Question, added: int) -> Tail:
    """Read past the last row that the model saw, unless that is much or would tell nothing."""
    summed = [a.argument for a in question.aggregates if a.function in _ADDING and a.argument]
    telling = question.where or question.keys or summed
    if not (telling and 0 < added <= _MAX_SHARE * model.network.rows):
        return unread(added)
    key = "tail", added, question.where, question.keys, *summed
    parts = question.where, *question.keys, *summed
    return model.remember(key, parts, lambda: _read(model, question, summed, added))


def _read(model: Model, question: Question, summed: list[Expr], added: int) -> Tail:
    tails, found = model.db.rows(_TAILS, str(model.table.oid)), unread(added)
    where = sql(question.where) if question.where else "true"
    ends = "".join(
        f", (pg_catalog.{end}({sql(expr)}) FILTER (WHERE {where}))::pg_catalog.float8 AS {end}{n}"
        for n, expr in enumerate(summed)
        for end in ("min", "max")
    )
    for member, last, guessed in tails if len(tails) <= _MAX_TAILS else ():
        source = f"FROM ONLY {member} WHERE ctid OPERATOR(pg_catalog.>) $1::pg_catalog.tid"
        counts = f"pg_catalog.count(*) AS rows, pg_catalog.count(*) FILTER (WHERE {where})"
        ((rows, met, *extremes),) = model.db.rows(f"SELECT {counts}{ends} {source}", last)
        unseen = max(found.unseen - (rows if guessed is None else guessed), 0)
        found = found._replace(rows=found.rows + met, read=found.read + rows, unseen=unseen)
        for expr, low, high in zip(summed, extremes[::2], extremes[1::2], strict=True):
            if low is not None:
                both = [low, high, *found.ranges.get(expr, ())]
                found.ranges[expr] = float(np.min(both)), float(np.max(both))
        for expr in question.keys if met else ():
            labels = model.db.rows(
                "SELECT coalesce(pg_catalog.to_json(v)::pg_catalog.text, 'null')"
                f" FROM (SELECT DISTINCT {sql(expr)} AS v {source} AND {where}) AS tail",
                last,
            )
            found.labels.setdefault(expr, set()).update(label for (label,) in labels)
    return found
