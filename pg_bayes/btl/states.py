"""Compile `initial()` and `step(state)`, after finding the values that the state can reach."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from pg_bayes.btl import diagrams
from pg_bayes.btl.blocks import Evaluated, evaluate
from pg_bayes.btl.check import Facts
from pg_bayes.btl.diagrams import Diagram
from pg_bayes.btl.graph import DynamicGraph, Graph
from pg_bayes.btl.lexer import LIMIT_PASSED
from pg_bayes.btl.limits import MAX_ROUNDS, MAX_STATES
from pg_bayes.btl.simplify import Context, Evaluator, NoValue
from pg_bayes.btl.syntax import Module
from pg_bayes.btl.types import Type
from pg_bayes.btl.values import Both, Row, Symbolic

# The way to one number of the state: a side of a pair, or a list's position or LENGTH.
Place = tuple[int, ...]
Domains = Mapping[Place, set[int]]
LENGTH = -1


def compile_dynamic(module: Module, facts: Facts, context: Context) -> DynamicGraph:
    """Each number in the state is a variable, whose states are the values that it can reach."""
    initial, step = context.functions["initial"], context.functions["step"]
    written = module.functions
    state_type = facts.usages[written["step"].body.body].type
    first = evaluate(Evaluator(context), context, initial.body, {})
    first.evaluator.fit(initial.body.body.at, first.result, state_type)
    domains = _reach(context, state_type, first.result)

    evaluator = Evaluator(context)
    later = evaluate(evaluator, context, step.body, _scope(evaluator, context, state_type, domains))
    initial_graph, before = _finish(
        first, state_type, domains, facts.bound(written["initial"].body)
    )
    step_graph, after = _finish(
        later, state_type, domains, facts.bound(written["step"].body), range(len(domains))
    )
    return DynamicGraph(initial_graph, before, step_graph, after)


def _reach(context: Context, state_type: Type, start: Symbolic) -> Domains:
    """The fixed point. Each round steps only from states that hold a value found in the last."""
    step = context.functions["step"]
    domains = {place: set(diagrams.leaves(part)) for place, part in _places(start, ())}
    waiting: list[Domains] = [domains]
    for _ in range(MAX_ROUNDS):
        new: dict[Place, set[int]] = {}
        for trial in waiting:
            evaluator = Evaluator(context)
            with suppress(NoValue):
                result, _names = evaluator.run(
                    step.body, _scope(evaluator, context, state_type, trial)
                )
                for place, part in _places(result, ()):
                    if found := set(diagrams.leaves(part)) - domains.get(place, set()):
                        new.setdefault(place, set()).update(found)
        if not new:
            return domains
        for place, found in new.items():
            domains.setdefault(place, set()).update(found)
        if max(map(len, domains.values())) > MAX_STATES:
            break
        waiting = [domains | {place: found} for place, found in new.items()]
    raise context.source.error(
        step.at,
        f"the state has over {MAX_STATES:,} values, or still new ones after {MAX_ROUNDS:,} steps",
        "Bound it with if or %, or let initial() give every value.",
        LIMIT_PASSED,
    )


def _scope(
    evaluator: Evaluator, context: Context, state_type: Type, domains: Domains
) -> dict[str, Symbolic]:
    """Bind the parameter of `step` to new variables, which are the evaluator's first."""
    parts = {
        place: evaluator.network.tables.draw(sorted(own), [1 / len(own)] * len(own))
        for place, own in domains.items()
    }
    return dict.fromkeys(context.functions["step"].parameters, _build(state_type, (), parts))


def _finish(
    evaluated: Evaluated,
    state_type: Type,
    domains: Domains,
    name_types: Mapping[str, Type],
    previous: Sequence[int] = (),
) -> tuple[Graph, tuple[int, ...]]:
    """The graph whose result is a state, with a new variable for each place, and those."""
    network = evaluated.evaluator.network
    found = dict(_places(evaluated.result, ()))
    variables, parts = [], {}
    for place, own in domains.items():
        part = found.get(place, min(own))
        variable, ordered = network.tables.define(part, diagrams.support(part), sorted(own))
        variables.append(variable)
        parts[place] = network.store.node(variable, ordered)
    state = evaluated._replace(result=_build(state_type, (), parts))
    made, numbers = state.graph(state_type, name_types, [*previous, *variables])
    return made, numbers[len(previous) :]


def _places(value: Symbolic, place: Place) -> Iterator[tuple[Place, Diagram]]:
    if isinstance(value, Row):
        yield (*place, LENGTH), value.length
    if isinstance(value, Both | Row):
        for position, inner in enumerate(value.items if isinstance(value, Row) else value):
            yield from _places(inner, (*place, position))
    else:
        yield place, value


def _build(own: Type, place: Place, parts: Mapping[Place, Diagram]) -> Symbolic:
    if own.kind == "pair":
        return Both(*(_build(inner, (*place, side), parts) for side, inner in enumerate(own.parts)))
    if own.kind == "list":
        length = parts[(*place, LENGTH)]
        positions = range(diagrams.leaves(length)[-1])
        return Row(length, tuple(_build(own.parts[0], (*place, n), parts) for n in positions))
    return parts[place]
