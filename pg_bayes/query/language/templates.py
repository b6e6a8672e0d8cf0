"""Queries that differ only in their literals are parsed once, with a marker in place of each."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import Any

from pg_bayes.errors import TooLarge, Unanswerable
from pg_bayes.query.language.statement import MAX_LENGTH
from pg_bayes.query.language.syntax import COMPARISONS, Expr, Select, all_expressions, walk

MAX_LITERALS = 1000

# A quoted name is matched too, so that nothing in it is taken for a literal.
_LITERAL = re.compile(r"""("[^"]*"|'(?:[^']|'')*+'|(?<![\w.])[0-9]+(?:\.[0-9]+)?(?![\w.]))""")
# Comments, and the other kinds of string.
_UNUSUAL = re.compile(r"--|/\*|\$|[\w&]'")
_FIRST_MARKER = 1000

_CONDITIONS = {*COMPARISONS, "~~", "!~~", "~~*", "!~~*"}
_PLAIN_KINDS = {
    *("column", "name", "star", "number", "string", "keyword", "cast", "call", "extract"),
    *("and", "or", "not", "in", "is", "case", "switch", "filter", "distinct", "order", "list"),
}

Filler = Callable[[list[str]], Any]


class Template:
    """A query's tree, but for its literals. `vouched` is for whoever has checked the reading."""

    def __init__(self, marked: Select, markers: list[Expr]) -> None:
        self._places = {marker: place for place, marker in enumerate(markers)}
        self._met: set[int] = set()
        self.fill: Callable[[list[str]], Select] = self._filler(marked) or (lambda _: marked)
        self.complete = len(self._met) == len(markers)
        self.plain = all(_is_plain(node) for e in all_expressions(marked) for node in walk(e))
        self.vouched = False

    def _filler(self, part: Any) -> Filler | None:
        """What rebuilds a part of the tree from the literals, or None if it has none."""
        if isinstance(part, Expr) and part.kind in ("number", "string"):
            kind, sign = part.kind, "-" * part.name.startswith("-")
            if (place := self._places.get(Expr(kind, part.name.removeprefix("-")))) is None:
                return None
            self._met.add(place)
            return lambda literals: Expr(kind, sign + literals[place])
        if not isinstance(part, tuple):
            return None
        fillers = [(n, filler) for n, item in enumerate(part) if (filler := self._filler(item))]

        def fill(literals: list[str]) -> Any:
            items = list(part)
            for number, filler in fillers:
                items[number] = filler(literals)
            return tuple.__new__(type(part), items)

        return fill if fillers else None


def read(text: str) -> tuple[Select, Template | None]:
    """A query's tree, and the template that it came from."""
    if len(text) > MAX_LENGTH:
        raise TooLarge(f"the query is longer than {MAX_LENGTH:,} characters")
    pieces, literals, kinds = _LITERAL.split(text), [], []
    markers = map(str, count(_FIRST_MARKER))
    for number in range(1, len(pieces), 2):
        if (piece := pieces[number])[0] == "'":
            literals.append(piece[1:-1].replace("''", "'"))
            kinds.append("string")
            pieces[number] = f"'{next(markers)} '"  # the space keeps it from looking unusual
        elif piece[0] != '"':
            literals.append(piece)
            kinds.append("number")
            pieces[number] = next(markers)
    if len(literals) <= MAX_LITERALS and (template := _template("".join(pieces), tuple(kinds))):
        return template.fill(literals), template
    return _parse(text), None


@lru_cache(maxsize=256)
def _template(marked: str, kinds: tuple[str, ...]) -> Template | None:
    if _UNUSUAL.search(marked):
        return None
    markers = [
        Expr(kind, str(number) + " " * (kind == "string"))
        for number, kind in enumerate(kinds, _FIRST_MARKER)
    ]
    try:
        template = Template(_parse(marked), markers)
    except (Unanswerable, RecursionError):
        return None  # the reason should quote the user's text
    return template if template.complete else None


@lru_cache(maxsize=256)
def _parse(text: str) -> Select:
    from pg_bayes.query.language.parse import parse  # sqlglot is slow to import

    return parse(text)


def _is_plain(node: Expr) -> bool:
    """Whether sqlglot's operators bind here as PostgreSQL's do.

    One check against the server does not show that, as it may fold particular constants away.
    """
    if node.kind in ("operator", "in", "is") and any(map(_is_condition, node.args)):
        return False
    if node.kind == "operator":
        return node.name in _CONDITIONS or node.name in ("+", "-", "*", "/")
    return node.kind in _PLAIN_KINDS


def _is_condition(node: Expr) -> bool:
    compares = node.kind == "operator" and node.name in _CONDITIONS
    return compares or node.kind in ("and", "or", "not", "in", "is")
