"""pg-bayes compile: store a program in the database."""

from pathlib import Path

import click

from pg_bayes.cli.models import open_client
from pg_bayes.cli.options import dsn_option


@click.command("compile")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--name", required=True, help="What bn_infer() is to call it.")
@click.option("--query", multiple=True, metavar="NODE", help="Plan for this, not the result.")
@click.option("--given", multiple=True, metavar="NODE", help="Plan for evidence on this.")
@dsn_option
def compile_program(
    file: Path, name: str, query: tuple[str, ...], given: tuple[str, ...], dsn: str | None
) -> None:
    """Store a program's tensors and plan, for bn_infer(), bn_filter() and bn_smooth().

    FILE is a .btl, .dice or .bif file, gzipped or not. A program of yours with the same name is
    replaced, and keeps its grants. A question other than the stored plan's is planned when a
    connection first asks it.

    \b
    Example:
      pg-bayes compile alarm.bif --name alarm
      psql -c "SELECT * FROM bn_infer('alarm', '{PRESS}', '{\\"HR\\": \\"HIGH\\"}')"
    """
    import pg_bayes
    from pg_bayes.cli.tables import format_size

    program = pg_bayes.load(file)
    with open_client(dsn) as client:
        size = client.store(name, program, query, given)
    click.echo(f"Stored {name} in {format_size(size)}.")
