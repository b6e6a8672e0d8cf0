"""Decide which columns keep all of their values, and how many states the others get."""

from collections.abc import Iterable, Mapping

from pg_bayes.learn.states import Census, States
from pg_bayes.model.column import NUMBERS, ORDERED, TIMES
from pg_bayes.model.format import dump_column
from pg_bayes.store.database import Database

MAX_STATES = 2**16  # unless the table is held exactly: more would slow a first answer
_MAX_NUMBER_SPANS = 512
_MAX_TIME_SPANS = 2**14
_MAX_TEXTS = 2**18  # only a question that names the column pays for them
_BYTES_PER_STATE = 1.5  # in the family that refines the column
_FEW_VALUES = 16


class Dictionaries:
    """Each column's states at several sizes, made when first asked for."""

    def __init__(self, db: Database, censuses: list[Census]) -> None:
        self._db, self._censuses = db, censuses
        self._made: dict[tuple[int, int | None], tuple[States, int]] = {}

    def whole(self, budget: int) -> list[States] | None:
        """Every value of every column, if those fit."""
        if not all(census.whole for census in self._censuses):
            return None
        for number in range(len(self._censuses)):
            budget -= self._make(number, None)[1]
            if budget < 0:
                return None
        return [self._make(number, None)[0] for number in range(len(self._censuses))]

    def whole_keys(self, keys: Iterable[int], budget: float, limit: int) -> dict[int, States]:
        """Every value of as many keys as fit, of those with up to `limit`, the smallest first."""
        chosen = {}
        for number in sorted(keys, key=lambda n: self._censuses[n].size):
            if self._censuses[number].whole and self._censuses[number].size <= limit:
                states, size = self._make(number, None)
                if size <= budget:
                    chosen[number], budget = states, budget - size
        return chosen

    def within(self, budget: float, settled: Mapping[int, States]) -> list[States]:
        """Share a budget evenly among unsettled columns. What the smaller leave goes to others."""
        chosen = dict(settled)
        order = sorted(range(len(self._censuses)), key=lambda n: self._censuses[n].size)
        largest = budget
        for number in (n for n in order if n not in settled):
            share = budget / (len(order) - len(chosen))
            if self._censuses[number].transfer.kind in NUMBERS:
                # Spans answer ranges and sums about as well as the values themselves.
                share = min(share, largest / 6)
            chosen[number], size = self._largest_within(number, share)
            budget -= size
        return [chosen[number] for number in range(len(order))]

    def _largest_within(self, number: int, share: float) -> tuple[States, float]:
        """The most states that fit a share, or else the smallest choice."""
        tried = []
        for limit in _limits(self._censuses[number], share):
            states, size = self._make(number, limit)
            tried.append((states, size + _BYTES_PER_STATE * states.column.size))
            if tried[-1][1] <= share:
                break
        return min(tried, key=lambda choice: choice[1])

    def _make(self, number: int, limit: int | None) -> tuple[States, int]:
        if (number, limit) not in self._made:
            states = self._censuses[number].states(self._db, limit)
            self._made[number, limit] = states, len(dump_column(states.column))
        return self._made[number, limit]


def _limits(census: Census, share: float) -> list[int | None]:
    """Ever smaller numbers of states to try. None keeps the column whole."""
    if census.whole and census.size <= _FEW_VALUES:
        return [None]
    kind = census.transfer.kind
    most = _MAX_NUMBER_SPANS if kind in NUMBERS else _MAX_TEXTS
    most = _MAX_TIME_SPANS if kind in TIMES else most
    below = census.size if census.whole and kind in ORDERED else 2 * census.size + 2
    whole = [None] if census.whole and census.size <= min(max(MAX_STATES, most), share) else []
    limits = (most >> n for n in range(most.bit_length()))
    return [*whole, *[limit for limit in limits if limit < below and limit <= max(share, 1)]]
