"""The command that compares a model's estimates with true aggregates, or plans with plans."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from pg_bayes.cli.models import open_client
from pg_bayes.cli.options import dsn_option
from pg_bayes.errors import Error, InvalidInput, SetupError

if TYPE_CHECKING:
    from pg_bayes.report.plans import PlansReport
    from pg_bayes.report.results import Report
    from pg_bayes.report.wording import Section

_FILE = click.Path(readable=False, path_type=Path)  # checked later, for a message of one line
_LONGEST_SQL = 240
_BESIDE_SQL = 3  # more columns would leave it no room in a terminal
_SQL_BESIDE_TIMES = 40
_LONGEST_TIMEOUT = 86_400


@click.command()
@click.argument("table", required=False)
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
@click.option("--plans", is_flag=True, help="Time --queries with pg_bayes.planner off and on.")
@click.option(
    "--timeout", default=60.0, show_default=True, metavar="S", help="Seconds for a run of --plans."
)
@dsn_option
def report(
    table: str | None,
    queries: Path | None,
    html: Path | None,
    as_json: bool,
    fail_above: float | None,
    count: int,
    seed: int,
    max_error: float | None,
    plans: bool,
    timeout: float,
    dsn: str | None,
) -> None:
    """Compare a model's estimates with true aggregates. Each query also runs exactly, read-only.

    \b
    Examples:
      pg-bayes report flights --html flights.html
      pg-bayes report flights --queries dashboard.sql --json
      pg-bayes report flights --fail-above 0.05 || pg-bayes train flights
      pg-bayes report --plans --queries workload.sql
    """
    from pg_bayes.cli.tables import progress_bar
    from pg_bayes.client.api import connect

    _check_options(queries, html, fail_above)
    if plans:
        _report_plans(queries, html, as_json, timeout, dsn)
        return
    if table is None:
        raise click.UsageError("Missing argument 'TABLE'.")
    if _given("timeout"):
        raise InvalidInput("--timeout is for --plans", "Drop it, or add --plans.")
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


def _report_plans(
    queries: Path | None, html: Path | None, as_json: bool, timeout: float, dsn: str | None
) -> None:
    from pg_bayes.cli.tables import progress_bar
    from pg_bayes.client.database import ClientDatabase
    from pg_bayes.client.hook import is_loaded
    from pg_bayes.report.plans import compare_plans
    from pg_bayes.report.queries import given
    from pg_bayes.report.timing import Stopwatch

    if not queries:
        raise InvalidInput("--plans needs a workload", "Name its file with --queries.")
    if _given("table", "fail_above", "max_error"):
        raise InvalidInput("--plans takes no table, --fail-above or --max-error", "Drop them.")
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InvalidInput("--timeout must be above 0, and at most a day", "Give it in seconds.")
    sources = given(queries)
    with open_client(dsn) as client:
        connection = client.connection
        if not is_loaded(connection):
            raise SetupError(
                "the planner module is not loaded in this database",
                "Run pg-bayes install there; pg-bayes doctor says what is missing.",
            )
        with progress_bar("Timing plans") as progress:
            stopwatch = Stopwatch(connection, timeout)
            made = compare_plans(ClientDatabase(connection), stopwatch, sources, progress)
    if html:
        html.write_text(made.to_html(), encoding="utf-8")
    if as_json:
        click.echo(made.to_json())
    else:
        _print_plans(made)


def _given(*names: str) -> bool:
    origin = click.get_current_context().get_parameter_source
    return ParameterSource.COMMANDLINE in map(origin, names)


def _check_options(queries: Path | None, html: Path | None, fail_above: float | None) -> None:
    """Find what is wrong before the long work."""
    if fail_above is not None and not 0 <= fail_above < 1:
        raise InvalidInput("--fail-above must be from 0 to below 1", "For 5%, write 0.05.")
    if queries and _given("count", "seed"):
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
        _print_listing(section, _BESIDE_SQL, _LONGEST_SQL)
    click.echo(wording.describe(made))


def _print_plans(made: "PlansReport") -> None:
    from pg_bayes.cli.tables import print_table
    from pg_bayes.report import plans_wording

    for section in plans_wording.listings(made):
        _print_listing(section, len(section.names), _SQL_BESIDE_TIMES)
    if headlines := plans_wording.headlines(made):
        print_table(["", "In short"], headlines)
        click.echo()
    click.echo(made.verdict)


def _print_listing(section: "Section", columns: int, longest_sql: int) -> None:
    from pg_bayes.cli.tables import print_table
    from pg_bayes.report.wording import shorten

    texts = (shorten(sql, longest_sql) for sql in section.queries)
    rows = [[*row[:columns], text] for row, text in zip(section.rows, texts, strict=True)]
    print_table([*section.names[:columns], "SQL"], rows, section.title)
    click.echo()
