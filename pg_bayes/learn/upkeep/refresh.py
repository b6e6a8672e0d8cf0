"""Count the rows that were added at a table's end into the structure that its model has."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from math import ceil

import numpy as np

from pg_bayes.engine.factors import Sparse
from pg_bayes.learn.count import count_cells
from pg_bayes.learn.fit import EXACT_CELLS, family_cells
from pg_bayes.learn.misfit import RECENT_ROWS, recent_misfits
from pg_bayes.learn.reading.attributes import find_attribute
from pg_bayes.learn.reading.scan import Chunk, Progress, Scan
from pg_bayes.learn.reading.segments import START, XIDS, Segment, find_segments, find_strays
from pg_bayes.learn.survey import Rows
from pg_bayes.learn.upkeep.extend import Extension, Outgrown, extend
from pg_bayes.model.inference import Inference
from pg_bayes.model.network import Network
from pg_bayes.model.packing import narrow
from pg_bayes.model.spots import MAX_SPOTS, Spot, moved_spot, read_spots, spell_spots
from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database
from pg_bayes.store.footprints import Footprint
from pg_bayes.store.models import Stored

MAX_MISFIT = 0.1  # a lesser one's spot keeps the bounds right, and seldom passes max_error
_SPREAD = 1.5
_LEFT_OVER = 0.1  # of the rows taken in: the other changes that may remain
_MORE_CELLS = 1.5  # than training allows a family
_PIECE_CODES = 2**24
_MAX_STRAYS = 2**17
_NOT_APPENDED = "it did not only grow"


def refresh(
    db: Database, table: Table, stored: Stored, seen: Footprint, max_size: int, progress: Progress
) -> Network:
    """Give the model with the new rows, and make `seen` its footprint. Or raise `Outgrown`.

    The transaction is as for `learn.train.learn`.
    """
    network, before = stored.network, stored.mark["members"]
    # Whatever lay past the last row that a model read, in the same file, is new to it.
    kept = {
        m: was for m, was in before.items() if was["file"] == seen.members.get(m, {}).get("file")
    }
    segments = find_segments(db, table, {int(m): tuple(was["last"]) for m, was in kept.items()})
    # An updated row lies at the end too, and would be counted twice.
    if any(was["updated"] != seen.members[m]["updated"] for m, was in kept.items()):
        raise Outgrown(_NOT_APPENDED, appended=False)
    strays = _strays(db, stored, seen, segments, kept)
    count = sum(segment.rows for segment in (*strays, *segments))
    if max(stored.added - count, stored.removed) > _LEFT_OVER * count:
        raise Outgrown(_NOT_APPENDED, appended=False)
    learned = stored.mark.get("learned", network.rows)
    if network.rows + count > 2 * learned:
        raise Outgrown("it has doubled")

    attributes = [find_attribute(table, name) for name in network.names]
    scan = Scan(db, attributes, strays + segments, network.rows + count)
    limit = EXACT_CELLS if network.exact else int(_MORE_CELLS * family_cells(max_size))
    earlier = Scan(db, attributes, _before(segments, kept, count), network.rows + count)
    if not attributes:
        network = replace(network, rows=network.rows + count)
    for piece in _pieces(scan.chunks("counting new rows", progress)) if attributes else ():
        network, extensions = _grow(db, scan, network, piece, limit)
        if network.exact:
            continue
        progress("checking", 0.0)
        recent = _encode(extensions, [*earlier.chunks("checking", progress), *piece])
        network = _audited(network, recent)

    for segment in segments:
        now = seen.members[str(segment.oid)]
        rows = segment.rows + sum(stray.rows for stray in strays if stray.oid == segment.oid)
        if was := kept.get(str(segment.oid)):
            now |= was | {"bytes": now["bytes"], "taken": was.get("taken", 0) + rows}
        now |= {"rows": now.get("rows", 0) + rows, "last": segment.last}
    seen.mark["learned"], seen.whole = learned, False
    return network


def _strays(
    db: Database, stored: Stored, seen: Footprint, segments: list[Segment], kept: Container[str]
) -> list[Segment]:
    """New rows that lie before the tails, where the counters tell of other rows than those."""
    missing, snapshot = stored.added - sum(s.rows for s in segments), stored.mark["snapshot"]
    # Once numbers repeat, an old row can look new, so no more are believed than were reported.
    repeats = int(seen.mark["snapshot"].split(":")[1]) >= XIDS
    most, found = min(missing, _MAX_STRAYS) if repeats else _MAX_STRAYS, []
    for tail in (s for s in segments if missing and str(s.oid) in kept):
        was, now = stored.mark["members"][str(tail.oid)], seen.members[str(tail.oid)]
        reported = now["inserted"] - was["inserted"] - was.get("taken", 0)
        if most > 0 and reported != tail.rows and (stray := find_strays(db, tail, snapshot, most)):
            found.append(stray)
            most -= stray.rows
    return found


def _before(segments: list[Segment], kept: dict[str, dict[str, int]], count: int) -> list[Segment]:
    """The newest rows that the model has already. In a few new ones, a drift would hide."""
    found, wanted = [], RECENT_ROWS - count
    for segment in sorted(segments, key=lambda s: (not s.rows, -s.oid)):
        if wanted > 0 and (rows := kept.get(str(segment.oid), {}).get("rows")):
            page = segment.after[0] - ceil(wanted / rows * (segment.after[0] + 1))
            after = max((page, 0), START)
            found.append(segment._replace(rows=min(rows, wanted), after=after, last=segment.after))
            wanted -= rows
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
    db: Database, scan: Scan, network: Network, piece: list[Chunk], limit: int
) -> tuple[Network, list[Extension]]:
    totals = Inference(network).totals
    extensions = [
        extend(db, transfer, column, totals(n), [chunk[n] for chunk in piece])
        for n, (transfer, column) in enumerate(zip(scan.transfers, network.columns, strict=True))
    ]
    columns, rows = [found.states.column for found in extensions], _encode(extensions, piece)
    start = [_moved(network, number, extensions) for number in range(len(network.families))]
    if not (cells := count_cells(columns, network.families, [rows], limit, start)):
        raise Outgrown("the model has grown too many cells")
    grown = replace(network, rows=network.rows + len(rows[0]), columns=columns, cells=cells)
    moved = {n: found.moved for n, found in enumerate(extensions)}
    sizes = {n: column.size for n, column in enumerate(columns)}
    return _with_spots(
        grown, [moved_spot(s, moved, sizes) for s in read_spots(network)]
    ), extensions


def _audited(network: Network, rows: Rows) -> Network:
    """With the places where some recent rows show it to be wrong, unless those are too many."""
    found, known = recent_misfits(network, rows), read_spots(network)
    for share, spot in found:
        # Where training could not mend a fault, it is tried again once that has spread.
        before = sum(_extent(old, rows) for old in known if [*old] == [*spot])
        if share > MAX_MISFIT and _extent(spot, rows) > _SPREAD * before:
            raise Outgrown(f"{share:.0%} of the new rows lie outside the model's bounds")
    spots = [misfit.spot for misfit in found]
    spots += [old for old in known if not any(_within(old, new) for new in spots)]
    if len(spots) > MAX_SPOTS:
        raise Outgrown("the model is wrong in too many places")
    return _with_spots(network, spots)


def _extent(spot: Spot, rows: Rows) -> int:
    """How many of some rows lie in a spot's stretch of time."""
    column, vector = next(iter(spot.items()))
    return int(np.count_nonzero(vector.take(rows[column])))


def _within(old: Spot, new: Spot) -> bool:
    return [*old] == [*new] and all(new[n][old[n] > 0].all() for n in [*old][:-1])


def _with_spots(network: Network, spots: list[Spot]) -> Network:
    return replace(network, notes=network.notes | {"spots": spell_spots(spots)})


def _encode(extensions: list[Extension], chunks: list[Chunk]) -> Rows:
    rows = [
        np.concatenate([found.states.encode(chunk[n]) for chunk in chunks])
        for n, found in enumerate(extensions)
    ]
    # A row that was put into a hole before the end may have a NULL that the model lacks.
    known = np.all(
        [r < e.states.column.size for r, e in zip(rows, extensions, strict=True)], axis=0
    )
    return rows if known.all() else [states[known] for states in rows]


def _moved(network: Network, number: int, extensions: list[Extension]) -> Sparse:
    """A family's cells, by the bins that its views have now."""
    family, cells = network.families[number], network.cells[number]
    given = [network.contexts.codes(number, view).take(cells.contexts) for view in family.given]
    views, sizes, codes = family.given + family.own, [], []
    for (column, level), old in zip(views, (*given, *cells.codes), strict=True):
        sizes.append(extensions[column].states.column.bins(level))
        bins = extensions[column].bins(network.columns[column], level)
        codes.append(narrow(bins, sizes[-1]).take(old))
    return Sparse(views, tuple(sizes), codes, cells.counts)
