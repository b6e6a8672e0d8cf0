"""Tables and progress bars for the terminal. Values from the data are never taken for markup."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

_NUMBER = re.compile(r"-?\d[\d,.e+-]*( ?\S{1,2})?( \(.*\))?")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def print_table(names: Sequence[str], rows: Sequence[Sequence[str]], title: str = "") -> None:
    """Print rows, with numbers to the right. Nothing is cut off or wrapped in a pipe."""
    table = Table(title=_text(title), title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for number, name in enumerate(names):
        numeric = all(
            _NUMBER.fullmatch(row[number]) for row in rows if row[number] not in ("", "NULL")
        )
        table.add_column(_text(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    console = Console()
    (console if console.is_terminal else Console(width=10_000)).print(table)


@contextmanager
def progress_bar(title: str, transient: bool = False) -> Iterator[Callable[[str, float], None]]:
    """Show progress on standard error. The callback takes a stage and the share that is done."""
    console = Console(stderr=True)
    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    description = TextColumn("{task.description}", markup=False)
    hidden = not console.is_terminal
    with Progress(
        description, *columns, console=console, disable=hidden, transient=transient
    ) as bar:
        task = bar.add_task(title, total=1)
        yield lambda stage, done: bar.update(task, description=f"{title}: {stage}", completed=done)
        bar.update(task, description=title, completed=1)


def format_size(size: int) -> str:
    return f"{size / 2**20:.2f} MB" if size >= 2**20 / 10 else f"{size / 2**10:.1f} kB"


def _text(value: str) -> Text:
    return Text(_CONTROL.sub(lambda found: repr(found[0])[1:-1], value))
