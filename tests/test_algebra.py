"""Each rewrite rule keeps the value of any term."""

import numpy as np
import pytest

from pg_bayes.engine import algebra
from pg_bayes.engine.algebra import Join, Select, Sum, Table

SIZES = (2, 3, 2, 4, 3)
# The shape that each rule looks for: "*" joins, "+" sums, "=" selects, and "." is any term.
RULES = {
    algebra.commute: "*..",
    algebra.associate: "*.*..",
    algebra.merge_sums: "++.",
    algebra.push_sum: "+*..",
    algebra.pull_sum: "*.+.",
    algebra.select_after_join: "*=.=.",
    algebra.select_after_sum: "+=.",
}


def random_term(random, shape, tables):
    def some(indices):
        return frozenset(index for index in sorted(indices) if random.random() < 0.5)

    if (kind := next(shape, ".")) == ".":
        kind, shape = random.choice([*"*+=ttt"]), iter("")
    if kind == "t" or len(tables) > 8:
        schema = some(range(len(SIZES)))
        tables.append(random.random([size if i in schema else 1 for i, size in enumerate(SIZES)]))
        return Table(len(tables) - 1, schema)
    term = random_term(random, shape, tables)
    if kind == "*":
        return Join(term, random_term(random, shape, tables))
    return (Sum if kind == "+" else Select)(term, some(term.schema))


def value(term, tables, evidence):
    """With an axis for every index, of length one if the term does not have it."""
    if isinstance(term, Table):
        return tables[term.number]
    if isinstance(term, Join):
        return value(term.left, tables, evidence) * value(term.right, tables, evidence)
    values = value(term.term, tables, evidence)
    for index in term.indices:
        assert values.shape[index] == SIZES[index]
        if isinstance(term, Sum):
            values = values.sum(index, keepdims=True)
        else:
            values = values.take([evidence[index]], index)
    return values


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_a_rule_keeps_the_value(rule):
    random, rewritten = np.random.default_rng(0), 0
    for shape in [RULES[rule]] * 300 + ["."] * 100:
        tables, evidence = [], random.integers(SIZES)
        term = random_term(random, iter(shape), tables)
        after = rule(term)
        rewritten += after is not term
        assert after.schema == term.schema
        expected = value(term, tables, evidence)
        np.testing.assert_allclose(value(after, tables, evidence), expected, strict=True)
    assert rewritten > 50
