"""The figures of a report, from the outcomes of its queries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pg_bayes.report.outcome import Outcome, Status
from pg_bayes.report.scoring import q_error

KINDS = ("count", "sum", "avg", "other")


@dataclass(frozen=True)
class Spread:
    """A figure over some queries. Each percentile is a value that occurred."""

    queries: int
    mean: float
    p50: float
    p90: float
    p95: float
    p99: float
    max: float


@dataclass(frozen=True)
class Coverage:
    """How often bounds held the true value."""

    values: int
    held: int
    share: float


@dataclass(frozen=True)
class Accuracy:
    """How good some of the model's answers were."""

    error: Spread | None
    count_q_error: Spread | None
    bounds: dict[str, Coverage]  # for `all`, and for each kind that occurs


@dataclass(frozen=True)
class Summary:
    """A figure that no query gave is None."""

    queries: dict[str, int]  # by status
    from_model: float | None  # the share of those that ran
    used: Accuracy  # the answers that a caller gets from the model
    any_error: Accuracy  # all that the model has, whatever their bounds
    model_q_error: Spread | None  # on the rows that filters keep
    planner_q_error: Spread | None
    model_ms: Spread | None  # on the answers used, as are the next two
    exact_ms: Spread | None
    speed_up: Spread | None
    overall_speed_up: float | None  # of all the queries together, with their fallbacks

    def tally(self) -> str:
        """The queries by status, in words."""
        return ", ".join(f"{count:,} {status}" for status, count in self.queries.items() if count)


def summarize(outcomes: Sequence[Outcome]) -> Summary:
    used = [o for o in outcomes if o.status is Status.MODEL]
    ran = [o for o in outcomes if o.exact_ms is not None]
    filters = [o.filter_rows for o in outcomes if o.filter_rows]
    exact_ms = sum(o.exact_ms or 0 for o in ran)
    spared_ms = sum(o.exact_ms or 0 for o in used) - sum(o.model_ms or 0 for o in ran)
    return Summary(
        queries={status.value: sum(o.status is status for o in outcomes) for status in Status},
        from_model=len(used) / len(ran) if ran else None,
        used=_accuracy(used),
        any_error=_accuracy(outcomes),
        model_q_error=_spread(q_error(rows.model, rows.true) for rows in filters),
        planner_q_error=_spread(q_error(rows.planner, rows.true) for rows in filters),
        model_ms=_spread(o.model_ms for o in used),
        exact_ms=_spread(o.exact_ms for o in used),
        speed_up=_spread(o.exact_ms / o.model_ms for o in used if o.exact_ms and o.model_ms),
        overall_speed_up=exact_ms / (exact_ms - spared_ms) if ran else None,
    )


def _accuracy(outcomes: Sequence[Outcome]) -> Accuracy:
    bounds = {}
    for kind in ("all", *KINDS):
        columns = [c for o in outcomes for c in o.columns if kind in ("all", c.kind)]
        values, held = sum(c.values for c in columns), sum(c.held for c in columns)
        if values:
            bounds[kind] = Coverage(values, held, held / values)
    return Accuracy(
        _spread(o.error for o in outcomes), _spread(o.q_error for o in outcomes), bounds
    )


def _spread(figures: Iterable[float | None]) -> Spread | None:
    if not (known := [figure for figure in figures if figure is not None]):
        return None
    percentiles = np.percentile(known, [50, 90, 95, 99, 100], method="inverted_cdf")
    return Spread(len(known), float(np.mean(known)), *map(float, percentiles))
