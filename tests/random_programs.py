"""Well-typed random programs that use all of the language."""

import random

LIMIT = 3  # of recursion and of lists, so that `length` is an int(2)
BOOL, SMALL, BARE, LIST = "bool", "int(2)", "int", "list(bool)"
PAIRS = {"(bool, int(2))": (BOOL, SMALL), "(bool, bool)": (BOOL, BOOL)}
TYPES = [BOOL, BOOL, BOOL, SMALL, SMALL, BARE, LIST, *PAIRS]


def random_program(seed):
    writer = Writer(seed)
    functions = [writer.function(f"f{number}") for number in range(writer.pick(0, 1, 2))]
    scope, lets = {}, []
    for _ in range(writer.pick(1, 2, 3, 4, 5)):
        name, kind = writer.pick(*"abcde"), writer.pick(*TYPES)
        lets.append(f"let {name} = {writer.expression(kind, scope, writer.pick(0, 1, 2, 3))} in")
        scope[name] = kind
    result = f"({writer.pick(*scope)}, {writer.expression(writer.pick(*TYPES), scope, 3)})"
    return "\n".join([*functions, *lets, result])


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.functions = {}

    def pick(self, *choices):
        return self.random.choice(choices)

    def function(self, name):
        result = self.pick(*TYPES)
        parameter = self.pick(result, *TYPES)
        scope = {"x": parameter}
        body = self.expression(result, scope, 2)
        if self.pick(True, False, False):
            again = f"let a = {name}({self.expression(parameter, scope, 1)}) in"
            after = self.expression(result, scope | {"a": result}, 1)
            body = f"if {self.expression(BOOL, scope, 1)} then {body} else {again} {after}"
        self.functions[name] = parameter, result
        return f"fun {name}(x: {parameter}): {result} {{ {body} }}"

    def expression(self, kind, scope, depth):
        def of(own, more=None):
            return self.expression(own, scope | (more or {}), depth - 1)

        if depth <= 0:
            names = [name for name, own in scope.items() if own == kind]
            return self.pick(*names) if names and self.pick(True, True, False) else self.leaf(kind)
        name, other, value = self.pick(*"abcde"), self.pick(*TYPES), self.pick(0, 1, 2, 3)
        forms = [
            lambda: of(kind),
            lambda: f"if {of(BOOL)} then {of(kind)} else {of(kind)}",
            lambda: f"let {name} = {of(other)} in {of(kind, {name: other})}",
            lambda: f"let _ = observe {of(BOOL)} || flip 0.25 in {of(kind)}",
            lambda: f"match {of(SMALL)} with {{ {value} -> {of(kind)} | _ -> {of(kind)} }}",
            lambda: (
                f"match ({of(BOOL)}, {of(SMALL)}) with {{ (true, {value}) => {of(kind)}"
                f" (_, 1) => {of(kind)} (0, _) => {of(kind)} _ => {of(kind)} }}"
            ),
            lambda: (
                f"let n = {of(SMALL)} in if n == int(2, {value}) then {of(kind, {'n': SMALL})}"
                f" else if n == int(2, 1) then {of(kind)} else {of(kind, {'n': SMALL})}"
            ),
            *self.own_forms(kind, of),
        ]
        for function, (parameter, result) in self.functions.items():
            if result == kind:
                forms += [lambda f=function, p=parameter: f"{f}({of(p)})"] * 3
            if result == kind == parameter:
                forms.append(lambda f=function: f"iterate({f}, {of(kind)}, {value})")
        return f"({self.pick(*forms)()})"

    def own_forms(self, kind, of):
        pick, other = self.pick, self.pick(*TYPES)
        if kind == BOOL:
            return [
                lambda: f"{of(BOOL)} {pick('&&', '||', '^', '<=>', '~>')} {of(BOOL)}",
                lambda: f"{of(BOOL)} {pick('&&', '||', '^')} {pick('!', '~')}{of(BOOL)}",
                lambda: f"{of(other)} {pick('==', '!=')} {of(other)}",
                lambda: f"{of(SMALL)} {pick('<', '<=', '>', '>=')} {of(SMALL)}",
                lambda: f"observe {of(pick(SMALL, BARE))} {pick('[0, 2, 3]', '1:3', '0:1')}",
                lambda: f"nth_bit(int(2, {pick(0, 1)}), {of(SMALL)})",
                lambda: f"fst {of(pick(*PAIRS))}",
                lambda: f"head {of(LIST)}",
            ]
        if kind in (SMALL, BARE):
            forms = [lambda: f"{of(kind)} {pick(*'+-*')} {of(kind)}"] * 3
            forms.append(lambda: f"{of(kind)} {pick('<<', '>>', '/', '%', '+')} {pick(1, 2)}")
            if kind == SMALL:
                forms += [lambda: f"length {of(LIST)}", lambda: f"snd {of('(bool, int(2))')}"]
            return forms
        if kind == LIST:
            return [lambda: f"{of(BOOL)} :: {of(LIST)}"] * 3 + [lambda: f"tail {of(LIST)}"]
        return [lambda: ", ".join(map(of, PAIRS[kind]))] * 4

    def leaf(self, kind):
        pick = self.pick
        if kind == BOOL:
            return pick("true", "false", "flip 0.3", "flip(0.85)", "(flip 1/7)", "flip .5")
        if kind == SMALL:
            draws = ("discrete(0.1, 0.2, 0.7)", "discrete(0.5, 0, 1/8, 3/8)", "uniform(2, 1, 4)")
            return pick(f"int(2, {pick(0, 1, 2, 3)})", "binomial(2, 3, 0.4)", *draws)
        if kind == BARE:
            return pick("0", "2", "5", "discrete [0.25, 0.75]", "discrete [0.2, 0, 0.3, 0.5]")
        if kind == LIST:
            items = ", ".join(self.leaf(BOOL) for _ in range(pick(0, 1, 1, 2, 2, 3)))
            return f"([{items}] : list(bool))"
        return f"({', '.join(map(self.leaf, PAIRS[kind]))})"
