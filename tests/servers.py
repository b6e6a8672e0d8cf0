"""Real servers for the tests, each in a folder of its own, so that runs never meet."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from pg_bayes.client.cluster import Cluster
from pg_bayes.client.downloads import fetch_postgresql
from pg_bayes.client.folders import readable_files

DEBIAN_PROGRAMS = Path("/usr/lib/postgresql/15/bin")
DEBIAN_SHARE = Path("/usr/share/postgresql/15")
DEBIAN_HEADERS = Path("/usr/include/postgresql")
DISPOSABLE = {"fsync": "off", "full_page_writes": "off"}
_PROGRAMS = (
    *("initdb", "pg_ctl", "postgres", "psql", "pg_basebackup", "pg_dump", "pg_restore"),
    *("pg_upgrade", "pg_controldata", "pg_dumpall", "pg_resetwal", "vacuumdb"),
)

needs_debian = pytest.mark.skipif(
    not (DEBIAN_SHARE / "extension/plpython3u.control").exists(),
    reason="needs Debian's postgresql-plpython3-15",
)


@contextmanager
def reachable_folder() -> Iterator[Path]:
    """A temporary folder that, unlike pytest's own, a server started by root can enter."""
    with tempfile.TemporaryDirectory(prefix="pg_bayes-test-", dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()


def relocated(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


@contextmanager
def debian_server(root: Path) -> Iterator[Cluster]:
    """Run a copy of Debian's PostgreSQL 15, with no pg_bayes in it.

    PostgreSQL finds its share folder relative to its programs, so an install into the copy
    leaves the system's own untouched, and needs no root.
    """
    programs = relocated(root, DEBIAN_PROGRAMS)
    with readable_files():
        programs.mkdir(parents=True)
        for name in _PROGRAMS:
            shutil.copy(DEBIAN_PROGRAMS / name, programs)
        programs.with_name("lib").symlink_to(DEBIAN_PROGRAMS.with_name("lib"))
        relocated(root, DEBIAN_HEADERS).parent.mkdir()
        relocated(root, DEBIAN_HEADERS).symlink_to(DEBIAN_HEADERS)
        shutil.copytree(
            DEBIAN_SHARE,
            relocated(root, DEBIAN_SHARE),
            ignore=shutil.ignore_patterns("pg_bayes*", "man"),
            ignore_dangling_symlinks=True,
        )
    with _running(root / "server", programs) as cluster:
        yield cluster


@contextmanager
def conda_server(root: Path, major: int) -> Iterator[Cluster]:
    """Likewise for conda-forge's, which before 18 takes extensions only from its share folder."""
    prefix, copy = fetch_postgresql(major).parent, root / "postgresql"
    with readable_files():
        for name in ("bin", "share"):
            (copy / name).mkdir(parents=True)
        for name in _PROGRAMS:
            shutil.copy(prefix / "bin" / name, copy / "bin")
        shutil.copytree(prefix / "share/extension", copy / "share/extension")
        for path in (*prefix.iterdir(), *prefix.glob("share/*"), prefix / "bin/python3"):
            if not (link := copy / path.relative_to(prefix)).exists():
                link.symlink_to(path)
    with _running(root / "server", copy / "bin") as cluster:
        yield cluster


@contextmanager
def _running(folder: Path, programs: Path) -> Iterator[Cluster]:
    cluster = Cluster(folder)
    try:
        cluster.start(programs, DISPOSABLE)
        yield cluster
    finally:
        if cluster.is_running():
            cluster.stop(programs)


def as_server_user(cluster, *command):
    owner = cluster.private.stat()
    account = {"user": owner.st_uid, "group": owner.st_gid} if os.geteuid() == 0 else {}
    result = subprocess.run(command, cwd=cluster.private, capture_output=True, text=True, **account)
    assert result.returncode == 0, result.stdout + result.stderr


def initialized(folder, tools):
    """A cluster that has run once, and so has its folders."""
    cluster = Cluster(folder)
    cluster.start(tools, DISPOSABLE)
    cluster.stop(tools)
    return cluster
