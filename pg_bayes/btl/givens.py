"""From the values that a user gives for a name to evidence on variables."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

import numpy as np

from pg_bayes.btl.graph import Constant, Pair, Value, Variable
from pg_bayes.btl.spelling import variables
from pg_bayes.engine.factors import MAX_NUMBERS, Codes, Dense, check_size
from pg_bayes.engine.solver import RowMasks
from pg_bayes.errors import InvalidInput

SEVERAL = (list, tuple, set, frozenset, range, np.ndarray)
MAX_LISTED = 12

# The states that have each label.
_Lookup = dict[str, tuple[int, ...]]


def suggestion(wrong: str, right: Collection[str], plural: str) -> str:
    """A hint that lists what is right, or the nearest if that is too much."""
    if not right:
        return f"There are no {plural}."
    if len(right) <= MAX_LISTED:
        return f"The {plural} are: {', '.join(right)}."
    folded = {text.lower(): text for text in right}
    if close := get_close_matches(wrong.lower(), folded):
        return f"Did you mean {' or '.join(folded[text] for text in close)}?"
    return f"The {len(right):,} {plural} include: {', '.join([*right][:MAX_LISTED])}."


class Given:
    """Reads the values of one name.

    One value of a variable can be a state to slice by. Anything else becomes masks. The masks of a
    pair or list share one more index, `choice`, which runs over the values listed.
    """

    def __init__(self, name: str, value: Value, choice: int) -> None:
        self.name = name
        self.value = value
        self.variables = variables(value)
        self._choice = choice
        labels = value.labels if isinstance(value, Variable) else ()
        self._states = dict(zip(labels, range(len(labels)), strict=True))
        # Whether each value is one state of one variable.
        self.is_plain = 0 < len(self._states) == len(labels)
        # By the identity of a variable's labels, since hashing them would take as long as a scan.
        self._lookups: dict[int, _Lookup] = {}

    def state(self, given: object) -> int:
        """The state that one value of a plain name stands for."""
        if type(given) is str and (state := self._states.get(given)) is not None:
            return state
        return self._states[self._label(given, self._states)]

    def states(self, column: Sequence[object]) -> Codes | None:
        """The same for a column, if each of its rows has one value."""
        try:
            distinct = set(column)
        except TypeError:
            return None
        if any(given is None or isinstance(given, SEVERAL) for given in distinct):
            return None
        known = {given: self.state(given) for given in distinct}
        return np.fromiter(map(known.__getitem__, column), np.intp, len(column))

    def masks(self, given: object) -> list[Dense]:
        """Factors whose product is one where the name has a value given, and zero elsewhere."""
        listed: Iterable[object] = given if isinstance(given, SEVERAL) else [given]
        if self.is_plain:
            mask = np.zeros(len(self._states))
            mask.put([*map(self.state, listed)], 1.0)
            return [Dense((self.variables[0].number,), mask)]
        # Values are told apart by their states, so that one spelled twice counts once.
        choices = [*dict.fromkeys(self._match(own) for own in listed)]
        sizes = {variable.number: len(variable.labels) for variable in self.variables}
        self._check_size(len(choices) * sum(sizes.values()))
        allowed = {number: np.ones((len(choices) or 1, size)) for number, size in sizes.items()}
        for row, choice in enumerate(choices):
            for number, states in choice:
                mask = np.zeros(sizes[number])
                mask.put(states, 1.0)
                allowed[number][row] *= mask
        return [
            Dense((self._choice,), np.ones(len(choices)) if choices else np.zeros(1)),
            *(Dense((self._choice, number), mask) for number, mask in allowed.items()),
        ]

    def row_masks(self, column: Sequence[object]) -> list[RowMasks]:
        """The masks of a column."""
        numbers: dict[object, int] = {}
        keys = (tuple(given) if isinstance(given, SEVERAL) else given for given in column)
        try:
            rows = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)
        except TypeError:
            raise InvalidInput(
                f'a row of "{self.name}" is neither a value nor a list of values',
                'Give a pair or a list as text, such as "(true, [1, 2])".',
            ) from None
        self._check_size(len(numbers) * sum(mask.cells for mask in self.anything()))
        distinct = [self.anything() if given is None else self.masks(given) for given in numbers]
        found = []
        for alike in zip(*distinct, strict=True):
            longest = max(alike, key=lambda mask: mask.cells)
            self._check_size(longest.cells * len(alike))
            values = np.zeros((*longest.sizes, len(alike)))
            for number, mask in enumerate(alike):
                values[: len(mask.values), ..., number] = mask.values
            found.append(RowMasks(longest, values, rows))
        return found

    def anything(self) -> list[Dense]:
        """Masks that rule nothing out, in the shape of one value's."""
        return [Dense(mask.indices, np.ones(mask.sizes)) for mask in self.masks([])]

    def _match(self, given: object) -> tuple[tuple[int, tuple[int, ...]], ...]:
        """The states that each variable may be in for the name to have this value."""
        found = []
        stack: list[tuple[Value, object]] = [(self.value, given)]
        while stack:
            value, part = stack.pop()
            if isinstance(value, Variable):
                lookup = self._lookup(value)
                found.append((value.number, lookup[self._label(part, lookup)]))
            elif isinstance(value, Constant):
                self._label(part, [value.text])
            elif isinstance(value, Pair):
                if len(texts := _split(str(part), "()")) != 2:
                    raise self._unknown(part, "Spell a pair as (a, b).")
                stack += zip(value, texts, strict=True)
            else:
                texts = _split(str(part), "[]")
                if not texts or len(texts := [*filter(None, texts)]) > len(value.items):
                    hint = f"Spell a list of up to {len(value.items)} items as [a, b]."
                    raise self._unknown(part, hint)
                stack += [*zip(value.items, texts, strict=False), (value.length, len(texts))]
        return tuple(found)

    def _lookup(self, variable: Variable) -> _Lookup:
        if (key := id(variable.labels)) not in self._lookups:
            states: dict[str, list[int]] = {}
            for state, label in enumerate(variable.labels):
                states.setdefault(label, []).append(state)
            self._lookups[key] = {label: tuple(own) for label, own in states.items()}
        return self._lookups[key]

    def _label(self, given: object, labels: Collection[str]) -> str:
        if given is None:  # its text is a state of some networks
            raise self._unknown("null", "A list of values cannot hold a missing one.")
        if isinstance(given, bool | np.bool_):
            text = "true" if given else "false"
            text = next((label for label in labels if label.lower() == text), text)
        elif (text := str(given)) not in labels and text.removesuffix(".0") in labels:
            text = text.removesuffix(".0")  # a whole number from a column of floats
        if text not in labels:
            raise self._unknown(text, suggestion(text, labels, "values"))
        return text

    def _check_size(self, cells: int) -> None:
        check_size(cells, MAX_NUMBERS, f'the values given for "{self.name}" would take')

    def _unknown(self, part: object, hint: str) -> InvalidInput:
        whole = isinstance(self.value, Variable | Constant)
        return InvalidInput(f'"{self.name}" has no {"value" if whole else "part"} "{part}"', hint)


def _split(text: str, brackets: str) -> list[str]:
    """What stands between the outermost commas. Nothing, if the brackets are missing."""
    text = text.strip()
    if text[:1] + text[-1:] != brackets:
        return []
    ends, depth = [0], 0
    for position, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 1:
            ends.append(position)
    stops = [*ends[1:], len(text) - 1]
    return [text[start + 1 : stop].strip() for start, stop in zip(ends, stops, strict=True)]
