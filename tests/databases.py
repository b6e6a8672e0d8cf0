"""Empty databases, dumps, and a description of all that an install has put into the catalogs."""

import itertools
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import make_conninfo

from pg_bayes.client.connection import fetch_value, open_connection

_numbers = itertools.count()

# Each object that initdb did not make, by name: its definition, privileges, comment and extension.
_CATALOG = """
WITH objects (class, id, part, definition) AS (
    SELECT tableoid, oid, 0, concat(nspowner::regrole, nspacl) FROM pg_namespace
    WHERE nspname !~ '^pg_'
    UNION ALL SELECT tableoid, oid, 0, concat(pg_get_functiondef(oid), proowner::regrole, proacl)
    FROM pg_proc
    UNION ALL SELECT tableoid, oid, 0, concat_ws(' ', relkind, relowner::regrole, relacl,
        reloptions, relrowsecurity, relforcerowsecurity, pg_get_viewdef(oid), pg_get_indexdef(oid))
    FROM pg_class WHERE relnamespace <> 'pg_toast'::regnamespace
    UNION ALL SELECT c.tableoid, c.oid, attnum, concat_ws(' ', rank() OVER (PARTITION BY c.oid
        ORDER BY attnum), format_type(atttypid, atttypmod), attnotnull, attstorage, attacl,
        pg_get_expr(adbin, adrelid))
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid AND relkind = 'r'
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attnum > 0 AND NOT attisdropped
    UNION ALL SELECT tableoid, oid, 0, pg_get_constraintdef(oid) FROM pg_constraint
    UNION ALL SELECT tableoid, oid, 0, concat_ws(' ', polcmd, polpermissive, polroles,
        pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) FROM pg_policy
    UNION ALL SELECT tableoid, oid, 0, concat(pg_get_triggerdef(oid), tgenabled) FROM pg_trigger
    WHERE NOT tgisinternal
    UNION ALL SELECT tableoid, oid, 0, concat(evtevent, evtfoid::regproc, evtenabled)
    FROM pg_event_trigger
    UNION ALL SELECT tableoid, oid, 0, concat(extversion, extconfig::regclass[], extcondition)
    FROM pg_extension
)
SELECT pg_describe_object(class, id, part), concat_ws(' | ', definition,
    (SELECT description FROM pg_description WHERE (classoid, objoid, objsubid) = (class, id, part)),
    (SELECT initprivs FROM pg_init_privs WHERE (classoid, objoid, objsubid) = (class, id, part)),
    (SELECT extname FROM pg_depend d JOIN pg_extension e ON e.oid = refobjid
     WHERE (classid, objid, deptype) = (class, id, 'e')))
FROM objects WHERE id >= 16384
"""


def catalog(db) -> dict[str, str]:
    return dict(db.execute(_CATALOG).fetchall())


@contextmanager
def empty_database(dsn: str) -> Iterator[str]:
    """A superuser's connection string for a new database, without even PL/Python."""
    name = f"empty_{next(_numbers)}"
    with open_connection(dsn) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE template0")
        try:
            yield make_conninfo(dsn, dbname=name)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def programs(dsn: str) -> Path:
    """The folder of the server's own programs."""
    with open_connection(make_conninfo(dsn, user="postgres")) as connection:
        return Path(fetch_value(connection, "SELECT setting FROM pg_config WHERE name = 'BINDIR'"))


def copy_database(origin, target, *, dump=(), restore=("-j2",), plain=False, folder):
    """Dump and restore, which must both succeed without a word."""
    tools, file = programs(origin), folder / "dump"
    commands = [[tools / "pg_dump", "-Fp" if plain else "-Fc", "-f", file, *dump, origin]]
    if plain:
        commands.append([tools / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", file, target])
    else:
        commands.append([tools / "pg_restore", *restore, "-d", target, file])
    for command in commands:
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, ""), result.stderr
