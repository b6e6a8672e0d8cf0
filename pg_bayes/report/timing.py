"""Time one query under several settings, read-only and as a client's own statement."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import ceil, inf, isclose
from time import perf_counter
from typing import Any

import psycopg
from psycopg.pq.abc import PGresult

Settings = Mapping[str, str]
Row = tuple[tuple[bytes | None, ...], tuple[float, ...]]  # its other values, and its floats

OFF: Settings = {"pg_bayes.planner": "off"}
ON: Settings = {"pg_bayes.planner": "on"}

_MOST_ROUNDS = 7
_ENOUGH_SECONDS = 1.0
_TOLERANCES = {700: 1e-4, 701: 1e-9}  # of real and float8, whose sums depend on the rows' order


@dataclass
class Timing:
    """A query's runs under one choice of settings."""

    plan: str = ""
    ms: float = inf  # of the quickest run, or the timeout
    result: PGresult | None = field(default=None, repr=False)  # none if no run ended in time


@dataclass(frozen=True)
class Stopwatch:
    """Runs queries that are known to be one SELECT, for at most `timeout` seconds each."""

    connection: psycopg.Connection[Any]
    timeout: float
    least_rounds: int = 2  # the first run warms the caches for the others

    def race(self, query: str, choices: Sequence[Settings]) -> list[Timing]:
        """Take turns, in alternating order. Quick queries get more rounds."""
        timings = [Timing(self.plan(query, settings)) for settings in choices]
        turns, start = list(zip(choices, timings, strict=True)), perf_counter()
        for done in range(_MOST_ROUNDS):
            if done >= self.least_rounds and perf_counter() - start > _ENOUGH_SECONDS:
                break
            for settings, timing in turns:
                ms, result = self._run(query, settings)
                timing.ms, timing.result = min(timing.ms, ms), result or timing.result
            turns.reverse()
        return timings

    def plan(self, query: str, settings: Settings) -> str:
        """The plan's shape. Making it also loads the models."""
        with self._transaction(settings):
            lines = self.connection.execute(f"EXPLAIN (COSTS OFF) {query}".encode(), prepare=False)
            return "\n".join(line for (line,) in lines)

    def _run(self, query: str, settings: Settings) -> tuple[float, PGresult | None]:
        limit = ceil(1000 * self.timeout)
        try:
            with self._transaction({**settings, "statement_timeout": str(limit)}):
                start = perf_counter()
                cursor = self.connection.execute(query.encode(), prepare=False)
                return 1000 * (perf_counter() - start), cursor.pgresult
        except psycopg.errors.QueryCanceled:
            return limit, None

    @contextmanager
    def _transaction(self, settings: Settings) -> Iterator[None]:
        with self.connection.transaction(force_rollback=True):
            self.connection.execute("SET TRANSACTION READ ONLY", prepare=False)
            for setting in {"pg_bayes.approximate": "off", **settings}.items():
                self.connection.execute("SELECT pg_catalog.set_config(%s, %s, true)", setting)
            yield


def is_slower(ms: float, than: float) -> bool:
    """Whether a time is worse than another by more than 20% plus 2 ms."""
    return ms > 1.2 * than + 2


def same_results(first: Timing, second: Timing) -> bool | None:
    """Whether two results hold the same rows, in any order. Unknown after a timeout."""
    if not first.result or not second.result:
        return None
    types = [first.result.ftype(column) for column in range(first.result.nfields)]
    tolerances = {n: _TOLERANCES[type_] for n, type_ in enumerate(types) if type_ in _TOLERANCES}
    ours, theirs = (_rows(result, tolerances) for result in (first.result, second.result))
    tolerance = max(tolerances.values(), default=0)
    return len(ours) == len(theirs) and all(
        a[0] == b[0]
        and all(isclose(x, y, rel_tol=tolerance) for x, y in zip(a[1], b[1], strict=True))
        for a, b in zip(ours, theirs, strict=True)
    )


def _rows(result: PGresult, floats: Mapping[int, float]) -> list[Row]:
    rows: list[Row] = []
    for number in range(result.ntuples):
        cells = [result.get_value(number, column) for column in range(result.nfields)]
        numbers = {n: float(cell) for n in floats if (cell := cells[n]) and cell != b"NaN"}
        others = tuple(b"" if n in numbers else cell for n, cell in enumerate(cells))
        rows.append((others, tuple(numbers.values())))
    return sorted(rows, key=lambda row: (repr(row[0]), row[1]))
