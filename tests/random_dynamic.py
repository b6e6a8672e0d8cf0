"""Random dynamic programs in BTL, and their answers from every run of the unrolled one."""

from collections import Counter
from collections.abc import Callable
from random import Random
from typing import NamedTuple

BOOL, INT = "bool", "int(2)"
OPERATORS = {
    BOOL: [
        ("&&", BOOL, lambda a, b: a and b),
        ("||", BOOL, lambda a, b: a or b),
        ("^", BOOL, lambda a, b: a != b),
        ("<", INT, lambda a, b: a < b),
        ("==", INT, lambda a, b: a == b),
    ],
    INT: [("+", INT, lambda a, b: (a + b) % 4), ("-", INT, lambda a, b: (a - b) % 4)],
}


class Term(NamedTuple):
    source: str
    outcomes: Callable  # from the names' values to a list of (value, probability)


def spell(value):
    return str(value).lower()


def term(random: Random, kind, names, depth):
    own = [name for name, its in names.items() if its == kind]
    choice = random.random()
    if depth and choice < 0.45:
        guard, then, other = (term(random, k, names, depth - 1) for k in (BOOL, kind, kind))
        return Term(
            f"(if {guard.source} then {then.source} else {other.source})",
            lambda scope: [
                (value, p * q)
                for taken, p in guard.outcomes(scope)
                for value, q in (then if taken else other).outcomes(scope)
            ],
        )
    if depth and choice < 0.8:
        symbol, operands, apply = random.choice(OPERATORS[kind])
        left, right = (term(random, operands, names, depth - 1) for _ in range(2))
        return binary(f"({left.source} {symbol} {right.source})", left, right, apply)
    if own and random.random() < 0.65:
        name = random.choice(own)
        return Term(name, lambda scope: [(scope[name], 1.0)])
    if kind == BOOL:
        chance = random.choice([0, 0.1, 0.3, 0.5, 0.8])
        return Term(f"(flip {chance})", lambda _: [(False, 1 - chance), (True, chance)])
    chances = random.sample([0, 0.2, 0.3, 0.5], 4)
    return Term(f"discrete{tuple(chances)}", lambda _: list(enumerate(chances)))


def binary(source, left, right, apply):
    return Term(
        source,
        lambda scope: [
            (apply(a, b), p * q) for a, p in left.outcomes(scope) for b, q in right.outcomes(scope)
        ],
    )


def pair(left, right):
    return binary(f"({left.source}, {right.source})", left, right, lambda a, b: (a, b))


class Block:
    """Bindings, of which some are observed, and then `next`, a pair."""

    def __init__(self, random, state_kinds, inputs, length):
        self.kinds = dict(inputs)
        self.bindings = {}
        self.observed = []
        for number in range(length):
            name, kind = f"v{number}", random.choice([BOOL, BOOL, INT])
            self.bindings[name] = term(random, kind, self.kinds, random.randint(0, 2))
            self.kinds[name] = kind
            if kind == BOOL and random.random() < 0.15:
                self.observed.append(name)
        sides = [term(random, kind, self.kinds, random.randint(0, 1)) for kind in state_kinds]
        self.bindings["next"] = pair(*sides)

    def source(self):
        lines = [f"let {name} = {own.source} in" for name, own in self.bindings.items()]
        lines += [f"let seen_{name} = observe {name} in" for name in self.observed]
        return "\n".join([*lines, "next"])

    def runs(self, scope):
        runs = [(scope, 1.0)]
        for name, own in self.bindings.items():
            runs = [
                (scope | {name: value}, p * q)
                for scope, p in runs
                for value, q in added(own.outcomes(scope)).items()
            ]
        return [(scope, p) for scope, p in runs if all(scope[name] for name in self.observed)]


def added(outcomes):
    totals = Counter()
    for value, probability in outcomes:
        totals[value] += probability
    return +totals


class RandomProgram:
    def __init__(self, random: Random):
        self._random = random
        self._kinds = [random.choice([BOOL, INT]) for _ in range(2)]
        self._initial = Block(random, self._kinds, {}, 2)
        self._step = Block(random, self._kinds, zip("ab", self._kinds, strict=True), 5)
        self.names = [*self._step.kinds, "next"]

    def source(self):
        return (
            f"fun initial() {{\n{self._initial.source()}\n}}\n"
            f"fun step(state: ({', '.join(self._kinds)})) {{\n"
            f"let a = fst state in let b = snd state in\n{self._step.source()}\n}}"
        )

    def reading(self, names):
        """For some of the names: nothing, one value or two, from runs of a first step."""
        runs = [scope for state in self.initial() for scope, _ in self._runs(state)]
        scopes = self._random.choices(runs, k=2) if runs else []
        reading = {}
        for name in names if runs else ():
            one, other = (spell(scope[name]) for scope in scopes)
            if self._random.random() < 0.6:
                reading[name] = self._random.choice([None, one, one, [one, other]])
        return reading

    def initial(self):
        return added((scope["next"], p) for scope, p in self._initial.runs({}))

    def marginals(self, readings, query):
        """The query's distribution in each step. None, if the readings are impossible."""
        paths = {(state, ()): p for state, p in self.initial().items()}
        for reading in readings:
            states = {state for state, _ in paths}
            moves = {state: self._moves(state, reading, query) for state in states}
            paths = added(
                ((new, (*answers, answer)), p * q)
                for (state, answers), p in paths.items()
                for (new, answer), q in moves[state].items()
            )
        if not (total := sum(paths.values())):
            return None
        return [
            dict(added((answers[step], p / total) for (_, answers), p in paths.items()))
            for step in range(len(readings))
        ]

    def _runs(self, state):
        return self._step.runs(dict(zip("ab", state, strict=True)))

    def _moves(self, state, reading, query):
        allowed = {n: [v] if isinstance(v, str) else v for n, v in reading.items() if v is not None}
        return added(
            ((scope["next"], spell(scope[query])), p)
            for scope, p in self._runs(state)
            if all(spell(scope[name]) in values for name, values in allowed.items())
        )
