"""Answers from the extension's SQL functions, for a role that may not read the models' bytes."""

from typing import Any, Self

from pg_bayes.errors import Error, Forbidden, NoModel, TooLarge, Unanswerable
from pg_bayes.store.database import Database, Parameter, identifier

_EXTENSION = """
SELECT n.nspname::pg_catalog.text, pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND (
    SELECT pg_catalog.bool_and(pg_catalog.has_function_privilege(p.oid, 'EXECUTE'))
    FROM pg_catalog.pg_proc p WHERE p.pronamespace OPERATOR(pg_catalog.=) n.oid AND p.proname
        OPERATOR(pg_catalog.=) ANY ('{bn_aqp,bn_count,bn_sum,bn_avg,bn_explain}')
) AS callable
FROM pg_catalog.pg_extension e
JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) e.extnamespace
WHERE e.extname OPERATOR(pg_catalog.=) 'pg_bayes'
"""
_LIMITS = "max_error => $1::pg_catalog.float8, fallback => $2::pg_catalog.bool"
_REFUSALS = {kind.sqlstate: kind for kind in (Unanswerable, Forbidden, NoModel, TooLarge)}


class Remote:
    """The extension of the connection's database."""

    def __init__(self, db: Database, schema: str, usable: bool) -> None:
        self._db = db
        self._schema = identifier(schema)
        self.usable = usable  # whether this role may call its functions

    @classmethod
    def find(cls, db: Database) -> Self | None:
        """None in a client-only install."""
        return next((cls(db, *row) for row in db.rows(_EXTENSION)), None)

    def answer(self, sql: str, max_error: float | None, fallback: bool) -> list[str]:
        call = f"bn_aqp($3, {_LIMITS})::pg_catalog.text"
        texts: list[str] = self._call(call, max_error, fallback, sql)
        return texts

    def number(
        self,
        oid: int,
        function: str,
        expression: str | None,
        condition: str | None,
        max_error: float | None,
        fallback: bool,
    ) -> float | None:
        texts = [condition] if function == "count" else [expression or "", condition]
        places = "".join(f"${number}, " for number in range(4, 4 + len(texts)))
        call = f"bn_{function}($3::pg_catalog.oid, {places}{_LIMITS})::pg_catalog.float8"
        value: float | None = self._call(call, max_error, fallback, str(oid), *texts)[0]
        return value

    def explain(self, sql: str) -> list[str]:
        return [line for (line,) in self._db.rows(f"SELECT {self._schema}.bn_explain($1)", sql)]

    def _call(
        self, call: str, max_error: float | None, fallback: bool, *parameters: Parameter
    ) -> list[Any]:
        limits = None if max_error is None else repr(max_error), str(bool(fallback))
        try:
            rows = self._db.rows(f"SELECT {self._schema}.{call}", *limits, *parameters)
        except Error as error:
            # A refusal has the class that it would have had in this process.
            if not fallback and (kind := _REFUSALS.get(error.sqlstate)):
                raise kind(error.message, error.hint) from None
            raise
        return [value for (value,) in rows]
