"""A contraction's plan: pairwise steps, in the order that should touch the fewest cells."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush
from math import prod
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import MAX_NUMBERS, Factor, Index, Sparse, check_size
from pg_bayes.engine.orders import POLL_EVERY, Order, Poll, eliminate, no_poll, search, sweep
from pg_bayes.engine.steps import SPARSE_COST, Arithmetic, sizes_of, sparse_step, step
from pg_bayes.errors import TooLarge

# opt_einsum's search costs about this many cells for each factor, and more in large contractions.
SEARCH_COST = 100_000
MAX_SEARCHED = 500
# A plan that is cheaper than this for each step, even if all are dense, is not worth a rival.
CERTAIN_COST = 200_000
MAX_HELD = 2 * MAX_NUMBERS  # in the results that wait for later steps
STEP_COST = 1000  # what any step costs, in cells


class Step(NamedTuple):
    """Multiply one or two earlier factors, and sum over what nothing later needs."""

    inputs: tuple[int, ...]  # the factors are numbered first, then the steps' results
    indices: tuple[Index, ...]
    cells: int  # how many it touches if it is dense


class Plan:
    """Steps that serve any factors with the same indices."""

    def __init__(
        self,
        order: Order,
        scopes: Sequence[tuple[Index, ...]],
        output: tuple[Index, ...],
        sizes: Mapping[Index, int],
        poll: Poll = no_poll,
    ) -> None:
        self.order = order
        self.sizes = sizes
        self.steps: list[Step] = []
        uses = dict.fromkeys(sizes, 0)
        for scope in (*scopes, output):
            for index in scope:
                uses[index] += 1
        known = list(scopes)
        pairs: list[tuple[int, ...]] = list(zip(order[::2], order[1::2], strict=True))
        for inputs in pairs or [(0,)]:
            touched: dict[Index, int] = {}
            for number in inputs:
                for index in known[number]:
                    uses[index] -= 1
                    touched[index] = sizes[index]
            last = len(self.steps) >= len(pairs) - 1
            indices = output if last else tuple([index for index in touched if uses[index]])
            for index in indices:
                uses[index] += 1
            known.append(indices)
            self.steps.append(Step(inputs, indices, prod(touched.values())))
            if not len(known) % POLL_EVERY:
                poll()

    @property
    def cells(self) -> int:
        """How many cells the steps touch if all are dense."""
        return sum([own.cells for own in self.steps])

    @property
    def largest(self) -> int:
        """The cells of the largest result, if it is dense."""
        return max(prod(self.sizes[index] for index in own.indices) for own in self.steps)

    def cost(self, factors: Sequence[Factor]) -> int:
        """The same with each step in its cheaper form, as if zeros fell independently."""
        known = [(factor.cells, prod(factor.sizes)) for factor in factors]
        total = 0
        for inputs, indices, cells in self.steps:
            counts, spans = zip(*(known[number] for number in inputs), strict=True)
            matches = cells * prod(counts) // prod(spans) + 1
            total += min(cells, (matches + sum(counts)) * SPARSE_COST)
            span = prod(self.sizes[index] for index in indices)
            known.append((min(matches, span), span))
        return total

    def run(
        self, factors: Sequence[Factor], poll: Poll = no_poll, arithmetic: Arithmetic = step
    ) -> Factor:
        for result in self.results(factors, arithmetic):  # noqa: B007
            poll()
        return result

    def results(self, factors: Sequence[Factor], arithmetic: Arithmetic) -> Iterator[Factor]:
        """Run the steps one by one, holding only what later ones need."""
        live = dict(enumerate(factors))
        large: dict[int, int] = {}  # the numbers held by the large results
        for number, (inputs, indices, _) in enumerate(self.steps, len(factors)):
            if large:
                check_size(sum(large.values()), MAX_HELD, "the plan would hold at least")
                large = {own: held for own, held in large.items() if own not in inputs}
            live[number] = result = arithmetic([live.pop(own) for own in inputs], indices)
            held = result.values.size * (len(indices) + 1 if isinstance(result, Sparse) else 1)
            if held > MAX_HELD >> 10:
                large[number] = held
            yield result


def plans(factors: Sequence[Factor], output: tuple[Index, ...], poll: Poll = no_poll) -> list[Plan]:
    """The plan that seems cheapest, and a rival if that depends on where the zeros fall."""
    sizes, scopes = sizes_of(factors), [factor.indices for factor in factors]

    def plan(order: Order) -> Plan:
        return Plan(order, scopes, output, sizes, poll)

    order = eliminate(factors, output, sizes, poll) if len(factors) > 2 else None
    best = plan(order or sweep(factors))
    if len(factors) <= 2 or best.cells < SEARCH_COST * len(factors):
        return [best]
    if len(factors) <= MAX_SEARCHED and best.cost(factors) >= SEARCH_COST * len(factors):
        best = min(best, plan(search(factors, output, sizes)), key=lambda own: own.cost(factors))
    if best.cells < CERTAIN_COST * len(factors):
        return [best]
    swept = sweep(factors)
    return [best] if swept == best.order or _no_zeros(factors) else [best, plan(swept)]


def race(rivals: Sequence[Plan], factors: Sequence[Factor], poll: Poll) -> tuple[Plan, Factor]:
    """Run plans side by side, always advancing the one that has done least, until one finishes.

    Estimates of sparse sizes can be wrong by any factor. Measuring costs about twice the best plan.
    """
    if len(rivals) == 1:
        if rivals[0].cells > MAX_NUMBERS and _no_zeros(factors):
            check_size(rivals[0].largest, MAX_NUMBERS)  # now, and not after the smaller steps
        return rivals[0], rivals[0].run(factors, poll)
    runs = [rival.results(factors, step) for rival in rivals]
    heap = [(0, number, 1) for number in range(len(rivals))]
    while True:
        poll()
        work, number, taken = heappop(heap)
        try:
            result = next(runs[number])
        except TooLarge:
            if heap:
                continue
            raise
        if taken == len(rivals[number].steps):
            return rivals[number], result
        if isinstance(result, Sparse):
            work += result.cells * (SPARSE_COST + len(result.indices))
        else:
            work += rivals[number].steps[taken - 1].cells
        heappush(heap, (work + STEP_COST, number, taken + 1))


def contract(factors: Sequence[Factor], output: tuple[Index, ...]) -> Factor:
    """Plan and run one contraction."""
    if not any(isinstance(factor, Sparse) and factor.values.ndim > 1 for factor in factors):
        return race(plans(factors, output), factors, no_poll)[1]
    if len(factors) <= 2:
        return _stacked_step(factors, output)
    sizes, scopes = sizes_of(factors), [factor.indices for factor in factors]
    plan = Plan(search(factors, output, sizes), scopes, output, sizes)
    return plan.run(factors, arithmetic=_stacked_step)


def _no_zeros(factors: Sequence[Factor]) -> bool:
    return all(np.count_nonzero(factor.values) == prod(factor.sizes) for factor in factors)


def _stacked_step(factors: Sequence[Factor], indices: tuple[Index, ...]) -> Factor:
    return sparse_step([factor.sparse() for factor in factors], indices)
