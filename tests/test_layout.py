"""Imports run one way, as docs/architecture.md says."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CORE = {"engine", "model", "store", "query"}
MAY_IMPORT = {
    "engine": set(),
    "btl": {"engine"},
    "model": {"engine"},
    "store": {"engine", "model"},
    "query": {"engine", "model", "store"},
    "learn": CORE,
    "report": CORE,
    "backend": CORE | {"btl", "learn"},
    "client": CORE | {"btl", "learn", "report"},
    "cli": {"btl", "store", "report", "client"},
}
FOLDERS = sorted(path.parent.name for path in ROOT.glob("pg_bayes/*/__init__.py"))


def imported(folder):
    """The modules that a folder's files import, anywhere in them."""
    for path in (ROOT / "pg_bayes" / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", FOLDERS)
def test_imports_run_one_way(folder):
    ours = {name.split(".")[1] for name in imported(folder) if name.startswith("pg_bayes.")}
    assert ours.intersection(FOLDERS) - {folder} <= MAY_IMPORT[folder]


@pytest.mark.parametrize("folder", ["query/language", "learn/reading"])
def test_the_lowest_subfolders_import_nothing_around_them(folder):
    own = "pg_bayes." + folder.replace("/", ".")
    around = own.rpartition(".")[0]
    assert [n for n in imported(folder) if n.startswith(around) and not n.startswith(own)] == []
