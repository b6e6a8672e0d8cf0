"""Sum out a slice's hidden variables once for all its steps, where the tables stay small.

A variable is hidden if no state, reading, observation or query needs it by name.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from math import isclose, prod
from typing import cast

from pg_bayes.btl.graph import Graph
from pg_bayes.engine.factors import MAX_JOIN_CELLS, Factor, Sparse
from pg_bayes.engine.orders import Poll
from pg_bayes.engine.plan import contract
from pg_bayes.engine.steps import SMALL_CELLS, sizes_of, sparse_step
from pg_bayes.errors import TooLarge


def numbers_in(factor: Factor) -> tuple[int, ...]:
    return cast(tuple[int, ...], factor.indices)


def ancestral_tables(graph: Graph, inputs: int, wanted: Iterable[int]) -> dict[int, Sparse]:
    """The tables of some variables and their ancestors. The first `inputs` variables have none."""
    needed, tables = set(wanted), {}
    for variable in reversed(range(inputs, len(graph.tables))):
        if variable in needed:
            tables[variable] = graph.tables[variable].sparse()
            needed.update(numbers_in(tables[variable]))
    return tables


def absorb_private_parents(tables: dict[int, Sparse], kept: Collection[int], poll: Poll) -> None:
    """Sum each hidden variable that has one child into that child's table.

    A sensor's own noise goes this way, so that all the sensors of a state have the same parents.
    """
    children = _children(tables)
    for hidden in sorted(tables.keys() - kept, reverse=True):
        poll()
        child, *others = children[hidden]
        if others or not _stays_small(pair := (tables[hidden], tables[child])):
            continue
        parents = {index for table in pair for index in numbers_in(table)} - {hidden, child}
        tables[child] = sparse_step(pair, (*sorted(parents), child))
        for parent in numbers_in(tables.pop(hidden))[:-1]:
            children[parent].remove(hidden)
            children[parent].add(child)


def merge_clusters(
    tables: Mapping[int, Sparse], kept: Collection[int], poll: Poll
) -> Iterator[tuple[list[int], Sparse]]:
    """The same distribution as tables that each give some variables, from their parents.

    Tables that hidden variables link become one, if few variables stand around them. The engine may
    contract them in any order, whereas a message must take parents first.
    """
    for cluster in _clusters(tables, kept):
        poll()
        own = [tables[variable] for variable in cluster]
        sizes = sizes_of(own)
        given = sorted({n for table in own for n in numbers_in(table)}.difference(cluster))
        made = [variable for variable in cluster if variable in kept]
        # A parent with a later number might itself depend on what the cluster gives.
        acyclic = max(given, default=-1) < min(made)
        small = prod(sizes[variable] for variable in given + made) <= SMALL_CELLS
        if len(cluster) > 1 and acyclic and small and all(map(_has_every_row, own)):
            with suppress(TooLarge):
                yield made, contract(own, (*given, *made)).sparse()
                continue
        yield from (([variable], tables[variable]) for variable in cluster)


def _clusters(tables: Mapping[int, Sparse], kept: Collection[int]) -> Iterator[list[int]]:
    children, waiting = _children(tables), set(tables)
    for first in sorted(tables):
        cluster, stack = [], [first]
        while stack:
            if (variable := stack.pop()) in waiting:
                waiting.remove(variable)
                cluster.append(variable)
                stack += [parent for parent in numbers_in(tables[variable]) if parent not in kept]
                stack += () if variable in kept else children[variable]
        if cluster:
            yield sorted(cluster)


def _children(tables: Mapping[int, Sparse]) -> dict[int, set[int]]:
    children = defaultdict(set)
    for variable, table in tables.items():
        for parent in numbers_in(table)[:-1]:
            children[parent].add(variable)
    return children


def _has_every_row(table: Sparse) -> bool:
    """The engine would take a row that is left out as impossible, and not as state 0."""
    return isclose(table.values.sum(), prod(table.sizes[:-1]), abs_tol=0.5)


def _stays_small(pair: tuple[Sparse, Sparse]) -> bool:
    first, second = pair
    sizes = sizes_of(pair)
    shared = prod(sizes[index] for index in first.indices if index in second.indices)
    limit = min(max(2 * (first.cells + second.cells), SMALL_CELLS), MAX_JOIN_CELLS // 2)
    return first.cells * second.cells <= limit * shared and all(map(_has_every_row, pair))
