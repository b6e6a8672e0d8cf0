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
    views: dict[int, Bins]  # of the columns that the clique knows only coarsely


def gather(
    groups: Groups,
    condition: Expr | None,
    network: Parcels,
    terms: Sequence[list[Term]] = (ALWAYS,),
    keys: Sequence[Key] = (),
) -> Evidence:
    """For quantities that are sums of `terms`, over the rows that the `network` has tallied."""
    model, selections = groups.model, groups.selections(condition, keys)
    if not selections:  # the filter is false
        return Evidence(None, None, np.zeros(groups.count), [], [])
    quantities = [[Product.of(term) for term in own] for own in terms]
    # A sample has only states too, so it adds nothing to a clique that holds them.
    sample = None if network.exact else model.sample()
    views = [{} if network.exact else _closest(groups, s, quantities, sample) for s in selections]
    within = [
        _relaxed(groups, s, quantities, v)
        for s, v in zip(selections, views, strict=True)
        if v is not None
    ]
    proof, coarse = None, [_coarsened(groups, question) for question in within]
    if len(within) == len(selections):
        with suppress(TooLarge):
            proof = _observe(groups, model, coarse)
    if not sample:
        return Evidence(proof, None, np.zeros(groups.count), [], [])
    model.consulted.add(sample)
    asked = fine = [_relaxed(groups, own, quantities, {}) for own in selections]
    # Alternatives may share a bin, and a row's residuals in two of them would not be independent.
    controls = coarse if proof and len(selections) == 1 else []
    if sample.shares is not None:
        asked = [_times(question, {CELL: share(sample.shares)}) for question in fine]
    observed = _observe(groups, sample, within if controls else asked, controls)
    plain = [n for n, g in enumerate(groups.groupers) if not g.joint and not g.layers]
    grouping = [groups.groupers[n].keys[0] for n in plain]
    excess = sample.most_excess(grouping, [groups.classes()[n] for n in plain], groups.count)
    reaches = (_reaches(groups, sample, own) for own in (fine, controls))
    return Evidence(proof, observed, excess, *reaches)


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
    return _times(_Question(selection._replace(allowed=allowed), quantities, views), factors)


def _times(question: _Question, factors: Factors) -> _Question:
    products = [[product.times(factors) for product in own] for own in question.quantities]
    return question._replace(quantities=products)


def _coarsened(groups: Groups, question: _Question) -> _Question:
    views = question.views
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
    controls: Sequence[_Question] = (),
) -> Observed | None:
    """None if the source is a network that has to guess."""
    parts = []
    for selection, products, _ in questions:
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
    return parts[0] if len(parts) == 1 else _concatenated(parts)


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


def _reaches(groups: Groups, sample: SampledRows, questions: Sequence[_Question]) -> list[Values]:
    """For each quantity, the most that a selected row's excess can be, times its size."""

    def reach(allowed: dict[int, Allowed], product: Product) -> float:
        sizes = {n: part.weights(groups.model.size(n)) for n, part in allowed.items()}
        sizes |= {n: magnitude(factor) * sizes.get(n, 1) for n, factor in product.factors.items()}
        return abs(product.coefficient) * sample.reach(sizes)

    found = [
        [sum(reach(selection.allowed, product) for product in own) for own in quantities]
        for selection, quantities, _ in questions
    ]
    return [np.full(groups.count, max(own), np.float64) for own in zip(*found, strict=True)]
