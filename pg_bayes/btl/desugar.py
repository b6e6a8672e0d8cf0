"""Desugaring: from extended BTL and Dice to the forms of `core`."""

import operator
from collections.abc import Iterator
from functools import cache
from math import exp, fsum, lgamma, log, log1p

from pg_bayes.btl import syntax
from pg_bayes.btl.check import Facts
from pg_bayes.btl.core import Apply, Cast, Choose, Draw, Primitive
from pg_bayes.btl.diagrams import Operation
from pg_bayes.btl.limits import MAX_WIDTH, LimitPassed
from pg_bayes.btl.patterns import Patterns
from pg_bayes.btl.syntax import Arm, Binary, Binding, Expression, If, Let, Literal, Name
from pg_bayes.btl.types import BOOL, INT

# With true as 1, `a ~> b` is `a <= b`.
_TESTS: dict[str, Operation] = {"&&": operator.and_, "||": operator.or_, "^": operator.ne}
_TESTS |= {"<=>": operator.eq, "~>": operator.le}
_TESTS |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ARITHMETIC: dict[str, Operation] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    # A divisor is zero only in runs that never come here.
    "/": lambda left, right: left // (right or 1),
    "%": lambda left, right: left % (right or 1),
    "<<": lambda left, right: left << min(right, MAX_WIDTH),
    ">>": operator.rshift,
}


def desugar(block: Let, facts: Facts) -> Let:
    return _Desugarer(facts).let(block)


class _Desugarer:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def let(self, node: Let) -> Let:
        bindings = [Binding(name, self.rewrite(value)) for name, value in node.bindings]
        return Let(node.at, bindings, self.rewrite(node.body))

    def rewrite(self, node: Expression) -> Expression:
        result = self._form(node)
        wanted = self._facts.casts.get(node)
        return Cast(node.at, result, wanted) if wanted else result

    def _form(self, node: Expression) -> Expression:
        at = node.at
        match node:
            case syntax.Discrete():
                return _draw(at, node.probabilities)
            case Name() | Literal():
                return node
            case Binary():
                return self._binary(node)
            case If():
                return self._if(node)
            case syntax.Unary(operator="!"):
                return _negation(self.rewrite(node.operand))
            case syntax.Unary():
                return Primitive(at, node.operator, [self.rewrite(node.operand)])
            case Let():
                return self.let(node)
            case syntax.Match():
                return self._match(at, node.subject, node.arms)
            case syntax.Observe():
                return Primitive(at, "observe", [self._condition(node)])
            case syntax.Uniform():
                return Draw(at, node.values, [1 / len(node.values)] * len(node.values))
            case syntax.Binomial():
                return _draw(at, _binomial(node.trials, node.probability))
            case syntax.ListOf():
                return Primitive(at, "list", [self.rewrite(item) for item in node.items])
            case syntax.Call():
                arguments = [self.rewrite(argument) for argument in node.arguments]
                return syntax.Call(at, node.function, arguments, node.times)
        assert isinstance(node, syntax.Query)
        return self.rewrite(node.asked)

    def _binary(self, node: Binary) -> Expression:
        at, name = node.at, node.operator
        left, right = self.rewrite(node.left), self.rewrite(node.right)
        if name in _TESTS:
            return Apply(at, _TESTS[name], left, right)
        if name == "!=":
            return _negation(Primitive(at, "==", [left, right]))
        if name in ("==", ",", "::"):
            return Primitive(at, name, [left, right])
        if name in ("/", "%"):
            right = Primitive(at, "divisor", [right])
        return Apply(at, _arithmetic(name, self._facts.widths[node]), left, right)

    def _if(self, node: If) -> Expression:
        """A chain of tests of one name is a `match`, whose last arm takes every other value."""
        subject, arms = None, []
        rest: Expression = node
        while isinstance(rest, If) and (test := _test(rest.guard)):
            if subject and (subject.text != test[0].text or rest in self._facts.casts):
                break
            subject = test[0]
            arms.append(Arm(rest.at, test[1], rest.then))
            rest = rest.otherwise
        if subject:
            return self._match(node.at, subject, [*arms, Arm(rest.at, None, rest)])
        branches = [self.rewrite(node.otherwise), self.rewrite(node.then)]
        return Choose(node.at, self.rewrite(node.guard), None, branches)

    def _match(self, at: int, subject: Expression, arms: list[Arm]) -> Expression:
        branches: list[Expression] = []
        for arm in arms:
            body = self.rewrite(arm.body)
            # Within an arm the subject is known, so what is computed from it is constant.
            known = [] if isinstance(body, Draw | Literal) else [*_known(subject, arm.pattern)]
            branches.append(Let(arm.at, known, body) if known else body)
        return Choose(at, self.rewrite(subject), Patterns([arm.pattern for arm in arms]), branches)

    def _condition(self, node: syntax.Observe) -> Expression:
        at, subject, allowed = node.at, self.rewrite(node.subject), node.allowed
        true, false = Literal(at, 1, BOOL), Literal(at, 0, BOOL)
        if allowed is None:
            return subject
        if isinstance(allowed, range):
            return Apply(at, lambda value, _: int(value) in allowed, subject, true)
        return Choose(at, subject, Patterns([*allowed, None]), [*[true] * len(allowed), false])


def _test(guard: Expression) -> tuple[Name, int] | None:
    match guard:
        case Binary(operator="==", left=Name() as name, right=Literal(value=value)):
            return name, value
        case Binary(operator="==", left=Literal(value=value), right=Name() as name):
            return name, value
    return None


def _known(subject: Expression, pattern: syntax.Pattern) -> Iterator[Binding]:
    if isinstance(subject, Name) and isinstance(pattern, int):
        yield Binding(subject.text, Literal(subject.at, pattern, INT))
    elif isinstance(subject, Binary) and isinstance(pattern, tuple):
        yield from _known(subject.left, pattern[0])
        yield from _known(subject.right, pattern[1])


def _negation(operand: Expression) -> Expression:
    return Apply(operand.at, operator.eq, operand, Literal(operand.at, 0, BOOL))


def _draw(at: int, weights: list[float]) -> Draw:
    values, total = [value for value, weight in enumerate(weights) if weight], fsum(weights)
    return Draw(at, values, [weights[value] / total for value in values])


def _binomial(trials: int, chance: float) -> list[float]:
    counts = range(trials + 1)
    if chance in (0, 1):
        return [float(count == trials * chance) for count in counts]
    ways = [lgamma(trials + 1) - lgamma(k + 1) - lgamma(trials - k + 1) for k in counts]
    return [exp(ways[k] + k * log(chance) + (trials - k) * log1p(-chance)) for k in counts]


@cache
def _arithmetic(name: str, width: int) -> Operation:
    if name == "nth_bit":
        return lambda value, bit: value >> (width - 1 - bit) & 1
    operation, mask = _ARITHMETIC[name], (1 << width) - 1
    if width:
        return lambda left, right: operation(left, right) & mask

    def unsized(left: int, right: int) -> int:
        result = operation(left, right)
        if result.bit_length() > MAX_WIDTH:
            raise LimitPassed(f"this can pass {MAX_WIDTH} bits", "Use sized integers, which wrap.")
        return result

    return unsized
