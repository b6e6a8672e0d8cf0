"""Reading and writing stored programs, as parts of bytes."""

from collections.abc import Mapping

from pg_bayes.errors import InvalidInput
from pg_bayes.store.database import Database

MAX_NAME = 200

# This raises the error for a program that is not there, or not the role's to run.
FIND = "SELECT compilation::pg_catalog.text FROM bayes.program($1, false)"


def save(
    db: Database, name: str, parts: Mapping[str, bytes], dynamic: bool, variables: int
) -> None:
    """Store a program, or replace one's own and keep its grants. Call this in a transaction."""
    if not name.strip() or len(name) > MAX_NAME:
        raise InvalidInput("a program needs a name", f"Give one of 1 to {MAX_NAME} characters.")
    db.rows("SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true)")
    db.rows("SELECT FROM pg_advisory_xact_lock(hashtext('pg_bayes program'), hashtext($1))", name)
    owner, grantees = None, None
    if db.rows("SELECT bayes.program_exists($1)", name)[0][0]:
        ((owner, grantees),) = db.rows(
            "SELECT owner::oid::text, grantees::oid[]::text FROM bayes.program($1, true)", name
        )
        db.rows("DELETE FROM bayes.programs WHERE name = $1", name)
    db.rows(
        "INSERT INTO bayes.programs (name, owner, grantees, dynamic, variables, bytes) VALUES ($1,"
        " coalesce($2::oid, to_regrole(quote_ident(current_user))), coalesce($3::oid[], '{}'),"
        " $4::bool, $5::int, $6::int8)",
        *(name, owner, grantees, str(dynamic), str(variables), str(sum(map(len, parts.values())))),
    )
    for part, data in parts.items():
        db.rows("INSERT INTO bayes.program_tensors VALUES ($1, $2, $3)", name, part, data)


def read_parts(db: Database, name: str) -> dict[str, bytes]:
    """A program's stored parts."""
    query = "SELECT name, data FROM bayes.program_tensors WHERE program OPERATOR(pg_catalog.=) $1"
    return dict(db.rows(query, name))
