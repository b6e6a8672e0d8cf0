"""A loaded model, and the server's evaluation of expressions over its stored values."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.comparisons import Comparison
from pg_bayes.engine.factors import Codes, Values, representatives
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.relation import SMALL, Allowed
from pg_bayes.engine.tree import Key, Measure, Tally
from pg_bayes.errors import DamagedModel
from pg_bayes.model.cliques import Bins, Cliques, TrueCounts
from pg_bayes.model.inference import Inference, Shape
from pg_bayes.model.lazy import LazyList
from pg_bayes.model.restriction import Restriction
from pg_bayes.model.sample import SampledRows
from pg_bayes.query.language.syntax import Expr, column, columns, form, replace, sql, walk
from pg_bayes.query.states.budget import Budget
from pg_bayes.query.states.domain import Domain
from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database, identifier

T = TypeVar("T")

FALSE, TRUE, UNKNOWN = 0, 1, 2
MAX_REMEMBERED = 512
MAX_QUERIES = 128
MAX_VARIANTS = 8
MAX_CLIPPED = 48  # a dashboard's ranges of time

_CLOCK_WORDS = re.compile("now|today|tomorrow|yesterday", re.IGNORECASE)

# Columns, each with an array of its values: the rows that an expression is evaluated on.
Rows = Sequence[tuple[Domain, str]]


class Figures(NamedTuple):
    """An expression's value on each row, as a float."""

    values: Values  # zero for NULL
    known: Values  # zero for NULL, and otherwise one
    type: int
    scale: int  # the most decimals that any has


class Classes(NamedTuple):
    """The distinct values of an expression, numbered in PostgreSQL's order with NULL last."""

    numbers: Codes  # for each row
    examples: Codes  # for each class, a row
    labels: list[str]  # for each class, JSON


class Step(NamedTuple):
    """A contraction that a statement ran: on one clique, or else on the tree."""

    shape: Shape
    clique: TrueCounts | None


class Model:
    """One table's network, under one set of the settings that give expressions their meaning."""

    members: Sequence["Model"] = ()  # of a join

    def __init__(self, db: Database, table: Table, inference: Inference, passing: set[str]) -> None:
        self.db = db
        self.table = table
        self.inference = inference
        self.network = inference.network
        self.most_rows = float(self.network.rows)
        self.cliques = Cliques(inference)
        self._samples = LazyList(len(self.network.samples), self._sampled)
        self.domains = Memo(self._domain)
        self._for_statement: dict[Hashable, Any] = {}
        self.refusals: set[Hashable] = set()
        self.clipped: dict[int, Domain] = {}
        self._restriction: Restriction | None = None
        self._restrictions = Memo(partial(Restriction, inference), limit=MAX_VARIANTS)
        self._totals: dict[Hashable, tuple[Tally, object]] = {}
        self._variants: dict[Hashable, Model] = {}
        self._for_ever: dict[Hashable, Any] = {}
        self._by_query: dict[Hashable, Any] = {}
        self.steps: list[Step] = []  # of this statement
        self.consulted: set[SampledRows] = set()  # likewise
        self.budget = Budget(self.network.rows)
        self.passing = passing  # functions whose results do not outlast a statement

    def begin(self, thrifty: bool = False) -> None:
        """Start on a statement. If `thrifty`, give up where the exact query would be quicker."""
        self.budget.begin(thrifty)
        self._for_statement.clear()
        self.steps.clear()
        self.consulted.clear()

    def size(self, number: int) -> int:
        """How many states a column has."""
        return self.network.columns[number].size

    def knows_each_row(self, columns: frozenset[int]) -> bool:
        """Whether one clique holds some columns with all their values."""
        whole = not any(self.network.columns[column].spans for column in columns)
        return whole and any(not c.coarse(columns) for c in self.cliques.candidates[columns])

    def sample(self) -> SampledRows | None:
        """The stored rows that vouch for what no clique holds."""
        return self._samples[0] if self._samples else None

    def closest_clique(
        self, vectors: Mapping[int, Values], keys: Sequence[Key], least: float
    ) -> dict[int, Bins] | None:
        """As `Cliques.closest`."""
        return self.cliques.closest(vectors, keys, least)

    def tally(
        self,
        shape: Shape,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key],
        measures: Sequence[Measure],
    ) -> Tally:
        """Run one contraction."""
        self.db.poll()
        for clique in () if self._restriction else self.cliques.candidates[shape.columns]:
            if tally := clique.tally(shape, allowed, keys, measures):
                self.steps.append(Step(shape, clique))
                return tally
        self.steps.append(Step(shape, None))
        if self._restriction:
            return self._restriction.tally(shape, allowed, keys, measures, self.budget.joined)
        tally = self.inference.plans[shape].tally(allowed, keys, measures, self.budget.joined)
        return tally if shape.columns else tally._replace(exact=True)

    def totals(
        self,
        shape: Shape,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key],
        measures: Sequence[Measure],
    ) -> Tally:
        """A tally for its sums alone. Many parcels are merged, and without a filter remembered."""
        parts = [*(key.mapping for key in keys), *(v for m in measures for v in m.vectors.values())]
        identity = shape, *map(id, parts), *(tuple(m.vectors) for m in measures)
        lasting = not allowed and not self._restriction
        if lasting and identity in self._totals:
            return self._totals[identity][0]
        tally, sizes = self.tally(shape, allowed, keys, measures), tuple(key.size for key in keys)
        if len(tally.rows) <= max(SMALL, 4 * prod(sizes)):
            return tally
        merged = tally.merged(sizes)
        if lasting:
            if len(self._totals) >= MAX_VARIANTS:
                del self._totals[next(iter(self._totals))]
            self._totals[identity] = merged, parts  # kept, so that no others get their identities
        return merged

    def can_compare(self, left: int, right: int) -> bool:
        """Whether `restricted` takes a comparison of two columns."""
        return True

    def restricted(self, comparisons: frozenset[Comparison]) -> "Model":
        """This model with only the rows that meet some comparisons.

        It serves for `tally` alone, which must select on the compared columns.
        """
        found = copy(self)
        found._restriction = self._restrictions[comparisons]
        return found

    def variant(self, key: Hashable, make: Callable[[], list[Domain]]) -> "Model":
        """This model with other domains for some columns, and so with its own memory."""
        if not (found := self._variants.get(key)):
            if len(self._variants) >= MAX_CLIPPED:
                del self._variants[next(iter(self._variants))]
            found = self._variants[key] = copy(self)
            found.clipped = {domain.number: domain for domain in make()}
            found.domains = Memo(self.domains.__getitem__)
            found.domains.update({domain.name: domain for domain in found.clipped.values()})
            found._for_ever, found._for_statement = {}, {}
        found._for_statement.clear()
        return found

    def within_clips(self, allowed: dict[int, Allowed]) -> dict[int, Allowed]:
        """A selection on clipped spans, as shares of the whole ones."""
        for number, domain in self.clipped.items():
            if domain.shares is not None and number in allowed:
                weights = allowed[number].weights(domain.size) * domain.shares
                allowed = allowed | {number: Allowed.of(weights)}
        return allowed

    def remember(self, key: Hashable, parts: Iterable[Expr | None], compute: Callable[[], T]) -> T:
        """Compute something from expressions once, or once a statement if they read the clock."""
        found: T | None = self._for_ever.get(key)
        if found is None:
            found = self._for_statement.get(key)
        if found is not None:
            return found
        found = compute()
        if any(self.passes(part) for part in parts if part):
            self._for_statement[key] = found
        else:
            if len(self._for_ever) >= MAX_REMEMBERED:
                del self._for_ever[next(iter(self._for_ever))]
            self._for_ever[key] = found
        return found

    def recall(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Like `remember`, for what one query's constants decide. That crowds out nothing else."""
        found: T | None = self._by_query.get(key)
        if found is None:
            if len(self._by_query) >= MAX_QUERIES:
                del self._by_query[next(iter(self._by_query))]
            found = self._by_query[key] = compute()
        return found

    def passes(self, expr: Expr) -> bool:
        """Whether an expression's value may not outlast the statement."""
        return any(map(self._passes, walk(expr)))

    def truths(self, condition: Expr, rows: Rows) -> Codes:
        """FALSE, TRUE or UNKNOWN for each row."""
        value = f"coalesce(({sql(condition)})::pg_catalog.bool::pg_catalog.int4, {UNKNOWN})"
        (truths,) = self._evaluate(value, "pg_catalog.array_agg(v)", rows)
        return np.array(truths, np.int8)

    def figures(self, expr: Expr, rows: Rows) -> Figures:
        """The values of an expression that should be a number."""
        values, known, type_oid, scale = self._evaluate(
            sql(expr),
            "pg_catalog.array_agg(coalesce(v::pg_catalog.float8, 0)) AS a,"
            " pg_catalog.array_agg(v IS NOT NULL) AS b,"
            " pg_catalog.min(pg_catalog.pg_typeof(v)::pg_catalog.oid::pg_catalog.int8) AS c,"
            " pg_catalog.max(pg_catalog.scale(v::pg_catalog.numeric)) AS d",
            rows,
        )
        return Figures(
            np.array(values, np.float64), np.array(known, np.float64), type_oid, scale or 0
        )

    def type_of(self, expr: Expr) -> int:
        """The type of any expression."""
        rows = [(self.domains[name], "{NULL}") for name in sorted(columns(expr))]
        summary = "pg_catalog.pg_typeof(v)::pg_catalog.oid::pg_catalog.int8"
        return self.remember(
            ("type", expr), [], lambda: int(self._evaluate(sql(expr), summary, rows)[0])
        )

    def classes(self, expr: Expr, rows: Rows) -> Classes:
        """The distinct values of any expression."""
        order, ranks, labels = self._evaluate(
            sql(expr),
            "pg_catalog.array_agg(n) AS a, pg_catalog.array_agg(r) AS b,"
            " pg_catalog.array_agg(coalesce(pg_catalog.to_json(v)::pg_catalog.text, 'null')) AS c",
            rows,
            ranked=True,
        )
        ranked = np.array(ranks, np.intp) - 1
        numbers = np.empty_like(ranked)
        numbers[np.array(order, np.intp) - 1] = ranked
        firsts = representatives(ranked, int(ranked.max()) + 1).tolist()
        examples = np.array([order[first] - 1 for first in firsts], np.intp)
        return Classes(numbers, examples, [labels[first] for first in firsts])

    def differs(self, expr: Expr, domain: Domain) -> NDArray[np.bool_]:
        """For each of a column's `states`, whether an expression differs between its two ends."""
        top = copy(domain)
        top.name = "high" if domain.name != "high" else "top"
        at_top = replace(expr, lambda node: column(top.name) if node.kind == "column" else None)
        test = form("({} IS DISTINCT FROM {})", expr, at_top)
        return np.equal(self.truths(test, [(domain, domain.lows), (top, domain.highs)]), TRUE)

    def _evaluate(
        self, value: str, summary: str, rows: Rows, ranked: bool = False
    ) -> tuple[Any, ...]:
        source = f"(SELECT {value} AS v, 1 AS n) AS e"
        if rows:
            self.budget.spend(
                rows[0][1].count('","') // 2, "pairs of values"
            )  # cheaper than groups
            arrays = ", ".join(unnest(d, number) for number, (d, _) in enumerate(rows, 1))
            slots = "".join(f"c{number}, " for number in range(len(rows)))
            # The row's number is passed on under a name that no column can have.
            taken = {domain.name for domain, _ in rows}
            number = next(name for n in range(len(rows) + 1) if (name := f"n{n}") not in taken)
            named = "".join(
                f"{collated(d, f'c{position}')} AS {identifier(d.name)}, "
                for position, (d, _) in enumerate(rows)
            )
            source = (
                f"(SELECT {value} AS v, {number} AS n FROM (SELECT {named} n AS {number}"
                f" FROM ROWS FROM ({arrays}) WITH ORDINALITY AS s ({slots} n)) AS s OFFSET 0) AS e"
            )
        if ranked:
            source = (
                f"(SELECT v, n, pg_catalog.dense_rank() OVER (ORDER BY v) AS r FROM {source}) AS e"
            )
        return self.db.rows(f"SELECT {summary} FROM {source}", *(values for _, values in rows))[0]

    def _passes(self, node: Expr) -> bool:
        match node.kind:
            case "string":
                return bool(_CLOCK_WORDS.search(node.name))
            case "keyword":
                return node.name not in ("NULL", "TRUE", "FALSE")
            case "call":
                return node.name in self.passing
            case "cast" if node.name.startswith(("DATE", "TIME")):  # of a text that may spell 'now'
                return bool(node.args[0].args) and not columns(node)
        return node.kind == "user_cast"

    def _sampled(self, number: int) -> SampledRows:
        return SampledRows.of(self.network.samples[number])

    def _domain(self, name: str) -> Domain:
        attribute = next(a for a in self.table.attributes if a.name == name)
        number = self.network.names.index(name) if name in self.network.names else None
        if number is None or self.network.columns[number].kind != attribute.kind:
            raise DamagedModel(f'the model misdescribes column "{name}"', "Train the table again.")
        return Domain(number, self.network.columns[number], attribute)


def unnest(domain: Domain, parameter: int) -> str:
    """SQL for the values in a parameter. The type is the catalog's, never the stored model's."""
    return f"pg_catalog.unnest(${parameter}::{domain.attribute.base_type}[])"


def collated(domain: Domain, value: str) -> str:
    """SQL for one of those values, with its column's collation."""
    collation = domain.attribute.collation
    return f"{value} COLLATE {collation}" if collation else value
