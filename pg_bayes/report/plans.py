"""A workload's run time with pg_bayes.planner off and on."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import cached_property

import psycopg

from pg_bayes.errors import Error
from pg_bayes.query.language.statement import check
from pg_bayes.report.queries import Source
from pg_bayes.report.results import as_json
from pg_bayes.report.timing import OFF, ON, Stopwatch, Timing, is_slower, same_results
from pg_bayes.store.database import Database


@dataclass(frozen=True)
class Compared:
    """A query that ran both ways. A time is the timeout where no run ended."""

    sql: str
    line: int | None
    off_ms: float
    on_ms: float
    off_timed_out: bool
    on_timed_out: bool
    identical: bool | None
    plan_changed: bool
    off_plan: str
    on_plan: str

    @property
    def faster(self) -> bool:
        """With the same plan, a gain is only noise."""
        return self.plan_changed and is_slower(self.off_ms, self.on_ms)

    @property
    def slower(self) -> bool:
        return is_slower(self.on_ms, self.off_ms) or self.on_timed_out > self.off_timed_out


@dataclass(frozen=True)
class Failed:
    sql: str
    line: int | None
    reason: str


@dataclass(frozen=True)
class Totals:
    """The sums of the times, and counts of queries."""

    off_ms: float
    on_ms: float
    plans_changed: int
    faster: int
    slower: int
    different: int
    timed_out: int


@dataclass(frozen=True)
class PlansReport:
    """What the models' row counts do to a workload."""

    timeout: float
    made_at: datetime
    queries: list[Compared] = field(repr=False)
    failed: list[Failed] = field(repr=False)

    @cached_property
    def totals(self) -> Totals:
        queries = self.queries
        return Totals(
            off_ms=sum(query.off_ms for query in queries),
            on_ms=sum(query.on_ms for query in queries),
            plans_changed=sum(query.plan_changed for query in queries),
            faster=sum(query.faster for query in queries),
            slower=sum(query.slower for query in queries),
            different=sum(query.identical is False for query in queries),
            timed_out=sum(query.off_timed_out or query.on_timed_out for query in queries),
        )

    @property
    def verdict(self) -> str:
        """What to do, in a sentence."""
        totals = self.totals
        if not self.queries:
            return "No query ran, so there is nothing to judge."
        if totals.different:
            return (
                "Some results differ. Check those queries for a LIMIT through ties, volatile"
                " functions or concurrent writes before you turn pg_bayes.planner on."
            )
        if not totals.plans_changed:
            return "Leave pg_bayes.planner off: it changes no plan."
        if not totals.faster or totals.on_ms >= totals.off_ms:
            return "Leave pg_bayes.planner off: this workload does not gain from it."
        saved = f"it saves {1 - totals.on_ms / totals.off_ms:.1%} of the time"
        if totals.slower:
            return f"Turn pg_bayes.planner on, except for the slower queries: {saved}."
        return f"Turn pg_bayes.planner on: {saved}, and no query is slower."

    def to_json(self) -> str:
        """Every figure, as one object."""
        return as_json({"verdict": self.verdict, "totals": asdict(self.totals), **asdict(self)})

    def to_html(self) -> str:
        """One page that needs no network and no scripts."""
        from pg_bayes.report.page import render_plans  # matplotlib is slow to import

        return render_plans(self)


def compare_plans(
    db: Database,
    stopwatch: Stopwatch,
    sources: Sequence[Source],
    progress: Callable[[str, float], None],
) -> PlansReport:
    """Run each query both ways. One that fails does not stop the rest."""
    compared, failed = [], []
    for done, source in enumerate(sources):
        progress(f"query {done + 1:,} of {len(sources):,}", done / len(sources))
        try:
            off, on = stopwatch.race(check(db, source.sql).text, (OFF, ON))
        except (Error, psycopg.Error) as error:
            if stopwatch.connection.closed:
                raise
            failed.append(Failed(*source, str(error).partition("\n")[0]))
            continue
        compared.append(_compared(source, off, on))
    return PlansReport(stopwatch.timeout, datetime.now().astimezone(), compared, failed)


def _compared(source: Source, off: Timing, on: Timing) -> Compared:
    return Compared(
        *source,
        off_ms=off.ms,
        on_ms=on.ms,
        off_timed_out=off.result is None,
        on_timed_out=on.result is None,
        identical=same_results(off, on),
        plan_changed=off.plan != on.plan,
        off_plan=off.plan,
        on_plan=on.plan,
    )
