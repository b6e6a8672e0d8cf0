"""Values during compilation: pairs and lists whose numbers are diagrams."""

import operator
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pg_bayes.btl.diagrams import Diagram, Node, leaves
from pg_bayes.btl.network import Network
from pg_bayes.btl.types import Type


class Both(NamedTuple):
    first: "Symbolic"
    second: "Symbolic"


class Row(NamedTuple):
    """A list. In a run where it is shorter than `items`, the rest mean nothing."""

    length: Diagram
    items: tuple["Symbolic", ...]


Symbolic = Diagram | Both | Row


def scalar(value: Symbolic) -> Diagram:
    assert not isinstance(value, tuple), "the type checker lets only numbers come here"
    return value


def parts(value: Symbolic) -> list[Diagram]:
    if isinstance(value, Both):
        return parts(value.first) + parts(value.second)
    if isinstance(value, Row):
        return [value.length, *[part for item in value.items for part in parts(item)]]
    return [value]


def typed_parts(value: Symbolic, own: Type) -> Iterator[tuple[Diagram, Type]]:
    """The numbers in a value, but for the lengths of lists."""
    if isinstance(value, Both):
        for side, inner in zip(value, own.parts, strict=True):
            yield from typed_parts(side, inner)
    elif isinstance(value, Row):
        for item in value.items:
            yield from typed_parts(item, own.parts[0])
    else:
        yield value, own


def replace(value: Symbolic, replacements: Mapping[Diagram, Diagram]) -> Symbolic:
    if isinstance(value, Both):
        return Both(replace(value.first, replacements), replace(value.second, replacements))
    if isinstance(value, Row):
        items = tuple([replace(item, replacements) for item in value.items])
        return Row(replacements.get(value.length, value.length), items)
    return replacements.get(value, value)


def merge(network: Network, selector: Node, branches: Mapping[int, Symbolic | None]) -> Symbolic:
    """The value of the branch that the selector names. A branch with none may take any."""
    some = next(value for value in branches.values() if value is not None)
    values = {choice: some if value is None else value for choice, value in branches.items()}
    if isinstance(some, Both):
        pairs = {choice: pair for choice, pair in values.items() if isinstance(pair, Both)}
        first = merge(network, selector, {choice: pair.first for choice, pair in pairs.items()})
        second = merge(network, selector, {choice: pair.second for choice, pair in pairs.items()})
        return Both(first, second)
    if isinstance(some, Row):
        rows = {choice: row for choice, row in values.items() if isinstance(row, Row)}
        longest = max([row.items for row in rows.values()], key=len)
        padding = tuple([_constant_like(item) for item in longest])
        padded = {choice: row.items + padding[len(row.items) :] for choice, row in rows.items()}
        items = [
            merge(network, selector, {choice: own[position] for choice, own in padded.items()})
            for position in range(len(longest))
        ]
        lengths = {choice: row.length for choice, row in rows.items()}
        return Row(network.switch(selector, lengths), tuple(items))
    return network.switch(selector, {choice: scalar(value) for choice, value in values.items()})


def equal(network: Network, left: Symbolic, right: Symbolic) -> Diagram:
    if isinstance(left, Both) and isinstance(right, Both):
        first = equal(network, left.first, right.first)
        return network.apply(operator.and_, first, equal(network, left.second, right.second))
    if isinstance(left, Row) and isinstance(right, Row):
        same = network.apply(operator.eq, left.length, right.length)
        for position, (a, b) in enumerate(zip(left.items, right.items, strict=False)):
            absent = network.apply(operator.le, left.length, position)
            agree = network.apply(operator.or_, absent, equal(network, a, b))
            same = network.apply(operator.and_, same, agree)
        return same
    return network.apply(operator.eq, scalar(left), scalar(right))


def _constant_like(value: Symbolic) -> Symbolic:
    """What stands past a list's end: it adds no possible value, and no randomness."""
    return replace(value, {part: leaves(part)[0] for part in parts(value)})
