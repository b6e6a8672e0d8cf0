"""The few forms that desugaring leaves, beside literals, names, `let` and calls."""

from collections.abc import Sequence
from dataclasses import dataclass

from pg_bayes.btl.diagrams import Operation
from pg_bayes.btl.patterns import Patterns
from pg_bayes.btl.syntax import Expression
from pg_bayes.btl.types import Type


@dataclass(slots=True, eq=False, repr=False)
class Draw(Expression):
    """A fresh random choice among the values that are possible."""

    values: Sequence[int]
    probabilities: Sequence[float]


@dataclass(slots=True, eq=False, repr=False)
class Apply(Expression):
    """A function of two numbers. Both are always evaluated."""

    operation: Operation
    left: Expression
    right: Expression


@dataclass(slots=True, eq=False, repr=False)
class Primitive(Expression):
    """An operation on pairs or lists, an observation, or a check of a divisor."""

    name: str
    operands: list[Expression]


@dataclass(slots=True, eq=False, repr=False)
class Choose(Expression):
    """The branch whose pattern the subject matches. With no patterns, it is the branch's number."""

    subject: Expression
    patterns: Patterns | None
    branches: list[Expression]


@dataclass(slots=True, eq=False, repr=False)
class Cast(Expression):
    """A value whose bare numbers must fit a type."""

    operand: Expression
    type: Type
