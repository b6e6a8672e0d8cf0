"""Helpers that hold an answer against PostgreSQL's own."""

import json
from decimal import Decimal

import pg_bayes


def train(dsn, table, **options):
    with pg_bayes.connect(dsn) as client:
        return client.train(table, **options)


def _load(text):
    return json.loads(text, parse_float=Decimal)


def load_rows(texts):
    return list(map(_load, texts))


def aqp(db, query, max_error=None, fallback=True):
    found = db.execute("SELECT bn_aqp(%s, %s, %s)::text", (query, max_error, fallback))
    return [_load(row) for (row,) in found]


def modelled(db, query):
    """The model's own answer, whatever its error."""
    return aqp(db, query, float("inf"), False)


def truth(db, query):
    """PostgreSQL's rows, as lists of JSON values."""
    query = query.strip().rstrip(";")
    width = len(db.execute(f"SELECT * FROM ({query}\n) q LIMIT 0".encode()).description)
    names = ", ".join(f"c{number}" for number in range(width))
    rows = db.execute(
        f"SELECT json_build_array({names})::text FROM ({query}\n) q ({names})".encode()
    )
    return [_load(row) for (row,) in rows]


def values(rows):
    return [list(row.values())[:-2] for row in rows]


def same_value(found, expected):
    """Integers are identical, and other numbers within 1e-9."""
    numbers = all(type(value) in (int, Decimal) for value in (found, expected))
    if not numbers or (type(found) is int and type(expected) is int and abs(expected) < 10**14):
        return found == expected
    return abs(found - expected) <= Decimal("1e-9") * abs(expected) + Decimal("1e-12")


def same_rows(found, expected, ordered=False):
    def order(row):
        return [_sort_key(value) for value in row]

    if not ordered:
        found, expected = sorted(found, key=order), sorted(expected, key=order)
    return len(found) == len(expected) and all(
        len(a) == len(b) and all(map(same_value, a, b))
        for a, b in zip(found, expected, strict=True)
    )


def _sort_key(value):
    return (0, float(f"{value:.7g}"), "") if type(value) in (int, Decimal) else (1, 0, repr(value))


def assert_exact_from_model(db, query, ordered=False):
    """The model answers, with no doubt, just as PostgreSQL does."""
    rows, expected = aqp(db, query, 0, False), truth(db, query)
    assert same_rows(values(rows), expected, ordered), (query, values(rows)[:8], expected[:8])
    assert all(row["_source"] == "model" for row in rows)


def worst_error(rows, expected):
    """By the contract, for rows that end in one value. An invented row is infinitely wrong."""
    true, found = (
        {tuple(row[:-1]): float(row[-1] or 0) for row in own} for own in (expected, values(rows))
    )
    if found.keys() - true.keys():
        return float("inf")
    floor = max(map(abs, true.values()), default=0) / 100
    misses = ((abs(found.get(key, 0) - value), value) for key, value in true.items())
    return max((miss / max(abs(value), floor, 1e-300) for miss, value in misses), default=0)
