"""Print scores beside their targets."""

import click

from benchmarks.hostile.judge import HELD, MAX_ERROR, OFF, WORST, Score, Verdict, held, inexact
from pg_bayes.cli.tables import print_table

_NAMES = [
    "kind",
    "from the model",
    "inexact values",
    "within bounds",
    "inexact at infinity",
    "within bounds",
    "falsely exact",
    f"off by over {MAX_ERROR}",
    "worst error",
]
_TARGETS = ["target", "", "", f"{HELD:.0%}", "", f"{HELD:.0%}", "0", f"{OFF:.0%}", f"{WORST}"]


def print_scores(scores: dict[str, Score], offenders: int) -> None:
    """A row for each kind, then the worst few queries of each."""
    rows = [_row(kind, score) for kind, score in scores.items()]
    if len(scores) > 1:
        rows.append(_row("all", sum(scores.values(), Score())))
    print_table(_NAMES, [*rows, _TARGETS], "Hostile tables")
    for score in scores.values():
        for offender in score.offenders(offenders):
            click.echo(f"\n{offender}")


def _row(kind: str, score: Score) -> list[str]:
    return [
        kind,
        f"{len(score.default) / score.asked:.1%}",
        *_coverage(score.default),
        *_coverage(score.forced),
        str(score.falsely_exact),
        f"{score.off:.1%}",
        f"{score.worst:.3f}",
    ]


def _coverage(verdicts: list[Verdict]) -> list[str]:
    count = inexact(verdicts)
    return [f"{count:,}", f"{held(verdicts):.1%}" if count else ""]
