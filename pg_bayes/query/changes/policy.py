"""What a model may still say of a table that has changed, and to whom."""

from typing import NamedTuple

from pg_bayes.errors import NoModel
from pg_bayes.model.column import ORDERED, TIMES, Kind
from pg_bayes.query.changes.outdated import outdated
from pg_bayes.query.language.syntax import Expr, walk
from pg_bayes.query.states.filters import alternatives
from pg_bayes.query.states.model import Model
from pg_bayes.store.changes import Changes, Doubt

_GROWING = TIMES | {Kind.INTEGER}


class Caller(NamedTuple):
    """What the policy needs to know of a role and its settings."""

    owner: bool
    trusting: bool  # whether pg_bayes.max_age is set, and the model is within it


def require_known(name: str, changes: Changes, caller: Caller) -> None:
    """Refuse a table whose changes may be any at all."""
    train = f"Train it with: pg-bayes train {name}"
    if changes.doubt is Doubt.BARRED:
        raise NoModel(
            f"table {name} may have changed, and your role cannot count its rows to find out",
            f"Its owner can allow that with: GRANT SELECT (tableoid, ctid, xmin) ON {name} TO ROLE",
        )
    if changes.rewritten:
        raise NoModel(f"table {name} has been rewritten since its model was trained", train)
    if changes.doubt is Doubt.UNTRACED:
        raise NoModel(f"table {name} has changes that cannot be traced", train)
    if changes.doubt is Doubt.RESTORED and not (caller.trusting and caller.owner):
        raise NoModel(f"table {name} was restored, and its model cannot be checked", train)
    if changes.doubt is Doubt.REMOTE and not caller.trusting:
        raise NoModel(
            f"changes to {name} cannot be known, and its model is not within pg_bayes.max_age",
            "To accept a model that may be behind, set that, as in: SET pg_bayes.max_age = '1 day'",
        )


def require_current(
    model: Model, where: Expr | None, rows: float, changes: Changes, limit: float
) -> None:
    """Refuse an estimate without bounds, of so many `rows`, where the table has left it behind."""
    if (most := max(changes.added, changes.removed)) > limit * model.network.rows:
        raise outdated(model, f"{most:,} rows have changed")
    if changes.moved > limit * rows:
        raise outdated(model, "a partition has come or gone, and may be all that the filter meets")
    unknown = where and changes.added > limit * rows and _names_unknown_value(model, where)
    if unknown or (changes.added and not rows):
        raise outdated(model, "the filter may match only rows that are newer")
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
