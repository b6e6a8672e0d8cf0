"""A COUNT query as a whole BTL program: its probability, times the table's rows, is the count.

The program has the families that the query passes through, summed over the columns that it does not
mention. Where they are large, states that the query cannot tell apart become one, which is exact.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Sparse, Values, project
from pg_bayes.errors import Unanswerable
from pg_bayes.query.joins.joined import JoinedModel
from pg_bayes.query.language.question import Aggregate, Query
from pg_bayes.query.language.statement import check
from pg_bayes.query.session import Session
from pg_bayes.query.states.clipping import clipped
from pg_bayes.query.states.filters import alternatives
from pg_bayes.query.states.model import Model

MAX_PLAIN_CELLS = 5000  # up to here, each state stays itself
_LISTED_VALUES = 8


class _Table(NamedTuple):
    """A family: by the state of its link, its cells' probabilities and their variables' states."""

    variables: list[int]
    rows: list[tuple[tuple[float, tuple[int, ...]], ...]]


def export_btl(session: Session, text: str) -> str:
    """The program for a query of one COUNT(*)."""
    session.catalog.refresh()
    statement = check(session.db, text)
    access, query = session.recognize(text) or session.understand(text, statement)
    if isinstance(access.model, JoinedModel):
        raise Unanswerable("a join is no BTL program", "Count the rows of one table.")
    access.require(set(access.model.network.names))  # the links say something of every column
    access.model.begin()
    return "\n".join(_program(clipped(access.model, query.question), query)) + "\n"


def _program(model: Model, query: Query) -> Iterator[str]:
    options = _options(model, query)
    columns = frozenset(column for option in options for column in option)
    classes: dict[int, Codes] = {c: np.arange(model.network.columns[c].size) for c in columns}
    tables = _tables(model, classes, merge=False)
    if sum(len(row) for table in tables.values() for row in table.rows) > MAX_PLAIN_CELLS:
        for column in columns:
            weights = np.array([option[column] for option in options if column in option])
            classes[column] = np.unique(weights, axis=1, return_inverse=True)[1].ravel()
        tables = _tables(model, classes, merge=True)
    table = json.dumps(model.table.name)
    yield f"// The count is the probability of true, times {table}'s {model.network.rows} rows."
    for family, found in sorted(tables.items()):
        for column in found.variables:
            yield from _legend(model, column, classes[column]) if column >= 0 else ()
        yield from _family(model, family, found, first=family == min(tables))
    tests = []
    for number, option in enumerate(options, 1):
        for column, weights in option.items():
            shares = dict(zip(classes[column].tolist(), weights.tolist(), strict=True))
            arms = (f"{state} -> {_chance(share)}" for state, share in sorted(shares.items()))
            name = _name(model, column)
            yield f"let meets{number}_{name} = match {name} with {{ {' | '.join(arms)} }} in"
        tests.append(" && ".join(f"meets{number}_{_name(model, c)}" for c in option) or "true")
    yield " || ".join(tests) or "false"


def _options(model: Model, query: Query) -> list[dict[int, Values]]:
    """The filter's alternatives, each with the share that it keeps of its columns' states."""
    question = query.question
    if query.upper or question.keys or question.aggregates != (Aggregate("count"),):
        raise Unanswerable("only a plain COUNT(*) is a BTL program", "Leave out all but its WHERE.")
    parts = alternatives(model, question.where) if model.network.rows else []
    selections = [model.within_clips(part.allowed) for part in parts]
    cut = any(part.shares is not None for allowed in selections for part in allowed.values())
    if any(part.joint for part in parts) or (cut and len(parts) > 1):
        raise Unanswerable(
            "this filter has no BTL form", "Compare each column with constants, joined by AND."
        )
    sizes = {c: model.network.columns[c].size for allowed in selections for c in allowed}
    return [{c: part.weights(sizes[c]) for c, part in allowed.items()} for allowed in selections]


def _tables(model: Model, classes: dict[int, Codes], merge: bool) -> dict[int, _Table]:
    inference, classes = model.inference, dict(classes)
    families = inference.families(frozenset(classes)) if classes else frozenset()
    homes = {column: min(inference.holders(column) & families) for column in classes}
    tables = {}
    for family in sorted(families, reverse=True):
        relation = inference.relations[family]
        variables = [column for column in sorted(homes) if homes[column] == family]
        variables += [~f for f in sorted(families) if model.network.families[f].parent == family]
        first = family == min(families)
        codes = [np.zeros(relation.cells, np.intp) if first else relation.codes[~family]]
        codes += [classes[variable].take(relation.codes[variable]) for variable in variables]
        indices, sizes = tuple(range(len(codes))), tuple(int(c.max()) + 1 for c in codes)
        cells = project(Sparse(indices, sizes, codes, relation.counts), indices)
        chances = cells.values / np.bincount(cells.codes[0], cells.values).take(cells.codes[0])
        rows: list[list[tuple[float, tuple[int, ...]]]] = [[] for _ in range(sizes[0])]
        for chance, link, *states in zip(
            chances.tolist(), *(c.tolist() for c in cells.codes), strict=True
        ):
            rows[link].append((chance, tuple(states)))
        spelled = list(map(tuple, rows))
        numbers = {row: number for number, row in enumerate(dict.fromkeys(spelled))}
        classes[~family] = (
            np.array([numbers[r] for r in spelled]) if merge else np.arange(len(rows))
        )
        tables[family] = _Table(variables, list(numbers) if merge else spelled)
    return tables


def _family(model: Model, family: int, table: _Table, first: bool) -> Iterator[str]:
    """Draw one of a family's cells, then read each variable's state off it."""
    link, cell = _name(model, ~family), f"cell{family}"
    draws = [f"discrete [{', '.join(repr(chance) for chance, _ in row)}]" for row in table.rows]
    if first:
        yield f"let {cell} = {draws[0]} in"
    else:
        arms = "\n  | ".join(f"{state} -> {draw}" for state, draw in enumerate(draws))
        yield f"let {cell} = match {link} with {{\n    {arms} }} in"
    for position, variable in enumerate(table.variables):
        arms = "\n  | ".join(
            " | ".join(
                f"{number if first else (state, number)} -> {states[position]}"
                for number, (_, states) in enumerate(row)
            )
            for state, row in enumerate(table.rows)
        )
        arms += "" if first else "\n  | _ -> 0"  # for pairs that never occur
        subject = cell if first else f"({link}, {cell})"
        yield f"let {_name(model, variable)} = match {subject} with {{\n    {arms} }} in"


def _legend(model: Model, number: int, classes: Codes) -> Iterator[str]:
    column = model.network.columns[number]
    texts = [*column.values, None]
    for state in range(int(classes.max()) + 1):
        members = np.flatnonzero(classes == state)
        listed = ", ".join(json.dumps(texts[member]) for member in members[:_LISTED_VALUES])
        more = f" and {len(members) - _LISTED_VALUES} more" if len(members) > _LISTED_VALUES else ""
        yield f"// {_name(model, number)} {state}: {listed}{more}"


def _name(model: Model, index: int) -> str:
    """A column's number keeps its name apart from keywords and from names spelled alike."""
    if index < 0:
        return f"link{~index}"
    return f"c{index}_" + re.sub(r"\W", "_", model.network.names[index], flags=re.ASCII)


def _chance(share: float) -> str:
    return "true" if share == 1 else f"flip {share!r}" if share else "false"
