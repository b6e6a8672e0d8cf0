"""Counts of inner joins among any models, for a planner, where a passage keeps one key at most.

A message is then one vector, and a filtered table is contracted once for each key.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values, add_up
from pg_bayes.engine.tree import Key
from pg_bayes.model.inference import Shape
from pg_bayes.query.joins.messages import Request, product_measure
from pg_bayes.query.joins.passages import Passage
from pg_bayes.query.joins.tree import Branch

Passages = Mapping[int, Passage]  # each member's to its parent


class _Parcels(NamedTuple):
    """Rows, with their states of a column if one was asked for."""

    states: Codes
    rows: Values


class FanoutCounter:
    """Lasts for one planning."""

    def __init__(self, requests: Mapping[int, Request]) -> None:
        self._requests = requests
        self._tallies: dict[Hashable, _Parcels] = {}
        self._messages: dict[Hashable, Values] = {}

    def rows(self, root: Branch, passages: Passages) -> float:
        """The rows of a join."""
        return float(self._parcels(root, None, passages).rows.sum())

    def _parcels(self, branch: Branch, column: int | None, passages: Passages) -> _Parcels:
        """The joined rows of a subtree."""
        factor, fanouts = 1.0, []
        for child in branch.children:
            message = self._message(branch.member, child, passages)
            if keys := passages[child.member].parent:
                fanouts.append((keys[0].index_, message))
            else:
                factor *= message[0]
        if column is None and fanouts:
            column = min(fanouts, key=lambda pair: len(pair[1]))[0]
        # The kept column's fan-outs come afterwards, so that one contraction serves many joins.
        others = [pair for pair in fanouts if pair[0] != column]
        key = branch.member, column, *(id(message) for _, message in others)
        if key not in self._tallies:
            self._tallies[key] = self._tally(branch.member, column, others)
        states, rows = self._tallies[key]
        for own, message in fanouts:
            if own == column:
                rows = rows * message.take(states)
        return _Parcels(states, rows if factor == 1 else rows * factor)

    def _tally(
        self, member: int, column: int | None, fanouts: list[tuple[int, Values]]
    ) -> _Parcels:
        model = self._requests[member].model
        keys = [] if column is None else [Key(column, model.size(column))]
        measures = [product_measure(fanouts)] if fanouts else []
        states: list[Codes] = [np.zeros(0, np.intp)]
        rows = [np.zeros(0)]
        for allowed in self._requests[member].options:
            tally = model.tally(Shape.of(allowed, keys, measures), allowed, keys, measures)
            states += tally.keys
            rows.append(tally.rows * tally.means[0] if fanouts else tally.rows)
        return _Parcels(np.concatenate(states), np.concatenate(rows))

    def _message(self, parent: int, branch: Branch, passages: Passages) -> Values:
        """For each state of the parent's key, the rows that one of its own joins with."""
        key = parent, branch, *(passages[member].way for member in branch.members())
        if key in self._messages:
            return self._messages[key]
        if branch.children or all(self._requests[branch.member].options):
            message = self._send(parent, branch, passages)
        else:  # That of an unfiltered leaf lasts, and keeps alive the passage that it is known by.
            passage = passages[branch.member]
            message, _ = self._requests[parent].model.remember(
                ("fanout", id(passage)), [], lambda: (self._send(parent, branch, passages), passage)
            )
        self._messages[key] = message
        return message

    def _send(self, parent: int, branch: Branch, passages: Passages) -> Values:
        passage = passages[branch.member]
        chances = passage.chances
        if not passage.child:
            assert chances is not None
            return chances.values * self.rows(branch, passages)
        (own,), (key,) = passage.child, passage.parent
        states, rows = self._parcels(branch, own.index_, passages)
        rows = add_up(own.classes(states), rows, own.size)
        if chances is not None:
            rows = add_up(chances.codes[1], chances.values * rows.take(chances.codes[0]), key.size)
        rows = rows if key.mapping is None else rows.take(key.mapping)
        return rows[: self._requests[parent].model.size(key.index_)]
