"""Stored programs: bn_infer, bn_filter and bn_smooth, their grants, and exported queries."""

import json
import random
import zlib

import commands
import psycopg
import pytest
from answers import train
from commands import fail, succeed
from psycopg import errors
from psycopg.conninfo import make_conninfo

import pg_bayes
from pg_bayes.btl import stored
from pg_bayes.btl.program import Program
from pg_bayes.learn import fit

GRASS = """
let cloudy = flip 0.5 in
let rain = if cloudy then flip 0.8 else flip 0.2 in
let sprinkler = if cloudy then flip 0.1 else flip 0.5 in
let drops = if rain then discrete(0.1, 0.3, 0.6) else discrete(0.7, 0.2, 0.1) in
let wet = if sprinkler then (if rain then flip 0.99 else flip 0.9) else rain && flip 0.9 in
(wet, [rain])
"""
WEATHER = """
fun initial() { flip 0.5 }
fun step(rained: bool) {
  let rains = if rained then flip 0.7 else flip 0.3 in
  let umbrella = if rains then flip 0.9 else flip 0.2 in
  rains
}
"""


def store(dsn, name, source):
    with pg_bayes.connect(dsn) as client:
        client.store(name, pg_bayes.compile(source))


def infer(db, *arguments):
    slots = ", ".join(["%s"] * len(arguments))
    return dict(db.execute(f"SELECT * FROM bn_infer({slots})", arguments).fetchall())


@pytest.fixture
def grass(db, dsn):
    store(dsn, "grass", GRASS)
    return db


def test_compile_then_infer(db, dsn, tmp_path):
    (path := tmp_path / "grass.btl").write_text(GRASS)
    assert "Stored wet grass" in succeed("compile", path, "--name", "wet grass", "-d", dsn)
    assert infer(db, "wet grass") == pytest.approx(pg_bayes.compile(GRASS).infer())
    assert infer(db, "wet grass", ["rain"], '{"wet": false}')["true"] == pytest.approx(
        0.11873, 1e-4
    )
    listed = db.execute("SELECT name, owner::text, grantees, dynamic FROM bn_programs")
    assert listed.fetchall() == [("wet grass", "postgres", [], False)]
    assert "No such file" in fail("compile", tmp_path / "none.btl", "--name", "x", "-d", dsn)


def test_compile_takes_the_limits_and_shows_faults_as_run_does(db, dsn, tmp_path):
    path = tmp_path / "tries.btl"
    path.write_text("fun f(): bool { if flip 0.5 then true else f() } f() :: [true]")
    limits = ("--recursion-limit", "40", "--max-list-length", "1")
    succeed("compile", path, "--name", "tries", *limits, "-d", dsn)
    assert infer(db, "tries")["[true]"] == pytest.approx(1)
    path.write_text("flip 1.5")
    complaint = commands.pg_bayes("compile", path, "--name", "tries", "-d", dsn).stderr
    assert "\n  flip 1.5\n       ^\n" in complaint


def test_once_for_each_row_of_a_table(grass):
    found = grass.execute(
        """
        SELECT to_jsonb(lawn), probability
        FROM (VALUES (true, '{0}'), (false, '{1,2}'), (NULL, '{2}'), (true, NULL::int[]))
            AS lawn (wet, drops),
            LATERAL bn_infer('grass', '{cloudy}', to_jsonb(lawn))
        WHERE value = 'true'
        """
    ).fetchall()
    program = pg_bayes.compile(GRASS)
    assert len({probability for _, probability in found}) == 4
    for lawn, probability in found:
        given = {name: value for name, value in lawn.items() if value is not None}
        assert probability == pytest.approx(program.infer(["cloudy"], given)["true"])


def test_filtering_and_smoothing_a_table_of_readings(db, dsn):
    store(dsn, "weather", WEATHER)
    db.execute("CREATE TABLE days (day, umbrella) AS VALUES (2, true), (1, true), (3, NULL)")

    def rain(function):
        call = f"{function}('weather', 'SELECT umbrella FROM days ORDER BY day')"
        found = db.execute(f"SELECT probability FROM {call} WHERE value = 'true' ORDER BY step")
        return [round(probability, 3) for (probability,) in found]

    # Russell and Norvig's umbrella world.
    assert rain("bn_filter") == [0.818, 0.883, 0.653]
    assert rain("bn_smooth") == [0.883, 0.883, 0.653]
    assert db.execute("SELECT * FROM bn_smooth('weather', 'SELECT 1 LIMIT 0')").fetchall() == []
    with pytest.raises(errors.ReadOnlySqlTransaction):
        db.execute("SELECT * FROM bn_filter('weather', 'DELETE FROM days RETURNING umbrella')")
    late = "SELECT 1 / (1500 - n) > 0 AS umbrella FROM generate_series(1, 2000) n"
    with pytest.raises(errors.DivisionByZero) as raised:
        db.execute("SELECT * FROM bn_smooth('weather', %s)", [late])
    assert "Traceback" not in str(raised.value)


def test_evidence_too_deep_or_long_for_python_is_refused_plainly(grass, dsn):
    store(dsn, "weather", WEATHER)
    nests = ["[" * depth + "true" + "]" * depth for depth in (2, *range(970, 1000), 12_000)]
    for value in (*nests, "1e5000"):
        for call, argument in (
            ("bn_infer('grass', NULL, %s)", f'{{"rain": {value}}}'),
            ("bn_filter('weather', %s)", f"SELECT '{value}'::jsonb AS umbrella"),
        ):
            with pytest.raises(errors.InvalidParameterValue) as raised:
                grass.execute(f"SELECT * FROM {call}", [argument])
            assert "Traceback" not in str(raised.value)


def test_a_plan_that_cannot_be_stored_is_refused(db, dsn):
    with pg_bayes.connect(dsn) as client:
        for source, names in ((WEATHER, {"query": ["rain"]}), (GRASS, {"given": ["snow"]})):
            with pytest.raises(pg_bayes.Error, match=r"dynamic|snow"):
                client.store("p", pg_bayes.compile(source), **names)


@pytest.mark.parametrize(
    ("call", "sqlstate"),
    [
        ("bn_infer('nothing')", "42704"),
        ("bn_infer(NULL)", "22004"),
        ("bn_infer('grass', '{snow}')", "22023"),
        ("bn_infer('grass', '{NULL}')", "22023"),
        ("bn_infer('grass', NULL, '[1]')", "22023"),
        ("""bn_infer('grass', NULL, '{"rain": "maybe"}')""", "22023"),
        ("""bn_infer('grass', NULL, '{"rain": {"a": 1}}')""", "22023"),
        (
            """bn_infer('grass', NULL, '{"rain": false, "sprinkler": false, "wet": true}')""",
            "22023",
        ),
        ("bn_smooth('grass', 'SELECT 1')", "42809"),
        ("bn_grant('grass', 'nobody at all')", "42704"),
        ("bn_grant('grass', '-')", "42704"),
        ("bn_grant('grass', '0')", "42704"),
        ("bn_grant('grass', '12345')", "42704"),
        ("""bn_infer('grass', NULL, '{"snow": null}')""", "22023"),
        ("""bn_infer('grass', NULL, '{"drops": 1e5000}')""", "22023"),
        ("bn_drop_program('nothing')", "42704"),
    ],
)
def test_a_bad_call(grass, call, sqlstate):
    with pytest.raises(psycopg.Error) as raised:
        grass.execute(f"SELECT * FROM {call}")
    assert raised.value.sqlstate == sqlstate
    assert raised.value.diag.message_hint


def test_only_owners_and_grantees_run_a_program(db, dsn):
    db.execute('CREATE ROLE author LOGIN; CREATE ROLE "Guest" LOGIN')
    author, guest = (make_conninfo(dsn, user=user) for user in ("author", "Guest"))
    store(author, "coin", "flip 0.25")

    def as_role(role, call):
        with db.transaction():
            db.execute(f'SET LOCAL ROLE "{role}"')
            return db.execute(call).fetchall()

    def assert_shut_out():
        with pytest.raises(errors.InsufficientPrivilege):
            as_role("Guest", "SELECT bn_infer('coin')")
        for relation in ("bn_programs", "bayes.program_tensors", "bayes.exports()"):
            assert as_role("Guest", f"SELECT * FROM {relation}") == []

    assert infer(db, "coin")["true"] == 0.25
    assert_shut_out()
    for grantee in ("Guest", "PUBLIC"):
        as_role("author", f"SELECT bn_grant('coin', '{grantee}')")
        store(author, "coin", "flip 0.75")
        assert ("true", 0.75) in as_role("Guest", "SELECT * FROM bn_infer('coin')")
        for call in (
            "bn_grant('coin', 'Guest')",
            "bn_revoke('coin', 'Guest')",
            "bn_drop_program('coin')",
        ):
            with pytest.raises(errors.InsufficientPrivilege):
                as_role("Guest", f"SELECT {call}")
        with pytest.raises(pg_bayes.Error, match="must be owner"):
            store(guest, "coin", "true")
        as_role("author", f"SELECT bn_revoke('coin', '{grantee}')")
        assert_shut_out()
    as_role("author", "SELECT bn_drop_program('coin')")
    with pytest.raises(errors.UndefinedObject):
        infer(db, "coin")


def test_a_damaged_program(grass):
    grass.execute(
        "UPDATE bayes.program_tensors SET data = set_byte(data, 5, get_byte(data, 5) # 4)"
    )
    with pytest.raises(errors.DataCorrupted, match="pg-bayes compile"):
        infer(grass, "grass")


def test_an_altered_outline_is_refused_or_runs():
    program = pg_bayes.compile(GRASS)
    parts, refused = stored.dump(program.graph, [program.order()]), 0
    draw = random.Random(0)
    for _ in range(600):
        holder = outline = json.loads(zlib.decompress(parts["outline"]))
        while True:
            key = draw.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not isinstance(holder[key], list | dict) or not holder[key] or draw.random() < 0.1:
                break
            holder = holder[key]
        holder[key] = draw.choice(
            [-1, 0, 1, 3, 10**12, 0.5, None, "x", "__import__('os')", [], [[0]]]
        )
        try:
            graph, plan = stored.load(
                parts | {"outline": zlib.compress(json.dumps(outline).encode())}
            )
            try:
                altered = Program(graph, orders=plan)
            except ValueError:
                raise stored.damaged() from None
            altered.infer(), altered.infer()
        except pg_bayes.Error:
            refused += 1
    assert refused > 300


@pytest.mark.parametrize(("size", "structure"), [("4MB", "exact"), ("14kB", "several families")])
def test_an_exported_program_gives_the_models_count(db, dsn, size, structure, monkeypatch):
    db.execute(
        """
        SELECT setseed(0);
        CREATE TABLE t AS SELECT 'shop' || chr(10) || n % 9 AS "if",
            (random() * 60)::int + n % 9 AS b,
            nullif((random() * 40)::int, 3) AS c, n AS id, (random() * (1 + n % 9))::int AS "d e"
        FROM generate_series(1, 20000) n
        """
    )
    # A program is the tree alone, without the cliques and the sample that stand beside it.
    monkeypatch.setattr(fit.Fitter, "with_evidence", lambda _, network: network)
    assert train(dsn, "t", max_size=size).exact == (structure == "exact")
    with pg_bayes.connect(dsn) as client:
        for condition in (
            "true",
            "false",
            "\"if\" LIKE '%3'",
            'b > 31 AND c IN (1, 5, 9) AND "d e" < 3',
            "b < 9 OR c IS NULL",
            "id BETWEEN 777 AND 9001 AND b <> 30",
        ):
            program = pg_bayes.compile(
                client.export_btl(f"SELECT count(*) FROM t WHERE {condition}")
            )
            count = program.infer().get("true", 0) * 20000
            assert count == pytest.approx(client.count("t", condition, "infinity"), abs=0.5), (
                condition
            )
    assert "let " in succeed(
        "query", "--emit", "btl", "SELECT count(*) FROM t WHERE b = 1", "-d", dsn
    )
    assert "COUNT(*)" in fail("query", "--emit", "btl", "SELECT sum(b) FROM t", "-d", dsn)
