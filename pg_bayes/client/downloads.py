"""Fetches what is too large to ship: PostgreSQL from conda-forge, and Python packages by pip."""

import asyncio
import logging
import subprocess
import sys
from pathlib import Path

from pg_bayes.client.folders import downloads, locked, readable_files, remove
from pg_bayes.errors import SetupError

POSTGRESQL_VERSION = 18

log = logging.getLogger(__name__)


def fetch_postgresql(major: int = POSTGRESQL_VERSION) -> Path:
    """Return the folder of the embedded server's programs, fetching them on first use."""
    prefix = downloads() / f"postgresql-{major}"
    # conda writes the prefix into the files, so they cannot be built aside and then renamed.
    complete = prefix / "complete"
    if not complete.exists():
        with locked(prefix.parent), readable_files():
            if not complete.exists():
                log.info("Fetching PostgreSQL %s with PL/Python (once)", major)
                remove(prefix)
                asyncio.run(_install_packages(prefix, major))
                complete.touch()
    return prefix / "bin"


async def _install_packages(prefix: Path, major: int) -> None:
    import rattler

    cache = prefix.with_name("conda-cache")
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [f"postgresql {major}.*", f"postgresql-plpython {major}.*", "python 3.12.*"],
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=cache / "packages", show_progress=sys.stderr.isatty()
        )
    except Exception as error:  # rattler's errors have no common base
        raise SetupError(
            f"could not fetch PostgreSQL from conda-forge: {error}",
            hint="Check the network and try again, or use a server of yours: pg-bayes install",
        ) from error
    remove(cache)


def run_pip(*arguments: str | Path, wanted: str) -> None:
    """Run pip, which knows the user's index, proxy and certificates."""
    result = subprocess.run(
        [sys.executable, "-m", "pip", "--quiet", "--no-input", *arguments],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        lines = result.stderr.strip().splitlines() or ["pip failed"]
        reason = next((line for line in reversed(lines) if line.startswith("ERROR")), lines[-1])
        raise SetupError(
            f"could not fetch {wanted}: {reason.removeprefix('ERROR: ')}",
            hint="Check the network and pip's configuration, then try again.",
        )
