"""pg-bayes compile: store a program in the database."""

from pathlib import Path

import click

from pg_bayes.cli.models import open_client
from pg_bayes.cli.options import dsn_option
from pg_bayes.cli.run import list_option, recursion_option, showing_source_errors


@click.command("compile")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--name", required=True, help="What bn_infer() is to call it.")
@click.option("--query", multiple=True, metavar="NODE", help="Plan for this, not the result.")
@click.option("--given", multiple=True, metavar="NODE", help="Plan for evidence on this.")
@recursion_option
@list_option
@dsn_option
def compile_program(
    file: Path,
    name: str,
    query: tuple[str, ...],
    given: tuple[str, ...],
    recursion_limit: int | None,
    max_list_length: int | None,
    dsn: str | None,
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

    with showing_source_errors():
        program = pg_bayes.load(
            file, recursion_limit=recursion_limit, max_list_length=max_list_length
        )
    with open_client(dsn) as client:
        size = client.store(name, program, query, given)
    click.echo(f"Stored {name} in {format_size(size)}.")
