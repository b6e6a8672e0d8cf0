"""A compiled program as named parts of bytes: its outline and plan as JSON, and its tensors.

Any role can store any bytes, and other roles' backends load them, so loading checks all of it.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from pg_bayes.btl.graph import Constant, DynamicGraph, Graph, Items, Pair, Value, Variable
from pg_bayes.engine.factors import Codes, Dense, Factor, Sparse, Values
from pg_bayes.errors import DamagedModel, TooLarge

VERSION = 1
MAX_BYTES = 2**29  # of one part, before compression

_HINT = "Store it again with: pg-bayes compile FILE --name NAME"


def dump(graph: Graph | DynamicGraph, plan: list[Any]) -> dict[str, bytes]:
    """Encode a program. `plan` is plain data, and comes back from `load` as it is."""
    writer = _Writer()
    outline: dict[str, Any] = {"version": VERSION, "plan": plan}
    if isinstance(graph, Graph):
        outline["graphs"] = [writer.graph(graph)]
    else:
        outline["graphs"] = [writer.graph(graph.initial), writer.graph(graph.step)]
        outline["state"] = [graph.before, graph.after]
    parts = {
        "outline": json.dumps(outline | {"labels": list(writer.labels)}).encode(),
        "values": b"".join(array.astype("<f8").tobytes() for array in writer.values),
        "codes": b"".join(array.astype("<u4").tobytes() for array in writer.codes),
    }
    if (size := max(map(len, parts.values()))) > MAX_BYTES:
        raise TooLarge(
            f"the program's tables take {size:,} bytes, and the limit is {MAX_BYTES:,}",
            "Make its largest tables smaller.",
        )
    # zlib's own checksum covers each part.
    return {name: zlib.compress(data) for name, data in parts.items()}


def load(parts: Mapping[str, bytes]) -> tuple[Graph | DynamicGraph, list[Any]]:
    """Decode a program, and its plan."""
    try:
        outline = json.loads(_inflate(parts["outline"]))
        if outline["version"] != VERSION:
            found = f"the stored program has format {outline['version']!r}"
            raise DamagedModel(f"{found}, and this pg_bayes reads format {VERSION}", _HINT)
        _require(isinstance(outline["plan"], list))
        reader = _Reader(_inflate(parts["values"]), _inflate(parts["codes"]), outline["labels"])
        graphs = [reader.graph(item) for item in outline["graphs"]]
        if "state" not in outline:
            (graph,) = graphs
            return graph, outline["plan"]
        (initial, step), (before, after) = graphs, map(tuple, outline["state"])
        for number, (old, new) in enumerate(zip(before, after, strict=True)):
            _require(_size(initial, old) == _size(step, number) == _size(step, new))
        return DynamicGraph(initial, before, step, after), outline["plan"]
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, zlib.error):
        raise damaged() from None


def damaged() -> DamagedModel:
    return DamagedModel("the stored program is damaged", _HINT)


class _Writer:
    def __init__(self) -> None:
        self.values: list[Values] = []
        self.codes: list[Codes] = []
        self.labels: dict[tuple[str, ...], int] = {}

    def graph(self, graph: Graph) -> dict[str, Any]:
        # Values are listed once each, parts first, since they nest deeply and share their parts.
        numbers: dict[int, int] = {}
        nodes: list[list[Any]] = []
        roots = [*graph.names.values(), graph.result, graph.overflow]
        for value in _parts_first([root for root in roots if root is not None]):
            numbers[id(value)] = len(nodes)
            if isinstance(value, Constant):
                nodes.append(["constant", value.text])
            elif isinstance(value, Variable):
                labels = self.labels.setdefault(tuple(value.labels), len(self.labels))
                nodes.append(["variable", int(value.number), labels])
            else:
                kind = "pair" if isinstance(value, Pair) else "items"
                nodes.append([kind, *(numbers[id(part)] for part in _parts(value))])
        *named, result, overflow = (numbers.get(id(root)) for root in roots)
        return {
            "tables": list(map(self._factor, graph.tables)),
            "observations": list(map(self._factor, graph.observations)),
            "values": nodes,
            "names": dict(zip(graph.names, named, strict=True)),
            "result": result,
            "overflow": overflow,
        }

    def _factor(self, factor: Factor) -> list[Any]:
        self.values.append(np.asarray(factor.values))
        if isinstance(factor, Sparse):
            self.codes += factor.codes
        cells = factor.cells if isinstance(factor, Sparse) else None
        return [np.array(factor.indices, int).tolist(), list(map(int, factor.sizes)), cells]


class _Reader:
    def __init__(self, values: bytes, codes: bytes, labels: list[list[str]]) -> None:
        self._values, self._codes = np.frombuffer(values, "<f8"), np.frombuffer(codes, "<u4")
        self._labels = [tuple(own) for own in labels]
        _require(bool(np.isfinite(self._values).all() and self._values.min(initial=0) >= 0))
        _require(all(isinstance(label, str) for own in labels for label in own))

    def graph(self, item: dict[str, Any]) -> Graph:
        graph = Graph()
        for number, table in enumerate(map(self._factor, item["tables"])):
            _require(table.indices[-1] == number and table.values.max(initial=0) <= 1 + 1e-9)
            graph.tables.append(table)
            self._check(graph, table)
        for observation in map(self._factor, item["observations"]):
            graph.observations.append(observation)
            self._check(graph, observation)
        nodes: dict[int, Value] = {}
        for kind, *fields in item["values"]:
            nodes[len(nodes)] = self._value(graph, kind, fields, nodes)
        graph.names = {name: nodes[number] for name, number in item["names"].items()}
        graph.result = None if item["result"] is None else nodes[item["result"]]
        overflow = None if item["overflow"] is None else nodes[item["overflow"]]
        if not isinstance(overflow, Variable | None):
            raise ValueError
        graph.overflow = overflow
        return graph

    def _value(self, graph: Graph, kind: str, fields: list[Any], nodes: dict[int, Value]) -> Value:
        if kind == "constant":
            return Constant(str(*fields))
        if kind == "variable":
            number, labels = fields[0], self._labels[fields[1]]
            _require(_size(graph, number) == len(labels))
            return Variable(number, labels)
        first, *others = (nodes[field] for field in fields)
        if kind == "pair":
            return Pair(first, *others)
        if not isinstance(first, Constant | Variable):
            raise ValueError
        lengths = first.labels if isinstance(first, Variable) else (first.text,)
        _require(all(int(length) >= 0 for length in lengths))
        return Items(first, tuple(others))

    def _factor(self, item: list[Any]) -> Factor:
        indices, sizes, cells = tuple(item[0]), tuple(item[1]), item[2]
        _require(all(type(size) is int and 0 < size < 2**32 for size in sizes))
        count = prod(sizes) if cells is None else cells
        _require(
            len(set(indices)) == len(indices) == len(sizes) and 0 <= count <= len(self._values)
        )
        values, self._values = self._values[:count], self._values[count:]
        if cells is None:
            return Dense(indices, values.reshape(sizes))
        codes = self._codes[: count * len(sizes)].reshape(len(sizes), count).astype(np.intp)
        self._codes = self._codes[codes.size :]
        _require(bool((codes.max(axis=1, initial=0) < sizes).all()))
        return Sparse(indices, sizes, list(codes), values)

    def _check(self, graph: Graph, factor: Factor) -> None:
        _require(tuple(_size(graph, index) for index in factor.indices) == factor.sizes)


def _size(graph: Graph, variable: Any) -> int:
    _require(type(variable) is int and variable >= 0)
    return int(graph.tables[variable].sizes[-1])


def _parts(value: Value) -> tuple[Value, ...]:
    if isinstance(value, Items):
        return value.length, *value.items
    return (value.first, value.second) if isinstance(value, Pair) else ()


def _parts_first(roots: list[Value]) -> Iterator[Value]:
    done: set[int] = set()
    pending = roots[::-1]
    while pending:
        if missing := [part for part in _parts(pending[-1]) if id(part) not in done]:
            pending += missing
        elif id(value := pending.pop()) not in done:
            done.add(id(value))
            yield value


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(data, MAX_BYTES)
    _require(inflater.eof)
    return inflated


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError
