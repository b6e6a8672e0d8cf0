"""A share of a table's rows, also where TABLESAMPLE refuses a foreign one or passes it whole."""

from collections.abc import Iterable

from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database, identifier

_FOREIGN = "SELECT member::pg_catalog.int8 FROM bayes.members($1::pg_catalog.oid) WHERE remote"


def sample_of(db: Database, table: Table, names: Iterable[str], share: float, seed: int) -> str:
    """What may follow FROM, before an alias, for some columns. This may seed random()."""
    if share >= 1:
        return table.sql
    rows = f"SELECT {', '.join(map(identifier, names))} FROM {table.sql}"
    if not db.rows(_FOREIGN, str(table.oid)):
        return f"({rows} TABLESAMPLE BERNOULLI ({100 * share}) REPEATABLE ({seed:d}))"
    db.rows(f"SELECT FROM pg_catalog.setseed({seed % 2**31 / 2**31})")
    return f"({rows} WHERE pg_catalog.random() OPERATOR(pg_catalog.<) {share} OFFSET 0)"
