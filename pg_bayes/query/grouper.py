"""A key of a grouping, as classes of its columns' states."""

from math import prod

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.engine.tree import Key
from pg_bayes.errors import TooLarge
from pg_bayes.query.language.syntax import Expr, columns
from pg_bayes.query.states import single
from pg_bayes.query.states.joint import Joint
from pg_bayes.query.states.model import Model


class Grouper:
    """One key of the grouping: its classes, and for each a label and a state of its columns."""

    def __init__(self, model: Model, expr: Expr) -> None:
        self.expr = expr
        self.layers: list[tuple[Key, Values]] = []
        self.complete = True  # whether its classes are all that there can be
        self.labels: list[str] = []
        self.examples: list[Codes] = []
        self.joint = Joint(model, expr) if len(columns(expr)) > 1 else None
        self._known: tuple[Codes, Codes] | None = None
        if self.joint:
            self.domains, self.keys = self.joint.domains, self.joint.keys
            return
        domain = model.domains[columns(expr).pop()]
        classes, layers, domain, self.complete = single.grouping(model, domain, expr)
        self.domains = [domain]
        self.keys = [Key(domain.number, len(classes.labels), classes.numbers)]
        self.labels, self.examples = classes.labels, [classes.examples]
        self.layers = [(self.keys[0]._replace(mapping=own), shares) for own, shares in layers]

    def classify(self, codes: list[Codes]) -> Codes:
        """Each parcel's class. After the first call, -1 for a combination that it did not see."""
        if not self.joint:
            return codes[0]
        flat = flat_codes(codes, [key.size for key in self.keys])
        if self._known is None:
            classes, self.examples = self.joint.classes(codes)
            self.labels = classes.labels
            distinct, first = np.unique(flat, return_index=True)
            self._known = distinct, classes.numbers.take(first)
        return np.append(self._known[1], -1).take(find(self._known[0], flat))


def grouper_of(model: Model, expr: Expr) -> Grouper:
    if len(columns(expr)) > 1:
        return Grouper(model, expr)  # its classes are those of one statement's rows
    return model.remember(("grouper", expr), [expr], lambda: Grouper(model, expr))


def flat_codes(codes: list[Codes], sizes: list[int]) -> Codes:
    if prod(sizes) >= 2**62:
        raise TooLarge("the grouping has too many combinations of values")
    flat = codes[0].astype(np.intp)
    for column, size in zip(codes[1:], sizes[1:], strict=True):
        flat *= size
        flat += column
    return flat


def find(ascending: Codes, wanted: Codes) -> Codes:
    """The position of each number among some distinct ones, or -1."""
    places = ascending.searchsorted(wanted)
    return np.where(np.append(ascending, -1).take(places) == wanted, places, -1)
