"""Which expressions set columns against each other, as no query that calibrates a model does.

Calibration filters and groups by single columns, and adds up one. What depends on two values of the
same row, such as the size of their difference, may be decided by a tie that it never saw.
"""

from collections.abc import Iterator

from pg_bayes.model.column import NUMBERS
from pg_bayes.query.language.question import LINEAR, Aggregate, Question
from pg_bayes.query.language.syntax import COMPARISONS, Expr, columns
from pg_bayes.query.states.model import Model


def is_condition(expr: Expr) -> bool:
    compares = expr.kind == "operator" and (expr.name in COMPARISONS or "~" in expr.name)
    return compares or expr.kind in ("and", "or", "not", "is", "in")


def relates(expr: Expr) -> bool:
    """Whether it takes the values of several columns, other than in a condition on one."""
    return len(set(_valued(expr))) > 1


def argument_relates(model: Model, aggregate: Aggregate) -> bool:
    """Totals of numbers' sums, or of their plain product, are mixtures of calibrated ones."""
    if not (argument := aggregate.argument) or not relates(argument):
        return False
    if aggregate.function not in LINEAR or aggregate.distinct:
        return True
    if any(model.domains[name].kind not in NUMBERS for name in _valued(argument)):
        return True
    return not (_built_by(argument, ("+", "-")) or _built_by(argument, ("*",)))


def question_relates(model: Model, question: Question) -> bool:
    parts = question.where, *question.keys, *(a.condition for a in question.aggregates)
    return any(map(relates, filter(None, parts))) or any(
        argument_relates(model, aggregate) for aggregate in question.aggregates
    )


def _valued(expr: Expr) -> Iterator[str]:
    if expr.kind == "column":
        yield expr.name
    elif not is_condition(expr) or len(columns(expr)) > 1:
        for arg in expr.args:
            yield from _valued(arg)


def _built_by(expr: Expr, operators: tuple[str, ...]) -> bool:
    """Whether only these operators, and constant factors, bring its columns together."""
    if not relates(expr):
        return True
    if expr.kind == "operator":
        constant = [not columns(arg) for arg in expr.args]
        scales = (expr.name == "*" and any(constant)) or (expr.name == "/" and constant[-1])
        if not scales and expr.name not in operators:
            return False
    elif expr.kind not in ("case", "cast", "negative"):
        return False
    return all(_built_by(arg, operators) for arg in expr.args)
