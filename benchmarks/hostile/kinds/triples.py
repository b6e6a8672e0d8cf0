"""Dependences among three columns or more, of which no two show anything."""

from benchmarks.hostile.case import Case
from benchmarks.hostile.scene import AMOUNT, DURATION, FAILED, Scene
from benchmarks.hostile.tables import cases
from benchmarks.hostile.terms import Category, compared


def plant(scene: Scene) -> Case:
    rng = scene.rng
    size = rng.randint(3, 7)
    lane, shift, dock = (Category(name, size) for name in ("lane", "shift", "dock"))
    promo, member = Category("promo", 2), Category("member", 2)
    added = [lane, shift, dock, promo, member]
    scene.table.set(**{category.name: category.sql() for category in added})
    scene.subject.facets += added
    scene.subject.keys += ["lane", "dock", "promo"]

    # A Latin square, with or without exceptions.
    follows = f"random() < {rng.choice([0.4, 0.8, 1])}"
    scene.table.set(dock=cases([(follows, f"(lane + shift) % {size}")], "dock"))
    for offset in (0, 0, 1):
        a, b = rng.randrange(size), rng.randrange(size)
        scene.aim([lane.one(a), shift.one(b), dock.one((a + b + offset) % size)])

    def tilt(column: str, even: str, within: str = "true", middle: float = 1) -> None:
        step = rng.uniform(0.2, 0.8)
        sides = cases([(even, round(middle * (1 + step), 3))], round(middle * (1 - step), 3))
        scene.alter(column, within, sides)

    halfway = scene.period.day(0.5)
    early = compared("ts", "<", halfway, scene.period.day(0.65))
    place = scene.region.some(rng, rng.uniform(0.05, 0.3))
    tilt("amount", "promo = member")
    tilt("duration", f"(promo = member) = ({early.on})")
    tilt("status", f"(promo = 0) = ({early.on})", within=place.on, middle=0.1)
    for code in (0, 1):
        pair = [promo.one(code), member.one(rng.randrange(2))]
        scene.aim(pair, AMOUNT)
        scene.aim([*pair, early], DURATION)
        scene.aim([promo.one(code), early, place], flag=FAILED)
    return scene.finish()
