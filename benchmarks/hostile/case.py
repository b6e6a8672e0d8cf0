"""What a kind of hostile table hands over: how to make it, and where to aim at it."""

from dataclasses import dataclass, field

from benchmarks.hostile.tables import Table
from benchmarks.hostile.terms import Category, Period, Term


@dataclass(frozen=True)
class Measure:
    sql: str
    typical: float  # near its mean, for thresholds


@dataclass(frozen=True)
class Target:
    """A planted part, and what shows it: a measure, the share of rows with a flag, or its size."""

    terms: list[Term]
    measure: Measure | None = None
    flag: str | None = None


@dataclass
class Subject:
    """A table or a join, and the pieces that its queries are made of."""

    source: str
    rows: int
    facets: list[Category | Period]  # for broad filters
    keys: list[str]
    measures: list[Measure]
    flags: list[str]
    counted: list[str]  # for count(x) and count(DISTINCT x)
    targets: list[Target] = field(default_factory=list)
    required: str | None = None  # a condition of every query


@dataclass
class Case:
    tables: list[Table]  # each after those that it refers to
    subjects: list[Subject]
    zone: str = "UTC"
    small: tuple[str, ...] = ()  # the tables that a model may hold whole
