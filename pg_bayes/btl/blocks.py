"""From a top-level block to a graph: the main expression, or a dynamic network's function."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pg_bayes.btl.graph import Graph
from pg_bayes.btl.lexer import LIMIT_PASSED
from pg_bayes.btl.simplify import Context, Evaluator, NoValue
from pg_bayes.btl.syntax import Let
from pg_bayes.btl.tensorize import tensorize
from pg_bayes.btl.types import Type
from pg_bayes.btl.values import Symbolic


class Evaluated(NamedTuple):
    evaluator: Evaluator
    result: Symbolic
    names: Mapping[str, Symbolic]

    def graph(
        self, result_type: Type, name_types: Mapping[str, Type], kept: Sequence[int] = ()
    ) -> tuple[Graph, tuple[int, ...]]:
        names = {name: (value, name_types[name]) for name, value in self.names.items()}
        names.pop("_", None)
        network, evidence = self.evaluator.network, self.evaluator.evidence
        return tensorize(network, evidence, (self.result, result_type), names, kept)


def evaluate(
    evaluator: Evaluator, context: Context, block: Let, scope: dict[str, Symbolic]
) -> Evaluated:
    """Evaluate a block, and refuse it if it is plain already that no run gets through."""
    at = block.at
    try:
        result, names = evaluator.run(block, scope)
        if evaluator.network.variable(evaluator.evidence.overflow) != 1:
            return Evaluated(evaluator, result, names)
    except NoValue as stopped:
        at = stopped.at
    if evaluator.evidence.overflow != 0:
        message = f"no run ends within the recursion limit of {context.recursion_limit}"
        raise context.source.error(at, message, "Raise --recursion-limit.", LIMIT_PASSED)
    message = "the evidence is impossible: every run takes the head or tail of an empty list"
    raise context.source.error(at, message, "Test the list's length first.", "22023")
