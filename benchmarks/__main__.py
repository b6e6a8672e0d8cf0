"""Print every figure beside its target and its peers."""

from importlib import import_module
from pathlib import Path

import click

from benchmarks.bench import Bench
from pg_bayes.client.embedded import stop_server
from pg_bayes.client.folders import home

PARTS = (
    "accuracy",
    "sizes",
    "trust",
    "texts",
    "pivots",
    "hostile",
    "speed",
    "interfaces",
    "fallbacks",
    "dashboards",
    "joins",
    "dynamic",
    "networks",
    "plans",
    "hook",
    "scale",
    "shards",
    "changes",
    "replay",
    "endurance",
)


@click.command()
@click.argument("shared", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--reuse", is_flag=True, help="Keep the models of the last run, and its server up.")
def main(shared: Path, parts: tuple[str, ...], reuse: bool) -> None:
    """Run the benchmarks, or some PARTS, on the reference folder SHARED.

    \b
    Example:
      python -m benchmarks ../shared accuracy
    """
    server = home() / "benchmarks"
    try:
        bench = Bench(shared, server, reuse)
        for part in parts or PARTS:
            import_module(f"benchmarks.{part}").run(bench)
            click.echo()
    finally:
        if not reuse:
            stop_server(server)


if __name__ == "__main__":
    main()
