"""Carry links and samples over to a refreshed model, reading only what its new rows join."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.engine.memo import Memo
from pg_bayes.learn.dependence import count_bridge, level_within
from pg_bayes.learn.design import choose_doublings, extended
from pg_bayes.learn.joins.drawing import Step, fitted, read_places, read_sample
from pg_bayes.learn.joins.link import SAMPLE_ROWS, equal_keys, observe_join
from pg_bayes.learn.joins.measure import in_snapshot
from pg_bayes.learn.joins.sample import most_matches
from pg_bayes.learn.joins.sides import Reader, Side, find_side
from pg_bayes.learn.reading.scan import Progress
from pg_bayes.learn.reading.segments import Segment
from pg_bayes.learn.reading.settings import pinned
from pg_bayes.learn.states import moved_bins
from pg_bayes.model.design import Design
from pg_bayes.model.network import Network, View
from pg_bayes.store import links, samples
from pg_bayes.store.changes import on_pages
from pg_bayes.store.database import Database, identifier
from pg_bayes.store.links import MAX_BINS, Link
from pg_bayes.store.samples import PLACE, Drawn, Part


class Growth(NamedTuple):
    """What a refresh added to a table's model."""

    oid: int
    before: Network
    moved: list[Codes]  # what each old state of each column has become
    segments: list[Segment]  # of the new rows


class _Sample(NamedTuple):
    parts: list[Part]
    trainings: list[str]
    design: Design
    drawn: list[Drawn]


class Carrier:
    """Make this while the old model is stored, and call `carry` once the new one is."""

    def __init__(self, db: Database, growth: Growth) -> None:
        self._db, self._growth = db, growth
        self._sides: Memo[int, Side | None] = Memo(lambda oid: find_side(db, oid, ()))
        self._links, self._samples = in_snapshot(db, self._read) or ([], [])

    def carry(self, progress: Progress) -> list[int]:
        """Store all that can be carried over, and give the roots of those samples."""
        progress("extending its joins", 0.0)
        for link, training in self._links:
            if found := in_snapshot(self._db, self._link, link, training):
                with pinned(self._db):
                    links.save_link(self._db, *found)
        roots = []
        for number, sample in enumerate(self._samples, 1):
            progress("extending its joins", number / (len(self._samples) + 1))
            if parts := in_snapshot(self._db, self._sample, sample):
                with pinned(self._db):
                    samples.save_sample(self._db, parts)
                roots.append(sample.parts[0].relation)
        return roots

    def _read(self) -> tuple[list[tuple[Link, str]], list[_Sample]]:
        """Each link with the other table's training, and the samples."""
        oid, kept = self._growth.oid, []
        others = (
            (k, k.left if k.right == oid else k.right) for k in links.read_links(self._db, oid)
        )
        linked = [(k, side.training) for k, o in others if o != oid and (side := self._sides[o])]
        for root in samples.roots_with(self._db, oid):
            numbers = samples.read_parts(self._db, root)
            sides = [side for part in numbers if (side := self._sides[part.relation])]
            if len(sides) > 1 and list(numbers.values()) == list(range(len(sides))):
                wanted = [
                    (p, n, side.network)
                    for (p, n), side in zip(numbers.items(), sides, strict=True)
                ]
                if found := samples.read_drawn(self._db, root, wanted, placed=True):
                    kept.append(_Sample(list(numbers), [side.training for side in sides], *found))
        return linked, kept

    def _current(self, oids: Sequence[int], trainings: Sequence[str]) -> list[Side] | None:
        """Some tables in this snapshot, unless another's model or columns have changed too."""
        self._sides.clear()
        sides = []
        for oid, training in zip(oids, trainings, strict=True):
            if not (side := self._sides[oid]) or not set(side.network.names) <= set(side.intact):
                return None
            if oid != self._growth.oid and side.training != training:
                return None
            sides.append(side)
        return sides

    def _new_rows(self, side: Side) -> str:
        sources = [
            f"{segment.source} AND {on_pages(pages.start, pages.stop)}"
            for segment in self._growth.segments
            for pages in segment.pages
        ]
        return side.rows(sources or [f"{side.table.sql} WHERE false"])

    def _link(self, link: Link, training: str) -> tuple[Link, tuple[str, str]] | None:
        if link.misses is not None or not (sides := self._current(link[:2], [training] * 2)):
            return None
        left, right = (
            sides[0]._replace(keys=link.left_columns),
            sides[1]._replace(keys=link.right_columns),
        )
        axis = int(link.right == self._growth.oid)
        ours, theirs = (self._new_rows(s) if n == axis else s.rows() for n, s in enumerate(sides))
        joined = f"{ours} AS l JOIN {theirs} AS r ON {equal_keys(left, right)}"
        ((rows,),) = self._db.rows(f"SELECT count(*) FROM {joined}")
        if bridge := link.bridge:
            view, counts = self._rebinned(bridge.counts, axis, bridge[:2][axis], sides[axis])
            if max(counts.shape) > MAX_BINS:
                return None
            bridge = bridge._replace(right=view) if axis else bridge._replace(left=view)
            readers = Reader(left, bridge.left, "l"), Reader(right, bridge.right, "r")
            if found := observe_join(self._db, readers, joined, SAMPLE_ROWS / max(rows, 1)):
                one, other = found
                counts += count_bridge(one, other, rows).counts
            bridge = bridge._replace(counts=counts)
        return link._replace(rows=link.rows + rows, bridge=bridge), (left.training, right.training)

    def _rebinned(self, counts: Values, axis: int, view: View, side: Side) -> tuple[View, Values]:
        """A bridge's counts by the new model's bins, or by coarser ones if those are too many."""
        old, new = self._growth.before.columns[view.column], side.network.columns[view.column]
        level = min(view.level, level_within(new, MAX_BINS))
        bins = moved_bins(old, new, self._growth.moved[view.column], view.level)
        bins = new.coarsen(view.level, level).take(bins)
        found = np.zeros((new.bins(level), counts.shape[1 - axis]))
        np.add.at(found, bins, np.moveaxis(counts, axis, 0))
        return View(view.column, level), np.moveaxis(found, 0, axis)

    def _sample(self, sample: _Sample) -> list[tuple[Part, str, bytes]] | None:
        """Draw afresh among the root's rows that are new or lead to new ones. Keep the others."""
        sides = self._current([part.relation for part in sample.parts], sample.trainings)
        if not sides or sides[0].changes.doubt or sides[0].changes.restored:
            return None
        design, drawn, steps, touched = sample.design, list(sample.drawn), [], []
        for number, (part, side, own) in enumerate(zip(sample.parts, sides, drawn, strict=True)):
            most = own.most
            if part.relation == self._growth.oid:
                pairs = zip(self._growth.moved, own.states, strict=True)
                drawn[number] = own._replace(states=[moved.take(old) for moved, old in pairs])
                touched.append(_leading_to(self._new_rows(side), number, sample.parts, sides))
                if number:
                    most = max(most, most_matches(self._db, part, side, self._new_rows(side)))
            steps.append(Step(part, side, most))
        if sample.parts[0].relation == self._growth.oid:
            columns = sides[0].network.columns
            totals = list(map(sides[0].inference.totals, range(len(columns))))
            wanted = choose_doublings(columns, totals, rare=False)
            design = extended(design, wanted, list(map(len, totals)), self._growth.moved)
        roots = f"({' UNION '.join(touched)})"
        listed = f"SELECT string_agg(oidsend(tableoid) || tidsend(ctid), '') FROM {roots} AS r"
        assert drawn[0].places is not None
        stale = np.isin(
            drawn[0].places.view("S10"), read_places(self._db.rows(listed)[0][0]).view("S10")
        )
        seed = sum(side.network.rows for side in sides) % 10007 / 10007
        both = list(map(_appended, drawn, read_sample(self._db, steps, design, roots, seed)))
        kept = np.append(~stale, np.ones(both[0].rows - len(stale), np.bool_))
        return fitted(steps, design, both, kept.nonzero()[0])


def _leading_to(rows: str, number: int, parts: Sequence[Part], sides: Sequence[Side]) -> str:
    """The root's rows that lead to some of a part's."""
    while (parent := parts[number].parent) is not None:
        pairs = sorted(parts[number].pairs)
        equal = " AND ".join(f"c.{identifier(a)} = p.{identifier(b)}" for a, b in pairs)
        matched = f"EXISTS (SELECT FROM {rows} AS c WHERE {equal})"
        rows, number = f"(SELECT * FROM {sides[parent].rows()} AS p WHERE {matched})", parent
    return rows


def _appended(old: Drawn, new: Drawn) -> Drawn:
    return Drawn(
        old.rows + new.rows,
        [np.append(*pair) for pair in zip(old.states, new.states, strict=True)],
        np.append(old.matches, new.matches),
        np.append(old.matched, new.matched + old.rows),
        new.most,
        None
        if old.places is None or new.places is None
        else np.concatenate([old.places, new.places], dtype=PLACE),
    )
