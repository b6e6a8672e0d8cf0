"""Do once all of a plan that does not need the evidence.

A plan starts with its selections on the tables. The rewrite rules move each as late as the size of
the table before it allows, and bring constant tables together. Whatever lies under a selection is
then a constant, so a small network becomes one table that each query slices.
"""

from math import prod

from pg_bayes.engine.algebra import (
    Join,
    Schema,
    Select,
    Sum,
    Table,
    Term,
    associate,
    commute,
    merge_sums,
    pull_sum,
    push_sum,
    select_after_join,
    select_after_sum,
)
from pg_bayes.engine.factors import Factor, Index
from pg_bayes.engine.orders import Order, Poll
from pg_bayes.engine.plan import STEP_COST, Plan
from pg_bayes.engine.steps import sizes_of, step
from pg_bayes.engine.til import Contraction, Evidence, compact

# The cells that keeping the evidence's indices may make in one table, and in all of a plan's.
TABLE_CELLS = 1 << 16
PLAN_CELLS = 1 << 22
# How many times that a step may touch to make such a table.
WORK = 16


def fold(
    contraction: Contraction, plan: Plan, evidence: Evidence, poll: Poll
) -> tuple[Contraction, Order]:
    """A smaller contraction and its order, for any evidence with the shape of this."""
    folder = _Folder(contraction, evidence, min(TABLE_CELLS, PLAN_CELLS // len(plan.steps)))
    terms = folder.leaves
    for inputs, indices, _ in plan.steps:
        poll()
        if len(inputs) == 2:
            joined = Join(terms[inputs[0]], terms[inputs[1]])
            terms.append(folder.simplify(joined, joined.schema.difference(indices)))
    return folder.flatten(terms[-1])


class _Folder:
    """A constant is always a selection from a table, if only of no index. A mask is a bare one."""

    def __init__(self, contraction: Contraction, evidence: Evidence, budget: int) -> None:
        self._budget = budget
        self._output = contraction.output
        self._masks = len(evidence.masks)
        self._selected = frozenset(evidence.states)
        self._sizes = sizes_of([*contraction.factors, *evidence.masks])
        self._tables: dict[int, Factor] = {}
        self._next = self._masks
        self.leaves: list[Term] = [self._constant(factor) for factor in contraction.factors]
        self.leaves += [Table(n, frozenset(mask.indices)) for n, mask in enumerate(evidence.masks)]

    def simplify(self, joined: Join, summed: Schema) -> Term:
        """Rewrite one step, whose inputs are already simplified."""
        if constant := self._fold(joined, summed):
            return constant
        for outer in (joined, commute(joined)):
            match outer:
                case Join(Select() as known, Sum(Join() as inner, indices)):
                    before = self._cells(joined.schema) + self._cells(inner.schema) + STEP_COST
                    for order in (inner, commute(inner)):
                        term = self._regroup(Join(known, Sum(order, indices)), summed, before)
                        if term:
                            return term
        return Sum(joined, summed)

    def flatten(self, root: Term) -> tuple[Contraction, Order]:
        """A term's tables and the order of its joins, from which a plan knows its sums."""
        joins, tables, stack = [], [], [root]
        while stack:
            term = _inside(stack.pop())
            if isinstance(term, Join):
                joins.append(term)
                stack += term.left, term.right
            else:
                tables.append(term)
        constants = [table for table in tables if table.number >= self._masks]
        masks = sorted((t for t in tables if t.number < self._masks), key=lambda t: t.number)
        numbers = {term: n for n, term in enumerate([*constants, *masks, *reversed(joins)])}
        order = [numbers[_inside(side)] for j in reversed(joins) for side in (j.left, j.right)]
        factors = [compact(self._tables[table.number]) for table in constants]
        return Contraction(factors, self._output), order

    def _fold(self, joined: Term, summed: Schema) -> Term | None:
        """Compute a step now, if both its inputs are constants and the table stays small."""
        match select_after_sum(Sum(select_after_join(joined), summed)):
            case Select(Sum(Join(Table() as left, Table() as right) as whole) as table, selected):
                cells, work = self._cells(table.schema), self._cells(whole.schema)
                if selected and (cells > self._budget or work > WORK * self._budget):
                    return None
                inputs = [self._tables.pop(left.number), self._tables.pop(right.number)]
                mentioned = dict.fromkeys(index for factor in inputs for index in factor.indices)
                kept = [index for index in mentioned if index in table.schema]
                return self._constant(step(inputs, self._arranged(kept)))
        return None

    def _regroup(self, joined: Term, summed: Schema, before: int) -> Term | None:
        """Turn constant * (constant * varying) around, if that leaves less to do in each run."""
        match merge_sums(Sum(pull_sum(joined), summed)):
            case Sum(triple, indices):
                match push_sum(Sum(associate(triple), indices)):
                    case Sum(Join(Sum(pair, early), varying) as rest, late):
                        if self._cells(rest.schema) <= before and (new := self._fold(pair, early)):
                            return Sum(Join(new, varying), late)
        return None

    def _constant(self, factor: Factor) -> Term:
        self._tables[self._next] = factor
        table = Table(self._next, frozenset(factor.indices))
        self._next += 1
        return Select(table, table.schema & self._selected)

    def _arranged(self, indices: list[Index]) -> tuple[Index, ...]:
        """With the evidence's indices first, so that a slice is one block."""
        return tuple(sorted(indices, key=lambda index: index not in self._selected))

    def _cells(self, schema: Schema) -> int:
        return prod(self._sizes[index] for index in schema)


def _inside(term: Term) -> Table | Join:
    while isinstance(term, Sum | Select):
        term = term.term
    return term
