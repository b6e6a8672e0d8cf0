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


class Select(NamedTuple):
    """One level of a query, over a table or over the next level."""

    outputs: tuple[tuple[Expr, str | None], ...]
    source: "Select | TableName | str"  # a string is finished SQL
    alias: str
    renames: tuple[str, ...] = ()
    where: Expr | None = None
    groups: tuple[Expr, ...] = ()
    having: Expr | None = None
    distinct: bool = False
    order: tuple[Expr, ...] = ()
    limit: Expr | None = None
    offset: Expr | None = None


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
    return rule(expr) or expr._replace(args=tuple(replace(arg, rule) for arg in expr.args))


def levels(select: Select) -> list[Select]:
    """A query's levels, from the one on the table outwards."""
    return [*levels(select.source), select] if isinstance(select.source, Select) else [select]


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
            return "*"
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
    source = select.source
    if isinstance(source, Select):
        source = f"({select_sql(source)})"
    elif isinstance(source, TableName):
        source = source.sql
    renames = ", ".join(map(identifier, select.renames))
    clauses = [
        ("SELECT DISTINCT" if select.distinct else "SELECT", ", ".join(outputs)),
        ("FROM", f"{source} AS {identifier(select.alias)}" + (renames and f" ({renames})")),
        ("WHERE", select.where and sql(select.where)),
        ("GROUP BY", ", ".join(map(sql, select.groups))),
        ("HAVING", select.having and sql(select.having)),
        ("ORDER BY", ", ".join(map(sql, select.order))),
        ("LIMIT", select.limit and sql(select.limit)),
        ("OFFSET", select.offset and sql(select.offset)),
    ]
    return " ".join(f"{keyword} {text}" for keyword, text in clauses if text)
