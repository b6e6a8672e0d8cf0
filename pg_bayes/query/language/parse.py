"""From sqlglot's tree to ours. Any node or argument that is not named here is refused."""

import re
from functools import reduce
from itertools import islice
from typing import Any

from sqlglot import exp
from sqlglot.expressions import Expr as Expression

from pg_bayes.errors import TooLarge, Unanswerable
from pg_bayes.query.language import syntax
from pg_bayes.query.language.syntax import (
    NULL,
    STAR,
    Expr,
    Item,
    Join,
    Select,
    Semi,
    TableName,
    form,
)
from pg_bayes.query.language.tokens import MASK, parse_tree

MAX_PARTS = 32

_OPERATORS: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.Pow: "^",
    exp.DPipe: "||",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.Like: "~~",
    exp.ILike: "~~*",
    exp.RegexpLike: "~",
    exp.RegexpILike: "~*",
}
# The syntax of each node that takes a fixed set of arguments, and their names.
_FORMS: dict[type, tuple[str, ...]] = {
    exp.NullSafeEQ: ("({} IS NOT DISTINCT FROM {})", "this", "expression"),
    exp.NullSafeNEQ: ("({} IS DISTINCT FROM {})", "this", "expression"),
    exp.SimilarTo: ("({} SIMILAR TO {})", "this", "expression"),
    exp.AtTimeZone: ("({} AT TIME ZONE {})", "this", "zone"),
    exp.StrPosition: ("POSITION({} IN {})", "substr", "this"),
    exp.Any: ("ANY({})", "this"),
}
_CLOCKS: dict[type, str] = {
    exp.CurrentDate: "CURRENT_DATE",
    exp.CurrentTimestamp: "CURRENT_TIMESTAMP",
    exp.Localtimestamp: "LOCALTIMESTAMP",
}
_LISTS: dict[type, str] = {
    exp.Tuple: "",
    exp.Rollup: "ROLLUP",
    exp.Cube: "CUBE",
    exp.GroupingSets: "GROUPING SETS",
}
_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_ ]*")

Tables = dict[str, tuple[Select, tuple[str, ...]]]


def parse(text: str) -> Select:
    """Read one query, with its CTEs put where they are used."""
    try:
        select = _select(parse_tree(text), {})
    except RecursionError:
        raise TooLarge("the query nests too deeply") from None
    # A CTE that is used twice is there twice, so this count can double at every level.
    if len(list(islice(syntax.parts(select), MAX_PARTS + 1))) > MAX_PARTS:
        raise TooLarge(f"the query has more than {MAX_PARTS} tables, joins and subqueries")
    for expr in syntax.all_expressions(select):
        syntax.require_modest(expr)
    return select


def _select(node: Expression, tables: Tables) -> Select:
    if isinstance(node, exp.Subquery):
        return _select(_take(node, "this")[0], tables)
    if not isinstance(node, exp.Select) or not node.args.get("from_"):
        raise Unanswerable("the query does not select from a table")
    names = "with_ from_ joins expressions where group having distinct order limit offset windows"
    with_, from_, joins, outputs, where, *rest = _take(node, *names.split())
    group, having, distinct, order, limit, offset, windows = rest
    for cte in _take(with_, "expressions")[0] if with_ else ():
        body, alias, _ = _take(cte, "this", "alias", "materialized")
        name, renames = _alias(alias)
        tables = {**tables, name: (_select(body, tables), renames)}
    if distinct:
        _take(distinct)
    reader = _Reader({_name(window.this): window for window in windows or ()})
    conditions = _conjuncts(where.this) if where else []
    semis = [_semi(condition, reader, tables) for condition in conditions]
    plain = [reader.read(c) for c, semi in zip(conditions, semis, strict=True) if not semi]
    return Select(
        tuple(
            (reader.read(e.this), _name(e.args["alias"]))
            if isinstance(e, exp.Alias)
            else (reader.read(e), None)
            for e in outputs
        ),
        *_joined(_item(_take(from_, "this")[0], tables), joins or [], tables),
        where=syntax.both(*plain),
        semis=tuple(filter(None, semis)),
        groups=reader.read_all(*_take(group, "expressions")) if group else (),
        having=having and reader.read(having.this),
        distinct=bool(distinct),
        order=reader.read_all(*_take(order, "expressions")) if order else (),
        limit=limit and reader.limit(limit),
        offset=offset and reader.read(*_take(offset, "expression")),
    )


def _conjuncts(node: Expression) -> list[Expression]:
    node = node.unnest() if isinstance(node, exp.Paren) else node
    if not isinstance(node, exp.And):
        return [node]
    return [part for operand in node.flatten(unnest=False) for part in _conjuncts(operand)]


def _semi(node: Expression, reader: "_Reader", tables: Tables) -> Semi | None:
    negated = isinstance(node, exp.Not)
    node = node.this.unnest() if negated else node
    if isinstance(node, exp.Exists):
        return Semi(_select(_take(node, "this")[0], tables), None, negated)
    if isinstance(node, exp.In) and node.args.get("query"):
        subject, query = _take(node, "this", "query")
        return Semi(_select(query, tables), reader.read(subject), negated)
    return None


def _joined(first: Item, joins: list[Expression], tables: Tables) -> Item:
    """A JOIN binds more tightly than a comma."""
    items = [first]
    for join in joins:
        right, side, kind, on, using = _take(join, "this", "side", "kind", "on", "using")
        if side not in (None, "", "LEFT") or kind not in (None, "", "INNER", "OUTER", "CROSS"):
            raise Unanswerable(f"models do not cover a {side or kind} JOIN")
        items.append(_item(right, tables))
        if kind or side or on or using:
            name = "LEFT JOIN" if side else "CROSS JOIN" if kind == "CROSS" else "JOIN"
            condition, shared = on and _Reader({}).read(on), tuple(map(_name, using or ()))
            items[-2:] = [Item(Join(items[-2], items[-1], name, condition, shared))]
    return reduce(lambda left, right: Item(Join(left, right, ",")), items)


def _item(node: Expression, tables: Tables) -> Item:
    joins = node.args.get("joins") or []
    if isinstance(node, exp.Subquery):
        body, alias, _ = _take(node, "this", "alias", "joins")
        if not alias and isinstance(body, exp.Table | exp.Subquery):  # a join in parentheses
            return _joined(_item(body, tables), joins, tables)
        item = Item(_select(body, tables), *(_alias(alias) if alias else ("subquery", ())))
        return _joined(item, joins, tables)
    if not isinstance(node, exp.Table):
        raise _refusal(node)
    *path, alias, _ = _take(node, "catalog", "db", "this", "alias", "joins")
    parts = tuple(_name(part) for part in path if part)
    name, renames = _alias(alias) if alias else (parts[-1], ())
    if len(parts) == 1 and parts[0] in tables:
        body, declared = tables[parts[0]]
        return _joined(Item(body, name, renames + declared[len(renames) :]), joins, tables)
    return _joined(Item(TableName(parts), name, renames), joins, tables)


class _Reader:
    """Reads the expressions of one SELECT, which may refer to its named windows."""

    def __init__(self, windows: dict[str, Expression]) -> None:
        self.windows = windows

    def read_all(self, nodes: list[Expression] | None) -> tuple[Expr, ...]:
        return tuple(map(self.read, nodes or ()))

    def read(self, node: Expression) -> Expr:
        kind = type(node)
        if kind in _OPERATORS:
            left, right, negate, *_ = _take(node, "this", "expression", "negate", "typed", "safe")
            name = "!" * bool(negate) + _OPERATORS[kind]
            return Expr("operator", name, self.read_all([left, right]))
        if kind in _FORMS:
            return form(_FORMS[kind][0], *self.read_all(_take(node, *_FORMS[kind][1:])))
        if kind in _LISTS:
            return Expr("list", _LISTS[kind], self.read_all(*_take(node, "expressions")))
        if kind in _CLOCKS:
            return Expr("keyword", _CLOCKS[kind], self.read_all(_take(node)))
        return self._leaf(node) or self._condition(node) or self._call(node) or self._other(node)

    def limit(self, node: Expression) -> Expr | None:
        if isinstance(node, exp.Fetch):
            count, _, options = _take(node, "count", "direction", "limit_options")
            if options:
                _take(options, "rows")
            return self.read(count) if count else Expr("number", "1")
        (count,) = _take(node, "expression")
        return None if isinstance(count, exp.Var) and count.name == "ALL" else self.read(count)

    def _leaf(self, node: Expression) -> Expr | None:
        match node:
            case exp.Column():
                this, table, *_ = _take(node, "this", "table", "db", "catalog")
                if isinstance(this, exp.Star):
                    _take(this)
                    return Expr("star", "", (Expr("name", _name(table)),))
                return Expr("column", _name(this), (Expr("name", _name(table)),) if table else ())
            case exp.Literal() | exp.RawString() | exp.ByteString():
                return Expr("number" if node.is_number else "string", node.this)
            case exp.Neg() if isinstance(node.this, exp.Literal) and node.this.is_number:
                return Expr("number", "-" + node.this.this)
            case exp.Boolean():
                return syntax.TRUE if node.this else syntax.FALSE
            case exp.Null():
                return NULL
            case exp.Star():
                _take(node)
                return STAR
            case exp.Interval() if node.this.is_string:
                amount, unit = _take(node, "this", "unit")
                text = Expr("string", amount.this.replace(MASK, ""))
                return Expr("cast", f"INTERVAL {_word(unit)}" if unit else "INTERVAL", (text,))
        return None

    def _condition(self, node: Expression) -> Expr | None:
        match node:
            case exp.And() | exp.Or():
                return Expr(node.key, "", self.read_all(list(node.flatten())))
            case exp.Not():
                return Expr("not", "", (self.read(node.this),))
            case exp.Is() if isinstance(node.expression, exp.Null | exp.Boolean):
                this, value, negate = _take(node, "this", "expression", "negate")
                test = Expr("is", self.read(value).name, (self.read(this),))
                return Expr("not", "", (test,)) if negate else test
            case exp.In():
                this, items = _take(node, "this", "expressions")
                return Expr("in", "", self.read_all([this, *items]))
            case exp.Between():
                this, low, high = self.read_all(_take(node, "this", "low", "high"))
                ends = Expr("operator", ">=", (this, low)), Expr("operator", "<=", (this, high))
                return Expr("and", "", ends)
            case exp.Escape() if isinstance(node.this, exp.Like | exp.ILike):
                like = self.read(node.this)
                pattern = Expr("call", "like_escape", (like.args[1], self.read(node.expression)))
                return like._replace(args=(like.args[0], pattern))
        return None

    def _call(self, node: Expression) -> Expr | None:
        match node:
            case exp.Anonymous() if isinstance(node.this, str):
                name = node.this.removesuffix(MASK).lower()
                if _WORD.fullmatch(name):
                    return Expr("call", name, self.read_all(_take(node, "expressions", "this")[0]))
            case exp.Distinct() if len(node.expressions) == 1:
                return Expr("distinct", "DISTINCT {}", self.read_all(*_take(node, "expressions")))
            case exp.Filter():
                parts = self.read_all([node.this, node.expression.this])
                return Expr("filter", "{} FILTER (WHERE {})", parts)
            case exp.WithinGroup() if len(node.expression.expressions) == 1:
                parts = self.read_all([node.this, *node.expression.expressions])
                return Expr("within", "{} WITHIN GROUP (ORDER BY {})", parts)
            case exp.Window():
                return self._window(node)
        return None

    def _other(self, node: Expression) -> Expr:
        match node:
            case exp.Paren():
                return self.read(node.this)
            case exp.Neg():
                return Expr("negative", "", (self.read(node.this),))
            case exp.Cast():
                this, to = _take(node, "this", "to")
                own = any(
                    t.this == exp.DataType.Type.USERDEFINED for t in to.find_all(exp.DataType)
                )
                return Expr("user_cast" if own else "cast", to.sql("postgres"), (self.read(this),))
            case exp.Case():
                subject, arms, default = _take(node, "this", "ifs", "default")
                parts = [part for arm in arms for part in _take(arm, "this", "true")]
                args = (*self.read_all(parts), self.read(default) if default else NULL)
                if subject:
                    return Expr("switch", "", (self.read(subject), *args))
                return Expr("case", "", args)
            case exp.Collate():
                collation = Expr(
                    "name",
                    _name(
                        node.expression.this
                        if isinstance(node.expression, exp.Column)
                        else node.expression
                    ),
                )
                return form("({} COLLATE {})", self.read(node.this), collation)
            case exp.Extract():
                field = Expr("string", _word(node.this).lower())
                return Expr("extract", "EXTRACT({} FROM {})", (field, self.read(node.expression)))
            case exp.Array():
                items = self.read_all(*_take(node, "expressions"))
                return Expr("array", f"ARRAY[{_slots(items)}]", items)
            case exp.Substring():
                this, start, length = _take(node, "this", "start", "length")
                template = "SUBSTRING({}" + " FROM {}" * bool(start) + " FOR {}" * bool(length)
                return form(template + ")", *self.read_all([p for p in (this, start, length) if p]))
            case exp.Trim():
                this, characters, side = _take(node, "this", "expression", "position")
                template = f"TRIM({_word(side or 'BOTH')} {'{}' * bool(characters)} FROM {{}})"
                return form(template, *self.read_all([p for p in (characters, this) if p]))
            case exp.Ordered():
                this, descending, nulls_first = _take(node, "this", "desc", "nulls_first")
                way = (
                    f"{'DESC' if descending else 'ASC'} NULLS {'FIRST' if nulls_first else 'LAST'}"
                )
                return Expr("order", way, (self.read(this),))
        raise _refusal(node)

    def _window(self, node: Expression) -> Expr:
        parts = ("partition_by", "order", "spec")
        this, name, _, *own = _take(node, "this", "alias", "over", *parts)
        if name:
            named = _take(self.windows[_name(name)], *parts, "this")
            own = [mine or inherited for mine, inherited in zip(own, named, strict=False)]
        partition = self.read_all(own[0])
        order = self.read_all(own[1] and own[1].expressions)
        clauses = [
            partition and f"PARTITION BY {_slots(partition)}",
            order and f"ORDER BY {_slots(order)}",
            own[2] and _frame(own[2]),
        ]
        call = self.read(this)
        if call.kind != "call":
            raise _refusal(node)
        template = "{} OVER (" + " ".join(clause for clause in clauses if clause) + ")"
        return Expr("window", template, (call._replace(kind="window_call"), *partition, *order))


def _frame(node: Expression) -> str:
    kind, *ends = _take(node, "kind", "start", "start_side", "end", "end_side")
    words = [
        part.this if isinstance(part, exp.Literal) and part.is_int else _word(part) if part else ""
        for part in ends
    ]
    start, end = " ".join(words[:2]), " ".join(words[2:]).strip() or "CURRENT ROW"
    return f"{_word(kind)} BETWEEN {start} AND {end}"


def _take(node: Expression, *names: str) -> list[Any]:
    """A node's arguments of these names, if it has no others."""
    for name, value in node.args.items():
        if value and name not in names:
            clause = {"query": "a subquery", "on": "DISTINCT ON"}.get(
                name, name.rstrip("_").upper()
            )
            raise Unanswerable(f"models do not cover {clause} here")
    return [node.args.get(name) for name in names]


def _alias(node: Expression) -> tuple[str, tuple[str, ...]]:
    name, renames = _take(node, "this", "columns")
    return _name(name), tuple(map(_name, renames or ()))


def _name(node: Expression) -> str:
    if not isinstance(node, exp.Identifier):
        raise _refusal(node)
    name: str = node.this.removesuffix(MASK)
    return name if node.quoted else syntax.fold_case(name)


def _word(node: Expression | str) -> str:
    text = node.name if isinstance(node, exp.Var | exp.Literal) else node
    if not isinstance(text, str) or not _WORD.fullmatch(text):
        raise Unanswerable("models do not cover this query's syntax")
    return text


def _slots(items: tuple[Expr, ...]) -> str:
    return ", ".join(["{}"] * len(items))


def _refusal(node: Expression) -> Unanswerable:
    if node.find(exp.Select):
        return Unanswerable("models do not cover a subquery here")
    text = node.sql("postgres").replace(MASK, "")
    return Unanswerable(f"models do not cover {text[:60]}")
