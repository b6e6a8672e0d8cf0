"""The commonest queries, recognized without a parser or a word with the server.

This takes columns compared with literals, joined by AND, and plain aggregates by plain columns,
perhaps in their order. For anything else, and for anything that PostgreSQL might reject, it gives
None.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from pg_bayes.engine.memo import Memo
from pg_bayes.query.language.question import Aggregate, Query, Question
from pg_bayes.query.language.syntax import Expr, column
from pg_bayes.store.database import identifier

MAX_LENGTH = 4000

_FLAGS = re.ASCII | re.IGNORECASE | re.VERBOSE | re.DOTALL
_ = r"[ \t\r\n]"
_NAME = r"""(?: [a-z_]\w{0,62}+ (?![\w$]) | "[^"]+" )"""
_LITERAL = r"(?: '[^']*+ (?:''[^']*+)*+' | -?\d++ (?:\.\d++)?+ (?![\w.]) )"
_CONJUNCT = re.compile(
    rf"""{_}*+ ({_NAME}) {_}*+ (?:
        (<=|>=|<>|=|<|>) {_}*+ ({_LITERAL})
      | BETWEEN {_}++ ({_LITERAL}) {_}++ AND {_}++ ({_LITERAL})
      | IS {_}++ (NULL | NOT {_}++ NULL) (?![\w$])
      | IN {_}*+ \( {_}*+ ({_LITERAL} (?: {_}*+ , {_}*+ {_LITERAL} )*+ ) {_}*+ \)
    ) (?: {_}++ (AND) {_} )?+""",
    _FLAGS,
)
_LITERALS = re.compile(_LITERAL, _FLAGS)
_SELECT = re.compile(rf"{_}*+ SELECT {_}", _FLAGS)
_OUTPUT = re.compile(
    rf"""{_}*+ (?: (COUNT|SUM|AVG) \( {_}*+ (\*|{_NAME}) {_}*+ \) | ({_NAME}) )
    (?: {_}++ AS {_}++ ({_NAME}) )?+
    (?: {_}*+ , | {_}++ FROM {_}++ ({_NAME} (?:\.{_NAME})?+ ) ({_}++ WHERE {_})?+ )""",
    _FLAGS,
)
_TERM = rf"(?: {_NAME} | [1-9]\d?+ (?![\w.]) )"
_SORTED = rf"({_TERM}) (?: {_}++ (ASC|DESC) (?![\w$]) )?+"
_END = re.compile(
    rf"""(?: {_}++ GROUP {_}++ BY {_}++ (?P<groups> {_TERM} (?: {_}*+ , {_}*+ {_TERM} )*+ )
        (?: {_}++ ORDER {_}++ BY {_}++ (?P<order> {_SORTED} (?: {_}*+ , {_}*+ {_SORTED} )*+ ) )?+
    )?+ {_}*+ ;? {_}*+""",
    _FLAGS,
)
_TERMS, _SORTINGS = re.compile(_TERM, _FLAGS), re.compile(_SORTED, _FLAGS)

Output = tuple[str | None, str | None, str | None, str | None]


class Spellings:
    """The columns that a role may use, by each way to write them, and what was read before."""

    def __init__(self, names: Iterable[str], unquoted: Iterable[str]) -> None:
        self._columns = {identifier(name): column(name) for name in names}
        self._columns |= {name: column(name) for name in unquoted}
        self.queries: Memo[tuple[tuple[Output, ...], str, str], Query | None] = Memo(
            lambda parts: _unfiltered(*parts, self), limit=1024
        )

    def column(self, name: str) -> Expr | None:
        folds = name.isascii() and name[:1] != '"'
        return self._columns.get(name.lower() if folds else name)


class Head(NamedTuple):
    """A query up to its table, which says what the names in the rest mean."""

    outputs: tuple[Output, ...]
    table: str
    filtered: bool
    end: int


def head(text: str) -> Head | None:
    """The start of a query."""
    found = _SELECT.match(text) if len(text) < MAX_LENGTH else None
    outputs: list[Output] = []
    while found and (found := _OUTPUT.match(text, found.end())):
        function, argument, name, alias, table, where = found.groups()
        outputs.append((function, argument, name, alias))
        if table:
            return Head(tuple(outputs), table, bool(where), found.end())
    return None


def query(text: str, start: Head, spellings: Spellings) -> Query | None:
    """The whole query."""
    outputs, _, filtered, position = start
    where = None
    if filtered:
        where, position = _conjunction(text, position, spellings)
    end = _END.fullmatch(text, position)
    if not end or (filtered and not where):
        return None
    found = spellings.queries[outputs, end["groups"] or "", end["order"] or ""]
    return found and Query(Question(where, *found.question[1:]), *found[1:])


def _unfiltered(
    outputs: tuple[Output, ...], groups: str, order: str, spellings: Spellings
) -> Query | None:
    keys: list[Expr] = []
    plain = {str(place): output[2] or "" for place, output in enumerate(outputs, 1)}
    for term in _TERMS.findall(groups):
        if not (key := spellings.column(plain.get(term, term))):
            return None
        if key not in keys:
            keys.append(key)
    names, references = [], []
    aggregates: list[Aggregate] = []
    for function, argument, name, alias in outputs:
        if function:
            function, operand = function.lower(), spellings.column(argument or "")
            if not operand and (function, argument) != ("count", "*"):
                return None
            references.append(Expr("aggregate", str(len(aggregates))))
            aggregates.append(Aggregate(function, operand))
        elif (key := spellings.column(name or "")) in keys:
            references.append(Expr("key", str(keys.index(key))))
            function = key.name
        else:
            return None
        if alias and len(alias.encode()) > 63:
            return None
        names.append(_folded(alias) if alias else function)
    question = Question(None, tuple(keys), (tuple(range(len(keys))),), tuple(aggregates))
    sorting = []
    for term, way in _SORTINGS.findall(order):
        # A name that is also a column's is no keyword.
        name = _folded(term) if spellings.column(term) else None
        found = [r for n, r in enumerate(references) if term == str(n + 1) or names[n] == name]
        if len(found) != 1 or found[0].kind != "key":
            return None
        sorting.append((int(found[0].name), way.upper() == "DESC"))
    return Query(question, names, tuple(references), order=tuple(sorting))


def _folded(name: str) -> str:
    return name[1:-1] if name[0] == '"' else name.lower()


def condition(text: str, spellings: Spellings) -> Expr | None:
    """A filter by itself."""
    if len(text) >= MAX_LENGTH:
        return None
    where, position = _conjunction(text, 0, spellings)
    return None if text[position:].strip(" \t\r\n") else where


def _conjunction(text: str, position: int, spellings: Spellings) -> tuple[Expr | None, int]:
    conjuncts = []
    while found := _CONJUNCT.match(text, position):
        name, operator, value, low, high, null, listed, more = found.groups()
        if not (subject := spellings.column(name)):
            break
        if operator:
            conjuncts.append(Expr("operator", operator, (subject, _literal(value))))
        elif null:
            test = Expr("is", "NULL", (subject,))
            conjuncts.append(test if len(null) == len("NULL") else Expr("not", "", (test,)))
        elif listed:
            conjuncts.append(Expr("in", "", (subject, *map(_literal, _LITERALS.findall(listed)))))
        else:
            conjuncts.append(Expr("operator", ">=", (subject, _literal(low))))
            conjuncts.append(Expr("operator", "<=", (subject, _literal(high))))
        position = found.end()
        if not more:
            return Expr("and", "", tuple(conjuncts)), position
    return None, position


@lru_cache(maxsize=4096)
def _literal(text: str) -> Expr:
    if text[0] == "'":
        return Expr("string", text[1:-1].replace("''", "'"))
    return Expr("number", text)
