"""The limits that a program is held to, and the room that deep programs need."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pg_bayes.errors import InvalidInput

MAX_SOURCE_BYTES = 64 << 20
MAX_WIDTH = 64  # bits of an integer
MAX_STATES = 1 << 20  # values of one random choice, or of one part of a dynamic network's state
MAX_TABLE_CELLS = 1 << 22
MAX_PROGRAM_CELLS = 1 << 24
MAX_CALLS = 100_000  # after unrolling
MAX_ROUNDS = 10_000  # steps until a dynamic network has reached all its states
MAX_VALUE_DEPTH = 200  # pairs and lists within each other
MAX_VALUE_PARTS = 1_000_000
MAX_FRAMES = 300_000  # a level of nesting takes up to five
MAX_OPTION = 10_000
DEFAULT_RECURSION_LIMIT = 10

_compiling = threading.RLock()


class LimitPassed(Exception):
    """Raised where the place in the source is not known, with a message and a hint."""


def check_option(name: str, value: int) -> None:
    if not 0 <= value <= MAX_OPTION:
        raise InvalidInput(f"the {name} is {value}", f"Choose one from 0 to {MAX_OPTION:,}.")


def check_table(cells: int) -> None:
    if cells > MAX_TABLE_CELLS:
        raise LimitPassed(
            f"this needs a table of {cells:,} cells, and the limit is {MAX_TABLE_CELLS:,}",
            "Combine values that have fewer possibilities.",
        )


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """Let the passes follow a deep tree.

    Since Python 3.11 a plain call from Python to Python takes no C stack. So a pass may recurse
    through plain calls and list comprehensions, but never through a generator, `map` or `*args`.
    """
    with _compiling:
        limit, collecting = sys.getrecursionlimit(), gc.isenabled()
        sys.setrecursionlimit(limit + MAX_FRAMES)
        gc.disable()  # trees have no cycles, and looking for some doubles the time to parse
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            if collecting:
                gc.enable()
