"""The refusal for what a table's changes have put beyond its model."""

from pg_bayes.errors import NoModel
from pg_bayes.query.states.model import Model


def outdated(model: Model, reason: str) -> NoModel:
    name = model.table.name
    return NoModel(
        f"table {name} has changed since its model was trained: {reason}",
        f"Train it again with: pg-bayes train {name}",
    )


def about_gone_rows(model: Model) -> NoModel:
    return outdated(model, "the answer may be about rows that are gone")
