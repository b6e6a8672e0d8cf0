"""The commands that train, list, drop and query models."""

import csv
import json
import sys
import time
from typing import TYPE_CHECKING, Any

import click

from pg_bayes.cli.options import announce_server, dsn_option
from pg_bayes.errors import InvalidInput

if TYPE_CHECKING:
    from pg_bayes.client.api import Client


@click.command()
@click.argument("tables", nargs=-1, required=True, metavar="TABLE...")
@click.option("--columns", metavar="A,B", help="Model only these columns.")
@click.option("--max-size", default="4MB", show_default=True, help="The most to store for a table.")
@click.option(
    "--join",
    "joins",
    multiple=True,
    metavar="T.A=U.B",
    help="A join that no foreign key declares. A longer key is T.A,B=U.C,D.",
)
@click.option(
    "--structure",
    type=click.Choice(["junction-tree", "chow-liu"]),
    default="junction-tree",
    show_default=True,
    help="chow-liu is a less accurate baseline, and needs the chow-liu extra.",
)
@dsn_option
def train(
    tables: tuple[str, ...],
    columns: str | None,
    max_size: str,
    joins: tuple[str, ...],
    structure: str,
    dsn: str | None,
) -> None:
    """Learn and store a model of each table. Writers are never blocked.

    \b
    Examples:
      pg-bayes train flights
      pg-bayes train sales.orders --columns region,amount,placed_at --max-size 1MB
      pg-bayes train flights planes --join flights.tailnum=planes.tailnum
    """
    from pg_bayes.client.sizes import parse_size

    options = {"max_size": parse_size(max_size), "structure": structure, "joins": joins}
    with open_client(dsn) as client:
        names = None if columns is None else _column_names(columns)
        train_with_progress(client, *tables, columns=names, **options)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each model.")
@dsn_option
def models(as_json: bool, dsn: str | None) -> None:
    """List the models that you may read.

    \b
    Example:
      pg-bayes models -d mydb
    """
    from dataclasses import asdict

    from pg_bayes.cli.tables import format_size, print_table

    with open_client(dsn) as client:
        found = client.models()
    if as_json:
        for model in found:
            click.echo(json.dumps(asdict(model), default=str, ensure_ascii=False))
    elif not found:
        click.echo("No models. Train one with: pg-bayes train TABLE")
    else:
        print_table(
            ["table", "version", "trained", "rows", "columns", "size", "error", "changed"],
            [
                [
                    m.relation,
                    str(m.version),
                    f"{m.trained_at:%Y-%m-%d %H:%M %Z}",
                    f"{m.rows:,}",
                    str(len(m.columns)),
                    format_size(m.bytes),
                    "" if m.error is None else f"{m.error:.2%}",
                    f"{m.changed:.2%}",
                ]
                for m in found
            ],
        )


@click.command()
@click.argument("table")
@dsn_option
def drop(table: str, dsn: str | None) -> None:
    """Remove a table's model and its schedule. The table itself stays.

    \b
    Example:
      pg-bayes drop flights
    """
    with open_client(dsn) as client:
        client.drop(table)
    click.echo(f"Dropped the model of {table}.")


# A query that begins with a comment is no option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("sql")
@click.option("--max-error", type=float, help="The error to accept, as a share: 0.1, or inf.")
@click.option("--fallback/--no-fallback", default=True, help="Whether the exact query may run.")
@click.option("--json", "as_json", is_flag=True, help="Print the rows as bn_aqp() gives them.")
@click.option("--explain", is_flag=True, help="Say how the query would be answered, and why.")
@click.option("--emit", type=click.Choice(["btl"]), help="Print a COUNT query as a program.")
@dsn_option
def query(
    sql: str,
    max_error: float | None,
    fallback: bool,
    as_json: bool,
    explain: bool,
    emit: str | None,
    dsn: str | None,
) -> None:
    """Answer a query from a model, or else exactly. With - it is read from standard input.

    \b
    Examples:
      pg-bayes query "SELECT carrier, AVG(arr_delay) FROM flights GROUP BY carrier"
      pg-bayes query --json --max-error 0.01 - < dashboard.sql
      pg-bayes query --emit btl "SELECT COUNT(*) FROM flights WHERE month = 7" > july.btl
    """
    from pg_bayes.cli.tables import print_table

    text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if sql == "-" else sql
    with open_client(dsn) as client:
        if emit:
            click.echo(client.export_btl(text), nl=False)
            return
        lines = client.explain(text) if explain else client.query_json(text, max_error, fallback)
    if as_json or explain:
        for line in lines:
            click.echo(line)
        return
    rows = [json.loads(line, parse_float=str) for line in lines]
    if not rows:
        click.echo("No rows.")
        return
    names = list(rows[0])[:-2]
    print_table(names, [[_cell(row, name) for name in names] for row in rows])
    source = "the model" if rows[0]["_source"] == "model" else "the exact query"
    click.echo(f"{_some(len(rows), 'row')}, from {source}.")


def open_client(dsn: str | None) -> "Client":
    """Connect, and say to what."""
    from pg_bayes.client.api import Client
    from pg_bayes.client.connection import open_connection

    connection = open_connection(dsn)
    announce_server(connection)
    return Client(connection)


def train_with_progress(client: "Client", *tables: str, **options: Any) -> None:
    """Train with a progress bar for each table, and say what came of it."""
    from pg_bayes.cli.tables import format_size, progress_bar

    joins: list[str] = []
    for table, training in client.trainings(tables, **options):
        start = time.perf_counter()
        with progress_bar(f"Training {table}") as progress:
            trained = training(progress)
        model, held = trained.model, ", held exactly" if trained.exact else ""
        click.echo(
            f"Trained {model.relation}: {_some(model.rows, 'row')}"
            f" and {_some(len(model.columns), 'column')}"
            f" in {format_size(model.bytes)}{held}, in {time.perf_counter() - start:.1f} s."
        )
        for name, reason in trained.left_out.items():
            click.echo(f"  Left out {name}: {reason}.")
        joins += [join for join in trained.joins if join not in joins]
    if joins:
        click.echo("\n  ".join([f"Found {_some(len(joins), 'join')}:", *joins]))
    elif len(tables) > 1:
        click.echo("Found no joins. Where no foreign key declares one, add --join T.A=U.B.")


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _column_names(text: str) -> list[str]:
    """Names as the table spells them. One with a comma goes in double quotes."""
    names = [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
    if not any(names):
        raise InvalidInput("--columns names no column", "Write them as in --columns a,b.")
    return [name for name in names if name]


def _cell(row: dict[str, Any], name: str) -> str:
    value, ends = row[name], (row["_bounds"] or {}).get(name)
    text = "NULL" if value is None else value if isinstance(value, str) else json.dumps(value)
    if not ends or ends[0] == ends[1]:
        return text
    return f"{_short(text)} ({_short(ends[0])} to {_short(ends[1])})"


def _short(value: object) -> str:
    """An estimate without the digits that mean nothing."""
    whole, point, _ = str(value).lstrip("-").partition(".")
    return (
        f"{float(str(value)):.{max(6, len(whole))}g}" if point and whole.isdigit() else str(value)
    )
