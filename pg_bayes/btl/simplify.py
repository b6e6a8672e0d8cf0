"""Simplification: partial evaluation, which unrolls calls and folds all that is not random."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pg_bayes.btl import core, diagrams, syntax, values
from pg_bayes.btl.diagrams import Diagram
from pg_bayes.btl.hoist import Evidence
from pg_bayes.btl.lexer import LIMIT_PASSED, OUT_OF_RANGE, Source, SourceError
from pg_bayes.btl.limits import MAX_CALLS, LimitPassed
from pg_bayes.btl.network import Network
from pg_bayes.btl.patterns import NO_MATCH, Patterns
from pg_bayes.btl.syntax import Expression, Let
from pg_bayes.btl.types import BOOL, Type
from pg_bayes.btl.values import Both, Row, Symbolic, scalar


class Context(NamedTuple):
    """What stays the same throughout a program."""

    source: Source
    functions: Mapping[str, syntax.Function]  # desugared
    recursion_limit: int
    list_length: int


class NoValue(Exception):
    """Every run that comes to this point is discarded, or has passed the limit of recursion."""

    def __init__(self, at: int) -> None:
        self.at = at


class Evaluator:
    def __init__(self, context: Context) -> None:
        self.network = Network()
        self.evidence = Evidence(self.network)
        self._context = context
        self._scope: dict[str, Symbolic] = {}
        self._depths = dict.fromkeys(context.functions, 0)
        self._calls = 0

    def run(self, block: Let, scope: dict[str, Symbolic]) -> tuple[Symbolic, dict[str, Symbolic]]:
        """The value of a top-level block, and those of its bindings."""
        self._scope, names = scope, {}
        for name, expression in block.bindings:
            value = self._settled(expression)
            if isinstance(value, diagrams.Node) and not _only_selects(expression):
                value = self.network.name(value)
            scope[name] = names[name] = value
        return self._settled(block.body), names

    def evaluate(self, node: Expression) -> Symbolic:
        try:
            return _RULES[type(node)](self, node)
        except LimitPassed as passed:
            raise self._error(node.at, passed.args[0], passed.args[1], LIMIT_PASSED) from None

    def fit(self, at: int, value: Symbolic, wanted: Type) -> Symbolic:
        """A value whose bare numbers must be within a type."""
        replacements = {}
        for part, own in values.typed_parts(value, wanted):
            if width := 1 if own is BOOL else own.width:
                outside = self.network.apply(_exceeds, part, width)
                if (case := self.evidence.where(outside)) != 0:
                    message = f"this can be {diagrams.example(case, [part])[0]}, which is no {own}"
                    hint = "A bool is 0 or 1, and int(w) holds 0 to 2^w - 1."
                    raise self._error(at, message, hint, OUT_OF_RANGE)
                if outside != 0:  # in runs that never come here, which later steps need not expect
                    replacements[part] = self.network.apply(operator.mod, part, 1 << width)
        return values.replace(value, replacements)

    def _settled(self, node: Expression) -> Symbolic:
        since = len(self.network.tables.factors)
        return self._settle(self.evaluate(node), since)

    def _settle(self, value: Symbolic, since: int) -> Symbolic:
        if since == len(self.network.tables.factors):
            return value
        replacements = self.network.settle(values.parts(value), since)
        return values.replace(value, replacements) if replacements else value

    def _literal(self, node: syntax.Literal) -> Symbolic:
        return node.value

    def _name(self, node: syntax.Name) -> Symbolic:
        return self._scope[node.text]

    def _draw(self, node: core.Draw) -> Symbolic:
        if len(node.values) == 1:
            return node.values[0]
        return self.network.tables.draw(node.values, node.probabilities)

    def _apply(self, node: core.Apply) -> Symbolic:
        left = scalar(self.evaluate(node.left))
        return self.network.apply(node.operation, left, scalar(self.evaluate(node.right)))

    def _cast(self, node: core.Cast) -> Symbolic:
        return self.fit(node.at, self.evaluate(node.operand), node.type)

    def _let(self, node: Let) -> Symbolic:
        scope = self._scope
        outer = {name: scope[name] for name, _ in node.bindings if name in scope}
        try:
            for name, expression in node.bindings:
                scope[name] = self._settled(expression)
            return self.evaluate(node.body)
        finally:
            scope |= outer

    def _choose(self, node: core.Choose) -> Symbolic:
        subject = self._settled(node.subject)
        if node.patterns:
            selector = self._select(node.at, subject, node.patterns)
        else:
            selector = scalar(subject)
        if isinstance(selector, int):
            if selector == NO_MATCH:
                raise NoValue(node.at)
            return self.evaluate(node.branches[selector])
        results: dict[int, Symbolic | None] = dict.fromkeys(diagrams.leaves(selector))
        # In the order of the source, where `then` comes before `else`.
        for choice in sorted(results.keys() - {NO_MATCH}, reverse=not node.patterns):
            self.evidence.enter(selector, choice)
            try:
                results[choice] = self.evaluate(node.branches[choice])
            except NoValue:
                continue
            finally:
                self.evidence.leave()
        if all(result is None for result in results.values()):
            raise NoValue(node.at)
        return values.merge(self.network, selector, results)

    def _select(self, at: int, subject: Symbolic, patterns: Patterns) -> Diagram:
        """The number of the first pattern that matches."""
        state: Diagram = 0
        tested = []
        for place in patterns.places:
            part = subject
            for side in place:
                assert isinstance(part, Both)
                part = part.second if side else part.first
            tested.append(scalar(part))
            state = self.network.apply(patterns.advance, state, tested[-1])
        selector = self.network.apply(patterns.first, state)
        case = self.evidence.where(self.network.apply(operator.eq, selector, NO_MATCH))
        if case != 0:
            missing = ", ".join(map(str, diagrams.example(case, tested)))
            message = f"no arm matches {f'({missing})' if len(tested) > 1 else missing}"
            raise self._error(at, message, "Add one, or end with _ -> ...", "20000")
        return selector

    def _call(self, node: syntax.Call) -> Symbolic:
        arguments = [self._settled(argument) for argument in node.arguments]
        if node.times is None:
            return self._invoke(node, arguments)
        for _ in range(node.times):
            arguments = [self._invoke(node, arguments)]
        return arguments[0]

    def _invoke(self, node: syntax.Call, arguments: list[Symbolic]) -> Symbolic:
        name = node.function
        if self._depths[name] and self.evidence.reached() == 0:
            raise NoValue(node.at)
        if self._depths[name] > self._context.recursion_limit:
            self.evidence.pass_limit()
            raise NoValue(node.at)
        self._calls += 1
        if self._calls > MAX_CALLS:
            message = f"this unrolls to over {MAX_CALLS:,} calls, which is the limit"
            raise LimitPassed(message, "Lower --recursion-limit.")
        function = self._context.functions[name]
        outer, self._scope = self._scope, dict(zip(function.parameters, arguments, strict=True))
        self._depths[name] += 1
        try:
            return self._settled(function.body)
        finally:
            self._depths[name] -= 1
            self._scope = outer

    def _primitive(self, node: core.Primitive) -> Symbolic:
        name = node.name
        if name == "observe":
            self.evidence.observe(scalar(self._settled(node.operands[0])))
            return 1
        operands = [self.evaluate(operand) for operand in node.operands]
        if name == "list":
            return Row(len(operands), tuple(operands))
        if name == ",":
            return Both(operands[0], operands[1])
        if name == "==":
            return values.equal(self.network, operands[0], operands[1])
        last = operands[-1]
        if isinstance(last, Both):
            return last.first if name == "fst" else last.second
        if isinstance(last, Row):
            return self._list_operation(node, operands[0], last)
        assert name == "divisor"
        if self.evidence.where(self.network.apply(operator.eq, last, 0)) != 0:
            raise self._error(
                node.at, "this can divide by zero", "Test the divisor first.", "22012"
            )
        return last

    def _list_operation(self, node: core.Primitive, item: Symbolic, row: Row) -> Symbolic:
        apply, longest = self.network.apply, self._context.list_length
        if node.name == "length":
            return row.length
        if node.name == "::":
            length = apply(min, apply(operator.add, row.length, 1), longest)
            return Row(length, (item, *row.items)[:longest])
        self.evidence.observe(apply(operator.gt, row.length, 0))
        if not row.items:
            raise NoValue(node.at)
        if node.name == "head":
            return row.items[0]
        return Row(apply(max, apply(operator.sub, row.length, 1), 0), row.items[1:])

    def _error(self, at: int, message: str, hint: str, sqlstate: str) -> SourceError:
        return self._context.source.error(at, message, hint, sqlstate)


def _exceeds(value: int, width: int) -> int:
    return value >> width != 0


def _only_selects(node: Expression) -> bool:
    """Whether an expression is part of an earlier value, and computes nothing."""
    while isinstance(node, core.Primitive) and node.name in ("fst", "snd", "head"):
        node = node.operands[0]
    return isinstance(node, syntax.Name)


_RULES: dict[type, Callable[[Evaluator, Any], Symbolic]] = {
    syntax.Literal: Evaluator._literal,
    syntax.Name: Evaluator._name,
    syntax.Call: Evaluator._call,
    Let: Evaluator._let,
    core.Draw: Evaluator._draw,
    core.Apply: Evaluator._apply,
    core.Cast: Evaluator._cast,
    core.Choose: Evaluator._choose,
    core.Primitive: Evaluator._primitive,
}
