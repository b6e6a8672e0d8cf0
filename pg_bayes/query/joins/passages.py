"""How one table's rows meet another's: by equal keys, by overlapping spans, or by a stored link."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Sparse, Values, runs
from pg_bayes.engine.tree import Key
from pg_bayes.errors import Unanswerable
from pg_bayes.model.column import TIMES, Kind, is_plain_time
from pg_bayes.model.network import View
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.model import Model
from pg_bayes.store.links import Link

_EXACT_NUMBERS = {Kind.INTEGER, Kind.NUMERIC}
CHILD, PARENT = "child", "parent"


class Way(StrEnum):
    """How rows are matched."""

    VALUES = "each value"
    SPANS = "spans"
    LINK = "a stored link"


class Passage(NamedTuple):
    """What each side keeps in its contraction, for their rows to be matched.

    Without `chances` the two sides' keys have the same states, and equal ones match. With them,
    each side keeps one key, or none, and a cell is the chance that two such rows match.
    """

    way: Way
    child: list[Key]
    parent: list[Key]
    chances: Sparse | None
    to_one: bool  # whether no two of the child's rows have the same key


def passage(
    way: Way, child: Model, own: list[Domain], parent: Model, keys: list[Domain], link: Link | None
) -> Passage:
    """`link` has the child on its left."""
    for pair in zip(own, keys, strict=True):
        _require_comparable(*pair)
    to_one = is_unique(child, own)
    if way == Way.VALUES:
        return Passage(
            way,
            [
                Key(a.number, b.size + 1, _equal_states(a, b))
                for a, b in zip(own, keys, strict=True)
            ],
            [Key(domain.number, domain.size + 1) for domain in keys],
            None,
            to_one,
        )
    if link and way == Way.LINK:
        return Passage(way, *_bridged(child, parent, link), to_one)
    if len(own) > 1:
        raise Unanswerable(
            "the models do not know every value of this join's key",
            "Train the two tables together, and name the key with --join.",
        )
    chances = _overlaps(own[0], keys[0])
    if link:
        totals = child.inference.totals(own[0].number), parent.inference.totals(keys[0].number)
        expected = chances.values @ (totals[0][chances.codes[0]] * totals[1][chances.codes[1]])
        chances.values *= link.rows / max(float(expected), 1e-300)
    sides = ([Key(domain.number, domain.size)] for domain in (own[0], keys[0]))
    return Passage(way, next(sides), next(sides), chances, to_one)


def is_unique(model: Model, key: list[Domain]) -> bool:
    """Whether next to no two rows have the same key."""
    return any(domain.distinct >= 0.98 * _known_rows(model, domain) for domain in key)


def _bridged(child: Model, parent: Model, link: Link) -> tuple[list[Key], list[Key], Sparse]:
    """Match rows as often as training found them to, by the pair of columns that matters most."""
    if not link.bridge:
        chance = link.rows / max(child.network.rows * parent.network.rows, 1)
        return [], [], Sparse((), (), [], np.full(1, chance))
    if not link.bridge.fits(child.network, parent.network):
        raise Unanswerable("the stored link does not fit the models", "Train the tables again.")
    left, right, counts = link.bridge
    (own, own_rows), (key, key_rows) = _binned(child, left), _binned(parent, right)
    codes = counts.nonzero()
    values = counts[codes] / np.maximum(own_rows[codes[0]] * key_rows[codes[1]], 1)
    return [own], [key], Sparse((CHILD, PARENT), counts.shape, codes, values)


def _binned(model: Model, view: View) -> tuple[Key, Values]:
    column = model.network.columns[view.column]
    bins = column.coarsen(column.finest, view.level)
    rows: Values = np.bincount(bins, model.inference.totals(view.column)).astype(np.float64)
    return Key(view.column, len(rows), bins), rows


def _equal_states(own: Domain, key: Domain) -> Codes:
    """For each of the child's states the parent's, or one past them where there is none."""
    spans = set(key.column.spans.states.tolist()) if key.column.spans else set()
    known = [(text, state) for state, text in enumerate(key.column.values) if state not in spans]
    states = {key.key(text): state for text, state in known}
    if len(states) < len(known):
        raise Unanswerable(f'equal values of the key "{key.name}" are spelled in several ways')
    found = [states.get(own.key(text), key.size) for text in own.column.values]
    return np.array([*found, key.size], np.intp)


def _overlaps(own: Domain, key: Domain) -> Sparse:
    """Each span's values are taken to be evenly spread, and the fewer to be among the more."""
    counts = _counts(own), _counts(key)
    codes, shares = (_ordered_pairs if own.ordered else _unordered_pairs)(own, key, *counts)
    shares = [
        share / np.maximum(np.bincount(states, share).take(states), 1)
        for states, share in zip(codes, shares, strict=True)
    ]
    values = np.maximum(*(s * n.take(c) for s, n, c in zip(shares, counts, codes, strict=True)))
    chances = shares[0] * shares[1] / np.maximum(values, 1)
    return Sparse((CHILD, PARENT), (own.size, key.size), codes, chances)


def _ordered_pairs(own: Domain, key: Domain, *counts: Values) -> tuple[list[Codes], list[Values]]:
    """The pairs of states that overlap, and the share of each that lies in the other."""
    lows, highs = zip(
        *((_line(d, d.texts), _line(d, d.top_texts)) for d in (own, key)), strict=True
    )
    first = highs[1].searchsorted(lows[0])
    lengths = np.maximum(lows[1].searchsorted(highs[0], "right") - first, 0)
    codes = [np.arange(len(first)).repeat(lengths), runs(first, lengths)]
    starts, ends = ([side[n].take(codes[n]) for n in (0, 1)] for side in (lows, highs))
    common, unit = np.minimum(*ends) - np.maximum(*starts), float(own.kind != Kind.NUMERIC)
    shares = [
        np.clip((common + unit) / np.maximum(end - start + unit, 1e-300), 1 / n.take(states), 1)
        for start, end, n, states in zip(starts, ends, counts, codes, strict=True)
    ]
    return codes, shares


def _unordered_pairs(own: Domain, key: Domain, *counts: Values) -> tuple[list[Codes], list[Values]]:
    """Likewise, where each column has one span at most, for all of its rarer values."""
    rests: list[list[int]] = [
        d.column.spans.states.tolist() if d.column.spans else [] for d in (own, key)
    ]
    if max(map(len, rests)) > 1:
        raise Unanswerable(
            "the models know this join's key only by fingerprints",
            "Train the two tables together, and name the key with --join.",
        )
    equal = _equal_states(own, key)[:-1].tolist()
    pairs = [(a, b) for a, b in enumerate(equal) if b < key.size and a not in rests[0]]
    matched = [{pair[side] for pair in pairs} for side in (0, 1)]
    pairs += [(a, b) for b in rests[1] for a in range(own.null) if a not in matched[0]]
    pairs += [
        (a, b) for a in rests[0] for b in range(key.null) if b not in matched[1] | {*rests[1]}
    ]
    codes: list[Codes] = list(np.array(pairs, np.intp).reshape(-1, 2).T)
    both_rest = (counts[0].take(codes[0]) > 1) & (counts[1].take(codes[1]) > 1)
    return codes, [
        np.where(both_rest, 1, 1 / n.take(c)) for n, c in zip(counts, codes, strict=True)
    ]


def _line(domain: Domain, texts: list[str | None]) -> Values:
    values = [domain.key(text) for text in texts if text is not None]
    if domain.kind not in TIMES:
        return np.array(values, np.float64)
    if not all(map(is_plain_time, values)):
        domain.require_whole("this join")
    unit = "D" if domain.kind == Kind.DATE else "us"
    return np.array(values, f"datetime64[{unit}]").astype(np.float64)


def _counts(domain: Domain) -> Values:
    """How many values each state stands for."""
    counts = np.ones(domain.null)
    if spans := domain.column.spans:
        counts[spans.states] = spans.distinct
    return counts


def _known_rows(model: Model, domain: Domain) -> float:
    return float(model.inference.totals(domain.number)[: domain.null].sum())


def _require_comparable(own: Domain, key: Domain) -> None:
    """Refuse keys whose equality Python would not judge as PostgreSQL does."""
    kinds, attributes = {own.kind, key.kind}, (own.attribute, key.attribute)
    if kinds <= _EXACT_NUMBERS:
        same = all(domain.column.values[-1:] != ["NaN"] for domain in (own, key))
    else:
        types = {attribute.base_oid for attribute in attributes}
        same = (len(types) == 1 or types == {25, 1043}) and not kinds & {Kind.REAL, Kind.DOUBLE}
    if not same or not all(attribute.deterministic for attribute in attributes):
        names = " and ".join(attribute.declared_type for attribute in attributes)
        raise Unanswerable(f"models do not join keys of types {names}")
