"""The ordinary table in which each kind plants its effects."""

import math
from datetime import datetime, timedelta
from random import Random

from benchmarks.hostile.case import Case, Measure, Subject, Target
from benchmarks.hostile.tables import EXPONENTIAL, NORMAL, Table, cases, scattered
from benchmarks.hostile.terms import Category, Period, Term, conjunction

AMOUNT = Measure("amount", 100)
DURATION = Measure("duration", 1000)
FAILED = "status = 'failed'"
_SMALLEST, _LARGEST = 0.0005, 0.2


class Scene:
    """Events with a time, four categories and a visitor. `finish` adds measures and a status."""

    def __init__(self, name: str, seed: int, rows: int) -> None:
        self.seed, self.rows = seed, rows
        self.rng = rng = Random(name)
        start = datetime(2023, 1, 1) + timedelta(days=rng.randrange(500))
        self.period = Period("ts", start, rng.randint(120, 540))
        self.channel = self.category("channel", 3, 6, text=True)
        self.region = self.category("region", 7, 14, text=True)
        self.product = self.category("product", 18, 45)
        self.tenant = self.category("tenant", 80, 300)
        self.categories = [self.channel, self.region, self.product, self.tenant]
        self.table = Table.numbered(name, rows)
        self.table.set(
            ts=self.period.sql(rows),
            **{category.name: category.sql() for category in self.categories},
            visitor=Category("visitor", rows // rng.randint(2, 8), rng.uniform(1, 2)).sql(),
        )
        self.subject = Subject(
            source=name,
            rows=rows,
            facets=[self.period, *self.categories],
            keys=[
                *("channel", "channel", "region", "region", "product", "status"),
                *("date_trunc('month', ts)", "extract(quarter FROM ts)"),
            ],
            measures=[AMOUNT, DURATION],
            flags=[FAILED, "status = 'done'", "amount > 100", "duration < 800"],
            counted=["tenant", "product", "visitor", "duration"],
        )
        self._effects: dict[str, list[tuple[str, object]]] = {
            effect: [] for effect in ("amount", "duration", "status")
        }

    def category(self, name: str, fewest: int, most: int, text: bool = False) -> Category:
        rng = self.rng
        nulls = rng.choice([0, 0, 0.002, 0.05])
        return Category(name, rng.randint(fewest, most), rng.uniform(1, 2.2), nulls, text)

    def shares(self, count: int, largest: float = _LARGEST) -> list[float]:
        """Sizes of segments, smallest first: one from each step of a logarithmic scale."""
        steps = ((step + self.rng.random()) / count for step in range(count))
        return [_SMALLEST * (largest / _SMALLEST) ** step for step in steps]

    def segment(self, share: float) -> list[Term]:
        """Two or three categories, or one and a window of time, with about a share of the rows."""
        rng = self.rng
        count, timed = rng.choice([(2, False), (3, False), (1, True)])
        chosen = sorted(rng.sample(self.categories, count), key=lambda category: category.size)
        terms = []
        for number, category in enumerate(chosen):
            codes = category.codes(rng, share ** (1 / (count + timed - number)))
            share = min(share / category.share(codes), 0.9)
            terms.append(category.term(codes))
        return [*terms, self.period.some(rng, share)] if timed else terms

    def strength(self) -> float:
        """A factor from just over the tolerated error to several times, up or down."""
        return round(math.exp(self.rng.uniform(0.2, 1.6) * self.rng.choice([1, 1, -1])), 2)

    def aim(
        self, terms: list[Term], measure: Measure | None = None, flag: str | None = None
    ) -> None:
        self.subject.targets.append(Target(terms, measure, flag))

    def alter(self, column: str, condition: str, value: object) -> None:
        """Multiply a measure, or set the chance of failing. A row's first alteration holds."""
        self._effects[column].append((condition, value))

    def plant(self, terms: list[Term], column: str | None = None) -> None:
        """Make a segment differ in its amount, duration or status, and aim at it."""
        column = column or self.rng.choice(list(self._effects))
        if column == "status":
            self.alter(column, conjunction(terms), self.rng.choice([0, 0.25, 0.5, 0.95]))
            self.aim(terms, flag=FAILED)
        else:
            self.alter(column, conjunction(terms), self.strength())
            self.aim(terms, AMOUNT if column == "amount" else DURATION)

    def hollow(self, terms: list[Term]) -> None:
        """Make a combination never occur, and aim at it."""
        self.table.exclude(conjunction(terms))
        self.aim(terms)

    def finish(self) -> Case:
        rng, effects = self.rng, self._effects
        spread = rng.uniform(0.3, 0.8)
        price = f"(60 + 80 * {scattered('coalesce(product, -1)', rng.randrange(10**6))})"
        amount = f"{price} * exp({spread} * {NORMAL} - {spread**2 / 2})"
        duration = f"(400 + 600 * {EXPONENTIAL}) * {cases(effects['duration'], 1)}"
        failing = cases(effects["status"], round(rng.uniform(0.04, 0.12), 3))
        self.table.set(
            amount=f"({amount} * {cases(effects['amount'], 1)})::numeric(16, 2)",
            duration=cases([(f"random() < {rng.choice([0, 0.01, 0.2])}", "NULL")], duration)
            + "::int",
            status=cases(
                [(f"random() < {failing}", "'failed'"), ("random() < 0.2", "'open'")], "'done'"
            ),
        )
        return Case([self.table], [self.subject])
