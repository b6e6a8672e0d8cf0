"""pg-bayes retrain: bring models up to date, once or for ever."""

import sys
import time
from typing import TYPE_CHECKING

import click

from pg_bayes import connect
from pg_bayes.cli.models import open_client
from pg_bayes.cli.options import dsn_option
from pg_bayes.errors import Error

if TYPE_CHECKING:
    from pg_bayes.client.api import Client
    from pg_bayes.store.runs import Run


@click.command()
@click.argument("tables", nargs=-1, metavar="[TABLE]...")
@click.option("--watch", is_flag=True, help="Keep at it, also through a server's restart.")
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 86_400),
    default=10,
    show_default=True,
    metavar="SECONDS",
    help="How long --watch waits between passes.",
)
@dsn_option
def retrain(tables: tuple[str, ...], watch: bool, interval: float, dsn: str | None) -> None:
    """Retrain the tables that bn_schedule() has made due, or the named ones now.

    Each keeps the options of its last training. A table that has only grown is refreshed with its
    new rows. If one fails, the others are still trained, and the exit status is 1.

    \b
    Examples:
      psql -c "SELECT bn_schedule('flights', every => '1 day', changed => 0.01)"
      pg-bayes retrain --watch
      pg-bayes retrain flights
    """
    if watch and tables:
        raise click.UsageError("--watch follows the schedules, so it takes no TABLE.")
    client = open_client(dsn)
    if watch:
        _watch(client, interval)
    with client:
        runs = _one_pass(client, tables, patient=False)
    if not runs:
        click.echo("Nothing is due. See the schedules with: SELECT * FROM bn_schedules")
    sys.exit(any(run.failure for run in runs))


def _one_pass(client: "Client", tables: tuple[str, ...], patient: bool) -> "list[Run]":
    from pg_bayes.cli.tables import progress_bar

    runs = []
    with progress_bar("Retraining", transient=True) as progress:
        for run in client.retrainings(tables, progress, patient):
            hint = run.failure and run.failure.hint
            click.echo(f"{run.summary()} {hint or ''}".strip(), err=bool(run.failure))
            runs.append(run)
    return runs


def _watch(client: "Client", interval: float) -> None:
    from psycopg.conninfo import make_conninfo

    # The same server as at first, even if that was the embedded one and it is down for now.
    info, trouble = client.connection.info, None
    dsn = make_conninfo(info.dsn, password=info.password or None)
    while True:
        try:
            if client.connection.closed:
                client = connect(dsn)
            _one_pass(client, (), patient=True)
            if trouble:
                click.echo("The server answers again.", err=True)
            trouble = None
        except Error as error:
            if error.message != trouble:  # said once, however long it lasts
                click.echo(f"pg-bayes: {error.message}. Trying again.", err=True)
            trouble = error.message
        time.sleep(interval)
