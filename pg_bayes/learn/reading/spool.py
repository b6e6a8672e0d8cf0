"""Keep a large table's chunks in a temporary file, which is far quicker to read again."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from pg_bayes.learn.reading.keys import Batch
from pg_bayes.learn.reading.scan import Chunk

MAX_BYTES = 2**32
_FREE_SHARE = 0.25  # of the disk, which may be the server's too


class Spool:
    """The file has no name, and so goes with the process. If it would not fit, `whole` is False."""

    def __init__(self) -> None:
        self.whole = True
        self._shapes: list[list[tuple[bool, int, np.dtype[np.integer], int]]] = []
        self._room = min(MAX_BYTES, _FREE_SHARE * shutil.disk_usage(tempfile.gettempdir()).free)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)

    def add(self, chunk: Chunk) -> None:
        if not self.whole:
            return
        shapes = []
        for keys, codes in chunk:
            texts = keys.dtype == object
            data = json.dumps(keys.tolist()).encode() if texts else keys.tobytes()
            self._file.writelines((data, codes.tobytes()))
            shapes.append((texts, len(data), codes.dtype, codes.nbytes))
        self._shapes.append(shapes)
        if self._file.tell() > self._room:
            self.whole = False
            self._close()

    def chunks(self) -> Iterator[tuple[Chunk, float]]:
        """Each chunk, and the share that is done."""
        self._file.seek(0)
        for number, shapes in enumerate(self._shapes, 1):
            yield [self._batch(*shape) for shape in shapes], number / len(self._shapes)

    def _batch(self, texts: bool, size: int, kind: np.dtype[np.integer], length: int) -> Batch:
        data = self._file.read(size)
        keys = np.array(json.loads(data), object) if texts else np.frombuffer(data, np.int64)
        return Batch(keys, np.frombuffer(self._file.read(length), kind))
