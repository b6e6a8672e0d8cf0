"""TIL, the tensor intermediate language: tensors, selection, contraction and normalization.

Indices are labels and not letters, so a contraction may have any number of them. A term that is
used twice is the same object, and is computed once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from string import ascii_letters

from pg_bayes.engine.factors import Factor, Index


@dataclass(frozen=True, eq=False)
class Tensor:
    """A constant."""

    factor: Factor


@dataclass(frozen=True, eq=False)
class Argument:
    """A dense tensor that is given each time that the program runs."""

    name: str
    sizes: Mapping[Index, int]


@dataclass(frozen=True, eq=False)
class Select:
    """Only some distinct states of one index, renumbered from 0."""

    term: "Term"
    index: Index
    states: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Contract:
    """The product of some terms, summed over every index that is not in `output`."""

    terms: tuple["Term", ...]
    output: tuple[Index, ...]


@dataclass(frozen=True, eq=False)
class Normalize:
    """A term, divided by the sum of its cells."""

    term: "Term"


Term = Tensor | Argument | Select | Contract | Normalize


def operands(term: Term) -> tuple[Term, ...]:
    """The terms that a term is made from."""
    if isinstance(term, Contract):
        return term.terms
    return (term.term,) if isinstance(term, Select | Normalize) else ()


def in_order(result: Term) -> Iterator[Term]:
    """Each term once, after its operands. This does not recurse, so depth is no limit."""
    seen = {result}
    stack = [(result, iter(operands(result)))]
    while stack:
        term, remaining = stack[-1]
        operand = next((other for other in remaining if other not in seen), None)
        if operand is None:
            stack.pop()
            yield term
        else:
            seen.add(operand)
            stack.append((operand, iter(operands(operand))))


def shapes(result: Term) -> dict[Term, dict[Index, int]]:
    """The size of each index of each term, in the order of its axes."""
    found: dict[Term, dict[Index, int]] = {}
    for term in in_order(result):
        match term:
            case Tensor(factor):
                found[term] = dict(zip(factor.indices, factor.sizes, strict=True))
            case Argument(_, sizes):
                found[term] = dict(sizes)
            case Select(operand, index, states):
                size = found[operand].get(index, 0)
                if len({state for state in states if 0 <= state < size}) != len(states):
                    raise ValueError(f"index {index!r} has {size} states, and cannot give {states}")
                found[term] = found[operand] | {index: len(states)}
            case Contract(terms, output):
                sizes = merged([found[operand] for operand in terms])
                if len(set(output) & sizes.keys()) != len(output):
                    raise ValueError(f"the operands have indices {[*sizes]}, and not {output}")
                found[term] = {index: sizes[index] for index in output}
            case Normalize(operand):
                found[term] = found[operand]
    return found


def merged(operand_sizes: list[dict[Index, int]]) -> dict[Index, int]:
    """The sizes of all the indices in a contraction."""
    sizes: dict[Index, int] = {}
    for number, own in enumerate(operand_sizes):
        for index, size in own.items():
            if sizes.setdefault(index, size) != size:
                raise ValueError(
                    f"index {index!r} has size {size} in operand {number}, not {sizes[index]}"
                )
    return sizes


def show(result: Term) -> str:
    """A program's text, with one `let` for each term."""
    known = shapes(result)
    names = {term: f"t{number}" for number, term in enumerate(known)}
    lines = []
    for term, sizes in known.items():
        match term:
            case Tensor(factor):
                text = f"tensor({factor.dense().values.ravel().tolist()}, {[*sizes.values()]})"
            case Argument(name):
                text = f"argument({name!r}, {[*sizes.values()]})"
            case Select(operand, index, states):
                text = f"select({names[operand]}, {[*states]}, {[*sizes].index(index)})"
            case Contract(terms, output):
                equation = _equation([tuple(known[operand]) for operand in terms], output)
                text = f"contract('{equation}', [{', '.join(names[t] for t in terms)}])"
            case Normalize(operand):
                text = f"normalize({names[operand]})"
        lines.append(f"let {names[term]} = {text} in")
    return "\n".join([*lines, names[result]])


def _equation(inputs: list[tuple[Index, ...]], output: tuple[Index, ...]) -> str:
    indices = dict.fromkeys(index for own in inputs for index in own)
    few = len(indices) <= len(ascii_letters)
    labels = {index: ascii_letters[n] if few else f"i{n}" for n, index in enumerate(indices)}
    *left, right = (("" if few else " ").join(labels[i] for i in own) for own in (*inputs, output))
    return f"{','.join(left)}->{right}"
