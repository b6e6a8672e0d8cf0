"""A query in the terms that a model answers: a filter, keys and aggregates over one table."""

from typing import NamedTuple

from pg_bayes.query.language.syntax import Expr, Select, columns

LINEAR = frozenset({"count", "sum", "avg"})
SPREADS = frozenset({"variance", "var_samp", "var_pop", "stddev", "stddev_samp", "stddev_pop"})
RANKED = frozenset({"min", "max", "percentile_cont", "percentile_disc"})


class Aggregate(NamedTuple):
    """One call of an aggregate function. `count(*)` has no argument."""

    function: str
    argument: Expr | None = None
    condition: Expr | None = None
    distinct: bool = False
    fraction: Expr | None = None  # of a percentile
    descending: bool = False


class Question(NamedTuple):
    """What the model works out. Each of `sets` lists the keys of one grouping."""

    where: Expr | None
    keys: tuple[Expr, ...]
    sets: tuple[tuple[int, ...], ...]
    aggregates: tuple[Aggregate, ...]

    def columns(self) -> set[str]:
        """The table's columns that it mentions."""
        names = columns(self.where) if self.where else set()
        for key in self.keys:
            names |= columns(key)
        for aggregate in self.aggregates:
            for part in (aggregate.argument, aggregate.condition):
                if part:
                    names |= columns(part)
        return names


class Query(NamedTuple):
    """A question, and how its groups become the rows of the result.

    `outputs` refer to the question by nodes of kind `key` and `aggregate`, named by position. Where
    they are no more than that, perhaps in an `order` of keys, `upper` is None. Otherwise it holds
    all that stands above the aggregates, for the server to run, and `estimated` says which of its
    columns depend on them.
    """

    question: Question
    names: list[str]
    outputs: tuple[Expr, ...]
    upper: Select | None = None
    estimated: tuple[bool, ...] = ()
    order: tuple[tuple[int, bool], ...] = ()  # each key's number, and whether it descends
