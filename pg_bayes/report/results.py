"""A finished report."""

import json
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import cached_property
from math import isfinite
from typing import Any

from pg_bayes.model.network import Network
from pg_bayes.report.outcome import Outcome
from pg_bayes.report.summary import Summary, summarize
from pg_bayes.store.models import ModelInfo


@dataclass(frozen=True)
class Report:
    """A model's answers beside the true ones."""

    model: ModelInfo
    network: Network = field(repr=False)
    rows: int  # in the table now
    max_error: float
    seed: int | None  # of the queries, if they were drawn
    made_at: datetime
    queries: list[Outcome] = field(repr=False)

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.queries)

    def failure(self, above: float) -> str | None:
        """Why the model fails a check on the 95th percentile of its answers' error, if it does."""
        table, error = self.model.relation, self.summary.used.error
        if not error:
            counts = self.summary.tally()
            return f"the model of {table} answered no query ({counts}), so nothing was checked"
        if error.p95 <= above:
            return None
        return (
            f"the model of {table} is off by {100 * error.p95:.4g}% at the 95th percentile"
            f" of its answers ({error.queries:,}), which is above {100 * above:g}%"
        )

    def to_json(self) -> str:
        """Every figure, as one object. What is infinite is null."""
        content = {
            "model": {**asdict(self.model), "exact": self.network.exact},
            "rows": self.rows,
            "max_error": self.max_error,
            "seed": self.seed,
            "made_at": self.made_at,
            "summary": asdict(self.summary),
            "queries": [asdict(outcome) for outcome in self.queries],
        }
        return as_json(content)

    def to_html(self) -> str:
        """One page that needs no network and no scripts."""
        from pg_bayes.report.page import render  # matplotlib is slow to import

        return render(self)


def as_json(content: dict[str, Any]) -> str:
    return json.dumps(_plain(content), allow_nan=False)


def _plain(value: Any) -> Any:
    match value:
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case datetime():
            return value.isoformat(timespec="seconds")
        case float() if not isfinite(value):
            return None
    return value
