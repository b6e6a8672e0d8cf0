"""The embedded server: conda-forge's PostgreSQL in a private cluster, with the extension ready."""

import os
from collections.abc import Mapping
from pathlib import Path

from pg_bayes.client.cluster import Cluster
from pg_bayes.client.connection import embedded_cluster
from pg_bayes.client.downloads import fetch_postgresql
from pg_bayes.client.folders import locked
from pg_bayes.client.hook import open_past_module
from pg_bayes.client.install import install
from pg_bayes.errors import InvalidInput


def start_server(folder: Path | None = None, settings: Mapping[str, str] | None = None) -> Cluster:
    """Start the server unless it is running, and bring its copy of pg_bayes up to date."""
    cluster = embedded_cluster(folder)
    if any(character in str(cluster.folder) for character in ":\n\r"):
        raise InvalidInput(
            f"PostgreSQL cannot use {str(cluster.folder)!r}",
            hint="Give --dir a path without a colon or a line break.",
        )
    # Each server has its own copy of the extension, and all share one copy of PostgreSQL.
    control_path = f"{cluster.folder}{os.pathsep}$system"
    cluster.start(fetch_postgresql(), {"extension_control_path": control_path, **(settings or {})})
    with locked(cluster.folder), open_past_module(cluster.dsn) as connection:
        install(connection)
        connection.execute("CREATE EXTENSION IF NOT EXISTS pg_bayes")
    return cluster


def stop_server(folder: Path | None = None) -> bool:
    """Stop the server, and return whether it was running."""
    cluster = embedded_cluster(folder)
    if not cluster.is_running():
        return False
    cluster.stop(fetch_postgresql())
    return True
