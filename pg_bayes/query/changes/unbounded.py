"""Whether the planner's estimate, which has no bounds, outlives the changes."""

from pg_bayes.model.column import ORDERED, TIMES, Kind
from pg_bayes.query.changes.outdated import Changes, nothing_known, outdated
from pg_bayes.query.language.syntax import Expr, walk
from pg_bayes.query.states.filters import alternatives
from pg_bayes.query.states.model import Model

_GROWING = TIMES | {Kind.INTEGER}


def require_current(
    model: Model, where: Expr | None, rows: float, changes: Changes, limit: float
) -> None:
    """Refuse an estimate without bounds, of so many `rows`, where the table has left it behind."""
    if (most := max(changes.added, changes.removed)) > limit * model.network.rows:
        raise outdated(model, f"{most:,} rows have changed")
    if changes.moved > limit * rows:
        raise outdated(model, "a partition has come or gone, and may be all that the filter meets")
    if where and changes.added > limit * rows and _names_unknown_value(model, where):
        raise nothing_known(model)
    for allowed, _ in alternatives(model, where) if changes else ():
        for number, part in allowed.items():
            column = model.network.columns[number]
            # Dates and serial numbers come at one end and go at the other. A new text lies in the
            # span, which is the last state too.
            grows = column.kind in _GROWING or (column.spans and column.kind not in ORDERED)
            new = changes.added * bool(grows and part.stop >= len(column.values))
            gone = (changes.removed - changes.added) * (column.kind in TIMES and part.start == 0)
            if max(new, gone) > limit * model.inference.share(number, part) * model.network.rows:
                ages = "new" if new > gone else "the oldest"
                raise outdated(model, f'the filter reaches {ages} values of "{column.name}"')


def _names_unknown_value(model: Model, where: Expr) -> bool:
    tests = (
        Expr("operator", "=", (node.args[0], constant))
        for node in walk(where)
        if (node.kind == "in" or node[:2] == ("operator", "=")) and node.args[0].kind == "column"
        for constant in node.args[1:]
        if constant.kind in ("string", "number")
    )
    selections = (part.allowed.values() for test in tests for part in alternatives(model, test))
    return any(not allowed.stop for selection in selections for allowed in selection)
