"""Parents whose columns decide how many children they have, and the children's small dimension."""

from dataclasses import replace

from benchmarks.hostile.case import Case, Measure, Subject, Target
from benchmarks.hostile.scene import Scene
from benchmarks.hostile.tables import EXPONENTIAL, Table, cases, scattered
from benchmarks.hostile.terms import Category, Term, conjunction

_PRICE = Measure("price", 3000)


def plant(scene: Scene) -> Case:
    rng, parents = scene.rng, scene.table
    scene.finish()
    parents.constraints.append("PRIMARY KEY (id)")
    family, brand = Category("family", rng.randint(4, 9), 1.5, text=True), Category("brand", 20)
    item, reason = scene.category("item", 60, 400), scene.category("reason", 3, 8, text=True)
    items = Table.numbered(f"{parents.name}_items", item.size, "item_id")
    items.set(item_id="item_id - 1", family=family.sql(), brand=brand.sql())
    items.constraints.append("PRIMARY KEY (item_id)")

    shares = scene.shares(6)
    segments = [scene.segment(share) for share in shares]
    children = _children(scene, segments, shares, item, reason)
    children.constraints += [
        f"FOREIGN KEY (parent) REFERENCES {parents.name}",
        f"FOREIGN KEY (item) REFERENCES {items.name}",
    ]

    alone = replace(scene.subject, targets=[Target(terms) for terms in segments])
    joined = replace(
        alone,
        source=f"{parents.name} JOIN {children.name} ON parent = id",
        keys=[*alone.keys, "reason"],
        measures=[*alone.measures, _PRICE],
        flags=[*alone.flags, reason.one(0).on],
        counted=["id", "line", "item"],
        targets=[
            *alone.targets,
            *(Target(terms, _PRICE) for terms in segments[1::2]),
            *(Target([*terms, reason.one(1)]) for terms in segments[::2]),
        ],
    )
    left = replace(
        joined,
        source=f"{parents.name} LEFT JOIN {children.name} ON parent = id",
        targets=[*joined.targets, *(Target(terms, flag="line IS NULL") for terms in segments)],
    )
    star = Subject(
        source=f"{children.name} JOIN {items.name} ON item = item_id",
        rows=scene.rows,
        facets=[family, brand, reason],
        keys=["family", "brand", "reason"],
        measures=[_PRICE],
        flags=[reason.one(0).on, "price > 3000"],
        counted=["brand", "parent"],
        targets=[
            Target([category.some(rng, 0.15), reason.one(2)], _PRICE)
            for category in (family, family, brand)
        ],
    )
    chain = replace(
        joined,
        source=f"{joined.source} JOIN {items.name} ON item = item_id",
        keys=["family", "channel", "region"],
        facets=[*joined.facets, family],
    )
    subjects = [joined, joined, joined, left, left, star, star, chain]
    for condition in ("", f" AND {reason.one(1).on}"):
        matches = f"SELECT 1 FROM {children.name} WHERE parent = id{condition}"
        listed = f"SELECT parent FROM {children.name}{condition.replace('AND', 'WHERE')}"
        for required in (f"EXISTS ({matches})", f"NOT EXISTS ({matches})", f"id IN ({listed})"):
            subjects.append(replace(alone, required=required))
    subjects.append(replace(left, source=f"{left.source} AND {reason.one(1).on}"))
    return Case([items, parents, children], subjects, small=(items.name,))


def _children(
    scene: Scene, segments: list[list[Term]], shares: list[float], item: Category, reason: Category
) -> Table:
    """About as many rows as there are parents, most of which have none."""
    rng, name = scene.rng, scene.table.name
    inside = [conjunction(terms) for terms in segments]
    rates = [(condition, rng.choice([0, 0.03, 0.7, 1])) for condition in inside]
    # Only a small segment may have very many, or its children would swamp the table.
    sizes = [
        (condition, round(rng.uniform(0.5, 1 + min(30, 0.04 / share)), 2))
        for condition, share in zip(inside, shares, strict=True)
    ]
    usual = rng.uniform(0.3, 0.45)
    fanout = f"least(ceil({cases(sizes, 1)} / (1 - random()) ^ {rng.uniform(0.35, 0.5)}), 2000)"
    marked = cases([(condition, 0.8) for condition in inside[::2]], 0)
    dearer = cases([(condition, scene.strength()) for condition in inside[1::2]], 1)
    table = Table(
        f"{name}_lines",
        f"SELECT id AS parent, ts AS _ts, {marked} AS _marked, {dearer} AS _dearer,"
        f" CASE WHEN random() < {cases(rates, usual)} THEN {fanout}::int ELSE 0 END AS _count"
        f" FROM {name}",
        ["parent", "_ts", "_marked", "_dearer", "_count"],
    )
    table.set(_copy="generate_series(1, _count)")
    table.set(
        line="row_number() OVER ()::int",
        added=f"_ts + make_interval(secs => 86400 * {EXPONENTIAL})",
        item=item.sql(),
        reason=cases([("random() < _marked", reason.literal(1))], reason.sql()),
    )
    # Under one reason, each item has a price of its own.
    own = cases([(reason.one(2).on, f"0.1 + 4 * {scattered('item', scene.seed)} ^ 3")], 1)
    table.set(price=f"((1000 + 2000 * {EXPONENTIAL}) * _dearer * {own})::int")
    return table
