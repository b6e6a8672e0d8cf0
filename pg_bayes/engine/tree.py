"""Contraction of a junction tree: one pass of messages, with no search for an order.

Each node holds counts. Neighbours share one index, their link, and the tree's distribution is the
product of the nodes' counts over the totals of each link.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Index, Sparse, Values, add_up, flatten, project
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.plan import contract
from pg_bayes.engine.relation import SMALL, Allowed, Condition, Relation
from pg_bayes.errors import TooLarge

MAX_BYTES = 2**28  # that one statement may work in
_WORKING_ARRAYS = 6  # positions, rows and codes, beside one array for each measure


class Key(NamedTuple):
    """An index that is kept in the result, with its states merged by `mapping` if there is one."""

    index_: int
    size: int
    mapping: Codes | None = None

    def classes(self, codes: Codes) -> Codes:
        return codes if self.mapping is None else self.mapping.take(codes)


class Measure:
    """A number for each row: the product of one vector's entry for each of some indices.

    Messages that no selection touches are remembered by a measure's identity, so reuse measures.
    """

    def __init__(self, vectors: Mapping[int, Values]) -> None:
        self.vectors = vectors


class Tally(NamedTuple):
    """Parcels of matching rows. Parcels with the same keys add up."""

    keys: list[Codes]
    rows: Values  # how many rows are expected in each parcel
    means: list[Values]  # each measure's mean over a parcel's rows
    exact: bool = False  # whether one clique holds all that was asked, so these are true counts

    @classmethod
    def of(cls, keys: list[Codes], rows: Values, means: list[Values | None]) -> "Tally":
        """From means in which None stands for ones."""
        return cls(keys, rows, [np.ones(len(rows)) if m is None else m for m in means])

    def merged(self, sizes: tuple[int, ...]) -> "Tally":
        """With one parcel for each combination of keys, which have these sizes."""
        places, count = flatten(self.keys, sizes, len(self.rows)), prod(sizes)
        rows = add_up(places, self.rows, count)
        kept = rows.nonzero()[0]
        rows = rows.take(kept)
        means = [add_up(places, self.rows * mean, count).take(kept) / rows for mean in self.means]
        return Tally(list(np.unravel_index(kept, sizes)) if sizes else [], rows, means, self.exact)


class Message(NamedTuple):
    """For each state of a link: the share of its rows that match, and the measures' means."""

    shares: Values | None
    means: list[Values | None]


@dataclass(eq=False)
class Node:
    """One relation's part in contractions of one shape."""

    relation: Relation
    link: int | None  # towards the root
    children: tuple["Node", ...]
    selected: list[int]  # the indices here that have a condition
    weighted: list[int]  # those whose shares apply here, and so nowhere else
    measured: list[int]
    keyed: list[int]  # positions in the list of keys
    selects: bool = field(init=False)  # whether this node or any below it does
    has_keys: bool = field(init=False)
    fixed: Memo[tuple[Measure, ...], Message] = field(init=False)

    def __post_init__(self) -> None:
        self.selects = bool(self.weighted) or any(child.selects for child in self.children)
        self.has_keys = bool(self.keyed) or any(child.has_keys for child in self.children)
        self.fixed = Memo(lambda measures: _Pass({}, (), measures).message(self, None), limit=8)

    def tally(
        self,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key],
        measures: Sequence[Measure],
        limit: float = np.inf,
    ) -> Tally:
        """Contract the tree from this root, under a selection. `limit` bounds a join's cells."""
        return _Pass(allowed, keys, tuple(measures), limit).tally(self)

    def factors(self, keys: Sequence[Key], limit: float) -> list[Sparse]:
        """This root's cells and then its neighbours' messages, not yet joined."""
        unselected = _Pass({}, keys, (), limit)
        return unselected.factors(self, unselected.cells(self, None))


class _Cells(NamedTuple):
    """A node's selected cells, with the messages that have no keys multiplied in."""

    positions: Codes | None
    rows: Values
    means: list[Values | None]


class _Pass:
    def __init__(
        self,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key],
        measures: tuple[Measure, ...],
        limit: float = np.inf,
    ) -> None:
        self.allowed = allowed
        self.keys = keys
        self.measures = measures
        self.limit = limit

    def tally(self, root: Node) -> Tally:
        cells = self.cells(root, None)
        if len(root.keyed) == len(self.keys):
            keys = [self.key_codes(root, cells, number) for number in root.keyed]
            return Tally.of(keys, cells.rows, cells.means)
        joined = self.join(root, cells)
        rows, *sums = joined.values
        return Tally(list(joined.codes), rows, [total / rows for total in sums])

    def cells(self, node: Node, wanted: Condition | None) -> _Cells:
        relation = node.relation
        conditions = [(index, self.allowed[index]) for index in node.selected]
        if wanted:
            conditions.append(wanted)
        messages, later = [], []
        for child in node.children:
            assert child.link is not None
            if child.has_keys:
                continue
            if not child.selects:
                messages.append((child.link, child.fixed[self.measures]))
            elif child.relation.cells * 8 > relation.cells:
                later.append(child)
            else:
                # A small neighbour goes first, since what it rules out need not be touched here.
                message = self.message(child, None)
                messages.append((child.link, message))
                if relation.cells > SMALL and message.shares is not None:
                    conditions.append((child.link, Allowed.of(message.shares > 0)))
        positions = relation.matching(conditions)
        for child in later:
            assert child.link is not None
            messages.append((child.link, self.message(child, _wanted(node, positions, child))))

        self.require_room(relation.cells if positions is None else len(positions))
        chances = None
        means: list[Values | None] = [None] * len(self.measures)
        for index in node.weighted:
            if (shares := self.allowed[index].shares) is not None:
                chances = times(chances, shares, codes_at(relation, index, positions))
        for index in node.measured:
            codes = codes_at(relation, index, positions)
            for number, measure in enumerate(self.measures):
                means[number] = times(means[number], measure.vectors.get(index), codes)
        for link, message in messages:
            codes = codes_at(relation, link, positions)
            chances = times(chances, message.shares, codes)
            for number, mean in enumerate(message.means):
                means[number] = times(means[number], mean, codes)
        rows = relation.counts if positions is None else relation.counts.take(positions)
        return _Cells(positions, rows if chances is None else rows * chances, means)

    def message(self, node: Node, wanted: Condition | None) -> Message:
        assert node.link is not None
        cells = self.cells(node, wanted)
        totals = node.relation.totals[node.link]
        codes = codes_at(node.relation, node.link, cells.positions)
        rows = np.bincount(codes, cells.rows, len(totals))
        means: list[Values | None] = [
            None
            if mean is None
            else np.bincount(codes, cells.rows * mean, len(totals)) / np.maximum(rows, 1e-300)
            for mean in cells.means
        ]
        return Message(rows / totals if node.selects else None, means)

    def join(self, node: Node, cells: _Cells) -> Sparse:
        """Contract a node with the neighbours that bring keys."""
        own, *messages = factors = self.factors(node, cells)
        matches = np.ones(own.cells)
        for message in messages:
            fanout = np.bincount(message.codes[0], minlength=message.sizes[0])
            matches *= fanout.take(own.codes[own.indices.index(message.indices[0])])
        if messages and (joined := int(matches.sum())) > self.limit:
            raise TooLarge(f"these groups would take a join of {joined:,} cells")
        self.require_room(int(matches.sum()))
        present = {index for factor in factors for index in factor.indices}
        wanted = (node.link, *(("key", number) for number in range(len(self.keys))))
        return contract(factors, tuple(index for index in wanted if index in present)).sparse()

    def factors(self, node: Node, cells: _Cells) -> list[Sparse]:
        """A node's cells, then the message of each neighbour that brings keys, its link first.

        The values are the rows, and each measure's sum.
        """
        relation = node.relation
        below = [child for child in node.children if child.has_keys]
        links = [n.link for n in (node, *below) if n.link is not None]
        indices: list[Index] = [*links, *(("key", number) for number in node.keyed)]
        sizes = [relation.sizes[link] for link in links] + [self.keys[n].size for n in node.keyed]
        codes = [codes_at(relation, link, cells.positions) for link in links]
        codes += [self.key_codes(node, cells, number) for number in node.keyed]
        values = np.array(
            [cells.rows if v is None else cells.rows * v for v in (None, *cells.means)]
        )
        kept = cells.rows.nonzero()[0]
        factors = [
            Sparse(tuple(indices), tuple(sizes), [c.take(kept) for c in codes], values[:, kept])
        ]
        factors[0] = project(factors[0], factors[0].indices)
        for child in below:
            assert child.link is not None
            message = self.join(child, self.cells(child, _wanted(node, cells.positions, child)))
            message.values /= child.relation.totals[child.link].take(message.codes[0])
            factors.append(message)
        return factors

    def require_room(self, cells: int) -> None:
        require_memory(8 * cells * (_WORKING_ARRAYS + len(self.measures)))

    def key_codes(self, node: Node, cells: _Cells, number: int) -> Codes:
        key = self.keys[number]
        return key.classes(codes_at(node.relation, key.index_, cells.positions))


def require_memory(size: int) -> None:
    """Refuse work before it allocates so many bytes, if that is too many."""
    if size > MAX_BYTES:
        raise TooLarge(
            f"the statement would need {size >> 20:,} MB, and the limit is {MAX_BYTES >> 20} MB",
            "Ask for fewer groups or columns at once.",
        )


def _wanted(node: Node, positions: Codes | None, child: Node) -> Condition | None:
    """The states of a child's link that the selected cells will look up, if they are few."""
    assert child.link is not None
    if positions is None or child.relation.cells < max(SMALL, 4 * len(positions)):
        return None
    mask = np.zeros(node.relation.sizes[child.link], np.bool_)
    mask[codes_at(node.relation, child.link, positions)] = True
    return child.link, Allowed(0, len(mask), mask)


def codes_at(relation: Relation, index: int, positions: Codes | None) -> Codes:
    """An index's codes in some cells, in the type that numpy indexes fastest with."""
    codes = relation.codes[index]
    return (codes if positions is None else codes.take(positions)).astype(np.intp)


def times(product: Values | None, vector: Values | None, codes: Codes) -> Values | None:
    """Multiply by a vector's entries, where None stands for ones."""
    if vector is None:
        return product
    return vector.take(codes) if product is None else product * vector.take(codes)
