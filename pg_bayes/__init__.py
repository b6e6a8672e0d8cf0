"""Approximate answers for PostgreSQL, from Bayesian networks."""

import os
from typing import TYPE_CHECKING

from pg_bayes.errors import Error

if TYPE_CHECKING:
    from pg_bayes.btl.dynamic import DynamicProgram
    from pg_bayes.btl.program import Program
    from pg_bayes.client.api import Client

__version__ = "0.1.0"
__all__ = ["Error", "compile", "connect", "load"]


def connect(dsn: str | None = None) -> "Client":
    """Connect as psql would. With no `dsn` and no PG* variables, use the embedded server."""
    from pg_bayes.client import api  # a backend has no psycopg

    return api.connect(dsn)


def compile(
    source: str, *, recursion_limit: int | None = None, max_list_length: int | None = None
) -> "Program | DynamicProgram":
    """Compile BTL or Dice. By default the recursion limit is 10, and is also the longest list."""
    from pg_bayes.btl import sources

    return sources.runnable(
        sources.compile_source(
            source, recursion_limit=recursion_limit, max_list_length=max_list_length
        )
    )


def load(
    path: str | os.PathLike[str],
    *,
    recursion_limit: int | None = None,
    max_list_length: int | None = None,
) -> "Program | DynamicProgram":
    """Read a .btl, .dice or .bif file, gzipped or not. The limits are as for `compile`."""
    from pg_bayes.btl import sources

    return sources.runnable(
        sources.read_file(path, recursion_limit=recursion_limit, max_list_length=max_list_length)
    )
