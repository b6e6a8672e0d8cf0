"""Estimate the entropy and the distinct values of a population from a uniform sample of it."""

from math import log, sqrt

import numpy as np

from pg_bayes.engine.factors import Codes


def occurrences(keys: Codes, span: int) -> Codes:
    """How often each distinct key occurs. Keys are non-negative and below `span`."""
    if span <= len(keys):
        counts = np.bincount(keys)
        return counts[counts > 0]
    ordered = keys.astype(np.uint32 if span <= 2**32 else np.int64)
    ordered.sort()
    ends = np.flatnonzero(ordered[1:] != ordered[:-1])
    return np.diff(ends, prepend=-1, append=len(keys) - 1)


def extrapolate(counts: Codes, scale: float) -> tuple[float, float]:
    """The entropy in bits and the distinct values, where there are `scale` times as many rows."""
    rare = np.bincount(np.minimum(counts, 32), minlength=33)[1:32]
    common = counts[counts >= 32].astype(np.float64)
    seen = float(len(counts))
    rows = float(rare @ _TIMES + common.sum())
    nats = log(rows) - float(rare @ _TIMES_LOG_TIMES + common @ np.log(common)) / rows
    if scale <= 1:
        return nats / log(2), seen
    once, twice = float(rare[0]), float(rare[1])
    # Growth at today's rate is too high, and Chao's estimate of the unseen values too low.
    steady = seen * scale ** (once / seen)
    unseen = once * once / (2 * twice + 1)
    chao = seen + unseen * (1 - np.exp(-once * (scale - 1) / (unseen + 1e-9)))
    distinct = sqrt(steady * chao)
    # Entropy rises with log(rows) at a rate that fades as fast as rows outgrow distinct values.
    rate = float(rare @ _RISE + len(common) / 2) / rows
    fading = max(1 - log(distinct / seen) / log(scale), 1e-6)
    return (nats + rate * (1 - scale**-fading) / fading) / log(2), distinct


_TIMES = np.arange(1.0, 32.0)
_TIMES_LOG_TIMES = _TIMES * np.log(_TIMES)
_RISE = _TIMES * (1 - (_TIMES - 1) * np.log(_TIMES / np.maximum(_TIMES - 1, 1)))
