"""Computing on random numbers, and deciding when a result gets a variable of its own.

A result stays a diagram for as long as it can, which keeps exact what it can be and how it relates
to others. It becomes a variable where a binding ends a random computation, or when it grows large.
"""

import operator
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from math import prod

from pg_bayes.btl import diagrams
from pg_bayes.btl.diagrams import Diagram, Diagrams, Node, Operation, OverBudget, depth, support
from pg_bayes.btl.flatten import Tables
from pg_bayes.btl.limits import MAX_TABLE_CELLS, check_table

MAX_DEPTH = 32  # of an operand
QUICK_WORK = 20_000  # cells that an operation may visit before its operands become variables
TABLE_DEPTH = 8  # a diagram no deeper than this is probably a table, and is kept whole
MAX_JOINT_STATES = 4096
MAX_SHARED_STATES = 256  # of the draws that several variables have as parents


class Network:
    def __init__(self) -> None:
        self.store = Diagrams()
        self.tables = Tables(self.store)
        self._results: dict[tuple[Operation, Diagram, Diagram], Diagram] = {}
        self._variables: dict[Node, Diagram] = {}

    def apply(self, operation: Operation, left: Diagram, right: Diagram = 0) -> Diagram:
        if isinstance(left, int) and isinstance(right, int):
            return operation(left, right)
        if operation is operator.and_ or operation is operator.or_:
            for known, other in ((left, right), (right, left)):
                if isinstance(known, int):
                    return other if known == (operation is operator.and_) else known
        key = operation, left, right
        if key not in self._results:
            left, right = self._shallow(left), self._shallow(right)
            try:
                self._results[key] = self.store.apply(operation, left, right, QUICK_WORK)
            except OverBudget:
                left, right = self.variable(left), self.variable(right)
                budget = self._budget([left, right])
                self._results[key] = self.store.apply(operation, left, right, budget)
        return self._results[key]

    def switch(self, selector: Diagram, branches: Mapping[int, Diagram]) -> Diagram:
        """The branch that the selector's value names. Every value must have one."""
        if len(distinct := set(branches.values())) == 1:
            return distinct.pop()
        selector = self._shallow(selector)
        with suppress(OverBudget):
            return self.store.switch(selector, branches, QUICK_WORK)
        operands = [selector, *branches.values()]
        if max(map(depth, operands)) <= TABLE_DEPTH:
            with suppress(OverBudget):
                budget = min(8 * diagrams.size(operands), MAX_TABLE_CELLS)
                return self.store.switch(selector, branches, budget)
        selector = self.variable(selector)
        (_, result), *others = branches.items()
        for choice, branch in others:
            chosen = self.apply(operator.eq, selector, choice)
            sides = {0: self.variable(result), 1: self.variable(branch)}
            result = self.store.switch(chosen, sides, self._budget([chosen, *sides.values()]))
        return result

    def variable(self, diagram: Diagram) -> Diagram:
        """The same value, as a function of at most one variable."""
        if not isinstance(diagram, Node) or diagram.depth == 1:
            return diagram
        if diagram not in self._variables:
            self._variables[diagram] = self._define(diagram, support(diagram))
        return self._variables[diagram]

    def name(self, diagram: Diagram) -> Diagram:
        """Give a top-level binding a variable if its table is small, as a network's node has."""
        narrow = depth(diagram) > 1 and self.tables.is_narrow(diagram, support(diagram))
        return self.variable(diagram) if narrow else diagram

    def settle(self, parts: list[Diagram], since: int) -> dict[Diagram, Diagram]:
        """Replacements for the parts of a value that drew the variables from `since` on.

        Nothing else can still read those draws, so they are summed into the new tables. Parts that
        share a draw become one variable if they have few joint values.
        """
        fresh = {
            part: [variable for variable in support(part) if variable >= since]
            for part in parts
            if isinstance(part, Node)
        }
        replacements: dict[Diagram, Diagram] = {}
        for group in _sharing(fresh):
            if all(part.depth == 1 for part in group):
                continue
            if len(group) > 1 and (joint := self._joint(group, since)):
                replacements |= joint
                continue
            readers = Counter(variable for part in group for variable in fresh[part])
            shared = [variable for variable, count in readers.items() if count > 1]
            if prod(self.tables.sizes[variable] for variable in shared) > MAX_SHARED_STATES:
                continue  # the engine would have to hold all those draws at once
            self.tables.pinned.update(shared)
            parents = {part: self._parents(part, since) for part in group if part.depth > 1}
            # Variables for only some of the parts would hide how they relate to the others.
            if all(self.tables.is_narrow(part, own) for part, own in parents.items()):
                replacements |= {part: self._define(part, own) for part, own in parents.items()}
        return replacements

    def _joint(self, group: list[Node], since: int) -> dict[Diagram, Diagram] | None:
        states: list[tuple[int, ...]] = [()]
        numbers: dict[tuple[int, ...], int] = {}

        def extend(state: int, value: int) -> int:
            longer = (*states[state], value)
            if longer not in numbers:
                numbers[longer] = len(states)
                states.append(longer)
            return numbers[longer]

        joint: Diagram = 0
        for part in group:
            before = len(states)
            try:
                joint = self.store.apply(extend, joint, part, QUICK_WORK)
            except OverBudget:
                return None
            if len(states) - before > MAX_JOINT_STATES:
                return None
        variable, values = self.tables.define(joint, self._parents(joint, since))
        return {
            part: self.store.node(variable, [states[value][position] for value in values])
            for position, part in enumerate(group)
        }

    def _parents(self, diagram: Diagram, since: int) -> list[int]:
        variables = support(diagram)
        while variables and self.tables.is_private(variables[-1], since):
            variables.pop()
        return variables

    def _define(self, diagram: Diagram, parents: list[int]) -> Diagram:
        variable, values = self.tables.define(diagram, parents)
        return self.store.node(variable, values)

    def _shallow(self, diagram: Diagram) -> Diagram:
        return self.variable(diagram) if depth(diagram) > MAX_DEPTH else diagram

    def _budget(self, operands: list[Diagram]) -> int:
        """Enough work for an operation on single variables, if its table is allowed."""
        variables = {operand.variable for operand in operands if isinstance(operand, Node)}
        check_table(cells := prod(self.tables.sizes[variable] for variable in variables))
        return 8 * cells


def _sharing(fresh: dict[Node, list[int]]) -> list[list[Node]]:
    """The parts that read any variables, in groups that have none in common."""
    readers: dict[int, list[Node]] = {}
    for part, variables in fresh.items():
        for variable in variables:
            readers.setdefault(variable, []).append(part)
    groups = []
    waiting = {part for part, variables in fresh.items() if variables}
    for first in fresh:
        if first in waiting:
            waiting.remove(first)
            groups.append(group := [first])
            for part in group:
                for other in [p for variable in fresh[part] for p in readers.pop(variable, [])]:
                    if other in waiting:
                        waiting.remove(other)
                        group.append(other)
    return groups
