"""The embedded server: its life cycle, its privacy, and when commands choose it."""

import os
import pwd
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import psycopg
import pytest
from commands import fail, pg_bayes, succeed
from psycopg.conninfo import conninfo_to_dict
from servers import reachable_folder

from pg_bayes import __version__
from pg_bayes.client.cluster import Cluster
from pg_bayes.client.embedded import stop_server

pytestmark = pytest.mark.own_server
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def value(dsn, query):
    with psycopg.connect(dsn) as connection:
        return connection.execute(query).fetchone()[0]


@pytest.fixture
def start():
    """Starts servers by the command line, and stops them after the test."""
    folders = []

    def start_in(folder, **options):
        folders.append(folder)
        return succeed("server", "start", "--dir", folder, **options).splitlines()[-1]

    yield start_in
    for folder in folders:
        stop_server(folder)


@pytest.fixture(scope="module")
def running():
    with reachable_folder() as folder:
        try:
            succeed("server", "start", "--dir", folder, umask=0)
            yield Cluster(folder)
        finally:
            stop_server(folder)


def test_server_has_the_extension_and_speaks_utf8(running):
    assert value(running.dsn, "SELECT bayes.start()") == __version__
    assert value(running.dsn, "SHOW server_version").startswith("18.")
    assert value(running.dsn, "SELECT upper('żółć')") == "ŻÓŁĆ"


def test_server_listens_only_on_a_private_socket(running):
    assert value(running.dsn, "SHOW listen_addresses") == ""
    assert stat.S_IMODE(running.socket_folder.stat().st_mode) == 0o700


def test_nothing_is_writable_by_others_whatever_the_umask(running):
    files = [path for path in running.folder.rglob("*") if path.is_file() or path.is_dir()]
    assert len(files) > 1000
    assert [path for path in files if path.stat().st_mode & 0o022] == []


def test_second_start_keeps_the_running_server(running):
    started = value(running.dsn, "SELECT pg_postmaster_start_time()")
    dsn = succeed("server", "start", "--dir", running.folder).splitlines()[-1]
    assert value(dsn, "SELECT pg_postmaster_start_time()") == started


def test_psql_takes_arguments_and_ignores_another_servers_address(running):
    output = succeed(
        *("server", "psql", "--dir", running.folder, "-XAt", "-c", "SELECT bayes.start()"),
        env={"PGDATABASE": "elsewhere", "PGPORT": "1"},
    )
    assert output == f"{__version__}\n"


def test_commands_use_the_embedded_server_only_when_no_other_is_named(running, dsn):
    default = {"PG_BAYES_DIR": running.folder, "PGHOST": None}
    named = conninfo_to_dict(dsn)
    variables = {"PGHOST": named["host"], "PGUSER": named["user"], "PGDATABASE": named["dbname"]}

    assert str(running.socket_folder) in pg_bayes("doctor", env=default | {"PGTZ": "UTC"}).stderr
    assert named["host"] in pg_bayes("doctor", "-d", dsn, env=default).stderr
    assert named["host"] in pg_bayes("doctor", env=default | variables).stderr


def test_data_outlives_a_stop_and_a_crash(folder, start):
    with psycopg.connect(start(folder, umask=0o077)) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 42 AS answer")
    succeed("server", "stop", "--dir", folder)
    assert "pg-bayes server start --dir" in fail("server", "psql", "--dir", folder)
    assert "No server is running" in pg_bayes("server", "stop", "--dir", folder).stderr
    assert value(start(folder), "SELECT answer FROM kept") == 42

    # After a crash, the pid in the files may pass to any process of the server's user.
    cluster = Cluster(folder)
    lock_files = [cluster.pid_file, *cluster.private.glob("*.lock")]
    contents = [path.read_text().partition("\n") for path in lock_files]
    owner = cluster.data.stat()
    postmaster = psutil.Process(int(contents[0][0]))
    postmaster.send_signal(signal.SIGQUIT)
    while cluster.is_running():
        pass
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=owner.st_uid) as bystander:
        for path, (_, _, rest) in zip(lock_files, contents, strict=True):
            path.write_text(f"{bystander.pid}\n{rest}")
            os.chown(path, owner.st_uid, owner.st_gid)
        succeed("server", "stop", "--dir", folder)
        assert value(start(folder), "SELECT answer FROM kept") == 42
        assert bystander.poll() is None


def test_racing_starts_in_a_long_and_awkward_path(folder, start):
    awkward = folder / 'it\'s a "żółw", $python$ @extschema@ `id` \\' / ("x" * 120)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(start, [awkward, awkward])
    assert first == second
    assert value(first, "SELECT bayes.start()") == __version__

    sockets = Path(conninfo_to_dict(first)["host"])
    assert stat.S_IMODE(sockets.stat().st_mode) == 0o700
    succeed("server", "stop", "--dir", awkward)
    assert not sockets.exists()


def test_failed_start_gives_the_servers_reason(folder, start):
    start(folder)
    stop_server(folder)
    with (Cluster(folder).data / "postgresql.conf").open("a") as settings:
        settings.write("shared_preload_libraries = 'absent'\n")
    assert '"absent"' in fail("server", "start", "--dir", folder)


def test_folder_with_other_files_is_left_alone(folder):
    (folder / "thesis.tex").touch()
    assert "holds other files" in fail("server", "start", "--dir", folder)
    assert [path.name for path in folder.iterdir()] == ["thesis.tex"]


def test_folder_that_others_can_write_to_is_refused(folder):
    folder.chmod(0o777)
    assert "writable by other users" in fail("server", "start", "--dir", folder / "server")


@as_root
def test_folder_or_link_that_another_user_made_first_is_refused(folder):
    (folder / "theirs").mkdir()
    (folder / "ours").mkdir()
    (folder / "link").symlink_to("ours")
    for name in ("theirs", "link"):
        os.lchown(folder / name, pwd.getpwnam("nobody").pw_uid, -1)
        assert "belongs to another user" in fail("server", "start", "--dir", folder / name)


@as_root
def test_root_is_told_of_a_folder_that_the_server_cannot_reach(folder):
    folder.chmod(0o700)
    assert "cannot reach" in fail("server", "start", "--dir", folder / "server")
