"""pg-bayes demo: real flights on the embedded server, with estimates beside the true answers."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pg_bayes.cli.options import folder_option
from pg_bayes.cli.server import server_command, start_and_announce

if TYPE_CHECKING:
    from pg_bayes.client.connection import Connection

# Each is an aggregate and a filter.
_QUESTIONS = (
    ("SUM(distance)", "carrier = '9E'"),
    ("COUNT(*)", "origin = 'JFK' AND dest = 'LAX'"),
    ("COUNT(*)", "dest = 'LAX' AND dep_delay > 30"),
    ("AVG(air_time)", "carrier = 'UA' AND distance > 900"),
    ("AVG(arr_delay)", "dep_delay BETWEEN 60 AND 120"),
    ("SUM(air_time)", "month IN (6, 7) AND dest = 'ORD'"),
    ("COUNT(*)", "dep_time IS NULL AND month = 2"),
    ("COUNT(*)", "carrier = 'B6' OR hour >= 20"),
)
_RUNS = 3


@click.command()
@folder_option
def demo(folder: Path | None) -> None:
    """Train on real flights, and compare estimates with the truth.

    It starts the embedded server, and leaves it running for you to try queries of your own.

    \b
    Examples:
      pg-bayes demo
      pg-bayes demo --dir /var/tmp/flights
    """
    import pg_bayes
    from pg_bayes.cli.models import train_with_progress
    from pg_bayes.client.connection import open_connection
    from pg_bayes.client.flights import CREDIT, load_flights

    dsn = start_and_announce(folder)
    with open_connection(dsn) as connection:
        load_flights(connection)
        if not _has_working_model(connection):
            with pg_bayes.connect(dsn) as client:
                train_with_progress(client, "flights")
        _print_comparison(connection)
    example = _query(*_QUESTIONS[0]).replace("'", "''")
    click.echo(
        f"Data: {CREDIT}.\n\n"
        f"Open psql:\n    {server_command('psql', folder)}\n"
        f"and try:\n    SELECT bn_aqp('{example}');\n"
        f"Stop the server when you are done:\n    {server_command('stop', folder)}"
    )


def _query(aggregate: str, condition: str) -> str:
    return f"SELECT {aggregate} FROM flights WHERE {condition}"


def _has_working_model(connection: "Connection") -> bool:
    import psycopg

    try:
        connection.execute("SELECT bn_count('flights', 'distance > 0', fallback => false)")
    except psycopg.DatabaseError:
        return False
    return True


def _print_comparison(connection: "Connection") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(
        "SELECT ... FROM flights",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
        caption=f"Times are round trips: the best of {_RUNS}, on a warm connection.",
        caption_justify="left",
    )
    for heading in ("Estimate", "True", "Error", "bn_aqp", "Exact"):
        table.add_column(heading, justify="right", no_wrap=True)
    for aggregate, condition in _QUESTIONS:
        query = _query(aggregate, condition)
        # Without the fallback, every figure in this column is the model's own.
        answer, model_time = _timed(connection, "SELECT bn_aqp(%s, 'infinity', false)", query)
        exact, exact_time = _timed(connection, query)
        estimate, truth = next(iter(answer.values())), float(exact)
        digits = 2 if aggregate.startswith("AVG") else 0
        table.add_row(
            f"[bold]{aggregate}[/] WHERE\n{condition}",
            f"{estimate:,.{digits}f}",
            f"{truth:,.{digits}f}",
            f"{abs(estimate / truth - 1):.2%}",
            f"{model_time * 1000:.2f} ms",
            f"{exact_time * 1000:.0f} ms",
        )
    Console().print(table)


def _timed(connection: "Connection", query: str, *parameters: str) -> tuple[Any, float]:
    from pg_bayes.client.connection import fetch_value

    times = []
    for _ in range(_RUNS):
        start = time.perf_counter()
        value = fetch_value(connection, query, *parameters)
        times.append(time.perf_counter() - start)
    return value, min(times)
