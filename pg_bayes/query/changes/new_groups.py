"""Place new rows among a model's groups, and add groups for those that have new keys."""

from collections.abc import Sequence

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.query.aggregates import Grouping, Keyed
from pg_bayes.query.changes.new_rows import Cell
from pg_bayes.query.language.syntax import Expr
from pg_bayes.query.states.model import Model
from pg_bayes.store.database import array


def place(
    model: Model, keys: Sequence[Expr], grouping: Grouping, cells: Sequence[Cell]
) -> tuple[list[Keyed], Codes, int]:
    """The keys of all groups, each cell's group, and their number. New groups come last."""
    count = grouping.groups.count
    if not grouping.keys or not cells:
        return grouping.keyed, np.zeros(len(cells), np.intp), count
    found = [
        _classify(model, keys[key], keyed, [c.labels[key] for c in cells], cells, key)
        for key, keyed in zip(grouping.keys, grouping.keyed, strict=True)
    ]
    old = zip(*(keyed.classes.tolist() for keyed, _ in found), strict=True)
    places = {classes: group for group, classes in enumerate(old)}
    new = zip(*(classes for _, classes in found), strict=True)
    groups = np.array([places.setdefault(classes, len(places)) for classes in new], np.intp)
    every = np.array(list(places), np.intp).T
    keyed = [own._replace(classes=classes) for (own, _), classes in zip(found, every, strict=True)]
    return keyed, groups, len(places)


def _classify(
    model: Model, expr: Expr, keyed: Keyed, labels: list[str], cells: Sequence[Cell], key: int
) -> tuple[Keyed, list[int]]:
    """A key with classes for all of the cells, and each one's class."""
    used, old = np.unique(keyed.classes, return_inverse=True)
    known = {keyed.labels[number]: number for number in used.tolist()}
    others = {label: c.examples[key] for label, c in zip(labels, cells, strict=True)}
    if not (others := {label: row for label, row in others.items() if label not in known}):
        return keyed, [known[label] for label in labels]
    # The server sorts them in, and knows which values are equal though they are spelled apart.
    names = sorted(domain.name for domain in keyed.domains)
    texts = [
        keyed.example(n, used) + [row[names.index(domain.name)] for row in others.values()]
        for n, domain in enumerate(keyed.domains)
    ]
    rows = [(domain, array(own)) for domain, own in zip(keyed.domains, texts, strict=True)]
    numbers, examples, spelled = model.classes(expr, rows)
    known = dict(zip((*known, *others), numbers.tolist(), strict=True))
    keyed = keyed._replace(
        labels=spelled, classes=numbers.take(old), examples=[(own, examples) for own in texts]
    )
    return keyed, [known[label] for label in labels]
