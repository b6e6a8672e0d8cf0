"""What all commands share: help, start-up, connecting, and failing in one line."""

import os
import signal
import subprocess
import sys
import time

import click
import pytest
from commands import PG_BAYES, fail, pg_bayes, succeed
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pg_bayes.cli.main import main
from pg_bayes.client.connection import fetch_value


def all_commands(command=main):
    yield command
    if isinstance(command, click.Group):
        for child in command.commands.values():
            yield from all_commands(child)


@pytest.mark.parametrize("command", list(all_commands()), ids=lambda command: command.name)
def test_help_has_an_example(command):
    assert "pg-bayes" in command.help.partition("Example")[2]


def test_help_imports_nothing_heavy():
    script = "import sys, pg_bayes.cli.main; print(*sys.modules)"
    modules = set(succeed("-c", script, program=sys.executable).split())
    assert not modules & {"numpy", "psycopg", "rattler", "rich", "sqlglot"}


@pytest.mark.parametrize("command", ["doctor", "install", "models"])
def test_no_server_is_one_line(command, tmp_path):
    assert "Name a running server" in fail(command, "-d", make_conninfo(host=str(tmp_path)))


def test_database_name_alone_connects_as_in_psql(dsn):
    address = conninfo_to_dict(dsn)
    variables = {"PGHOST": address["host"], "PGUSER": address["user"]}
    result = pg_bayes("doctor", "-d", address["dbname"], env=variables)
    assert f"database {address['dbname']}, as postgres" in result.stderr


def test_password_is_never_printed(dsn):
    result = pg_bayes("doctor", "-d", make_conninfo(dsn, password="sesame"))
    assert "Using PostgreSQL" in result.stderr
    assert "sesame" not in result.stderr + result.stdout
    assert "sesame" not in fail("doctor", "-d", "password=open sesame")


def test_closed_pipe_is_quiet(dsn):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([PG_BAYES, "doctor", "-d", dsn], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.returncode == 128 + signal.SIGPIPE
    assert len(result.stderr.splitlines()) == 1


def test_ctrl_c_exits_cleanly_and_cancels_the_query(db, dsn):
    sleepers = """SELECT count(*) FROM pg_stat_activity
                  WHERE wait_event = 'PgSleep' AND datname = current_database()"""
    with subprocess.Popen(
        [PG_BAYES, "query", "-d", dsn, "SELECT pg_sleep(60)"],
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not fetch_value(db, sleepers):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().splitlines()[1:] == ["pg-bayes: interrupted"]
    assert process.returncode == 128 + signal.SIGINT
    assert fetch_value(db, sleepers) == 0
