"""The types of values, and how they meet."""

from functools import cache
from typing import NamedTuple


class Type(NamedTuple):
    kind: str  # bool, int, pair or list; or any, for the items of a bare `[]`
    width: int = 0  # of a sized integer
    parts: tuple["Type", ...] = ()
    # Measures that bound a value's size without a walk, which could take exponential time.
    depth: int = 0
    scalars: int = 1
    lists: int = 0

    def __str__(self) -> str:
        if self.kind == "pair":
            return f"({self.parts[0]}, {self.parts[1]})"
        if self.kind == "list":
            return f"list({self.parts[0]})"
        return f"int({self.width})" if self.width else self.kind


BOOL = Type("bool")
INT = Type("int")
ANY = Type("any")


@cache
def sized(width: int) -> Type:
    return Type("int", width)


def holding(largest: int) -> Type:
    """The narrowest sized integer that holds a number."""
    return sized(max(largest.bit_length(), 1))


def pair_of(first: Type, second: Type) -> Type:
    depth, lists = max(first.depth, second.depth) + 1, max(first.lists, second.lists)
    return Type("pair", 0, (first, second), depth, first.scalars + second.scalars, lists)


def list_of(item: Type) -> Type:
    return Type("list", 0, (item,), item.depth + 1, item.scalars, item.lists + 1)


def common(left: Type, right: Type) -> Type | None:
    """The type of a value that may come from either, if they can meet."""
    if left == right or right is ANY:
        return left
    if left is ANY:
        return right
    if left.parts and left.kind == right.kind:
        parts = [part for part in map(common, left.parts, right.parts) if part]
        if len(parts) < len(left.parts):
            return None
        return pair_of(*parts) if left.kind == "pair" else list_of(*parts)
    if INT in (left, right) and not left.parts and not right.parts:
        # A bool is 0 or 1 among bare numbers, and a bare number takes on a width.
        return sized(width) if (width := left.width or right.width) else INT
    return None


def converts(given: Type, wanted: Type) -> bool:
    """Whether a value may stand for another type, provided that its bare numbers fit."""
    if given == wanted or given is ANY:
        return True
    if given.parts or wanted.parts:
        return given.kind == wanted.kind and all(map(converts, given.parts, wanted.parts))
    return wanted is not ANY and INT in (given, wanted)
