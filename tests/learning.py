"""Learn a table as training does, and compare the result with what PostgreSQL says."""

from collections import Counter

import numpy as np
import pytest

from pg_bayes.client.database import ClientDatabase
from pg_bayes.engine.tree import Key
from pg_bayes.learn.train import Options, learn
from pg_bayes.model.column import NUMBERS
from pg_bayes.model.format import dump, load
from pg_bayes.model.inference import Inference
from pg_bayes.store.catalog import describe_table
from pg_bayes.store.database import identifier
from pg_bayes.store.footprints import take_footprint

SETTINGS = "SET TimeZone = UTC; SET DateStyle = ISO; SET extra_float_digits = 1"


def learned_from(db, name="t", progress=lambda phase, share: None, **options):
    db.execute(SETTINGS)
    (oid,) = db.execute("SELECT %s::regclass::oid", [name]).fetchone()
    with db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        db.execute("SET LOCAL search_path = pg_catalog")
        database = ClientDatabase(db)
        table, seen = describe_table(database, oid), take_footprint(database, oid)
        return learn(database, table, Options(**options), seen, progress)


def network_of(db, name="t", **options):
    """The network as a backend would see it: stored within its size, and loaded again."""
    parts = dump(learned_from(db, name, **options).network)
    assert sum(map(len, parts.values())) <= Options(**options).max_size
    return load(parts)


def model_counts(network, *names):
    """The rows of each combination of states, named by their values."""
    numbers = [network.names.index(name) for name in names]
    keys = [Key(number, network.columns[number].size) for number in numbers]
    tally = Inference(network).tally({}, keys)
    labels = [
        np.array([*network.columns[number].values, None], object)[codes]
        for number, codes in zip(numbers, tally.keys, strict=True)
    ]
    counts = Counter()
    for rows, *values in zip(tally.rows, *labels, strict=True):
        counts[tuple(values)] += rows
    return Counter({values: round(rows, 6) for values, rows in counts.items()})


def true_counts(db, *names, table="t"):
    """Likewise from the table, by each type's own output."""
    texts = ", ".join(
        f"CASE WHEN pg_typeof({c}) = 'bool'::regtype THEN {c}::text "
        f'WHEN {c} IS NOT NULL THEN concat({c}) END COLLATE "C"'
        for c in map(identifier, names)
    )
    return Counter(db.execute(f"SELECT {texts} FROM {table}").fetchall())


def check_spans(db, declared, column, counts):
    """Hold each span's ends, rows and moments to table t's, and give its true number of values."""
    spans, distincts = column.spans, []
    moments = "avg(x::numeric)::float8, var_pop(x::numeric)::float8"
    for position, state in enumerate(spans.states):
        low, high = column.values[state], spans.highs[position]
        rows, ends, distinct, mean, variance = db.execute(
            f"SELECT count(*), array[min(x), max(x)] = array[%(low)s, %(high)s]::{declared}[], "
            f"count(DISTINCT x::text), {moments if column.kind in NUMBERS else '0, 0'} "
            f"FROM t WHERE x BETWEEN %(low)s::{declared} AND %(high)s::{declared}",
            {"low": low, "high": high},
        ).fetchone()
        assert ends
        assert counts[low,] == rows
        assert spans.means[position] == pytest.approx(mean, rel=1e-9, abs=1e-9)
        assert spans.variances[position] == pytest.approx(variance, rel=1e-4)
        distincts.append(distinct)
    return distincts
