"""Which passage serves a question best."""

from collections.abc import Mapping, Sequence, Set
from math import inf, prod

from pg_bayes.query.joins.passages import Passage, Way, is_unique, passage
from pg_bayes.query.joins.tree import Branch
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.model import Model
from pg_bayes.store.links import Bridge, Link

# Squared relative errors, by which the ways are compared.
_SLIGHT = 0.001  # up to here, matching by value is as good as any other way
_BRIDGED = 0.05  # what a bridge is taken to leave, as it holds only one pair of columns


class Router:
    """Routes between some tables. A passage is made once for as long as their models last."""

    def __init__(self, models: Mapping[int, Model], links: Sequence[Link]) -> None:
        self._models = models
        self._links = {_sides(link): link for own in links for link in (own, _turned(own))}

    def route(self, parent: int, branch: Branch, used: Set[tuple[int, int]]) -> Passage:
        """`used` has the members and numbers of all columns that serve more than this join."""
        models = self._models[branch.member], self._models[parent]
        pairs = tuple(sorted(zip(branch.own, branch.keys, strict=True)))
        link = self._links.get((models[0].table.oid, models[1].table.oid, pairs))
        wanted = [frozenset(n for m, n in used if m == side) for side in (branch.member, parent)]
        key = models[1].inference, pairs, link and link.rows

        def choose() -> Passage:
            keys = [
                [model.domains[name] for name in names]
                for model, names in zip(models, (branch.own, branch.keys), strict=True)
            ]
            way = _way(branch, models, keys, wanted, link)
            return models[0].remember(
                (way, *key), [], lambda: passage(way, models[0], keys[0], models[1], keys[1], link)
            )

        return models[0].remember(("route", branch.kind, *wanted, *key), [], choose)


def _way(
    branch: Branch,
    models: Sequence[Model],
    keys: Sequence[list[Domain]],
    wanted: Sequence[frozenset[int]],
    link: Link | None,
) -> Way:
    numbers = [frozenset(domain.number for domain in side) for side in keys]
    spanned = any(domain.column.spans for side in keys for domain in side)
    # Through a link, a key's value on one side says nothing of its value on the other.
    key_is_used = any(own & others for own, others in zip(numbers, wanted, strict=True))
    if not link or (key_is_used and (len(branch.own) == 1 or not spanned)):
        return Way.SPANS if spanned else Way.VALUES
    if spanned:
        return Way.LINK
    unsure = sum(
        min(prod(domain.distinct for domain in side) / max(model.network.rows, 1), 1)
        for model, side, own, others in zip(models, keys, numbers, wanted, strict=True)
        if not model.knows_each_row(own | others)
    )
    # A link counts pairs of rows, which does not tell how many rows have no match at all.
    missed = 1.0
    if branch.kind == "inner" or is_unique(models[0], keys[0]):
        missed = _missed(link, wanted)
    return Way.LINK if max(missed, _SLIGHT) < unsure else Way.VALUES


def _missed(link: Link, wanted: Sequence[frozenset[int]]) -> float:
    if link.misses is not None:
        left, right = ({*own, -1} for own in wanted)
        return sum(error for ours, theirs, error in link.misses if ours in left and theirs in right)
    if link.bridge:
        return _BRIDGED
    # Without one it knows only the join's size, which values know too unless they come in pairs.
    return inf if len(link.left_columns) == 1 else 0.0


def _sides(link: Link) -> tuple[int, int, tuple[tuple[str, str], ...]]:
    pairs = zip(link.left_columns, link.right_columns, strict=True)
    return link.left, link.right, tuple(sorted(pairs))


def _turned(link: Link) -> Link:
    bridge = link.bridge and Bridge(link.bridge.right, link.bridge.left, link.bridge.counts.T)
    columns = link.right_columns, link.left_columns
    misses = link.misses and [(right, left, error) for left, right, error in link.misses]
    return Link(link.right, link.left, *columns, link.rows, bridge, misses)
