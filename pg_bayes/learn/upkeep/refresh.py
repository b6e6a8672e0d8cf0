"""Count the rows that were added at a table's end into the structure that its model has."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Sparse, Values
from pg_bayes.learn.cliques import build_clique, clique_family
from pg_bayes.learn.count import count_cells
from pg_bayes.learn.design import choose_doublings
from pg_bayes.learn.evidence import Parts, with_sample
from pg_bayes.learn.fit import EXACT_CELLS, family_cells
from pg_bayes.learn.reading.attributes import find_attribute
from pg_bayes.learn.reading.scan import Chunk, Progress, Scan
from pg_bayes.learn.reading.segments import Segment, find_segments, stray_segment
from pg_bayes.learn.sample import Drawing, sampled_rows
from pg_bayes.learn.survey import Rows
from pg_bayes.learn.train import Options
from pg_bayes.learn.upkeep.extend import Extension, Outgrown, extend
from pg_bayes.model.design import Design
from pg_bayes.model.inference import Inference
from pg_bayes.model.network import Family, Network
from pg_bayes.model.packing import narrow
from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database
from pg_bayes.store.footprints import Footprint
from pg_bayes.store.models import Stored
from pg_bayes.store.strays import MAX_STRAYS, XIDS

_LEAST_SAMPLE = 0.5  # of the rows that it had: the cliques have then crowded it out
_LEFT_OVER = 0.1  # of the rows taken in: the other changes that may remain
_MORE_CELLS = 1.5  # than training allows a family
_PIECE_CODES = 2**24
_NOT_APPENDED = "it did not only grow"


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
) -> tuple[Network, Parts]:
    """Give the model with the new rows, and make `seen` its footprint. Or raise `Outgrown`.

    The transaction is as for `learn.train.learn`.
    """
    network, before = stored.network, stored.mark["members"]
    if not (network.exact or network.sample or options.structure == "chow-liu"):
        raise Outgrown("a refresh cannot draw a sample")
    # Whatever lay past the last row that a model read, in the same file, is new to it.
    kept = {
        m: was for m, was in before.items() if was["file"] == seen.members.get(m, {}).get("file")
    }
    segments = find_segments(db, table, {int(m): tuple(was["last"]) for m, was in kept.items()})
    # An updated row lies at the end too, and would be counted twice.
    if any(was["updated"] != seen.members[m]["updated"] for m, was in kept.items()):
        raise Outgrown(_NOT_APPENDED)
    strays = _strays(db, stored, seen, segments, kept)
    count = sum(segment.rows for segment in (*strays, *segments))
    if max(stored.added - count, stored.removed) > _LEFT_OVER * count:
        raise Outgrown(_NOT_APPENDED)
    learned = stored.mark.get("learned", network.rows)
    if network.rows + count > 2 * learned:
        raise Outgrown("it has doubled")

    attributes = [find_attribute(table, name) for name in network.names]
    scan = Scan(db, attributes, strays + segments, network.rows + count)
    cells, parts = family_cells(options.max_size), Parts()
    limit = EXACT_CELLS if network.exact else int(_MORE_CELLS * cells)
    drawn = network.sample and _Drawn(network.sample.design, sampled_rows(network.sample))
    if not attributes:
        network = replace(network, rows=network.rows + count)
    for piece in _pieces(scan.chunks("counting new rows", progress)) if attributes else ():
        network, drawn = _grow(db, scan, network, drawn, piece, limit)
    if drawn:
        drawing = Drawing(drawn.design, network.rows)
        drawing.add(drawn.rows)
        budget = int(options.budget * (1 - options.reserved))
        network, parts = with_sample(network, {}, drawing, budget, cells)
        had = stored.mark.get("sampled", stored.network.samples[0].network.rows)
        if not network.sample or network.sample.network.rows < _LEAST_SAMPLE * had:
            raise Outgrown("the model has outgrown its size")
        seen.mark["sampled"] = had

    for segment in segments:
        now = seen.members[str(segment.oid)]
        rows = segment.rows + sum(stray.rows for stray in strays if stray.oid == segment.oid)
        if was := kept.get(str(segment.oid)):
            now |= was | {"bytes": now["bytes"], "taken": was.get("taken", 0) + rows}
        now |= {"rows": now.get("rows", 0) + rows, "last": segment.last}
    seen.mark["learned"], seen.whole = learned, False
    return network, parts


def _strays(
    db: Database, stored: Stored, seen: Footprint, segments: list[Segment], kept: Container[str]
) -> list[Segment]:
    """New rows that lie before the tails, where the counters tell of other rows than those."""
    missing, snapshot = stored.added - sum(s.rows for s in segments), stored.mark["snapshot"]
    # Once numbers repeat, an old row can look new, so no more are believed than were reported.
    repeats = int(seen.mark["snapshot"].split(":")[1]) >= XIDS
    most, found = min(missing, MAX_STRAYS) if repeats else MAX_STRAYS, []
    for tail in (s for s in segments if missing and str(s.oid) in kept):
        was, now = stored.mark["members"][str(tail.oid)], seen.members[str(tail.oid)]
        reported = now["inserted"] - was["inserted"] - was.get("taken", 0)
        if (
            most > 0
            and reported != tail.rows
            and (stray := stray_segment(db, tail, snapshot, most))
        ):
            found.append(stray)
            most -= stray.rows
    return found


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
) -> tuple[Network, _Drawn | None]:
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
    return grown, drawn and _draw_more(grown, drawn, extensions, rows)


def _draw_more(network: Network, drawn: _Drawn, extensions: list[Extension], rows: Rows) -> _Drawn:
    """Old states keep their chances, which the old rows were drawn with. New ones get their own."""
    totals = list(map(Inference(network).totals, range(len(extensions))))
    wanted, doublings = choose_doublings(network.columns, totals), dict[int, Codes]()
    for number, (states, moved) in enumerate(extensions):
        own = wanted.get(number, np.zeros(states.column.size, np.uint8))
        own[moved] = drawn.design.doublings.get(number, 0)
        doublings |= {number: own} if own.any() else {}
    drawing = Drawing(design := Design(drawn.design.rate, doublings), network.rows)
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
