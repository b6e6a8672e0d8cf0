"""The rows that bear on one aggregate: a clique's true counts, and the sample's real rows."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.tree import Key
from pg_bayes.errors import TooLarge
from pg_bayes.model.cliques import Bins
from pg_bayes.model.sample import CELL, SampledRows
from pg_bayes.query.bounds.intervals import Factors, Measures, Product, coarsen, magnitude, share
from pg_bayes.query.estimates import Bounded
from pg_bayes.query.groups import Groups, Selection, Source
from pg_bayes.query.language.syntax import Expr
from pg_bayes.query.parcels import Parcels, Sum
from pg_bayes.query.states.joint import Joint
from pg_bayes.query.states.polynomials import ALWAYS, Term

# A clique that explains less than this share of the variance is not worth its time beside a sample.
_WORTHWHILE = 0.25

TAKEN, VALUE = 0, 1  # a row's two quantities: whether the aggregate takes it in, and as what


class Observed(NamedTuple):
    """Parcels of a clique or of a sample. All but `rows` are for one row of each."""

    groups: Codes
    codes: list[Codes]  # of the argument's keys
    rows: Values  # of the table
    quantities: list[Bounded]
    real: Values  # the share of `rows` that were seen
    excess: Values  # as in `SampledRows`
    controls: list[Values]  # in a sample, what the clique expects of each quantity


class Evidence(NamedTuple):
    """`reaches` and `control_reaches` bound a row's excess times each quantity, in each group."""

    proof: Observed | None
    sample: Observed | None
    excess: Values  # the most that a row of each group can have
    reaches: list[Values]
    control_reaches: list[Values]


class _Question(NamedTuple):
    """A selection that keeps whole states or bins, and the quantities that tell the rest."""

    selection: Selection
    quantities: list[list[Product]]


def gather(
    groups: Groups,
    condition: Expr | None,
    network: Parcels,
    terms: Sequence[list[Term]] = (ALWAYS,),
    keys: Sequence[Key] = (),
) -> Evidence:
    """For quantities that are sums of `terms`, over the rows that the `network` has tallied."""
    model, selections = groups.model, groups.selections(condition, keys)
    quantities = [[Product.of(term) for term in own] for own in terms]
    # A sample has only states too, so it adds nothing to a clique that holds them.
    sample = None if network.exact else model.sample()
    views = [{} if network.exact else _closest(groups, s, quantities, sample) for s in selections]
    fine = [_relaxed(groups, own, quantities, {}) for own in selections]
    proof, coarse = None, list[_Question]()
    if None not in views:
        fine_within = [
            _relaxed(groups, s, quantities, v or {}) for s, v in zip(selections, views, strict=True)
        ]
        coarse = [_coarsened(groups, q, v or {}) for q, v in zip(fine_within, views, strict=True)]
        with suppress(TooLarge):
            proof = _observe(groups, model, coarse, len(terms), len(keys))
    if not sample:
        return Evidence(proof, None, np.zeros(groups.count), [], [])
    model.consulted.add(sample)
    asked = fine
    if sample.shares is not None:
        asked = [_times(question, {CELL: share(sample.shares)}) for question in fine]
    # Alternatives may share a bin, and a row's residuals in two of them would not be independent.
    controls = coarse if proof and len(selections) == 1 else []
    observed = _observe(
        groups, sample, fine_within if controls else asked, len(terms), len(keys), controls
    )
    plain = [n for n, g in enumerate(groups.groupers) if not g.joint and not g.layers]
    excess = sample.most_excess(
        [groups.groupers[n].keys[0] for n in plain],
        [groups.classes()[n] for n in plain],
        groups.count,
    )
    reaches, control_reaches = (
        [np.full(groups.count, _reach(groups, sample, own, n)) for n in range(len(terms))]
        for own in (fine, controls)
    )
    return Evidence(proof, observed, excess, reaches, control_reaches)


def _closest(
    groups: Groups,
    selection: Selection,
    quantities: list[list[Product]],
    sample: SampledRows | None,
) -> dict[int, Bins] | None:
    model = groups.model
    vectors = {n: f.values for own in quantities for p in own for n, f in p.factors.items()}
    for column, part in selection.allowed.items():
        vectors[column] = part.weights(model.size(column)) * vectors.get(column, 1)
    joint = [key for condition in selection.conditions for key in Joint(model, condition).keys]
    return model.closest_clique(vectors, selection.keys + joint, _WORTHWHILE if sample else 0)


def _relaxed(
    groups: Groups, selection: Selection, quantities: list[list[Product]], views: dict[int, Bins]
) -> _Question:
    """Select every state or bin that may have a matching row. The filter's rest is a factor."""
    allowed, factors = dict(selection.allowed), Factors()
    for column, part in selection.allowed.items():
        if part.shares is None and column not in views:
            continue
        seen = own = share(part.weights(groups.model.size(column)))
        if column in views:
            seen = coarsen(own, views[column], groups.model.inference.totals(column))
        allowed[column] = Allowed.of(seen.highs > 0)
        if len(seen.highs) == 1 and column in views:  # the clique lacks the column
            del allowed[column]
        if not seen.exact or column not in allowed:
            factors[column] = own
    return _times(_Question(selection._replace(allowed=allowed), quantities), factors)


def _times(question: _Question, factors: Factors) -> _Question:
    products = [[product.times(factors) for product in own] for own in question.quantities]
    return question._replace(quantities=products)


def _coarsened(groups: Groups, question: _Question, views: dict[int, Bins]) -> _Question:
    totals, made = groups.model.inference.totals, dict[tuple[int, int], Bounded]()

    def coarse(column: int, factor: Bounded) -> Bounded:
        if column in views and (column, id(factor)) not in made:
            made[column, id(factor)] = coarsen(factor, views[column], totals(column))
        return made.get((column, id(factor)), factor)

    return question._replace(
        quantities=[
            [Product(c, {n: coarse(n, f) for n, f in factors.items()}) for c, factors in own]
            for own in question.quantities
        ]
    )


def _observe(
    groups: Groups,
    source: Source,
    questions: list[_Question],
    quantities: int,
    keys: int,
    controls: Sequence[_Question] = (),
) -> Observed | None:
    """None if the source is a network that has to guess."""
    none, nothing = np.zeros(0, np.intp), np.zeros(0)
    parts = [
        Observed(
            none,
            [none] * keys,
            nothing,
            [Bounded.exactly(nothing)] * quantities,
            nothing,
            nothing,
            [],
        )
    ]
    for selection, products in questions:
        measures = Measures()
        sides = list(map(measures.sides, products))
        expected = [measures.means(own) for control in controls for own in control.quantities]
        weights = [source.real, source.excess] if isinstance(source, SampledRows) else []
        parcels, numbers = groups.observe(source, selection, measures.all + weights)
        if not weights and not parcels.exact:
            return None
        counted = [np.broadcast_to(figure, len(numbers)) for figure in (1.0, 0.0)]
        real, excess = [parcels.means[weight] for weight in weights] or counted
        found = [_mean(parcels, own) for own in sides]
        means = list(map(parcels.mean, expected))
        parts.append(Observed(numbers, parcels.codes, parcels.rows, found, real, excess, means))
    return parts[1] if len(parts) == 2 else _concatenated(parts)


def _mean(parcels: Parcels, sides: list[Sum]) -> Bounded:
    means = list(map(parcels.mean, sides))
    return Bounded(*means) if len(means) > 1 else Bounded.exactly(means[0])


def _concatenated(parts: list[Observed]) -> Observed:
    groups, codes, rows, quantities, real, excess, _ = zip(*parts, strict=True)
    return Observed(
        np.concatenate(groups),
        [np.concatenate(own) for own in zip(*codes, strict=True)],
        np.concatenate(rows),
        [
            Bounded(*map(np.concatenate, zip(*own, strict=True)))
            for own in zip(*quantities, strict=True)
        ],
        np.concatenate(real),
        np.concatenate(excess),
        [],
    )


def _reach(
    groups: Groups, sample: SampledRows, questions: Sequence[_Question], which: int
) -> float:
    reaches = [0.0]
    for selection, quantities in questions:
        kept = {n: part.weights(groups.model.size(n)) for n, part in selection.allowed.items()}
        reaches.append(
            sum(
                abs(c)
                * sample.reach(kept | {n: magnitude(f) * kept.get(n, 1) for n, f in own.items()})
                for c, own in quantities[which]
            )
        )
    return max(reaches)
