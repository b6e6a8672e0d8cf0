"""The sizes of many inner joins among the same filtered tables, as a planner asks for them."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import lru_cache

from pg_bayes.engine.factors import Sparse
from pg_bayes.engine.memo import Memo
from pg_bayes.errors import Unanswerable
from pg_bayes.query.access import Access, Catalog
from pg_bayes.query.joins.fanouts import FanoutCounter
from pg_bayes.query.joins.held import HeldCounter
from pg_bayes.query.joins.messages import ROWS, Contraction, Request
from pg_bayes.query.joins.passages import is_unique
from pg_bayes.query.joins.routes import Router
from pg_bayes.query.joins.tree import Branch, Column, Equality, grow
from pg_bayes.query.language.syntax import Expr, columns
from pg_bayes.query.states.filters import alternatives

Classes = frozenset[frozenset[Column]]  # of columns that are equal


class JoinCounter:
    """Lasts for one planning, and works out each message once."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._accesses: list[Access] = []
        self._requests: dict[int, Request] = {}
        self._filters: list[set[str]] = []
        self._messages: dict[Hashable, Sparse] = {}
        self._counts: dict[Hashable, float] = {}
        self._references = Memo(self._find_references)
        self._routers = Memo(self._router)
        self._fanouts = FanoutCounter(self._requests)
        self._held = HeldCounter(self._requests)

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
        self._filters.append(names)
        self._references.clear()
        return number

    def rows(self, members: Collection[int], equalities: Iterable[Equality]) -> float:
        """The rows of the inner join of some members."""
        classes = _classes(tuple(equalities))
        for equal in classes:
            for member, name in equal:
                if name not in self._accesses[member].usable:
                    self._accesses[member].require({name})
        if (rows := self._held_rows(members, classes)) is not None:
            return rows
        kept = set(members)
        while idle := [m for m in sorted(kept) if self._changes_nothing(m, classes)]:
            kept.remove(idle[0])
            rest = (frozenset(c for c in equal if c[0] in kept) for equal in classes)
            classes = frozenset(equal for equal in rest if len(equal) > 1)
        if (key := (frozenset(kept), classes)) not in self._counts:
            rows = self._held_rows(kept, classes)
            self._counts[key] = self._contract(kept, classes) if rows is None else rows
        return self._counts[key]

    def _held_rows(self, members: Collection[int], classes: Classes) -> float | None:
        """None unless all are held exactly, and linked as a tree by single columns."""
        networks = {member: self._requests[member].model.network for member in members}
        links = sum(map(len, classes)) - len(classes)
        if not 0 < links == len(members) - 1 or not all(n.exact for n in networks.values()):
            return None
        # A root needs no message, and that of a large, filtered table would cost the most.
        order = sorted(members, key=lambda m: (not self._filters[m], -networks[m].rows, m))
        return self._held.rows(_shallow_tree(tuple(order), classes))

    def _changes_nothing(self, member: int, classes: Classes) -> bool:
        """Whether each row of the others' join matches one of this member, and just one."""
        if self._filters[member] or not (references := self._references[member]):
            return False
        own = [(name, equal) for equal in classes for m, name in equal if m == member]
        return any(
            len(own) == len(key) and all((other, key.get(name)) in equal for name, equal in own)
            for other, key in references
        )

    def _find_references(self, member: int) -> list[tuple[int, dict[str, str]]]:
        """The members whose every row matches one of this one's, with their names for its key."""
        model, found = self._requests[member].model, []
        for link in self._catalog.links[model.table.oid]:
            sides = (link.left, link.left_columns), (link.right, link.right_columns)
            for (table, own), (source, keys) in (sides, sides[::-1]):
                found += [
                    (other, dict(zip(own, keys, strict=True)))
                    for other, access in enumerate(self._accesses)
                    if (table, source) == (model.table.oid, access.model.table.oid)
                    and other != member
                    and link.rows == access.model.network.rows
                    and self._accesses[member].usable.issuperset(own)
                    and is_unique(model, [model.domains[name] for name in own])
                ]
        return found

    def _contract(self, members: Collection[int], classes: Classes) -> float:
        models = {member: self._requests[member].model for member in members}
        # With the most linked table as the root, the messages of the others serve many joins.
        order = _by_keys(sorted(members, key=lambda m: (models[m].network.rows, m)), classes)
        pairs = _pairs(order, classes)
        root, left_over = grow(order, pairs, [], lambda c: models[c[0]].domains[c[1]].distinct)
        if left_over:
            raise Unanswerable("the join has a cycle")
        links = _links(root)
        uses = [(member, name) for member in members for name in self._filters[member]]
        uses += [column for link in links for column in _key(*link)]
        passages = {}
        for parent, branch in links:
            others = uses.copy()
            for column in _key(parent, branch):
                others.remove(column)
            pair = parent, branch.member
            used = {(m, models[m].domains[name].number) for m, name in others if m in pair}
            passages[branch.member] = self._routers[pair].route(parent, branch, used)
        if all(len(passage.child) <= 1 for passage in passages.values()):
            return self._fanouts.rows(root, passages)
        contraction = Contraction(self._requests, lambda _, to: passages[to.member], self._messages)
        return float(contraction.flow(root).values[ROWS].sum())

    def _router(self, pair: tuple[int, int]) -> Router:
        models = {member: self._requests[member].model for member in pair}
        oids = {model.table.oid for model in models.values()}
        links = self._catalog.links[models[pair[0]].table.oid]
        return Router(models, [link for link in links if {link.left, link.right} == oids])


@lru_cache(maxsize=1024)
def _classes(equalities: tuple[Equality, ...]) -> Classes:
    equal: dict[Column, frozenset[Column]] = {}
    for pair in equalities:
        merged = frozenset(pair).union(*(equal.get(column, ()) for column in pair))
        equal.update(dict.fromkeys(merged, merged))
    return frozenset(equal.values())


@lru_cache(maxsize=1024)
def _shallow_tree(members: tuple[int, ...], classes: Classes) -> Branch:
    order = _by_keys(members, classes)
    return grow(order, _pairs(order, classes), [], lambda _: 0)[0]


def _by_keys(members: Sequence[int], classes: Classes) -> list[int]:
    """Those with the most keys first."""
    keys = Counter(member for equal in classes for member, _ in equal)
    return sorted(members, key=lambda member: -keys[member])


def _pairs(order: list[int], classes: Classes) -> list[Equality]:
    """Each column is set equal to that of its class's first member."""
    ranked = (sorted(equal, key=lambda c: (order.index(c[0]), c)) for equal in classes)
    return [(first, other) for first, *others in ranked for other in others]


def _key(parent: int, branch: Branch) -> list[Column]:
    return [*((branch.member, name) for name in branch.own), *((parent, n) for n in branch.keys)]


def _links(branch: Branch) -> list[tuple[int, Branch]]:
    """Each branch below this one, with its parent."""
    return [link for child in branch.children for link in ((branch.member, child), *_links(child))]
