"""pg-bayes server: starts, stops and opens the embedded server."""

import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

import click

from pg_bayes.cli.options import announce_server, folder_option
from pg_bayes.errors import SetupError


@click.group()
def server() -> None:
    """Run the embedded PostgreSQL, with the extension ready.

    \b
    Examples:
      pg-bayes server start
      pg-bayes server psql
      pg-bayes server stop
    """


@server.command()
@folder_option
def start(folder: Path | None) -> None:
    """Start the server, and print a superuser's connection string.

    PostgreSQL is fetched on first use. Data is kept between runs.

    \b
    Examples:
      pg-bayes server start
      psql "$(pg-bayes server start --dir ./scratch)"
    """
    click.echo(start_and_announce(folder))


@server.command()
@folder_option
def stop(folder: Path | None) -> None:
    """Stop the server, keeping its data.

    \b
    Example:
      pg-bayes server stop
    """
    from pg_bayes.client.connection import embedded_cluster
    from pg_bayes.client.embedded import stop_server

    outcome = "Stopped the server" if stop_server(folder) else "No server is running"
    click.echo(f"{outcome} in {embedded_cluster(folder).folder}", err=True)


@server.command(context_settings={"ignore_unknown_options": True})
@folder_option
@click.argument("psql_arguments", nargs=-1, type=click.UNPROCESSED)
def psql(folder: Path | None, psql_arguments: tuple[str, ...]) -> None:
    """Open psql on the running server. Other arguments go to psql.

    \b
    Examples:
      pg-bayes server psql
      pg-bayes server psql -c "SELECT * FROM bn_models"
    """
    from psycopg.conninfo import conninfo_to_dict

    from pg_bayes.client.connection import SERVER_VARIABLES, embedded_cluster, open_connection
    from pg_bayes.client.downloads import fetch_postgresql

    cluster = embedded_cluster(folder)
    if not cluster.is_running():
        raise SetupError(
            f"no server is running in {cluster.folder}",
            hint=f"Run: {server_command('start', folder)}",
        )
    with open_connection(cluster.dsn) as connection:
        announce_server(connection)
    # The address goes in the environment, so that psql's own -d and -U can still amend it.
    address = conninfo_to_dict(cluster.dsn)
    environment = {name: text for name, text in os.environ.items() if name not in SERVER_VARIABLES}
    environment |= {f"PG{key.upper()}": str(address[key]) for key in ("host", "port", "user")}
    program = fetch_postgresql() / "psql"
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and psql would inherit that.
    os.execve(program, [str(program), *psql_arguments], environment)


def start_and_announce(folder: Path | None) -> str:
    """Start the embedded server, name it, and return its connection string."""
    from pg_bayes.client.connection import open_connection
    from pg_bayes.client.embedded import start_server

    dsn = start_server(folder).dsn
    with open_connection(dsn) as connection:
        announce_server(connection)
    return dsn


def server_command(action: str, folder: Path | None) -> str:
    """Spell a server command so that it works in the user's shell, venv on the PATH or not."""
    from pg_bayes.client.connection import embedded_cluster

    program = Path(sys.argv[0])
    on_path = shutil.which(program.name)
    is_found = on_path is not None and Path(on_path).resolve() == program.resolve()
    words = [program.name if is_found else str(program.absolute()), "server", action]
    if folder or "PG_BAYES_DIR" in os.environ or "PG_BAYES_HOME" in os.environ:
        words += ["--dir", str(embedded_cluster(folder).folder)]
    return shlex.join(words)
