"""What the commands share: their options, and how they reach and name a server."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from pg_bayes.client.connection import Connection

dsn_option = click.option(
    "-d",
    "--dsn",
    metavar="DSN",
    help="A connection string, URI or database name, as for psql.",
)

folder_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The embedded server's folder, in place of the default or $PG_BAYES_DIR.",
)


def announce_server(connection: "Connection") -> None:
    """Say on standard error which server a command is about to use."""
    from pg_bayes.client.connection import describe_server

    click.echo(f"Using {describe_server(connection)}", err=True)
