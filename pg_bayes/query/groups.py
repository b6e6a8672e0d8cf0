"""The groups of one grouping, and the parcels of matching rows that fall into each."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from pg_bayes.engine.factors import Codes, Values, add_up
from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.tree import Key, Measure, Tally
from pg_bayes.errors import TooLarge
from pg_bayes.model.inference import Shape
from pg_bayes.query.grouper import find, flat_codes, grouper_of
from pg_bayes.query.language.syntax import Expr, both
from pg_bayes.query.parcels import Parcels, concatenate, keep
from pg_bayes.query.states.filters import MAX_ALTERNATIVES, alternatives
from pg_bayes.query.states.joint import Coarse, Joint, ordering
from pg_bayes.query.states.model import Model

_MAX_SLOTS = 1 << 16  # up to here, every possible group has a place in the totals
_COARSE_STEPS = (4, 32)


class Source(Protocol):
    """A network or a sample."""

    def tally(
        self,
        shape: Shape,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key],
        measures: Sequence[Measure],
    ) -> Tally: ...


class Selection(NamedTuple):
    """Some of the matching rows, which one contraction finds."""

    allowed: dict[int, Allowed]
    conditions: Sequence[Expr]  # that relate several columns
    keys: list[Key]  # the grouping's, and then any others


class Groups:
    """The groups that can have rows, in order. Without keys there is always one.

    A network gives every real row a chance, so no group is missing. `parcels` holds all the
    matching rows, with the means of `measures`.
    """

    def __init__(
        self, model: Model, where: Expr | None, keys: Sequence[Expr], measures: Sequence[Measure]
    ) -> None:
        self.model = model
        self.where = where
        self.groupers = [grouper_of(model, key) for key in keys]
        self._keys = [key for grouper in self.groupers for key in grouper.keys]
        self._sparse: Codes | None = None
        self._slots = self.count = 1
        self.parcels = self.collect(measures=measures)
        if self.parcels.slots is None:
            self.rows = np.add.reduce(self.parcels.rows, keepdims=True)
        else:
            rows = add_up(self.parcels.slots, self.parcels.rows, self._slots)
            self._occupied = rows.nonzero()[0]
            self.rows = rows.take(self._occupied)
        self.count = len(self.rows)
        model.budget.spend(self.count, "groups")
        if not self.count:  # so that every parcel has a group
            self.parcels = keep(self.parcels, self._occupied)._replace(slots=self._occupied)

    def classes(self) -> Sequence[Codes]:
        """For each key, its class in each group."""
        if not self.groupers:
            return []
        if len(self.groupers) == 1:
            return [self._flat()]
        return np.unravel_index(self._flat(), [len(grouper.labels) for grouper in self.groupers])

    def total(self, parcels: Parcels, values: Values) -> Values:
        """Add up something of each parcel, by group."""
        if parcels.slots is None:
            return np.asarray(np.add.reduce(values, keepdims=True))
        return add_up(parcels.slots, values, self._slots).take(self._occupied)

    def of(self, parcels: Parcels) -> Codes:
        """Each parcel's group."""
        if parcels.slots is None:
            return np.zeros(len(parcels.rows), np.intp)
        groups = np.zeros(self._slots, np.intp)
        groups[self._occupied] = np.arange(self.count)
        return groups.take(parcels.slots)

    def selections(self, condition: Expr | None, keys: Sequence[Key] = ()) -> list[Selection]:
        """The matching rows that also meet a condition, with the keys of an argument."""
        found = [
            Selection(allowed, joint, [*self._keys, *keys])
            for allowed, joint in alternatives(self.model, both(self.where, condition))
        ]
        position, most = 0, len(found) * MAX_ALTERNATIVES
        for grouper in self.groupers:
            if grouper.layers:  # a span's rows are shared among several classes
                found = [_layer(own, position, *layer) for own in found for layer in grouper.layers]
            position += len(grouper.keys)
            if len(found) > most:
                raise TooLarge("too many keys of the grouping cut through spans")
        if self.model.clipped:
            return [own._replace(allowed=self.model.within_clips(own.allowed)) for own in found]
        return found

    def collect(
        self,
        condition: Expr | None = None,
        keys: Sequence[Key] = (),
        measures: Sequence[Measure] = (),
    ) -> Parcels:
        """The network's tally of those rows."""
        parts = [self._expect(own, measures) for own in self.selections(condition, keys)]
        kept = len(self._keys) + len(keys)
        found = parts[0] if len(parts) == 1 else concatenate(parts, kept, measures)
        self.model.budget.work(len(found.rows) * (1 + len(measures)))
        if not kept:
            return found
        if (
            keys
            or self.count == 0
            or self._sparse is not None
            or len(self._keys) > len(self.groupers)
        ):
            found = keep(found, found.rows.nonzero()[0])
        slots = self._place(self._classify(found))
        return found._replace(slots=slots, codes=found.codes[len(self._keys) :])

    def observe(
        self, source: Source, selection: Selection, measures: Sequence[Measure]
    ) -> tuple[Parcels, Codes]:
        """Any source's tally, and each parcel's group. Parcels of other groups are left out."""
        joints = [Joint(self.model, condition) for condition in selection.conditions]
        found = _contract(source, selection, joints, measures)
        self.model.budget.work(len(found.rows) * (1 + len(measures)))
        found = keep(found, found.rows.nonzero()[0])
        groups: Codes = np.zeros(len(found.rows), np.intp)
        if classes := self._classify(found):
            flat = flat_codes(classes, [len(grouper.labels) for grouper in self.groupers])
            flat[np.minimum.reduce(classes) < 0] = -1
            if self._sparse is None:
                places = np.full(self._slots + 1, -1)
                places[self._occupied] = np.arange(self.count)
                groups = places.take(flat)
            else:
                groups = find(self._flat(), flat)
            known = (groups >= 0).nonzero()[0]
            found, groups = keep(found, known), groups.take(known)
        return found._replace(codes=found.codes[len(self._keys) :]), groups

    def _flat(self) -> Codes:
        return self._occupied if self._sparse is None else self._sparse.take(self._occupied)

    def _classify(self, parcels: Parcels) -> list[Codes]:
        codes = iter(parcels.codes)
        return [grouper.classify([next(codes) for _ in grouper.keys]) for grouper in self.groupers]

    def _expect(self, selection: Selection, measures: Sequence[Measure]) -> Parcels:
        """Comparisons within a table go into its contraction, unless that grows too large."""
        model, (allowed, conditions, keys) = self.model, selection
        if not conditions:
            return _contract(model, selection, (), measures)
        if held := {c: found for c in conditions if (found := ordering(model, c))}:
            compared = {
                n: Allowed(0, model.size(n)) for c in held.values() for n in (c.left, c.right)
            }
            rest = Selection(compared | allowed, [c for c in conditions if c not in held], keys)
            with suppress(TooLarge):
                return _compare(model.restricted(frozenset(held.values())), rest, measures)
        return _compare(model, selection, measures)

    def _place(self, classes: list[Codes]) -> Codes | None:
        if not classes:
            return None
        sizes = [len(grouper.labels) for grouper in self.groupers]
        flat = classes[0] if len(classes) == 1 else flat_codes(classes, sizes)
        if prod(sizes) <= _MAX_SLOTS:
            self._slots = prod(sizes)
            return flat
        if self._sparse is None:
            self._sparse, slots = np.unique(flat, return_inverse=True)
            self._slots = len(self._sparse)
            return slots
        return self._sparse.searchsorted(flat)


def _compare(model: Model, selection: Selection, measures: Sequence[Measure]) -> Parcels:
    """Where two columns have too many pairs of values, compare them ever more coarsely."""
    conditions = selection.conditions
    joints: Sequence[Joint | Coarse] = [Joint(model, condition) for condition in conditions]
    if conditions and all(Coarse.suits(model, condition) for condition in conditions):
        for step in _COARSE_STEPS:
            with suppress(TooLarge):
                return _contract(model, selection, joints, measures)
            joints = [Coarse(model, condition, step) for condition in conditions]
    return _contract(model, selection, joints, measures)


def _contract(
    source: Source,
    selection: Selection,
    joints: Sequence[Joint | Coarse],
    measures: Sequence[Measure],
) -> Parcels:
    allowed, asked = selection.allowed, selection.keys + [k for joint in joints for k in joint.keys]
    tally = source.tally(Shape.of(allowed, asked, measures), allowed, asked, measures)
    means = dict(zip(measures, tally.means, strict=True))
    cut = any(part.shares is not None for part in allowed.values())
    found = Parcels(None, tally.keys, tally.rows, means, tally.exact, cut)
    for joint in reversed(joints):
        found = keep(found, found.rows.nonzero()[0])
        codes, own = found.codes[: -len(joint.keys)], found.codes[-len(joint.keys) :]
        found = found._replace(codes=codes)
        if isinstance(joint, Coarse):
            shares = joint.shares(own)
            found = keep(found._replace(rows=found.rows * shares, exact=False), shares.nonzero()[0])
        else:
            found = keep(found, joint.holds(own).nonzero()[0])
    return found


def _layer(selection: Selection, position: int, key: Key, shares: Values) -> Selection:
    allowed, conditions, keys = selection
    if part := allowed.get(key.index_):
        shares = shares * part.weights(len(shares))
    keys = [*keys[:position], key, *keys[position + 1 :]]
    return Selection(allowed | {key.index_: Allowed.of(shares)}, conditions, keys)
