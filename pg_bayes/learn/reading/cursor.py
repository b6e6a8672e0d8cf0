"""Read a query's rows a piece at a time, where there are no pages to go by."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from pg_bayes.learn.reading.keys import Batch, Transfer
from pg_bayes.model.column import ORDERED, Kind
from pg_bayes.store.database import Database

PIECE_CODES = 2**20
_CODES_PER_TEXT = 16

_numbers = count()


class Output(NamedTuple):
    """A result column, and how its type travels."""

    sql: str
    transfer: Transfer


def gather(
    db: Database, transfers: Sequence[Transfer], sources: Iterable[str]
) -> Iterator[list[Batch]]:
    """Some columns of each thing that may follow FROM, unless it has no rows."""
    aggregates = ", ".join(f"{t.select()} AS c{n}" for n, t in enumerate(transfers))
    for (row,) in db.each(f"SELECT {aggregates} FROM {source}" for source in sources):
        if row[0] is not None:
            yield [t.decode(gathered) for t, gathered in zip(transfers, row, strict=True)]


def stream(db: Database, outputs: Sequence[Output], source: str) -> Iterator[list[Batch]]:
    """Likewise in pieces. If they are not all read, the cursor ends with the transaction."""
    transfers = [output.transfer.renamed(f"c{n}") for n, output in enumerate(outputs)]
    columns, types = zip(*map(_column, outputs), strict=True)
    codes = sum(1 if transfer.kind in ORDERED else _CODES_PER_TEXT for transfer in transfers)
    name = f"pg_bayes_{next(_numbers)}"
    db.rows(f"DECLARE {name} NO SCROLL CURSOR FOR SELECT {', '.join(columns)} FROM {source}")
    layout = ", ".join(f"{t.column} {kind}" for t, kind in zip(transfers, types, strict=True))
    piece = f"bayes.next_rows('{name}', {max(1, PIECE_CODES // codes)}) AS piece ({layout})"
    while chunks := list(gather(db, transfers, [piece])):
        yield from chunks
    db.rows(f"CLOSE {name}")


def _column(output: Output) -> tuple[str, str]:
    """An expression, and its type. That is a built-in one, which any role may name."""
    if output.transfer.kind is Kind.ENUM:
        return f"CASE WHEN {output.sql} IS NOT NULL THEN concat({output.sql}) END", "text"
    kind = output.transfer.attribute.base_type
    return f"({output.sql})::{kind}", kind
