"""The sizes of many inner joins among the same filtered tables, as a planner asks for them."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable

from pg_bayes.engine.factors import Sparse
from pg_bayes.errors import Unanswerable
from pg_bayes.query.access import Access, Catalog
from pg_bayes.query.filters import alternatives
from pg_bayes.query.joins.messages import ROWS, Contraction, Request
from pg_bayes.query.joins.passages import Passage
from pg_bayes.query.joins.routes import Router
from pg_bayes.query.joins.tree import Branch, Column, Equality, grow
from pg_bayes.query.syntax import Expr, columns


class JoinCounter:
    """Lasts for one planning, and works out each message once."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._accesses: list[Access] = []
        self._requests: dict[int, Request] = {}
        self._filtered: set[Column] = set()
        self._messages: dict[Hashable, Sparse] = {}

    def add(self, access: Access, condition: Expr | None) -> int:
        """Take in a table under its own filter, and give its number."""
        number, names = len(self._accesses), columns(condition) if condition else set()
        access.require(names)
        access.model.begin()
        parts = alternatives(access.model, condition)
        if any(part.joint for part in parts):
            raise Unanswerable("the filter compares two columns")
        self._accesses.append(access)
        self._requests[number] = Request(access.model, options=[part.allowed for part in parts])
        self._filtered.update((number, name) for name in names)
        return number

    def rows(self, members: Collection[int], equalities: Iterable[Equality]) -> float:
        """The rows of the inner join of some members."""
        equalities = list(equalities)
        for member, name in {column for pair in equalities for column in pair}:
            self._accesses[member].require({name})
        models = {member: self._requests[member].model for member in members}
        # The smallest table is the root, so that the large ones' messages serve many joins.
        order = sorted(members, key=lambda member: (models[member].network.rows, member))
        root, left_over = grow(order, equalities, [], lambda c: models[c[0]].domains[c[1]].distinct)
        if left_over:
            raise Unanswerable("the join has a cycle")
        links = [link for model in models.values() for link in self._catalog.links[model.table.oid]]
        router, uses = Router(models, links), Counter([*_keys(root), *self._filtered])

        def passage(parent: int, branch: Branch) -> Passage:
            others = uses - Counter(_key(parent, branch))
            used = {(m, models[m].domains[name].number) for m, name in others if m in models}
            return router.route(parent, branch, used).passage

        flow = Contraction(self._requests, passage, False, self._messages).flow(root)
        return float(flow.values[ROWS].sum())


def _key(parent: int, branch: Branch) -> list[Column]:
    return [*((branch.member, name) for name in branch.own), *((parent, n) for n in branch.keys)]


def _keys(branch: Branch) -> list[Column]:
    return [c for child in branch.children for c in (*_key(branch.member, child), *_keys(child))]
