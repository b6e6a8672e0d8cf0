"""The text of a program's values. Nothing here recurses, so they may nest to any depth."""

from collections.abc import Iterator, Mapping, Sequence

from pg_bayes.btl.graph import Constant, Items, Pair, Value, Variable


def parts(value: Value) -> tuple[Value, ...]:
    """What a value is made of: for a list, its length and then its items."""
    if isinstance(value, Items):
        return (value.length, *value.items)
    return (value.first, value.second) if isinstance(value, Pair) else ()


def parts_first(value: Value) -> Iterator[Value]:
    """A value and all that it is made of, each after its parts, from left to right."""
    found, stack = [], [value]
    while stack:
        found.append(stack.pop())
        stack += parts(found[-1])
    return reversed(found)


def variables(value: Value) -> list[Variable]:
    """The variables that decide a value."""
    if isinstance(value, Variable):
        return [value]
    return [part for part in parts_first(value) if isinstance(part, Variable)]


def spell(values: Sequence[Value], states: Mapping[int, Sequence[int]], count: int) -> list[str]:
    """The text of some values together, in each of `count` combinations of states."""
    columns = [_spell(value, states, count) for value in values]
    if len(columns) == 1:
        return columns[0]
    return [f"({', '.join([column[row] for column in columns])})" for row in range(count)]


def _spell(value: Value, states: Mapping[int, Sequence[int]], count: int) -> list[str]:
    stack: list[list[str]] = []
    for part in parts_first(value):
        start = len(stack) - len(parts(part))
        rows = zip(*stack[start:], strict=True)
        match part:
            case Constant(text):
                texts = [text] * count
            case Variable(number, labels):
                texts = [labels[state] for state in states[number]]
            case Pair():
                texts = [f"({first}, {second})" for first, second in rows]
            case Items():
                texts = [f"[{', '.join(items[: int(length)])}]" for length, *items in rows]
        stack[start:] = [texts]
    return stack[0]
