"""Contraction of a join: each table tells its parent what one of the parent's rows joins with.

A message's values are stacked: the joined rows, and then each measure's sum.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import prod

import numpy as np

from pg_bayes.engine.factors import Codes, Index, Sparse, Values, add_up, check_size, join, project
from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.tree import Key, Measure
from pg_bayes.model.inference import Shape
from pg_bayes.query.joins.passages import CHILD, PARENT, Passage
from pg_bayes.query.joins.tree import Branch
from pg_bayes.query.states.budget import MAX_JOINED
from pg_bayes.query.states.model import Model

Selection = Mapping[int, Allowed]
ROWS, SUMS = 0, 1


@dataclass
class Request:
    """What a contraction asks of one member, in its own columns' numbers."""

    model: Model
    allowed: Selection = field(default_factory=dict)
    keys: dict[int, Key] = field(default_factory=dict)  # by their place among all the keys
    vectors: list[dict[int, Values]] = field(default_factory=list)  # its part of each measure
    options: Sequence[Selection] = ({},)  # its ON condition, as alternatives


class Contraction:
    """One pass of messages to the root. It stays `exact` while no member or passage guesses."""

    def __init__(
        self,
        requests: Mapping[int, Request],
        passage: Callable[[int, Branch], Passage],
        remembered: dict[Hashable, Sparse] | None = None,
    ) -> None:
        self._requests = requests
        self._passage = passage
        self._remembered = {} if remembered is None else remembered
        self.exact = True

    def flow(self, branch: Branch, links: Sequence[Key] = ()) -> Sparse:
        """The joined rows of a subtree, by some keys of its top table and all that were asked."""
        request = self._requests[branch.member]
        kept: dict[Index, Key] = {("link", n): key for n, key in enumerate(links)}
        kept.update(request.keys.items())
        factors: list[tuple[int, Values]] = []
        later = []
        for child in branch.children:
            keys = self._passage(branch.member, child).parent
            message = self._message(branch.member, child)
            if len(keys) == 1 and (vectors := _as_vectors(message, keys[0], kept)) is not None:
                factors.append((keys[0].index_, vectors))
            else:
                names: dict[Index, Index] = {
                    ("link", n): (child.member, n) for n in range(len(keys))
                }
                kept |= dict(zip(names.values(), keys, strict=True))
                later.append((_renamed(message, names), set(names.values())))
        parts = [
            self._tally(request, meet(request, option), kept, factors) for option in request.options
        ]
        found = _stack(parts, tuple(kept), tuple(key.size for key in kept.values()), request)
        for message, links_used in later:
            found = join(project(found, found.indices), message)
            found = project(found, tuple(i for i in found.indices if i not in links_used))
        return found

    def _tally(
        self,
        request: Request,
        allowed: dict[int, Allowed],
        kept: Mapping[Index, Key],
        factors: list[tuple[int, Values]],
    ) -> tuple[list[Codes], Values]:
        """One member's own contraction, with the messages that are vectors multiplied in."""
        model = request.model
        for column, vectors in factors:
            reached = vectors[ROWS, : model.size(column)] > 0
            if not reached.all():  # rows that join nothing need not be touched
                before = allowed[column].weights(len(reached)) if column in allowed else None
                allowed[column] = Allowed.of(reached if before is None else before * reached)
        fanouts = [(column, vectors[ROWS]) for column, vectors in factors]
        measures = [
            product_measure([*own.items(), *((column, v[SUMS + n]) for column, v in factors)])
            for n, own in enumerate(request.vectors)
        ]
        measures += [product_measure(fanouts)] if factors else []
        keys = list(kept.values())
        shape = Shape.of(allowed, keys, measures)
        tally = model.totals(shape, allowed, keys, measures)
        self.exact &= tally.exact
        fanout = [tally.rows * tally.means[-1] if factors else tally.rows]
        sums = [tally.rows * means for means in tally.means[: len(request.vectors)]]
        return tally.keys, np.array(fanout + sums)

    def _message(self, parent: int, branch: Branch) -> Sparse:
        """What a row of the parent joins with, by the parent's keys and all that were asked."""
        passage = self._passage(parent, branch)
        key = parent, branch, passage.way
        if key not in self._remembered:
            if branch.kind == "inner":
                self._remembered[key] = self._across(passage, self.flow(branch, passage.child))
            else:
                self._remembered[key] = self._outer(passage, branch)
        return self._remembered[key]

    def _across(self, passage: Passage, flow: Sparse) -> Sparse:
        """From the child's keys to the parent's."""
        flow = _merged(flow)
        if (chances := passage.chances) is not None:
            if chances.indices:
                flow = join(_renamed(flow, {("link", 0): CHILD}), chances)
                others = tuple(index for index in flow.indices if index not in (CHILD, PARENT))
                flow = _renamed(project(flow, (PARENT, *others)), {PARENT: ("link", 0)})
            else:
                flow.values = flow.values * chances.values[0]
            self.exact = False
        return flow

    def _outer(self, passage: Passage, branch: Branch) -> Sparse:
        """A message for the rows with a match, or for those without, or for both."""
        request = self._requests[branch.member]
        sizes = tuple(key.size for key in passage.parent)
        check_size(prod(sizes), MAX_JOINED)

        def matches(options: Sequence[Selection]) -> tuple[Values, bool]:
            alone = {branch.member: Request(request.model, options=options)}
            contraction = Contraction(alone, self._passage)
            flow = contraction.flow(branch._replace(children=()), passage.child)
            found = contraction._across(passage, flow)
            return add_up(_flat(found), found.values[ROWS], prod(sizes)), contraction.exact

        rows, exact = matches(request.options)
        # The share of a span that a condition keeps is a guess too.
        exact &= all(part.shares is None for own in request.options for part in own.values())
        self.exact &= exact
        hit = np.minimum(rows, 1)
        if not exact and not passage.to_one:
            every = np.maximum(matches(({},))[0], 1e-300)
            hit = np.minimum(every, 1) * (
                1 - (1 - np.minimum(rows / every, 1)) ** np.maximum(every, 1)
            )
        shares = hit if branch.kind == "semi" else 1 - hit
        shares[shares < 1e-12] = 0
        below = [self._requests[member] for member in branch.members()]
        nulls = [1.0] * len(request.vectors)
        if branch.kind == "left":
            shares *= prod(_keeps_null(own) for own in below)
            nulls = [prod(_at_null(own, n) for own in below) for n in range(len(nulls))]
        cells = shares.nonzero()[0]
        values = np.array([shares, *(shares * null for null in nulls)])
        keys = {n: (own, key) for own in below for n, key in own.keys.items()}
        codes: list[Codes] = [*np.unravel_index(cells, sizes)] if sizes else []
        codes += [
            key.classes(np.full(len(cells), _null(own, key.index_))) for own, key in keys.values()
        ]
        indices = (*(("link", n) for n in range(len(sizes))), *keys)
        sizes += tuple(key.size for _, key in keys.values())
        message = Sparse(indices, sizes, codes, values[:, cells])
        if branch.kind != "left":
            return message
        matched = project(self._across(passage, self.flow(branch, passage.child)), indices)
        both = [np.concatenate(pair) for pair in zip(message.codes, matched.codes, strict=True)]
        return _merged(Sparse(indices, sizes, both, np.hstack([message.values, matched.values])))


def _as_vectors(message: Sparse, key: Key, kept: dict[Index, Key]) -> Values | None:
    """A message as vectors on its parent's column, if each state there joins one class at most.

    The message's keys then go into `kept`, as keys of that column.
    """
    place = message.indices.index(("link", 0))
    states = message.codes[place]
    if len(message.indices) > 1 and np.bincount(states).max(initial=0) > 1:
        return None
    every = np.arange(key.size if key.mapping is None else len(key.mapping))
    for index, size, codes in zip(message.indices, message.sizes, message.codes, strict=True):
        if index != ("link", 0):
            classes = np.zeros(key.size, np.intp)
            classes[states] = codes
            kept[index] = Key(key.index_, size, classes.take(key.classes(every)))
    if len(states) == key.size and len(message.indices) == 1:
        vectors = message.values  # every state is there, in order
    else:
        vectors = np.zeros((len(message.values), key.size))
        vectors[:, states] = message.values
    return vectors if key.mapping is None else vectors.take(key.mapping, 1)


def _merged(flow: Sparse) -> Sparse:
    """With its cells distinct and in order."""
    if len(flow.indices) != 1 or flow.indices[0] != ("link", 0):
        found = project(flow, flow.indices)
        kept = found.values[ROWS].nonzero()[0]
        codes = [column.take(kept) for column in found.codes]
        return Sparse(found.indices, found.sizes, codes, found.values.take(kept, 1))
    (size,), states = flow.sizes, flow.codes[0]
    values = np.array(
        [add_up(states, row, size) if row.any() else np.zeros(size) for row in flow.values]
    )
    return Sparse(flow.indices, flow.sizes, [np.arange(size)], values)


def _stack(
    parts: list[tuple[list[Codes], Values]],
    indices: tuple[Index, ...],
    sizes: tuple[int, ...],
    request: Request,
) -> Sparse:
    if len(parts) == 1:
        return Sparse(indices, sizes, *parts[0])
    codes = [
        np.concatenate([np.zeros(0, np.intp), *(p[0][n] for p in parts)]) for n in range(len(sizes))
    ]
    nothing = np.zeros((SUMS + len(request.vectors), 0))
    return Sparse(indices, sizes, codes, np.hstack([nothing, *(values for _, values in parts)]))


def meet(request: Request, option: Selection) -> dict[int, Allowed]:
    """Both selections, on the member's real states: an outer join may have added one for NULL."""
    allowed = {}
    for column in {*request.allowed, *option}:
        size = request.model.size(column)
        parts = [own[column] for own in (request.allowed, option) if column in own]
        fits = parts[0].stop <= size and (parts[0].mask is None or len(parts[0].mask) == size)
        if len(parts) == 1 and fits and parts[0].shares is None:
            allowed[column] = parts[0]
        else:
            weights = (part.weights(max(size, part.stop, _length(part)))[:size] for part in parts)
            allowed[column] = Allowed.of(reduce(np.minimum, weights))
    return allowed


def _length(allowed: Allowed) -> int:
    return 0 if allowed.mask is None else len(allowed.mask)


def product_measure(vectors: list[tuple[int, Values]]) -> Measure:
    product: dict[int, Values] = {}
    for column, vector in vectors:
        if (before := product.get(column)) is not None:
            length = min(len(before), len(vector))
            vector = before[:length] * vector[:length]
        product[column] = vector
    return Measure(product)


def _null(request: Request, column: int) -> int:
    return len(request.model.network.columns[column].values)


def _keeps_null(request: Request) -> bool:
    nulls = ((part, _null(request, column)) for column, part in request.allowed.items())
    return all(part.weights(null + 1)[null] for part, null in nulls)


def _at_null(request: Request, measure: int) -> float:
    return prod(float(v[_null(request, column)]) for column, v in request.vectors[measure].items())


def _flat(message: Sparse) -> Codes:
    if not message.indices:
        return np.zeros(message.cells, np.intp)
    return np.ravel_multi_index(tuple(message.codes), message.sizes)


def _renamed(factor: Sparse, names: Mapping[Index, Index]) -> Sparse:
    indices = tuple(names.get(index, index) for index in factor.indices)
    return Sparse(indices, factor.sizes, factor.codes, factor.values)
