"""SQL for a database whose encoding is not UTF-8.

PL/Python converts parameters, but hands a statement's own text to the server as UTF-8.
"""

from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import TokenType

from pg_bayes.query.language.syntax import fold_case

_NAMES = (TokenType.VAR, TokenType.IDENTIFIER)


def as_ascii(sql: str) -> str:
    """The same statement, with Unicode escapes in its strings and names and without comments."""
    try:
        tokens = Postgres().tokenize(sql)
    except SqlglotError:
        return sql.encode("ascii", "replace").decode()  # the server will name the fault
    parts, position = [], 0
    for token in tokens:
        gap, text = sql[position : token.start], sql[token.start : token.end + 1]
        if not text.isascii():
            value = fold_case(token.text) if token.token_type == TokenType.VAR else token.text
            text = _escaped(value, '"' if token.token_type in _NAMES else "'")
        parts += [gap if gap.isascii() else "\n", text]
        position = token.end + 1
    return "".join(parts)


def _escaped(value: str, quote: str) -> str:
    plain = (c if c.isascii() and c not in ("\\", quote) else f"\\+{ord(c):06X}" for c in value)
    return f" U&{quote}{''.join(plain)}{quote}"
