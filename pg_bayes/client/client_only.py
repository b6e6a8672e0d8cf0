"""Installs what training and answering in the client need: plain SQL, with no extension."""

from psycopg import sql

from pg_bayes.client.connection import Connection, fetch_value
from pg_bayes.client.scripts import client_script
from pg_bayes.errors import NotAllowed, SetupError

COMMAND = "pg-bayes install --client-only"
_OLDEST_SERVER = 15

_EXTENSION = "SELECT EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'pg_bayes')"
_SCHEMA = """
SELECT pg_catalog.pg_get_userbyid(nspowner), pg_catalog.pg_has_role(nspowner, 'MEMBER')
FROM pg_catalog.pg_namespace WHERE nspname = 'bayes'
"""
_INSTALLED = """
SELECT EXISTS (
    SELECT FROM pg_catalog.pg_proc
    WHERE proname = 'installation' AND pronamespace = pg_catalog.to_regnamespace('bayes')
)
"""
# Where the bn_ names are already, or else where the role would create a table, if it may.
_HOME = """
SELECT coalesce(
    (
        SELECT view_schema FROM information_schema.view_table_usage
        WHERE (view_name, table_schema, table_name) = ('bn_models', 'bayes', 'models') LIMIT 1
    ),
    CASE WHEN pg_catalog.has_schema_privilege(current_schema, 'CREATE') THEN current_schema END,
    'bayes'
)
"""


def install(connection: Connection) -> str:
    """Create or upgrade schema bayes in one transaction. Return the schema of the bn_ names."""
    if connection.info.server_version // 10000 < _OLDEST_SERVER:
        raise SetupError(
            f"pg_bayes needs PostgreSQL {_OLDEST_SERVER} or later", hint="Upgrade the server."
        )
    with connection.transaction():
        connection.execute("SELECT pg_catalog.pg_advisory_xact_lock(hashtext('pg_bayes install'))")
        if fetch_value(connection, _EXTENSION):
            raise SetupError(
                f'database "{connection.info.dbname}" has the extension, which serves clients too',
                hint="To upgrade it, on the server's machine run: pg-bayes install",
            )
        _act_as_owner(connection)
        home: str = fetch_value(connection, _HOME)
        path = sql.SQL("SET LOCAL search_path = {}, pg_temp").format(sql.Identifier(home))
        connection.execute(path)
        connection.execute("SET LOCAL check_function_bodies = off")  # as in an extension's script
        connection.execute(client_script().encode())
        connection.execute("SELECT bayes.tidy()")
    return home


def is_installed(connection: Connection) -> bool:
    """Whether the database has pg_bayes, but not as an extension."""
    return bool(fetch_value(connection, _INSTALLED)) and not fetch_value(connection, _EXTENSION)


def _act_as_owner(connection: Connection) -> None:
    """All objects must have one owner, whose rights some of the functions use."""
    info = connection.info
    if not (schema := connection.execute(_SCHEMA).fetchone()):
        query = "SELECT pg_catalog.has_database_privilege(pg_catalog.current_database(), 'CREATE')"
        if not fetch_value(connection, query):
            raise NotAllowed(
                f'role "{info.user}" may not create a schema in database "{info.dbname}"',
                hint="Connect as the database's owner, or have it grant CREATE on the database.",
            )
        return
    owner, is_member = schema
    if not is_installed(connection):
        raise SetupError(
            'schema "bayes" exists already, and pg_bayes did not make it',
            hint="Rename it, or install into another database.",
        )
    if not is_member:
        raise NotAllowed(
            f'role "{owner}" installed pg_bayes here, and only it can upgrade it',
            hint="Connect as that role, or as a member of it.",
        )
    connection.execute(sql.SQL("SET LOCAL ROLE {}").format(sql.Identifier(owner)))
