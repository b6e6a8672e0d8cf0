"""The groups of one grouping, and the parcels of matching rows that fall into each."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod

import numpy as np

from pg_bayes.engine.factors import Codes, Values, add_up
from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.tree import Key, Measure, Tally
from pg_bayes.errors import TooLarge
from pg_bayes.model.inference import Shape
from pg_bayes.query.estimates import Bounded
from pg_bayes.query.grouper import flat_codes, grouper_of
from pg_bayes.query.language.syntax import Expr, both
from pg_bayes.query.parcels import Parcels, concatenate, keep, thin
from pg_bayes.query.spotted import spotted
from pg_bayes.query.states.filters import MAX_ALTERNATIVES, Alternative, alternatives
from pg_bayes.query.states.joint import Coarse, Joint, ordering
from pg_bayes.query.states.model import Model
from pg_bayes.query.states.relating import relates
from pg_bayes.query.states.ties import hidden_ties

_MAX_SLOTS = 1 << 16  # up to here, every possible group has a place in the totals
_COARSE_STEPS = (4, 32)


class Groups:
    """The groups that may have rows, in order. Without keys there is always one.

    `parcels` holds all the matching rows, with the means of `measures`.
    """

    def __init__(
        self,
        model: Model,
        where: Expr | None,
        keys: Sequence[Expr],
        measures: Sequence[Measure],
        bounded: bool,
    ) -> None:
        self.model = model
        self.where = where
        self.groupers = [grouper_of(model, key) for key in keys]
        self._joint_keys = [g.expr for g in self.groupers if g.joint and relates(g.expr)]
        self.bounded = bounded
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
        model.spend(self.count, "groups")
        if not self.count:  # so that every parcel has a group
            self.parcels = keep(self.parcels, self._occupied)._replace(slots=self._occupied)
        self.sizes = self.counted(self.parcels)

    def counted(
        self, parcels: Parcels, present: Values | None = None, doubt: Values | None = None
    ) -> Bounded:
        """The rows in each group, or only a share of each parcel's."""
        rows = parcels.rows if present is None else parcels.rows * present
        totals = self.rows if rows is self.parcels.rows else self.total(parcels, rows)
        chances = parcels.chances
        if present is not None and not parcels.exact:
            chances = present if chances is None else chances * present
        noise = None
        if chances is not None and self.bounded:
            noise = without_dust(totals - self.total(parcels, rows * chances), totals)
        doubted = None if noise is None else np.minimum(noise, totals)
        widths = self.widths(parcels, "count", noise, doubted, self.slack(parcels, doubt))
        return Bounded.around(totals, widths, 0, self.model.most_rows)

    def widths(
        self,
        parcels: Parcels,
        kind: str,
        noise: Values | None,
        rows: Values | None,
        slack: Values | None,
    ) -> Values | None:
        """How far a total may be off, given its variance under the model, or None if not at all."""
        if noise is None or rows is None:
            return slack
        widths = self.model.widths(kind, parcels.sources, noise, rows)
        return widths if slack is None else widths + slack

    def classes(self) -> Sequence[Codes]:
        """For each key, its class in each group."""
        if not self.groupers:
            return []
        flat = self._occupied if self._sparse is None else self._sparse.take(self._occupied)
        if len(self.groupers) == 1:
            return [flat]
        return np.unravel_index(flat, [len(grouper.labels) for grouper in self.groupers])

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

    def slack(self, parcels: Parcels, doubt: Values | None = None) -> Values | None:
        """How many rows each group may gain or lose in the spans that the query cuts through."""
        if (parcels.doubts is None and doubt is None) or not self.bounded:
            return None
        doubts = [part for part in (parcels.doubts, doubt) if part is not None]
        return self.total(parcels, parcels.rows * sum(doubts))

    def collect(
        self,
        condition: Expr | None = None,
        keys: Sequence[Key] = (),
        measures: Sequence[Measure] = (),
        argument: Expr | None = None,
    ) -> Parcels:
        """Tally the matching rows that also meet a condition, keeping the keys of an argument."""
        kept = [key for grouper in self.groupers for key in grouper.keys]
        start = len(kept)
        kept += keys
        related = bool(self._joint_keys or (argument and relates(argument)))
        parts = []
        for alternative in alternatives(self.model, both(self.where, condition)):
            doubted = related or any(map(relates, alternative.joint))
            for layer in self._layers(alternative, kept):
                part = self._tally(*layer, measures)
                parts.append(self.doubting(part, condition, argument) if doubted else part)
        found = parts[0] if len(parts) == 1 else concatenate(parts, len(kept), measures)
        if not kept:
            return found
        if (
            keys
            or self.count == 0
            or self._sparse is not None
            or any(g.joint for g in self.groupers)
        ):
            found = keep(found, found.rows.nonzero()[0])
        codes = iter(found.codes)
        classes = [g.classify([next(codes) for _ in g.keys]) for g in self.groupers]
        return found._replace(slots=self._place(classes), codes=found.codes[start:])

    def doubting(self, parcels: Parcels, *exprs: Expr | None) -> Parcels:
        """With the doubt that comes of relating columns, here or in the filter or the keys."""
        asked = frozenset().union(*(shape.columns for shape, _ in parcels.sources))
        if not self.bounded or self.model.is_checked or self.model.knows_each_row(asked):
            return parcels
        every = [*filter(None, (self.where, *exprs)), *(g.expr for g in self.groupers)]
        if not (doubt := hidden_ties(self.model, every, len(asked))):
            return parcels
        before = np.zeros(len(parcels.rows)) if parcels.doubts is None else parcels.doubts
        return parcels._replace(doubts=before + doubt)

    def _layers(
        self, alternative: Alternative, keys: list[Key]
    ) -> list[tuple[Alternative, list[Key]]]:
        """The contractions to run: more than one where keys share spans among their classes."""
        found, position = [(alternative, keys)], 0
        for grouper in self.groupers:
            if grouper.layers:
                found = [
                    (
                        _shared(part, key.index_, shares),
                        [*own[:position], key, *own[position + 1 :]],
                    )
                    for part, own in found
                    for key, shares in grouper.layers
                ]
            position += len(grouper.keys)
            if len(found) > MAX_ALTERNATIVES:
                raise TooLarge("too many keys of the grouping cut through spans")
        return found

    def _tally(
        self, alternative: Alternative, keys: list[Key], measures: Sequence[Measure]
    ) -> Parcels:
        """Comparisons within a table go into its contraction, unless that grows too large."""
        model, conditions = self.model, alternative.joint
        allowed = model.within_clips(alternative.allowed)
        if held := {c: found for c in conditions if (found := ordering(model, c))}:
            restricted = model.restricted(frozenset(held.values()))
            compared = {
                n: Allowed(0, model.size(n)) for c in held.values() for n in (c.left, c.right)
            }
            others = [condition for condition in conditions if condition not in held]
            with suppress(TooLarge):
                return self._compare(restricted, compared | allowed, others, keys, measures)
        return self._compare(model, allowed, conditions, keys, measures)

    def _compare(
        self,
        model: Model,
        allowed: dict[int, Allowed],
        conditions: Sequence[Expr],
        keys: list[Key],
        measures: Sequence[Measure],
    ) -> Parcels:
        """Where two columns have too many pairs of values, compare them ever more coarsely."""
        joints: Sequence[Joint | Coarse] = [Joint(model, condition) for condition in conditions]
        if conditions and all(Coarse.suits(model, condition) for condition in conditions):
            for step in _COARSE_STEPS:
                with suppress(TooLarge):
                    return self._contract(model, allowed, joints, keys, measures)
                joints = [Coarse(model, condition, step) for condition in conditions]
        return self._contract(model, allowed, joints, keys, measures)

    def _contract(
        self,
        model: Model,
        allowed: dict[int, Allowed],
        joints: Sequence[Joint | Coarse],
        keys: list[Key],
        measures: Sequence[Measure],
    ) -> Parcels:
        asked = keys + [key for joint in joints for key in joint.keys]
        doubts = []
        for column, part in allowed.items():
            if self.bounded and (shares := part.shares) is not None:
                doubts.append(Measure({column: (shares < 1) / np.maximum(shares, 1e-30)}))
        wanted = [*measures, *doubts]
        shape = Shape.of(allowed, asked, wanted)
        tally: Tally = model.tally(shape, allowed, asked, wanted)
        exact = self.model.knows_each_row(shape.columns)
        means = dict(zip(measures, tally.means, strict=False))
        doubt = np.sum(tally.means[len(measures) :], axis=0) if doubts else None
        if self.bounded and not exact and self.model.spots():
            more = spotted(self.model, shape.columns, allowed, asked, tally)
            doubt = doubt if more is None else more if doubt is None else doubt + more
        found = Parcels(
            None, tally.keys, tally.rows, tally.chances, means, doubt, [(shape, allowed)], exact
        )
        for joint in reversed(joints):
            found = keep(found, found.rows.nonzero()[0])
            codes, own = found.codes[: -len(joint.keys)], found.codes[-len(joint.keys) :]
            found = found._replace(codes=codes)
            if isinstance(joint, Coarse):
                found = thin(found, *joint.shares(own))
            else:
                found = keep(found, joint.holds(own).nonzero()[0])
        return found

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


def _shared(alternative: Alternative, column: int, shares: Values) -> Alternative:
    if part := alternative.allowed.get(column):
        shares = shares * part.weights(len(shares))
    return alternative._replace(allowed=alternative.allowed | {column: Allowed.of(shares)})


def without_dust(noise: Values, scale: Values) -> Values | None:
    """Rounding leaves a trace of noise where there is none."""
    real = noise > 1e-11 * scale
    return noise * real if real.any() else None
