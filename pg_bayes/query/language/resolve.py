"""From a parsed query to a question: views, subqueries and names are worked out here."""

from collections.abc import Callable, Iterator
from itertools import combinations, product

from pg_bayes.errors import TooLarge, Unanswerable
from pg_bayes.query.language.question import LINEAR, RANKED, SPREADS, Aggregate, Query, Question
from pg_bayes.query.language.sources import Scope, Sources
from pg_bayes.query.language.syntax import (
    STAR,
    Expr,
    Select,
    columns,
    form,
    levels,
    replace,
    walk,
)

MAX_GROUPING_SETS = 64


def resolve(select: Select, sources: Sources) -> Query:
    """Find the first level that aggregates, and merge all that is below it into its question."""
    found = levels(select)
    first = next((number for number, level in enumerate(found) if sources.groups(level)), None)
    if first is None:
        raise Unanswerable("the query needs single rows, and a model knows only aggregates")
    level, *outer = found[first:]
    if any(above.semis for above in outer):
        raise Unanswerable("models do not cover a subquery above the aggregates")
    scope, where = sources.enter(level)
    names, aggregate_names = sources.names_of(level), sources.aggregate_names
    block = _Block(
        level, scope, scope.outputs(level), names, aggregate_names, sources.aggregates(level)
    )
    return _wrap(block.query(where), outer, sources.names_of, aggregate_names)


class _Block:
    """The level that aggregates."""

    def __init__(
        self,
        level: Select,
        scope: Scope,
        outputs: list[Expr],
        names: list[str],
        aggregate_names: set[str],
        aggregates: bool,
    ) -> None:
        self.level = level
        self.scope = scope
        self.outputs = outputs
        self.names = names
        self.aggregate_names = aggregate_names
        self.aggregates: list[Aggregate] = []
        if level.groups or aggregates or level.having:
            sets = _capped(self._cross(level.groups))
        else:
            sets = [tuple(outputs)]
        if len(sets) == 1 and any(map(columns, sets[0])):
            sets = [tuple(key for key in sets[0] if columns(key))]
        self.keys = list(dict.fromkeys(key for keys in sets for key in keys))
        self.sets = tuple(tuple(sorted({*map(self.keys.index, keys)})) for keys in sets)
        for key in self.keys:
            if not columns(key) or any(node.kind in ("list", "window") for node in walk(key)):
                raise Unanswerable("models do not cover this GROUP BY")

    def query(self, where: Expr | None) -> Query:
        level = self.level
        outputs = tuple(map(self._lift, self.outputs))
        upper = Select(
            tuple(zip(outputs, self.names, strict=True)),
            "",
            "groups",
            where=level.having and self._lift(self.scope.bind(level.having)),
            distinct=level.distinct,
            order=tuple(filter(None, map(self._order, level.order))),
            limit=level.limit,
            offset=level.offset,
        )
        question = Question(where, tuple(self.keys), self.sets, tuple(self.aggregates))
        estimated = tuple(any(n.kind in ("aggregate", "window") for n in walk(e)) for e in outputs)
        return Query(question, self.names, outputs, upper, estimated)

    def _cross(self, items: tuple[Expr, ...]) -> Iterator[tuple[Expr, ...]]:
        return (sum(parts, ()) for parts in product(*(_capped(self._sets(i)) for i in items)))

    def _sets(self, item: Expr) -> Iterator[tuple[Expr, ...]]:
        if item.kind != "list":
            yield (self._key(item),)
        elif item.name == "GROUPING SETS":
            for arg in item.args:
                yield from self._sets(arg)
        elif not item.name:
            yield from self._cross(item.args)
        else:
            units = [next(self._sets(arg)) for arg in item.args]
            for size in range(len(units), -1, -1):
                chosen = [units[:size]] if item.name == "ROLLUP" else combinations(units, size)
                yield from (sum(parts, ()) for parts in chosen)

    def _key(self, expr: Expr) -> Expr:
        # In GROUP BY a name means an input column first, and in ORDER BY an output.
        if expr.kind == "number":
            return self.outputs[int(expr.name) - 1]
        if expr.kind == "column" and not self.scope.find(expr) and self._names_output(expr):
            return self.outputs[self.names.index(expr.name)]
        return self.scope.bind(expr)

    def _order(self, item: Expr) -> Expr | None:
        (expr,) = item.args
        if self._names_output(expr):
            expr = Expr("number", str(self.names.index(expr.name) + 1))
        elif expr.kind != "number":
            expr = self._lift(self.scope.bind(expr))
            if expr.kind == "number":
                return None  # a constant from a subquery, which would pass for a position
        return item._replace(args=(expr,))

    def _names_output(self, expr: Expr) -> bool:
        return expr.kind == "column" and not expr.args and expr.name in self.names

    def _lift(self, expr: Expr) -> Expr:
        """Put references in the place of keys and aggregates."""

        def rule(node: Expr) -> Expr | None:
            if node in self.keys:
                return Expr("key", str(self.keys.index(node)))
            if node.kind == "column":
                raise Unanswerable(f'column "{node.name}" is neither grouped nor aggregated')
            if node.kind == "call" and node.name == "grouping":
                return self._grouping(node)
            if node.kind in ("filter", "within") or (
                node.kind == "call" and node.name in self.aggregate_names
            ):
                aggregate = _aggregate(node)
                if aggregate not in self.aggregates:
                    self.aggregates.append(aggregate)
                return Expr("aggregate", str(self.aggregates.index(aggregate)))
            return None

        lifted = replace(expr, rule)
        for node in walk(lifted):
            # A numeric's trailing zeros depend on the very rows that were added up.
            if node.name.startswith(("TEXT", "VARCHAR", "||", "concat")) and node.args:
                used = (self.aggregates[int(a.name)] for a in node.args if a.kind == "aggregate")
                if any(aggregate.function not in ("count", "min", "max") for aggregate in used):
                    raise Unanswerable("models do not cover an unrounded aggregate as text")
        return lifted

    def _grouping(self, call: Expr) -> Expr:
        if not all(arg in self.keys for arg in call.args):
            raise Unanswerable("models do not cover this GROUPING")
        numbers = [self.keys.index(arg) for arg in call.args]
        masks = [int("".join("01"[n not in keys] for n in numbers), 2) for keys in self.sets]
        return form(f"(ARRAY{masks})[{{}}]", Expr("set"))


def _aggregate(node: Expr) -> Aggregate:
    condition = order = None
    if node.kind == "filter":
        node, condition = node.args
    if node.kind == "within":
        node, order = node.args
    if node.name not in LINEAR | SPREADS | RANKED or len(node.args) != 1:
        raise Unanswerable(f"models do not cover the aggregate {node.name}()")
    (argument,) = node.args
    if order:
        descending = order.name.startswith("DESC")
        return Aggregate(node.name, order.args[0], condition, False, argument, descending)
    if argument != STAR and any(part.kind in ("list", "star") for part in walk(argument)):
        raise Unanswerable("models do not cover an aggregate of rows")
    if argument.kind != "distinct":
        return Aggregate(node.name, None if argument == STAR else argument, condition)
    if node.name not in ("count", "min", "max"):
        raise Unanswerable(f"models do not cover {node.name}(DISTINCT ...)")
    return Aggregate(node.name, argument.args[0], condition, node.name == "count")


def _wrap(
    query: Query,
    outer: list[Select],
    names_of: Callable[[Select], list[str]],
    aggregate_names: set[str],
) -> Query:
    """Put the outer levels back on top, and follow the estimates through them."""
    upper, names, estimated = query.upper, query.names, query.estimated
    assert upper is not None
    for level in outer:
        names = [*level.renames, *names[len(level.renames) :]]
        moving = {name for name, flag in zip(names, estimated, strict=True) if flag}
        flags: list[bool] = []
        for expr, _ in level.outputs:
            nodes = list(walk(expr))
            if expr.kind == "star":
                flags += estimated
            elif not columns(expr) <= set(names):
                raise Unanswerable("models do not cover a reference to a whole row")
            else:
                sums = any(n.kind == "window" or n.name in aggregate_names for n in nodes if n.args)
                flags.append(sums or bool(columns(expr) & moving))
        upper, names, estimated = level._replace(source=upper), names_of(level), tuple(flags)
    question = query.question
    order = tuple(filter(None, (_by_key(item, query.outputs) for item in upper.order)))
    if (
        upper == Select(upper.outputs, "", upper.alias, order=upper.order)
        and len(order) == len(upper.order)
        and len(question.sets) == 1
        and all(output.kind in ("key", "aggregate") for output in query.outputs)
        and all(aggregate.function in LINEAR for aggregate in question.aggregates)
    ):
        return Query(question, names, query.outputs, order=order)
    return Query(question, names, query.outputs, upper, estimated)


def _by_key(item: Expr, outputs: tuple[Expr, ...]) -> tuple[int, bool] | None:
    """An item of ORDER BY as a key and whether it descends, if NULL is its greatest value."""
    (expr,) = item.args
    if expr.kind == "number":
        expr = dict(enumerate(outputs, 1)).get(int(expr.name), expr)
    if expr.kind != "key" or item.name not in ("ASC NULLS LAST", "DESC NULLS FIRST"):
        return None
    return int(expr.name), item.name.startswith("DESC")


def _capped(sets: Iterator[tuple[Expr, ...]]) -> list[tuple[Expr, ...]]:
    found = [keys for keys, _ in zip(sets, range(MAX_GROUPING_SETS + 1), strict=False)]
    if len(found) > MAX_GROUPING_SETS:
        raise TooLarge(f"the query has more than {MAX_GROUPING_SETS} grouping sets")
    return found
