"""How many rows have changed since training, and the refusals that say so."""

from typing import NamedTuple

from pg_bayes.errors import NoModel
from pg_bayes.query.estimates import HALF_A_ROW
from pg_bayes.query.states.model import Model


class Changes(NamedTuple):
    """Rows gained and lost. An update is both."""

    added: int
    removed: int
    moved: int = 0  # those of them that came or went with a whole partition

    @property
    def total(self) -> int:
        return self.added + self.removed

    def __bool__(self) -> bool:
        return self.total > 0


def require_some_rows(model: Model, rows: float) -> None:
    """Refuse to say that no row matches, of a table that may have gained some."""
    if rows < HALF_A_ROW:
        raise nothing_known(model)


def nothing_known(model: Model) -> NoModel:
    """The refusal for a filter that no old row meets, and that new ones may."""
    return outdated(model, "the filter may match only rows that are newer")


def outdated(model: Model, reason: str) -> NoModel:
    name = model.table.name
    return NoModel(
        f"table {name} has changed since its model was trained: {reason}",
        f"Train it again with: pg-bayes train {name}",
    )
