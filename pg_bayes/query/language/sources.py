"""What a query's FROM comes to: its tables, their conditions, and the meaning of each name."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pg_bayes.errors import Unanswerable
from pg_bayes.query.language.syntax import (
    Expr,
    Item,
    Join,
    Select,
    Semi,
    TableName,
    both,
    column,
    expressions,
    replace,
    require_modest,
    walk,
)

_MAX_NAME_BYTES = 63


class Member(NamedTuple):
    """One use of a table."""

    oid: int
    kind: str = "inner"  # or left, semi or anti
    on: Expr | None = None
    strict: bool = False  # as NOT IN is: a NULL on either side would reject the row


class Scope(NamedTuple):
    """The names that a level may use, each as an expression over the tables' own columns."""

    columns: list[tuple[str, Expr]]  # in the order of *
    qualified: dict[str, list[tuple[str, Expr]]]
    outer: "Scope | None" = None

    def find(self, node: Expr) -> Expr | None:
        found = self.qualified.get(node.args[0].name, []) if node.args else self.columns
        own = next((expr for name, expr in found if name == node.name), None)
        return own or (self.outer.find(node) if self.outer else None)

    def bind(self, expr: Expr) -> Expr:
        """Express something in the tables' own columns."""

        def rule(node: Expr) -> Expr | None:
            if node.kind == "column" and not self.find(node):
                raise Unanswerable(f'"{node.name}" is not a column of the table')
            return self.find(node) if node.kind == "column" else None

        bound = replace(expr, rule)
        require_modest(bound)  # subqueries that each use a column twice double it at every level
        return bound

    def outputs(self, select: Select) -> list[Expr]:
        """A level's outputs, with its stars spelled out."""
        return [bound for expr, _ in select.outputs for bound in self._expand(expr)]

    def _expand(self, expr: Expr) -> list[Expr]:
        if expr.kind != "star":
            return [self.bind(expr)]
        return [e for _, e in (self.qualified[expr.args[0].name] if expr.args else self.columns)]


class Sources:
    """Merges levels that only select, filter and join. With one table, columns keep their names."""

    def __init__(
        self,
        look_up: Callable[[TableName], tuple[int, list[str]]],
        names_of: Callable[[Select], list[str]],
        aggregate_names: set[str],
        several: bool,
    ) -> None:
        self.members: list[Member] = []
        self.names: dict[str, tuple[int, str]] = {}
        self.names_of = names_of
        self.aggregate_names = aggregate_names
        self._look_up = look_up
        self._several = several
        self._aliases: Counter[str] = Counter()

    def aggregates(self, level: Select) -> bool:
        """Whether a level calls an aggregate function."""
        return any(n.kind == "call" and n.name in self.aggregate_names for n in _nodes(level))

    def groups(self, level: Select) -> bool:
        """Whether a level's rows are groups."""
        return bool(level.groups or level.having or level.distinct or self.aggregates(level))

    def enter(self, level: Select, outer: Scope | None = None) -> tuple[Scope, Expr | None]:
        """A level's scope, and the condition that its rows meet."""
        scope, where = self._item(Item(level.source, level.alias, level.renames))
        scope = scope._replace(outer=outer)
        for semi in level.semis:
            self._semi(semi, scope)
        return scope, both(where, level.where and scope.bind(level.where))

    def _item(self, item: Item) -> tuple[Scope, Expr | None]:
        source, where = item.source, None
        if isinstance(source, Join):
            return self._join(source)
        if isinstance(source, TableName):
            inputs = self._table(source, item.alias)
        else:
            assert isinstance(source, Select)
            self._require_plain(source)
            scope, where = self.enter(source)
            inputs = list(
                zip(self.names_of(source), map(_typed, scope.outputs(source)), strict=True)
            )
        renamed = zip(item.renames, (expr for _, expr in inputs), strict=False)
        inputs = [*renamed, *inputs[len(item.renames) :]]
        return Scope(inputs, {item.alias: inputs}), where

    def _table(self, table: TableName, alias: str) -> list[tuple[str, Expr]]:
        oid, attributes = self._look_up(table)
        self._aliases[alias] += 1
        prefix = f"{alias}{'' if self._aliases[alias] == 1 else self._aliases[alias]}."
        inputs = []
        for position, attribute in enumerate(attributes):
            name = prefix + attribute if self._several else attribute
            if len(name.encode()) > _MAX_NAME_BYTES or name in self.names:
                name = f"{len(self.members)} {position}"
            self.names[name] = len(self.members), attribute
            inputs.append((attribute, column(name)))
        self.members.append(Member(oid))
        return inputs

    def _join(self, join: Join) -> tuple[Scope, Expr | None]:
        left, left_where = self._item(join.left)
        first = len(self.members)
        right, right_where = self._item(join.right)
        shared = [[side.bind(column(name)) for side in (left, right)] for name in join.using]
        others = [
            pair for side in (left, right) for pair in side.columns if pair[0] not in join.using
        ]
        merged = [(name, sides[0]) for name, sides in zip(join.using, shared, strict=True)]
        scope = Scope(merged + others, left.qualified | right.qualified)
        equalities = (Expr("operator", "=", tuple(sides)) for sides in shared)
        on = both(right_where, join.on and scope.bind(join.on), *equalities)
        if join.kind != "LEFT JOIN":
            return scope, both(left_where, on)
        # An expression of a subquery would be NULL where its columns' NULLs might not make it so.
        if len(self.members) != first + 1 or any(e.kind != "column" for _, e in right.columns):
            raise Unanswerable("models cover a left join only to the columns of one table")
        self.members[first] = self.members[first]._replace(kind="left", on=on)
        return scope, left_where

    def _semi(self, semi: Semi, outer: Scope) -> None:
        first = len(self.members)
        self._require_plain(semi.select._replace(distinct=False))
        scope, on = self.enter(semi.select, outer)
        if len(self.members) != first + 1:
            raise Unanswerable("models cover EXISTS and IN only over one table")
        if subject := semi.subject:
            subjects = subject.args if subject.kind == "list" else (subject,)
            pairs = zip(map(outer.bind, subjects), scope.outputs(semi.select), strict=True)
            tests = [Expr("operator", "=", pair) for pair in pairs]
            if any(side.kind != "column" for test in tests for side in test.args):
                raise Unanswerable("models cover IN only between columns")
            on = both(on, *tests)
        kind, strict = "anti" if semi.negated else "semi", semi.negated and bool(subject)
        self.members[first] = Member(self.members[first].oid, kind, on, strict)

    def _require_plain(self, level: Select) -> None:
        windows = any(node.kind == "window" for node in _nodes(level))
        if self.groups(level) or level.limit or level.offset or windows:
            raise Unanswerable("models do not cover a subquery that groups or limits its rows here")


def _nodes(level: Select) -> Iterator[Expr]:
    return (node for expr in expressions(level) for node in walk(expr))


def _typed(expr: Expr) -> Expr:
    """A literal that leaves a subquery has become text."""
    untyped = expr.kind == "string" or expr == Expr("keyword", "NULL")
    return Expr("cast", "TEXT", (expr,)) if untyped else expr
