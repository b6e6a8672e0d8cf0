"""Check a program's names and types, and record what the later passes need to know."""

from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple

from pg_bayes.btl import limits, syntax, types
from pg_bayes.btl.lexer import LIMIT_PASSED, TYPE_ERROR, UNDEFINED, Source, SourceError
from pg_bayes.btl.syntax import Expression, Literal
from pg_bayes.btl.types import ANY, BOOL, INT, Type

LOGICAL = ("&&", "||", "~>", "^", "<=>")
ORDERINGS = ("<", "<=", ">", ">=")


@dataclass(slots=True, eq=False, repr=False)
class Usage:
    """A binding, a parameter or a function's body: its type, and what it depends on."""

    type: Type = ANY
    uses: set["Usage"] = field(default_factory=set)
    observes: bool = False  # or otherwise may discard a run


@dataclass(eq=False, repr=False)
class Facts:
    usages: dict[Expression, Usage] = field(default_factory=dict)  # of each bound expression
    widths: dict[Expression, int] = field(default_factory=dict)  # of each arithmetic operation
    casts: dict[Expression, Type] = field(default_factory=dict)  # where bare numbers must fit
    claims: list[tuple[syntax.Name, Usage]] = field(default_factory=list)  # observed, says a query

    def bound(self, block: syntax.Let) -> dict[str, Type]:
        """The type of each name's last binding in a block."""
        return {name: self.usages[value].type for name, value in block.bindings}


class _Signature(NamedTuple):
    parameters: list[Type]
    body: Usage
    calls: int  # that one call unrolls to, apart from recursion


def check(module: syntax.Module, source: Source, list_length: int) -> Facts:
    checker = _Checker(source, list_length)
    for name, function in module.functions.items():
        checker.function(name, function, dynamic=module.main is None)
    if module.main:
        checker.block(module.main, {}, Usage())
    return checker.facts


class _Checker:
    def __init__(self, source: Source, list_length: int) -> None:
        self.facts = Facts()
        self._source = source
        self._list_length = list_length
        self._functions: dict[str, _Signature] = {}
        self._scope: dict[str, Usage | None] = {}
        self._current = Usage()
        self._defining = ""
        self._calls = 0

    def function(self, name: str, function: syntax.Function, dynamic: bool) -> None:
        declared, result = dict(function.parameters), function.result
        if dynamic and name in ("initial", "step"):
            count = int(name == "step")
            if len(declared) != count or (count and "initial" not in self._functions):
                hint = "Write fun initial() { ... } and then fun step(state) { ... }."
                raise self._source.error(function.at, f"{name} is not as a network needs it", hint)
        if dynamic and name == "step":
            initial = self._functions["initial"].body.type
            declared = {parameter: own or initial for parameter, own in declared.items()}
            result = next(iter(declared.values()))
            if result and not types.converts(initial, result):
                raise self._mismatch(function.at, f"the state to be {initial}", result)
        parameters = {parameter: own for parameter, own in declared.items() if own}
        if len(parameters) < len(declared):
            message = f"a parameter of {name} has no type"
            raise self._source.error(function.at, message, f"Write fun {name}(x: bool).")
        body = Usage(result or ANY)
        self._defining = name
        self._functions[name] = _Signature([*parameters.values()], body, 0)
        self.block(function.body, parameters, body)
        self._functions[name] = _Signature([*parameters.values()], body, self._calls)
        self._defining = ""

    def block(self, block: syntax.Let, parameters: dict[str, Type], usage: Usage) -> None:
        self._scope = {name: Usage(own) for name, own in parameters.items()}
        self._current, self._calls = Usage(), 0
        self._bind(block.bindings)
        usage.observes |= self._current.observes
        self.facts.usages[block.body] = self._current = usage
        found = self.type_of(block.body)
        if usage.type is ANY:
            usage.type = found
        else:
            self._convert(block.body, found, usage.type)

    def type_of(self, node: Expression) -> Type:
        return _RULES[type(node)](self, node)

    def _leaf(self, node: Literal) -> Type:
        return node.type

    def _name(self, node: syntax.Name) -> Type:
        usage = self._scope.get(node.text) or self._lookup(node)
        self._current.uses.add(usage)
        return usage.type

    def _unary(self, node: syntax.Unary) -> Type:
        found = self.type_of(node.operand)
        if node.operator == "!":
            return self._convert(node.operand, found, BOOL)
        if node.operator in ("fst", "snd"):
            if found.kind != "pair":
                raise self._mismatch(node.at, f"a pair after {node.operator}", found)
            return found.parts[node.operator == "snd"]
        if found.kind != "list" or (found.parts[0] is ANY and node.operator == "head"):
            hint = (
                f"{node.operator} takes all that is to its right: write ({node.operator} l) == x."
            )
            raise self._mismatch(node.at, f"a list after {node.operator}", found, hint)
        if node.operator == "length":
            return types.holding(self._list_length)
        self._current.observes = True
        return found if node.operator == "tail" else found.parts[0]

    def _binary(self, node: syntax.Binary) -> Type:
        operator, left, right = node.operator, self.type_of(node.left), self.type_of(node.right)
        if operator in ("==", "!="):
            if left is not right:
                self._common(node.at, left, right)
            return BOOL
        if operator == ",":
            return self._bounded(node, types.pair_of(left, right))
        if operator in LOGICAL:
            self._convert(node.left, left, BOOL)
            return self._convert(node.right, right, BOOL)
        if operator == "::":
            if right.kind != "list":
                raise self._mismatch(node.at, "a list after ::", right)
            whole = self._bounded(node, self._common(node.at, right, types.list_of(left)))
            self._convert(node.left, left, whole.parts[0])
            return self._convert(node.right, right, whole)
        for found in (left, right):
            if found.kind != "int":
                raise self._mismatch(node.at, f"integers for {operator}", found)
        if operator in ORDERINGS:
            self._common(node.at, left, right)
            return BOOL
        if operator not in ("<<", ">>", "nth_bit"):
            left = self._meet([node.left, node.right], [left, right])
        elif not isinstance(node.right, Literal) or node.right.value < 0:
            message = f"{operator} needs a literal number of bits"
            raise self._source.error(node.right.at, message, "Write a number, such as 2.")
        elif operator == "nth_bit" and node.right.value >= left.width:
            wanted = f"a sized integer that has a bit {node.right.value}"
            raise self._mismatch(node.at, wanted, left, "Bit 0 is the most significant.")
        self.facts.widths[node] = left.width
        return BOOL if operator == "nth_bit" else left

    def _list(self, node: syntax.ListOf) -> Type:
        if len(node.items) > self._list_length:
            message = f"this list has {len(node.items)} items, and the limit is {self._list_length}"
            raise self._source.error(node.at, message, "Raise --max-list-length.", LIMIT_PASSED)
        found = [self.type_of(item) for item in node.items]
        if node.declared is None:
            return self._bounded(node, types.list_of(self._meet(node.items, found)))
        if node.declared.kind != "list":
            raise self._mismatch(node.at, "a list's type", node.declared, "Write [] : list(bool).")
        for item, own in zip(node.items, found, strict=True):
            self._convert(item, own, node.declared.parts[0])
        return self._bounded(node, node.declared)

    def _if(self, node: syntax.If) -> Type:
        if (guard := self.type_of(node.guard)) is not BOOL:
            self._convert(node.guard, guard, BOOL)
        then, otherwise = self.type_of(node.then), self.type_of(node.otherwise)
        if then is otherwise:
            return then
        return self._meet([node.then, node.otherwise], [then, otherwise])

    def _match(self, node: syntax.Match) -> Type:
        subject = self.type_of(node.subject)
        for arm in node.arms:
            self._pattern(arm.at, arm.pattern, subject)
        bodies = [arm.body for arm in node.arms]
        return self._meet(bodies, [self.type_of(body) for body in bodies])

    def _let(self, node: syntax.Let) -> Type:
        outer = {name: self._scope.get(name) for name, _ in node.bindings}
        self._bind(node.bindings)
        found = self.type_of(node.body)
        self._scope |= outer
        return found

    def _observe(self, node: syntax.Observe) -> Type:
        subject = self.type_of(node.subject)
        if node.allowed is None:
            self._convert(node.subject, subject, BOOL)
        else:
            for pattern in [0] if isinstance(node.allowed, range) else node.allowed:
                self._pattern(node.at, pattern, subject)
        self._current.observes = True
        return BOOL

    def _call(self, node: syntax.Call) -> Type:
        name = node.function
        if name not in self._functions:
            raise self._undefined(node.at, "function", name, [*self._functions])
        parameters, body, calls = self._functions[name]
        if body.type is ANY:
            message = f"{name} calls itself, so it must declare its result's type"
            raise self._source.error(node.at, message, f"Write fun {name}(...): bool.", TYPE_ERROR)
        if len(node.arguments) != len(parameters):
            message = f"{name} is given {len(node.arguments)} arguments for {len(parameters)}"
            hint = f"It takes ({', '.join(map(str, parameters))})."
            raise self._source.error(node.at, message, hint, TYPE_ERROR)
        for argument, wanted in zip(node.arguments, parameters, strict=True):
            self._convert(argument, self.type_of(argument), wanted)
        self._current.observes |= body.observes or name == self._defining
        self._calls += (calls + 1) * (1 if node.times is None else node.times)
        if self._calls > limits.MAX_CALLS:
            message = (
                f"this unrolls to {self._calls:,} calls, and the limit is {limits.MAX_CALLS:,}"
            )
            hint = "For a long sequence, write a dynamic network."
            raise self._source.error(node.at, message, hint, LIMIT_PASSED)
        if node.times is not None and body.type != parameters[0]:
            raise self._mismatch(node.at, f"{name} to return {parameters[0]}", body.type)
        return body.type

    def _query(self, node: syntax.Query) -> Type:
        self.facts.claims += [(name, self._lookup(name)) for name in node.observed]
        return self.type_of(node.asked)

    def _bind(self, bindings: list[syntax.Binding]) -> None:
        outer = self._current
        for name, value in bindings:
            self.facts.usages[value] = self._current = usage = Usage()
            usage.type = self.type_of(value)
            self._scope[name] = usage
            outer.uses.add(usage)
            outer.observes |= usage.observes
        self._current = outer

    def _lookup(self, node: syntax.Name) -> Usage:
        if usage := self._scope.get(node.text):
            return usage
        known = [name for name, usage in self._scope.items() if usage]
        raise self._undefined(node.at, "variable", node.text, known)

    def _pattern(self, at: int, pattern: syntax.Pattern, subject: Type) -> None:
        if isinstance(pattern, tuple) and subject.kind == "pair":
            self._pattern(at, pattern[0], subject.parts[0])
            self._pattern(at, pattern[1], subject.parts[1])
        elif isinstance(pattern, tuple) or (pattern is not None and subject.parts):
            found = "a pair" if isinstance(pattern, tuple) else "a number"
            raise self._mismatch(at, f"a value of {subject}", found)

    def _meet(self, nodes: list[Expression], found: list[Type]) -> Type:
        whole = ANY
        for node, own in zip(nodes, found, strict=True):
            whole = self._common(node.at, whole, own)
        for node, own in zip(nodes, found, strict=True):
            self._convert(node, own, whole)
        return whole

    def _common(self, at: int, left: Type, right: Type) -> Type:
        if whole := types.common(left, right):
            return whole
        raise self._mismatch(at, str(left), right)

    def _convert(self, node: Expression, found: Type, wanted: Type) -> Type:
        if found != wanted:
            if not types.converts(found, wanted):
                raise self._mismatch(node.at, str(wanted), found)
            if wanted is not INT:
                self.facts.casts[node] = wanted
        return wanted

    def _bounded(self, node: Expression, found: Type) -> Type:
        parts = found.scalars * max(self._list_length, 1) ** found.lists
        if found.depth > limits.MAX_VALUE_DEPTH or parts > limits.MAX_VALUE_PARTS:
            hint = (
                f"A value may have {limits.MAX_VALUE_PARTS:,} parts,"
                f" nested {limits.MAX_VALUE_DEPTH} deep."
            )
            raise self._source.error(node.at, "this value is too large", hint, LIMIT_PASSED)
        return found

    def _mismatch(self, at: int, wanted: str, found: Type | str, hint: str = "") -> SourceError:
        hint = hint or "Only a bare number converts to another type."
        message = f"expected {wanted[:200]}, but found {str(found)[:200]}"
        return self._source.error(at, message, hint, TYPE_ERROR)

    def _undefined(self, at: int, kind: str, name: str, known: list[str]) -> SourceError:
        close = get_close_matches(name, known, 1)
        hint = f"Did you mean {close[0]}?" if close else f"Define a {kind} before it is used."
        return self._source.error(at, f"there is no {kind} {name}", hint, UNDEFINED)


_RULES: dict[type, Callable[[_Checker, Any], Type]] = {
    **dict.fromkeys((Literal, syntax.Discrete, syntax.Uniform, syntax.Binomial), _Checker._leaf),
    syntax.Name: _Checker._name,
    syntax.Unary: _Checker._unary,
    syntax.Binary: _Checker._binary,
    syntax.ListOf: _Checker._list,
    syntax.If: _Checker._if,
    syntax.Match: _Checker._match,
    syntax.Let: _Checker._let,
    syntax.Observe: _Checker._observe,
    syntax.Call: _Checker._call,
    syntax.Query: _Checker._query,
}
