"""Factors, plans and generated code, against numpy's own einsum."""

from string import ascii_letters

import numpy as np
import pytest

from pg_bayes.engine import til
from pg_bayes.engine.codegen import compile_term
from pg_bayes.engine.factors import Dense, Sparse
from pg_bayes.engine.plan import Operand, contract, plan
from pg_bayes.engine.relation import Allowed, Relation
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
def test_a_plan_and_its_generated_code_give_einsums_value(seed):
    factors, output, expected = random_contraction(seed)
    np.testing.assert_allclose(contract(factors, output).dense().values, expected)

    first, *others = factors
    argument = til.Argument("x", dict(zip(first.indices, first.sizes, strict=True)))
    program = compile_term(til.Contract((argument, *map(til.Tensor, others)), output))
    np.testing.assert_allclose(program.run(first.dense().values), expected)


def wet_grass():
    cloudy = Dense(("cloudy",), np.array([0.5, 0.5]))
    rain = Dense(("cloudy", "rain"), np.array([[0.8, 0.2], [0.2, 0.8]]))
    sprinkler = Dense(("cloudy", "sprinkler"), np.array([[0.5, 0.5], [0.9, 0.1]]))
    wet = np.array([[[1, 0], [0.1, 0.9]], [[0.1, 0.9], [0.01, 0.99]]])
    return cloudy, rain, sprinkler, Dense(("sprinkler", "rain", "wet"), wet)


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_selecting_and_normalizing_give_a_conditional(form):
    *others, wet = (til.Tensor(getattr(factor, form)()) for factor in wet_grass())
    term = til.Normalize(til.Contract((*others, til.Select(wet, "wet", (0,))), ("rain",)))
    assert compile_term(term).run()[1] == pytest.approx(0.11873, abs=1e-5)
    assert til.show(term).splitlines()[-4:] == [
        "let t4 = select(t3, [0], 2) in",
        "let t5 = contract('a,ab,ac,cbd->b', [t0, t1, t2, t4]) in",
        "let t6 = normalize(t5) in",
        "t6",
    ]


def test_generated_code_has_no_names_of_the_users_and_no_constant_work():
    name = "'); import os  # "
    constant = til.Contract(tuple(map(til.Tensor, wet_grass())), ("wet",))
    program = compile_term(til.Contract((constant, til.Argument(name, {"wet": 2})), ()))
    assert program.run(np.array([0.0, 1.0])) == pytest.approx(0.6471)
    assert program.arguments == [name]
    assert "import" not in program.source
    assert program.source.count("einsum") == 1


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
    operands = [Operand((index,), 10_000, False) for index in range(3)]
    with pytest.raises(TooLarge, match="1,000,000,000,000 cells"):
        plan(operands, (0, 1, 2), dict.fromkeys(range(3), 10_000))


def test_mismatched_sizes_are_named():
    terms = til.Argument("x", {"i": 2}), til.Argument("y", {"i": 3})
    with pytest.raises(ValueError, match="size 3 in operand 1, not 2"):
        compile_term(til.Contract(terms, ()))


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
