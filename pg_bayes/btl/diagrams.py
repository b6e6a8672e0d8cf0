"""Decision diagrams: a number as a function of random variables, in one canonical form.

A diagram is a nest of `match`es on variables, oldest first, with equal parts shared and needless
tests left out. So its leaves are just the values that it can take, and a constant is an `int`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat

from pg_bayes.btl.limits import MAX_PROGRAM_CELLS, LimitPassed

Operation = Callable[[int, int], int]
_BELOW_ALL = 1 << 62


class Node:
    """A test of one variable, with a child for each of its states."""

    __slots__ = ("children", "depth", "variable")

    def __init__(self, variable: int, children: tuple["Diagram", ...]) -> None:
        self.variable = variable
        self.children = children
        self.depth: int = 1 + max([c.depth for c in children if isinstance(c, Node)], default=0)


Diagram = int | Node


class OverBudget(Exception):
    """An operation needs more work than it was allowed."""


class Diagrams:
    """Makes diagrams, each only once, so that equal ones are the same object."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[int, tuple[Diagram, ...]], Node] = {}
        self._cells = 0
        self._budget = 0

    def charge(self, cells: int) -> None:
        """Count cells against the limit for the whole program."""
        self._cells += cells
        if self._cells > MAX_PROGRAM_CELLS:
            raise LimitPassed(
                f"the program's tables pass the limit of {MAX_PROGRAM_CELLS:,} cells here",
                "Use values that have fewer possibilities, or fewer steps.",
            )

    def node(self, variable: int, children: Iterable[Diagram]) -> Diagram:
        own = tuple(children)
        if own.count(own[0]) == len(own):
            return own[0]
        if (found := self._nodes.get((variable, own))) is None:
            self.charge(len(own) + 16)  # a node's own memory is that of about 16 cells
            found = self._nodes[variable, own] = Node(variable, own)
        return found

    def apply(self, operation: Operation, left: Diagram, right: Diagram, budget: int) -> Diagram:
        self._budget = budget
        return self._apply(operation, left, right, {})

    def switch(self, selector: Diagram, branches: Mapping[int, Diagram], budget: int) -> Diagram:
        """The branch that the selector's value names."""
        self._budget = budget
        positions = {choice: position for position, choice in enumerate(branches)}
        return self._switch(selector, positions, _Branches(tuple(branches.values())), {})

    def _apply(
        self,
        operation: Operation,
        left: Diagram,
        right: Diagram,
        done: dict[tuple[Diagram, Diagram], Diagram],
    ) -> Diagram:
        if isinstance(left, int) and isinstance(right, int):
            return operation(left, right)
        if (found := done.get((left, right))) is None:
            top = left if _level(left) <= _level(right) else right
            assert isinstance(top, Node)
            self._spend(len(top.children))
            children = [
                self._apply(operation, a, b, done)
                for a, b in zip(_children(left, top), _children(right, top), strict=True)
            ]
            found = done[left, right] = self.node(top.variable, children)
        return found

    def _switch(
        self,
        selector: Diagram,
        positions: dict[int, int],
        branches: "_Branches",
        known: dict[tuple[Diagram, ...], "_Branches"],
    ) -> Diagram:
        if isinstance(selector, int):
            return branches.all[positions[selector]]
        if (found := branches.done.get(selector)) is not None:
            return found
        top = selector if selector.variable <= _level(branches.top) else branches.top
        assert isinstance(top, Node)
        self._spend(len(top.children))
        children = []
        for state, inner in enumerate(_children(selector, top)):
            if isinstance(inner, int):
                children.append(child(branches.all[positions[inner]], top.variable, state))
                continue
            rest = branches
            if _level(branches.top) == top.variable:
                self._spend(len(positions))
                own = tuple([child(branch, top.variable, state) for branch in branches.all])
                rest = known.get(own) or known.setdefault(own, _Branches(own))
            children.append(self._switch(inner, positions, rest, known))
        found = branches.done[selector] = self.node(top.variable, children)
        return found

    def _spend(self, cells: int) -> None:
        self._budget -= cells
        if self._budget < 0:
            raise OverBudget


class _Branches:
    """The branches of a switch, given the variables read so far."""

    __slots__ = ("all", "done", "top")

    def __init__(self, branches: tuple[Diagram, ...]) -> None:
        self.all = branches
        self.top = min(branches, key=_level)
        self.done: dict[Node, Diagram] = {}


def depth(diagram: Diagram) -> int:
    return diagram.depth if isinstance(diagram, Node) else 0


def child(diagram: Diagram, variable: int, state: int) -> Diagram:
    """What is left of a diagram once the oldest variable that it might test is known."""
    if isinstance(diagram, Node) and diagram.variable == variable:
        return diagram.children[state]
    return diagram


def nodes(roots: Iterable[Diagram]) -> list[Node]:
    found = [root for root in dict.fromkeys(roots) if isinstance(root, Node)]
    seen = set(found)
    for node in found:
        for inner in node.children if node.depth > 1 else ():
            if isinstance(inner, Node) and inner not in seen:
                seen.add(inner)
                found.append(inner)
    return found


def support(diagram: Diagram) -> list[int]:
    """The variables that a diagram tests, oldest first."""
    return sorted({node.variable for node in nodes([diagram])})


def size(roots: Iterable[Diagram]) -> int:
    return sum(len(node.children) for node in nodes(roots))


def leaves(diagram: Diagram) -> list[int]:
    """The values that a diagram can take, in order."""
    if isinstance(diagram, int):
        return [diagram]
    return sorted({c for node in nodes([diagram]) for c in node.children if isinstance(c, int)})


def example(condition: Diagram, diagrams: Sequence[Diagram]) -> list[int]:
    """The values of some diagrams in one case where a condition, which can hold, does."""
    states = {}
    while isinstance(condition, Node):
        state = next(state for state, inner in enumerate(condition.children) if inner != 0)
        states[condition.variable], condition = state, condition.children[state]
    values = []
    for diagram in diagrams:
        while isinstance(diagram, Node):
            diagram = diagram.children[states.get(diagram.variable, 0)]
        values.append(int(diagram))
    return values


def _level(diagram: Diagram) -> int:
    return diagram.variable if isinstance(diagram, Node) else _BELOW_ALL


def _children(diagram: Diagram, top: Node) -> Iterable[Diagram]:
    if isinstance(diagram, Node) and diagram.variable == top.variable:
        return diagram.children
    return repeat(diagram, len(top.children))
