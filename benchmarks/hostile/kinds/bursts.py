"""Rows that arrive together and are alike: a few floods, and short runs throughout."""

from datetime import timedelta

from benchmarks.hostile.case import Case
from benchmarks.hostile.scene import DURATION, Scene
from benchmarks.hostile.tables import cases, scattered
from benchmarks.hostile.terms import window


def plant(scene: Scene) -> Case:
    rng, table, period = scene.rng, scene.table, scene.period
    times, tenants, taken = [], [], 0.0
    for share in scene.shares(7, largest=0.12):
        taken += share
        day = period.day(rng.uniform(0.05, 0.95))
        start = day + timedelta(hours=rng.randrange(12))
        length = timedelta(minutes=rng.choice([5, 60, 240, 720]))
        tenant = rng.randrange(scene.tenant.size)
        flooding = f"_pick < {taken}"
        times.append((flooding, f"timestamptz '{start}' + random() * interval '{length}'"))
        tenants.append((flooding, cases([("random() < 0.8", tenant)], "tenant")))
        during = window("ts", start, start + length, "day")
        scene.plant([during])
        around = window("ts", day, day + timedelta(days=1), "week")
        scene.aim([rng.choice([during, around]), scene.tenant.one(tenant)])
    table.set(_pick="random()")
    table.set(ts=cases(times, "ts"), tenant=cases(tenants, "tenant"))

    # Rows are stored in order of time, so that a page's rows resemble each other.
    table.set(id="row_number() OVER (ORDER BY ts, id)::int")
    run = f"id / {rng.randint(30, 400)}"
    region = f"'r' || lpad(floor({scene.region.size} * {scattered(run, 10**7)})::text, 3, '0')"
    table.set(region=cases([(f"random() < {rng.uniform(0.6, 0.95)}", region)], "region"))
    scene.alter("duration", "true", f"0.2 + 4 * {scattered(run, 10**8)} ^ 4")
    for share in (0.01, 0.05, 0.15):
        scene.aim([scene.region.some(rng, 0.1), period.some(rng, share)], DURATION)
    return scene.finish()
