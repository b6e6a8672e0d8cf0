"""Observe hoisting: an observation in a branch becomes `the branch is taken ~> it holds`."""

import operator
from dataclasses import dataclass

from pg_bayes.btl.diagrams import Diagram, depth, support
from pg_bayes.btl.network import Network
from pg_bayes.engine.factors import Dense

LONG_PATH = 8  # branches within each other, and variables that they test


@dataclass(slots=True)
class _Branch:
    selector: Diagram
    choice: int
    reached: Diagram | None = None  # worked out when needed, as most branches observe nothing


class Evidence:
    """The branches that evaluation is within, and the observations hoisted out so far."""

    def __init__(self, network: Network) -> None:
        self.overflow: Diagram = 0  # true in the runs that passed the limit of recursion
        self._network = network
        self._branches = [_Branch(1, 1, 1)]
        self._factors: list[Dense] = []
        # Observations of many variables are joined, so that they make one chain and not one each.
        self._wide: Diagram = 1

    def enter(self, selector: Diagram, choice: int) -> None:
        self._branches.append(_Branch(selector, choice))

    def leave(self) -> None:
        self._branches.pop()

    def reached(self, shorten: bool = False) -> Diagram:
        """True in the runs that come to this point. A long path may be shortened to a variable."""
        apply = self._network.apply
        known = len(self._branches) - 1
        while (reached := self._branches[known].reached) is None:
            known -= 1
        for level, branch in enumerate(self._branches[known + 1 :], known):
            if shorten and min(level, depth(reached)) > LONG_PATH:
                reached = self._branches[level].reached = self._network.variable(reached)
            taken = apply(operator.eq, branch.selector, branch.choice)
            reached = branch.reached = apply(operator.and_, reached, taken)
        # A run that overflowed has no true values, so no later observation may hide it.
        return apply(operator.gt, reached, self.overflow) if self.overflow != 0 else reached

    def where(self, condition: Diagram) -> Diagram:
        """True in the runs that come to this point and meet a condition."""
        if condition == 0:
            return 0
        return self._network.apply(operator.and_, self.reached(), condition)

    def observe(self, condition: Diagram) -> None:
        if condition == 1:
            return
        # Unshortened, each observation of an else-if chain would read all the tests before it.
        holds = self._network.apply(operator.le, self.reached(shorten=True), condition)
        tables, variables = self._network.tables, self._pin(holds)
        if not tables.is_narrow(holds, variables):
            self._wide = self._network.apply(operator.and_, self._wide, holds)
        elif holds != 1:
            self._factors.append(tables.indicator(holds, variables))

    def pass_limit(self) -> None:
        """Note that the runs which come to this point recurse too deeply."""
        self._pin(reached := self.reached())
        self.overflow = self._network.apply(operator.or_, self.overflow, reached)

    def factors(self) -> list[Dense]:
        if self._wide == 1:
            return self._factors
        holds = self._network.variable(self._wide)
        return [*self._factors, self._network.tables.indicator(holds, support(holds))]

    def _pin(self, diagram: Diagram) -> list[int]:
        variables = support(diagram)
        self._network.tables.pinned.update(variables)
        return variables
