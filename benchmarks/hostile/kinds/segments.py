"""Segments unlike the rest, combinations that never occur, and values that begin late."""

from benchmarks.hostile.case import Case
from benchmarks.hostile.scene import DURATION, Scene
from benchmarks.hostile.terms import conjunction, window


def plant(scene: Scene) -> Case:
    rng, period = scene.rng, scene.period
    unmeasured = scene.segment(rng.uniform(0.005, 0.05))
    scene.alter("duration", f"{conjunction(unmeasured)} AND random() < 0.9", "NULL")
    scene.aim(unmeasured, DURATION)
    for share in scene.shares(10):
        scene.plant(scene.segment(share))
    for share in scene.shares(2, largest=0.03):
        scene.hollow(scene.segment(share))
    for category in (scene.product, scene.tenant):
        before = window("ts", period.start, period.day(rng.uniform(0.2, 0.9)), "month")
        scene.hollow([category.one(rng.randrange(1, category.size)), before])
    return scene.finish()
