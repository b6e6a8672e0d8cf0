"""pgmpy and pyAgrum on a graph's own tables, each used in its quickest way that we know."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyagrum

from pg_bayes.btl.graph import Graph

with warnings.catch_warnings(action="ignore"):  # of its own deprecated modules
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

# For each variable's number: a state, or a list of states.
States = Mapping[int, Any]
AGRUM_ENGINES = (pyagrum.LazyPropagation, pyagrum.VariableElimination)


class Agrum:
    def __init__(self, graph: Graph) -> None:
        pyagrum.setNumberOfThreads(1)
        self._sizes = [table.sizes[-1] for table in graph.tables]
        self.network = pyagrum.BayesNet()
        for number, table in enumerate(graph.tables):
            self.network.add(pyagrum.RangeVariable(f"v{number}", "", 0, table.sizes[-1] - 1))
            for parent in reversed(table.indices[:-1]):
                self.network.addArc(parent, number)
            self.network.cpt(number).fillWith(table.dense().values.ravel().tolist())

    def evidence(self, states: States) -> States:
        """With a likelihood for each list of states."""
        return {
            number: np.isin(range(self._sizes[number]), own).astype(float).tolist()
            if isinstance(own, list)
            else own
            for number, own in states.items()
        }

    def marginal(self, kind: Any, target: int) -> Any:
        engine = kind(self.network)
        engine.addTarget(target)
        return engine.posterior(target)

    def repeated(self, kind: Any, target: int | None, first: States) -> Callable[[States], Any]:
        """An engine that keeps its junction tree. With no target, it gives P(evidence)."""
        engine = kind(self.network)
        engine.addTarget(next(iter(first)) if target is None else target)
        for number, own in first.items():
            engine.addEvidence(number, own)

        def answer(evidence: States) -> Any:
            for number, own in evidence.items():
                engine.chgEvidence(number, own)
            return engine.evidenceProbability() if target is None else engine.posterior(target)

        return answer


class Pgmpy:
    def __init__(self, graph: Graph) -> None:
        self._model = DiscreteBayesianNetwork()
        for number, table in enumerate(graph.tables):
            *parents, name = (f"v{index}" for index in table.indices)
            self._model.add_node(f"v{number}")
            self._model.add_edges_from((parent, name) for parent in parents)
            *sizes, size = table.sizes
            values = table.dense().values.reshape(-1, size).T
            self._model.add_cpds(TabularCPD(name, size, values, parents or None, sizes or None))
        self._engine = VariableElimination(self._model)

    def marginal(self, target: int) -> Any:
        return VariableElimination(self._model).query([f"v{target}"], show_progress=False).values

    def posterior(self, target: int, states: States) -> Any:
        evidence = {f"v{number}": state for number, state in states.items()}
        return self._engine.query([f"v{target}"], evidence, show_progress=False).values

    def probability(self, states: States) -> float:
        """It has no call for this, so add up cells of the joint distribution."""
        joint = self._engine.query([f"v{number}" for number in states], show_progress=False)
        allowed = (np.atleast_1d(states[int(name[1:])]) for name in joint.variables)
        return float(joint.values[np.ix_(*allowed)].sum())
