"""The tables of a join as a tree, with the equalities that link each to its parent."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from pg_bayes.errors import Unanswerable
from pg_bayes.query.language.syntax import Expr

T = TypeVar("T")
Column = tuple[int, str]  # a member's number, and the name in its table
Equality = tuple[Column, Column]


class Branch(NamedTuple):
    """A member of the join, and those that hang from it."""

    member: int
    kind: str  # inner, left, semi or anti
    own: tuple[str, ...]  # its columns that equal its parent's `keys`
    keys: tuple[str, ...]
    condition: Expr | None  # of an ON or a subquery, on its own columns
    children: tuple["Branch", ...]
    strict: bool = False  # of NOT IN, which is an anti join only while no key is NULL

    def members(self) -> list[int]:
        return [self.member, *(number for child in self.children for number in child.members())]


class Attachment(NamedTuple):
    """A member that is not inner-joined, and so has its place whatever the root is."""

    member: int
    kind: str
    equalities: list[Equality]  # its own column first
    condition: Expr | None
    strict: bool


def grow(
    inner: Sequence[int],
    equalities: Iterable[Equality],
    attachments: Sequence[Attachment],
    values: Callable[[Column], float],
) -> tuple[Branch, list[Equality]]:
    """The tree from the first inner member, and the equalities that would close a cycle.

    Keys with the most `values` become links, since what is left over must be kept as groups.
    """
    tables, columns = _Classes[int](), _Classes[Column]()
    links: dict[tuple[int, int], list[tuple[str, str]]] = {}
    left_over = []
    for first, second in sorted(equalities, key=lambda pair: (-min(map(values, pair)), pair)):
        if not columns.unite(first, second):
            continue
        if (first[0], second[0]) in links or tables.unite(first[0], second[0]):
            links.setdefault((first[0], second[0]), []).append((first[1], second[1]))
            links.setdefault((second[0], first[0]), []).append((second[1], first[1]))
        else:
            left_over.append((first, second))
    outer = {attachment.member: attachment for attachment in attachments}
    for member, _, pairs, *_ in attachments:
        if len(parents := {other[0] for _, other in pairs}) != 1:
            raise Unanswerable("an outer join or a subquery must match columns of one other table")
        links[parents.pop(), member] = [(other[1], own[1]) for own, other in pairs]

    def branch(member: int, parent: int | None) -> Branch:
        pairs = sorted(links[parent, member]) if parent is not None else []
        below = sorted(to for at, to in links if at == member and to != parent)
        return Branch(
            member,
            outer[member].kind if member in outer else "inner",
            tuple(own for _, own in pairs),
            tuple(key for key, _ in pairs),
            outer[member].condition if member in outer else None,
            tuple(branch(child, member) for child in below),
            member in outer and outer[member].strict,
        )

    root = branch(inner[0], None)
    if len(root.members()) != len(inner) + len(outer):
        raise Unanswerable("models join tables only by equal columns")
    return root, left_over


class _Classes(dict[T, T]):
    """Disjoint sets."""

    def unite(self, first: T, second: T) -> bool:
        """Make two sets one, and say whether they were two."""
        while first in self:
            first = self[first]
        while second in self:
            second = self[second]
        if first != second:
            self[first] = second
        return first != second
