"""What one statement may spend: memory, and no more time than its exact query would take."""

from math import inf

from pg_bayes.engine.tree import require_memory
from pg_bayes.errors import TooLarge

MAX_GROUPS = 100_000
MAX_JOINED = 2_000_000
# Handling one group or value takes as long as PostgreSQL does over so many rows of a table.
ROWS_PER_ITEM = 16
MIN_ALLOWANCE = 5000
JOINED_PER_ITEM = 8
NUMBERS_PER_ITEM = 300  # that numpy works through in that time
AGGREGATES_PER_SCAN = 12  # that take PostgreSQL as long again as reading the rows


class Budget:
    """Each method accounts for some work, and raises `TooLarge` rather than allow too much."""

    def __init__(self, rows: int) -> None:
        self._thrifty = max(MIN_ALLOWANCE, rows // ROWS_PER_ITEM)
        self.begin(False)

    def begin(self, thrifty: bool) -> None:
        """If `thrifty`, give up where the exact query would be quicker."""
        self._allowance = self._thrifty if thrifty else inf
        self._groups = self._bytes = self._numbers = self.aggregates = 0
        self.joined = min(MAX_JOINED, self._allowance * JOINED_PER_ITEM)  # cells of one join

    def spend(self, count: int, items: str) -> None:
        """For groups or values that go through the server one by one."""
        self._groups += count if items == "groups" else 0
        if self._groups > MAX_GROUPS:
            raise TooLarge(f"the answer may have over {MAX_GROUPS:,} groups")
        if (most := max(count, self._groups)) > self._allowance:
            raise TooLarge(f"with {most:,} {items}, the exact query is quicker")

    def hold(self, size: int) -> None:
        """For bytes that are about to be kept until the statement ends."""
        self._bytes += size
        require_memory(self._bytes)

    def work(self, numbers: int) -> None:
        """For the numbers of a tally."""
        self._numbers += numbers
        scans = 1 + self.aggregates / AGGREGATES_PER_SCAN
        if self._numbers > NUMBERS_PER_ITEM * self._allowance * scans:
            raise TooLarge("over so many cells, the exact query is quicker")
