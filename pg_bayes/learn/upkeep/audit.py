"""Check a model before it takes the place of another."""

from collections.abc import Iterator, Mapping

import numpy as np

from pg_bayes.errors import Error
from pg_bayes.model.format import load
from pg_bayes.model.network import Cells, Network


def require_intact(network: Network, parts: Mapping[str, bytes]) -> None:
    """Raise an error unless what is to be stored reads back as the network."""
    stored = load(parts)
    columns = zip(stored.columns, network.columns, strict=True)
    arrays = (
        pair
        for read, made in zip(_cells(stored), _cells(network), strict=True)
        for pair in zip((read.counts, *read.codes), (made.counts, *made.codes), strict=True)
    )
    if any(a.values != b.values for a, b in columns) or not all(np.array_equal(*p) for p in arrays):
        raise Error("the new model does not read back as it was made", "Report this as a bug.")


def _cells(network: Network) -> Iterator[Cells]:
    for own in (network, *(own for _, own in (*network.cliques, *network.samples))):
        yield from own.cells
