"""The rows that a join has gained, as a query over its tables' new rows."""

from collections.abc import Sequence

from pg_bayes.query.changes.new_rows import NEW, new_rows_sql
from pg_bayes.query.changes.outdated import outdated
from pg_bayes.query.joins.joined import JoinedModel
from pg_bayes.query.joins.tree import Branch
from pg_bayes.query.language.question import Question
from pg_bayes.query.language.syntax import columns, sql
from pg_bayes.store.changes import Changes
from pg_bayes.store.database import identifier


class _Probed(dict[tuple[int, int], bool]):
    """Whether some new rows were found, by the hash of those and the number of old ones gone."""


class NewJoinedRows:
    """Those of the root's new rows, and of old rows that match another table's new ones."""

    def __init__(self, model: JoinedModel, question: Question, changes: Sequence[Changes]) -> None:
        self._model, self._changes, self._outputs = model, changes, sorted(question.columns())
        self._edges = model.edges()
        self._columns: list[dict[str, str]] = [{} for _ in changes]
        conditions = [child.condition for _, child in self._edges if child.condition]
        self.passing = any(map(model.passes, conditions))
        for name in question.columns().union(*map(columns, conditions)):
            member, own = model.names[name]
            self._columns[member][own] = name
        for parent, child in self._edges:
            for member, keys in ((parent, child.keys), (child.member, child.own)):
                for own in keys:
                    self._columns[member].setdefault(own, f"bayes_key_{len(self._columns[member])}")
        root = model.root.member
        self.names = self._columns[root]
        for parent, child in self._edges:
            for member, keys in ((parent, child.keys), (child.member, child.own)):
                if child.strict and self._has_new_null(member, keys):
                    raise outdated(model.members[member], "models do not cover NOT IN with NULLs")
        self._latecomers = [child.member for p, child in self._edges if self._late(p, child)]
        if self._latecomers and any(child.kind != "inner" for _, child in self._edges):
            raise outdated(model.members[self._latecomers[0]], "its new rows join old ones")
        # What old rows add is not extended, but read again after any change at all.
        others = [own.hash for member, own in enumerate(changes) if member != root]
        self.identity: object = list(changes) if self._latecomers else others

    def sql(self) -> str:
        root, members = self._model.root.member, range(len(self._changes))
        live = [self._table(member, "true") for member in members]
        live[root] = NEW
        terms = [self._join(live)]
        # Each row of the join belongs to the first of its members, from the root, whose row is new.
        done = root
        for _, child in self._edges if self._latecomers else ():
            live[done] = self._table(done, self._changes[done].is_old)
            done = child.member
            if done in self._latecomers:
                terms.append(self._join([*live[:done], self._new(done), *live[done + 1 :]]))
        return " UNION ALL ".join(terms)

    def _late(self, parent: int, child: Branch) -> bool:
        """Whether old rows match a member's new ones."""
        old = self._table(parent, self._changes[parent].is_old)
        rest = f"JOIN {old} AS m{parent} ON {self._equal(parent, child)}"
        return self._probe(child.member, "late", rest, self._changes[parent].removed)

    def _has_new_null(self, member: int, keys: Sequence[str]) -> bool:
        names = ", ".join(identifier(self._columns[member][key]) for key in keys)
        return self._probe(member, keys, f"WHERE NOT ({names}) IS NOT NULL")

    def _probe(self, member: int, question: object, rest: str, gone: int = 0) -> bool:
        """Whether a query over a member's new rows has any."""
        if not (changes := self._changes[member]).added:
            return False
        found, key = self._model.remember((question, member), [], _Probed), (changes.hash, gone)
        if key not in found or not changes.snapshot:  # own writes may be taken back
            found.clear()
            rows = f"SELECT FROM {self._new(member)} AS m{member} {rest} OFFSET 0"
            found[key] = bool(self._model.db.rows(f"SELECT true WHERE EXISTS ({rows})"))
        return found[key]

    def _join(self, sources: Sequence[str]) -> str:
        return self._select(
            ", ".join(map(identifier, self._outputs)), self._model.root, sources, []
        )

    def _select(self, outputs: str, top: Branch, sources: Sequence[str], tests: list[str]) -> str:
        text, pending = f"{sources[top.member]} AS m{top.member}", [top]
        for branch in pending:
            for child in branch.children:
                on = self._equal(branch.member, child)
                on += f" AND {sql(child.condition)}" if child.condition else ""
                if child.kind in ("semi", "anti"):
                    inner = self._select("", child, sources, [on])
                    tests = [*tests, f"{'NOT ' * (child.kind == 'anti')}EXISTS ({inner})"]
                else:
                    text += f" {child.kind} JOIN {sources[child.member]} AS m{child.member} ON {on}"
                    pending.append(child)
        return f"SELECT {outputs} FROM {text} WHERE {' AND '.join(tests) or 'true'}"

    def _equal(self, parent: int, child: Branch) -> str:
        ours, theirs = self._columns[child.member], self._columns[parent]
        return " AND ".join(
            f"m{child.member}.{identifier(ours[own])} = m{parent}.{identifier(theirs[key])}"
            for own, key in zip(child.own, child.keys, strict=True)
        )

    def _table(self, member: int, condition: str) -> str:
        table = self._model.members[member].table.sql
        return f"(SELECT {self._listed(member)} FROM {table} WHERE {condition})"

    def _new(self, member: int) -> str:
        return f"({new_rows_sql(self._changes[member], self._listed(member))})"

    def _listed(self, member: int) -> str:
        pairs = self._columns[member].items()
        return ", ".join(f"{identifier(own)} AS {identifier(name)}" for own, name in pairs)
