"""pg-bayes run: answer a program or network, with no database."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import click

from pg_bayes.btl.limits import DEFAULT_RECURSION_LIMIT
from pg_bayes.errors import InvalidInput

BAR_WIDTH = 30
_QUOTED = r'(?<![^,])\s*"[^"]*"\s*(?![^,])'  # a whole value

recursion_option = click.option(
    "--recursion-limit",
    type=int,
    metavar="N",
    help=f"How deeply a function may call itself.  [default: {DEFAULT_RECURSION_LIMIT}]",
)

list_option = click.option(
    "--max-list-length",
    type=int,
    metavar="N",
    help="The most items in a list.  [default: the recursion limit]",
)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False))
@click.option(
    "--query",
    multiple=True,
    metavar="NODE",
    help="Ask for a node or a top-level let. Repeat it for a joint distribution.",
)
@click.option(
    "--given",
    multiple=True,
    metavar="NODE=A,B",
    help="Evidence: the value of a node, or the values that it may have."
    """ Quote one that has a comma: 'NODE="A,B"'.""",
)
@click.option("--json", "as_json", is_flag=True, help="Print an object from value to probability.")
@click.option(
    "--emit",
    type=click.Choice(["core", "til", "python", "sql"]),
    help="Print a stage of the compiler, and not the answer.",
)
@recursion_option
@list_option
def run(
    file: str,
    query: tuple[str, ...],
    given: tuple[str, ...],
    as_json: bool,
    emit: str | None,
    recursion_limit: int | None,
    max_list_length: int | None,
) -> None:
    """Print the exact distribution of a program's result, or of a network's nodes.

    FILE is a .btl, .dice or .bif file, gzipped or not. Impossible values are left out.

    \b
    Examples:
      pg-bayes run grass.btl
      pg-bayes run grass.btl --query rain --given wet=true
      pg-bayes run alarm.bif.gz --query PRESS --given HR=LOW,NORMAL --json
      pg-bayes run grass.btl --emit python > grass.py
    """
    from pg_bayes.btl.graph import DynamicGraph
    from pg_bayes.btl.sources import read_file, runnable

    if as_json and emit:
        raise click.UsageError("Choose --json or --emit.")
    evidence = _evidence(given)
    with showing_source_errors():
        graph = read_file(
            file,
            recursion_limit=recursion_limit,
            max_list_length=max_list_length,
            names=None if emit == "core" else [*query, *evidence],
        )
    if emit:
        from pg_bayes.btl.printing import show_stage

        click.echo(show_stage(graph, emit, query, evidence))
        return
    answer = runnable(graph).infer(query, evidence)
    possible = {value: chance for value, chance in answer.items() if chance > 0}
    if isinstance(graph, DynamicGraph) or graph.result:  # a network's values have their own order
        possible = {value: possible[value] for value in sorted(possible, key=_natural)}
    if as_json:
        click.echo(json.dumps(possible))
    else:
        _print_bars(", ".join(query) or "value", possible)


@contextmanager
def showing_source_errors() -> Iterator[None]:
    """End the command with the faulty line and its caret, which need lines of their own."""
    from pg_bayes.btl.lexer import SourceError

    try:
        yield
    except SourceError as error:
        click.echo(f"pg-bayes: {error.message}\n{error.hint or ''}".rstrip(), err=True)
        sys.exit(1)


def _evidence(options: Sequence[str]) -> dict[str, str | list[str]]:
    evidence: dict[str, str | list[str]] = {}
    for option in options:
        name, equals, text = (part.strip() for part in option.partition("="))
        if not (name and equals and text):
            raise InvalidInput(f"cannot read --given {option}", "Write NODE=A or NODE=A,B.")
        if name in evidence:
            raise InvalidInput(f"{name} is given twice", f"List its values once: {name}=A,B.")
        values = _split(text)
        evidence[name] = values if len(values) > 1 else values[0]
    return evidence


def _split(text: str) -> list[str]:
    """Split at the commas that are not within a pair, a list or a value in double quotes."""
    values, depth = [""], 0
    for piece in re.split(rf"({_QUOTED}|[][(),])", text):
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        if piece == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += piece
    return [v.strip()[1:-1] if re.fullmatch(_QUOTED, v) else v.strip() for v in values]


def _natural(value: str) -> list[int]:
    """A key that orders a program's values by their numbers, with false before true."""
    words = {"false": 0, "true": 1}
    return [words[w] if w in words else int(w) for w in re.findall(r"-?\w+", value)]


def _print_bars(title: str, distribution: Mapping[str, float]) -> None:
    block = "█" if "█".encode(sys.stdout.encoding, "ignore") else "#"
    largest = max(distribution.values())
    rows = [(title, "probability", "")]
    for value, chance in distribution.items():
        shown = value if value.isprintable() else ascii(value)
        rows.append((shown, f"{chance:.6g}", block * round(BAR_WIDTH * chance / largest)))
    left, middle = (max(len(row[column]) for row in rows) for column in (0, 1))
    click.echo("\n".join(f"{a:{left}}  {b:{middle}}  {bar}".rstrip() for a, b, bar in rows))
