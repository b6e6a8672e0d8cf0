"""A dictionary that computes what it lacks."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """Looks up as fast as a dictionary. At `limit` entries, the oldest makes room."""

    def __init__(self, compute: Callable[[K], V], limit: int | None = None) -> None:
        super().__init__()
        self._compute = compute
        self._limit = limit

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        if len(self) == self._limit:
            del self[next(iter(self))]
        self[key] = value
        return value
