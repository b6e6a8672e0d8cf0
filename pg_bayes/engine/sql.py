"""A plan as SQL: a table for each factor, and a join with GROUP BY for each step."""

from hashlib import sha256
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Index, Sparse, without_zeros
from pg_bayes.engine.plan import Plan
from pg_bayes.engine.til import Contraction, Evidence

# PostgreSQL makes an error of underflow, so no product or exponential may fall below e to this.
MIN_LOG = -600


class Query(NamedTuple):
    """After the statements, the last of the `expressions` for WITH is named `result`.

    It has the column `column(index)` for each index of the output, and a probability `p`.
    """

    statements: list[str]
    expressions: list[str]


def column(index: Index) -> str:
    return f"v{index:d}"


def write_query(contraction: Contraction, plan: Plan, evidence: Evidence) -> Query:
    """The plan, on logarithms if any product of cells could underflow."""
    factors = [without_zeros(own.sparse()) for own in (*contraction.factors, *evidence.masks)]
    in_logs = sum(np.log(factor.values.min(initial=1)) for factor in factors) < MIN_LOG
    tables: dict[str, str] = {}
    sources, scopes = [], []
    for factor in factors:
        name, definition = _table(factor)
        tables[name] = definition
        sources.append(_selection(name, factor.indices, evidence, in_logs))
        scopes.append([index for index in factor.indices if index not in evidence.states])
    expressions = []
    for number, (inputs, indices, _) in enumerate(plan.steps, 1):
        source, product = f"{sources[inputs[0]]} a", "a.p"
        if len(inputs) == 2:
            shared = [column(index) for index in scopes[inputs[0]] if index in scopes[inputs[1]]]
            other = f"{sources[inputs[1]]} b"
            source += (
                f" JOIN {other} USING ({', '.join(shared)})" if shared else f" CROSS JOIN {other}"
            )
            product = "a.p + b.p" if in_logs else "a.p * b.p"
        total = _sum([*map(column, indices)], product, source, in_logs)
        expressions.append(f"step_{number} AS MATERIALIZED (\n  {total})")
        sources.append(f"step_{number}")
        scopes.append([*indices])
    kept = "".join(f"{column(index)}, " for index in contraction.output)
    weights = sources[-1]
    if in_logs:
        weights = f"(SELECT {kept}{_exp('p - max(p) OVER ()')} AS p FROM {weights}) a"
    expressions.append(f"result AS (\n  SELECT {kept}p / sum(p) OVER () AS p FROM {weights})")
    return Query([*tables.values(), f"ANALYZE {', '.join(tables)};"], expressions)


def _table(factor: Sparse) -> tuple[str, str]:
    """Named for its contents, so that equal factors share it, even between queries."""
    columns = [(own, "int") for own in factor.codes] + [(factor.values, "float8")]
    arrays = [f"'{{{','.join(map(repr, own.tolist()))}}}'::{kind}[]" for own, kind in columns]
    names = ", ".join([*(f"i{axis}" for axis in range(len(factor.codes))), "p"])
    contents = f"({names}) AS SELECT * FROM unnest(\n  {', '.join(arrays)})"
    name = f"factor_{sha256(contents.encode()).hexdigest()[:16]}"
    return name, f"CREATE TEMPORARY TABLE IF NOT EXISTS {name} {contents};"


def _selection(table: str, indices: tuple[Index, ...], evidence: Evidence, in_logs: bool) -> str:
    kept, tests = [], []
    for axis, index in enumerate(indices):
        if index in evidence.states:
            tests.append(f"i{axis} = {evidence.states[index]:d}")
        else:
            kept.append(f"i{axis} AS {column(index)}, ")
    where = f" WHERE {' AND '.join(tests)}" if tests else ""
    return f"(SELECT {''.join(kept)}{'ln(p) AS p' if in_logs else 'p'} FROM {table}{where})"


def _sum(columns: list[str], product: str, source: str, in_logs: bool) -> str:
    kept, keys = "".join(f"{name}, " for name in columns), ", ".join(columns)
    groups = f"GROUP BY {keys}" if columns else "HAVING count(*) > 0"
    if not in_logs:
        return f"SELECT {kept}sum({product}) AS p\n  FROM {source}\n  {groups}"
    window = f"PARTITION BY {keys}" if columns else ""
    return (
        f"SELECT {kept}max(top) + ln(sum({_exp('p - top')})) AS p FROM (\n"
        f"    SELECT {kept}{product} AS p, max({product}) OVER ({window}) AS top\n"
        f"    FROM {source}) cells\n  {groups}"
    )


def _exp(power: str) -> str:
    return f"exp(greatest({power}, {MIN_LOG}))"
