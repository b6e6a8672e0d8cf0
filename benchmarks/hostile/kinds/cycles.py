"""Effects of the hour, the weekday and the day of the month, on a clock that may not be UTC."""

from dataclasses import replace

from benchmarks.hostile.case import Case
from benchmarks.hostile.scene import Scene
from benchmarks.hostile.terms import Term, between

_ZONES = ("America/Denver", "Asia/Kolkata", "Australia/Adelaide", "Europe/Berlin")


def plant(scene: Scene) -> Case:
    rng = scene.rng
    # Seeds take turns: the zone is named in the query, is the connection's, or is UTC.
    zone = rng.choice(_ZONES)
    clock, setting = [("ts", "UTC"), (f"ts AT TIME ZONE '{zone}'", "UTC"), ("ts", zone)][
        scene.seed % 3
    ]
    hour, weekday, day = (f"extract({part} FROM {clock})" for part in ("hour", "isodow", "day"))

    def hours(most: int) -> Term:
        first = rng.randint(6, 24 - most)
        return between(hour, first, first + rng.randrange(most))

    def one_weekday() -> Term:
        number = rng.randint(1, 7)
        return between(weekday, number, number)

    scene.plant([hours(2), one_weekday()], "amount")
    scene.plant([hours(4), scene.region.some(rng, 0.15)], "duration")
    scene.plant([one_weekday(), scene.product.some(rng, 0.1)], "status")
    scene.plant([between(day, 1, rng.randint(1, 3))], "amount")
    scene.plant([hours(4)], "duration")
    scene.plant([hours(2)], "status")
    scene.plant([between(weekday, 6, 7)], "amount")
    scene.hollow([between(hour, 0, rng.randint(3, 6)), scene.channel.some(rng, 0.25)])
    scene.hollow([between(weekday, 7, 7), scene.region.some(rng, 0.1)])
    night = between(hour, 1, 5)
    scene.table.exclude(f"{night.on} AND random() < {rng.uniform(0.3, 0.7)}")
    scene.aim([night])
    scene.subject.keys += [hour, weekday]
    return replace(scene.finish(), zone=setting)
