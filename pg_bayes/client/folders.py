"""Where pg_bayes keeps its files, and how it writes them so that other users cannot interfere."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from pg_bayes.errors import SetupError

LOCK_FILE = "pg_bayes.lock"


def is_root() -> bool:
    return os.geteuid() == 0


def home() -> Path:
    """The folder for downloads and for the default embedded server."""
    if chosen := os.environ.get("PG_BAYES_HOME"):
        return Path(chosen).absolute()
    # Root's server runs as another user, who cannot read root's home.
    return Path("/var/lib/pg_bayes") if is_root() else platformdirs.user_data_path("pg_bayes")


def downloads() -> Path:
    """The folder for whatever can be fetched again. Programs run from it, so it must be ours."""
    return make_own_folder(home() / "downloads")


def make_own_folder(folder: Path) -> Path:
    """Create a folder if need be, and refuse one that another user could tamper with."""
    refuse_foreign(folder)
    with readable_files():
        folder.mkdir(parents=True, exist_ok=True)
    # Another user may have got there between the check and the creation.
    refuse_foreign(folder)
    return folder.resolve()


def refuse_foreign(folder: Path) -> None:
    """Raise if another user owns, or may replace, the folder or anything on the way to it."""
    resolved = folder.resolve()
    for path in (folder, *folder.parents, resolved, *resolved.parents):
        if not os.path.lexists(path):
            continue
        status = path.lstat()
        shared = status.st_mode & stat.S_IWOTH or (
            status.st_mode & stat.S_IWGRP and status.st_gid not in (0, os.getegid())
        )
        # In a sticky folder, such as /tmp, others can add entries but cannot replace ours.
        guarded = stat.S_ISLNK(status.st_mode) or (
            status.st_mode & stat.S_ISVTX and path != resolved
        )
        if status.st_uid not in (0, os.geteuid()):
            fault = "belongs to another user"
        elif shared and not guarded:
            fault = "is writable by other users"
        else:
            continue
        raise SetupError(
            f"cannot trust {folder}: {path} {fault}",
            hint="Choose a folder that only you can write to, with --dir or PG_BAYES_HOME.",
        )


@contextmanager
def readable_files() -> Iterator[None]:
    """Create files that the server's user can read and only we can write, whatever the umask."""
    previous = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(previous)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other pg_bayes process is changing the folder."""
    descriptor = os.open(folder / LOCK_FILE, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to build at, which takes the target's place only when it is complete.

    The caller holds the lock of the folder around it.
    """
    draft = target.with_name(f".{target.name}.draft")
    remove(draft)
    try:
        with readable_files():
            yield draft
        draft.replace(target)
    finally:
        remove(draft)


def remove(path: Path) -> None:
    """Remove a file, link or folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
