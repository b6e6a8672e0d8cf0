"""How each type travels from the server, as keys that are distinct just where its texts are.

Keys of ordered kinds also sort as PostgreSQL sorts their values. Most are 64-bit integers, which
arrive as one bytea for a whole chunk of rows.
"""

import re
from copy import copy
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes, Values, combine, representatives
from pg_bayes.model.column import ORDERED, Kind
from pg_bayes.model.packing import narrow
from pg_bayes.store.catalog import Attribute
from pg_bayes.store.database import Database, array, identifier

Keys = NDArray[Any]  # int64, or str objects

DAY = 86_400_000_000  # in the microseconds of a timestamp's key, which count from 2000-01-01
_LARGEST = 2**63 - 1
_LARGEST_FLOAT = np.finfo(np.float64).max
_ESCAPE = "\x01"
_ESCAPED, _SEPARATOR, _NULL = (_ESCAPE + letter for letter in "esn")
_WIDTHS = {"int2": 2, "int4": 4, "int8": 8, "float4": 4, "float8": 8, "date": 4}


class Batch(NamedTuple):
    """One column of some rows. A row's code is the position of its key, or past them for NULL."""

    keys: Keys
    codes: Codes

    def counts(self, weights: Codes | None = None) -> Codes:
        """The rows of each key, and last of NULL. `weights` has the rows that each stands for."""
        return np.bincount(self.codes, weights, len(self.keys) + 1).astype(np.intp, copy=False)

    def select(self, rows: NDArray[np.bool_]) -> "Batch":
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.keys) + 1) > 0
        used[-1] = True
        return Batch(self.keys[used[:-1]], (used.cumsum() - 1).astype(codes.dtype).take(codes))

    def memory(self) -> int:
        texts = sum(map(len, self.keys)) + 50 * len(self.keys) if self.keys.dtype == object else 0
        return self.keys.nbytes + self.codes.nbytes + texts


class Transfer:
    """A column whose keys are its own texts, cut off just past `longest` characters."""

    def __init__(self, attribute: Attribute, longest: int) -> None:
        assert attribute.kind is not None
        self.name, self.kind, self.longest = attribute.name, attribute.kind, longest
        self.column = identifier(attribute.name)
        self.attribute = attribute
        self.type = attribute.base_type.rpartition(".")[2].strip('"')

    def renamed(self, name: str) -> "Transfer":
        """The same, from a column of another name."""
        other = copy(self)
        other.column = identifier(name)
        return other

    def select(self) -> str:
        """An aggregate that gathers the column."""
        text = f"{self.column}::text"
        if self.kind is Kind.ENUM or self.type == "bpchar":
            # A cast would drop char(n)'s padding, and an enum's cast may be a user's function.
            text = f"CASE WHEN {self.column} IS NOT NULL THEN concat({self.column}) END"
        if self.kind is Kind.TEXT:
            text = (
                f"CASE WHEN octet_length({self.column}) > {self.longest} "
                f"THEN left({text}, {self.longest + 1}) ELSE {text} END"
            )
        # One long text costs far less than an array, on both sides.
        escaped = f"""replace({text} COLLATE "C", '{_ESCAPE}', '{_ESCAPED}')"""
        return f"string_agg(coalesce({escaped}, '{_NULL}'), '{_SEPARATOR}')"

    def decode(self, gathered: Any) -> Batch:
        texts = gathered.split(_SEPARATOR)
        positions = dict.fromkeys(texts, 0)
        positions.pop(_NULL, None)
        keys = np.array([text.replace(_ESCAPED, _ESCAPE) for text in positions], object)
        positions = dict(zip([*positions, _NULL], range(len(keys) + 1), strict=True))
        codes = np.fromiter(map(positions.__getitem__, texts), np.int32, len(texts))
        return Batch(keys, narrow(codes, len(positions)))

    def spell(self, db: Database, keys: Keys) -> list[str]:
        """PostgreSQL's own text for some keys."""
        return list(map(str, keys.tolist()))

    def read(self, db: Database, texts: list[str]) -> Keys:
        """The keys of some such texts."""
        source = f"unnest($1::{self.attribute.base_type}[]) AS texts ({self.column})"
        keys, codes = self.decode(
            db.rows(f"SELECT {self.select()} FROM {source}", array(texts))[0][0]
        )
        return keys.take(codes)

    def numbers(self, keys: Keys) -> Values:
        """Where ordered keys lie on a line. Only NaN and the infinities are not finite."""
        return keys.astype(np.float64)


class _Binary(Transfer):
    """An integer, or any type that is sent as one."""

    def select(self) -> str:
        sent, width = self._sent()
        null = "00" * width + "01"
        return rf"string_agg(coalesce({sent} || E'\\x00'::bytea, E'\\x{null}'), '')"

    def decode(self, gathered: Any) -> Batch:
        records = np.frombuffer(gathered, [("key", f">i{self._sent()[1]}"), ("null", "?")])
        present = ~records["null"]
        values = self._order(records["key"][present].astype(np.int64))
        low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
        if high - low < 2**61:
            numbers, count = combine([values - low], [high - low + 1], len(values))
            keys = values[representatives(numbers, count)]
        else:
            keys, numbers = np.unique(values, return_inverse=True)
        codes = np.full(len(records), len(keys), np.min_scalar_type(len(keys)))
        codes[present] = numbers
        return Batch(keys, codes)

    def _sent(self) -> tuple[str, int]:
        return f"{self.type}send({self.column})", _WIDTHS[self.type]

    def _order(self, sent: Keys) -> Keys:
        return sent


class _Float(_Binary):
    def spell(self, db: Database, keys: Keys) -> list[str]:
        return _spell(db, self.numbers(keys), "float8", f"k::{self.type}")

    def numbers(self, keys: Keys) -> Values:
        return _flip_negatives(keys).view(np.float64)

    def _order(self, sent: Keys) -> Keys:
        values = sent.astype(np.int32).view(np.float32) if self.kind is Kind.REAL else sent
        values = values if self.kind is Kind.REAL else values.view(np.float64)
        values = np.where(np.isnan(values), np.nan, values).astype(np.float64)  # NaNs differ
        return _flip_negatives(values.view(np.int64))


class _Time(_Binary):
    def spell(self, db: Database, keys: Keys) -> list[str]:
        moment = f"'2000-01-01'::{self.type} + "
        if self.kind is Kind.DATE:
            moment += "k::int4"
        else:
            moment += f"k / {DAY} * interval '1 day' + k % {DAY} * interval '1 microsecond'"
        infinite = f"WHEN {self._infinity} THEN 'infinity' WHEN {~self._infinity} THEN '-infinity'"
        return _spell(db, keys, "int8", f"CASE k {infinite} ELSE {moment} END")

    def numbers(self, keys: Keys) -> Values:
        infinite = (keys == self._infinity) | (keys == ~self._infinity)
        return keys * np.where(infinite, np.inf, 1.0)

    @property
    def _infinity(self) -> int:
        return 2**31 - 1 if self.kind is Kind.DATE else _LARGEST

    def _sent(self) -> tuple[str, int]:
        return f"{self.type}_send({self.column})", _WIDTHS.get(self.type, 8)


class _FixedPoint(_Binary):
    """A numeric whose declared digits fit an integer. It may be NaN, but never infinite."""

    def __init__(self, attribute: Attribute, scale: int) -> None:
        super().__init__(attribute, 0)
        self._scale = scale

    def spell(self, db: Database, keys: Keys) -> list[str]:
        return [
            "NaN" if key == _LARGEST else format(Decimal(f"{key}e-{self._scale}"), "f")
            for key in keys.tolist()
        ]

    def numbers(self, keys: Keys) -> Values:
        return np.where(keys == _LARGEST, np.nan, keys / 10.0**self._scale)

    def _sent(self) -> tuple[str, int]:
        scaled = f"({self.column} * {10**self._scale})::int8"
        return f"int8send(CASE {self.column} WHEN 'NaN' THEN {_LARGEST} ELSE {scaled} END)", 8


class _Numeric(Transfer):
    """Any other numeric. A key is a sign, the number of whole digits, and the digits."""

    _KEYS = {"-Infinity": "A", "Infinity": "D", "NaN": "E"}  # noqa: RUF012
    _TEXTS = {key: text for text, key in _KEYS.items()}  # noqa: RUF012
    _COMPLEMENT = str.maketrans("0123456789", "9876543210")

    def decode(self, gathered: Any) -> Batch:
        texts, codes = super().decode(gathered)
        keys = [self._KEYS.get(text) or self._key(text) for text in texts]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        ranks = np.argsort([*order, len(keys)]).astype(codes.dtype)
        return Batch(np.array(keys, object)[order], ranks.take(codes))

    def spell(self, db: Database, keys: Keys) -> list[str]:
        return list(map(self._text, keys))

    def numbers(self, keys: Keys) -> Values:
        values = np.array([float(self._text(key)) for key in keys], np.float64)
        special = np.array([key in self._TEXTS for key in keys], np.bool_)
        return np.where(special, values, values.clip(-_LARGEST_FLOAT, _LARGEST_FLOAT))

    def _key(self, text: str) -> str:
        digits = text.removeprefix("-")
        key = f"{len(digits.partition('.')[0]):06}{digits}"
        return "C" + key if digits == text else "B" + key.translate(self._COMPLEMENT) + "~"

    def _text(self, key: str) -> str:
        if key[0] == "B":
            return "-" + key[7:-1].translate(self._COMPLEMENT)
        return key[7:] or self._TEXTS[key]


def transfer_for(attribute: Attribute, longest: int) -> Transfer:
    if attribute.kind not in ORDERED:
        return Transfer(attribute, longest)
    if attribute.kind is Kind.NUMERIC:
        digits = re.fullmatch(r"numeric\((\d+),(\d+)\)", attribute.declared_type)
        if digits and int(digits[2]) <= int(digits[1]) <= 18:
            return _FixedPoint(attribute, int(digits[2]))
        return _Numeric(attribute, 0)
    classes = {Kind.INTEGER: _Binary, Kind.REAL: _Float, Kind.DOUBLE: _Float}
    return classes.get(attribute.kind, _Time)(attribute, 0)


def _flip_negatives(bits: Keys) -> Keys:
    """Make a float's bits sort as it does, or undo that."""
    flipped: Keys = bits ^ (bits >> 63 & _LARGEST)
    return flipped


def _spell(db: Database, keys: Keys, key_type: str, value: str) -> list[str]:
    texts: list[str] | None = db.rows(
        f"SELECT array_agg(({value})::text ORDER BY n) "
        f"FROM unnest($1::{key_type}[]) WITH ORDINALITY AS keys (k, n)",
        "{" + ",".join(map(str, keys.tolist())) + "}",
    )[0][0]
    return texts or []
