"""Find the first pattern that a value matches, by reading one of its numbers at a time."""

from collections.abc import Iterator

from pg_bayes.btl.syntax import Pattern

Place = tuple[int, ...]  # the way into nested pairs: 0 for the first part, 1 for the second
NO_MATCH = -1


class Patterns:
    """An automaton, built as it is used. A state is the patterns that still match; 0 is all."""

    def __init__(self, patterns: list[Pattern]) -> None:
        self._rows = [dict(_numbers(pattern, ())) for pattern in patterns]
        self.places = sorted({place for row in self._rows for place in row})
        self._states = [(0, tuple(range(len(patterns))))]
        self._numbers = {self._states[0]: 0}
        self._moves: dict[int, tuple[dict[int, int], int]] = {}

    def advance(self, state: int, value: int) -> int:
        """The state after the number at the next place."""
        moves, otherwise = self._moves.get(state) or self._expand(state)
        return moves.get(value, otherwise)

    def first(self, state: int, _: int) -> int:
        matching = self._states[state][1]
        return matching[0] if matching else NO_MATCH

    def _expand(self, state: int) -> tuple[dict[int, int], int]:
        read, matching = self._states[state]
        groups: dict[int | None, list[int]] = {}
        for number in matching:
            groups.setdefault(self._rows[number].get(self.places[read]), []).append(number)
        anything = groups.get(None, [])
        moves = {
            value: self._state(read + 1, own + anything)
            for value, own in groups.items()
            if value is not None
        }
        self._moves[state] = moves, self._state(read + 1, anything)
        return self._moves[state]

    def _state(self, read: int, matching: list[int]) -> int:
        key = read, tuple(sorted(matching))
        if key not in self._numbers:
            self._numbers[key] = len(self._states)
            self._states.append(key)
        return self._numbers[key]


def _numbers(pattern: Pattern, place: Place) -> Iterator[tuple[Place, int]]:
    if isinstance(pattern, tuple):
        for side, part in enumerate(pattern):
            yield from _numbers(part, (*place, side))
    elif pattern is not None:
        yield place, pattern
