"""Time per step as a building's locations and sensors grow together, sparse beside dense.

The model is that of Evers, Fokkinga and Apers: three rows of locations, and a sensor in each column
that reaches nine of them. This part needs no server: `python -m benchmarks.dynamic`.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from matplotlib.figure import Figure

from benchmarks.bench import Bench, timed
from pg_bayes.btl.dynamic import DynamicProgram
from pg_bayes.btl.sensors import sensor_network

LOCATIONS = (1_500, 3_000, 6_000, 15_000, 30_000, 60_000, 150_000)
ROWS = 3
STEPS, DENSE_STEPS, REPEATS = 5_000, 5, 5
# The dense tables may take this share of the free memory. A container may allow less than all.
MEMORY_SHARE = 0.25
SILENT = {"scan_*": False}
PLOT = Path(__file__).parents[1] / "docs" / "dynamic-scaling.png"


class Building:
    """A corridor in the middle row, with offices three columns wide on both sides."""

    def __init__(self, locations: int) -> None:
        self.locations = locations
        self.initial = np.full(locations, 1 / locations)
        here = np.arange(locations)
        column, row = divmod(here, ROWS)
        east = here[(here + ROWS < locations) & ((row == 1) | (column % 3 != 2))]
        doors = here[(row < ROWS - 1) & (column % 3 == 1)]
        self.sources = np.concatenate((here, east, east + ROWS, doors, doors + 1))
        self.targets = np.concatenate((here, east + ROWS, east, doors + 1, doors))
        self.chances = 1 / np.bincount(self.sources)[self.sources]
        self.sensors = {}
        for own in range(locations // ROWS):
            reach = here[max(own - 1, 0) * ROWS : (own + 2) * ROWS]
            distance = abs(column[reach] - own) + abs(row[reach] - 1)
            self.sensors[f"scan_{own}"] = (reach, 0.8 - 0.2 * distance)

    def walk(self, steps: int) -> list[dict[str, bool]]:
        """The sensors that see a device in each step of a random walk."""
        random = np.random.default_rng(0)
        here, readings = self.locations // 2, []
        for _ in range(steps):
            here = random.choice(self.targets[self.sources == here])
            near = [f"scan_{here // ROWS + offset}" for offset in (-1, 0, 1)]
            seen = {}
            for name in filter(self.sensors.__contains__, near):
                reach, chances = self.sensors[name]
                if random.random() < chances[here - reach[0]]:
                    seen[name] = True
            readings.append(seen)
        return readings

    def program(self) -> DynamicProgram:
        moves = (self.sources, self.targets, self.chances)
        return DynamicProgram(sensor_network(self.initial, moves, self.sensors))

    @property
    def dense_bytes(self) -> int:
        return 8 * self.locations * (self.locations + 2 * len(self.sensors))

    def dense_filter(self) -> Callable[[list[dict[str, bool]]], np.ndarray]:
        """The paper's equation 14 on arrays. It gives the last step's distribution."""
        # np.zeros would leave untouched pages sharing one frame, and reading those is too quick.
        transition = np.full((self.locations, self.locations), 0.0)
        transition[self.sources, self.targets] = self.chances
        tables = {}
        for name, (reach, chances) in self.sensors.items():
            seen = np.bincount(reach, chances, self.locations)
            tables[name] = np.stack((1 - seen, seen))

        def run(readings: list[dict[str, bool]]) -> np.ndarray:
            belief = self.initial
            for reading in readings:
                # On one core, as the sparse plan is. BLAS's threads would add noise of their own.
                belief = np.einsum("i,ij->j", belief, transition)
                for name, table in tables.items():
                    belief *= table[int(name in reading)]
                belief /= belief.sum()
            return belief

        return run


class Trial:
    """One building's times, in seconds. Each is the best so far."""

    def __init__(self, locations: int) -> None:
        self.building = Building(locations)
        self._program = self.building.program()
        self._readings = self.building.walk(STEPS)
        self.planning = self._per_step(self._program.filter, 0)
        self.first_step = self.filtering = self.smoothing = np.inf
        self.dense = self._time_dense()

    def repeat(self) -> None:
        # All locations are possible at the start, so the first step costs more. The means count it.
        self.first_step = min(self.first_step, self._per_step(self._program.filter, 1))
        self.filtering = min(self.filtering, self._per_step(self._program.filter, STEPS))
        self.smoothing = min(self.smoothing, self._per_step(self._program.smooth, STEPS))

    def __str__(self) -> str:
        building = self.building
        needs = f"needs {building.dense_bytes / 2**30:,.0f} GiB"
        return (
            f"{building.locations:>10,}{len(building.sensors):>9,}{self.planning:>10.2f} s"
            f"{self.first_step * 1e3:>9.1f} ms"
            f"{self.filtering * 1e3:>9.3f} ms{self.smoothing * 1e3:>9.3f} ms"
            f"{f'{self.dense * 1e3:,.2f} ms' if self.dense else needs:>15}"
        )

    def _per_step(self, method: Callable[..., object], steps: int) -> float:
        return timed(partial(method, self._readings[:steps], otherwise=SILENT)) / max(steps, 1)

    def _time_dense(self) -> float | None:
        if self.building.dense_bytes > MEMORY_SHARE * psutil.virtual_memory().available:
            return None
        dense_filter, few = self.building.dense_filter(), self._readings[:DENSE_STEPS]
        answer = self._program.filter(few, otherwise=SILENT)[-1]
        found = np.bincount([*map(int, answer)], [*answer.values()], self.building.locations)
        np.testing.assert_allclose(found, dense_filter(few), atol=1e-12)
        return min(timed(dense_filter, few) for _ in range(REPEATS)) / DENSE_STEPS


def run(bench: Bench | None = None) -> None:
    trials = [Trial(locations) for locations in LOCATIONS]
    # The sizes take turns, so that a busy moment does not count against one of them.
    for trial in trials * REPEATS:
        trial.repeat()

    print(f"Dynamic networks: mean time of {STEPS:,} steps, as locations and sensors grow together")
    print(" locations  sensors  plan, once  first step      filter      smooth   dense filter")
    print(*trials, sep="\n")
    first, last = trials[0], trials[-1]
    print(
        f"From {LOCATIONS[0]:,} to {LOCATIONS[-1]:,} locations, a step takes"
        f" {last.filtering / first.filtering:.2f} times as long to filter"
        f" and {last.smoothing / first.smoothing:.2f} to smooth (target: at most 2)."
    )
    if len(dense := [(t.building.locations, t.dense) for t in trials if t.dense]) > 1:
        power = np.polyfit(*np.log(dense).T, 1)[0]
        print(f"Dense time grows as locations to the power {power:.2f} (the paper: 2).")
    _plot(trials)
    print(f"Wrote {PLOT}")


def _plot(trials: list[Trial]) -> None:
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    lines = {
        "dense filter, while it fits in memory": ("#c2410c", [t.dense for t in trials]),
        "sparse smooth": ("#0f766e", [t.smoothing for t in trials]),
        "sparse filter": ("#1d4ed8", [t.filtering for t in trials]),
    }
    for label, (color, seconds) in lines.items():
        axes.loglog(LOCATIONS, np.array(seconds, float) * 1e3, "o-", color=color, label=label)
    axes.set_xticks(LOCATIONS, [f"{locations:,}" for locations in LOCATIONS])
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="locations, with a sensor for every three", ylabel="milliseconds per step")
    axes.minorticks_off()
    axes.grid(color="#e5e7eb")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(PLOT, dpi=100)


if __name__ == "__main__":
    run()
