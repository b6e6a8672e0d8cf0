"""The plots of a report's queries."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, Formatter, FuncFormatter, NullLocator

from pg_bayes.report.canvas import BLUE, GREY, ORANGE, Picture, picture
from pg_bayes.report.outcome import FilterRows, Outcome, Status
from pg_bayes.report.plans import Compared
from pg_bayes.report.results import Report

Points = Sequence[tuple[float, float]]

_SERIES = ((Status.FALLBACK, "falls back", ORANGE), (Status.MODEL, "answer used", BLUE))
_MAX_POINTS = 1500  # in a series
_LEAST, _MOST = 1e-3, 1e24  # the sizes that a logarithmic axis shows
_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:g}%")


def plots(report: Report) -> list[Picture]:
    """Those plots that have something to show."""
    answers = [outcome for outcome in report.queries if outcome.error is not None]
    filters = [outcome.filter_rows for outcome in answers if outcome.filter_rows]
    candidates = [
        (
            any(column.points for outcome in answers for column in outcome.columns),
            "Estimate against truth",
            "A point for a group's value, without its sign. Zero is drawn at 0.001.",
            partial(_estimates, answers),
        ),
        (
            answers,
            "Error by selectivity",
            "A point for each query. The fewer rows it keeps, the harder it is.",
            partial(_errors, answers, report.max_error),
        ),
        (
            answers,
            "Latency",
            "Both warm, as the client sees them, for every query that the model can answer.",
            partial(_latency, answers),
        ),
        (
            filters,
            "Planner against model",
            "The rows that each filter keeps, as PostgreSQL's planner and the model expect.",
            partial(_planner, filters),
        ),
    ]
    return [picture(title, caption, draw) for shown, title, caption, draw in candidates if shown]


def run_times(queries: Sequence[Compared]) -> list[Picture]:
    """The plot of a report on plans, if any query ran."""
    caption = (
        "A point for each query. Those below the line are quicker with the models' row counts."
    )
    return [picture("On against off", caption, partial(_run_times, queries))] if queries else []


def _run_times(queries: Sequence[Compared], figure: Figure) -> None:
    axes = figure.subplots()
    for changed, label, colour in ((False, "same plan", GREY), (True, "plan changed", BLUE)):
        points = [(q.off_ms, q.on_ms) for q in queries if q.plan_changed == changed]
        _scatter(axes, points, label, colour)
    _against_truth(axes, "milliseconds with pg_bayes.planner off", "with it on")


def _estimates(answers: Sequence[Outcome], figure: Figure) -> None:
    axes = figure.subplots()
    for status, label, colour in _SERIES:
        points = [p for o in answers if o.status is status for c in o.columns for p in c.points]
        sizes = np.clip(np.abs(points), _LEAST, _MOST).tolist()
        _scatter(axes, sizes, label, colour, area=9)
    _against_truth(axes, "true value", "estimate")


def _planner(filters: Sequence[FilterRows], figure: Figure) -> None:
    axes = figure.subplots()
    _scatter(axes, [(max(f.true, 1), max(f.planner, 1)) for f in filters], "planner", GREY)
    _scatter(axes, [(max(f.true, 1), max(f.model, 1)) for f in filters], "model", BLUE)
    _against_truth(axes, "true rows", "estimated rows")


def _errors(answers: Sequence[Outcome], max_error: float, figure: Figure) -> None:
    axes = figure.subplots()
    least = min(0.02, *(o.selectivity or 1 for o in answers)) / 2  # where an empty filter goes
    for status, label, colour in _SERIES:
        points = [(o.selectivity or least, o.error or 0) for o in answers if o.status is status]
        _scatter(axes, points, label, colour)
    if max_error < 1:
        axes.axhline(max_error, color=GREY, linewidth=0.8, linestyle="--", label="max_error")
    axes.set_xscale("log")
    axes.set_yscale("symlog", linthresh=1e-3, linscale=0.6)
    axes.set(xlim=(least / 1.5, 1.5), ylim=(-1.5e-4, 1.4))
    _label(axes.xaxis, "share of the table's rows that the filter keeps", _PERCENT)
    _label(axes.yaxis, "error", _PERCENT)
    _legend(axes)


def _latency(answers: Sequence[Outcome], figure: Figure) -> None:
    axes = figure.subplots()
    for label, colour, times in (
        ("exact query", GREY, [o.exact_ms or 0 for o in answers]),
        ("model", BLUE, [o.model_ms or 0 for o in answers]),
    ):
        axes.ecdf(times, label=label, color=colour, linewidth=2)
    axes.set_xscale("log")
    _whole_decades(axes)
    axes.set_ylim(0, 1.03)
    _label(axes.xaxis, "milliseconds", FuncFormatter(lambda time, _: f"{time:,g}"))
    _label(axes.yaxis, "queries done", _PERCENT)
    _legend(axes)


def _scatter(axes: Axes, points: Points, label: str, colour: str, area: float = 18) -> None:
    if points:
        xs, ys = zip(*points[:: len(points) // _MAX_POINTS + 1], strict=True)
        axes.scatter(xs, ys, area, colour, alpha=0.6, linewidths=0, label=label)


def _against_truth(axes: Axes, across: str, up: str) -> None:
    ends = axes.dataLim.get_points()
    limits = ends.min() / 2, ends.max() * 2
    axes.plot(limits, limits, color=GREY, linewidth=0.6, zorder=0.9)
    axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits)
    large = EngFormatter(sep="")
    short = FuncFormatter(lambda value, _: f"{value:g}" if value < 1 else large(value))
    _label(axes.xaxis, across, short)
    _label(axes.yaxis, up, short)
    _legend(axes)


def _whole_decades(axes: Axes) -> None:
    """Otherwise a narrow range has no tick."""
    low, high = np.log10(axes.dataLim.intervalx)
    axes.set_xlim(10 ** np.floor(low), 10 ** (np.floor(high) + 1))


def _label(axis: Axis, text: str, formatter: Formatter) -> None:
    axis.set_label_text(text)
    axis.set_major_formatter(formatter)
    axis.set_minor_locator(NullLocator())


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3, reverse=True, markerscale=1.5)
