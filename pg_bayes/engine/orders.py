"""Ways to order a contraction's multiplications.

An order is a flat list of pairs. The factors are numbered first, and then each pair's product.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from math import log2

from pg_bayes.engine.factors import Factor, Index

Order = list[int]
Poll = Callable[[], None]

POLL_EVERY = 256
# Eliminating a variable takes the square of its neighbours, and beyond this many it is no use.
MAX_NEIGHBOURS = 64
# Logarithms are kept as integers, so that adding one and taking it away leaves no trace.
_PRECISION = 1024


def no_poll() -> None:
    """For callers that cannot be cancelled."""


def eliminate(
    factors: Sequence[Factor], output: tuple[Index, ...], sizes: Mapping[Index, int], poll: Poll
) -> Order | None:
    """Variable elimination. None if the indices are too entangled for it.

    Next goes the index whose elimination leaves the fewest cells: at most the product of its
    neighbours' sizes, and at most the product of its factors' cardinalities. Both are kept up to
    date by differences, so an index that thousands of factors share costs no more than they do.
    """
    numbers = {index: number for number, index in enumerate(sizes)}
    bits = [int(log2(size) * _PRECISION) for size in sizes.values()]
    scopes = [[numbers[index] for index in factor.indices] for factor in factors]
    cells = [int(log2(factor.cells or 1) * _PRECISION) for factor in factors]
    neighbours: list[set[int]] = [set() for _ in bits]  # each includes the index itself
    buckets: list[list[int]] = [[] for _ in bits]
    matches = [0] * len(bits)
    for number, scope in enumerate(scopes):
        for index in scope:
            neighbours[index].update(scope)
            buckets[index].append(number)
            matches[index] += cells[number]
    spans = [sum([bits[i] for i in near]) - bits[index] for index, near in enumerate(neighbours)]
    waiting = {n: min(spans[n], matches[n]) for index, n in numbers.items() if index not in output}
    heap = [(score, index) for index, score in waiting.items()]
    heapify(heap)

    order: Order = []
    live = dict(enumerate(zip(cells, scopes, strict=True)))
    while waiting:
        score, index = heappop(heap)
        if waiting.get(index) != score:
            continue
        del waiting[index]
        if len(waiting) % POLL_EVERY == POLL_EVERY - 1:
            poll()
        near = neighbours[index]
        near.remove(index)
        if len(near) > MAX_NEIGHBOURS:
            return None
        bucket = sorted([(live.pop(n), n) for n in buckets[index] if n in live])
        for (count, scope), _ in bucket:
            for other in scope:
                matches[other] -= count
        product = _chain(order, len(factors), [number for _, number in bucket])
        live[product] = score, [*near]
        for other in near:
            if other in waiting:
                own = neighbours[other]
                spans[other] += sum([bits[new] for new in near - own]) - bits[index]
                own |= near
                own.remove(index)
                buckets[other].append(product)
                matches[other] += score
                waiting[other] = lower = min(spans[other], matches[other])
                heappush(heap, (lower, other))
    _chain(order, len(factors), sorted(live, key=live.__getitem__))
    return order


def sweep(factors: Sequence[Factor]) -> Order:
    """Multiply factors as a program runs: each as soon as the last of its indices has appeared.

    The product then holds only states that the program can reach, however many indices it has.
    """
    appeared: dict[Index, int] = {}
    for number, factor in enumerate(factors):
        if len(factor.indices) > 1:  # a lone random choice waits until something needs it
            for index in factor.indices:
                appeared.setdefault(index, number)
    times = [
        (max((appeared.get(index, -1) for index in own.indices), default=-1), len(own.indices) > 1)
        for own in factors
    ]
    order: Order = []
    _chain(order, len(factors), sorted(range(len(factors)), key=times.__getitem__))
    return order


def search(
    factors: Sequence[Factor], output: tuple[Index, ...], sizes: Mapping[Index, int]
) -> Order:
    """opt_einsum's order, by the best of its searches that is quick for this many factors."""
    from opt_einsum import get_symbol, paths  # most queries never need its import time

    symbols = {index: get_symbol(number) for number, index in enumerate(sizes)}
    path = paths.auto(
        [frozenset(symbols[index] for index in factor.indices) for factor in factors],
        frozenset(symbols[index] for index in output),
        {symbols[index]: size for index, size in sizes.items()},
    )
    order: Order = []
    live = list(range(len(factors)))
    for positions in path:
        taken = [live.pop(position) for position in sorted(positions, reverse=True)]
        live.append(_chain(order, len(factors), taken))
    return order


def validate(order: object, count: int) -> Order:
    """Check that an order multiplies each of `count` factors once. Any such gives one value."""
    if not isinstance(order, list) or any(type(number) is not int for number in order):
        raise ValueError("an order must be a list of integers")
    if sorted(order) != list(range(2 * count - 2)):
        raise ValueError(f"an order must use each of {count} factors and each product once")
    if any(number >= count + position // 2 for position, number in enumerate(order)):
        raise ValueError("an order uses a product before it is made")
    return order


def _chain(order: Order, count: int, numbers: Iterable[int]) -> int:
    """Multiply some factors in turn, and give their product's number."""
    product, *others = numbers
    for number in others:
        order += product, number
        product = count + len(order) // 2 - 1
    return product
