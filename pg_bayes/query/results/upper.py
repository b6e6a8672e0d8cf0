"""What stands above the aggregates (arithmetic, HAVING, windows, ORDER BY), run by the server."""

from collections.abc import Sequence

from pg_bayes.engine.factors import Codes
from pg_bayes.errors import Error, Unanswerable
from pg_bayes.query.aggregates import Grouping
from pg_bayes.query.estimates import HALF_A_ROW, Estimate
from pg_bayes.query.language.question import Query
from pg_bayes.query.language.syntax import Expr, Select, levels, replace, select_sql
from pg_bayes.query.results.answer import Answer, Cells, rows_error
from pg_bayes.query.results.monotone import follow
from pg_bayes.query.results.scenarios import compare, scenarios
from pg_bayes.query.results.transfer import GroupTable
from pg_bayes.query.states.model import Model


def upper_answer(model: Model, query: Query, groupings: Sequence[Grouping]) -> Answer:
    """Finish a query on the server."""
    assert query.upper is not None
    groups = GroupTable(query.question, groupings)
    block, *outer = levels(query.upper)
    run = _statement(block, outer, groups.sql, len(query.names))

    def rows(sides: Sequence[Codes | None]) -> list[list[Cells]]:
        return [[cells or [] for cells in row] for row in groups.run(model.db, run, sides)]

    follows, count = groups.uncertain, groups.sizes.shape[1]
    certain = not follows and (groups.sizes[1] >= HALF_A_ROW).all()

    positive = {n for n in range(len(query.question.aggregates)) if _is_positive(groupings, n)}
    motions = follow(query.upper, set(follows), positive)

    def trials(cut: bool) -> list[Codes]:
        across = motions.hidden_order or (cut and bool(block.limit or block.offset))
        shape = len(query.question.aggregates) + 1, count
        return [] if certain else list(scenarios(block, bool(outer), across, follows, shape))

    try:
        base, *others = rows([None, *trials(cut=False)])
    except Error as error:
        if certain or not error.sqlstate.startswith("22"):
            raise
        rows([None])  # the estimates themselves may be at fault
        raise _out_of_bounds(error) from None
    if any(cells and any(cell[0] in "[{" for cell in cells) for cells in base):
        raise Unanswerable("models do not cover a column of arrays or objects")
    estimated = [number for number, flag in enumerate(query.estimated) if flag]
    missing = max(rows_error(grouping, valued=True) for grouping in groupings)
    if certain:
        return Answer(query.names, base, {n: (base[n], base[n]) for n in estimated}, missing)
    try:
        others += rows(trials(cut=len(base[0]) < count)[len(others) :])
    except Error as error:
        raise _out_of_bounds(error) if error.sqlstate.startswith("22") else error from None
    answer = compare(query, base, others, motions)
    return answer._replace(error=max(answer.error, missing))


def _is_positive(groupings: Sequence[Grouping], number: int) -> bool:
    results = (grouping.aggregates[number] for grouping in groupings)
    return all(isinstance(own, Estimate) and (own.numbers.lows >= 0).all() for own in results)


def _out_of_bounds(error: Error) -> Unanswerable:
    return Unanswerable(f"an estimate's bounds allow for {error.message}")


def _statement(block: Select, outer: list[Select], source: str, width: int) -> str:
    def name(node: Expr) -> Expr | None:
        # Qualified, so that no output of the same name is taken for it.
        refers = node.kind in ("key", "aggregate", "set")
        return (
            Expr("column", node.kind + node.name, (Expr("name", block.alias),)) if refers else None
        )

    select = block._replace(
        outputs=tuple((replace(expr, name), alias) for expr, alias in block.outputs),
        source=source,
        where=block.where and replace(block.where, name),
        order=tuple(replace(item, name) for item in block.order),
    )
    for level in outer:
        select = level._replace(source=select)
    names = [f"c{number}" for number in range(width)]
    cells = (
        f"pg_catalog.array_agg(coalesce(pg_catalog.to_json({n})::pg_catalog.text, 'null')) AS {n}"
        for n in names
    )
    return f"SELECT {', '.join(cells)} FROM ({select_sql(select)}) AS q ({', '.join(names)})"
