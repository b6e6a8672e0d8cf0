"""The sizes of many inner joins among the same filtered tables, as a planner asks for them."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable

from pg_bayes.engine.factors import Sparse
from pg_bayes.errors import Unanswerable
from pg_bayes.query.access import Access, Catalog
from pg_bayes.query.filters import alternatives
from pg_bayes.query.joins.held import HeldCounter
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
        self._held = HeldCounter(self._requests, self._by_value)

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
        keys = {column for pair in equalities for column in pair}
        for member, name in keys:
            self._accesses[member].require({name})
        models = {member: self._requests[member].model for member in members}
        # With the most linked table as the root, the messages of the others serve many joins.
        linked = Counter(member for member, _ in keys)
        order = sorted(members, key=lambda m: (-linked[m], models[m].network.rows, m))
        root, left_over = grow(order, equalities, [], lambda c: models[c[0]].domains[c[1]].distinct)
        if left_over:
            raise Unanswerable("the join has a cycle")
        if all(model.network.exact for model in models.values()) and _has_single_keys(root):
            return self._held.rows(root)
        links = [link for model in models.values() for link in self._catalog.links[model.table.oid]]
        router, uses = Router(models, links), Counter([*_keys(root), *self._filtered])

        def passage(parent: int, branch: Branch) -> Passage:
            others = uses - Counter(_key(parent, branch))
            used = {(m, models[m].domains[name].number) for m, name in others if m in models}
            return router.route(parent, branch, used).passage

        flow = Contraction(self._requests, passage, False, self._messages).flow(root)
        return float(flow.values[ROWS].sum())

    def _by_value(self, parent: int, branch: Branch) -> Passage:
        models = {member: self._requests[member].model for member in (parent, branch.member)}
        return Router(models, []).route(parent, branch, set()).passage


def _has_single_keys(branch: Branch) -> bool:
    return all(len(child.own) == 1 and _has_single_keys(child) for child in branch.children)


def _key(parent: int, branch: Branch) -> list[Column]:
    return [*((branch.member, name) for name in branch.own), *((parent, n) for n in branch.keys)]


def _keys(branch: Branch) -> list[Column]:
    return [c for child in branch.children for c in (*_key(branch.member, child), *_keys(child))]
