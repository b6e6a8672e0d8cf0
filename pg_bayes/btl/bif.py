"""Bayesian networks in the Bayesian Interchange Format."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from pg_bayes.btl.givens import suggestion
from pg_bayes.btl.graph import Graph, Variable
from pg_bayes.btl.lexer import Source, SourceError
from pg_bayes.btl.limits import MAX_PROGRAM_CELLS
from pg_bayes.engine.factors import Dense, Values
from pg_bayes.engine.memo import Memo
from pg_bayes.errors import InvalidInput

TOLERANCE = 1e-4  # how far a row's sum may be from one
MAX_PARENTS = 50

_QUOTED = r'"[^"\n]*"'
_NAME = rf'(?:{_QUOTED}|[^\s,|(){{}};"]+)'
_IGNORED = re.compile(
    rf"({_QUOTED})|//[^\n]*|/\*.*?(?:\*/|\Z)|"
    rf"property(?<![^\s;{{/]property)\s(?!\s*[,)|{{}}])(?:{_QUOTED}|[^;])*+;?",
    re.DOTALL,
)
_SPACE = re.compile(r"\s*")
_NETWORK = re.compile(r"network\b[^{};]*\{\s*\}")
_VARIABLE = re.compile(
    rf"variable\s+({_NAME})\s*\{{\s*type\s+discrete\s*\[\s*(\d{{1,9}})\s*\]"
    rf'\s*\{{((?:{_QUOTED}|[^{{}}"]+)*+)\}}\s*;?\s*\}}'
)
_IN_BRACKETS = rf'\(((?:[^()"]+|{_QUOTED})*+)\)'
_PROBABILITY = re.compile(rf"probability\s*{_IN_BRACKETS}\s*\{{")
_ROW = re.compile(rf"\s*(?:{_IN_BRACKETS}|(table|default)\b)([^;(){{}}]*);")
_NAMES = re.compile(_NAME)
_BETWEEN_COMMAS = re.compile(rf'{_QUOTED}|[^\s,"](?:[^,"]*[^\s,"])?')
_FORMS = {
    "network": "network name { }",
    "variable": "variable A { type discrete [ 2 ] { yes, no }; }",
    "probability": "probability ( A | B ) { (yes) 0.1, 0.9; (no) 0.5, 0.5; }",
}


class _Block(NamedTuple):
    """One variable's probabilities, not yet read."""

    start: int
    parents: list[str]
    rows: list[re.Match[str]]


def parse_bif(text: str, name: str) -> Graph:
    """Read a network. `name` stands for the file in errors."""
    return _Reader(text, name).graph()


class _Reader:
    def __init__(self, text: str, name: str) -> None:
        self._source = Source(text, name)
        self._text = _without_remarks(self._source.text)
        self._cells = 0
        self._labels: dict[str, tuple[str, ...]] = {}
        self._starts: dict[str, int] = {}
        self._blocks: dict[str, _Block] = {}
        # Large networks repeat their rows and their parents' states, so each text is read once.
        self._rows = Memo(_row)
        self._positions: Memo[tuple[tuple[str, ...], ...], Memo[str, int]] = Memo(
            lambda domains: Memo(partial(_position, domains))
        )

    def graph(self) -> Graph:
        position = self._skip(0)
        while position < len(self._text):
            position = self._skip(self._declaration(position))
        graph = Graph()
        numbers: dict[str, int] = {}
        for name in self._parents_first():
            numbers[name] = len(numbers)
            indices = tuple([numbers[own] for own in (*self._blocks[name].parents, name)])
            graph.tables.append(Dense(indices, self._table(name)))
        graph.names = {name: Variable(numbers[name], own) for name, own in self._labels.items()}
        return graph

    def _declaration(self, start: int) -> int:
        """Take note of one block, and give its end."""
        if found := _PROBABILITY.match(self._text, start):
            return self._probability(found)
        if found := _VARIABLE.match(self._text, start):
            self._variable(found)
        elif not (found := _NETWORK.match(self._text, start)):
            for word, form in _FORMS.items():
                if self._text.startswith(word, start):
                    raise self._error(start, f"cannot read this {word}", f"Write it as: {form}")
            raise self._error(start, "expected network, variable or probability")
        return found.end()

    def _variable(self, found: re.Match[str]) -> None:
        name, count = found[1].strip('"'), int(found[2])
        labels = _words(found[3], count)
        if name in self._labels:
            raise self._error(found.start(1), f'"{name}" is declared twice')
        if not 0 < count == len(labels) == len(set(labels)):
            message = f'"{name}" declares {count} states, and lists {len(set(labels))} distinct'
            raise self._error(found.start(2), message)
        self._labels[name], self._starts[name] = tuple(labels), found.start()

    def _probability(self, found: re.Match[str]) -> int:
        names = [name.strip('"') for name in _NAMES.findall(found[1])]
        if not 0 < len(names) == len(set(names)):
            raise self._error(found.start(1), "expected a variable and its distinct parents")
        if names[0] in self._blocks:
            raise self._error(found.start(), f'"{names[0]}" has its probabilities twice')
        rows, end = [], found.end()
        while row := _ROW.match(self._text, end):
            rows.append(row)
            end = row.end()
        if not self._text.startswith("}", end := self._skip(end)):
            hint = f"Write it as: {_FORMS['probability']}"
            raise self._error(end, "expected a row that ends in a semicolon, or }", hint)
        self._blocks[names[0]] = _Block(found.start(), names[1:], rows)
        return end + 1

    def _parents_first(self) -> Iterator[str]:
        for name, block in self._blocks.items():
            for own in (name, *block.parents):
                if own not in self._labels:
                    hint = suggestion(own, self._labels, "variables")
                    raise self._error(block.start, f'"{own}" is not declared', hint)
        for name, start in self._starts.items():
            if name not in self._blocks:
                raise self._error(start, f'"{name}" has no probabilities')
        if not self._blocks:
            raise self._error(len(self._text), "the network has no variables")
        sorter = TopologicalSorter({name: block.parents for name, block in self._blocks.items()})
        try:
            yield from sorter.static_order()
        except CycleError as error:
            cycle = error.args[1]
            message = f"the network has a cycle: {' -> '.join(cycle)}"
            raise self._error(self._blocks[cycle[0]].start, message) from None

    def _table(self, name: str) -> Values:
        block, size = self._blocks[name], len(self._labels[name])
        domains = tuple([self._labels[parent] for parent in block.parents])
        count = prod(map(len, domains))
        self._cells += count * size
        if self._cells > MAX_PROGRAM_CELLS or len(domains) > MAX_PARENTS:
            message = f'"{name}" has {len(domains)} parents, and its table is too large'
            hint = f"Keep to {MAX_PARENTS} parents, and {MAX_PROGRAM_CELLS:,} cells in all."
            raise self._error(block.start, message, hint)
        positions, known = self._positions[domains], self._rows
        rows: dict[int, list[float]] = {}
        default = None
        for found in block.rows:
            states, word, numbers = found.groups()
            try:
                if word == "table":
                    if rows:
                        raise InvalidInput("a table cannot follow other rows")
                    rows = dict(enumerate(_columns(numbers, size, count)))
                elif len(row := known[numbers]) != size:
                    raise InvalidInput(f"expected {size} probabilities, not {len(row)}")
                elif word:
                    default = row
                elif (position := positions[states]) in rows:
                    raise InvalidInput(f"the row for ({states.strip()}) is given twice")
                else:
                    rows[position] = row
            except InvalidInput as error:
                message = f'in "{name}": {error}'
                raise self._error(self._skip(found.start()), message, error.hint) from None
        if len(rows) < count and default is None:
            missing = next(own for n, own in enumerate(product(*domains)) if n not in rows)
            message = f'"{name}" has no row for ({", ".join(missing)})'
            raise self._error(block.start, message, "Add that row, or a default one.")
        values = np.array([rows.get(position, default) for position in range(count)])
        return values.reshape(*map(len, domains), size)

    def _skip(self, position: int) -> int:
        found = _SPACE.match(self._text, position)
        return found.end() if found else position

    def _error(self, position: int, message: str, hint: str | None = None) -> SourceError:
        return self._source.error_at(position, message, hint)


def _without_remarks(text: str) -> str:
    """With spaces for comments and properties, so that all else stays where it is."""
    if "/" not in text and "property" not in text:
        return text
    return _IGNORED.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)


def _words(text: str, count: int) -> list[str]:
    """Names between commas, which may then hold spaces; or else between spaces."""
    words = _BETWEEN_COMMAS.findall(text)
    return [word.strip('"') for word in (words if len(words) == count else _NAMES.findall(text))]


def _position(domains: Sequence[tuple[str, ...]], text: str) -> int:
    """The number of the row for some states of the parents."""
    words = _words(text, len(domains))
    if len(words) != len(domains):
        raise InvalidInput(f"expected the states of {len(domains)} parents, not {len(words)}")
    position = 0
    for word, labels in zip(words, domains, strict=True):
        if word not in labels:
            raise InvalidInput(
                f'a parent has no state "{word}"', suggestion(word, labels, "states")
            )
        position = position * len(labels) + labels.index(word)
    return position


def _numbers(text: str) -> list[float]:
    try:
        return [*map(float, text.replace(",", " ").split())]
    except ValueError as error:
        raise InvalidInput(f"expected a number, not{str(error).partition(':')[2]}") from None


def _rescaled(row: list[float]) -> list[float]:
    total = sum(row)
    if not abs(total - 1) <= TOLERANCE * (1 + 1e-9):
        raise InvalidInput(f"a row adds up to {total:.6g}, not 1")
    if min(row) < 0:
        raise InvalidInput(f"a probability is negative: {min(row):.6g}")
    return row if total == 1 else [chance / total for chance in row]


def _row(text: str) -> list[float]:
    return _rescaled(_numbers(text))


def _columns(text: str, size: int, count: int) -> list[list[float]]:
    """The rows of a `table`, in which the child changes slowest and the last parent fastest."""
    numbers = _numbers(text)
    if len(numbers) != size * count:
        raise InvalidInput(f"expected {size * count} probabilities, not {len(numbers)}")
    return [_rescaled(numbers[position::count]) for position in range(count)]
