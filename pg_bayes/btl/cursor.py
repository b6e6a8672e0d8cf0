"""The parser's place in the tokens, and the parts of the grammar that hold no expression."""

from collections.abc import Callable
from typing import TypeVar

from pg_bayes.btl import types
from pg_bayes.btl.lexer import LIMIT_PASSED, OUT_OF_RANGE, Source, SourceError
from pg_bayes.btl.limits import MAX_STATES, MAX_VALUE_DEPTH, MAX_WIDTH
from pg_bayes.btl.syntax import Binomial, Discrete, Expression, Literal, Pattern, Uniform
from pg_bayes.btl.types import BOOL, INT, Type

T = TypeVar("T")

RESERVED = frozenset(
    {"let", "in", "if", "then", "else", "true", "false", "flip", "discrete", "uniform", "binomial"}
    | {"observe", "fst", "snd", "fun", "iterate", "int", "bool", "list", "head", "tail", "length"}
    | {"sample"}
)
SUM_TOLERANCE = 1e-4
_FORMS = {
    "in": "Write let x = a in b.",
    "=": "Write let x = a in b.",
    "then": "Write if a then b else c.",
    "else": "Every if needs an else.",
    "with": "Write match x with { 0 -> a | 1 -> b }.",
}


def is_number(token: str) -> bool:
    return token.isascii() and token.isdigit()


class Cursor:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.tokens = [*source.tokens(), ""]
        self.at = 0
        self._compounds: dict[str, Literal | Discrete] = {}

    def unexpected(self, wanted: str, hint: str) -> SourceError:
        token = self.tokens[self.at]
        found = repr(token[:30]) if token else "the end of the program"
        return self.source.error(self.at, f"expected {wanted}, but found {found}", hint)

    def accept(self, token: str) -> bool:
        found = self.tokens[self.at] == token
        self.at += found
        return found

    def expect(self, token: str) -> None:
        if self.tokens[self.at] != token:
            hint = _FORMS.get(token, "Look for a missing bracket, comma or operator.")
            raise self.unexpected(repr(token), hint)
        self.at += 1

    def listed(self, opening: str, item: Callable[[], T], closing: str) -> list[T]:
        self.expect(opening)
        items = [] if self.tokens[self.at] == closing else [item()]
        while items and self.accept(","):
            items.append(item())
        self.expect(closing)
        return items

    def name(self) -> str:
        token = self.tokens[self.at]
        if token in RESERVED or not token.isidentifier():
            raise self.unexpected("a name", "A name is letters, digits and _, and is no keyword.")
        self.at += 1
        return token

    def number(self) -> int:
        token = self.tokens[self.at]
        if not is_number(token):
            raise self.unexpected("a whole number", "Only a literal, such as 3, can stand here.")
        if len(token) > MAX_WIDTH or int(token) >> MAX_WIDTH:
            raise self._out_of_range(self.at, f"this number has over {MAX_WIDTH} bits")
        self.at += 1
        return int(token)

    def probability(self) -> float:
        at = self.at
        value = self._decimal()
        if self.accept("/"):
            divisor = self._decimal()
            value = value / divisor if divisor else float("inf")
        if not 0 <= value <= 1:
            message = f"the probability {value:g} is not between 0 and 1"
            raise self.source.error(at, message, "Write 30% as 0.3 or 3/10.", OUT_OF_RANGE)
        return value

    def type(self) -> Type:
        at = self.at
        if self.accept("bool"):
            return BOOL
        if self.accept("int"):
            if not self.accept("("):
                return INT
            found = self._sized(at, self.number(), 0)
        elif self.accept("list"):
            self.expect("(")
            found = types.list_of(self.type())
        elif self.accept("("):
            parts = [self.type()]
            while self.accept(","):
                parts.append(self.type())
            found = nested(parts, types.pair_of)
        else:
            raise self.unexpected("a type", "The types are bool, int, int(w), (T, U) and list(T).")
        self.expect(")")
        if found.depth > MAX_VALUE_DEPTH:
            message = f"this type is nested over {MAX_VALUE_DEPTH} deep"
            raise self.source.error(at, message, "Use a balanced tree of pairs.", LIMIT_PASSED)
        return found

    def pattern(self) -> Pattern:
        if self.accept("_"):
            return None
        if self.accept("("):
            parts = [self.pattern()]
            while self.accept(","):
                parts.append(self.pattern())
            self.expect(")")
            return nested(parts, lambda first, second: (first, second))
        if (constant := self.constant()) is None:
            raise self.unexpected("a value", "Write a number, true, false, a pair of them, or _.")
        return constant.value

    def constant(self) -> Literal | None:
        """The literal that starts here, if one does."""
        at, token = self.at, self.tokens[self.at]
        if token in ("true", "false"):
            self.at += 1
            return Literal(at, int(token == "true"), BOOL)
        if token.startswith("int("):
            self.at += 1
            width, value = map(int, token[4:-1].split(","))
        elif self.accept("int"):
            width, value = self._numbers(2)
            self.expect(")")
        elif is_number(token):
            return Literal(at, self.number(), INT)
        elif self.accept("-"):
            return Literal(at, -self.number(), INT)
        else:
            return None
        return Literal(at, value, self._sized(at, width, value))

    def leaf(self) -> Expression:
        """A literal or a random choice."""
        at, token = self.at, self.tokens[self.at]
        # Tables repeat their rows and their tests, so each is read once.
        if (known := self._compounds.get(token)) is not None:
            self.at += 1
            if isinstance(known, Literal):
                return Literal(at, known.value, known.type)
            return Discrete(at, known.probabilities, known.type)
        found = self._discrete() if token.startswith("discrete") else self.constant()
        if found is None:
            return self._distribution()
        if self.at == at + 1:
            self._compounds[token] = found
        return found

    def _discrete(self) -> Discrete:
        at, token = self.at, self.tokens[self.at]
        self.at += 1
        if token == "discrete":
            opening, closing = ("[", "]") if self.tokens[self.at] == "[" else ("(", ")")
            probabilities = self.listed(opening, self.probability, closing)
        else:
            closing = token[-1]
            try:
                probabilities = list(map(float, token[8:-1].lstrip(" ([").split(",")))
            except ValueError:
                probabilities = [-1]
            if min(probabilities) < 0:
                message = "expected probabilities between 0 and 1, with commas between them"
                raise self.source.error(at, message, "Write discrete [0.2, 0.8].")
        if abs((total := sum(probabilities)) - 1) > SUM_TOLERANCE:
            message = f"the probabilities sum to {total:.6g}"
            hint = f"They must sum to 1, within {SUM_TOLERANCE}. A ratio such as 1/3 is exact."
            raise self.source.error(at, message, hint, OUT_OF_RANGE)
        found = INT if closing == "]" else types.holding(len(probabilities) - 1)
        return Discrete(at, probabilities, found)

    def _distribution(self) -> Expression:
        at = self.at
        if self.accept("flip"):
            bracketed = self.accept("(")
            chance = self.probability()
            if bracketed:
                self.expect(")")
            return Discrete(at, [1 - chance, chance], BOOL)
        found: Expression
        if self.accept("uniform"):
            width, low, high = self._numbers(3)
            if (count := high - low) <= 0:
                message = f"no number is at least {low} and below {high}"
                raise self.source.error(at, message, "The upper end is left out.", OUT_OF_RANGE)
            found = Uniform(at, range(low, high), self._sized(at, width, high - 1))
        elif self.accept("binomial"):
            width, trials = self._numbers(2)
            self.expect(",")
            count = trials + 1
            found = Binomial(at, trials, self.probability(), self._sized(at, width, trials))
        elif self.tokens[at] == "sample":
            message = "sample is not supported, as in Dice"
            raise self.source.error(at, message, "Remove it: inference is exact.", "0A000")
        else:
            hint = "A probability goes in flip or discrete, and a comment starts with //."
            raise self.unexpected("an expression", hint)
        self.expect(")")
        if count > MAX_STATES:
            message = f"this has {count:,} values, and the limit is {MAX_STATES:,}"
            raise self.source.error(at, message, "Use a coarser scale.", LIMIT_PASSED)
        return found

    def _decimal(self) -> float:
        token = self.tokens[self.at]
        if not is_number(token.lstrip(".")[:1]):
            raise self.unexpected("a probability", "Write a literal, such as 0.25 or 1/4.")
        self.at += 1
        return float(token)

    def _numbers(self, count: int) -> list[int]:
        numbers: list[int] = []
        for _ in range(count):
            self.expect("," if numbers else "(")
            numbers.append(self.number())
        return numbers

    def _sized(self, at: int, width: int, largest: int) -> Type:
        if not 1 <= width <= MAX_WIDTH:
            raise self._out_of_range(at, f"an integer cannot have {width} bits")
        if largest >> width:
            raise self._out_of_range(at, f"{largest} does not fit in int({width})")
        return types.sized(width)

    def _out_of_range(self, at: int, message: str) -> SourceError:
        hint = f"int(w) holds 0 to 2^w - 1, and w is from 1 to {MAX_WIDTH}."
        return self.source.error(at, message, hint, OUT_OF_RANGE)


def nested(parts: list[T], pair: Callable[[T, T], T]) -> T:
    """`(a, b, c)` is `(a, (b, c))`."""
    result = parts[-1]
    for part in parts[-2::-1]:
        result = pair(part, result)
    return result
