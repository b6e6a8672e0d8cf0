"""Error against size, for pg_bayes and for a uniform sample."""

from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.accuracy import HEADINGS, Figures, cells, model_figures, sample_figures
from benchmarks.bench import Bench
from pg_bayes.cli.tables import format_size, print_table
from pg_bayes.client.api import parse_size

SIZES = {
    "flights3m": ("64kB", "256kB", "1MB", "4MB"),
    "flights": ("64kB", "128kB", "256kB", "512kB", "1MB"),
}
PLOT = Path(__file__).parents[1] / "docs" / "error-by-size.png"


class Trial(NamedTuple):
    model: Figures
    sample: Figures


def run(bench: Bench) -> None:
    trials: dict[str, list[Trial]] = {table: [] for table in SIZES}
    rows = []
    for table, sizes in SIZES.items():
        for size in sizes:
            stored, model = model_figures(bench, table, size)
            sampled, sample = sample_figures(bench, table, size)
            trials[table].append(Trial(model, sample))
            rows.append([f"{table}, {size}", f"pg_bayes ({format_size(stored)})", *cells(*model)])
            rows.append(["", f"a sample of {sampled:,} rows", *cells(*sample)])
    print_table(["table", "", *HEADINGS], rows, "Error by size")
    _plot(trials)


def _plot(trials: dict[str, list[Trial]]) -> None:
    figure = Figure(figsize=(7.6, 5.4), layout="constrained")
    grid = figure.subplots(2, len(trials), sharex="col", sharey="row")
    for (above, below), (table, found) in zip(grid.T, trials.items(), strict=True):
        sizes = [parse_size(size) for size in SIZES[table]]
        lines = {
            "uniform sample": ("#c2410c", [trial.sample for trial in found]),
            "pg_bayes": ("#1d4ed8", [trial.model for trial in found]),
        }
        for label, (color, figures) in lines.items():
            q_errors, means, _ = zip(*figures, strict=True)
            above.semilogx(sizes, means, "o-", color=color, label=label)
            below.loglog(sizes, q_errors, "o-", color=color)
        above.set_title(table)
        below.set_xticks(sizes, SIZES[table])
        below.set_xlabel("size allowed")
        below.yaxis.set_major_formatter("{x:g}")
    grid[0, 0].set(ylabel="mean error of aggregates, %", ylim=(0, None))
    grid[1, 0].set(ylabel="q-error of counts, 95th percentile", ylim=(1, None))
    grid[0, -1].legend(frameon=False)
    for axes in grid.flat:
        axes.minorticks_off()
        axes.grid(color="#e5e7eb")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PLOT, dpi=100)
