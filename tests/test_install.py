"""pg-bayes install and doctor, on Debian's PostgreSQL 15, whose Python is not the client's."""

import ast
import os
import shutil
from pathlib import Path

import pytest
from commands import fail, pg_bayes, succeed
from psycopg.conninfo import make_conninfo
from servers import DEBIAN_SHARE, debian_server, needs_debian, reachable_folder, relocated

from pg_bayes import __version__
from pg_bayes.client import scripts
from pg_bayes.client.connection import fetch_value, open_connection
from pg_bayes.client.hook import MODULE_FILE
from pg_bayes.client.library import library_path


@pytest.fixture(scope="module")
def debian():
    with reachable_folder() as root, debian_server(root) as cluster:
        with open_connection(cluster.dsn) as connection:
            connection.execute("CREATE ROLE analyst LOGIN")
        yield cluster


@pytest.fixture
def extensions(debian):
    """The server's extension folder, with no pg_bayes in it."""
    run(debian.dsn, "ALTER DATABASE postgres RESET session_preload_libraries")
    folder = relocated(debian.folder.parent, DEBIAN_SHARE) / "extension"
    shutil.rmtree(folder / "pg_bayes", ignore_errors=True)
    for path in folder.glob("pg_bayes*"):
        path.unlink()
    return folder


@pytest.fixture
def shop(debian, extensions):
    """The connection string of an empty database."""
    run(debian.dsn, "DROP DATABASE IF EXISTS shop WITH (FORCE)")
    run(debian.dsn, "CREATE DATABASE shop")
    return make_conninfo(debian.dsn, dbname="shop")


def run(dsn, statement):
    with open_connection(dsn) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def install_and_create(dsn, **options):
    succeed("install", "-d", dsn, **options)
    run(dsn, "CREATE EXTENSION pg_bayes")


@needs_debian
def test_doctor_leads_from_a_bare_server_to_a_working_one(shop):
    assert "pg-bayes install" in fail("doctor", "-d", shop)
    assert run(shop, "SELECT count(*) FROM pg_extension WHERE extname = 'plpython3u'") == 0
    succeed("install", "-d", shop, umask=0o077)
    assert "CREATE EXTENSION pg_bayes" in fail("doctor", "-d", shop)
    run(shop, "CREATE EXTENSION pg_bayes")
    assert "the server loads pg_bayes" in succeed("doctor", "-d", shop)
    assert "the server loads" in succeed("doctor", "-d", make_conninfo(shop, user="analyst"))


@needs_debian
def test_other_databases_need_only_cascade(debian, shop):
    succeed("install", "-d", debian.dsn)
    run(shop, "CREATE EXTENSION pg_bayes CASCADE")
    assert run(shop, "SELECT bayes.start()") == __version__


def test_backend_imports_our_copies_and_compiles_none_of_them(db):
    db.execute("""
        CREATE FUNCTION imports() RETURNS text[] LANGUAGE plpython3u AS $$
        import sys
        compiled = []
        sys.addaudithook(lambda event, args: event == "compile" and compiled.append(str(args[1])))
        plpy.execute("SELECT bayes.start()")
        import numpy, opt_einsum, sqlglot, pg_bayes
        paths = [module.__file__ for module in (numpy, opt_einsum, sqlglot, pg_bayes)]
        return paths + [name for name in compiled if "/extension/pg_bayes/" in name]
        $$""")
    paths = fetch_value(db, "SELECT imports()")
    assert len(paths) == 4
    assert all("/extension/pg_bayes/" in path for path in paths)


@needs_debian
def test_reinstall_brings_changed_source_and_keeps_data(shop, extensions, tmp_path):
    install_and_create(shop)
    run(
        shop,
        """CREATE TABLE sales (); INSERT INTO bayes.models
           (relation, version, trained_at, rows, bytes, columns, types, options, footprint)
           VALUES ('sales', 1, now(), 0, 0, '{}', '{}', '{}', '{}')""",
    )
    for name in ("pg_bayes", "plpython", "migrations", "hook"):
        shutil.copytree(Path(__file__).parents[1] / name, tmp_path / name)
    (tmp_path / "plpython/99_new.sql").write_text("""
        CREATE OR REPLACE FUNCTION bayes.edition() RETURNS int LANGUAGE plpython3u AS $$
        plpy.execute("SELECT bayes.start()")
        from pg_bayes.edition import NUMBER
        return NUMBER
        $$;""")
    changed_and_offline = {"PYTHONPATH": tmp_path, "PIP_NO_INDEX": "1"}
    for number in (1, 2, 3):
        (tmp_path / "pg_bayes/edition.py").write_text(f"NUMBER = {number}")
        assert "differ from this client's" in fail("doctor", "-d", shop, env=changed_and_offline)
        succeed("install", "-d", shop, env=changed_and_offline)
        assert run(shop, "SELECT bayes.edition()") == number

    assert run(shop, "SELECT count(*) FROM bayes.models") == 1
    assert len(list(extensions.glob("pg_bayes/release-*"))) == 2
    run(shop, "DROP EXTENSION pg_bayes")
    assert run(shop, "SELECT to_regnamespace('bayes')") is None


@needs_debian
@pytest.mark.parametrize("package", ["numpy", "pg_bayes"])
def test_doctor_finds_a_lost_package_and_install_restores_it(shop, extensions, package):
    install_and_create(shop)
    shutil.rmtree((library_path(extensions) / package).resolve())
    assert "pg-bayes install" in fail("doctor", "-d", shop)
    assert "cannot load" in fail("doctor", "-d", make_conninfo(shop, user="analyst"))
    succeed("install", "-d", shop)
    succeed("doctor", "-d", shop)


@needs_debian
@pytest.mark.parametrize("scope", ["DATABASE shop", "SYSTEM"])
def test_the_hook_joins_the_libraries_that_are_preloaded(shop, extensions, scope):
    run(shop, f"ALTER {scope} SET session_preload_libraries = '$libdir/auto_explain', plpgsql")
    before = '"$libdir/auto_explain", plpgsql'
    try:
        for _ in range(2):
            succeed("install", "-d", shop)
            libraries = run(shop, "SHOW session_preload_libraries")
            assert libraries == f'{before}, "{extensions / MODULE_FILE}"'
        run(shop, "CREATE EXTENSION pg_bayes")
        assert "ok: the planner hook is loaded" in succeed("doctor", "-d", shop)
        succeed("install", "-d", shop, "--no-hook")
        own = "SELECT count(*) FROM pg_db_role_setting"
        assert run(shop, own) == (scope != "SYSTEM")
        assert MODULE_FILE not in run(shop, "SHOW session_preload_libraries")
    finally:
        run(shop, "ALTER SYSTEM RESET session_preload_libraries")


@needs_debian
@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "cc -Dadd_path=no_such_symbol"])
def test_all_else_works_without_a_fit_compiler(shop, extensions, compiler):
    result = pg_bayes("install", "-d", shop, env={"CC": compiler})
    assert result.returncode == 0
    assert "The planner hook is left out" in result.stderr
    assert not (extensions / MODULE_FILE).exists()
    run(shop, "CREATE EXTENSION pg_bayes")
    assert "note: the planner hook is not loaded" in succeed("doctor", "-d", shop)


@needs_debian
@pytest.mark.parametrize("compiler", [None, "false"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda module: module.write_text("junk")])
def test_install_reopens_a_database_whose_module_is_lost(shop, extensions, damage, compiler):
    install_and_create(shop)
    damage(extensions / MODULE_FILE)
    analyst = make_conninfo(shop, user="analyst")
    for dsn in (shop, analyst):
        assert "pg-bayes install" in fail("doctor", "-d", dsn)
    succeed("install", "-d", shop, env={"CC": compiler})
    assert ("hook is loaded" in succeed("doctor", "-d", analyst)) == (compiler is None)


@needs_debian
def test_install_needs_a_superuser(shop):
    assert "not a superuser" in fail("install", "-d", make_conninfo(shop, user="analyst"))


@needs_debian
@pytest.mark.parametrize("command", ["install", "doctor"])
def test_missing_plpython_names_the_package(shop, extensions, command):
    hidden = (extensions / "plpython3u.control").rename(extensions / "hidden")
    try:
        assert "apt-get install postgresql-plpython3-15" in fail(command, "-d", shop)
    finally:
        hidden.rename(extensions / "plpython3u.control")


@needs_debian
@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_unwritable_folder_suggests_sudo(shop, extensions):
    extensions.chmod(0o555)
    try:
        complaint = fail("install", "-d", shop)
    finally:
        extensions.chmod(0o755)
    assert f"cannot write to {extensions}" in complaint
    assert "sudo" in complaint


@needs_debian
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_root_installs_through_peer_authentication(folder):
    with debian_server(folder) as cluster:
        (cluster.data / "pg_hba.conf").write_text("local all all peer\n")
        programs = folder / "usr/lib/postgresql/15/bin"
        cluster.stop(programs)
        cluster.start(programs, {})
        assert "--os-user postgres" in fail("install", "-d", cluster.dsn)
        assert "Installed" in succeed("install", "-d", cluster.dsn, "--os-user", "postgres")


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs /proc")
def test_server_with_other_files_than_ours_is_refused(db, dsn, tmp_path):
    if db.info.server_version < 180000:
        pytest.skip("needs extension_control_path")
    # This path is a different folder for each process, as it is for a server in a container.
    (tmp_path / "extension").mkdir()
    (tmp_path / "extension/pg_bayes.control").touch()
    elsewhere = make_conninfo(dsn, options="-c extension_control_path=/proc/self/cwd:$system")
    assert "on another machine" in fail("install", "-d", elsewhere, cwd=tmp_path)
    assert [path.name for path in (tmp_path / "extension").iterdir()] == ["pg_bayes.control"]


@pytest.mark.parametrize("path", ["/a b", "/it's", '/"\\', "/$python$", "/@extschema@", "/żó\nłw"])
def test_library_path_stays_text_inside_a_function_body(path):
    literal = scripts.python_literal(path)
    assert ast.literal_eval(literal) == path
    assert not set(literal) & set("$@\n")
