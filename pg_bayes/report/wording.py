"""A report in words and tables, for the terminal and the page alike."""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import NamedTuple

from pg_bayes.report.outcome import Outcome, Status
from pg_bayes.report.results import Report
from pg_bayes.report.summary import KINDS, Coverage, Spread, Summary

_WORST = 5
_LONGEST_REASON = 200
_NOTHING = ""
_UNCOMPARED = (Status.EXACT, Status.SKIPPED, Status.FAILED)


class Section(NamedTuple):
    """A table. Where it lists queries, their SQL is kept apart from its rows, being long."""

    title: str
    names: list[str]
    rows: list[list[str]]
    queries: Sequence[str] = ()


def describe(report: Report) -> str:
    """What was compared with what."""
    model, count = report.model, len(report.queries)
    origin = "given" if report.seed is None else f"drawn with seed {report.seed}"
    change = "" if report.rows == model.rows else f"; the table has {report.rows:,} now"
    return (
        f"Model version {model.version} of {model.relation}"
        f"{', held exactly,' * report.network.exact} was trained on {model.rows:,} rows"
        f" at {model.trained_at:%Y-%m-%d %H:%M}{change}."
        f" {count:,} {'query' if count == 1 else 'queries'} {origin},"
        f" at max_error {report.max_error:g}: {report.summary.tally()}."
    )


def headlines(summary: Summary) -> list[tuple[str, str]]:
    """The few figures to read first, each with its meaning."""
    used, found = summary.used, []
    if summary.from_model is not None:
        found.append((_share(summary.from_model), "of queries answered from the model"))
    if used.error:
        found.append((percent(used.error.p50), "median error of those answers"))
        found.append((percent(used.error.p95), "error at the 95th percentile"))
    if used.bounds:
        found.append((_share(used.bounds["all"].share), "of their bounds held the truth"))
    if summary.speed_up and summary.overall_speed_up:
        found.append((_times(summary.speed_up.p50), "median speed-up of those answers"))
        found.append((_times(summary.overall_speed_up), "speed-up overall, with fallbacks"))
    return found


def figures(summary: Summary) -> list[Section]:
    """The tables that sum up the queries."""
    used, every = summary.used, summary.any_error
    error = _spreads(
        "Error",
        ("answers used", used.error, percent),
        ("all answers", every.error, percent),
        ("q-error of plain counts", every.count_q_error, number),
    )
    bounds = Section(
        "Bounds that held",
        ["", "answers used", "all answers"],
        [
            [kind.upper() if kind in KINDS[:3] else kind]
            + [_coverage(accuracy.bounds.get(kind)) for accuracy in (used, every)]
            for kind in every.bounds
        ],
    )
    planner = _spreads(
        "Q-error of filters' rows",
        ("model", summary.model_q_error, number),
        ("PostgreSQL's planner", summary.planner_q_error, number),
    )
    time = _spreads(
        "Time of the answers used",
        ("model, ms", summary.model_ms, number),
        ("exact query, ms", summary.exact_ms, number),
        ("speed-up", summary.speed_up, _times),
    )
    return [section for section in (error, bounds, planner, time) if section.rows]


def listings(report: Report) -> list[Section]:
    """The queries that need a look."""
    numbered = list(enumerate(report.queries, 1))
    wrong = sorted((q for q in numbered if q[1].error), key=lambda q: -(q[1].error or 0))
    sections = [
        _compared(title, [q for q in wrong if q[1].status is status][:_WORST])
        for title, status in (
            ("Worst answers used", Status.MODEL),
            ("Worst answers that the fallback replaces", Status.FALLBACK),
        )
    ]
    others = [(n, o) for n, o in numbered if o.status in _UNCOMPARED]
    rows = [[place(n, o.line), o.status, reason(o.reason or "")] for n, o in others]
    queries = [outcome.sql for _, outcome in others]
    sections.append(Section("Not compared", ["query", "status", "reason"], rows, queries))
    return [section for section in sections if section.rows]


def every_answer(report: Report) -> Section:
    """All of the queries that were compared, in their own order."""
    numbered = [(n, o) for n, o in enumerate(report.queries, 1) if o.error is not None]
    return _compared("Every answer", numbered)


def percent(share: float | None) -> str:
    if share is None:
        return _NOTHING
    if share > 1:
        return ">100%"
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.01%" if share < 1e-4 else f"{share:.{1 + (share < 0.1)}%}"


def number(value: float) -> str:
    return f"{value:,.{(value < 100) + (value < 10)}f}"


def place(position: int, line: int | None) -> str:
    return f"#{position}" if line is None else f"line {line}"


def reason(text: str) -> str:
    return shorten(text, _LONGEST_REASON)


def shorten(text: str, length: int) -> str:
    """Text on one line, of at most some length."""
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 3] + "..."


def _compared(title: str, numbered: Sequence[tuple[int, Outcome]]) -> Section:
    rows = [
        [place(n, o.line), percent(o.error), percent(o.bound)]
        + ([f"{r:,}" for r in astuple(o.filter_rows)] if o.filter_rows else [_NOTHING] * 3)
        for n, o in numbered
    ]
    names = ["query", "error", "bound", "true rows", "model", "planner"]
    return Section(title, names, rows, [outcome.sql for _, outcome in numbered])


def _spreads(title: str, *lines: tuple[str, Spread | None, Callable[[float], str]]) -> Section:
    rows = [
        [label, f"{s.queries:,}", *map(spell, (s.mean, s.p50, s.p95, s.p99, s.max))]
        for label, s, spell in lines
        if s
    ]
    return Section(title, ["", "queries", "mean", "median", "95%", "99%", "max"], rows)


def _coverage(coverage: Coverage | None) -> str:
    return f"{_share(coverage.share)} (of {coverage.values:,})" if coverage else _NOTHING


def _share(share: float) -> str:
    """Never rounded up to all."""
    return percent(share if share == 1 else min(share, 0.999))


def _times(factor: float) -> str:
    return f"{factor:,.{int(factor < 10)}f}x"
