"""The kinds of effect. Each plants its own in a scene."""

from collections.abc import Callable

from benchmarks.hostile.case import Case
from benchmarks.hostile.kinds import bursts, close, cycles, fanouts, heavy, segments, triples
from benchmarks.hostile.scene import Scene

KINDS: dict[str, Callable[[Scene], Case]] = {
    "segments": segments.plant,
    "cycles": cycles.plant,
    "triples": triples.plant,
    "close": close.plant,
    "heavy": heavy.plant,
    "bursts": bursts.plant,
    "fanouts": fanouts.plant,
}
