"""The planner's clauses, as PostgreSQL deparses them, read into expressions."""

import re
from functools import lru_cache

from pg_bayes.errors import TooLarge
from pg_bayes.query.access import Access, Catalog
from pg_bayes.query.language.statement import MAX_LENGTH
from pg_bayes.query.language.syntax import Expr, column, columns, walk

_NAME = r'[a-z_][a-z0-9_]*+ | "(?:[^"]|"")++"'
_NUMBER = r"-?\d++(?:\.\d++)?+"
_SIMPLE = re.compile(
    rf"""\( (?: ({_NAME}) | \(({_NAME})\)::(text|numeric) ) [ ] (?:
        IS[ ]((?:NOT[ ])?)NULL
      | (<=|>=|<>|=|<|>) [ ] (?: ({_NUMBER}) | '((?:[^']|'')*+)'::([a-z ]++) )
      | (=[ ]ANY|<>[ ]ALL) [ ] \('\{{((?:[^']|'')++)(?<=\}})'::([a-z ]++)\[\]\)
    ) \)""",
    re.VERBOSE | re.ASCII,
)
_ITEM = re.compile(r'"((?:[^"\\]|\\.)*+)"|([^,]++)', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_IS_NUMBER = re.compile(_NUMBER, re.ASCII).fullmatch

_NUMBERS = frozenset({"smallint", "integer", "bigint", "numeric", "double precision"})
# For each type, the types of column whose values are the same when cast to it.
_SAME = {
    "text": (25, 1043),
    "bpchar": (1042,),
    "numeric": (20, 21, 23, 1700),
    "date": (1082,),
    "timestamp without time zone": (1114,),
    "timestamp with time zone": (1184,),
}


def simple(text: str, access: Access) -> Expr | None:
    """A column compared with constants, which needs neither a parser nor the server."""
    if not (found := _SIMPLE.fullmatch(text)):
        return None
    bare, inner, cast, negated, operator, number, value, kind, quantifier, items, item_kind = (
        found.groups()
    )
    name = bare or inner
    name = name[1:-1].replace('""', '"') if name[0] == '"' else name
    if name not in access.usable:
        return None
    subject, own = column(name), access.model.domains[name].attribute.base_oid
    if cast and own not in _SAME[cast]:
        return None
    if operator:
        constant = Expr("number", number) if number else _constant(value, kind, own)
        return constant and Expr("operator", operator, (subject, constant))
    if quantifier:
        listed = [
            _constant(plain or _ESCAPE.sub(r"\1", quoted), item_kind, own)
            for quoted, plain in _ITEM.findall(items[:-1])
        ]
        constants = tuple(filter(None, listed))
        if not listed or len(constants) < len(listed) or items[0] in "{[" or "NULL" in items:
            return None
        test, negated = Expr("in", "", (subject, *constants)), quantifier.endswith("ALL")
    else:
        test = Expr("is", "NULL", (subject,))
    return Expr("not", "", (test,)) if negated else test


def general(text: str, access: Access, catalog: Catalog) -> Expr:
    """Any other clause that the role may put to the model."""
    clause = _parse(text)
    access.require(columns(clause))
    nodes = list(walk(clause))
    functions = frozenset(node.name for node in nodes if node.kind == "call")
    operators = frozenset(node.name for node in nodes if node.kind == "operator")
    if (key := ("built in", functions, operators)) not in catalog.checked:
        catalog.checked[key] = catalog.require_built_in(functions, operators)
    return clause


def _constant(quoted: str, kind: str, own: int) -> Expr | None:
    text = quoted.replace("''", "'")
    if kind in _NUMBERS:
        return Expr("number", text) if _IS_NUMBER(text) else None
    # An interval added to a date gives a timestamp, though it is usually midnight.
    if own in _SAME["date"] and kind == "timestamp without time zone" and text[10:] == " 00:00:00":
        return Expr("string", text[:10])
    return Expr("string", text) if own in _SAME.get(kind, ()) else None


@lru_cache(maxsize=256)
def _parse(text: str) -> Expr:
    if len(text) > MAX_LENGTH:
        raise TooLarge(f"the clause is longer than {MAX_LENGTH:,} characters")
    from pg_bayes.query.language.parse import parse  # sqlglot is slow to import

    clause = parse(f"SELECT 1 FROM t WHERE {text}").where
    assert clause
    return clause
