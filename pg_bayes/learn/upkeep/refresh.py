"""Count a table's new rows into the structure that its model has."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Sparse, Values
from pg_bayes.learn.cliques import build_clique, clique_family
from pg_bayes.learn.count import count_cells
from pg_bayes.learn.design import choose_doublings, extended
from pg_bayes.learn.evidence import Parts, size_of, with_sample
from pg_bayes.learn.fit import EXACT_CELLS, family_cells
from pg_bayes.learn.joins.carry import Growth
from pg_bayes.learn.page_counts import PageCounts
from pg_bayes.learn.reading.attributes import find_attribute
from pg_bayes.learn.reading.scan import Chunk, Progress, Scan
from pg_bayes.learn.reading.segments import Segment, find_segments
from pg_bayes.learn.sample import Drawing, sampled_rows
from pg_bayes.learn.survey import Rows
from pg_bayes.learn.train import Options
from pg_bayes.learn.upkeep.extend import Extension, Outgrown, extend
from pg_bayes.model.design import Design
from pg_bayes.model.inference import Inference
from pg_bayes.model.network import Family, Network
from pg_bayes.model.packing import narrow
from pg_bayes.store.catalog import Table
from pg_bayes.store.changes import Changes, coalesce, read_changes
from pg_bayes.store.database import Database
from pg_bayes.store.footprints import Footprint
from pg_bayes.store.models import Stored

_LEAST_SAMPLE = 0.5  # of the rows that it had: the cliques have then crowded it out
_MORE_CELLS = 1.5  # than training allows a family
_PIECE_CODES = 2**24
_GAP = 256  # pages, which are read sooner than another statement is made


class _Drawn(NamedTuple):
    design: Design
    rows: Rows


def refresh(
    db: Database,
    table: Table,
    stored: Stored,
    seen: Footprint,
    options: Options,
    progress: Progress,
) -> tuple[Network, Parts, Growth]:
    """Give the model with the new rows, and make `seen` its footprint. Or raise `Outgrown`.

    The transaction is as for `learn.train.learn`.
    """
    network = replace(stored.network, annexes={})
    if not (network.exact or network.sample or options.structure == "chow-liu"):
        raise Outgrown("a refresh cannot draw a sample")
    changes = read_changes(db, table.oid)
    if changes.doubt or changes.restored or changes.training != stored.training:
        raise Outgrown("its new rows cannot be told from the old")
    if changes.removed:  # as the old version of an updated row is
        raise Outgrown("it did not only grow")
    count, segments = changes.added, _new_rows(changes)
    learned = stored.mark.get("learned", network.rows)
    if network.rows + count > 2 * learned:
        raise Outgrown("it has doubled")

    pages = PageCounts(db, table, seen, network.names, options.max_size)
    pages.resume(stored, segments)
    counted = pages.count(find_segments(db, table), progress)
    if sum(segment.rows for segment in counted) != network.rows + count:
        raise Outgrown("it did not only grow")
    annexes = pages.annexes(network.names)
    attributes = [find_attribute(table, name) for name in network.names]
    scan = Scan(db, attributes, segments, network.rows + count)
    cells, parts = family_cells(options.max_size), Parts()
    limit = EXACT_CELLS if network.exact else int(_MORE_CELLS * cells)
    drawn = network.sample and _Drawn(network.sample.design, sampled_rows(network.sample))
    if not attributes:
        network = replace(network, rows=network.rows + count)
    moved: list[Codes] = [np.arange(column.size) for column in network.columns]
    for piece in _pieces(scan.chunks("counting new rows", progress)) if attributes else ():
        network, drawn, extensions = _grow(db, scan, network, drawn, piece, limit)
        moved = [own.moved.take(old) for own, old in zip(extensions, moved, strict=True)]
    if drawn:
        drawing = Drawing(drawn.design, network.rows)
        drawing.add(drawn.rows)
        budget = int((options.budget - size_of(annexes)) * (1 - options.reserved))
        network, parts = with_sample(network, {}, drawing, budget, cells)
        had = stored.mark.get("sampled", stored.network.samples[0].network.rows)
        if not network.sample or network.sample.network.rows < _LEAST_SAMPLE * had:
            raise Outgrown("the model has outgrown its size")
        seen.mark["sampled"] = had

    seen.mark["learned"], network.annexes = learned, annexes
    return network, parts, Growth(table.oid, stored.network, moved, segments)


def _new_rows(changes: Changes) -> list[Segment]:
    segments = []
    for member in changes.members:
        assert member.source is not None  # a table's owner may read it
        pages = coalesce([run.pages for run in member.runs], _GAP)
        segments.append(Segment(member.oid, member.source, False, member.added, pages))
    return segments


def _pieces(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    held, codes = [], 0
    for chunk in chunks:
        held.append(chunk)
        codes += sum(len(batch.codes) + batch.memory() // 16 for batch in chunk)
        if codes >= _PIECE_CODES:
            yield held
            held, codes = [], 0
    if held:
        yield held


def _grow(
    db: Database, scan: Scan, network: Network, drawn: _Drawn | None, piece: list[Chunk], limit: int
) -> tuple[Network, _Drawn | None, list[Extension]]:
    totals = Inference(network).totals
    extensions = [
        extend(db, transfer, column, totals(n), [chunk[n] for chunk in piece])
        for n, (transfer, column) in enumerate(zip(scan.transfers, network.columns, strict=True))
    ]
    columns, rows = [found.states.column for found in extensions], _encode(extensions, piece)
    start = [
        _moved(network, family, _codes(network, n), extensions)
        for n, family in enumerate(network.families)
    ]
    families = [clique_family(clique.levels) for clique in network.cliques]
    more = [
        _moved(network, family, _clique_codes(own), extensions)
        for family, (_, own) in zip(families, network.cliques, strict=True)
    ]
    cells = count_cells(columns, network.families, [rows], limit, start)
    counted = count_cells(columns, families, [rows], 2 * limit, more)
    if cells is None or counted is None:
        raise Outgrown("the model has grown too many cells")
    grown = replace(
        network, rows=network.rows + len(rows[0]), columns=columns, cells=cells, lengths=()
    )
    grown.cliques = [build_clique(grown, *pair) for pair in zip(families, counted, strict=True)]
    return grown, drawn and _draw_more(grown, drawn, extensions, rows), extensions


def _draw_more(network: Network, drawn: _Drawn, extensions: list[Extension], rows: Rows) -> _Drawn:
    totals = list(map(Inference(network).totals, range(len(extensions))))
    wanted, sizes = choose_doublings(network.columns, totals), list(map(len, totals))
    design = extended(drawn.design, wanted, sizes, [own.moved for own in extensions])
    drawing = Drawing(design, network.rows)
    drawing.add(
        [
            narrow(e.moved, e.states.column.size).take(old)
            for e, old in zip(extensions, drawn.rows, strict=True)
        ]
    )
    drawing.draw(rows)
    return _Drawn(design, drawing.rows())


def _encode(extensions: list[Extension], chunks: list[Chunk]) -> Rows:
    return [
        np.concatenate([found.states.encode(chunk[n]) for chunk in chunks])
        for n, found in enumerate(extensions)
    ]


def _codes(network: Network, number: int) -> tuple[list[Codes], Values]:
    """A family's cells, by its given views and then its own."""
    family, cells = network.families[number], network.cells[number]
    given = [network.contexts.codes(number, view).take(cells.contexts) for view in family.given]
    return [*given, *cells.codes], cells.counts


def _clique_codes(network: Network) -> tuple[list[Codes], Values]:
    """A clique's cells, by its columns in order."""
    codes, counts = _codes(network, len(network.families) - 1)
    return [codes[place] for place in np.argsort(list(network.families[-1].levels))], counts


def _moved(
    network: Network, family: Family, cells: tuple[list[Codes], Values], extensions: list[Extension]
) -> Sparse:
    """Some cells, by the bins that their views have now."""
    views, sizes, codes = family.given + family.own, [], []
    for (column, level), old in zip(views, cells[0], strict=True):
        sizes.append(extensions[column].states.column.bins(level))
        bins = extensions[column].bins(network.columns[column], level)
        codes.append(narrow(bins, sizes[-1]).take(old))
    return Sparse(views, tuple(sizes), codes, cells[1])
