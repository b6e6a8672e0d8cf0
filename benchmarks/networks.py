"""Inference on nine Bayesian networks and on Dice's programs, beside pgmpy and pyAgrum."""

import gzip
import json
import subprocess
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import cardinality
from benchmarks.bench import Bench, timed
from benchmarks.peers import AGRUM_ENGINES, Agrum, Pgmpy
from benchmarks.rivalry import draw_rows, labelled, microseconds, seconds_each
from pg_bayes.btl.program import Program
from pg_bayes.btl.sources import read_file
from pg_bayes.cli.tables import print_table

BATCH_ROWS = 10_000
_REPEATED_ROWS = 8
_AGRUM_BATCH_ROWS = 200  # it answers row by row, so its time for a row needs no more
_AGRUM_PROCESS = """\
import sys, pyagrum
network = pyagrum.loadBN(sys.argv[1])
engine = pyagrum.VariableElimination(network)
engine.addTarget(sys.argv[2])
print(engine.posterior(sys.argv[2]).tolist())
"""


def run(bench: Bench) -> None:
    folder = bench.shared / "programs"
    paths = sorted((folder / "networks").glob("*.bif.gz"), key=lambda path: path.stat().st_size)
    networks = [_Network(path) for path in paths]
    _compare(
        "A repeated query with new evidence", networks, "repeated", {"pyAgrum": 3, "pgmpy": 35}
    )
    _compare(
        f"A row in a batch of {BATCH_ROWS:,}, with planning", networks, "batch", {"pyAgrum": 50}
    )
    _compare("A first query, planning included", networks, "first", {"pyAgrum": 1, "pgmpy": None})
    error = max(network.error() for network in networks)
    print_table(["", "measured", "target"], [["largest error", f"{error:.0e}", "1e-09"]], "Answers")
    _programs(folder / "dice")
    _processes(folder, networks[-1])
    cardinality.run(bench)


class _Network:
    """Each measurement gives our time and then the peers'. pyAgrum's is its better engine's."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name.removesuffix(".bif.gz")
        self.cases = json.loads(path.with_name(f"{self.name}.expected.json").read_text())
        self._graph: Any = read_file(path)
        self._agrum, self._pgmpy = Agrum(self._graph), Pgmpy(self._graph)
        self._rows = draw_rows(self._graph, BATCH_ROWS)
        self._points = [
            case
            for case in self.cases
            if {len(values) for values in case["evidence"].values()} == {1}
        ]

    def error(self) -> float:
        """In a query's first run, in a later one, and in a batch."""
        program, errors = Program(self._graph), []
        for case in self.cases:
            given = {n: own[0] if len(own) == 1 else own for n, own in case["evidence"].items()}
            answers = [program.infer(case["query"], given) for _ in range(2)]
            if given:
                answers.append(program.infer_batch(case["query"], {n: [given[n]] for n in given}))
            for answer in answers:
                found = np.ravel([answer[state] for state in case["states"]])
                errors.append(abs(found - case["posterior"]).max())
        return float(max(errors))

    def first(self) -> list[float]:
        query = self.cases[0]["query"]
        target = [self._graph.names[query[0]].number]
        return [
            seconds_each(lambda names: Program(self._graph).infer(names), [query]),
            min(seconds_each(partial(self._agrum.marginal, k), target) for k in AGRUM_ENGINES),
            seconds_each(self._pgmpy.marginal, target),
        ]

    def repeated(self) -> list[float]:
        times = []
        for case in self._points:
            target, rows = self._evidence(case, _REPEATED_ROWS)
            ours = partial(Program(self._graph).infer, case["query"])
            pgmpy = partial(self._pgmpy.posterior, target)
            givens = [labelled(self._graph, row) for row in rows]
            answer = [*ours(givens[-1]).values()]
            np.testing.assert_allclose(answer, pgmpy(rows[-1]), atol=1e-9)
            agrum = self._agrum_seconds(target, rows, answer)
            times.append([seconds_each(ours, givens), agrum, seconds_each(pgmpy, rows)])
        return _means(times)

    def batch(self) -> list[float]:
        times = []
        for case in self._points:
            target, rows = self._evidence(case, _AGRUM_BATCH_ROWS)
            columns = labelled(self._graph, {number: self._rows[number] for number in rows[0]})
            ours = partial(self._first_batch, case["query"])
            answer = [chances[len(rows) - 1] for chances in ours(columns).values()]
            seconds = min(timed(ours, columns) for _ in range(2)) / BATCH_ROWS
            times.append([seconds, self._agrum_seconds(target, rows, answer)])
        return _means(times)

    def _first_batch(self, query: list[str], columns: dict[str, list[str]]) -> dict[str, Any]:
        return Program(self._graph).infer_batch(query, columns)

    def _evidence(self, case: dict[str, Any], count: int) -> tuple[int, list[dict[int, int]]]:
        target, *given = (self._graph.names[n].number for n in (*case["query"], *case["evidence"]))
        rows = self._rows[given, :count].T.tolist()
        return target, [dict(zip(given, row, strict=True)) for row in rows]

    def _agrum_seconds(self, target: int, rows: list[dict[int, int]], last: list[float]) -> float:
        engines = [self._agrum.repeated(kind, target, rows[0]) for kind in AGRUM_ENGINES]
        for engine in engines:
            np.testing.assert_allclose(engine(rows[-1]).tolist(), last, atol=1e-9)
        return min(seconds_each(engine, rows) for engine in engines)


def _means(times: Iterable[list[float]]) -> list[float]:
    return [geometric_mean(column) for column in zip(*times, strict=True)]


def _compare(title: str, networks: list[_Network], measure: str, targets: dict[str, Any]) -> None:
    times = {network.name: getattr(network, measure)() for network in networks}
    times["geometric mean"] = _means(times.values())
    rows = [
        [name, *map(microseconds, (ours, *peers)), *(f"{peer / ours:,.1f}" for peer in peers)]
        for name, (ours, *peers) in times.items()
    ]
    rows.append(["target", "", *[""] * len(targets), *(str(t or "") for t in targets.values())])
    print_table(["", "ours", *targets, *(f"{peer} / ours" for peer in targets)], rows, title)


def _programs(folder: Path) -> None:
    def measure(name: str, expected: dict[str, float]) -> tuple[float, float, str]:
        answer: dict[str, float] = {}
        seconds = timed(lambda: answer.update(Program(read_file(folder / name)).infer()))
        error = max(abs(answer.get(v, 0) - expected.get(v, 0)) for v in {*answer, *expected})
        return seconds, error, name

    cases = json.loads((folder / "expected.json").read_text())
    found = sorted((measure(name, c["distribution"]) for name, c in cases.items()), reverse=True)
    rows = [[name, f"{seconds:.3f} s", f"{error:.0e}"] for seconds, error, name in found]
    rows.append(["target", "10 s", "1e-06"])
    print_table(["", "reading to answer", "error"], rows, "Dice's programs")


def _processes(folder: Path, network: _Network) -> None:
    with TemporaryDirectory() as temporary:
        bif, dice = (Path(temporary, f"{network.name}.{kind}") for kind in ("bif", "dice"))
        bif.write_bytes(gzip.decompress(network.path.read_bytes()))
        dice.write_bytes(
            gzip.decompress((folder / "dice/networks" / f"{dice.name}.gz").read_bytes())
        )
        ours, (node,) = Path(sys.executable).with_name("pg-bayes"), network.cases[0]["query"]
        commands = {
            f"pyAgrum on {bif.name}": [sys.executable, "-c", _AGRUM_PROCESS, bif, node],
            f"pg-bayes run {bif.name}": [ours, "run", bif, "--query", node],
            f"pg-bayes run {dice.name}": [ours, "run", dice],
        }
        times = {name: seconds_each(subprocess.check_output, [c]) for name, c in commands.items()}
    peer = next(iter(times.values()))
    rows = [[name, f"{seconds:.3f} s", f"{seconds / peer:.2f}"] for name, seconds in times.items()]
    print_table(["", "time", "over pyAgrum's"], [*rows, ["target", "", "2"]], "A whole process")
