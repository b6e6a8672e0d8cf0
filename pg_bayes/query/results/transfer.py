"""A model's groups as a relation on the server, passed to it as arrays."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.query.aggregates import Grouping
from pg_bayes.query.estimates import HALF_A_ROW, TYPE_NAMES, Bounded, Estimate, Pick, Texts, blank
from pg_bayes.query.language.question import Question
from pg_bayes.query.language.syntax import Expr, sql
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.model import collated
from pg_bayes.store.database import Database, array, identifier

_GROUPS_AT_ONCE = 20_000


class _Array(NamedTuple):
    type: str
    sides: Texts  # a row of values, then one of lows and one of highs if they differ
    aggregate: int


class GroupTable:
    """The groups of every grouping set that may have a row.

    `sql` has the columns `set`, `key0`... and `aggregate0`..., and is for `run`.
    """

    def __init__(self, question: Question, groupings: Sequence[Grouping]) -> None:
        self._arrays: list[_Array] = []
        self._parts = [(grouping, _possible(grouping)) for grouping in groupings]
        # A total is there even if it has no rows.
        self.sizes = np.hstack(
            [np.take(g.sizes, kept, 1) + (not g.keys) for g, kept in self._parts]
        )
        sets = _texts([str(number)] * len(kept) for number, (_, kept) in enumerate(self._parts, 1))
        selected = [
            f"{self._add('pg_catalog.int4', [sets])} AS set",
            *(f"{self._key(n, key)} AS key{n}" for n, key in enumerate(question.keys)),
            *(f"{self._aggregate(n)} AS aggregate{n}" for n in range(len(question.aggregates))),
        ]
        arrays = [
            f"pg_catalog.unnest(scenario.c{n}::{a.type}[])" for n, a in enumerate(self._arrays)
        ]
        names = ", ".join(f"c{number}" for number in range(len(arrays)))
        source = f"ROWS FROM ({', '.join(arrays)}) AS s ({names})"
        self.sql = f"(SELECT {', '.join(selected)} FROM {source} OFFSET 0)"
        self.uncertain = sorted({a.aggregate for a in self._arrays if len(a.sides) > 1})

    def run(
        self, db: Database, query: str, scenarios: Sequence[Codes | None]
    ) -> list[tuple[Any, ...]]:
        """The one row of a query over `sql`, in each scenario. Many share a statement.

        A scenario puts each aggregate in each group at its value or at one of its bounds. Its last
        row is for the groups' sizes, which decide whether they are there.
        """
        numbers = range(len(self._arrays))
        sources = ", ".join(f"pg_catalog.unnest(${n + 1}::pg_catalog.text[])" for n in numbers)
        statement = (
            f"SELECT answer.* FROM ROWS FROM ({sources}) WITH ORDINALITY"
            f" AS scenario ({', '.join(f'c{n}' for n in numbers)}, place),"
            f" LATERAL ({query}) AS answer ORDER BY scenario.place"
        )
        size = max(_GROUPS_AT_ONCE // max(self.sizes.shape[1], 1), 1)
        rows = []
        for start in range(0, len(scenarios), size):
            batch = [self._parameters(sides) for sides in scenarios[start : start + size]]
            distinct = list(dict.fromkeys(batch))
            found = db.rows(statement, *map(array, zip(*distinct, strict=True)))
            rows += [found[distinct.index(parameters)] for parameters in batch]
        return rows

    def _parameters(self, sides: Codes | None) -> tuple[str, ...]:
        every = np.arange(self.sizes.shape[1])
        there = every[self.sizes[0 if sides is None else sides[-1], every] >= HALF_A_ROW]
        return tuple(
            array(
                own[
                    0 if sides is None or len(own) == 1 else sides[aggregate, there], there
                ].tolist()
            )
            for _, own, aggregate in self._arrays
        )

    def _add(self, kind: str, sides: Sequence[Texts], aggregate: int = 0) -> str:
        self._arrays.append(_Array(kind, np.array(sides, object), aggregate))
        return f"c{len(self._arrays) - 1}"

    def _key(self, number: int, expr: Expr) -> str:
        """A key is computed again from a row of its group, so it has its own type and collation."""
        grouped = [number in grouping.keys for grouping, _ in self._parts]
        first = self._parts[grouped.index(True)][0]
        domains = first.keyed[first.keys.index(number)].domains
        slots = [
            self._add(
                domain.attribute.base_type,
                [_texts(_examples(g, number, position, kept) for g, kept in self._parts)],
            )
            for position, domain in enumerate(domains)
        ]
        flags = (
            [str(flag)] * len(kept) for flag, (_, kept) in zip(grouped, self._parts, strict=True)
        )
        flag = None if all(grouped) else self._add("pg_catalog.bool", [_texts(flags)])
        return _computed(expr, domains, slots, flag)

    def _aggregate(self, number: int) -> str:
        results = [(grouping.aggregates[number], kept) for grouping, kept in self._parts]
        if numbers := [(r, kept) for r, kept in results if isinstance(r, Estimate)]:
            sides = range(
                1 if all(_is_settled(r.numbers.exact, r.taken) for r, _ in numbers) else 3
            )
            texts = [_texts(r.texts(side, kept) for r, kept in numbers) for side in sides]
            return self._add(f"pg_catalog.{TYPE_NAMES[numbers[0][0].type]}", texts, number)
        picks = [(r, kept) for r, kept in results if isinstance(r, Pick)]
        sides = range(1 if all(_is_settled(p.exact, p.taken) for p, _ in picks) else 3)
        first = picks[0][0]
        slots = [
            self._add(
                domain.attribute.base_type,
                [_texts(pick.rows[side][position][kept] for pick, kept in picks) for side in sides],
                number,
            )
            for position, domain in enumerate(first.domains)
        ]
        known = [
            _texts(blank(["t"] * len(kept), pick.taken, side, kept) for pick, kept in picks)
            for side in sides
        ]
        flag = self._add("pg_catalog.bool", known, number)
        return _computed(first.expr, first.domains, slots, flag)


def _computed(expr: Expr, domains: list[Domain], slots: list[str], known: str | None) -> str:
    """An expression of the columns in some slots, and NULL where it is not `known`."""
    pairs = zip(domains, slots, strict=True)
    row = ", ".join(f"{collated(d, slot)} AS {identifier(d.name)}" for d, slot in pairs)
    value = f"(SELECT {sql(expr)} FROM (SELECT {row}) AS r)"
    return f"CASE WHEN {known} THEN {value} END" if known else value


def _is_settled(exact: bool, taken: Bounded | None) -> bool:
    """Whether both an aggregate's values and which of them are NULL are known."""
    return exact and not (taken and taken.doubtful.any())


def _possible(grouping: Grouping) -> Codes:
    if not grouping.keys:
        return np.zeros(1, np.intp)
    return (grouping.sizes.highs >= HALF_A_ROW).nonzero()[0]


def _examples(grouping: Grouping, key: int, column: int, groups: Codes) -> list[str | None]:
    """One of a key's columns, in a row of each group."""
    if key not in grouping.keys:
        return [None] * len(groups)
    keyed = grouping.keyed[grouping.keys.index(key)]
    return keyed.example(column, keyed.classes.take(groups))


def _texts(parts: Iterable[Iterable[str | None]]) -> Texts:
    return np.array(list(chain.from_iterable(parts)), object)
