"""A wheel and an install from a git URL each run the demo, far from the checkout."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from commands import fail, pg_bayes, succeed

from pg_bayes.client.embedded import start_server, stop_server

pytestmark = pytest.mark.own_server
CHECKOUT = Path(__file__).parents[1]


@pytest.fixture
def source(tmp_path):
    """A copy of the source as it is now, committed or not."""
    copy = tmp_path / "source"
    for name in ("pg_bayes", "plpython", "hook", "migrations"):
        shutil.copytree(CHECKOUT / name, copy / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    return copy


def wheel(source):
    succeed("-m", "build", source, program=sys.executable)  # By way of the sdist.
    [built] = source.glob("dist/*.whl")
    return built


def git_url(source):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Test"]):
        succeed(*command, program="git", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.fixture
def server_folder(folder):
    yield folder
    stop_server(folder)


@pytest.mark.parametrize("package", [wheel, git_url])
def test_installed_package_runs_the_demo(package, source, tmp_path, server_folder):
    if package is git_url and not shutil.which("git"):
        pytest.skip("needs git")
    programs = tmp_path / "venv/bin"
    succeed("-m", "venv", "--without-pip", programs.parent, program=sys.executable)
    pip = ("-m", "pip", "--python", programs / "python")
    succeed(*pip, "install", "--no-compile", package(source), program=sys.executable)
    shutil.rmtree(source)
    installed = {"program": programs / "pg-bayes", "cwd": tmp_path}

    output = succeed("demo", "--dir", server_folder, **installed)
    errors = [float(error) for error in re.findall(r"([\d.]+)%", output)]
    assert len(errors) == 8
    assert max(errors) < 10
    assert "9,788,152" in output

    # Follow the demo's own advice, word for word.
    command, query = re.search(r"Open psql:\n(.*)\nand try:\n(.*)", output).groups()
    psql = subprocess.run(command, shell=True, input=query, capture_output=True, text=True)
    assert re.search(r'"_source": ?"model"', psql.stdout), psql.stderr

    trainings = ("server", "psql", "--dir", server_folder, "-XAtc", "TABLE bayes.models")
    before = succeed(*trainings, **installed)
    again = pg_bayes("demo", "--dir", server_folder, **installed)
    assert "9,788,152" in again.stdout
    assert succeed(*trainings, **installed) == before


def test_demo_leaves_a_users_own_flights_alone(server_folder):
    with psycopg.connect(start_server(server_folder).dsn, autocommit=True) as connection:
        connection.execute("CREATE TABLE flights AS SELECT 'mine' AS owner")
        assert "not the demo's" in fail("demo", "--dir", server_folder)
        assert connection.execute("TABLE flights").fetchall() == [("mine",)]
