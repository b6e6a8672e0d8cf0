"""The meaning of a program, by following every run of its syntax tree. It uses no compiler pass."""

import operator
from collections import Counter
from dataclasses import dataclass
from math import comb

from pg_bayes.btl import syntax
from pg_bayes.btl.lexer import Source
from pg_bayes.btl.parser import parse

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}
OPERATORS |= {"%": operator.mod, "<<": operator.lshift, ">>": operator.rshift}
TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
TESTS |= {"&&": operator.and_, "||": operator.or_, "^": operator.xor, "<=>": operator.eq}
TESTS |= {"~>": lambda a, b: not a or b}


@dataclass(frozen=True)
class Scalar:
    value: int
    kind: str = "bool"
    width: int = 0

    def __str__(self):
        return str(bool(self.value)).lower() if self.kind == "bool" else str(self.value)


@dataclass(frozen=True)
class Compound:
    brackets: str
    parts: tuple

    def __str__(self):
        return self.brackets[0] + ", ".join(map(str, self.parts)) + self.brackets[1]


class Enumerator:
    """`overflow` is the weight of the runs that passed the recursion limit."""

    def __init__(self, text, limit):
        self.module = parse(Source(text, "test"))
        self.limit = limit
        self.overflow = 0.0

    def weights(self):
        """Each result's text, with the weight of the runs that give it and meet the evidence."""
        return {str(value): weight for value, weight in self.runs(self.module.main, {}, 1.0, ())}

    def runs(self, node, scope, weight, stack):
        totals = Counter()
        for value, own in self._runs(node, scope, weight, stack):
            totals[value] += own
        return [(value, own) for value, own in totals.items() if own]

    def _each(self, nodes, scope, weight, stack):
        partial = [((), weight)]
        for node in nodes:
            partial = [
                ((*values, value), own)
                for values, before in partial
                for value, own in self.runs(node, scope, before, stack)
            ]
        return partial

    def _runs(self, node, scope, weight, stack):
        def number(value):
            return Scalar(value, node.type.kind, node.type.width)

        def each(*nodes):
            return self._each(nodes, scope, weight, stack)

        match node:
            case syntax.Literal():
                yield number(node.value), weight
            case syntax.Name():
                yield scope[node.text], weight
            case syntax.Discrete(probabilities=chances):
                yield from ((number(n), weight * p / sum(chances)) for n, p in enumerate(chances))
            case syntax.Uniform():
                yield from ((number(n), weight / len(node.values)) for n in node.values)
            case syntax.Binomial(trials=n, probability=p):
                for k in range(n + 1):
                    yield number(k), weight * comb(n, k) * p**k * (1 - p) ** (n - k)
            case syntax.Unary():
                for (value,), own in each(node.operand):
                    if (result := self._unary(node.operator, value)) is not None:
                        yield result, own
            case syntax.Binary():
                for (left, right), own in each(node.left, node.right):
                    yield self._binary(node.operator, left, right), own
            case syntax.ListOf():
                yield from ((Compound("[]", items), own) for items, own in each(*node.items))
            case syntax.If():
                for (guard,), own in each(node.guard):
                    branch = node.then if guard.value else node.otherwise
                    yield from self.runs(branch, scope, own, stack)
            case syntax.Match():
                for (value,), own in each(node.subject):
                    body = next(arm.body for arm in node.arms if matches(arm.pattern, value))
                    yield from self.runs(body, scope, own, stack)
            case syntax.Let(bindings=[]):
                yield from self.runs(node.body, scope, weight, stack)
            case syntax.Let(bindings=[(name, bound), *others]):
                rest = syntax.Let(node.at, others, node.body)
                for (value,), own in each(bound):
                    yield from self.runs(rest, scope | {name: value}, own, stack)
            case syntax.Observe():
                allowed = [1] if node.allowed is None else node.allowed
                for (value,), own in each(node.subject):
                    if any(matches(pattern, value) for pattern in allowed):
                        yield Scalar(1), own
            case syntax.Call():
                partial = each(*node.arguments)
                for _ in range(1 if node.times is None else node.times):
                    partial = [
                        ((value,), own)
                        for arguments, before in partial
                        for value, own in self._call(node.function, arguments, before, stack)
                    ]
                yield from ((value, own) for (value,), own in partial)
            case syntax.Query():
                yield from self.runs(node.asked, scope, weight, stack)

    def _call(self, name, arguments, weight, stack):
        if stack.count(name) > self.limit:
            self.overflow += weight
            return []
        function = self.module.functions[name]
        scope = dict(zip(function.parameters, arguments, strict=True))
        return self.runs(function.body, scope, weight, (*stack, name))

    def _unary(self, name, value):
        if name == "!":
            return Scalar(1 - value.value)
        if name == "length":
            return Scalar(len(value.parts), "int", self.limit.bit_length())
        if not value.parts:
            return None
        return Compound("[]", value.parts[1:]) if name == "tail" else value.parts[name == "snd"]

    def _binary(self, name, left, right):
        if name == ",":
            return Compound("()", (left, right))
        if name == "::":
            return Compound("[]", (left, *right.parts)[: self.limit])
        if name in ("==", "!="):
            return Scalar(int((str(left) == str(right)) == (name == "==")))
        if name in TESTS:
            return Scalar(int(TESTS[name](left.value, right.value)))
        if name == "nth_bit":
            return Scalar(int(f"{left.value:0{left.width}b}"[right.value]))
        width, result = left.width or right.width, OPERATORS[name](left.value, right.value)
        return Scalar(result % 2**width if width else result, "int", width)


def matches(pattern, value):
    if isinstance(pattern, tuple):
        return all(map(matches, pattern, value.parts))
    return pattern is None or pattern == value.value
