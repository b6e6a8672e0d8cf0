"""Random queries of the kinds that people ask, for measuring a model's error.

Filters are built around a row that occurs, as people ask about what exists.
"""

import re
from collections.abc import Iterator, Sequence
from math import prod
from random import Random
from typing import NamedTuple

from pg_bayes.model.column import NUMBERS, ORDERED, Kind
from pg_bayes.store.database import literal

MAX_GROUPS = 1000
_MAX_TEXT = 200
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")


class Sampled(NamedTuple):
    """A column, and its values as text in some rows of the table: the same rows in each column."""

    name: str  # as SQL spells it
    kind: Kind
    values: Sequence[str | None]
    distinct: float  # in the whole table, or infinite where the model lacks some


def draw_queries(table: str, columns: Sequence[Sampled], seed: int) -> Iterator[str]:
    """Endless queries, each with its keys and then one COUNT, SUM or AVG."""
    random = Random(seed)
    varied = [c for c in columns if len(set(c.values)) > 1] or list(columns)
    usable = [c for c in varied if c.kind in ORDERED or c.distinct < float("inf")]
    keys = [c for c in usable if c.distinct <= MAX_GROUPS / 2]
    measures = [c for c in varied if c.kind in NUMBERS]
    while columns and columns[0].values:
        plain_count = random.random() < 0.2
        grouped = _some(random, keys, 0 if plain_count else random.choice([0, 1, 1, 1, 2]))
        grouped = grouped if prod(c.distinct for c in grouped) <= MAX_GROUPS else grouped[:1]
        filters = random.randint(2, 5) if plain_count else random.randint(0, 3)
        row = random.randrange(len(columns[0].values))
        filtered = _some(random, [c for c in usable if c not in grouped], filters)
        where = " AND ".join(_condition(random, column, row) for column in filtered)
        function = (
            "COUNT" if plain_count or not measures else random.choice(["COUNT", "SUM", "AVG"])
        )
        aggregate = f"{function}({'*' if function == 'COUNT' else random.choice(measures).name})"
        names = [column.name for column in grouped]
        yield (
            f"SELECT {', '.join([*names, aggregate])} FROM {table}"
            + (where and f" WHERE {where}")
            + (f" GROUP BY {', '.join(names)}" if names else "")
        )


def _some(random: Random, columns: list[Sampled], count: int) -> list[Sampled]:
    return random.sample(columns, min(count, len(columns)))


def _condition(random: Random, column: Sampled, row: int) -> str:
    value = column.values[row]
    if value is None or len(value) > _MAX_TEXT:
        return f"{column.name} IS {'NOT ' * bool(value)}NULL"
    drawn = random.choices(column.values, k=4)
    others = [other for other in drawn if other is not None and len(other) <= _MAX_TEXT]
    form = random.random()
    if column.kind not in ORDERED:
        listed = dict.fromkeys([value, *others[: random.randint(1, 4)]])
        if form < 0.35 and len(listed) > 1:
            return f"{column.name} IN ({', '.join(map(literal, listed))})"
    elif form > (0.3 if column.distinct <= 50 else 0.2 if column.distinct < float("inf") else 0):
        if form < 0.6 or not others:
            return f"{column.name} {random.choice(['<=', '>='])} {_constant(column, value)}"
        ends = sorted([value, others[0]], key=float if column.kind in NUMBERS else str)
        return f"{column.name} BETWEEN {' AND '.join(_constant(column, end) for end in ends)}"
    return f"{column.name} = {_constant(column, value)}"


def _constant(column: Sampled, value: str) -> str:
    # Without quotes, 1.1 is no real.
    plain = column.kind in NUMBERS - {Kind.REAL} and _PLAIN_NUMBER.fullmatch(value)
    return value if plain else literal(value)
