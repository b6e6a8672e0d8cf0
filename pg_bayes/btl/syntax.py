"""The tree of a program as it was written: extended BTL, which includes Dice."""

from dataclasses import dataclass
from typing import NamedTuple

from pg_bayes.btl.types import Type

# A number, a pair of patterns, or None for `_`.
Pattern = int | tuple["Pattern", "Pattern"] | None


@dataclass(slots=True, eq=False, repr=False)
class Expression:
    at: int  # the token that an error points at


@dataclass(slots=True, eq=False, repr=False)
class Literal(Expression):
    value: int
    type: Type


@dataclass(slots=True, eq=False, repr=False)
class Name(Expression):
    text: str


@dataclass(slots=True, eq=False, repr=False)
class Discrete(Expression):
    """`discrete`, or `flip`. The probabilities sum to about one."""

    probabilities: list[float]
    type: Type


@dataclass(slots=True, eq=False, repr=False)
class Uniform(Expression):
    values: range
    type: Type


@dataclass(slots=True, eq=False, repr=False)
class Binomial(Expression):
    trials: int
    probability: float
    type: Type


@dataclass(slots=True, eq=False, repr=False)
class Unary(Expression):
    operator: str  # !, fst, snd, head, tail or length
    operand: Expression


@dataclass(slots=True, eq=False, repr=False)
class Binary(Expression):
    operator: str  # an infix operator, a comma for a pair, or nth_bit
    left: Expression
    right: Expression


@dataclass(slots=True, eq=False, repr=False)
class ListOf(Expression):
    items: list[Expression]
    declared: Type | None


@dataclass(slots=True, eq=False, repr=False)
class If(Expression):
    guard: Expression
    then: Expression
    otherwise: Expression


class Arm(NamedTuple):
    at: int
    pattern: Pattern
    body: Expression


@dataclass(slots=True, eq=False, repr=False)
class Match(Expression):
    subject: Expression
    arms: list[Arm]


class Binding(NamedTuple):
    name: str
    value: Expression


@dataclass(slots=True, eq=False, repr=False)
class Let(Expression):
    """A run of `let`s, each in the scope of those before it."""

    bindings: list[Binding]
    body: Expression


@dataclass(slots=True, eq=False, repr=False)
class Observe(Expression):
    subject: Expression
    allowed: list[Pattern] | range | None  # None where the subject must be true


@dataclass(slots=True, eq=False, repr=False)
class Call(Expression):
    function: str
    arguments: list[Expression]
    times: int | None = None  # for `iterate`


@dataclass(slots=True, eq=False, repr=False)
class Query(Expression):
    asked: Expression  # a name, or nested pairs of names
    observed: list[Name]


class Function(NamedTuple):
    at: int
    parameters: dict[str, Type | None]
    result: Type | None
    body: Let


class Module(NamedTuple):
    functions: dict[str, Function]
    main: Let | None  # a dynamic network has none
