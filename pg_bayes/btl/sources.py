"""Programs and networks, from text or from files."""

import gzip
import os
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from pg_bayes.btl.compiler import compile_program
from pg_bayes.btl.graph import DynamicGraph, Graph
from pg_bayes.btl.lexer import LIMIT_PASSED, Source
from pg_bayes.btl.limits import DEFAULT_RECURSION_LIMIT, MAX_SOURCE_BYTES, check_option
from pg_bayes.btl.program import Program
from pg_bayes.errors import InvalidInput

if TYPE_CHECKING:
    from pg_bayes.btl.dynamic import DynamicProgram

_GZIP = b"\x1f\x8b"


def compile_source(
    text: str,
    name: str = "<source>",
    *,
    recursion_limit: int | None = None,
    max_list_length: int | None = None,
    names: Collection[str] | None = None,
) -> Graph | DynamicGraph:
    """Compile BTL or Dice. Lists are as long as the recursion limit unless told, as in Dice.

    If `names` says which bindings will be asked about or given, the others may be left out.
    """
    if recursion_limit is None:
        recursion_limit = DEFAULT_RECURSION_LIMIT
    list_length = recursion_limit if max_list_length is None else max_list_length
    check_option("recursion limit", recursion_limit)
    check_option("longest list", list_length)
    _check_size(len(text), name)
    return compile_program(Source(text, name), recursion_limit, list_length, names)


def read_file(
    path: str | os.PathLike[str],
    *,
    recursion_limit: int | None = None,
    max_list_length: int | None = None,
    names: Collection[str] | None = None,
) -> Graph | DynamicGraph:
    """Read a .bif file as a network, and any other as a program. Either may be gzipped."""
    name = os.fspath(path)
    text = _read_text(name)
    if name.lower().removesuffix(".gz").endswith(".bif"):
        from pg_bayes.btl.bif import parse_bif

        return parse_bif(text, name)
    return compile_source(
        text, name, recursion_limit=recursion_limit, max_list_length=max_list_length, names=names
    )


def runnable(graph: Graph | DynamicGraph) -> "Program | DynamicProgram":
    if isinstance(graph, Graph):
        return Program(graph)
    from pg_bayes.btl.dynamic import DynamicProgram

    return DynamicProgram(graph)


def _read_text(name: str) -> str:
    try:
        with Path(name).open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            data = stream.read(MAX_SOURCE_BYTES + 1)
        _check_size(len(data), name)
        return data.decode("utf-8-sig")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInput(f"{name} is damaged: {error}", "Copy or compress it again.") from None
    except OSError as error:
        raise InvalidInput(f"{name}: {error.strerror}", "Check the file's path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{name}:{line}: this is not UTF-8", "Save the file as UTF-8.") from None


def _check_size(size: int, name: str) -> None:
    if size > MAX_SOURCE_BYTES:
        message = f"{name} is over the limit of {MAX_SOURCE_BYTES >> 20} MB"
        raise InvalidInput(message, "Write repeated parts as functions.", LIMIT_PASSED)
