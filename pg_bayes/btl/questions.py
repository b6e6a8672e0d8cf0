"""What is asked of a graph and which names are given: all of a query but the evidence's values."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from math import prod

import numpy as np

from pg_bayes.btl.givens import SEVERAL, Given
from pg_bayes.btl.graph import Graph, Value, Variable
from pg_bayes.btl.spelling import spell, variables
from pg_bayes.engine.factors import Codes, Dense, Factor, Index, Values
from pg_bayes.engine.orders import Poll
from pg_bayes.engine.solver import RowMasks, Solution, Solver
from pg_bayes.engine.til import Contraction, Evidence
from pg_bayes.errors import InvalidInput, TooLarge

# Up to this many combinations of states, an answer lists the impossible values too.
MAX_LISTED = 4096
MAX_VALUES = 2_000_000
NEGLIGIBLE = 1e-9
MAX_SHAPES = 4
SPELLED_BETWEEN_POLLS = 20_000


class Question:
    """Keeps a solver for each shape of evidence: which names have one value, and which several."""

    def __init__(
        self, graph: Graph, asked: Sequence[Value], givens: Sequence[Given], poll: Poll
    ) -> None:
        self.asked = asked
        self.overflow = graph.overflow
        self._givens = givens
        self._poll = poll
        watched = [*asked, graph.overflow] if graph.overflow else asked
        self._sizes = {v.number: len(v.labels) for value in watched for v in variables(value)}
        mentioned = [v.number for given in givens for v in given.variables]
        factors = _needed(graph, [*self._sizes, *mentioned])
        self.contraction = Contraction(factors, tuple(self._sizes))
        # A slice drops its index, so nothing else may need that.
        uses = Counter([*self._sizes, *mentioned]) if givens else {}
        firsts = [given.variables[0].number if given.is_plain else None for given in givens]
        self._sliced = [None if first is None or uses[first] > 1 else first for first in firsts]
        self._solvers: dict[tuple[object, ...], Solver] = {}

    def evidence(self, values: Iterable[object]) -> Evidence:
        """From a value, or several, for each name given."""
        states: dict[Index, int] = {}
        masks: list[Dense] = []
        for given, index, value in zip(self._givens, self._sliced, values, strict=True):
            if index is not None and (type(value) is str or not isinstance(value, SEVERAL)):
                states[index] = given.state(value)
            else:
                masks += given.masks(value)
        return Evidence(states, masks)

    def example(self) -> Evidence:
        """Evidence in the shape of one value for each name."""
        pairs = list(zip(self._givens, self._sliced, strict=True))
        masks = [mask for given, index in pairs if index is None for mask in given.anything()]
        return Evidence({index: 0 for _, index in pairs if index is not None}, masks)

    def solver(self, evidence: Evidence) -> Solver:
        shape = (*evidence.states, *[mask.values.shape for mask in evidence.masks])
        if (solver := self._solvers.get(shape)) is None:
            if len(self._solvers) == MAX_SHAPES:
                self._solvers.popitem()
            solver = self._solvers[shape] = Solver(self.contraction, evidence, self._poll)
        return solver

    def solve(self, values: Iterable[object]) -> Solution:
        evidence = self.evidence(values)
        return self.solver(evidence).solve(evidence)

    def distribution(self, solution: Solution) -> dict[str, float]:
        """From each value's text to its probability."""
        factor, total, _ = solution
        if not total:
            raise InvalidInput(
                "the evidence is impossible: it has probability 0",
                "Check the values given and the program's observations against each other.",
            )
        if labels := self._labels:
            chances = factor.dense().values.tolist()
            return {label: chance / total for label, chance in zip(labels, chances, strict=True)}
        texts, _, values = self.listing(factor)
        found: dict[str | None, float] = {}
        for text, chance in zip(texts, values.tolist(), strict=True):
            found[text] = found.get(text, 0.0) + chance
        lost = found.get(None, 0.0)
        check_overflow(lost / total)
        return {text: chance / (total - lost) for text, chance in found.items() if text is not None}

    def distributions(self, columns: Sequence[Sequence[object]]) -> dict[str, Values]:
        """From each value's text to its probability in each row of evidence."""
        states: dict[Index, Codes] = {}
        masks: list[RowMasks] = []
        for given, index, column in zip(self._givens, self._sliced, columns, strict=True):
            if index is not None and (codes := given.states(column)) is not None:
                states[index] = codes
                continue
            masks += given.row_masks(column)
        rows = len(columns[0])
        solver = self.solver(Evidence(dict.fromkeys(states, 0), [own.example for own in masks]))
        chances = solver.solve_rows(states, masks, rows).reshape(prod(self._sizes.values()), rows)
        cells = np.flatnonzero(chances.any(axis=1) | self._lists_all)
        found: dict[str | None, Values] = {}
        for text, cell in zip(
            self._texts(self._codes(cells), len(cells)), cells.tolist(), strict=True
        ):
            found[text] = found[text] + chances[cell] if text in found else chances[cell]
        lost = found.get(None, np.zeros(1))
        check_overflow(lost.max(initial=0))
        totals = np.where(chances.any(axis=0), 1 - lost, np.nan)
        return {text: values / totals for text, values in found.items() if text is not None}

    def listing(self, factor: Factor) -> tuple[list[str | None], Sequence[Codes], Values]:
        """The texts, states and numbers of the cells to list. A run past the limit has no text."""
        if self._lists_all:
            return *self._everything, factor.dense().values.ravel()
        cells = factor.sparse()
        return self._texts(cells.codes, cells.cells), cells.codes, cells.values

    @cached_property
    def _labels(self) -> tuple[str, ...]:
        """The answer's texts, if they are simply a variable's states."""
        match self.asked:
            case [Variable(_, labels)] if not self.overflow and len(set(labels)) == len(labels):
                return labels
        return ()

    @cached_property
    def _lists_all(self) -> bool:
        return len(self._sizes) == 1 or prod(self._sizes.values()) <= MAX_LISTED

    @cached_property
    def _everything(self) -> tuple[list[str | None], Sequence[Codes]]:
        count = prod(self._sizes.values())
        codes = self._codes(np.arange(count))
        return self._texts(codes, count), codes

    def _codes(self, cells: Codes) -> Sequence[Codes]:
        return np.unravel_index(cells, [*self._sizes.values()]) if self._sizes else ()

    def _texts(self, codes: Sequence[Codes], count: int) -> list[str | None]:
        if count > MAX_VALUES:
            raise TooLarge(
                f"the answer would list {count:,} values, and the limit is {MAX_VALUES:,}",
                "Ask for fewer variables at once.",
            )
        found: list[str | None] = []
        for start in range(0, count, SPELLED_BETWEEN_POLLS):
            self._poll()
            size = min(SPELLED_BETWEEN_POLLS, count - start)
            columns = [column[start : start + size].tolist() for column in codes]
            states = dict(zip(self._sizes, columns, strict=True))
            texts = spell(self.asked, states, size)
            passed = spell([self.overflow], states, size) if self.overflow else [""] * size
            pairs = zip(texts, passed, strict=True)
            found += [None if lost == "true" else text for text, lost in pairs]
        return found


def check_overflow(chance: float) -> None:
    """Refuse an answer if runs past the limit of recursion are more than negligible."""
    if chance > NEGLIGIBLE:
        raise InvalidInput(
            f"the program passes its limit of recursion with probability {chance:.3g}",
            "Raise the limit with --recursion-limit, or make the recursion end sooner.",
        )


def _needed(graph: Graph, numbers: Iterable[int]) -> list[Factor]:
    """The tables of some variables, of what is observed and of their ancestors; the observations.

    Any other table sums to one, and would change nothing.
    """
    stack: list[Index] = [*numbers, *(i for factor in graph.observations for i in factor.indices)]
    found: set[int] = set()
    while stack:
        if (number := stack.pop()) not in found:
            assert isinstance(number, int)
            found.add(number)
            stack += graph.tables[number].indices
    factors = [*(graph.tables[number] for number in sorted(found)), *graph.observations]
    return factors or [Dense((), np.ones(()))]
