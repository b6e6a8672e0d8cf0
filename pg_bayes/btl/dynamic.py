"""Filtering and smoothing of a dynamic network, by forward and backward passes.

After Evers, Fokkinga and Apers, "Inference Optimization using Relational Algebra", section 4.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pg_bayes.btl.graph import DynamicGraph, Value
from pg_bayes.btl.messages import Backward, Message, Scope, sum_onto
from pg_bayes.btl.program import Program
from pg_bayes.btl.readings import (
    Allowed,
    Reader,
    Reading,
    expand_patterns,
    named,
    numbers,
    parse_reading,
)
from pg_bayes.btl.slices import Slice
from pg_bayes.btl.spelling import spell
from pg_bayes.engine.factors import Values
from pg_bayes.engine.memo import Memo
from pg_bayes.engine.orders import Poll, no_poll
from pg_bayes.errors import InvalidInput

MAX_PLANS = 8

Readings = Iterable[Mapping[str, object]]
Distribution = dict[str, float]
_Patterns = tuple[tuple[str, Allowed], ...]


class _Plan(NamedTuple):
    asked: Value
    slice: Slice
    reader: Reader
    state: Scope


class _Step(NamedTuple):
    joint: Message  # on the new state and what is asked
    state: Message  # as the next step takes it
    to_joint: Backward
    trail: list[Backward]  # from the previous state to the joint


class DynamicProgram:
    """Follows a state through any number of steps, and keeps the plans of the latest calls.

    `poll` is called often during long work, and may raise to end it.
    """

    def __init__(self, graph: DynamicGraph, poll: Poll | None = None) -> None:
        self.graph = graph
        self._poll = poll or no_poll
        self._usual: Memo[_Patterns, Reading] = Memo(
            lambda patterns: expand_patterns(dict(patterns), graph.step.names), MAX_PLANS
        )
        self._plans = Memo(self._plan, MAX_PLANS)

    def infer(
        self, query: Sequence[str] | None = None, given: Mapping[str, object] | None = None
    ) -> Distribution:
        """The distribution of the state before the first step, as `Program.infer` gives it."""
        for name in (*([query] if isinstance(query, str) else query or ()), *(given or ())):
            if name in self.graph.step.names and name not in self.graph.initial.names:
                raise InvalidInput(
                    f'"{name}" is a name of step, so it has no value before the first step',
                    "Give readings to filter() or smooth(), or in SQL bn_filter() or bn_smooth().",
                )
        return self._initial_program.infer(query, given)

    def filter(
        self,
        readings: Readings,
        query: str | None = None,
        *,
        otherwise: Mapping[str, object] | None = None,
    ) -> list[Distribution]:
        """The state after each step, given the readings up to that step.

        Each step maps names of `step` to a value, to a list of the values that it may have, or to
        None if it is not read. `query` asks for another of those names instead of the state.
        `otherwise` maps a name, or a pattern such as `scan_*`, to its value in each step that does
        not list it. Only the values that are possible are listed.
        """
        plan, parsed = self._prepare(readings, query, otherwise)
        return [
            _distribution(plan.asked, step.joint, step.joint.probabilities())
            for step in self._forward(plan, parsed)
        ]

    def smooth(
        self,
        readings: Readings,
        query: str | None = None,
        *,
        otherwise: Mapping[str, object] | None = None,
    ) -> list[Distribution]:
        """The state after each step, given all the readings. The arguments are as for `filter`."""
        plan, parsed = self._prepare(readings, query, otherwise)
        states = [self._initial_state, *(step.state for step in self._forward(plan, parsed))]
        posterior = states.pop().probabilities()
        answers = []
        while states:
            # Running a step again holds far less memory than keeping every step's trail.
            step = self._advance(plan, states.pop(), parsed.pop())
            posterior = step.to_joint(posterior / posterior.sum())
            answers.append(_distribution(plan.asked, step.joint, posterior))
            for backward in reversed(step.trail):
                posterior = backward(posterior)
        return answers[::-1]

    def _prepare(
        self, readings: Readings, query: str | None, otherwise: Mapping[str, object] | None
    ) -> tuple[_Plan, list[Reading]]:
        if not isinstance(query, str | None):
            raise InvalidInput("query must be one name of step", "Bind a pair to ask for two.")
        patterns = tuple(parse_reading({} if otherwise is None else otherwise, "otherwise").items())
        usual = self._usual[patterns]
        parsed = []
        others: set[str] = set()
        for number, given in enumerate(readings, 1):
            self._poll()
            with _in_step(number):
                parsed.append(reading := parse_reading(given, "readings"))
                for name in reading:
                    named(self.graph.step, name)
            others.update(name for name in reading if name not in usual)
        return self._plans[query, patterns, frozenset(others)], parsed

    def _plan(self, key: tuple[str | None, _Patterns, frozenset[str]]) -> _Plan:
        query, patterns, others = key
        step, after, usual = self.graph.step, self.graph.after, self._usual[patterns]
        asked = step.result if query is None else named(step, query)
        assert asked is not None
        read = [numbers(step.names[name]) for name in (*usual, *sorted(others))]
        planned = Slice(step, len(after), {*after, *numbers(asked)}, read, self._poll)
        reader = Reader(step, planned, usual, self._poll)
        return _Plan(asked, planned, reader, planned.scope(sorted(set(after))))

    def _forward(self, plan: _Plan, readings: list[Reading]) -> Iterator[_Step]:
        state = self._initial_state
        for number, reading in enumerate(readings, 1):
            with _in_step(number):
                step = self._advance(plan, state, reading)
            yield step
            state = step.state

    def _advance(self, plan: _Plan, state: Message, reading: Reading) -> _Step:
        joint, trail = plan.slice.run(state, plan.reader.evidence(reading))
        if not len(joint.logs):
            raise InvalidInput(
                "the readings are impossible after those before them: they have probability 0",
                "Check this step's readings, or give the model a small chance of a wrong one.",
            )
        state, to_joint = sum_onto(joint, plan.state)
        return _Step(joint, _as_previous(state, self.graph.after), to_joint, trail)

    @cached_property
    def _initial_program(self) -> Program:
        return Program(self.graph.initial, poll=self._poll)

    @cached_property
    def _initial_state(self) -> Message:
        before = self.graph.before
        planned = Slice(self.graph.initial, 0, before, (), self._poll)
        joint, _ = planned.run(Message({}, np.zeros(1)), planned.observations)
        if not len(joint.logs):
            raise InvalidInput(
                "the observations in initial are impossible: they have probability 0",
                "Check them against each other.",
            )
        return _as_previous(sum_onto(joint, planned.scope(before))[0], before)


def _as_previous(state: Message, variables: Sequence[int]) -> Message:
    """Renumbered as the first variables of a step, and rescaled so that no precision is lost."""
    codes = {number: state.codes[variable] for number, variable in enumerate(variables)}
    return Message(codes, state.logs - state.logs.max())


def _distribution(asked: Value, cells: Message, probabilities: Values) -> Distribution:
    states = {variable: column.tolist() for variable, column in cells.codes.items()}
    texts = spell([asked], states, len(probabilities))
    found: Distribution = {}
    for text, chance in zip(texts, probabilities.tolist(), strict=True):
        if chance:
            found[text] = found.get(text, 0.0) + chance
    return found


@contextmanager
def _in_step(number: int) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"step {number}: {error.message}", error.hint) from None
