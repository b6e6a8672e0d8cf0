"""pg-bayes install and doctor: put the extension into an existing server, and examine it."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from pg_bayes import __version__
from pg_bayes.cli.options import announce_server, dsn_option
from pg_bayes.errors import InvalidInput, SetupError

if TYPE_CHECKING:
    from pg_bayes.client.connection import Connection

os_user_option = click.option(
    "--os-user",
    metavar="NAME",
    help="As root, connect as this operating-system user, for peer authentication.",
)


@click.command()
@dsn_option
@os_user_option
@click.option("--no-hook", is_flag=True, help="Have the database stop preloading the C module.")
@click.option(
    "--client-only",
    is_flag=True,
    help="Create only the tables, for a server without PL/Python. It needs no superuser.",
)
def install(dsn: str | None, os_user: str | None, no_hook: bool, client_only: bool) -> None:
    """Put the extension into an existing server, or upgrade it.

    Run it on the server's machine, connected as a superuser, with the right to write to the
    server's extension folder. It never falls back on the embedded server.

    With --client-only, run it anywhere, as a role with CREATE on the database. Models are then
    trained and queried by this command and the Python API.

    \b
    Examples:
      pg-bayes install -d "dbname=shop user=postgres"
      sudo "$(command -v pg-bayes)" install --os-user postgres -d shop
      pg-bayes install --client-only -d postgresql://app@db.example.com/shop
    """
    from pg_bayes.client import install as installer
    from pg_bayes.client.client_only import install as install_client_only

    with _connect(dsn, os_user, embedded=False) as connection:
        if client_only:
            schema = install_client_only(connection)
            click.echo(f"Installed pg_bayes {__version__} for clients.")
            click.echo(f'bn_models, bn_schedule and the like are in schema "{schema}".')
            return
        folder = installer.install(connection, hook=not no_hook)
        click.echo(f"Installed pg_bayes {__version__} in {folder}")
        if installer.created_version(connection):
            click.echo("The extension is up to date. Connections that are open should reconnect.")
        else:
            click.echo(f'Next, in database "{connection.info.dbname}": CREATE EXTENSION pg_bayes;')


@click.command()
@dsn_option
@os_user_option
def doctor(dsn: str | None, os_user: str | None) -> None:
    """Say what is wrong with a set-up, and how to mend it.

    It changes nothing, and exits with status 1 if anything is wrong.

    \b
    Examples:
      pg-bayes doctor
      pg-bayes doctor -d shop
    """
    from pg_bayes.client.doctor import examine, examine_hook

    with _connect(dsn, os_user, embedded=os_user is None) as connection:
        for finding in examine(connection):
            click.echo(f"ok: {finding}")
        lack = examine_hook(connection)
        click.echo(f"note: {lack}" if lack else "ok: the planner hook is loaded")


def _connect(dsn: str | None, os_user: str | None, *, embedded: bool) -> "Connection":
    from pg_bayes.client.hook import open_past_module

    try:
        with _acting_as(os_user):
            connection = open_past_module(dsn, embedded=embedded)
    except SetupError as error:
        # On a stock Debian server root may write the files, but only postgres may connect.
        refused = "Peer authentication" in error.message or 'role "root"' in error.message
        if refused and os.geteuid() == 0 and os_user is None:
            error.hint = "Connect as the server's own user, by adding: --os-user postgres"
        raise
    announce_server(connection)
    return connection


@contextmanager
def _acting_as(os_user: str | None) -> Iterator[None]:
    if os_user is None:
        yield
        return
    original = os.geteuid()
    try:
        os.seteuid(pwd.getpwnam(os_user).pw_uid)
    except KeyError:
        raise InvalidInput(
            f'there is no operating-system user "{os_user}"',
            hint="Name the user that the server runs as, usually postgres.",
        ) from None
    except PermissionError:
        raise InvalidInput("only root can use --os-user", hint="Run it with sudo.") from None
    try:
        yield
    finally:
        os.seteuid(original)
