"""Factors, plans and generated code, against numpy's own einsum."""

from string import ascii_letters

import numpy as np
import pytest

from pg_bayes.engine.codegen import compile_plan
from pg_bayes.engine.factors import Dense, Sparse
from pg_bayes.engine.fold import fold
from pg_bayes.engine.logarithms import from_logs, log_step, to_logs
from pg_bayes.engine.orders import eliminate, no_poll, search, sweep, validate
from pg_bayes.engine.plan import Plan, contract, plans
from pg_bayes.engine.relation import Allowed, Relation
from pg_bayes.engine.steps import sizes_of
from pg_bayes.engine.til import Contraction, Evidence
from pg_bayes.errors import TooLarge


def random_contraction(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 9, 6)
    factors = []
    for _ in range(random.integers(1, 6)):
        indices = tuple(random.choice(6, random.integers(0, 4), replace=False).tolist())
        shape = tuple(sizes[list(indices)])
        values = np.asarray(
            random.random(shape) * (random.random(shape) < random.choice([0.02, 1]))
        )
        dense = Dense(indices, values)
        factors.append(dense.sparse() if random.random() < 0.6 else dense)
    used = sorted({index for factor in factors for index in factor.indices})
    output = tuple(random.permutation(used)[: random.integers(0, 3)].tolist())
    terms = ",".join("".join(ascii_letters[i] for i in factor.indices) for factor in factors)
    equation = f"{terms}->{''.join(ascii_letters[i] for i in output)}"
    return factors, output, np.einsum(equation, *(factor.dense().values for factor in factors))


@pytest.mark.parametrize("seed", range(150))
def test_every_order_and_its_generated_code_give_einsums_value(seed):
    factors, output, expected = random_contraction(seed)
    np.testing.assert_allclose(contract(factors, output).dense().values, expected)

    sizes, scopes = sizes_of(factors), [factor.indices for factor in factors]
    eliminated = eliminate(factors, output, sizes, no_poll)
    for order in (eliminated, sweep(factors), search(factors, output, sizes)):
        plan = Plan(validate(order, len(factors)), scopes, output, sizes)
        run = compile_plan(Contraction(factors, output), plan, Evidence({}, []), no_poll)
        np.testing.assert_allclose(run().dense().values, expected)
        logs = plan.run([to_logs(factor) for factor in factors], arithmetic=log_step)
        shares, total = from_logs(logs)
        np.testing.assert_allclose(shares.dense().values * np.exp(total), expected)


def test_folding_leaves_only_the_work_that_needs_the_evidence():
    random = np.random.default_rng(0)
    chain = Contraction([Dense((n, n + 1), random.random((3, 3))) for n in range(30)], (30,))
    sliced, masked = Evidence({0: 1, 9: 2}, []), Evidence({}, [Dense((0,), np.array([0.0, 1, 1]))])
    for evidence, left in ((sliced, (27,)), (masked, (9,))):
        operands = chain.operands(evidence)
        (plan,) = plans(operands, chain.output)
        folded, _ = fold(chain, plan, evidence, no_poll)
        assert tuple(factor.cells for factor in folded.factors) == left
        found = contract(folded.operands(evidence), chain.output)
        np.testing.assert_allclose(found.values, plan.run(operands).values)


def test_no_text_can_reach_generated_code():
    name = "'); import os  # "
    factors = [Dense((name,), np.ones(2))]
    (plan,) = plans(factors, (name,))
    with pytest.raises(ValueError, match="format code"):
        compile_plan(Contraction(factors, (name,)), plan, Evidence({}, []), no_poll)


def test_a_chain_may_have_more_indices_than_there_are_letters():
    step = np.array([[0.9, 0.1], [0.3, 0.7]])
    chain = [Dense((number, number + 1), step) for number in range(80)]
    found = contract(chain, (0, 80)).dense().values
    np.testing.assert_allclose(found, np.linalg.matrix_power(step, 80))


def test_a_sparse_step_costs_its_cells_and_not_its_sizes():
    states = np.arange(100_000)
    shift = [states, (states + 1) % len(states)]
    factors = [Sparse((n, n + 1), (100_000, 100_000), shift, np.full(100_000, 2.0)) for n in (0, 1)]
    found = contract(factors, (0, 2))
    assert found.cells == 100_000
    assert ((found.codes[1] - found.codes[0]) % 100_000 == 2).all()
    assert (found.values == 4).all()


def test_a_plan_that_is_too_large_is_refused_before_it_runs():
    factors = [Dense((index,), np.ones(10_000)) for index in range(3)]
    with pytest.raises(TooLarge, match="1,000,000,000,000 cells"):
        contract(factors, (0, 1, 2))


def test_results_that_wait_together_are_held_to_a_limit(monkeypatch):
    monkeypatch.setattr("pg_bayes.engine.plan.MAX_HELD", 2500)
    factors = [Dense((0,), np.ones(1000))] * 6
    scopes, sizes = [(0,)] * 6, {0: 1000}
    assert Plan(sweep(factors), scopes, (), sizes).run(factors).values == 1000
    with pytest.raises(TooLarge, match="hold at least 3,000 cells"):
        Plan([0, 1, 2, 3, 4, 5, 6, 7, 9, 8], scopes, (), sizes).run(factors)


def test_a_dense_factor_is_not_listed_if_its_codes_would_be_too_many(monkeypatch):
    monkeypatch.setattr("pg_bayes.engine.factors.MAX_NUMBERS", 2000)
    with pytest.raises(TooLarge, match="1,024 cells, and the limit is 181"):
        Dense(tuple(range(10)), np.ones((2,) * 10)).sparse()


@pytest.mark.parametrize("seed", range(40))
def test_indexes_and_scans_select_the_same_cells_as_a_plain_filter(seed):
    random = np.random.default_rng(seed)
    sizes = {0: 3, 1: 256, 2: 1000}
    codes = {index: random.integers(0, size, 5000) for index, size in sizes.items()}
    conditions, expected = [], np.ones(5000, bool)
    for index in random.choice(3, random.integers(1, 4), replace=False).tolist():
        mask = random.random(sizes[index]) < random.choice([0.05, 0.7])
        if random.random() < 0.7:
            low, high = sorted(random.integers(0, sizes[index] + 1, 2))
            mask = (np.arange(sizes[index]) >= low) & (np.arange(sizes[index]) < high)
        conditions.append((index, Allowed.of(mask)))
        expected &= mask[codes[index]]
    found = Relation(np.ones(5000), sizes, codes.__getitem__).matching(conditions)
    assert sorted(range(5000) if found is None else found) == np.flatnonzero(expected).tolist()
