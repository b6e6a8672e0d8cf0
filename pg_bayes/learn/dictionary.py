"""Decide which columns keep all of their values, and how many states the others get."""

from pg_bayes.learn.states import Census, States
from pg_bayes.model.column import NUMBERS, TIMES
from pg_bayes.model.format import dump_column
from pg_bayes.store.database import Database

MAX_STATES = 2**16  # unless the table is held exactly: more would slow a first answer
_MAX_NUMBER_SPANS = 512
_MAX_FREQUENT_TEXTS = 4096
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

    def within(self, budget: float) -> list[States]:
        """Share a budget evenly. What the smaller columns leave goes to the larger."""
        chosen: dict[int, States] = {}
        order = sorted(range(len(self._censuses)), key=lambda n: self._censuses[n].size)
        largest = budget
        for number in order:
            share = budget / (len(order) - len(chosen))
            if self._censuses[number].transfer.kind in NUMBERS:
                # Spans answer ranges and sums about as well as the values themselves.
                share = min(share, largest / 6)
            chosen[number], size = self._largest_within(number, share)
            budget -= size
        return [chosen[number] for number in range(len(order))]

    def _largest_within(self, number: int, share: float) -> tuple[States, float]:
        census = self._censuses[number]
        limits: list[int | None] = []
        if census.whole and census.size <= max(min(MAX_STATES, share), _FEW_VALUES):
            limits.append(None)
        if not census.whole or census.size > _FEW_VALUES:
            kind = census.transfer.kind
            most = _MAX_NUMBER_SPANS if kind in NUMBERS else _MAX_FREQUENT_TEXTS
            most = MAX_STATES // 4 if kind in TIMES else most
            limits += [most >> n for n in range(most.bit_length()) if most >> n < census.size]
            limits = limits or [1]
        for limit in limits:
            states, size = self._make(number, limit)
            if size + _BYTES_PER_STATE * states.column.size <= share:
                break
        else:
            states, size = min((self._make(number, n) for n in limits), key=lambda made: made[1])
        return states, size + _BYTES_PER_STATE * states.column.size

    def _make(self, number: int, limit: int | None) -> tuple[States, int]:
        if (number, limit) not in self._made:
            states = self._censuses[number].states(self._db, limit)
            self._made[number, limit] = states, len(dump_column(states.column))
        return self._made[number, limit]
