"""The SQL that pg_bayes understands, as small immutable trees, and the way back to text."""

from collections.abc import Callable, Iterator
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

from pg_bayes.errors import TooLarge
from pg_bayes.store.database import identifier, literal

MAX_DEPTH = 80
MAX_NODES = 20_000
_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
COMPARISONS = frozenset({"=", "<>", "<", "<=", ">", ">="})


class Expr(NamedTuple):
    """An expression. Equal trees are equal, so they serve as keys of caches.

    `name` holds a leaf's content, an operator, a function's name or a type. A `form` is any other
    syntax: its name is a template of ours, with a pair of braces for each argument.
    """

    kind: str
    name: str = ""
    args: tuple["Expr", ...] = ()


class TableName(NamedTuple):
    """A relation in FROM, as the query spelled it."""

    parts: tuple[str, ...]

    @property
    def sql(self) -> str:
        return ".".join(map(identifier, self.parts))


class Item(NamedTuple):
    """One side of a join."""

    source: "Source"
    alias: str = ""
    renames: tuple[str, ...] = ()


class Join(NamedTuple):
    """`kind` is a comma, CROSS JOIN, JOIN or LEFT JOIN."""

    left: Item
    right: Item
    kind: str
    on: Expr | None = None
    using: tuple[str, ...] = ()


class Semi(NamedTuple):
    """A condition of WHERE that is an EXISTS, or with a `subject` an IN."""

    select: "Select"
    subject: Expr | None
    negated: bool


class Select(NamedTuple):
    """One level of a query, over a table or over the next level."""

    outputs: tuple[tuple[Expr, str | None], ...]
    source: "Source"
    alias: str
    renames: tuple[str, ...] = ()
    where: Expr | None = None
    groups: tuple[Expr, ...] = ()
    having: Expr | None = None
    distinct: bool = False
    order: tuple[Expr, ...] = ()
    limit: Expr | None = None
    offset: Expr | None = None
    semis: tuple[Semi, ...] = ()


Source = Select | TableName | Join | str  # a string is finished SQL


NULL = Expr("keyword", "NULL")
TRUE = Expr("keyword", "TRUE")
FALSE = Expr("keyword", "FALSE")
STAR = Expr("star")


def fold_case(name: str) -> str:
    """An unquoted name as PostgreSQL reads it: only ASCII letters become lower case."""
    return name.translate(_LOWER)


def column(name: str) -> Expr:
    return Expr("column", name)


def form(template: str, *args: Expr) -> Expr:
    return Expr("form", template, args)


def both(*conditions: Expr | None) -> Expr | None:
    """The conjunction of those conditions that are there."""
    present = tuple(condition for condition in conditions if condition)
    return Expr("and", "", present) if len(present) > 1 else next(iter(present), None)


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node of a tree."""
    pending = [expr]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(node.args)


def require_modest(expr: Expr) -> None:
    """Refuse a tree that is too deep to recurse on, or too large to pass over many times."""
    level, nodes = [expr], 0
    for _ in range(MAX_DEPTH):
        level = [arg for node in level for arg in node.args]
        if (nodes := nodes + len(level)) > MAX_NODES or not level:
            break
    if level:
        raise TooLarge(f"an expression is over {MAX_DEPTH} deep or has over {MAX_NODES:,} parts")


def columns(expr: Expr) -> set[str]:
    """The names of the columns in an expression."""
    if expr.kind == "column":
        return {expr.name}
    names: set[str] = set()
    for arg in expr.args:
        if arg.kind == "column":
            names.add(arg.name)
        elif arg.args:
            names |= columns(arg)
    return names


def replace(expr: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """Rewrite from the top down, and stop wherever `rule` gives a replacement."""
    if (found := rule(expr)) or not expr.args:
        return found or expr
    return Expr(expr.kind, expr.name, tuple([replace(arg, rule) for arg in expr.args]))


def levels(select: Select) -> list[Select]:
    """A query's levels, from the one on the table outwards."""
    return [*levels(select.source), select] if isinstance(select.source, Select) else [select]


def parts(source: Source) -> Iterator[Source]:
    """A query, and all the subqueries, joins and tables in it."""
    yield source
    if isinstance(source, Select):
        for inner in (source.source, *(semi.select for semi in source.semis)):
            yield from parts(inner)
    elif isinstance(source, Join):
        for item in (source.left, source.right):
            yield from parts(item.source)


def all_expressions(select: Select) -> Iterator[Expr]:
    """The expressions of all its parts."""
    for part in parts(select):
        if isinstance(part, Select):
            yield from expressions(part)
            yield from (semi.subject for semi in part.semis if semi.subject)
        elif isinstance(part, Join) and part.on:
            yield part.on


def expressions(select: Select) -> Iterator[Expr]:
    """The expressions of one level."""
    yield from (expr for expr, _ in select.outputs)
    yield from select.groups
    yield from select.order
    yield from filter(None, (select.where, select.having, select.limit, select.offset))


def sql(expr: Expr) -> str:
    """Spell an expression, with every operation in parentheses."""
    kind, name, args = expr.kind, expr.name, [sql(arg) for arg in expr.args]
    match kind:
        case "column" | "name":
            return ".".join([*args, identifier(name)])
        case "string":
            return literal(name)
        case "number" | "keyword":
            return f"({name})" if name.startswith("-") else name
        case "star":
            return ".".join([*args, "*"])
        case "operator":
            return f"({args[0]} {name} {args[1]})"
        case "and" | "or":
            return "(" + f" {kind.upper()} ".join(args) + ")"
        case "not":
            return f"(NOT {args[0]})"
        case "negative":
            return f"(- {args[0]})"
        case "is":
            return f"({args[0]} IS {name})"
        case "in":
            return f"({args[0]} IN ({', '.join(args[1:])}))"
        case "cast" | "user_cast":
            return f"CAST({args[0]} AS {name})"
        case "call" | "window_call" | "list":
            return f"{name}({', '.join(args)})"
        case "case" | "switch":
            subject = args.pop(0) if kind == "switch" else ""
            arms = (f"WHEN {a} THEN {b}" for a, b in zip(args[:-1:2], args[1::2], strict=True))
            return f"CASE {subject} {' '.join(arms)} ELSE {args[-1]} END"
        case "order":
            return f"{args[0]} {name}"
        case _:
            return name.format(*args)


def select_sql(select: Select) -> str:
    """Spell a query."""
    outputs = (sql(e) + (f" AS {identifier(name)}" if name else "") for e, name in select.outputs)
    conditions = [sql(select.where)] if select.where else []
    for inner, subject, negated in select.semis:
        test = f"{sql(subject)} IN" if subject else "EXISTS"
        conditions.append(f"({'NOT ' * negated}{test} ({select_sql(inner)}))")
    clauses = [
        ("SELECT DISTINCT" if select.distinct else "SELECT", ", ".join(outputs) or " "),
        ("FROM", _item_sql(Item(select.source, select.alias, select.renames))),
        ("WHERE", " AND ".join(conditions)),
        ("GROUP BY", ", ".join(map(sql, select.groups))),
        ("HAVING", select.having and sql(select.having)),
        ("ORDER BY", ", ".join(map(sql, select.order))),
        ("LIMIT", select.limit and sql(select.limit)),
        ("OFFSET", select.offset and sql(select.offset)),
    ]
    return " ".join(f"{keyword} {text}" for keyword, text in clauses if text)


def _item_sql(item: Item) -> str:
    source = item.source
    if isinstance(source, Join):
        text = f"{_item_sql(source.left)} {source.kind} {_item_sql(source.right)}"
        text += f" ON {sql(source.on)}" if source.on else ""
        text += f" USING ({', '.join(map(identifier, source.using))})" if source.using else ""
        return text if source.kind == "," else f"({text})"
    if isinstance(source, Select):
        source = f"({select_sql(source)})"
    elif isinstance(source, TableName):
        source = source.sql
    renames = ", ".join(map(identifier, item.renames))
    return f"{source} AS {identifier(item.alias)}" + (renames and f" ({renames})")
