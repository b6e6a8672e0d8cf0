"""Sizes as users write them."""

import re

from pg_bayes.errors import InvalidInput
from pg_bayes.model.format import MAX_SIZE

_UNITS = {"": 1, "b": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30}


def parse_size(size: int | str) -> int:
    """Bytes, from a number or from text such as 512kB or 4MB."""
    found = re.fullmatch(
        r"\s*(\d{1,12}(?:\.\d+)?)\s*([kmg]?b?)\s*", str(size).lower().replace("ib", "b")
    )
    unit = found and found[2] and found[2].removesuffix("b") + "b"
    if not found or not 0 < (count := int(float(found[1]) * _UNITS[unit or ""])) <= MAX_SIZE:
        raise InvalidInput(f"{size!r} is not a size up to 256MB", "Write it as in 512kB or 4MB.")
    return count
