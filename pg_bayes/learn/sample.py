"""Draw the rows that vouch for a network, as states, and fit them into their bytes."""

import numpy as np

from pg_bayes.engine.factors import Values
from pg_bayes.learn.count import count_cells
from pg_bayes.learn.design import fit_rate, survivors
from pg_bayes.learn.survey import Rows
from pg_bayes.model.design import Design
from pg_bayes.model.format import dump_sample
from pg_bayes.model.network import Network, Sample, clique_families
from pg_bayes.model.trie import MAX_CELLS

_TRIAL_ROWS = 2**15


class Drawing:
    """The rows that a design has drawn so far. A lower rate keeps a random part of them."""

    def __init__(self, design: Design, seed: int) -> None:
        self._design, self._random = design, np.random.default_rng([1, seed])
        self._thinning = np.random.default_rng([2, seed])
        self._pieces: list[Rows] = []

    def add(self, rows: Rows) -> None:
        """Take in rows that were drawn by the same design."""
        self._pieces.append(rows)

    def draw(self, rows: Rows, chance: float = 1.0) -> Rows:
        """Draw from some rows, which had that `chance` to be among them. They are given back."""
        weights = self._design.weights(self._boosts(rows))
        drawn = (self._random.random(len(weights)) * weights * chance < 1).nonzero()[0]
        self.add([states.take(drawn) for states in rows])
        return rows

    def rows(self) -> Rows:
        return [np.concatenate(parts) for parts in zip(*self._pieces, strict=True)]

    def fit(self, network: Network, room: float, most: int) -> tuple[Sample, bytes] | None:
        """The largest sample of up to so many bytes and rows."""
        rows = self.rows()
        boosts, luck = self._boosts(rows), self._thinning.random(len(rows[0]))
        order = sorted(range(len(rows)), key=lambda column: network.columns[column].size)

        def encode(rate: float) -> tuple[float, tuple[Sample, bytes] | None]:
            kept = (luck < survivors(self._design, rate, boosts)).nonzero()[0]
            if not 0 < len(kept) <= min(most, MAX_CELLS):
                return len(kept) / min(most, MAX_CELLS), None
            drawn = network.binned({})
            drawn.rows, drawn.families = len(kept), clique_families(order, 0)
            piece = [states.take(kept) for states in rows]
            drawn.cells = count_cells(list(drawn.columns), drawn.families, [piece]) or ()
            sample = Sample(self._design._replace(rate=rate), drawn)
            data = dump_sample(sample)
            return len(data) / room, (sample, data)

        return fit_rate(self._design.rate, encode) if room > 0 else None

    def _boosts(self, rows: Rows) -> Values:
        return self._design.boosts(rows.__getitem__, len(rows[0]))


def row_bytes(network: Network, rows: Rows) -> float:
    """Roughly what a sampled row takes. In a larger sample than the trial, it takes less."""
    trial = Drawing(Design(1.0, {}), 0)
    trial.add([states[:: len(states) // _TRIAL_ROWS + 1] for states in rows])
    found = trial.fit(network, np.inf, MAX_CELLS)
    assert found
    return len(found[1]) / found[0].network.rows


def sampled_rows(sample: Sample) -> Rows:
    """A stored sample's rows, one by one."""
    cells, views = sample.network.cells[0], sample.network.families[0].own
    codes = {view.column: own for view, own in zip(views, cells.codes, strict=True)}
    return [codes[column].repeat(cells.counts.astype(np.intp)) for column in range(len(codes))]
