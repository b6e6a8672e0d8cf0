"""TIL, the tensor intermediate language: one normalized contraction of selected tensors.

Indices are labels and not letters, so a contraction may have any number of them.
"""

from collections.abc import Sequence
from math import prod
from string import ascii_letters
from typing import NamedTuple

from pg_bayes.engine.factors import Dense, Factor, Index, Sparse, select
from pg_bayes.engine.steps import SMALL_CELLS


class Evidence(NamedTuple):
    """What changes between runs: one state for some indices, and factors of zeros and ones."""

    states: dict[Index, int]
    masks: list[Dense]


class Contraction(NamedTuple):
    """The product of some factors and the evidence, summed over every index not in `output`."""

    factors: list[Factor]
    output: tuple[Index, ...]

    def operands(self, evidence: Evidence) -> list[Factor]:
        """What a plan multiplies: the factors, sliced, and then the masks."""
        if not evidence.states:
            return [*self.factors, *evidence.masks]
        return [*(select(factor, evidence.states) for factor in self.factors), *evidence.masks]


def show(contraction: Contraction, evidence: Evidence) -> str:
    """A program's text, with one `let` for each tensor."""
    lines, scopes = [], []
    for number, factor in enumerate([*contraction.factors, *evidence.masks]):
        text = _tensor(factor)
        for axis, index in enumerate(factor.indices):
            if index in evidence.states:
                text = f"select({text}, [{evidence.states[index]}], {axis})"
        lines.append(f"let t{number} = {text} in")
        scopes.append(factor.indices)
    tensors = ", ".join(f"t{number}" for number in range(len(scopes)))
    lines.append(f"let prob = contract('{equation(scopes, contraction.output)}', [{tensors}]) in")
    return "\n".join([*lines, "normalize(prob)"])


def equation(inputs: Sequence[tuple[Index, ...]], output: tuple[Index, ...]) -> str:
    """In einsum's notation, or with numbered indices if there are more than letters."""
    indices = dict.fromkeys(index for own in inputs for index in own)
    few = len(indices) <= len(ascii_letters)
    labels = {index: ascii_letters[n] if few else f"i{n}" for n, index in enumerate(indices)}
    *left, right = (("" if few else " ").join(labels[i] for i in own) for own in (*inputs, output))
    return f"{','.join(left)}->{right}"


def compact(factor: Factor) -> Factor:
    """The factor, dense if it is small."""
    return factor.dense() if prod(factor.sizes) <= SMALL_CELLS else factor


def _tensor(factor: Factor) -> str:
    factor = compact(factor)
    if isinstance(factor, Sparse):
        codes = [column.tolist() for column in factor.codes]
        return f"sparse({factor.values.tolist()}, {codes}, {[*factor.sizes]})"
    return f"tensor({factor.values.ravel().tolist()}, {[*factor.sizes]})"
