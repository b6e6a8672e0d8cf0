"""Plans as relational algebra, and the rules that rewrite them without changing their value.

The operators and the rules' numbers are those of Evers, Fokkinga and Apers, "Inference Optimization
using Relational Algebra". A rule gives back a term that it does not fit.
"""

from dataclasses import dataclass, field

from pg_bayes.engine.factors import Index

Schema = frozenset[Index]


@dataclass(eq=False, slots=True)
class Table:
    """A numbered factor."""

    number: int
    schema: Schema


@dataclass(eq=False, slots=True)
class Join:
    """Multiply-join: the products of the cells that agree on the shared indices."""

    left: "Term"
    right: "Term"
    schema: Schema = field(init=False)

    def __post_init__(self) -> None:
        self.schema = self.left.schema | self.right.schema


@dataclass(eq=False, slots=True)
class _Drop:
    term: "Term"
    indices: Schema
    schema: Schema = field(init=False)

    def __post_init__(self) -> None:
        self.schema = self.term.schema - self.indices


class Sum(_Drop):
    """Sum-project: a term, summed over some of its indices."""


class Select(_Drop):
    """The cells in which some indices have the states of the evidence, without those indices."""


Term = Table | Join | Sum | Select


def commute(term: Term) -> Term:
    """Rule 7: r * s = s * r."""
    return Join(term.right, term.left) if isinstance(term, Join) else term


def associate(term: Term) -> Term:
    """Rule 8: r * (s * t) = (r * s) * t."""
    match term:
        case Join(r, Join(s, t)):
            return Join(Join(r, s), t)
    return term


def merge_sums(term: Term) -> Term:
    """Rule 9: sums may be taken in any order, so two in a row are one."""
    match term:
        case Sum(Sum(r, inner), outer):
            return Sum(r, inner | outer)
    return term


def push_sum(term: Term) -> Term:
    """Rule 10: an index that only one side of a join has is summed before the join."""
    match term:
        case Sum(Join(r, s), indices):
            joined = Join(Sum(r, indices - s.schema), Sum(s, indices - r.schema))
            return Sum(joined, indices & joined.schema)
    return term


def pull_sum(term: Term) -> Term:
    """Rule 10, backwards: r * sum(s) = sum(r * s), if r has none of the summed indices."""
    match term:
        case Join(r, Sum(s, indices)) if indices.isdisjoint(r.schema):
            return Sum(Join(r, s), indices)
    return term


def select_after_join(term: Term) -> Term:
    """Rule 11: select(r) * select(s) = select(r * s), if neither keeps what the other selects."""
    match term:
        case Join(Select(r, first), Select(s, second)) if term.schema.isdisjoint(first | second):
            return Select(Join(r, s), first | second)
    return term


def select_after_sum(term: Term) -> Term:
    """Rule 12: sum(select(r)) = select(sum(r))."""
    match term:
        case Sum(Select(r, selected), summed):
            return Select(Sum(r, summed), selected)
    return term
