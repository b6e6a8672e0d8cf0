"""Hold answers to the contract, value by value. Nothing here comes from the code under test."""

import math
from dataclasses import dataclass, field
from typing import Any

from benchmarks.hostile.queries import Query

Row = dict[str, Any]
MAX_ERROR = 0.1
# The targets: of inexact values within their bounds, of answers off by more than MAX_ERROR, and
# for the worst of those.
HELD, OFF, WORST = 0.93, 0.02, 0.2
_ROUNDING = 1e-6


@dataclass
class Verdict:
    """How one answer fared."""

    query: Query
    error: float = 0
    reason: str = ""  # where the error is
    inexact: int = 0  # values whose bounds have a width
    held: int = 0  # those of them that are within their bounds
    falsely_exact: str = ""  # a wrong value whose bounds have none

    def note(self, error: float, reason: str) -> None:
        if error > self.error:
            self.error, self.reason = error, reason


def judge(query: Query, truth: list[Row], answer: list[Row]) -> Verdict:
    """A missing row or a NULL counts as 0. An invented row is an infinite error."""
    verdict = Verdict(query)
    true, given = (
        {tuple(row[k] for k in query.keys): row for row in rows} for rows in (truth, answer)
    )
    if len(given) < len(answer):
        verdict.note(math.inf, "a row is repeated")
    for key in given:
        if key not in true:
            verdict.note(math.inf, f"the row {list(key)} is invented")
    for name in query.values:
        floor = max((abs(row[name] or 0) for row in truth), default=0) / 100
        for key, row in true.items():
            label = f"{name} of {list(key)}" if key else name
            _judge_value(verdict, label, row[name], given.get(key), name, floor)
    return verdict


def _judge_value(
    verdict: Verdict, label: str, true: float | None, row: Row | None, name: str, floor: float
) -> None:
    given = row[name] if row else None
    bounds = row["_bounds"].get(name) if row else None
    miss = abs(float(given or 0) - (true or 0))
    wrong = not miss <= _ROUNDING * abs(true or 0)  # so that NaN is wrong
    reason = f"{label} is {true}, given as {given} within {bounds}" if row else f"{label} is absent"
    if wrong:
        scale = max(abs(true or 0), floor)
        verdict.note(miss / scale if scale and math.isfinite(miss) else math.inf, reason)
    if not bounds or None in bounds:
        return
    low, high = map(float, bounds)
    if low == high and wrong:
        verdict.note(math.inf, reason)
        verdict.falsely_exact = reason
    elif low != high and true is not None:
        verdict.inexact += 1
        verdict.held += not wrong or low <= true <= high


@dataclass
class Score:
    """The verdicts on the model's answers: by default, and when any error is accepted."""

    asked: int = 0
    default: list[Verdict] = field(default_factory=list)
    forced: list[Verdict] = field(default_factory=list)

    def __add__(self, other: "Score") -> "Score":
        return Score(
            self.asked + other.asked, self.default + other.default, self.forced + other.forced
        )

    @property
    def off(self) -> float:
        return sum(v.error > MAX_ERROR for v in self.default) / max(len(self.default), 1)

    @property
    def worst(self) -> float:
        return max((verdict.error for verdict in self.default), default=0)

    @property
    def falsely_exact(self) -> int:
        return sum(bool(verdict.falsely_exact) for verdict in self.forced)

    def missed_targets(self) -> list[str]:
        missed = [
            f"{held(verdicts):.1%} of {inexact(verdicts)} inexact values are in bounds {when}"
            for when, verdicts in (("by default", self.default), ("at infinity", self.forced))
            if held(verdicts) < HELD
        ]
        if self.off > OFF:
            missed.append(f"{self.off:.1%} of {len(self.default)} answers pass max_error")
        if self.worst > WORST:
            missed.append(f"the worst error is {self.worst:.3g}")
        if self.falsely_exact:
            missed.append(f"{self.falsely_exact} answers at infinity call a wrong value exact")
        return missed

    def offenders(self, count: int) -> list[str]:
        """The worst answers by default, then false claims to be exact, then the most misses."""
        off = sorted((v for v in self.default if v.error > MAX_ERROR), key=lambda v: -v.error)
        missing = sorted(
            (v for v in self.forced if v.held < v.inexact), key=lambda v: v.held - v.inexact
        )
        found = [(v, f"off by {v.error:.3g}: {v.reason}") for v in off]
        found += [(v, f"at infinity, {v.falsely_exact}") for v in self.forced if v.falsely_exact]
        if held(self.forced) < HELD:
            found += [(v, f"at infinity, {v.held} of {v.inexact} bounds hold") for v in missing]
        return [f"-- {v.query.aim}; {what}\n{v.query.sql};" for v, what in found[:count]]


def inexact(verdicts: list[Verdict]) -> int:
    return sum(verdict.inexact for verdict in verdicts)


def held(verdicts: list[Verdict]) -> float:
    """The share of inexact values that are within their bounds."""
    count = inexact(verdicts)
    return sum(verdict.held for verdict in verdicts) / count if count else 1
