"""The queries that a report runs: a user's own, or ones drawn around the table's rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from math import inf
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import TokenType

from pg_bayes.errors import InvalidInput
from pg_bayes.query.access import Access
from pg_bayes.query.draw import Sampled, draw_queries
from pg_bayes.query.language.statement import Statement
from pg_bayes.report.truth import read_only
from pg_bayes.store.database import identifier
from pg_bayes.store.sampling import sample_of

_SAMPLE_ROWS = 2000
_DRAWS_PER_QUERY = 20  # a narrow table has few different queries
_STATEMENT_END = re.compile(r";[ \t]*(--.*)?$|\Z", re.MULTILINE)


class Source(NamedTuple):
    """A query, and the line of its file that it starts on."""

    sql: str
    line: int | None = None


def given(queries: str | PathLike[str] | Sequence[str]) -> list[Source]:
    """The queries in a file, or in a list."""
    if isinstance(queries, str | PathLike):
        found, holder = list(split(_read(Path(queries)))), str(queries)
    else:
        found, holder = [Source(text) for text in queries], "the list"
    if not found:
        raise InvalidInput(f"{holder} holds no queries", "Give none to have some drawn.")
    return found


def split(text: str) -> Iterator[Source]:
    """A script's statements, without the comments between them."""
    line = 1
    while text:
        tokenizer, closed = Postgres().tokenizer(), True
        try:
            tokenizer.tokenize(text)
        except SqlglotError:
            closed = False
        done, start = 0, None
        for token in tokenizer.tokens:
            if token.token_type != TokenType.SEMICOLON:
                start = token.start if start is None else start
                continue
            if start is not None:
                yield Source(text[start : token.start].rstrip(), line + text.count("\n", 0, start))
            done, start = token.end + 1, None
        if start is None:
            if closed:
                return
            start = len(text) - len(text[done:].lstrip())
        # A quote that is never closed must not swallow the statements after its own.
        end = _STATEMENT_END.search(text, len(text) if closed else start)
        assert end
        yield Source(text[start : end.start()].rstrip(), line + text.count("\n", 0, start))
        text, line = text[end.end() :], line + text.count("\n", 0, end.end())


def drawn(access: Access, rows: int, count: int, seed: int) -> list[Source]:
    """Different queries whose constants come from the table as it is now, with its `rows`."""
    model = access.model
    columns = [column for column in model.network.columns if column.name in access.usable]
    names = [c.name if c.name in access.unquoted else identifier(c.name) for c in columns]
    source = sample_of(model.db, model.table, [c.name for c in columns], _SAMPLE_ROWS / rows, seed)
    sampling = Statement(f"SELECT {', '.join(names)} FROM {source} AS sample", names)
    # A scan may begin anywhere, and a seed should always give the same queries.
    sample = sorted(read_only(model.db, sampling.exact_texts()), key=repr)
    sampled = [
        Sampled(name, column.kind, [row[n] for row in sample], inf if column.spans else column.size)
        for n, (name, column) in enumerate(zip(names, columns, strict=True))
    ]
    texts = islice(draw_queries(model.table.name, sampled, seed), count * _DRAWS_PER_QUERY)
    return [Source(text) for text in islice(dict.fromkeys(texts), count)]


def _read(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise InvalidInput(
            f"{path} is not UTF-8 text", "If it is UTF-16 or a Windows code page, save it as UTF-8."
        )
    return text
