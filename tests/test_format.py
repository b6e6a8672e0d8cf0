"""A stored network comes back the same, and no bytes give anything but it or `DamagedModel`."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

from pg_bayes.errors import DamagedModel
from pg_bayes.learn.cliques import build_clique, clique_family
from pg_bayes.learn.count import count_cells
from pg_bayes.learn.sample import Drawing
from pg_bayes.model import format as stored
from pg_bayes.model.column import Column, Kind, Spans
from pg_bayes.model.design import Design
from pg_bayes.model.format import dump, load, seal
from pg_bayes.model.inference import Inference
from pg_bayes.model.network import Family, Network, View
from pg_bayes.model.packing import Reader, Writer

FAMILIES = [
    Family(None, (), (View(0, 0), View(1, 0))),
    Family(0, (View(0, 0), View(1, 0)), (View(2, 0), View(1, 1))),
    Family(1, (View(2, 0), View(1, 1)), (View(1, 2),)),
]


def build(columns, families, rows):
    cells = count_cells(columns, families, [[codes.astype(np.uint16) for codes in rows]])
    names = [column.name for column in columns]
    return Network(len(rows[0]), columns, names, families, cells, {"note": [1.5, "é"]})


@pytest.fixture(scope="module")
def network():
    random = np.random.default_rng(0)
    spans = Spans(np.array([599]), ["7000"], np.array([9.0]), np.array([650.5]), np.array([2.0]))
    cuts = [np.array([0, 300, 600]), np.array([*range(0, 600, 30), 600])]
    columns = [
        Column("é", Kind.TEXT, ["", "日本", *"abcdefgh"], False),
        Column("number", Kind.INTEGER, [str(n) for n in range(600)], True, spans, cuts),
        Column("day", Kind.DATE, [f"2024-01-{n:02}" for n in range(1, 31)], False),
    ]
    first = random.integers(10, size=4000)
    rows = [first, random.integers(601, size=4000), first * 3 + random.integers(3, size=4000)]
    network = build(columns, FAMILIES, rows)
    rows = [codes.astype(np.uint16) for codes in rows]
    family = clique_family({0: 0, 1: 1, 2: columns[2].calendar_level("weekday")})
    network.cliques = [build_clique(network, family, count_cells(columns, [family], [rows])[0])]
    drawing = Drawing(Design(0.05, {0: np.arange(10) // 4}), 0)
    drawing.draw(rows)
    network.samples = [drawing.fit(network, np.inf, 4000)[0]]
    return network


def contents(network):
    """Everything in a network, decoded into plain data."""
    columns = [
        [c.name, c.kind, c.values, c.has_null, [cuts.tolist() for cuts in c.cuts]]
        + [list(field) for field in (vars(c.spans).values() if c.spans else ())]
        for c in network.columns
    ]
    trees = [network, *(own for _, own in (*network.cliques, *network.samples))]
    cells = [
        [a.tolist() for a in (c.contexts, c.counts, *c.codes)] for own in trees for c in own.cells
    ]
    families = [vars(family) for family in network.families]
    return network.rows, network.names, network.notes, columns, families, cells


def resealed(parts):
    """What a table's owner could store: any bytes, with the right checksum."""
    return seal(parts["header"][9:], {name: parts[name] for name in parts if name != "header"})


def test_a_network_comes_back_the_same(network):
    loaded = load(dump(network))
    assert contents(loaded) == contents(network)
    assert [codes.dtype for cells in loaded.cells[1:] for codes in cells.codes] == ["B", "B", "H"]
    assert loaded.cells[0].counts.dtype == np.float64


def test_only_what_is_used_is_decoded(network):
    parts = dump(network)
    loaded = load(resealed({**parts, "column 2": b"", "family 2": b""}))
    assert loaded.cells[0].codes[1].tolist() == network.cells[0].codes[1].tolist()
    for damaged in (loaded.columns, loaded.cells):
        with pytest.raises(DamagedModel):
            damaged[2]


def test_a_view_that_another_determines_is_nearly_free():
    random = np.random.default_rng(0)
    columns = [Column(name, Kind.INTEGER, [str(n) for n in range(200)], False) for name in "abcd"]
    rows = list(random.integers(200, size=(3, 50_000)))
    rows.append(random.permutation(200)[rows[2]])

    def size(width):
        family = Family(None, (), tuple(View(n, 0) for n in range(width)))
        return len(dump(build(columns[:width], [family], rows))["family 0"])

    assert size(4) < size(3) + 500 < 50_000 * 1.5


def test_a_long_chain_of_clues_is_decoded():
    random = np.random.default_rng(0)
    rows = [random.integers(16, size=600)]
    while len(rows) < 300:
        rows.append(np.where(random.random(600) < 0.1, random.integers(16, size=600), rows[-1]))
    columns = [Column(f"c{n}", Kind.TEXT, list("0123456789abcdef"), False) for n in range(300)]
    network = build(columns, [Family(None, (), tuple(View(n, 0) for n in range(300)))], rows)
    assert load(dump(network)).cells[0].codes[299].tolist() == network.cells[0].codes[299].tolist()


def test_the_checksum_covers_every_part(network):
    parts = dump(network)
    for name, data in parts.items():
        with pytest.raises(DamagedModel, match="checksum"):
            load({**parts, name: data[:-1] + bytes([data[-1] ^ 1])})
        with pytest.raises(DamagedModel):
            load({other: parts[other] for other in parts if other != name})


def test_another_format_version_is_refused(network, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stored, "VERSION", 99)
        parts = dump(network)
    with pytest.raises(DamagedModel, match="format 99"):
        load(parts)


@pytest.mark.parametrize(
    "last",
    [
        Family(2, (View(1, 1),), (View(1, 2),)),  # its own parent
        Family(None, (), (View(1, 2),)),  # a second root
        Family(0, (View(1, 1),), (View(1, 2),)),  # given more than its parent has
        Family(1, (View(1, 0),), (View(1, 2),)),  # refines an outdated view
        Family(1, (), (View(1, 2),)),  # brings in a column twice
        Family(1, (View(1, 1),), (View(1, 3),)),  # no such level
        Family(1, (View(1, 1),), (View(3, 0),)),  # no such column
        Family(1, (View(1, 1),), ()),
        None,  # a column never reaches its finest level
    ],
)
def test_only_junction_trees_load(network, last):
    families = FAMILIES[:2] + [last] * bool(last)
    parts = {n: data for n, data in dump(network).items() if last or n != "family 2"}
    del parts["header"]
    with pytest.raises(DamagedModel):
        load(seal(stored._dump_header(replace(network, families=families)), parts))


def test_numbers_and_times_must_be_spelled_as_such(network):
    column = replace(network.columns[2], values=["now()"] * 30)
    loaded = load(resealed({**dump(network), "column 2": stored.dump_column(column)}))
    with pytest.raises(DamagedModel, match="value"):
        loaded.columns[2]


def test_decompression_is_bounded():
    for declared in (10, 10**7):
        out = Writer()
        out.number(declared)
        out.block(zlib.compress(bytes(10**7), wbits=-15))
        with pytest.raises(DamagedModel):
            Reader(bytes(out.data)).compressed(1000)


def test_any_bytes_give_a_sound_network_or_are_refused(network):
    parts, random, refused = dump(network), np.random.default_rng(0), 0
    for _ in range(1500):
        name = str(random.choice(list(parts)))
        data = bytearray(parts[name])
        at = int(len(data) * random.random() ** 2)
        data[at : at + random.choice([1, 1, 1, 5])] = random.bytes(1)
        try:
            loaded = load(resealed({**parts, name: bytes(data)}))
            contents(loaded)
        except DamagedModel:
            refused += 1
            continue
        for family, cells in zip(loaded.families, loaded.cells, strict=True):
            assert cells.counts.min() >= 1
            assert cells.counts.sum() == loaded.rows
            for (column, level), codes in zip(family.own, cells.codes, strict=True):
                assert codes.max() < loaded.columns[column].bins(level)
        assert Inference(loaded).tally({}).rows.sum() == loaded.rows
    assert 1000 < refused < 1500
