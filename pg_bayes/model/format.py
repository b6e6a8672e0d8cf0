"""A network as named parts of bytes: a header, its columns, families and cliques, and its sample.

A table's owner can store any bytes, and other roles' backends load them. So loading checks all
that it decodes, and as a connection's first answer must be quick, it decodes only on first use.
"""

import json
import re
import zlib
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from pg_bayes.errors import DamagedModel
from pg_bayes.model.column import CALENDAR, NUMBERS, ORDERED, Column, Kind, Spans
from pg_bayes.model.design import Design
from pg_bayes.model.lazy import LazyList
from pg_bayes.model.network import Cells, Clique, Family, Network, Sample, View, clique_families
from pg_bayes.model.packing import Reader, Writer, damaged, require
from pg_bayes.model.trie import MAX_CELLS, read_cells, write_cells

VERSION = 2  # format 1 has no cliques and no sample
MAX_SIZE = 2**28
MAX_VALUES = 2**20
MAX_CLIQUES = 64
MAX_DEPTH = 24  # of the tree of families; decoding and answering both recurse along it

SAMPLE_PART = "sample"
ANNEXES = PAGES_PART, ERAS_PART = "pages", "eras"

_MAGIC = b"pgbn"
_MAX_COLUMNS = 1600
_MAX_FAMILIES = 4 * _MAX_COLUMNS
_MAX_LEVELS = 32
_MAX_NOTES = 2**20
_KINDS = list(Kind)
_DECIMAL = r"-?\d++(?:\.\d++)?+(?:e[-+]\d{1,3}+)?+|NaN|-?Infinity"
_DAY = r"\d{4,7}+-\d\d-\d\d"
_TIME = _DAY + r" \d\d:\d\d:\d\d(?:\.\d{1,6}+)?+"
_SPELLINGS = {
    **dict.fromkeys(NUMBERS, _DECIMAL),
    Kind.INTEGER: r"-?\d{1,19}+",
    Kind.DATE: _DAY + "(?: BC)?+|-?infinity",
    Kind.TIMESTAMP: _TIME + "(?: BC)?+|-?infinity",
    Kind.TIMESTAMPTZ: _TIME + r"\+00(?: BC)?+|-?infinity",
    Kind.BOOLEAN: "false|true",
}


def dump(network: Network, known: Mapping[str, bytes] | None = None) -> dict[str, bytes]:
    """Encode a network, but for the parts already `known`. Its size is the sum of their lengths."""
    makers = {column_part(n): partial(dump_column, c) for n, c in enumerate(network.columns)}
    for number in range(len(network.families)):
        makers[family_part(number)] = partial(write_cells, network.contexts, number)
    makers |= {clique_part(n): partial(dump_clique, c) for n, c in enumerate(network.cliques)}
    if network.sample:
        makers[SAMPLE_PART] = partial(dump_sample, network.sample)
    parts = {name: (known or {}).get(name) or make() for name, make in makers.items()}
    return seal(_dump_header(network), parts | network.annexes)


def load(parts: Mapping[str, bytes]) -> Network:
    """Decode a network. Any later use of its columns or cells may raise `DamagedModel` too."""
    parts = dict(parts)
    sealed = parts.pop("header", b"")
    require(sealed.startswith(_MAGIC) and len(sealed) > 9, "header")
    if not 1 <= sealed[4] <= VERSION:
        raise DamagedModel(
            f"the stored model has format {sealed[4]}, and this pg_bayes reads up to {VERSION}",
            "Train the table again.",
        )
    require(seal(sealed[9:], parts)["header"][5:] == sealed[5:], "checksum")
    source = Reader(sealed[9:])
    rows, names = source.number(2**53), source.texts(_MAX_COLUMNS)
    require(len(set(names)) == len(names), "column name")
    outline = Reader(source.compressed(2**22))
    finest = [outline.number(_MAX_LEVELS) for _ in names]
    families = [_load_family(outline, finest) for _ in range(outline.number(_MAX_FAMILIES))]
    _check_tree(families, finest)
    expected = {*map(column_part, range(len(names))), *map(family_part, range(len(families)))}
    cliques = range(sum(name.startswith("clique") for name in parts))
    require(len(cliques) <= MAX_CLIQUES, "list of parts")
    expected.update(map(clique_part, cliques))
    require(parts.keys() - {SAMPLE_PART, *ANNEXES} == expected, "list of parts")

    def column(number: int) -> Column:
        found = _load_column(names[number], finest[number], parts[column_part(number)])
        require(found.size <= rows, "column")
        return found

    def cells(number: int) -> Cells:
        return read_cells(network.contexts, number, parts[family_part(number)])

    columns = LazyList(len(names), column)
    notes = _load_notes(source)
    network = Network(rows, columns, names, families, LazyList(len(families), cells), notes)
    network.lengths = LazyList(len(families), lambda number: _length(parts[family_part(number)]))
    network.cliques = [_load_clique(network, finest, parts[clique_part(n)]) for n in cliques]
    network.annexes = {name: parts[name] for name in ANNEXES if name in parts}
    if SAMPLE_PART in parts:
        network.samples = LazyList(1, lambda _: _load_sample(network, parts[SAMPLE_PART]))
    return network


def column_part(number: int) -> str:
    return f"column {number}"


def family_part(number: int) -> str:
    return f"family {number}"


def clique_part(number: int) -> str:
    return f"clique {number}"


def seal(header: bytes, parts: Mapping[str, bytes]) -> dict[str, bytes]:
    """Add the header to the other parts, behind the format's version and a checksum of it all."""
    checksum = zlib.crc32(header)
    for name, data in sorted(parts.items()):
        checksum = zlib.crc32(data, zlib.crc32(f"{name} {len(data)}".encode(), checksum))
    return {"header": _MAGIC + bytes([VERSION]) + checksum.to_bytes(4) + header, **parts}


def dump_column(column: Column) -> bytes:
    out = Writer()
    out.number(_KINDS.index(column.kind), column.has_null, column.spans is not None)
    out.texts(column.values, aligned=column.kind in ORDERED)
    if spans := column.spans:
        out.ascending(spans.states)
        out.texts(spans.highs, aligned=column.kind in ORDERED)
        for figures in (spans.distinct, spans.means, spans.variances):
            out.floats(figures)
    # Each view is stored as positions in the next finer one, so any that loads is nested.
    finer = np.arange(column.size)
    for cuts in reversed(column.cuts):
        out.ascending(np.searchsorted(finer, cuts))
        finer = cuts
    return bytes(out.data)


def dump_clique(clique: Clique) -> bytes:
    out = Writer()
    out.number(len(clique.levels), *[number for view in clique.levels.items() for number in view])
    _write_binned(out, clique.network)
    return bytes(out.data)


def dump_sample(sample: Sample) -> bytes:
    out = Writer()
    sample.design.write(out)
    out.number(sample.network.rows)
    _write_binned(out, sample.network)
    return bytes(out.data)


def _write_binned(out: Writer, network: Network) -> None:
    out.number(len(network.families[0].own), *network.families[-1].levels)
    for number in range(len(network.families)):
        out.block(write_cells(network.contexts, number))


def _read_binned(source: Reader, network: Network, columns: Collection[int]) -> Network:
    """Give a binned network its families, which must be of just these columns."""
    first = source.number(len(columns))
    order = [source.number(len(network.names)) for _ in columns]
    require(first > 0 and sorted(order) == sorted(columns), "clique")
    network.families = clique_families(order, first)
    blocks = [bytes(source.block()) for _ in network.families]
    network.cells = LazyList(len(blocks), lambda n: read_cells(network.contexts, n, blocks[n]))
    network.lengths = list(map(_length, blocks))
    return network


def _load_clique(network: Network, finest: list[int], data: bytes) -> Clique:
    source, levels = Reader(data), {}
    for _ in range(source.number(len(finest))):
        column = source.number(len(finest) - 1)
        levels[column] = source.number(finest[column] + len(CALENDAR))
    return Clique(levels, _read_binned(source, network.binned(levels), levels))


def _load_sample(network: Network, data: bytes) -> Sample:
    source, drawn = Reader(data), network.binned({})
    design = Design.read(source, len(network.names), lambda column: network.columns[column].size)
    drawn.rows = source.number(network.rows)
    _read_binned(source, drawn, range(len(network.names)))
    require(len(drawn.families) == 1, "sample")
    return Sample(design, drawn)


def _length(family: bytes) -> int:
    return Reader(family).number(MAX_CELLS)


def _load_column(name: str, finest: int, data: bytes) -> Column:
    source = Reader(data)
    kind = _KINDS[source.number(len(_KINDS) - 1)]
    has_null, has_spans = bool(source.number(1)), source.number(1)
    column = Column(name, kind, _load_values(source, kind), has_null)
    if has_spans:
        states = source.ascending(len(column.values), MAX_VALUES)
        highs = _load_values(source, kind)
        require(len(highs) == len(states) > 0, "span")
        distinct, means, variances = (source.floats(len(states)) for _ in range(3))
        require(distinct.min() >= 1 and variances.min() >= 0, "span")
        require(kind in ORDERED or states[0] + len(states) == len(column.values), "span")
        column.spans = Spans(states, highs, distinct, means, variances)
    finer = np.arange(column.size)
    for _ in range(finest):
        finer = finer[source.ascending(len(finer), len(finer))]
        require(len(finer) > 0 and finer[0] == 0, "view")
        require(not has_null or finer[-1] == column.size - 1, "view")
        column.cuts.insert(0, finer)
    return column


def _load_values(source: Reader, kind: Kind) -> list[str]:
    values = source.texts(MAX_VALUES)
    if values and kind in _SPELLINGS:
        pattern = f"(?:(?:{_SPELLINGS[kind]})\0)*+"
        require(re.fullmatch(pattern, "\0".join(values) + "\0", re.ASCII) is not None, "value")
    return values


def _dump_header(network: Network) -> bytes:
    outline = Writer()
    outline.number(*[column.finest for column in network.columns], len(network.families))
    for family in network.families:
        outline.number(0 if family.parent is None else family.parent + 1)
        for views in (family.given, family.own):
            outline.number(len(views), *[number for view in views for number in view])
    out = Writer()
    out.number(network.rows)
    out.texts(network.names)
    out.compressed(bytes(outline.data))
    out.compressed(json.dumps(network.notes, separators=(",", ":")).encode())
    return bytes(out.data)


def _load_family(source: Reader, finest: list[int]) -> Family:
    def view() -> View:
        column = source.number(len(finest) - 1)
        return View(column, source.number(finest[column]))

    parent = source.number(_MAX_FAMILIES)
    given, own = (tuple(view() for _ in range(source.number(len(finest)))) for _ in range(2))
    return Family(parent - 1 if parent else None, given, own)


def _check_tree(families: list[Family], finest: list[int]) -> None:
    reached: dict[int, int] = {}
    depths: list[int] = []
    for number, family in enumerate(families):
        given, own = dict(family.given), dict(family.own)
        require(len(given) == len(family.given) and len(own) == len(family.own) > 0, "family")
        if family.parent is None:
            require(number == 0 and not given, "root")
        else:
            require(family.parent < number, "parent")
            held = families[family.parent].levels
            require(all(held.get(c, -1) >= level for c, level in family.given), "given view")
        depths.append(0 if family.parent is None else depths[family.parent] + 1)
        require(depths[-1] <= MAX_DEPTH, "depth")
        for column, level in family.own:
            before = reached.get(column, -1)
            require(given.get(column, -1) == before < level, "own view")
        reached |= own
    require(reached == dict(enumerate(finest)), "tree")


def _load_notes(source: Reader) -> dict[str, Any]:
    try:
        notes = json.loads(source.compressed(_MAX_NOTES))
    except (ValueError, RecursionError):
        raise damaged("notes") from None
    if not isinstance(notes, dict):
        raise damaged("notes")
    return notes
