"""A report on plans in words and tables, for the terminal and the page alike."""

from pg_bayes.report.plans import Compared, PlansReport
from pg_bayes.report.wording import Section, number, place, reason

_RESULTS = {True: "identical", False: "DIFFERENT", None: "unknown"}


def headlines(report: PlansReport) -> list[tuple[str, str]]:
    """The totals, each with its meaning."""
    totals = report.totals
    figures = [
        (f"{number(totals.off_ms)} ms", "in all with pg_bayes.planner off"),
        (f"{number(totals.on_ms)} ms", "in all with it on"),
        (f"{totals.plans_changed:,}", f"of {len(report.queries):,} plans changed"),
        (f"{totals.faster:,}", "faster by over 20% plus 2 ms"),
        (f"{totals.slower:,}", "slower by as much"),
        (f"{totals.different:,}", "with different results"),
    ]
    if totals.timed_out:
        figures.append((f"{totals.timed_out:,}", f"timed out, and count as {report.timeout:g} s"))
    return figures if report.queries else []


def listings(report: PlansReport) -> list[Section]:
    """The queries that ran, and those that did not."""
    sections = [
        Section(
            "Run time, planning included",
            ["query", "off, ms", "on, ms", "effect", "plan", "results"],
            [[place(n, query.line), *_cells(query)] for n, query in enumerate(report.queries, 1)],
            [query.sql for query in report.queries],
        ),
        Section(
            "Failed",
            ["query", "reason"],
            [[place(n, q.line), reason(q.reason)] for n, q in enumerate(report.failed, 1)],
            [query.sql for query in report.failed],
        ),
    ]
    return [section for section in sections if section.rows]


def _cells(query: Compared) -> list[str]:
    return [
        ">" * query.off_timed_out + number(query.off_ms),
        ">" * query.on_timed_out + number(query.on_ms),
        "slower" if query.slower else "faster" if query.faster else "",
        "changed" if query.plan_changed else "same",
        _RESULTS[query.identical],
    ]
