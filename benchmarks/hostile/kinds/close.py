"""Columns that nearly agree, so that all of the answer lies in their difference."""

from datetime import timedelta

from benchmarks.hostile.case import Case, Measure
from benchmarks.hostile.scene import Scene
from benchmarks.hostile.tables import EXPONENTIAL, cases
from benchmarks.hostile.terms import compared, conjunction, window


def plant(scene: Scene) -> Case:
    rng, subject = scene.rng, scene.subject
    case = scene.finish()
    usual_fee, usual_hours = round(rng.uniform(0.5, 3), 2), rng.randint(4, 48)
    fee = Measure("amount - net", usual_fee)
    wait = Measure("extract(epoch FROM closed - ts)", usual_hours * 3600)
    subject.measures += [fee, fee, wait, Measure("net", 98), Measure("net / amount", 0.97)]
    subject.flags += ["net = amount", "closed IS NULL", "closed < ts + interval '2 hours'"]

    fees, waits = [], []
    for share in scene.shares(5):
        terms = scene.segment(share) if share < 0.05 else [scene.product.some(rng, share)]
        fees.append((conjunction(terms), rng.choice([0, 0.3, 2, 5])))
        scene.aim(terms, fee)
    for share in scene.shares(2):
        terms = scene.segment(share)
        waits.append((conjunction(terms), rng.choice([0.05, 4])))
        scene.aim(terms, wait)
    seconds = f"{wait.typical} * {cases(waits, 1)} * {EXPONENTIAL}"
    scene.table.set(
        net=f"(amount - {usual_fee} * {cases(fees, 1)} * (0.5 + random())::numeric(3, 2))"
        "::numeric(16, 2)",
        closed=cases(
            [(f"random() < {rng.choice([0, 0.02])}", "NULL")],
            f"ts + make_interval(secs => round({seconds}))",
        ),
    )

    for _ in range(2):
        start = scene.period.day(rng.uniform(0.1, 0.8))
        end = start + timedelta(days=rng.choice([1, 3, 14]))
        # Still open at a date; opened and closed in one window; gross over a line and net under it.
        scene.aim([compared("ts", "<", start, end), compared("closed", ">=", start, end)])
        scene.aim([window("ts", start, end, "day"), window("closed", start, end, "day")])
        line = rng.randint(50, 150)
        scene.aim([compared("amount", ">=", line, line - 3), compared("net", "<", line, line + 3)])
    return case
