"""The models and programs that a connection keeps loaded, within a limit of memory."""

import gc
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from time import monotonic
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_PAUSE = 200  # times as long as the last weighing took
_SAMPLED = 4096  # of a container's items, past which a few stand for all


@dataclass
class _Entry:
    version: str
    value: Any
    size: int = 0
    used: bool = True  # since it was weighed


class Cache:
    """What is loaded builds indexes and plans as it is used, so it is weighed again and again."""

    def __init__(self, limit: Callable[[], int]) -> None:
        self._limit = limit
        self._entries: dict[Hashable, _Entry] = {}  # the least recently used first
        self._next_weighing = 0.0

    def get(self, key: Hashable, version: str, load: Callable[[], T]) -> T:
        """What `load` gave for this version. None is not kept."""
        if (entry := self._entries.pop(key, None)) and entry.version == version:
            self._entries[key], entry.used = entry, True
            value: T = entry.value
            return value
        replaced, entry = entry is not None, None
        if not self._evict() and replaced:
            gc.collect()  # a model has cycles, and Python would free it only much later
        if (value := load()) is not None:
            self._entries[key] = _Entry(version, value)
        return value

    def trim(self) -> None:
        """Call this between statements. It takes a small share of the time, however often."""
        if monotonic() >= self._next_weighing:
            self._evict()

    def _evict(self) -> bool:
        """Forget the least recently used, until the rest are within the limit."""
        start, limit, count = monotonic(), self._limit(), len(self._entries)
        self._weigh()
        excess = sum(entry.size for entry in self._entries.values()) - limit
        while excess > 0:
            excess -= self._entries.pop(next(iter(self._entries))).size
        self._next_weighing = start + _PAUSE * (monotonic() - start)
        if evicted := len(self._entries) < count:
            gc.collect()
        return evicted

    def _weigh(self) -> None:
        for entry in self._entries.values():
            if entry.used:
                entry.size, entry.used = weigh(entry.value), False


def weigh(root: object) -> int:
    """Roughly the bytes of all that an object keeps alive, other than code."""
    seen, total = set[int](), 0.0
    stack: list[tuple[list[Any], float]] = [([root], 1.0)]
    while stack:
        items, weight = stack.pop()
        if len(items) > _SAMPLED:
            step = len(items) // 256 | 1  # odd, for a dictionary's keys and values alike
            items, weight = items[::step], weight * step
        for item in items:
            if id(item) in seen or isinstance(item, type | ModuleType):
                continue
            seen.add(id(item))
            total += weight * sys.getsizeof(item)
            parts: list[Any]
            if isinstance(item, np.ndarray):
                parts = [] if item.base is None else [item.base]
            elif isinstance(item, FunctionType):
                parts = [item.__closure__, item.__defaults__]
            else:
                parts = gc.get_referents(item)
            if parts:
                stack.append((parts, weight))
    return int(total)
