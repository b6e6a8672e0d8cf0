"""What stands above the aggregates (arithmetic, HAVING, windows, ORDER BY), run by the server."""

from collections.abc import Sequence

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.errors import Error, Unanswerable
from pg_bayes.query.aggregates import Grouping
from pg_bayes.query.estimates import HALF_A_ROW
from pg_bayes.query.language.question import Query
from pg_bayes.query.language.syntax import Expr, Select, levels, replace, select_sql, walk
from pg_bayes.query.results.answer import Answer, Cells, ghost_share, relative
from pg_bayes.query.results.scenarios import compare, mixes, scenarios
from pg_bayes.query.results.transfer import GroupTable
from pg_bayes.query.states.model import Model

_TRACE = 1e-9


def upper_answer(model: Model, query: Query, groupings: Sequence[Grouping]) -> Answer:
    """Finish a query on the server."""
    assert query.upper is not None
    groups = GroupTable(query.question, groupings)
    block, *outer = levels(query.upper)
    weighed = not outer and not block.distinct
    run = _statement(block, outer, groups.sql, len(query.names), weighed)

    def rows(sides: Sequence[Codes | None]) -> list[list[Cells]]:
        return [[cells or [] for cells in row] for row in groups.run(model.db, run, sides)]

    follows, count = groups.uncertain, groups.sizes.shape[1]
    certain = not follows and (groups.sizes[1] >= HALF_A_ROW).all()

    def trials(cut: bool) -> list[Codes]:
        mixed = bool(outer) or mixes(block, follows, cut)
        return [] if certain else list(scenarios(len(query.question.aggregates) + 1, count, mixed))

    try:
        base, *others = rows([None, *trials(cut=False)])
    except Error as error:
        if certain or not error.sqlstate.startswith("22"):
            raise
        rows([None])  # the estimates themselves may be at fault
        raise _out_of_bounds(error) from None
    weights = np.array(base.pop(), np.float64) if weighed else np.ones(len(base[0]))
    if any(cells and any(cell[0] in "[{" for cell in cells) for cells in base):
        raise Unanswerable("models do not cover a column of arrays or objects")
    estimated = [number for number, flag in enumerate(query.estimated) if flag]
    missing = _missing_share(query, groupings)
    if certain:
        return Answer(query.names, base, {n: (base[n], base[n]) for n in estimated}, missing)
    try:
        others += rows(trials(cut=len(base[0]) < count)[len(others) :])
    except Error as error:
        raise _out_of_bounds(error) if error.sqlstate.startswith("22") else error from None
    others = [other[: len(base)] for other in others]
    averages = [weighed and _averages(query, n) for n in range(len(base))]
    answer = compare(query, base, others, [weights if flag else None for flag in averages])
    return answer._replace(error=max(answer.error, missing))


def _out_of_bounds(error: Error) -> Unanswerable:
    return Unanswerable(f"an estimate's bounds allow for {error.message}")


def _statement(block: Select, outer: list[Select], source: str, width: int, weighed: bool) -> str:
    def name(node: Expr) -> Expr | None:
        # Qualified, so that no output of the same name is taken for it.
        refers = node.kind in ("key", "aggregate", "set")
        return (
            Expr("column", node.kind + node.name, (Expr("name", block.alias),)) if refers else None
        )

    outputs = [(replace(expr, name), alias) for expr, alias in block.outputs]
    select = block._replace(
        outputs=(
            *outputs,
            *[(Expr("column", "rows", (Expr("name", block.alias),)), None)] * weighed,
        ),
        source=source,
        where=block.where and replace(block.where, name),
        order=tuple(replace(item, name) for item in block.order),
    )
    for level in outer:
        select = level._replace(source=select)
    names = [f"c{number}" for number in range(width + weighed)]
    cells = (
        f"pg_catalog.array_agg(coalesce(pg_catalog.to_json({n})::pg_catalog.text, 'null')) AS {n}"
        for n in names
    )
    return f"SELECT {', '.join(cells)} FROM ({select_sql(select)}) AS q ({', '.join(names)})"


def _averages(query: Query, output: int) -> bool:
    """Whether a column is made of averages alone, whose error is weighed by their rows."""
    used = [int(n.name) for n in walk(query.outputs[output]) if n.kind == "aggregate"]
    return bool(used) and all(query.question.aggregates[n].function == "avg" for n in used)


def _missing_share(query: Query, groupings: Sequence[Grouping]) -> float:
    """The error that no scenario shows: of unlikely rows, and of values that may be NULL."""
    shares = [0.0]
    for _, groups, results in groupings:
        for taken in (groups.sizes, *(result.taken for result in results if result.taken)):
            shown = taken.values >= HALF_A_ROW
            shares.append(relative(taken.values[~shown].clip(0).sum(), taken.values[shown].sum()))
        for aggregate, result in zip(query.question.aggregates, results, strict=True):
            if result.taken and aggregate.function != "sum":
                shares.append(ghost_share(result.taken))
            # What is not known exactly never has no error, even if it has one likely value.
            shares.append(_TRACE * bool(result.taken and not result.taken.exact))
    return max(shares)
