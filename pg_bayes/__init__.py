"""Approximate answers for PostgreSQL, from Bayesian networks."""

from typing import TYPE_CHECKING

from pg_bayes.errors import Error

if TYPE_CHECKING:
    from pg_bayes.client.api import Client

__version__ = "0.1.0"
__all__ = ["Error", "connect"]


def connect(dsn: str | None = None) -> "Client":
    """Connect as psql would. With no `dsn` and no PG* variables, use the embedded server."""
    from pg_bayes.client import api  # a backend has no psycopg

    return api.connect(dsn)
