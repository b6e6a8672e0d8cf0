"""Queries aimed at what was planted, with some broad ones among them."""

from dataclasses import dataclass
from random import Random

from benchmarks.hostile.case import Measure, Subject, Target

_AIMS = {"on": 20, "overlapping": 17, "beside": 9, "grouped": 19, "either": 5, "broad": 30}
_FORMS = {
    "plain": 64,
    "filter": 6,
    "case": 5,
    "ratio": 6,
    "having": 4,
    "top": 4,
    "stddev": 3,
    "percentile": 3,
    "extreme": 2,
    "distinct": 3,
}


@dataclass(frozen=True)
class Query:
    sql: str
    keys: tuple[str, ...]
    values: tuple[str, ...]
    aim: str


def draw_queries(rng: Random, subjects: list[Subject], count: int) -> list[Query]:
    """No two are the same, as one answer would then be counted twice."""
    drawn: dict[str, Query] = {}
    while len(drawn) < count:
        query = _draw(rng, rng.choice(subjects))
        drawn.setdefault(query.sql, query)
    return list(drawn.values())


def _draw(rng: Random, subject: Subject) -> Query:
    aim, form = _weighted(rng, _AIMS), _weighted(rng, _FORMS)
    target = Target([]) if aim == "broad" else rng.choice(subject.targets)
    conditions, keys = _aimed(rng, subject, target, aim)
    if not keys and (form in ("having", "top") or rng.random() < (0.15 if target.terms else 0.5)):
        keys = [rng.choice(subject.keys)]
    measure = target.measure or rng.choice(subject.measures)
    flag = target.flag or rng.choice(subject.flags)
    if form in ("filter", "case") and conditions and not target.flag and rng.random() < 0.5:
        flag = conditions.pop()
    values = _aggregates(rng, subject, target, form, measure, flag)
    if target.flag and form not in ("filter", "case", "ratio"):
        (conditions if rng.random() < 0.7 else keys).append(f"({target.flag})")
    if subject.required:
        conditions.append(subject.required)

    named_keys = {f"k{n}": key for n, key in enumerate(dict.fromkeys(keys), 1)}
    named_values = {f"v{n}": value for n, value in enumerate(values, 1)}
    listed = ", ".join(f"{sql} AS {name}" for name, sql in (named_keys | named_values).items())
    sql = f"SELECT {listed} FROM {subject.source}"
    if conditions:
        sql += f" WHERE {' AND '.join(conditions)}"
    if keys:
        sql += f" GROUP BY {', '.join(str(n + 1) for n in range(len(named_keys)))}"
    if form == "having":
        many = f"count(*) > {round(subject.rows * 10 ** rng.uniform(-3.5, -1.3))}"
        high = f"avg({measure.sql}) > {measure.typical * rng.uniform(0.7, 1.4):.3g}"
        sql += f" HAVING {rng.choice([many, high])}"
    if form == "top":
        # The keys settle any tie.
        sql += f" ORDER BY v1 DESC NULLS LAST, {', '.join(named_keys)} LIMIT {rng.randint(1, 5)}"
    return Query(sql, tuple(named_keys), tuple(named_values), aim)


def _weighted(rng: Random, weights: dict[str, int]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def _aimed(rng: Random, subject: Subject, target: Target, aim: str) -> tuple[list[str], list[str]]:
    """A query's conditions and keys."""

    def broad(count: int) -> list[str]:
        facets = rng.sample(subject.facets, count)
        return [facet.some(rng, rng.uniform(0.2, 0.7)).on for facet in facets]

    if aim == "broad":
        return broad(rng.choice([0, 1, 1, 2, 2])), []
    terms = rng.sample(target.terms, len(target.terms))
    first, others = terms[0], [term.on for term in terms[1:]]
    if aim == "on":
        return [first.on, *others, *broad(rng.random() < 0.2)], []
    if aim == "overlapping":
        return others if others and rng.random() < 0.4 else [first.overlapping, *others], []
    if aim == "beside":
        return [first.beside, *others], []
    if aim == "either":
        other = rng.choice(subject.facets).some(rng, rng.uniform(0.01, 0.1)).on
        return [f"(({' AND '.join([first.on, *others])}) OR ({other}))"], []
    if others and rng.random() < 0.25:
        return others[1:], [first.key, terms[1].key]
    return others, [first.key]


def _aggregates(
    rng: Random, subject: Subject, target: Target, form: str, measure: Measure, flag: str
) -> list[str]:
    x = measure.sql
    plain = ["count(*)", f"sum({x})", f"avg({x})"]
    choices = {
        "filter": [f"{aggregate} FILTER (WHERE {flag})" for aggregate in plain],
        "case": [
            f"sum(CASE WHEN {flag} THEN {x} ELSE 0 END)",
            f"avg(CASE WHEN {flag} THEN 1.0 ELSE 0 END)",
        ],
        "ratio": [
            f"100.0 * count(*) FILTER (WHERE {flag}) / nullif(count(*), 0)",
            f"1.0 * sum({x}) FILTER (WHERE {flag}) / nullif(sum({x}), 0)",
            f"1.0 * sum({x}) / nullif(count({rng.choice(subject.counted)}), 0)",
        ],
        "stddev": [f"stddev({x})"],
        "percentile": [
            f"percentile_cont({share}) WITHIN GROUP (ORDER BY {x})" for share in (0.5, 0.9, 0.99)
        ],
        "extreme": [f"min({x})", f"max({x})"],
        "distinct": [f"count(DISTINCT {column})" for column in subject.counted],
    }
    if form in choices:
        return [rng.choice(choices[form])]
    if rng.random() < 0.2:
        return rng.sample(plain, rng.randint(2, 3))
    # Prefer what shows the planted effect.
    return rng.choices(plain, (1, 4, 4) if target.measure else (3, 2, 1))
