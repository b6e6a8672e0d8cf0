"""Running stored programs in a backend."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pg_bayes.backend.database import ServerDatabase
from pg_bayes.btl import stored
from pg_bayes.btl.dynamic import DynamicProgram
from pg_bayes.btl.graph import Graph
from pg_bayes.btl.program import Program
from pg_bayes.errors import InvalidInput
from pg_bayes.query.access import Catalog
from pg_bayes.query.language.statement import EXTRAS, check
from pg_bayes.store import programs


@contextmanager
def _refusing_deep_nests() -> Iterator[None]:
    """jsonb nests deeper than Python can read or print."""
    try:
        yield
    except RecursionError:
        raise InvalidInput(
            "the evidence is nested too deeply", "Give each name a value or a list of values."
        ) from None


class Programs:
    """One backend's programs. They are cached across roles, and each call checks its own role."""

    def __init__(self, db: ServerDatabase, catalog: Catalog) -> None:
        self._db = db
        self._catalog = catalog
        self._find = db.prepare(programs.FIND)

    @_refusing_deep_nests()
    def infer(
        self, name: str, query: list[str] | None, given: str
    ) -> tuple[list[str], list[float]]:
        """The values and their probabilities."""
        evidence = json.loads(given, parse_int=str)  # int() refuses the longest that jsonb holds
        if not isinstance(evidence, dict):
            raise InvalidInput("given must be a JSON object", 'Write it as in {"smoker": "yes"}.')
        if query is not None and not all(isinstance(asked, str) for asked in query):
            raise InvalidInput("query must be an array of names", "Write it as in '{rain,wet}'.")
        found = self._program(name).infer(query or None, evidence)
        return list(found), list(found.values())

    def readings_query(self, name: str, readings: str) -> str:
        """The exact query for a dynamic network's readings. A wrong name is refused first."""
        self._dynamic(name)
        return check(self._db, readings).exact_json()

    @_refusing_deep_nests()
    def track(
        self, name: str, rows: list[str], smooth: bool
    ) -> tuple[list[int], list[str], list[float]]:
        """Each step's number, and its states with their probabilities."""
        program = self._dynamic(name)
        steps = (program.smooth if smooth else program.filter)(map(self._reading, rows))
        return (
            [number for number, states in enumerate(steps, 1) for _ in states],
            [state for states in steps for state in states],
            [chance for states in steps for chance in states.values()],
        )

    def _reading(self, row: str) -> dict[str, Any]:
        self._db.poll()
        reading = json.loads(row, parse_int=str)
        return {name: value for name, value in reading.items() if name not in EXTRAS}

    def _dynamic(self, name: str) -> DynamicProgram:
        program = self._program(name)
        if not isinstance(program, DynamicProgram):
            raise InvalidInput(
                f'program "{name}" is not a dynamic network',
                "Run it with bn_infer(), or give it the functions initial() and step(state).",
                "42809",
            )
        return program

    def _program(self, name: str) -> Program | DynamicProgram:
        self._catalog.refresh()
        checked, key = self._catalog.checked, ("program", name)
        if key not in checked:
            checked[key] = self._find(name)[0][0]
        return self._catalog.cache.get(key, checked[key], partial(self._read, name))

    def _read(self, name: str) -> Program | DynamicProgram:
        graph, plan = stored.load(programs.read_parts(self._db, name))
        if not isinstance(graph, Graph):
            return DynamicProgram(graph, poll=self._db.poll)
        try:
            return Program(graph, orders=plan, poll=self._db.poll)
        except ValueError:
            raise stored.damaged() from None
