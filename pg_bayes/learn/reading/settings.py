"""The settings under which training reads and writes, whatever the session's own are."""

from collections.abc import Iterator
from contextlib import contextmanager

from pg_bayes.store.database import Database

SETTINGS = {
    "search_path": "pg_catalog, pg_temp",
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "extra_float_digits": "1",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "pg_bayes.approximate": "off",
}


@contextmanager
def pinned(db: Database, snapshot: bool = False) -> Iterator[None]:
    """A transaction with the settings that training's SQL takes for granted."""
    with db.transaction(snapshot):
        configure(db, SETTINGS)
        yield


def configure(db: Database, settings: dict[str, str]) -> None:
    for name, value in settings.items():
        db.rows("SELECT pg_catalog.set_config($1, $2, true)", name, value)
