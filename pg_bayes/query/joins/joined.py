"""Several tables' models as the model of their join, so that all else asks it as it asks one."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from math import prod
from typing import TypeVar

import numpy as np

from pg_bayes.engine.comparisons import Comparison
from pg_bayes.engine.factors import Codes, Values, check_size, combine, representatives
from pg_bayes.engine.relation import Allowed
from pg_bayes.engine.tree import Key, Measure, Tally
from pg_bayes.errors import Unanswerable
from pg_bayes.model.cliques import Bins
from pg_bayes.model.inference import Shape
from pg_bayes.model.sample import SampledRows
from pg_bayes.query.joins.messages import ROWS, SUMS, Contraction, Request, meet
from pg_bayes.query.joins.passages import Passage, Way
from pg_bayes.query.joins.routes import Router
from pg_bayes.query.joins.sampled import STRIDE, JoinSample, find_sample, joined_rows
from pg_bayes.query.joins.tree import Branch, Column
from pg_bayes.query.language.syntax import columns
from pg_bayes.query.states.budget import MAX_JOINED
from pg_bayes.query.states.domain import Domain
from pg_bayes.query.states.filters import alternatives
from pg_bayes.query.states.model import Model
from pg_bayes.store.links import Link

T = TypeVar("T")

_TRACE = 1e-9  # of a row, for what the models do not expect but cannot rule out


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
        self.names = names
        self._router = Router(dict(enumerate(models)), links)
        self._branches = {root.member: (root.member, root)}
        self._nullable: set[int] = set()
        self._index(root)
        self._sizes: dict[int, int] = {}
        self._found: list[JoinSample] = []  # one, once it is found; variants share the list

    def begin(self, thrifty: bool = False) -> None:
        super().begin(thrifty)
        for model in self.members:
            model.begin(thrifty)

    def size(self, number: int) -> int:
        return self._sizes[number]

    def edges(self) -> list[tuple[int, Branch]]:
        """Each member's parent and its branch, parents first."""
        return [edge for edge in self._branches.values() if edge[1] is not self.root]

    def routes(self, wanted: frozenset[int] = frozenset()) -> dict[int, Passage]:
        """Each member's route to its parent, for a question about some columns."""
        return self.remember(
            ("routes", wanted),
            [],
            lambda: {
                branch.member: self._route(wanted, parent, branch)
                for parent, branch in self.edges()
            },
        )

    def sample(self) -> SampledRows | None:
        # That there is none is not remembered, as training stores it after the models.
        if not self._found and (found := find_sample(self.members, self.root)):
            self._found.append(found)
        if not self._found:
            return None

        def join() -> list[SampledRows | None]:
            options = {member: self._options(member) for member in self._branches}
            return [joined_rows(self._found[0], self.members, options, self.size)]

        return self.remember("sampled", [b.condition for _, b in self._branches.values()], join)[0]

    def closest_clique(
        self, vectors: Mapping[int, Values], keys: Sequence[Key], least: float
    ) -> dict[int, Bins] | None:
        return None

    def tally(
        self,
        shape: Shape,
        allowed: Mapping[int, Allowed],
        keys: Sequence[Key],
        measures: Sequence[Measure],
    ) -> Tally:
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
        routes = self.routes(shape.columns)
        contraction = Contraction(requests, lambda _, to: routes[to.member])
        flow = contraction.flow(self.root)
        kept = flow.values[ROWS].nonzero()[0]
        values = flow.values if len(kept) == flow.cells else flow.values.take(kept, 1)
        codes = [flow.codes[flow.indices.index(n)].take(kept) for n in range(len(keys))]
        by_value = all(passage.way is Way.VALUES for passage in routes.values())
        inner = all(branch.kind == "inner" for _, branch in self._branches.values())
        if not contraction.exact and not (by_value and inner):
            count, possible = self._possible(requests)
            codes = [np.concatenate((own, possible[n])) for n, own in enumerate(codes)]
            values = np.hstack((values, np.full((len(values), count), _TRACE)))
        return Tally(codes, values[ROWS], list(values[SUMS:] / values[ROWS]), contraction.exact)

    def can_compare(self, left: int, right: int) -> bool:
        return left // STRIDE == right // STRIDE and left // STRIDE not in self._nullable

    def restricted(self, comparisons: frozenset[Comparison]) -> Model:
        found = copy(self)
        found.members = list(self.members)
        for member in {c.left // STRIDE for c in comparisons}:
            own = (c for c in comparisons if c.left // STRIDE == member)
            local = (replace(c, left=c.left % STRIDE, right=c.right % STRIDE) for c in own)
            found.members[member] = self.members[member].restricted(frozenset(local))
        return found

    def _possible(self, requests: Mapping[int, Request]) -> tuple[int, dict[int, Codes]]:
        """Every combination of the keys that each member's own rows can have."""
        count, codes = 1, dict[int, Codes]()
        for member, request in requests.items():
            if not (keys := list(request.keys.values())):
                continue
            allowed = meet(request, {})
            tally = request.model.totals(Shape.of(allowed, keys, ()), allowed, keys, ())
            own = np.array(tally.keys, np.intp)[:, tally.rows > 0]
            if member in self._nullable:
                nulls = (len(request.model.network.columns[key.index_].values) for key in keys)
                own = np.hstack(
                    (own, [k.classes(np.full(1, n)) for k, n in zip(keys, nulls, strict=True)])
                )
            numbers, size = combine(list(own), [key.size for key in keys], own.shape[1])
            check_size(count * size, MAX_JOINED, "the groups of this join may have")
            codes = {number: column.repeat(size) for number, column in codes.items()}
            distinct = np.tile(own.take(representatives(numbers, size), 1), count)
            codes, count = codes | dict(zip(request.keys, distinct, strict=True)), count * size
        return count, codes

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

    def _route(self, wanted: frozenset[int], parent: int, branch: Branch) -> Passage:
        others = (self._needs(*pair) for pair in self._branches.values() if pair[1] is not branch)
        used = wanted.union(self._needs(parent, branch._replace(own=(), keys=())), *others)
        return self._router.route(parent, branch, {divmod(number, STRIDE) for number in used})

    def _options(self, member: int) -> list[dict[int, Allowed]]:
        found = alternatives(self, self._branches[member][1].condition)
        if any(part.joint for part in found):
            raise Unanswerable("models do not cover two columns compared in ON or in a subquery")
        return [_local(member, self.within_clips(part.allowed)) for part in found]

    def _domain(self, name: str) -> Domain:
        member, own = self.names[name]
        domain = self.members[member].domains[own]
        if member in self._nullable and not domain.column.has_null:
            domain = Domain(domain.number, replace(domain.column, has_null=True), domain.attribute)
        domain = copy(domain)
        domain.name, domain.number = name, member * STRIDE + domain.number
        domain.selections = {}
        self._sizes[domain.number] = domain.size
        return domain


def _local(member: int, items: Mapping[int, T]) -> dict[int, T]:
    return {number % STRIDE: item for number, item in items.items() if number // STRIDE == member}
