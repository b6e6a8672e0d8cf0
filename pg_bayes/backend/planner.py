"""Row counts for the planner hook. Wherever a model refuses, PostgreSQL's estimate stands."""

import json
import sys
from types import FrameType
from typing import Any

from pg_bayes.backend import clauses
from pg_bayes.backend.records import fail
from pg_bayes.errors import Error
from pg_bayes.query.access import Access
from pg_bayes.query.aggregates import count_rows
from pg_bayes.query.changes.policy import require_current
from pg_bayes.query.joins.counter import JoinCounter
from pg_bayes.query.language.syntax import Expr
from pg_bayes.query.session import Session, is_refusal
from pg_bayes.query.states.filters import alternatives


class Planner:
    """Answers the questions of one planning after another: its scans, and then their joins."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._planning: int | None = None
        self._scans: dict[int, tuple[Access, Expr | None]] = {}
        self._counter = JoinCounter(session.catalog)
        self._numbers: dict[int, int] = {}  # the counter's, for the scans that it has taken in

    def rows(self, planning: int, request: str) -> list[float] | None:
        """What bayes.plan_rows() gives."""
        if _is_answering(sys._getframe().f_back):
            return None
        question = json.loads(request)
        try:
            if planning != self._planning:
                self._begin(planning)
            if "table" in question:
                return self._scan(question["member"], question["table"], question["clauses"])
            return self._join(question["members"], question["equalities"])
        except Error as error:
            if not is_refusal(error):
                fail(error)  # with its SQLSTATE, by which the hook knows a cancel
            return None

    def _begin(self, planning: int) -> None:
        self._scans, self._numbers = {}, {}
        self._counter = JoinCounter(self._session.catalog)
        self._session.catalog.refresh()
        self._planning = planning

    def _scan(self, member: int, oid: int, texts: list[str]) -> list[float]:
        """The rows that meet the clauses understood, and then the positions of the others."""
        access = self._session.catalog.tables[oid]
        changes = access.tables[0].changes(rough=True)
        access.model.begin(thrifty=True)
        parts = [clauses.simple(text, access) or self._general(text, access) for text in texts]
        used = tuple(filter(None, parts))
        condition = Expr("and", "", used) if used else None
        rows = _count(access, condition)
        if changes:
            require_current(access.model, condition, rows, changes, self._session.limit(None))
        self._scans[member] = access, condition
        return [rows, *(position for position, part in enumerate(parts) if not part)]

    def _join(self, members: list[int], equalities: list[Any]) -> list[float] | None:
        numbers = self._numbers
        for member in members:
            if member not in numbers:
                numbers[member] = self._counter.add(*self._scans[member])
        rows = self._counter.rows(
            [numbers[member] for member in members],
            [((numbers[a], left), (numbers[b], right)) for (a, left), (b, right) in equalities],
        )
        # Rows added since training may be all that the tables have in common.
        tables = (self._scans[member][0].tables[0] for member in members)
        if rows < 1 and any(table.changes(rough=True).added for table in tables):
            return None
        return [rows]

    def _general(self, text: str, access: Access) -> Expr | None:
        """A clause is tried by itself, so that a refusal does not cost the others."""
        try:
            clause = clauses.general(text, access, self._session.catalog)
            # Over several families, two columns' pairs of values take longer than most plans.
            if not access.model.network.exact and any(
                part.joint for part in alternatives(access.model, clause)
            ):
                return None
            count_rows(access.model, clause)
        except Error as error:
            if not is_refusal(error):
                raise
            return None
        return clause


def _count(access: Access, condition: Expr | None) -> float:
    if not condition:
        return access.model.network.rows
    return round(count_rows(access.model, condition)[0])


def _is_answering(frame: FrameType | None) -> bool:
    """Whether the query is pg_bayes's own, whose work on the models must not be disturbed."""
    while frame and not frame.f_globals.get("__name__", "").startswith("pg_bayes."):
        frame = frame.f_back
    return frame is not None
