"""Sums that hang on a few rows: Pareto tails, and giants of either sign in a segment."""

from benchmarks.hostile.case import Case, Measure
from benchmarks.hostile.scene import AMOUNT, Scene
from benchmarks.hostile.tables import cases
from benchmarks.hostile.terms import conjunction


def plant(scene: Scene) -> Case:
    rng = scene.rng
    for number, share in enumerate(scene.shares(6)):
        terms, rows = scene.segment(share), share * scene.rows
        # The giants together weigh about as much as the rest of their segment.
        giants = min(rng.choice([3, 10, 40]), rows / 20)
        factor = rng.uniform(0.3, 2) * rows / giants * (-1 if number % 2 else 1)
        scene.alter("amount", f"{conjunction(terms)} AND random() < {giants / rows}", factor)
        scene.aim(terms, AMOUNT)

    # Giants among tiny amounts, which are nothing unusual in the table as a whole.
    terms = scene.segment(rng.uniform(0.01, 0.1))
    rare = f"random() < {rng.uniform(0.001, 0.005)}"
    scene.alter("amount", conjunction(terms), cases([(rare, 2)], 0.005))
    scene.aim(terms, AMOUNT)

    traffic, tails = Measure("traffic", 2000), []
    for share in (rng.uniform(0.002, 0.02), rng.uniform(0.03, 0.2)):
        terms = scene.segment(share)
        tails.append((conjunction(terms), round(rng.uniform(1.05, 1.4), 2)))
        scene.aim(terms, traffic)
    shape = cases(tails, round(rng.uniform(1.5, 2.5), 2))
    scene.table.set(traffic=f"(1000 / (1 - random()) ^ (1 / {shape}))::bigint")
    scene.subject.measures.append(traffic)
    return scene.finish()
