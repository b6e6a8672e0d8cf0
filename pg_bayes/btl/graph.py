"""What every front end makes of a program: a Bayesian network with observations."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pg_bayes.engine.factors import Factor


class Constant(NamedTuple):
    """A value that is not random."""

    text: str


class Variable(NamedTuple):
    """A value that is one variable's state."""

    number: int
    labels: tuple[str, ...]  # the value's text in each state


class Pair(NamedTuple):
    """Spelled `(first, second)`."""

    first: "Value"
    second: "Value"


class Items(NamedTuple):
    """A list, spelled `[a, b]`: the first `length` items, where that is spelled as a number."""

    length: Constant | Variable
    items: tuple["Value", ...]


Value = Constant | Variable | Pair | Items


@dataclass
class Graph:
    """Variables are numbered with parents first, and their numbers are the factors' indices.

    `tables[v]` is P(v | parents), with `v` as its last index. It sums to one for every combination
    of the parents that can occur, so a variable that nothing asked or observed depends on can go.
    """

    tables: list[Factor] = field(default_factory=list)
    observations: list[Factor] = field(default_factory=list)  # likelihoods, which all count
    names: dict[str, Value] = field(default_factory=dict)  # what may be asked about, or given
    result: Value | None = None  # what is asked by default; a BIF network has none
    # Is "true" in the runs that passed the limit of recursion, if any can.
    overflow: Variable | None = None


@dataclass
class DynamicGraph:
    """A network that repeats: `initial` gives the state before the first step.

    The first variables of `step` are the previous state, one for each of `before`, and their tables
    are placeholders. `before` and `after` list the state's variables in `initial` and in `step`,
    which have the same states pairwise. `step.result` is the new state, as a value of `after`, and
    a reading gives any of `step.names`. A sparse table of `step` may leave out rows: for those
    parents, its variable is in state 0.
    """

    initial: Graph
    before: tuple[int, ...]
    step: Graph
    after: tuple[int, ...]
