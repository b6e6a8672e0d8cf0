"""Which passage serves a question best, and the dependence between its tables that it may miss."""

from collections.abc import Mapping, Sequence, Set
from itertools import product
from math import prod
from typing import NamedTuple

from pg_bayes.query.joins.passages import Passage, Way, is_unique, passage
from pg_bayes.query.joins.tree import Branch
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.model import Model
from pg_bayes.store.links import ALONE, Bridge, Link

# The squared relative error to allow where nothing is known of what ties two tables together.
UNKNOWN_BIAS = 1.0
# Up to here, matching by value is as good as any other way.
_SLIGHT_BIAS = 0.001


class Route(NamedTuple):
    """A passage, and the squared relative error to allow for it."""

    passage: Passage
    bias: float


class Router:
    """Routes between some tables. A passage is made once for as long as their models last."""

    def __init__(self, models: Mapping[int, Model], links: Sequence[Link]) -> None:
        self._models = models
        self._links = {_sides(link): link for own in links for link in (own, _turned(own))}

    def route(self, parent: int, branch: Branch, used: Set[tuple[int, int]]) -> Route:
        """`used` has the members and numbers of all columns that serve more than this join."""
        models = self._models[branch.member], self._models[parent]
        pairs = tuple(sorted(zip(branch.own, branch.keys, strict=True)))
        link = self._links.get((models[0].table.oid, models[1].table.oid, pairs))
        wanted = [frozenset(n for m, n in used if m == side) for side in (branch.member, parent)]
        key = models[1].inference, pairs, link and link.rows

        def choose() -> Route:
            keys = [
                [model.domains[name] for name in names]
                for model, names in zip(models, (branch.own, branch.keys), strict=True)
            ]
            biases = _biases(branch, models, keys, wanted, link)
            way = min(biases, key=lambda way: max(biases[way], _SLIGHT_BIAS))
            found = models[0].remember(
                (way, *key), [], lambda: passage(way, models[0], keys[0], models[1], keys[1], link)
            )
            # A model's calibration never saw its key weighed as another table weighs it.
            known = way == Way.VALUES and not biases[way]
            whole = way != Way.VALUES or len(pairs) == 1  # models may invent pairs of values
            sure = known or (link and whole and _only_size_matters(link, models, keys, wanted))
            slight = sure and biases[way] <= _SLIGHT_BIAS
            return Route(found, biases[way] if slight else max(biases[way], UNKNOWN_BIAS))

        return models[0].remember(("route", branch.kind, *wanted, *key), [], choose)


def _biases(
    branch: Branch,
    models: Sequence[Model],
    keys: Sequence[list[Domain]],
    wanted: Sequence[frozenset[int]],
    link: Link | None,
) -> dict[Way, float]:
    """The ways that are open, the preferred first, each with its bias."""
    numbers = [frozenset(domain.number for domain in side) for side in keys]
    measured = UNKNOWN_BIAS
    # A link counts pairs of rows, which does not tell how many rows have no match at all.
    if link and (branch.kind == "inner" or is_unique(models[0], keys[0])):
        columns = product({*wanted[0], ALONE}, {*wanted[1], ALONE})
        measured = sum(link.biases.get(pair, 0.0) for pair in columns)
    if any(domain.column.spans for side in keys for domain in side):
        biases = {Way.SPANS: UNKNOWN_BIAS if link and link.bridge else measured}
    else:
        # Where a model is unsure of each key's rows, its errors may all lean the same way.
        unsure = [
            min(prod(domain.distinct for domain in side) / max(model.network.rows, 1), 1)
            for model, side, own, others in zip(models, keys, numbers, wanted, strict=True)
            if not model.knows_each_row(own | others)
        ]
        biases = {Way.VALUES: sum(unsure)}
    # Through a link, a key's value on one side says nothing of its value on the other.
    key_is_used = any(own & others for own, others in zip(numbers, wanted, strict=True))
    if link and not (key_is_used and (len(branch.own) == 1 or Way.VALUES in biases)):
        link_bias = {Way.LINK: measured}
        return biases | link_bias if Way.VALUES in biases else link_bias
    return biases


def _only_size_matters(
    link: Link,
    models: Sequence[Model],
    keys: Sequence[list[Domain]],
    wanted: Sequence[frozenset[int]],
) -> bool:
    """Whether no dependence between the tables bears on a question about these columns."""
    for side, other in ((0, 1), (1, 0)):
        all_match = link.rows == models[side].network.rows and is_unique(models[other], keys[other])
        if all_match and not wanted[other]:
            return True
    return not any(wanted)


def _sides(link: Link) -> tuple[int, int, tuple[tuple[str, str], ...]]:
    pairs = zip(link.left_columns, link.right_columns, strict=True)
    return link.left, link.right, tuple(sorted(pairs))


def _turned(link: Link) -> Link:
    bridge = link.bridge and Bridge(link.bridge.right, link.bridge.left, link.bridge.counts.T)
    columns = link.right_columns, link.left_columns
    biases = {(right, left): bias for (left, right), bias in link.biases.items()}
    return Link(link.right, link.left, *columns, link.rows, bridge, biases)
