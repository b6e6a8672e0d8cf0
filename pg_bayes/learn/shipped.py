"""Expressions that postgres_fdw sends to the other server: built in and immutable.

It never sends COALESCE, COLLATE, a cast through text or random().
"""

import json
from uuid import UUID

import numpy as np

from pg_bayes.engine.factors import Codes
from pg_bayes.learn.reading.keys import Transfer
from pg_bayes.learn.states import States
from pg_bayes.model.column import ORDERED, Kind
from pg_bayes.store.database import array, literal

NUMERIC_BOUNDS = 2**10  # the server walks through an array of numerics for each row
_SPELLED_IN_SEVERAL_WAYS = (Kind.REAL, Kind.DOUBLE, Kind.NUMERIC)


def value(transfer: Transfer) -> str:
    """The column, with a text as `transfer` would keep it."""
    if transfer.kind is Kind.TEXT:
        return f"left({_text(transfer)}, {transfer.longest + 1})"
    return transfer.column


def identity(transfer: Transfer) -> list[str]:
    """What to group by: the value, and what tells 1.0 from 1.00, 0 from -0, or a from A."""
    found = value(transfer)
    if transfer.kind is Kind.NUMERIC:
        return [found, f"scale({found})"]
    if transfer.kind in _SPELLED_IN_SEVERAL_WAYS:
        return [found, f"get_byte(float8send({found}), 0)"]
    return [found] if transfer.attribute.deterministic else [found, f"md5({found})"]


def sampled(rate: float) -> str:
    """A condition that a share of the rows meets, whatever their values."""
    return f"hashtid(ctid) < {int(rate * 2**32) - 2**31}"


def among(transfer: Transfer, texts: list[str]) -> str:
    if transfer.kind is Kind.TEXT:
        return f"{_text(transfer)} = ANY ({literal(array(texts))}::text[])"
    return f"{transfer.column} = ANY ({_constants(transfer, texts)})"


def bucket(transfer: Transfer, bounds: list[str]) -> str:
    """How many of some ascending values are not above the column's."""
    return f"width_bucket({transfer.column}, {_constants(transfer, bounds)})"


def bin_number(transfer: Transfer, states: States, bins: Codes) -> str | None:
    """The bin of a row, where `bins` has that of each state. None if only its value can tell."""
    values = states.column.values
    if transfer.kind in ORDERED:
        firsts = np.flatnonzero(np.diff(bins[: len(values)])) + 1
        if transfer.kind is Kind.NUMERIC and len(firsts) > NUMERIC_BOUNDS:
            return None
        if transfer.kind in _SPELLED_IN_SEVERAL_WAYS:
            numbers = transfer.numbers(states.keys)
            if (numbers[firsts] == numbers[firsts - 1]).any():
                return None
        found = bucket(transfer, [values[state] for state in firsts])
    else:
        rest = int(bins[len(values) - 1])  # the last state takes any other text
        named = {text: n for text, n in zip(values, bins.tolist(), strict=False) if n != rest}
        if transfer.kind is Kind.TEXT:
            found = _look_up_text(transfer, named, rest)
        elif transfer.kind is Kind.UUID:
            found = _look_up_uuid(transfer, named, rest)
        else:
            return None
    return f"CASE WHEN {transfer.column} IS NULL THEN {bins[-1]} ELSE {found} END"


def _look_up_text(transfer: Transfer, named: dict[str, int], rest: int) -> str:
    """The keys of jsonb are found by bisection, and by their bytes whatever the collation."""
    found = f"{literal(json.dumps(named, ensure_ascii=False))}::jsonb -> {_text(transfer)}"
    return f"CASE WHEN ({found}) IS NULL THEN {rest} ELSE ({found})::int4 END"


def _look_up_uuid(transfer: Transfer, named: dict[str, int], rest: int) -> str:
    """Each UUID is a range of its own, up to the next that there could be."""
    starts = {UUID(text).int: number for text, number in named.items()}
    starts = {start + 1: rest for start in starts if start + 1 < 2**128} | starts
    bounds = sorted(starts)
    bins = ",".join(map(str, [rest, *[starts[bound] for bound in bounds]]))
    return f"('{{{bins}}}'::int4[])[1 + {bucket(transfer, [str(UUID(int=b)) for b in bounds])}]"


def _text(transfer: Transfer) -> str:
    text = f"{transfer.column}::text"
    if transfer.type != "bpchar":
        return text
    padding = f"octet_length({transfer.column}) - octet_length({text})"  # which the cast drops
    return f"rpad({text}, length({text}) + {padding})"


def _constants(transfer: Transfer, texts: list[str]) -> str:
    return f"{literal(array(texts))}::{transfer.attribute.base_type}[]"
