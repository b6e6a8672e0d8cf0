"""Runs pg-bayes as a user does, in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

PG_BAYES = Path(sys.executable).with_name("pg-bayes")


def pg_bayes(*arguments, env=None, program=PG_BAYES, **options) -> subprocess.CompletedProcess[str]:
    """Run a command. `env` amends the environment, where None removes a variable."""
    amended = os.environ | (env or {})
    return subprocess.run(
        [program, *arguments],
        env={name: str(value) for name, value in amended.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )


def succeed(*arguments, **options) -> str:
    """Return the standard output of a command that must succeed."""
    result = pg_bayes(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def fail(*arguments, **options) -> str:
    """Return the one line of complaint of a command that must fail."""
    result = pg_bayes(*arguments, **options)
    lines = [line for line in result.stderr.splitlines() if not line.startswith("Using ")]
    assert result.returncode == 1, result.stderr
    assert len(lines) == 1, result.stderr
    return lines[0]
