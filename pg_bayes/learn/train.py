"""Learn a table's network within a budget of bytes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import log2

import numpy as np

from pg_bayes.errors import InvalidInput
from pg_bayes.learn import structure
from pg_bayes.learn.chow_liu import chow_liu_families, require_pomegranate
from pg_bayes.learn.count import count_cells
from pg_bayes.learn.cuts import choose_cuts, losses
from pg_bayes.learn.dictionary import Dictionaries
from pg_bayes.learn.joints import Joints
from pg_bayes.learn.scan import Progress, Scan
from pg_bayes.learn.states import States
from pg_bayes.learn.structure import Search
from pg_bayes.learn.survey import Rows, Survey
from pg_bayes.model.format import dump, family_part
from pg_bayes.model.network import Family, Network, View
from pg_bayes.model.trie import MAX_CELLS
from pg_bayes.store.catalog import Attribute, Table
from pg_bayes.store.database import Database, identifier

DEFAULT_SIZE = 4 * 2**20
STRUCTURES = ("junction-tree", "chow-liu")
_EXACT_CELLS = 2**20
_FAMILY_CELLS = 2**19


@dataclass(frozen=True)
class Options:
    columns: tuple[str, ...] | None = None
    max_size: int = DEFAULT_SIZE
    structure: str = "junction-tree"


@dataclass(frozen=True)
class Learned:
    network: Network
    left_out: dict[str, str]  # the reason for each column that the network lacks
    sample: Rows  # each column's states in a uniform sample: all rows, up to some millions


def learn(db: Database, table: Table, options: Options, progress: Progress) -> Learned:
    """Learn from the caller's REPEATABLE READ transaction, whose planner settings this changes.

    It must have search_path=pg_catalog, TimeZone=UTC, DateStyle=ISO and extra_float_digits=1.
    """
    _check(table, options)
    attributes, left_out = _choose_columns(table, options.columns)
    scan = Scan(db, table, attributes)
    budget = options.max_size - min(3000, options.max_size // 50)  # the rest is for notes
    if attributes:
        fitted = _Fitter(db, Survey(scan, progress), options, progress).fit(budget)
    else:
        fitted = Network(scan.rows, [], [], [], []), []
        fitted = fitted if _size(dump(fitted[0])) <= budget else None
    if fitted is None:
        raise InvalidInput(
            f"no model of {table.name} fits in {options.max_size:,} bytes",
            "Allow a larger size, or name fewer columns.",
        )
    return Learned(fitted[0], left_out, fitted[1])


def _size(parts):
    return sum(map(len, parts.values()))


class _Fitter:
    def __init__(self, db, survey, options, progress):
        self.survey, self.options, self.progress = survey, options, progress
        self.dictionaries = Dictionaries(db, survey.censuses)

    def use(self, states, cuts):
        self.states = states
        for n, s in enumerate(states):
            self.survey.estimate_distinct(n, s)
            s.column = replace(s.column, cuts=choose_cuts(s) if cuts else [])
        self.columns = [s.column for s in states]
        self.sample = self.survey.sample(states)

    def network(self, families, limit=MAX_CELLS):
        pieces = [self.sample] if self.survey.complete else self.survey.read_again(self.states)
        cells = count_cells(self.columns, families, pieces, limit)
        return cells and Network(
            self.survey.rows, self.columns, [c.name for c in self.columns], families, cells
        )

    def fit(self, budget):
        rows = self.survey.rows
        if states := self.dictionaries.whole(budget):
            self.use(states, False)
            own = sorted(
                (View(n, 0) for n in range(len(states))), key=lambda v: self.columns[v.column].size
            )
            if (
                rows <= _EXACT_CELLS
                or Joints(self.columns, self.sample, rows).of(dict(own)).cells < 1.5 * _EXACT_CELLS
            ):
                net = self.network([Family(None, (), tuple(own))], _EXACT_CELLS)
                if net and _size(dump(net)) <= budget:
                    return net, self.sample
        self.use(self.dictionaries.within(budget / 4), True)
        cap = min(MAX_CELLS // 2, max(_FAMILY_CELLS, budget // 8))
        search = Search(
            Joints(self.columns, self.sample, rows), [losses(s) for s in self.states], cap
        )
        from pg_bayes.model.format import dump_column

        room = budget - sum(len(dump_column(c)) for c in self.columns) - 20 * len(self.columns)
        fh = fr = 1.0
        best = None
        seen = []
        for attempt in range(8):
            hub = search.hub(room * structure.HUB_SHARE / fh)
            rest = search.refine(hub, (room * 0.98 - hub[-1].size * fh) / fr)
            families = [p.family for p in hub + rest]
            sig = [(f.given, f.own) for f in families]
            if sig not in seen:
                seen.append(sig)
                net = self.network(families)
                parts = dump(net)
            sizes = [len(parts[family_part(n)]) for n in range(len(families))]
            fh = sum(sizes[: len(hub)]) / hub[-1].size
            if rest:
                fr = sum(sizes[len(hub) :]) / sum(p.size for p in rest)
            self.progress(f"try {_size(parts)} {fh:.2f} {fr:.2f}", 0)
            if _size(parts) <= budget:
                if best is None or _size(parts) > best[0]:
                    best = _size(parts), net
                if _size(parts) > 0.92 * budget or attempt > 1:
                    break
            elif attempt > 1:
                room *= 0.97 * budget / _size(parts)
        return best and (best[1], self.sample)


def _check(table: Table, options: Options) -> None:
    if table.relkind not in ("r", "p", "m"):
        raise InvalidInput(
            f"{table.name} is not a table or a materialized view",
            "Train the tables that it reads, or a materialized view of it.",
            "42809",
        )
    if options.structure not in STRUCTURES:
        raise InvalidInput(
            f"unknown structure {options.structure!r}", f"Choose {' or '.join(STRUCTURES)}."
        )
    if options.structure == "chow-liu":
        require_pomegranate()


def _choose_columns(
    table: Table, names: tuple[str, ...] | None
) -> tuple[list[Attribute], dict[str, str]]:
    known = [attribute.name for attribute in table.attributes]
    for name in names or ():
        if name not in known:
            raise InvalidInput(
                f"column {identifier(name)} of {table.name} does not exist",
                f"Its columns are: {', '.join(known)}.",
                "42703",
            )
    wanted = [a for a in table.attributes if names is None or a.name in names]
    left_out = {a.name: f"type {a.declared_type} is not supported" for a in wanted if not a.kind}
    return [attribute for attribute in wanted if attribute.kind], left_out
