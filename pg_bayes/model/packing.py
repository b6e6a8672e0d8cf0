"""Numbers, arrays and texts as bytes. Reading trusts nothing, and raises `DamagedModel`."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.errors import DamagedModel

MAX_TEXT_BYTES = 2**27
_ESCAPE = 255
_MAX_ALIGNED_WIDTH = 48


def damaged(what: str) -> DamagedModel:
    return DamagedModel(f"the stored model is damaged: bad {what}", "Train the table again.")


def require(condition: bool | np.bool_, what: str) -> None:
    if not condition:
        raise damaged(what)


def narrow(codes: Codes, size: int) -> Codes:
    """Codes below `size`, in the smallest unsigned type."""
    return codes.astype(np.min_scalar_type(max(size - 1, 0)), copy=False)


class Writer:
    """Builds one part of a stored model."""

    def __init__(self) -> None:
        self.data = bytearray()

    def number(self, *numbers: int) -> None:
        for number in map(int, numbers):
            while number >= 128:
                self.data.append(number & 127 | 128)
                number >>= 7
            self.data.append(number)

    def block(self, data: bytes | bytearray) -> None:
        self.number(len(data))
        self.data += data

    def compressed(self, data: bytes, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> None:
        # Little memory means short blocks, so the Huffman codes follow the data as it drifts.
        memory = 6 if strategy == zlib.Z_RLE else 8
        compressor = zlib.compressobj(6, zlib.DEFLATED, -zlib.MAX_WBITS, memory, strategy)
        self.number(len(data))
        self.block(compressor.compress(data) + compressor.flush())

    def integers(self, values: Codes) -> None:
        """Non-negative integers, mostly small, whose number the reader will know."""
        values = values.astype(np.int64, copy=False)
        self.compressed(np.minimum(values, _ESCAPE).astype(np.uint8).tobytes(), zlib.Z_RLE)
        large = values[values >= _ESCAPE] - _ESCAPE
        if len(large):
            self.compressed(large.astype(np.uint8).tobytes(), zlib.Z_RLE)
            self.integers(large >> 8)

    def ascending(self, values: Codes) -> None:
        """Distinct non-negative integers, in order."""
        self.number(len(values))
        self.integers((np.diff(values.astype(np.int64), prepend=-1) - 1).astype(np.int64))

    def floats(self, values: Values) -> None:
        self.compressed(values.astype("<f8").view(np.uint8).reshape(-1, 8).T.tobytes())

    def texts(self, texts: Sequence[str], *, aligned: bool = False) -> None:
        """Texts without NUL. `aligned` suits sorted numbers and times, which change at the end."""
        width = max(map(len, texts), default=0) if aligned else 0
        width = width if width <= _MAX_ALIGNED_WIDTH else 0
        self.number(len(texts), width)
        if width:
            letters = np.array(texts, f"S{width}").view(np.uint8).reshape(-1, width)
            self.compressed(np.diff(letters, axis=0, prepend=np.uint8(0)).T.tobytes())
        else:
            self.compressed("".join([text + "\0" for text in texts]).encode())


class Reader:
    """Reads what a `Writer` wrote, in the same order, within limits that the caller sets."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._rest = memoryview(data)

    def number(self, most: int) -> int:
        for length, byte in enumerate(self._rest[:9], 1):
            if byte < 128:
                number = sum((b & 127) << 7 * i for i, b in enumerate(self._take(length)))
                require(number <= most, "number")
                return number
        raise damaged("number")

    def block(self) -> memoryview:
        return self._take(self.number(len(self._rest)))

    def compressed(self, most: int) -> bytes:
        length = self.number(most)
        try:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(self.block(), length + 1)
        except zlib.error:
            raise damaged("compression") from None
        require(len(data) == length, "length")
        return data

    def integers(self, count: int, most: int) -> Codes:
        values: Codes = self._bytes(count)
        large = np.flatnonzero(values == _ESCAPE)
        if len(large):
            require(most >= _ESCAPE, "integer")
            low = self._bytes(len(large))
            high = self.integers(len(large), (most - _ESCAPE) >> 8)
            values = values.astype(np.int64)
            values[large] += (high.astype(np.int64) << 8) + low
        require(int(values.max(initial=0)) <= most, "integer")
        return values

    def ascending(self, below: int, most_count: int) -> NDArray[np.intp]:
        gaps = self.integers(self.number(min(below, most_count)), below)
        require(gaps.sum(dtype=np.float64) + len(gaps) <= below, "position")
        positions: NDArray[np.intp] = (gaps.astype(np.intp) + 1).cumsum() - 1
        return positions

    def floats(self, count: int) -> Values:
        values = self._bytes(8 * count).reshape(8, count).T.copy().view("<f8").ravel()
        require(np.isfinite(values).all(), "float")
        return values.astype(np.float64)

    def texts(self, most: int) -> list[str]:
        count, width = self.number(most), self.number(_MAX_ALIGNED_WIDTH)
        if width:
            letters = np.zeros((count, width + 1), np.uint8)
            changes = self._bytes(count * width).reshape(width, count)
            letters[:, :width] = changes.cumsum(axis=1, dtype=np.uint8).T
            kept = letters != 0
            kept[:, width] = True
            data: bytes = letters[kept].tobytes()
        else:
            data = self.compressed(MAX_TEXT_BYTES)
        require(data.count(0) == count, "text")
        try:
            return data.decode().split("\0")[:count]
        except UnicodeDecodeError:
            raise damaged("text") from None

    def _bytes(self, count: int) -> NDArray[Any]:
        data = self.compressed(count)
        require(len(data) == count, "length")
        return np.frombuffer(data, np.uint8)

    def _take(self, length: int) -> memoryview:
        require(length <= len(self._rest), "length")
        taken, self._rest = self._rest[:length], self._rest[length:]
        return taken
