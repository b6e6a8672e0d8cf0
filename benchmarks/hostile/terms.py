"""Conditions that mark out a planted part of a table, and the columns that they are drawn from."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random


@dataclass(frozen=True)
class Term:
    """A condition, and the ways for a query to come close to it."""

    on: str
    overlapping: str
    beside: str
    key: str  # groups rows so that those of `on` stand apart


def conjunction(terms: Iterable[Term]) -> str:
    return " AND ".join(term.on for term in terms)


def between(expression: str, low: int, high: int) -> Term:
    """A range of a whole number that has few values."""
    width = high - low + 1
    step = (width + 1) // 2
    beside = low - width if low >= width else high + 1
    return Term(
        f"{expression} BETWEEN {low} AND {high}",
        f"{expression} BETWEEN {low - step} AND {high - width // 2}",
        f"{expression} BETWEEN {beside} AND {beside + width - 1}",
        expression,
    )


def window(column: str, start: datetime, end: datetime, unit: str) -> Term:
    def shifted(share: float) -> str:
        low, high = (moment + (end - start) * share for moment in (start, end))
        return f"{column} >= '{low:%F %T}' AND {column} < '{high:%F %T}'"

    return Term(shifted(0), shifted(-0.5), shifted(1), f"date_trunc('{unit}', {column})")


def compared(column: str, operator: str, value: object, near: object) -> Term:
    on = f"{column} {operator} '{value}'"
    return Term(on, f"{column} {operator} '{near}'", f"NOT {on}", f"({on})")


@dataclass(frozen=True)
class Category:
    """A column of `size` values. With a skew over 1, the first are the most frequent."""

    name: str
    size: int
    skew: float = 1
    nulls: float = 0
    text: bool = False

    def sql(self) -> str:
        value = f"floor({self.size} * random() ^ {self.skew})::int"
        if self.text:
            value = f"'{self.name[0]}' || lpad({value}::text, 3, '0')"
        return f"CASE WHEN random() >= {self.nulls} THEN {value} END" if self.nulls else value

    def literal(self, code: int) -> str:
        return f"'{self.name[0]}{code:03}'" if self.text else str(code)

    def share(self, codes: range) -> float:
        low, high = ((code / self.size) ** (1 / self.skew) for code in (codes.start, codes.stop))
        return float(high - low) * (1 - self.nulls)

    def codes(self, rng: Random, share: float) -> range:
        """Neighbouring values, never all, that hold about a share of the rows."""

        def misfit(codes: range) -> float:
            ratio = self.share(codes) / share
            return max(ratio, 1 / ratio)

        starts = rng.sample(range(self.size), min(self.size, 4))
        runs = (range(a, b + 1) for a in starts for b in range(a, self.size - (a == 0)))
        return min(runs, key=misfit)

    def term(self, codes: range) -> Term:
        count = len(codes)
        if codes.stop < self.size:
            beside = range(codes.stop, min(codes.stop + count, self.size))
            overlapping = range(codes.start + count // 2, beside.start + (len(beside) + 1) // 2)
        else:
            beside = range(max(codes.start - count, 0), codes.start)
            overlapping = range(beside.start + len(beside) // 2, codes.stop - count // 2)
        on = self._among(codes)
        key = self.name if count <= 4 else f"CASE WHEN {on} THEN 'in' ELSE 'out' END"
        return Term(on, self._among(overlapping), self._among(beside), key)

    def one(self, code: int) -> Term:
        return self.term(range(code, code + 1))

    def some(self, rng: Random, share: float) -> Term:
        return self.term(self.codes(rng, share))

    def _among(self, codes: range) -> str:
        if len(codes) == 1:
            return f"{self.name} = {self.literal(codes[0])}"
        if len(codes) <= 4:
            return f"{self.name} IN ({', '.join(map(self.literal, codes))})"
        return f"{self.name} BETWEEN {self.literal(codes[0])} AND {self.literal(codes[-1])}"


@dataclass(frozen=True)
class Period:
    """A column of times that rise with the rows' numbers."""

    name: str
    start: datetime
    days: int

    def sql(self, rows: int) -> str:
        seconds = f"(id - random()) * {self.days * 86400 / rows}::float8"
        return f"timestamptz '{self.start}' + make_interval(secs => {seconds})"

    def day(self, share: float) -> datetime:
        return self.start + timedelta(days=int(self.days * share))

    def some(self, rng: Random, share: float) -> Term:
        """A window with about a share of the rows: a calendar day, week or month where one fits."""
        days = max(1, round(self.days * min(share, 0.9)))
        start = self.start + timedelta(days=rng.randrange(self.days - days))
        if 5 <= days <= 10:
            start -= timedelta(days=start.weekday())
            return window(self.name, start, start + timedelta(days=7), "week")
        if 20 <= days <= 45:
            start = start.replace(day=1)
            return window(self.name, start, (start + timedelta(days=31)).replace(day=1), "month")
        unit = "day" if days < 5 else "week" if days < 20 else "month"
        return window(self.name, start, start + timedelta(days=days), unit)
