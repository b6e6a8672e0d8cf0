"""Several tables' models as the model of their join, so that all else asks it as it asks one."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

from pg_bayes.engine.comparisons import Comparison
from pg_bayes.engine.factors import Values
from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.tree import Key, Measure, Tally
from pg_bayes.errors import Unanswerable
from pg_bayes.model.calibration import DEFAULT_FACTOR, Source
from pg_bayes.model.inference import Shape
from pg_bayes.query.joins.messages import NOISE, ROWS, SUMS, Contraction, Request
from pg_bayes.query.joins.routes import UNKNOWN_BIAS, Route, Router
from pg_bayes.query.joins.sampled import STRIDE, Sample, SampledJoin, find_sample
from pg_bayes.query.joins.tree import Branch, Column
from pg_bayes.query.language.question import LINEAR, Question
from pg_bayes.query.language.syntax import columns
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.filters import alternatives
from pg_bayes.query.states.model import Counted, Model, Witness
from pg_bayes.store.links import Link

T = TypeVar("T")

# Standard errors of a sample. Sums are skewed, and the rows of rare groups few.
_DEVIATIONS = 2.2


class _Doubt(NamedTuple):
    """What a contraction's bounds depend on, besides its noise."""

    sources: list[tuple[Model, Source]]
    bias: float
    together: float  # how many joined rows err as one, and so count as one


class JoinedModel(Model):
    """Its `table`, `network` and `inference` are those of the root, the largest inner table."""

    def __init__(
        self, models: list[Model], names: Mapping[str, Column], root: Branch, links: Sequence[Link]
    ) -> None:
        first = models[root.member]
        super().__init__(first.db, first.table, first.inference, first.passing)
        self.members = models
        self.root = root
        self.most_rows = prod(float(max(model.network.rows, 1)) for model in models)
        self._names = names
        self._router = Router(dict(enumerate(models)), links)
        self._branches = {root.member: (root.member, root)}
        self._nullable: set[int] = set()
        self._index(root)
        self._sizes: dict[int, int] = {}
        self._doubts: dict[Shape, _Doubt] = {}
        self._samples: list[Sample] = []  # one, once it is found; variants share the list
        self._checker: SampledJoin | None = None  # that this copy's answers are held to
        self._is_sample = False  # whether this copy answers from that instead

    def begin(self, thrifty: bool = False) -> None:
        super().begin(thrifty)
        self._doubts.clear()
        for model in self.members:
            model.begin(thrifty)

    def size(self, number: int) -> int:
        return self._sizes[number]

    def routes(self, wanted: frozenset[int] = frozenset()) -> dict[int, Route]:
        """Each member's route to its parent, for a question about some columns."""
        return self.remember(
            ("routes", wanted),
            [],
            lambda: {
                member: self._route(wanted, parent, branch)
                for member, (parent, branch) in self._branches.items()
                if branch is not self.root
            },
        )

    def witness(self, question: Question) -> Witness | None:
        if any(a.function not in LINEAR or a.distinct for a in question.aggregates):
            return None
        routes = self.routes(frozenset(self.domains[n].number for n in question.columns())).values()
        if all(route.bias < UNKNOWN_BIAS for route in routes) or not (found := self._sampled()):
            return None
        checked, sample = copy(self), copy(self)
        checked._checker = sample._checker = found
        sample._is_sample, sample._groups = True, [0]
        return Witness(checked, sample, found.weight)

    @property
    def is_checked(self) -> bool:
        return self._checker is not None

    def knows_each_row(self, columns: frozenset[int]) -> bool:
        if self._checker:
            return False
        wanted = columns.union(*(self._needs(*pair) for pair in self._branches.values()))
        return all(
            model.knows_each_row(frozenset(n % STRIDE for n in wanted if n // STRIDE == member))
            for member, model in enumerate(self.members)
        )

    def tally(
        self,
        shape: Shape,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key],
        measures: Sequence[Measure],
    ) -> Tally:
        if self._checker and self._is_sample:
            return self._checker.tally(allowed, keys, measures)
        requests = {
            member: Request(
                model,
                _local(member, allowed),
                {
                    number: key._replace(index_=key.index_ % STRIDE)
                    for number, key in enumerate(keys)
                    if key.index_ // STRIDE == member
                },
                [_local(member, measure.vectors) for measure in measures],
                self._options(member),
            )
            for member, model in enumerate(self.members)
        }
        exact = self.knows_each_row(shape.columns)
        routes = self.routes(shape.columns)
        contraction = Contraction(requests, lambda _, to: routes[to.member].passage, not exact)
        flow = contraction.flow(self.root)
        self._doubts[shape] = _Doubt(
            contraction.sources,
            sum(route.bias for route in routes.values()),
            max(float(flow.values[NOISE].sum() / max(flow.values[ROWS].sum(), 1e-300)), 1),
        )
        kept = flow.values[ROWS].nonzero()[0]
        values = flow.values if len(kept) == flow.cells else flow.values.take(kept, 1)
        codes = [flow.codes[flow.indices.index(n)].take(kept) for n in range(len(keys))]
        rows = values[ROWS]
        # Rows that err together have more noise than single ones can, and so a chance below zero.
        chances = None if exact else 1 - values[NOISE] / rows
        return Tally(codes, rows, chances, list(values[SUMS:] / rows))

    def owner(self, number: int) -> tuple[Model, int]:
        return self.members[number // STRIDE], number % STRIDE

    def can_compare(self, left: int, right: int) -> bool:
        if self._is_sample:  # whose rows are compared one by one
            return False
        return left // STRIDE == right // STRIDE and left // STRIDE not in self._nullable

    def restricted(self, comparisons: frozenset[Comparison]) -> Model:
        found = copy(self)
        found.members = list(self.members)
        for member in {c.left // STRIDE for c in comparisons}:
            own = (c for c in comparisons if c.left // STRIDE == member)
            local = (replace(c, left=c.left % STRIDE, right=c.right % STRIDE) for c in own)
            found.members[member] = self.members[member].restricted(frozenset(local))
        return found

    def widths(self, kind: str, sources: Sequence[Source], noise: Values, rows: Values) -> Values:
        """The widest that any member or passage calls for, or else what a sample leaves open."""
        if self._checker and self._is_sample:
            return _sampling_widths(noise, rows, self._checker.weight)
        found = [self._doubts[shape] for shape, _ in sources]
        bias = max((doubt.bias for doubt in found), default=0.0)
        together = min((doubt.together for doubt in found), default=1.0)
        widths: Values = DEFAULT_FACTOR * np.sqrt(noise * (1 + bias * rows / together))
        if self._checker:  # which sees every kind of error, where it has rows
            open_ = _sampling_widths(noise / together, rows, self._checker.weight)
            return np.minimum(widths, open_)
        for model, source in (pair for doubt in found for pair in doubt.sources):
            widths = np.maximum(widths, model.widths(kind, [source], noise, rows / together))
        return widths

    def _sampled(self) -> SampledJoin | None:
        # That there is none is not remembered, as training stores it after the models.
        if not self._samples and (found := find_sample(self.members, self.root)):
            self._samples.append(found)
        if not self._samples:
            return None

        def join() -> SampledJoin:
            options = {member: self._options(member) for member in self._branches}
            return SampledJoin(self._samples[0], self.members, self.root, options)

        return self.remember("sampled", [b.condition for _, b in self._branches.values()], join)

    def _index(self, branch: Branch) -> None:
        for child in branch.children:
            self._branches[child.member] = branch.member, child
            self._nullable.update(child.members() if child.kind == "left" else ())
            self._index(child)

    def _needs(self, parent: int, branch: Branch) -> set[int]:
        """The columns of a link and of its condition."""
        own = self._numbers(branch.member, branch.own) | self._numbers(parent, branch.keys)
        names = columns(branch.condition) if branch.condition else ()
        return own | {self.domains[name].number for name in names}

    def _numbers(self, member: int, names: Sequence[str]) -> set[int]:
        return {member * STRIDE + self.members[member].domains[name].number for name in names}

    def _route(self, wanted: frozenset[int], parent: int, branch: Branch) -> Route:
        others = (self._needs(*pair) for pair in self._branches.values() if pair[1] is not branch)
        used = wanted.union(self._needs(parent, branch._replace(own=(), keys=())), *others)
        return self._router.route(parent, branch, {divmod(number, STRIDE) for number in used})

    def _options(self, member: int) -> list[dict[int, Allowed]]:
        found = alternatives(self, self._branches[member][1].condition)
        if any(part.joint for part in found):
            raise Unanswerable("models do not cover two columns compared in ON or in a subquery")
        return [_local(member, self.within_clips(part.allowed)) for part in found]

    def _spots(self) -> list[Counted]:
        return [
            {member * STRIDE + column: rows for column, rows in spot.items()}
            for member, model in enumerate(self.members)
            for spot in model.spots()
        ]

    def _domain(self, name: str) -> Domain:
        member, own = self._names[name]
        domain = self.members[member].domains[own]
        if member in self._nullable and not domain.column.has_null:
            domain = Domain(domain.number, replace(domain.column, has_null=True), domain.attribute)
        domain = copy(domain)
        domain.name, domain.number = name, member * STRIDE + domain.number
        self._sizes[domain.number] = domain.size
        return domain


def _sampling_widths(squares: Values, rows: Values, weight: float) -> Values:
    """For totals from a sample. One with few rows may also have missed a couple."""
    missed = 2 * weight / np.maximum(rows, 1e-9)
    widths: Values = _DEVIATIONS * np.sqrt(squares * weight * (1 + missed))
    return widths


def _local(member: int, items: Mapping[int, T]) -> dict[int, T]:
    return {number % STRIDE: item for number, item in items.items() if number // STRIDE == member}
