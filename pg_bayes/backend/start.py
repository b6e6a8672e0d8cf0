"""Decides whose numpy, opt_einsum and sqlglot a backend imports: the server's own, or ours.

All PL/Python functions of a connection share one interpreter, and so one version of each package.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

import plpy

from pg_bayes.errors import SetupError

# How many parts of a package's version must be as in the library's.
_PACKAGES = {"numpy": 1, "opt_einsum": 2, "sqlglot": 2}
_MAY_REPLACE = """
SELECT lower(current_setting('pg_bayes.replace_packages', true)) IN ('on', 'true', 'yes', '1')
OR NOT EXISTS (
    SELECT FROM pg_proc p JOIN pg_language l ON l.oid = prolang AND lanname = 'plpython3u'
    WHERE NOT EXISTS (
        SELECT FROM pg_depend JOIN pg_extension e ON e.oid = refobjid AND extname = 'pg_bayes'
        WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e'
    )
) AS allowed
"""


@dataclass(frozen=True)
class _Mismatch:
    name: str
    found: str
    wanted: str


@dataclass(frozen=True)
class _LibraryFinder:
    """Has some packages imported from the library, wherever else they are."""

    library: str
    names: frozenset[str]

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self.library]) if name in self.names else None


def start(library: str) -> tuple[object, SetupError | None]:
    """What the SQL functions are to call, and why that uses no model, if it does not."""
    if library not in sys.path:
        sys.path.append(library)
    mismatches = [found for name in _PACKAGES if (found := _mismatch(name, library))]
    if obstacle := _obstacle(mismatches):
        from pg_bayes.backend.exact_only import ExactOnly

        return ExactOnly(obstacle), obstacle
    if mismatches:
        sys.meta_path.insert(0, _LibraryFinder(library, frozenset(m.name for m in mismatches)))
    for mismatch in mismatches:
        plpy.log(
            f"pg_bayes: PL/Python in this connection gets {mismatch.name} {mismatch.wanted}, "
            f"in place of the server's {mismatch.found}"
        )
    return import_module("pg_bayes.backend.entry"), None


def _mismatch(name: str, library: str) -> _Mismatch | None:
    """How the package that an import would give differs from ours, if that matters."""
    spec = find_spec(name)
    if not spec or not spec.origin or (folder := Path(spec.origin).parents[1]) == Path(library):
        return None
    found = getattr(sys.modules.get(name), "__version__", None) or _version(name, folder)
    wanted, parts = _version(name, Path(library)).split("."), _PACKAGES[name]
    if found.split(".")[:parts] == wanted[:parts]:
        return None
    return _Mismatch(name, found, ".".join([*wanted[:parts], "x"]))


def _version(name: str, folder: Path) -> str:
    from importlib.metadata import distributions  # slow to import, and seldom needed

    found = distributions(name=name, path=[str(folder)])
    return next((package.version for package in found), "of no known version")


def _obstacle(mismatches: Sequence[_Mismatch]) -> SetupError | None:
    for mismatch in mismatches:
        if mismatch.name in sys.modules:
            return SetupError(
                f"this connection has imported {mismatch.name} {mismatch.found}, "
                f"and pg_bayes needs {mismatch.wanted}",
                f"Install {mismatch.name} {mismatch.wanted} for the server's Python, "
                "or keep the functions that import it to other connections.",
            )
    if not mismatches or plpy.execute(_MAY_REPLACE)[0]["allowed"]:
        return None
    first = mismatches[0]
    return SetupError(
        f"other PL/Python functions may need the server's {first.name} {first.found}, "
        f"and pg_bayes needs {first.wanted}",
        f"Install {first.name} {first.wanted} for the server's Python. Or let them get pg_bayes's "
        "copy: set pg_bayes.replace_packages = on for the role or database, and connect again.",
    )
