"""Builds the folder that a backend imports from: pg_bayes and its dependencies, precompiled.

pg_bayes/
    current -> release-1a2b     on the backend's sys.path; replaced in one step
    release-1a2b/               our package, and links into the dependencies
    dependencies-3c4d/          numpy, opt_einsum and sqlglot, for the server's Python
"""

import hashlib
import logging
import shutil
from importlib.metadata import version
from pathlib import Path

from pg_bayes.client.downloads import run_pip
from pg_bayes.client.folders import LOCK_FILE, downloads, locked, remove, staged
from pg_bayes.client.interpreter import Interpreter
from pg_bayes.client.scripts import PACKAGE
from pg_bayes.errors import SetupError

log = logging.getLogger(__name__)


def library_path(extension_folder: Path) -> Path:
    """The folder for sys.path. It never changes, so an install serves every database at once."""
    return extension_folder / "pg_bayes" / "current"


def build_library(library: Path, python: Interpreter) -> None:
    """Bring the library up to date. The caller holds the lock of the folder around it."""
    sources = _read_sources()
    dependencies = library.with_name(_dependencies_name(python))
    release = library.with_name(_release_name(sources, python))
    if not _is_complete(dependencies):
        remove(dependencies)
        with staged(dependencies) as draft:
            shutil.copytree(_fetch_dependencies(python), draft)
    if not _holds(release, sources):
        remove(release)
        with staged(release) as draft:
            for name, source in sources.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(source)
            python.precompile(draft / name for name in sources)
            for package in dependencies.iterdir():
                (draft / package.name).symlink_to(Path("..", dependencies.name, package.name))
    previous = library.resolve()
    if previous != release.resolve():
        with staged(library) as draft:
            draft.symlink_to(release.name)
        _prune(library, previous)


def is_current(library: Path) -> bool:
    """Whether the library holds this client's source."""
    return _holds(library, _read_sources())


def _holds(release: Path, sources: dict[Path, bytes]) -> bool:
    return _is_complete(release) and all(
        (release / name).is_file() and (release / name).read_bytes() == source
        for name, source in sources.items()
    )


def _is_complete(folder: Path) -> bool:
    return all((folder / name / "__init__.py").exists() for name in _requirements())


def _prune(library: Path, previous: Path) -> None:
    """Remove old releases, but for the last: open connections may still import from it."""
    keep = {library.name, LOCK_FILE}
    for release in (library.resolve(), previous):
        keep |= {release.name, (release / "numpy").resolve().parent.name}
    for entry in library.parent.iterdir():
        if entry.name not in keep:
            remove(entry)


def _read_sources() -> dict[Path, bytes]:
    return {
        path.relative_to(PACKAGE.parent): path.read_bytes()
        for path in sorted(PACKAGE.rglob("*.py"))
    }


def _requirements() -> dict[str, str]:
    """Match the client's versions; numpy's only loosely, as each release drops some Python."""
    return {
        "numpy": f"numpy=={version('numpy').partition('.')[0]}.*",
        "opt_einsum": f"opt_einsum=={version('opt_einsum')}",
        "sqlglot": f"sqlglot=={version('sqlglot')}",
    }


def _dependencies_name(python: Interpreter) -> str:
    return f"dependencies-{python.abi}-{_digest(python.machine, _requirements())}"


def _release_name(sources: dict[Path, bytes], python: Interpreter) -> str:
    return f"release-{_digest(sources, _dependencies_name(python))}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _fetch_dependencies(python: Interpreter) -> Path:
    """Fetch and compile the dependencies once for all servers that have this Python."""
    folder = downloads() / _dependencies_name(python)
    with locked(folder.parent):
        if folder.exists():
            return folder
        wanted = f"numpy, opt_einsum and sqlglot for the server's Python {python.release}"
        log.info("Fetching %s (once)", wanted)
        with staged(folder) as draft:
            command = [
                *("install", "--no-deps", "--no-compile", "--no-user", "--only-binary=:all:"),
                *(f"--target={draft}", f"--python-version={python.release}", f"--abi={python.abi}"),
                *_requirements().values(),
            ]
            try:
                run_pip(*command, f"sqlglotc=={version('sqlglot')}", wanted=wanted)
            except SetupError:
                # The compiled parser only adds speed, and has no wheel for some platforms.
                run_pip(*command, wanted=wanted)
            remove(draft / "bin")
            python.precompile(
                [
                    path
                    for path in draft.rglob("*.py")
                    if "tests" not in path.relative_to(draft).parts
                ]
            )
    return folder
