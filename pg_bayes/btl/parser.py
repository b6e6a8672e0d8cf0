"""From tokens to a syntax tree, by precedence climbing."""

from pg_bayes.btl import syntax
from pg_bayes.btl.cursor import RESERVED, Cursor, is_number, nested
from pg_bayes.btl.lexer import LIMIT_PASSED, OUT_OF_RANGE, Source
from pg_bayes.btl.syntax import Binary, Expression, If, Let, Name, Unary
from pg_bayes.btl.types import Type

# Dice's order, but for `==`, which is below `+` here. That only gives meaning to its type errors.
_LOOSEST_FIRST = [
    "~>",
    "||",
    "&&",
    "!",
    "<=>",
    "^",
    "< <= > >= !=",
    "::",
    "==",
    "+ - << >>",
    "* / %",
]
_LEVELS = {op: level for level, ops in enumerate(_LOOSEST_FIRST, 1) for op in ops.split()}
_NOT = _LEVELS.pop("!")
_TIGHTEST = len(_LOOSEST_FIRST)
_GROUPED_TO_THE_RIGHT = ("~>", "::")
_ARROWS = ("->", "=>")
# A prefix takes the operators that are tighter than its level.
_PREFIXES = {"!": _NOT, "~": _NOT, "fst": _TIGHTEST, "snd": _TIGHTEST}
_PREFIXES |= {"head": 0, "tail": 0, "length": 0}


def parse(source: Source) -> syntax.Module:
    parser = _Parser(source)
    try:
        return parser.module()
    except RecursionError:
        message = "the program is nested too deeply"
        raise source.error(parser.at, message, "Name its parts with let.", LIMIT_PASSED) from None


def _pair(first: Expression, second: Expression) -> Expression:
    return Binary(first.at, ",", first, second)


class _Parser(Cursor):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        # Dice does not reserve `match` and `query`, so they are names once a program binds them.
        self._declared: set[str] = set()

    def module(self) -> syntax.Module:
        functions: dict[str, syntax.Function] = {}
        while self.accept("fun"):
            at, name = self.at, self._declare()
            if name in functions or name == "nth_bit":
                raise self.source.error(at, f"{name} is already a function", "Rename this one.")
            parameters = self.listed("(", self._parameter, ")")
            if len(dict(parameters)) < len(parameters):
                raise self.source.error(at, f"two parameters of {name} share a name", "Rename one.")
            result = self.type() if self.accept(":") else None
            self.expect("{")
            functions[name] = syntax.Function(at, dict(parameters), result, self._block())
            self.expect("}")
        if not self.tokens[self.at] and {"initial", "step"} <= functions.keys():
            return syntax.Module(functions, None)
        main = self._block()
        if self.tokens[self.at]:
            hint = "A program is its functions and then one expression."
            raise self.unexpected("an operator or the end of the program", hint)
        return syntax.Module(functions, main)

    def expression(self, above: int = 0) -> Expression:
        """An expression whose operators are all tighter than a level."""
        tokens, at = self.tokens, self.at
        token = tokens[at]
        left: Expression
        # The commonest forms come first and are read in line: a call costs as much as a token.
        if token == "(":
            self.at = at + 1
            left = self.expression()
            if tokens[self.at] == ")":
                self.at += 1
            else:
                left = self._tuple(left)
        elif token[-1:] == ")":
            left = self.leaf()
        elif token == "if":
            self.at = at + 1
            guard = self.expression()
            self.expect("then")
            then = self.expression()
            self.expect("else")
            left = If(at, guard, then, self.expression())
        elif token in self._declared and tokens[at + 1] != "(":
            self.at = at + 1
            left = Name(at, token)
        else:
            left = self._operand()
        while (operator := tokens[self.at]) in _LEVELS and (level := _LEVELS[operator]) > above:
            at = self.at
            self.at = at + 1
            right = self.expression(level - (operator in _GROUPED_TO_THE_RIGHT))
            left = Binary(at, operator, left, right)
        return left

    def _operand(self) -> Expression:
        at, token = self.at, self.tokens[self.at]
        if token in _PREFIXES:
            self.at += 1
            return Unary(at, token.replace("~", "!"), self.expression(_PREFIXES[token]))
        if token == "let":
            return self._let()
        if token == "[":
            items = self.listed("[", self.expression, "]")
            return syntax.ListOf(at, items, self.type() if self.accept(":") else None)
        if self.accept("observe"):
            return syntax.Observe(at, self.expression(), self._allowed())
        if self.accept("iterate"):
            return self._iterate()
        if token in RESERVED or not token.isidentifier():
            return self.leaf()
        self.at += 1
        if token == "match" and token not in self._declared:
            return self._match(at)
        if token == "query" and token not in self._declared:
            return self._query(at)
        if self.tokens[self.at] != "(" or self._starts_arm():
            return Name(at, token)
        arguments = self.listed("(", self.expression, ")")
        if token != "nth_bit":
            return syntax.Call(at, token, arguments)
        if len(arguments) != 2:
            raise self.source.error(at, "nth_bit takes 2 arguments", "Write nth_bit(int(w, k), e).")
        return Binary(at, token, arguments[1], arguments[0])

    def _block(self) -> Let:
        body = self.expression()
        return body if isinstance(body, Let) else Let(body.at, [], body)

    def _let(self) -> Let:
        at, bindings = self.at, []
        while self.accept("let"):
            name = self.name()
            self.expect("=")
            bindings.append(syntax.Binding(name, self.expression()))
            self._declared.add(name)
            self.expect("in")
        body = self.expression()
        return Let(at, bindings, body)

    def _tuple(self, first: Expression) -> Expression:
        parts = [first]
        while self.accept(","):
            parts.append(self.expression())
        self.expect(")")
        return nested(parts, _pair)

    def _match(self, at: int) -> Expression:
        subject = self.expression()
        self.expect("with")
        self.expect("{")
        arms: list[syntax.Arm] = []
        while not arms or not self.accept("}"):
            self.accept("|")
            start, pattern = self.at, self.pattern()
            if not self.accept("=>"):
                self.expect("->")
            arms.append(syntax.Arm(start, pattern, self.expression()))
        return syntax.Match(at, subject, arms)

    def _starts_arm(self) -> bool:
        """Whether this bracket opens the next arm's pattern, as arms need no bar between them."""
        depth = 0
        for at in range(self.at, len(self.tokens)):
            token = self.tokens[at]
            depth += (token == "(") - (token == ")")
            if not depth:
                return self.tokens[at + 1] in _ARROWS
            if token.isidentifier() and token not in ("true", "false", "int", "_"):
                break
        return False

    def _allowed(self) -> list[syntax.Pattern] | range | None:
        at = self.at
        if self.tokens[at] == "[":
            return self.listed("[", self.pattern, "]")
        if not is_number(self.tokens[at]) or self.tokens[at + 1] in _ARROWS:
            return None
        low = self.number()
        self.expect(":")
        high = self.number()
        if low > high:
            message = f"the range {low}:{high} is empty"
            raise self.source.error(at, message, "Put the lower end first.", OUT_OF_RANGE)
        return range(low, high + 1)

    def _iterate(self) -> Expression:
        self.expect("(")
        at, function = self.at, self.name()
        self.expect(",")
        start = self.expression()
        self.expect(",")
        times = self.number()
        self.expect(")")
        return syntax.Call(at, function, [start], times)

    def _query(self, at: int) -> Expression:
        asked: list[Expression] = [*self.listed("[", self._variable, "]")]
        if not asked:
            raise self.source.error(at, "the query asks for nothing", "Write query [x] [y].")
        observed = self.listed("[", self._variable, "]") if self.tokens[self.at] == "[" else []
        return syntax.Query(at, nested(asked, _pair), observed)

    def _variable(self) -> Name:
        return Name(self.at, self.name())

    def _parameter(self) -> tuple[str, Type | None]:
        return self._declare(), self.type() if self.accept(":") else None

    def _declare(self) -> str:
        name = self.name()
        self._declared.add(name)
        return name
