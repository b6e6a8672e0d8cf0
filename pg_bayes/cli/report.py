"""The command that compares a model's estimates with true aggregates."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from pg_bayes.cli.models import open_client
from pg_bayes.cli.options import dsn_option
from pg_bayes.errors import Error, InvalidInput

if TYPE_CHECKING:
    from pg_bayes.report.results import Report

_FILE = click.Path(readable=False, path_type=Path)  # checked later, for a message of one line
_LONGEST_SQL = 240
_BESIDE_SQL = 3  # more columns would leave it no room in a terminal


@click.command()
@click.argument("table")
@click.option("--queries", type=_FILE, metavar="FILE", help="Run these, and not drawn ones.")
@click.option("--html", type=_FILE, metavar="FILE", help="Also write a page with plots.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as one JSON object.")
@click.option(
    "--fail-above",
    type=float,
    metavar="X",
    help="Fail if the 95th percentile of the error of the answers used is above this share."
    " Outside a terminal, a check that passes prints nothing.",
)
@click.option("--count", default=200, show_default=True, metavar="N", help="Queries to draw.")
@click.option("--seed", default=1, show_default=True, metavar="S", help="Which ones to draw.")
@click.option(
    "--max-error",
    type=float,
    metavar="E",
    help="The bound up to which an answer is used: 0.1, inf.",
)
@dsn_option
def report(
    table: str,
    queries: Path | None,
    html: Path | None,
    as_json: bool,
    fail_above: float | None,
    count: int,
    seed: int,
    max_error: float | None,
    dsn: str | None,
) -> None:
    """Compare a model's estimates with true aggregates. Each query also runs exactly, read-only.

    \b
    Examples:
      pg-bayes report flights --html flights.html
      pg-bayes report flights --queries dashboard.sql --json
      pg-bayes report flights --fail-above 0.05 || pg-bayes train flights
    """
    from pg_bayes.cli.tables import progress_bar
    from pg_bayes.client.api import connect

    _check_options(queries, html, fail_above)
    quiet = fail_above is not None and not sys.stdout.isatty()  # cron mails any output
    opened = connect(dsn) if quiet else open_client(dsn)
    with opened as client, progress_bar(f"Comparing {table}") as progress:
        made = client.report(table, queries, count, seed, max_error, progress)
    if html:
        html.write_text(made.to_html(), encoding="utf-8")
    if as_json:
        click.echo(made.to_json())
    elif not quiet:
        _print(made)
    if fail_above is not None and (failure := made.failure(fail_above)):
        raise Error(failure, "Run the report without --fail-above to see why.")


def _check_options(queries: Path | None, html: Path | None, fail_above: float | None) -> None:
    """Find what is wrong before the long work."""
    if fail_above is not None and not 0 <= fail_above < 1:
        raise InvalidInput("--fail-above must be from 0 to below 1", "For 5%, write 0.05.")
    origin = click.get_current_context().get_parameter_source
    if queries and ParameterSource.COMMANDLINE in (origin("count"), origin("seed")):
        raise InvalidInput("--count and --seed are for drawn queries", "Drop them, or --queries.")
    if not html:
        return
    if queries and html.resolve() == queries.resolve():
        raise InvalidInput(f"--html would overwrite the queries in {queries}", "Name another file.")
    is_new = not html.exists()
    html.open("a").close()  # an earlier page stays until there is a new one
    if is_new:
        html.resolve().unlink()


def _print(made: "Report") -> None:
    from pg_bayes.cli.tables import print_table
    from pg_bayes.report import wording

    if headlines := wording.headlines(made.summary):
        print_table(["", "In short"], headlines)
        click.echo()
    for section in wording.figures(made.summary):
        print_table([section.title, *section.names[1:]], section.rows)
        click.echo()
    for section in wording.listings(made):
        texts = (wording.shorten(sql, _LONGEST_SQL) for sql in section.queries)
        rows = [[*row[:_BESIDE_SQL], text] for row, text in zip(section.rows, texts, strict=True)]
        print_table([*section.names[:_BESIDE_SQL], "SQL"], rows, section.title)
        click.echo()
    click.echo(wording.describe(made))
