"""Run some kinds of hostile table with one seed, for debugging."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import click

from benchmarks.hostile.kinds import KINDS
from benchmarks.hostile.summary import print_scores
from benchmarks.hostile.trial import trial
from pg_bayes.client.embedded import start_server, stop_server


@click.command()
@click.argument("kinds", nargs=-1, type=click.Choice(list(KINDS)))
@click.option("--seed", default=1, show_default=True)
@click.option("--rows", default=400_000, show_default=True, type=click.IntRange(1000))
@click.option("--size", default="1MB", show_default=True)
@click.option("--queries", default=200, show_default=True, type=click.IntRange(1))
@click.option("--dsn", help="Use this database, and leave the tables KIND_SEED and models in it.")
def main(
    kinds: tuple[str, ...], seed: int, rows: int, size: str, queries: int, dsn: str | None
) -> None:
    """Score some KINDS, or all, on a throwaway server.

    \b
    Example:
      python -m benchmarks.hostile cycles --seed 2
    """
    with nullcontext(dsn) if dsn else _throwaway_server() as database:
        scores = {
            kind: trial(database, kind, seed, rows, size, queries, keep=bool(dsn))
            for kind in kinds or KINDS
        }
    print_scores(scores, offenders=max(2, 10 // len(scores)))


@contextmanager
def _throwaway_server() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="pg_bayes-hostile-") as name:
        folder = Path(name).resolve()
        folder.chmod(0o755)  # a server that root starts runs as another user
        try:
            yield start_server(folder, {"shared_buffers": "512MB", "fsync": "off"}).dsn
        finally:
            stop_server(folder)


if __name__ == "__main__":
    main()
