"""SQL text as sqlglot's tokens, within the limits that keep its parser quick and safe."""

import logging

from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import SqlglotError
from sqlglot.expressions import Expr as Expression
from sqlglot.tokenizer_core import Token, TokenType

from pg_bayes.errors import TooLarge, Unanswerable

MAX_NESTING = 24
MAX_JOINS = 12
# The compiled parser recurses on the C stack, where going too deep would end the backend.
MAX_OPERATORS = 400
# Marks a function's name or an interval's text, so that sqlglot keeps it as it is.
MASK = "\0"

_DIALECT = Postgres()
_PARSER = _DIALECT.parser_class
_MASKED = ({*_PARSER.FUNCTIONS, *_PARSER.FUNCTION_PARSERS} | {"ALL"}) - {
    *("AND", "ANY", "ARRAY", "CASE", "CAST", "CHAR", "EXISTS", "EXTRACT", "ILIKE", "LIKE", "OR"),
    *("FILTER", "POSITION", "TIME", "TIMESTAMP"),
}
_WITH_KEYWORDS = {"SUBSTRING", "TRIM"}
_OPENING = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.CASE}
_CLOSING = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.END}
_FLAT = {
    *_OPENING,
    *_CLOSING,
    *(TokenType.VAR, TokenType.IDENTIFIER, TokenType.NUMBER, TokenType.STRING, TokenType.NULL),
    *(TokenType.COMMA, TokenType.DOT, TokenType.ALIAS, TokenType.AND, TokenType.OR, TokenType.EQ),
    *(TokenType.WHEN, TokenType.THEN),
}
_SET_OPERATIONS = {
    TokenType.UNION: "UNION",
    TokenType.INTERSECT: "INTERSECT",
    TokenType.EXCEPT: "EXCEPT",
}

logging.getLogger("sqlglot").addHandler(logging.NullHandler())


def statements(text: str) -> list[str]:
    """Split text at its semicolons, and leave out what holds only comments."""
    try:
        tokens = _DIALECT.tokenize(text)
    except SqlglotError:
        return [text.rstrip("; \t\r\n")]  # PostgreSQL will say what is wrong, if anything is
    found, start, empty = [], 0, True
    for token in tokens:
        if token.token_type == TokenType.SEMICOLON:
            found += [] if empty else [text[start : token.start]]
            start, empty = token.end + 1, True
        else:
            empty = False
    return found if empty else [*found, text[start:]]


def parse_tree(text: str) -> Expression:
    """sqlglot's tree for one statement, with functions left untranslated."""
    try:
        tokens = _DIALECT.tokenize(text)
        _check_limits(tokens)
        _mask(tokens)
        # Backtracking can double the work at each level of nesting, so the nodes are rationed.
        (tree,) = _DIALECT.parser(max_nodes=8 * len(tokens)).parse(tokens, text)
    except (SqlglotError, ValueError, RecursionError):
        tree = None
    if not isinstance(tree, Expression):
        raise Unanswerable("models do not cover this query's syntax")
    return tree


def _check_limits(tokens: list[Token]) -> None:
    kinds = [token.token_type for token in tokens]
    depth = operators = joins = 0
    for kind, following in zip(kinds, [*kinds[1:], None], strict=True):
        if kind in _SET_OPERATIONS:
            raise Unanswerable(f"models do not cover {_SET_OPERATIONS[kind]}")
        depth += (kind in _OPENING) - (kind in _CLOSING)
        operators += kind not in _FLAT and (kind, following) != (TokenType.DASH, TokenType.NUMBER)
        joins += kind == TokenType.JOIN
        if joins > MAX_JOINS:
            raise TooLarge(f"the query has more than {MAX_JOINS} joins")
        if depth > MAX_NESTING:
            raise TooLarge(f"the query nests more than {MAX_NESTING} deep")
        if operators > MAX_OPERATORS:
            raise TooLarge(f"the query has more than {MAX_OPERATORS} operators and keywords")


def _mask(tokens: list[Token]) -> None:
    for position, token in enumerate(tokens):
        name = token.text.upper()
        if (
            token.token_type == TokenType.STRING
            and tokens[position - 1].token_type == TokenType.INTERVAL
        ):
            token.text = MASK.join(token.text)  # or sqlglot would move a unit into it, or out of it
        if (
            name in _MASKED
            and position + 1 < len(tokens)
            and tokens[position + 1].token_type == TokenType.L_PAREN
            and token.token_type not in (TokenType.STRING, TokenType.IDENTIFIER)
            and (name not in _WITH_KEYWORDS or _has_commas(tokens, position + 1))
        ):
            token.text += MASK
            token.token_type = TokenType.VAR


def _has_commas(tokens: list[Token], start: int) -> bool:
    depth = 0
    for token in tokens[start:]:
        depth += (token.token_type in _OPENING) - (token.token_type in _CLOSING)
        if depth == 0 or (depth == 1 and token.token_type == TokenType.COMMA):
            break
    return depth == 1
