"""From a query's tables and conditions to the model of their join."""

from collections.abc import Mapping, Sequence
from functools import partial

from pg_bayes.errors import Unanswerable
from pg_bayes.query.access import Access, Catalog
from pg_bayes.query.joins.joined import JoinedModel
from pg_bayes.query.joins.tree import Attachment, Column, Equality, grow
from pg_bayes.query.language.question import Query
from pg_bayes.query.language.sources import Member
from pg_bayes.query.language.syntax import Expr, both, column, columns
from pg_bayes.query.states.filters import conjuncts


def assemble(
    catalog: Catalog, members: Sequence[Member], names: Mapping[str, Column], query: Query
) -> tuple[Access, Query]:
    """The join's model, and the query without the equalities that its links stand for."""
    accesses = [catalog.tables[member.oid] for member in members]
    mentioned = query.question.columns().union(*(columns(m.on) for m in members if m.on))
    for number, access in enumerate(accesses):
        access.require({names[name][1] for name in mentioned if names[name][0] == number})
    models = [access.model for access in accesses]
    outer = {number: member for number, member in enumerate(members) if member.kind != "inner"}
    equalities, rest = _split(query.question.where, names)
    semis = [pair for m in members if m.kind == "semi" for pair in _split(m.on, names)[0]]
    # An equality that must hold rejects the NULLs of a left join, which is then an inner one.
    while strict := {
        number
        for pair in equalities + semis
        for number, _ in pair
        if number in outer and outer[number].kind == "left"
    }:
        more, others = _split(outer.pop(strict.pop()).on, names)
        equalities, rest = equalities + more, rest + others
    attachments = [_attachment(number, member, names) for number, member in outer.items()]
    for attachment in attachments:
        for own, other in attachment.equalities if attachment.strict else ():
            nullable = other[0] in outer or any(
                models[m].domains[n].column.has_null for m, n in (own, other)
            )
            if nullable:
                raise Unanswerable("models do not cover NOT IN on columns with NULLs")
    inner = sorted(set(range(len(members))) - outer.keys(), key=lambda n: -models[n].network.rows)
    root, left_over = grow(
        inner, equalities, attachments, lambda c: models[c[0]].domains[c[1]].distinct
    )
    spelled = {place: column(name) for name, place in names.items()}
    rest += [
        Expr("operator", "=", (spelled[first], spelled[second])) for first, second in left_over
    ]
    links = [link for oid in {member.oid for member in members} for link in catalog.links[oid]]
    identity = ("join", root, *models, *sorted(names.items()), *(link.rows for link in links))
    model = models[root.member].remember(
        identity, [], partial(JoinedModel, models, names, root, links)
    )
    joined = Access(model, frozenset(), frozenset(), [], [own.tables[0] for own in accesses])
    return joined, query._replace(question=query.question._replace(where=both(*rest)))


def _split(
    condition: Expr | None, names: Mapping[str, Column]
) -> tuple[list[Equality], list[Expr]]:
    """The equalities of two tables' columns that a condition requires, and its other parts."""
    equalities, rest = [], []
    for part in conjuncts(condition) if condition else ():
        if pair := _equality(part, names):
            equalities.append(pair)
            continue
        if part.kind == "or":  # each alternative may repeat the join's condition
            options = [conjuncts(option) for option in part.args]
            common = [c for c in options[0] if _equality(c, names) and all(c in o for o in options)]
            equalities += filter(None, (_equality(shared, names) for shared in common))
            remaining = [both(*(c for c in option if c not in common)) for option in options]
            if None in remaining:
                continue
            part = Expr("or", "", tuple(filter(None, remaining)))
        rest.append(part)
    return equalities, rest


def _equality(part: Expr, names: Mapping[str, Column]) -> Equality | None:
    if part[:2] != ("operator", "=") or any(arg.kind != "column" for arg in part.args):
        return None
    first, second = (names[arg.name] for arg in part.args)
    return (first, second) if first[0] != second[0] else None


def _attachment(number: int, member: Member, names: Mapping[str, Column]) -> Attachment:
    equalities, rest = _split(member.on, names)
    pairs = [(a, b) if a[0] == number else (b, a) for a, b in equalities]
    others = {names[name][0] for part in rest for name in columns(part)} - {number}
    if others or any(own[0] != number for own, _ in pairs):
        raise Unanswerable(
            "an outer join or a subquery may only match keys and filter its own table"
        )
    return Attachment(number, member.kind, pairs, both(*rest), member.strict)
