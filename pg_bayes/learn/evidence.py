"""Spend the bytes that a network leaves: on cliques that are exact, and on a sample."""

from collections.abc import Iterable
from dataclasses import replace

from pg_bayes.learn.cliques import MAX_CLIQUES, CliqueSearch, build_clique, clique_family
from pg_bayes.learn.count import count_cells
from pg_bayes.learn.design import choose_doublings, rate_for
from pg_bayes.learn.joints import Joints, Levels
from pg_bayes.learn.reading.scan import Progress
from pg_bayes.learn.sample import Drawing, row_bytes
from pg_bayes.learn.survey import Rows
from pg_bayes.model.design import Design
from pg_bayes.model.format import SAMPLE_PART, clique_part, dump, dump_clique
from pg_bayes.model.inference import Inference
from pg_bayes.model.network import Clique, Family, Network, View
from pg_bayes.model.trie import MAX_CODES

Parts = dict[str, bytes]

_SAMPLE_SHARE = 2 / 3  # at least, of those bytes
_OPTIMISM = 1.5  # draw more rows than seem to fit, since a large sample compresses better
_MOST_CELLS = 2.5  # of a clique, for each that a family of the tree is planned to have


def add_evidence(
    network: Network,
    parts: Parts,
    surveyed: Rows,
    table: Iterable[Rows] | None,
    budget: int,
    max_cells: int,
    progress: Progress,
) -> tuple[Network, Parts]:
    """`surveyed` is a uniform sample, and `table` all rows, unless those stay on other servers."""
    progress("choosing cliques", 0.0)
    inference, room = Inference(network), budget - size_of(parts)
    totals = list(map(inference.totals, range(len(network.names))))
    most, each = most_sampled(network, max_cells), row_bytes(network, surveyed)
    design = Design(1.0, choose_doublings(network.columns, totals) if table else {})
    design = design._replace(rate=rate_for(min(most, _OPTIMISM * room / each), design, totals))
    if table is None:
        chance = len(surveyed[0]) / network.rows
        drawing = Drawing(design._replace(rate=min(design.rate, chance)), network.rows)
        drawing.draw(surveyed, chance)
        return with_sample(network, parts, drawing, budget, max_cells)

    room -= int(min(_SAMPLE_SHARE * room, most * each))
    columns, made = list(network.columns), dict[tuple[View, ...], tuple[Clique, bytes]]()
    joints, drawing = Joints(columns, surveyed, network.rows), Drawing(design, network.rows)
    whole = len(surveyed[0]) == network.rows

    def count(families: list[Family], pieces: Iterable[Rows], rows: int) -> None:
        counted = count_cells(columns, families, pieces, rows) or []
        for family, cells in zip(families, counted, strict=True):
            made.pop(family.own, None)
            if len(cells.counts) <= _MOST_CELLS * max_cells:
                clique = build_clique(replace(network, rows=rows), family, cells)
                made[family.own] = clique, dump_clique(clique)

    def measure(levels: Levels) -> float:
        progress("choosing cliques", len(made) / MAX_CLIQUES)
        count([family := clique_family(levels)], [surveyed], len(surveyed[0]))
        if family.own not in made:
            return 2 * room + 1
        (_, own), data = made[family.own]
        return len(data) * (1 if whole else max(joints.of(levels).cells / own.length(-1), 1))

    search = CliqueSearch(joints, 2 * max_cells)
    families = list(map(clique_family, search.choose(inference.relations.levels, room, measure)))
    count([] if whole else families, map(drawing.draw, table), network.rows)
    network, parts = replace(network, cliques=[]), dict(parts)
    for clique, data in (made[family.own] for family in families if family.own in made):
        if len(data) <= room:
            parts[clique_part(len(network.cliques))], room = data, room - len(data)
            network.cliques.append(clique)
    progress("storing its sample", 0.5)
    return with_sample(network, parts, drawing, budget, max_cells)


def with_sample(
    network: Network, known: Parts, drawing: Drawing, budget: int, max_cells: int
) -> tuple[Network, Parts]:
    """With as much of a drawing as fits beside all else, of which some parts are `known`."""
    network = replace(network, samples=())
    parts = dump(network, known)
    if found := drawing.fit(network, budget - size_of(parts), most_sampled(network, max_cells)):
        network.samples, parts[SAMPLE_PART] = [found[0]], found[1]
    return network, parts


def most_sampled(network: Network, max_cells: int) -> int:
    return min(max_cells, MAX_CODES // 16 // len(network.names))


def size_of(parts: Parts) -> int:
    return sum(map(len, parts.values()))
