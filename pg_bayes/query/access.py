"""Which model a table has, and what the calling role may learn from it.

Models are cached across roles, so every answer begins here. What was checked stands only while no
transaction has ended and the role and its settings are the same, and for a second at most.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from time import monotonic
from typing import Any, NamedTuple

from pg_bayes.engine.memo import Memo
from pg_bayes.errors import Error, Forbidden, InvalidInput, NoModel, Unanswerable
from pg_bayes.model.format import load
from pg_bayes.model.inference import Inference
from pg_bayes.query.cache import Cache
from pg_bayes.query.changes.policy import Caller, require_known
from pg_bayes.query.changes.tracker import Moment, Tracker
from pg_bayes.query.language.quick import Spellings
from pg_bayes.query.states.model import Model
from pg_bayes.store.catalog import describe_table
from pg_bayes.store.changes import Changes, Doubt
from pg_bayes.store.database import Database, array
from pg_bayes.store.links import read_links

CHECK_SECONDS = 1.0
DEFAULT_CACHE_SIZE = "512MB"
_MAX_SETTINGS = 4  # such as time zones, under which one model is kept at a time

Loader = Callable[[int, str], dict[str, bytes] | None]

_SETTINGS = (
    *("standard_conforming_strings", "array_nulls", "transform_null_equals", "TimeZone"),
    *("DateStyle", "IntervalStyle", "extra_float_digits", "timezone_abbreviations"),
)
_USUAL_SYNTAX = "on|on|off|"
_STATE = f"""
SELECT CASE WHEN pg_catalog.pg_current_xact_id_if_assigned() IS NULL
    AND pg_catalog.current_setting('transaction_isolation') OPERATOR(pg_catalog.=) 'read committed'
    THEN pg_catalog.concat(pg_catalog.pg_current_snapshot(), ' ', current_user) END AS moment,
    pg_catalog.concat_ws('|', {", ".join(f"pg_catalog.current_setting('{s}')" for s in _SETTINGS)},
        pg_catalog.current_schemas(true)) AS settings,
    pg_catalog.current_setting('pg_bayes.max_error', true) AS max_error,
    pg_catalog.current_setting('pg_bayes.max_age', true) AS max_age,
    pg_catalog.current_setting('pg_bayes.cache_size', true) AS cache_size
"""
_RELATION = """
SELECT c.oid::pg_catalog.int8, c.relkind::pg_catalog.text,
    pg_catalog.quote_ident(c.relname) OPERATOR(pg_catalog.=) c.relname AS unquoted
FROM pg_catalog.pg_class c WHERE c.oid OPERATOR(pg_catalog.=) pg_catalog.to_regclass($1)
"""
_INSPECT = """
SELECT i.*, r.training::pg_catalog.text, r.intact,
    $1::pg_catalog.oid::pg_catalog.regclass::pg_catalog.text AS name,
    current_user::pg_catalog.text AS role,
    r.age OPERATOR(pg_catalog.<=) $2::pg_catalog.interval AS trusting, m.*
FROM bayes.inspect($1::pg_catalog.oid) i, bayes.registration($1::pg_catalog.oid) r,
    bayes.moment($1::pg_catalog.oid) m
"""
_BYTES = "SELECT pg_catalog.pg_size_bytes($1)"
_ROUTINES = "SELECT * FROM bayes.routines($1::pg_catalog.name[], pg_catalog.current_schemas(true))"
# What the numpy paths take for granted.
_BUILT_IN = frozenset({"count", "sum", "avg", "=", "<>", "<", "<=", ">", ">=", "+", "-"})
_SYNTAX = frozenset({"coalesce", "nullif", "greatest", "least", "grouping", "all"})
# Stable only because they read the settings above, so their results last as long as those do.
_LASTING = frozenset({"date_trunc", "date_part", "extract", "timezone", "date", "length", "concat"})


_spellings = lru_cache(64)(Spellings)


class Followed:
    """One table's changes, read when first asked for, while a statement's checks stand."""

    def __init__(
        self,
        model: Model,
        caller: Caller,
        look: Callable[[bool, bool], Changes],
        futile: Callable[[], bool],
    ) -> None:
        self.model, self.caller, self._look, self.futile = model, caller, look, futile
        self._found: dict[bool, Changes] = {}

    def changes(self, afresh: bool = False, rough: bool = False) -> Changes:
        """Or the refusal, where they cannot be known. `rough` ones may be an estimate."""
        if afresh or rough not in self._found:
            found = self._look(rough, afresh)
            self._found.clear()
            require_known(self.model.table.name, found, self.caller)
            self._found[rough] = found
        return self._found[rough]

    def has_secrets(self) -> bool:
        """Whether the model holds rows that are gone, of which only the owner may learn."""
        return not self.caller.owner and self.changes().removed > 0


@dataclass
class Access:
    """A model, as one role may use it."""

    model: Model
    readable: frozenset[str]
    intact: frozenset[str]
    unquoted: list[str]
    tables: list[Followed]  # its own, or those of a join's members

    def changed(self) -> bool:
        """Whether any of its tables has. This refuses those of which that cannot be known."""
        return sum(bool(table.changes()) for table in self.tables) > 0

    @cached_property
    def usable(self) -> frozenset[str]:
        return self.readable & self.intact

    @cached_property
    def spellings(self) -> Spellings:
        return _spellings(self.usable, self.usable.intersection(self.unquoted))

    def require(self, names: set[str]) -> None:
        """Refuse a question about columns that the role may not read or the model lacks."""
        table = self.model.table.name
        if denied := sorted(names - self.readable):
            raise Forbidden(
                f'permission denied for column "{denied[0]}" of table {table}',
                "Ask the table's owner for SELECT on it.",
            )
        if lacking := sorted(names - self.intact):
            raise NoModel(
                f'the model of {table} does not cover column "{lacking[0]}"',
                f"If models take its type, train again: pg-bayes train {table}",
            )


class _Loaded(NamedTuple):
    inference: Inference
    tracker: Tracker
    models: dict[tuple[str, str], Model]  # by the settings and the table's layout


class Catalog:
    """One connection's view of the tables, with its cache of models."""

    def __init__(self, db: Database, loader: Loader) -> None:
        self._db = db
        self._loader = loader
        self._queries = Memo(db.prepare)
        self.cache = Cache(self._cache_size)
        self._passing: set[str] = set()
        self._state: tuple[Any, ...] = ()
        self._expiry = 0.0
        self._checked_built_ins = False
        self.max_error: str | None = None
        self.relations = Memo(self.look_up)
        self.tables = Memo(self._access)
        self.links = Memo(partial(read_links, db))
        self.checked: dict[Any, Any] = {}  # for whatever else rests on the same checks

    def refresh(self) -> None:
        """Begin a statement: forget what may no longer hold."""
        (state,) = self._queries[_STATE]()
        if state != self._state or state[0] is None or monotonic() > self._expiry:
            for cache in (self.relations, self.tables, self.links, self.checked):
                cache.clear()
            self._state, self._expiry = state, 0.0  # so that a bad setting is refused every time
            self.cache.trim()
            self._expiry = monotonic() + CHECK_SECONDS
            self.max_error = state[2]
            self._checked_built_ins = False

    def require_built_in(self, functions: Iterable[str], operators: Iterable[str]) -> set[str]:
        """Refuse volatile and user-defined functions and operators. Give the aggregates' names."""
        functions = set(functions) - _SYNTAX
        classes = dict(self._queries[_ROUTINES](array({*functions, *operators})))
        for name in sorted({*functions, *classes}):
            if classes.get(name, "v") == "v":
                raise Unanswerable(
                    f"{name} is volatile or user-defined, so only the server can run it"
                )
            if classes[name] == "s" and name not in _LASTING:
                self._passing.add(name)
        return {name for name in functions if classes[name] == "a"}

    def look_up(self, name: str) -> tuple[int, str, bool] | None:
        """A relation's OID, its kind, and whether its name needs no quotes."""
        return next(iter(self._queries[_RELATION](name)), None)

    def _access(self, oid: int, retry: bool = True) -> Access:
        (found,) = self._queries[_INSPECT](str(oid), self._state[3] or None)
        may_count, readable, unquoted, layout, owner, training, intact, name, *rest = found
        role, trusting, snapshot, files, writes, writing, began, elapsed = rest
        now = Moment(snapshot, files, writes, writing, began, monotonic() - elapsed)
        if not may_count:
            describe_table(self._db, oid)  # the OID may be that of nothing at all
            raise Forbidden(
                f"permission denied to estimate over table {name}",
                "A model needs USAGE on the schema, SELECT on the table, and no row-level security"
                " for your role. bn_aqp() runs the exact query instead.",
            )
        train = f"Train it with: pg-bayes train {name}"
        if training is None:
            raise NoModel(f"table {name} has no model", train)
        settings = self._state[1]
        if not settings.startswith(_USUAL_SYNTAX):
            raise Unanswerable(f"models need the default {', '.join(_SETTINGS[:3])}")
        if not self._checked_built_ins:
            self.require_built_in((), _BUILT_IN)
            self._checked_built_ins = True
        if not (loaded := self.cache.get(oid, training, partial(self._load, oid, training))):
            if retry:  # it may have been replaced a moment ago
                return self._access(oid, retry=False)
            raise Forbidden(
                f"permission denied to load the model of {name}", "Use bn_aqp() in SQL."
            )
        if not (model := loaded.models.get((settings, layout))):
            if len(loaded.models) == _MAX_SETTINGS:
                del loaded.models[next(iter(loaded.models))]
            model = Model(self._db, describe_table(self._db, oid), loaded.inference, self._passing)
            loaded.models[settings, layout] = model
        followed = Followed(
            model,
            Caller(owner, bool(trusting)),
            partial(self._look, loaded.tracker, training, role, now),
            partial(loaded.tracker.futile, role, now),
        )
        return Access(
            model, frozenset(readable or ()), frozenset(intact), unquoted or [], [followed]
        )

    def _look(
        self, tracker: Tracker, training: str, role: str, now: Moment, rough: bool, afresh: bool
    ) -> Changes:
        changes, deadline = tracker.look(role, now, rough, afresh)
        # A write to a foreign table leaves this transaction as it was.
        self._expiry = min(self._expiry, 0.0 if changes.doubt is Doubt.REMOTE else deadline)
        if changes.training != training:
            self._expiry = 0.0
            raise NoModel("the model was replaced a moment ago", "Ask again.")
        return changes

    def _load(self, oid: int, training: str) -> _Loaded | None:
        parts = self._loader(oid, training)
        return (
            None if parts is None else _Loaded(Inference(load(parts)), Tracker(self._db, oid), {})
        )

    def _cache_size(self) -> int:
        try:
            size: int = self._queries[_BYTES](self._state[4] or DEFAULT_CACHE_SIZE)[0][0]
        except Error as error:
            if not error.sqlstate.startswith("22"):
                raise
            size = -1
        if size < 0:
            raise InvalidInput(
                "the setting pg_bayes.cache_size is no size", "Write it as in 256MB."
            )
        return size
