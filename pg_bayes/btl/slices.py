"""The plan for one slice of a dynamic network, made once and run at every step.

The message joins one table after another, and each variable is summed out after its last use.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from pg_bayes.btl.graph import Graph, Variable
from pg_bayes.btl.hidden import absorb_private_parents, ancestral_tables, merge_clusters, numbers_in
from pg_bayes.btl.messages import (
    Backward,
    Join,
    Likelihood,
    Message,
    Scope,
    Table,
    sum_onto,
    take,
    weigh,
)
from pg_bayes.btl.questions import check_overflow
from pg_bayes.engine.factors import Sparse
from pg_bayes.engine.orders import Poll

# What one step's readings say of each scope.
Evidence = Mapping[Scope, Sequence[Likelihood]]
# A scope stands for the multiplication by its evidence.
_Operation = Callable[[Message], tuple[Message, Backward]] | Scope


class Slice:
    """From a message on the first `inputs` variables, to one on `outputs`.

    `read` lists the variables of each name that may be read. A *sensor* is a variable that is read
    and has no other use. It never enters a message: its reading weighs its parents instead.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: int,
        outputs: Collection[int],
        read: Collection[Sequence[int]],
        poll: Poll,
    ) -> None:
        self._graph = graph
        self._poll = poll
        outputs = {*outputs, graph.overflow.number} if graph.overflow else set(outputs)
        observed = [numbers_in(factor) for factor in graph.observations]
        uses = Counter([*range(inputs), *outputs])
        uses.update(variable for variables in (*observed, *read) for variable in variables)
        tables = ancestral_tables(graph, inputs, uses)
        absorb_private_parents(tables, needed := set(uses), poll)

        uses.update(parent for table in tables.values() for parent in numbers_in(table)[:-1])
        sensors = [own[0] for own in read if len(own) == 1 and uses[own[0]] == 1]
        self._sensors = {sensor: self._index([sensor], tables.pop(sensor)) for sensor in sensors}
        self.observations: dict[Scope, list[Likelihood]] = defaultdict(list)
        for factor in graph.observations:
            scope = self.scope(numbers_in(factor))
            self.observations[scope].append(Likelihood.of_cells(scope, factor.sparse()))

        weighed = dict.fromkeys([*self.observations, *map(self.scope_of_reading, read)])
        needed.update(variable for scope in weighed for variable in scope.variables)
        joins = [self._index(*merged) for merged in merge_clusters(tables, needed, poll)]
        order = _order(joins, inputs, weighed, outputs)
        self._operations = list(self._with_sums(order, inputs, outputs))
        if graph.overflow:
            self._operations.append(partial(_drop_unfinished, overflow=graph.overflow))

    def scope(self, variables: Iterable[int]) -> Scope:
        listed = tuple(variables)
        return Scope(listed, tuple(self._graph.tables[variable].sizes[-1] for variable in listed))

    def sensor(self, variables: Sequence[int]) -> Table | None:
        """The table of what is read, if that is a sensor."""
        return self._sensors.get(variables[0]) if variables else None

    def scope_of_reading(self, variables: Sequence[int]) -> Scope:
        """What a reading of these variables weighs."""
        sensor = self.sensor(variables)
        return sensor.parents if sensor else self.scope(variables)

    def run(self, message: Message, evidence: Evidence) -> tuple[Message, list[Backward]]:
        """The message on the outputs, and the way back from each operation."""
        trail = []
        for operation in self._operations:
            self._poll()
            if not isinstance(operation, Scope):
                message, backward = operation(message)
            elif parts := evidence.get(operation):
                message, backward = weigh(message, operation, parts)
            else:
                continue
            trail.append(backward)
        return message, trail

    def _index(self, variables: list[int], factor: Sparse) -> Table:
        self._poll()
        parents = set(numbers_in(factor)).difference(variables)
        return Table(variables, self.scope(sorted(parents)), factor)

    def _with_sums(
        self, order: list[Table | Scope], inputs: int, outputs: Collection[int]
    ) -> Iterator[_Operation]:
        needs = [item.parents if isinstance(item, Table) else item for item in order]
        last_use = {v: position for position, scope in enumerate(needs) for v in scope.variables}
        last_use |= dict.fromkeys(outputs, len(order))
        held = list(range(inputs))
        for position, item in enumerate(order):
            if isinstance(item, Scope):
                yield item
                continue
            # A sum waits for the next join, since evidence may leave it fewer cells by then.
            if (live := [v for v in held if last_use.get(v, -1) >= position]) != held:
                yield partial(sum_onto, scope=self.scope(live))
            yield Join(item)
            held = [*live, *item.states]
        if set(held) != set(outputs):
            yield partial(sum_onto, scope=self.scope(sorted(set(outputs))))


def _drop_unfinished(message: Message, overflow: Variable) -> tuple[Message, Backward]:
    """Drop the runs that passed the limit of recursion, which must be negligible."""
    lost = np.equal(overflow.labels, "true")[message.codes[overflow.number]]
    check_overflow(message.probabilities()[lost].sum())
    return take(message, (~lost).nonzero()[0])


def _order(
    joins: list[Table], inputs: int, weighed: Collection[Scope], outputs: Collection[int]
) -> list[Table | Scope]:
    """Bring in each variable just before it is needed, and weigh each scope as soon as it is in."""
    tables = {variable: table for table in joins for variable in table.states}
    positions = dict.fromkeys(range(inputs), 0)
    joined: list[Table] = []
    # Evidence comes first, as it narrows the message.
    goals = sorted({variable for scope in weighed for variable in scope.variables})
    stack = [*goals, *sorted(outputs)][::-1]
    while stack:
        if stack[-1] in positions:
            stack.pop()
        elif absent := [v for v in tables[stack[-1]].parents.variables if v not in positions]:
            stack.append(absent[-1])
        else:
            joined.append(table := tables[stack.pop()])
            positions |= dict.fromkeys(table.states, len(joined))

    def position(item: Table | Scope) -> int:
        own = item.states if isinstance(item, Table) else item.variables
        return max((positions[variable] for variable in own), default=0)

    return sorted([*joined, *weighed], key=position)
