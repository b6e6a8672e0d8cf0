"""New rows in the space left on old pages, found by the transactions that wrote them."""

from pg_bayes.store.database import Database

MAX_STRAYS = 2**17
XIDS = 2**32  # after so many transactions, their numbers in rows begin again

_NOW = "SELECT pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())::pg_catalog.text"
_STRAYS = """
SELECT pg_catalog.count(*), pg_catalog.array_agg(ctid)::pg_catalog.text AS places FROM (
    SELECT ctid FROM {} AND ctid OPERATOR(pg_catalog.<=) $1::pg_catalog.tid AND (
        pg_catalog.age(xmin) OPERATOR(pg_catalog.<=) (SELECT pg_catalog.age($2::pg_catalog.xid))
        OR xmin OPERATOR(pg_catalog.=) ANY ($3::pg_catalog.xid[])
    ) LIMIT {}
) AS strays
"""


def find_strays(
    db: Database, source: str, last: str, snapshot: str, most: int = MAX_STRAYS
) -> tuple[int, str] | None:
    """How many rows up to the `last` place a snapshot lacked, and their places as an array.

    None if they are over `most`, or cannot be told. This passes over all of those pages.
    """
    _, end, running = snapshot.split(":")
    if not 0 <= int(db.rows(_NOW)[0][0]) - int(end) < XIDS // 4:
        return None
    ids = ",".join(str(int(number) % XIDS) for number in running.split(",") if number)
    query = _STRAYS.format(source, most + 1)
    ((rows, places),) = db.rows(query, last, str(int(end) % XIDS), f"{{{ids}}}")
    return (rows, places or "{}") if rows <= most else None
