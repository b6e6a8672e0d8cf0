"""What came of one query in a report."""

from dataclasses import dataclass, field
from enum import StrEnum

from pg_bayes.report.scoring import ColumnScore


class Status(StrEnum):
    MODEL = "model"  # the model's answer is within max_error, so a caller gets it
    FALLBACK = "fallback"  # the model has an answer, but its bound is over max_error
    EXACT = "exact"  # the model has no answer
    SKIPPED = "skipped"  # it is about another table
    FAILED = "failed"  # it is not valid, or would write


@dataclass(frozen=True)
class FilterRows:
    """The rows that a query's filter keeps, and two estimates of that."""

    true: int
    model: int
    planner: int


@dataclass(frozen=True)
class Outcome:
    """A query's figures. Those that its status rules out are None."""

    sql: str
    line: int | None
    status: Status
    reason: str | None = None  # why a caller does not get the model's answer
    error: float | None = None
    bound: float | None = None  # on the error, as the model stated it
    q_error: float | None = None  # of a plain count
    groups: int | None = None
    missing: int | None = None
    invented: int | None = None
    selectivity: float | None = None
    filter_rows: FilterRows | None = None
    model_ms: float | None = None
    exact_ms: float | None = None
    columns: list[ColumnScore] = field(default_factory=list)
