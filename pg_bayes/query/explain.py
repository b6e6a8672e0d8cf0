"""How a query would be answered, and why, in words."""

from collections.abc import Iterator

from pg_bayes.engine.slab import SlabPlan
from pg_bayes.engine.tree import Node
from pg_bayes.errors import Error
from pg_bayes.model.inference import Shape
from pg_bayes.model.network import Network, View
from pg_bayes.query.access import Access
from pg_bayes.query.joins.joined import JoinedModel
from pg_bayes.query.joins.passages import Passage
from pg_bayes.query.joins.tree import Branch
from pg_bayes.query.language.question import Aggregate, Query
from pg_bayes.query.language.statement import check
from pg_bayes.query.language.syntax import Expr, columns, sql
from pg_bayes.query.session import Session, as_refusal, is_refusal, require_within, run
from pg_bayes.query.states.model import Model

_MAX_CONTRACTIONS = 8


def explain(session: Session, text: str) -> list[str]:
    """The lines of bn_explain()."""
    session.catalog.refresh()
    statement, limit, details = check(session.db, text), session.limit(None), []
    try:
        access, query = session.recognize(text) or session.understand(text, statement)
        answer = run(access, query, limit, thrifty=limit < float("inf"))
        details = list(_details(access, query))
        require_within(answer, limit)
    except Error as error:
        if not is_refusal(error):
            raise
        hint = (
            [f"Hint: {error.hint}"] if error.hint and "as bn_aqp() does" not in error.hint else []
        )
        return ["Source: exact", f"Reason: {as_refusal(error).message}", *hint, *details]
    bound = (
        f"each value within {answer.error:.2%}, by its bounds"
        if answer.error
        else "none, the model knows this exactly"
    )
    return ["Source: model", f"Error: {bound} (max_error is {limit:.1%})", *details]


def _details(access: Access, query: Query) -> Iterator[str]:
    model, question = access.model, query.question
    if isinstance(model, JoinedModel):
        yield from _join(model, model.root, model.routes())
        yield from _vouching(model, sized=False)
        return
    network = model.network
    yield f"Model: {model.table.name}, learned from {network.rows:,} rows"
    if changes := access.tables[0].changes():
        yield f"Since then: {changes.added:,} rows added, {changes.removed:,} removed"
    # The structure and its sizes say something of every column.
    whole = access.usable.issuperset(network.names)
    steps = list(dict.fromkeys(model.steps))
    yield "Program:"
    if whole:
        used = {f for shape, _ in steps for f in _families(access, shape)}
        yield from (f"  {_draw(network, number)}" for number in sorted(used))
    parts = (
        question.where.args if question.where and question.where.kind == "and" else [question.where]
    )
    yield from (f"  let _ = observe {_bare(part)} in" for part in parts if part)
    asked = [_bare(key) for key in question.keys] + [_call(a) for a in question.aggregates]
    observed = sorted(columns(question.where)) if question.where else []
    yield f"  query [{', '.join(asked)}] [{', '.join(observed)}]"
    if whole:
        for number, (shape, clique) in enumerate(steps[:_MAX_CONTRACTIONS], 1):
            plan = clique.plans[shape][0] if clique else model.inference.plans[shape]
            einsums = list(_steps(network, shape, plan))
            total = sum(cells for _, cells in einsums)
            yield f"Contraction {number} of {len(steps)}: at most {total:,} cells"
            if clique:
                views = ", ".join(_view(network, View(*view)) for view in clique.levels.items())
                yield f"  on the true counts of ({views})"
            yield from (f"  {einsum}: {cells:,} cells" for einsum, cells in einsums)
    else:
        yield "Contraction: hidden, as your role cannot read all of the model's columns"
    yield from _vouching(model, whole)
    if query.upper:
        yield "Then PostgreSQL finishes the query over the groups."


def _vouching(model: Model, sized: bool) -> Iterator[str]:
    if not (model.members or model.network.samples or model.network.exact):
        yield "Bounds: by proof alone, as the model has no sample. Train it again to draw one."
    for sample in model.consulted:
        yield "Bounds: from a stored sample" + f" of {sample.rows:,} rows" * sized


def _join(model: JoinedModel, branch: Branch, routes: dict[int, Passage]) -> Iterator[str]:
    """The tables, from the root down, and how the rows of each are matched with its parent's."""
    member = model.members[branch.member]
    line = f"Model: {member.table.name}, learned from {member.network.rows:,} rows"
    if found := routes.get(branch.member):
        own, keys = ", ".join(branch.own), ", ".join(branch.keys)
        line += f"; {branch.kind} join of ({own}) = ({keys}) by {found.way}"
    yield line
    for child in branch.children:
        yield from (f"  {line}" for line in _join(model, child, routes))


def _families(access: Access, shape: Shape) -> frozenset[int]:
    return access.model.inference.families(shape.columns) if shape.columns else frozenset()


def _draw(network: Network, number: int) -> str:
    """A family as a line of BTL, without its table."""
    family = network.families[number]
    own, given = (
        ", ".join(_view(network, v) for v in views) for views in (family.own, family.given)
    )
    table = f"match ({given}) with {{ ... }}" if given else "discrete [...]"
    return f"let ({own}) = {table} in  // {len(network.cells[number].counts):,} cells"


def _view(network: Network, view: View) -> str:
    return network.columns[view.column].view_name(view.level)


def _steps(network: Network, shape: Shape, node: Node | SlabPlan) -> Iterator[tuple[str, int]]:
    """A node's message as an einsum, after those of the nodes below it."""
    if isinstance(node, SlabPlan):
        parts = (shape.columns, *({column} for column in (*shape.selected, *shape.measured)))
        *inputs, output = (
            " ".join(network.names[c] for c in sorted(p)) for p in (*parts, shape.keyed)
        )
        yield f"einsum('{', '.join(inputs)} -> {output}') (running totals)", node.slab.small.cells
        return

    def name(index: int) -> str:
        return network.names[index] if index >= 0 else f"link{~index}"

    def kept(node: Node) -> list[int]:
        return [shape.keyed[n] for n in node.keyed] + [i for c in node.children for i in kept(c)]

    def sent(node: Node) -> str:
        return " ".join(map(name, dict.fromkeys([*filter(None, [node.link]), *kept(node)])))

    for child in node.children:
        yield from _steps(network, shape, child)
    own = [*node.selected, *node.measured, *(shape.keyed[number] for number in node.keyed)]
    links = [n.link for n in (node, *node.children) if n.link is not None]
    operands = [" ".join(map(name, dict.fromkeys(own + links)))]
    operands += [*map(name, node.selected + node.measured), *map(sent, node.children)]
    note = " (remembered)" if node.link and not node.selects and not node.has_keys else ""
    yield f"einsum('{', '.join(operands)} -> {sent(node)}'){note}", node.relation.cells


def _call(aggregate: Aggregate) -> str:
    argument = _bare(aggregate.argument) if aggregate.argument else "*"
    condition = f" where {_bare(aggregate.condition)}" if aggregate.condition else ""
    return f"{aggregate.function}({'distinct ' * aggregate.distinct}{argument}{condition})"


def _bare(expr: Expr) -> str:
    text = sql(expr)
    return text[1:-1] if expr.kind in ("operator", "and", "or", "not", "is", "in") else text
