"""A compiled program or network, ready to answer."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from math import exp
from typing import Any

import numpy as np

from pg_bayes.btl.givens import Given, suggestion
from pg_bayes.btl.graph import Graph, Value
from pg_bayes.btl.questions import Question
from pg_bayes.engine.factors import Factor, Values
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.orders import Poll, no_poll
from pg_bayes.errors import InvalidInput

MAX_PLANS = 128

# The names asked, or None for the program's result; and the names given.
_Key = tuple[tuple[str, ...] | None, tuple[str, ...]]


class Program:
    """Answers queries on a graph, and keeps the plans of the latest ones.

    `orders` are results of `order`, which spare planning; one that is not valid is a ValueError.
    `poll` is called now and then during long work, and may raise to end it.
    """

    def __init__(
        self, graph: Graph, orders: Iterable[object] = (), poll: Poll | None = None
    ) -> None:
        self.graph = graph
        self._poll = poll or no_poll
        self._scaled = graph
        if graph.observations:
            self._scaled = replace(graph, observations=[*map(_at_most_one, graph.observations)])
        self._questions: Memo[_Key, Question] = Memo(self._question, MAX_PLANS)
        for order in orders:
            self._follow(order)

    def infer(
        self, query: Sequence[str] | None = None, given: Mapping[str, object] | None = None
    ) -> dict[str, float]:
        """The distribution of some names together, or of the program's result.

        `given` maps a name to its value, to a list of the values that it may have, or to None if
        it is not observed.
        """
        given = self._observed(given)
        question = self._questions[_key(query, given)]
        return question.distribution(question.solve(given.values()))

    def infer_batch(
        self, query: Sequence[str] | None, given: Mapping[str, Sequence[object]]
    ) -> dict[str, Values]:
        """The same for many rows of evidence: each name has a column, and each value an array.

        None is not observed. Where a row's evidence is impossible, its probabilities are all NaN.
        """
        columns = [c.tolist() if isinstance(c, np.ndarray) else c for _, c in given.items()]
        lengths = {
            len(c) if isinstance(c, Sized) and not isinstance(c, str) else 0 for c in columns
        }
        if len(lengths) != 1 or 0 in lengths:
            raise InvalidInput(
                "a batch needs columns of one length, with at least one row",
                "Give each name a list with a value, or None, for each row.",
            )
        return self._questions[_key(query, given)].distributions(columns)

    def probability(self, given: Mapping[str, object]) -> float:
        """The probability of some evidence, under the program's own observations."""
        given = self._observed(given)
        question = self._questions[(), tuple(given)]
        solution = question.solve(given.values())
        if not self.graph.observations and not self.graph.overflow:
            return solution.total * exp(solution.shift)
        prior = self._questions[(), ()]
        whole = prior.solve(())
        prior.distribution(whole)  # raises if the observations are impossible, or runs are lost
        return exp(solution.log_total - whole.log_total)

    def emit(
        self,
        stage: str,
        query: Sequence[str] | None = None,
        given: Mapping[str, object] | None = None,
    ) -> str:
        """A query as "til", as "python" that needs only numpy, or as "sql" for PostgreSQL."""
        from pg_bayes.btl.emit import emit  # answering never needs it

        given = self._observed(given)
        question = self._questions[_key(query, given)]
        return emit(stage, question, question.evidence(given.values()))

    def order(
        self, query: Sequence[str] | None = None, given_names: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The plan of a query with one value for each name given, as data that JSON can hold."""
        key = _key(query, given_names)
        question = self._questions[key]
        pairs = question.solver(question.example()).plan.order
        return {"query": key[0] and [*key[0]], "given": [*given_names], "pairs": [*pairs]}

    def _observed(self, given: Mapping[str, object] | None) -> Mapping[str, object]:
        """Without the names that map to None. Those must exist too, or a typo could go unseen."""
        observed = {}
        for name, value in given.items() if given is not None else ():
            if value is None:
                self._value(name)
            else:
                observed[name] = value
        return observed

    def _follow(self, order: object) -> None:
        match order:
            case {"query": None | [*_] as query, "given": [*names], "pairs": pairs} if all(
                isinstance(name, str) for name in (*(query or ()), *names)
            ):
                try:
                    question = self._questions[_key(query, names)]
                except InvalidInput as error:
                    raise ValueError(f"an order does not fit the program: {error}") from error
                question.solver(question.example()).follow(pairs)
            case _:
                raise ValueError("an order must have a query, the names given, and pairs")

    def _question(self, key: _Key) -> Question:
        query, names = key
        if query is not None:
            asked = [*map(self._value, query)]
        elif self.graph.result is not None:
            asked = [self.graph.result]
        else:
            hint = suggestion("", self.graph.names, "names")
            raise InvalidInput("a network has no result of its own, so a query must name one", hint)
        first = len(self.graph.tables)
        givens = [Given(name, self._value(name), first + n) for n, name in enumerate(names)]
        return Question(self._scaled, asked, givens, self._poll)

    def _value(self, name: str) -> Value:
        if name not in self.graph.names:
            hint = suggestion(str(name), self.graph.names, "names")
            raise InvalidInput(f'nothing is named "{name}"', hint)
        return self.graph.names[name]


def _key(query: Sequence[str] | None, names: Iterable[str]) -> _Key:
    if not query:
        return None, tuple(names)
    return (query,) if isinstance(query, str) else tuple(query), tuple(names)


def _at_most_one(likelihood: Factor) -> Factor:
    """Scaled down if need be, which changes no answer and keeps any product from overflowing."""
    largest = likelihood.values.max(initial=0)
    return replace(likelihood, values=likelihood.values / largest) if largest > 1 else likelihood
