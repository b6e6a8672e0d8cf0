"""Dynamic networks: filtering and smoothing, the builder, and the worked example."""

import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest
from commands import succeed
from random_dynamic import RandomProgram, spell

import pg_bayes
from pg_bayes.btl import messages
from pg_bayes.btl.dynamic import MAX_PLANS, DynamicProgram
from pg_bayes.btl.sensors import sensor_network
from pg_bayes.btl.sources import compile_source
from pg_bayes.errors import InvalidInput, TooLarge

EXAMPLE = Path(__file__).parents[1] / "examples" / "bluetooth"

UMBRELLA = """
fun initial() { flip 0.5 }
fun step(rained: bool) {
  let rain = if rained then flip 0.7 else flip 0.3 in
  let umbrella = if rain then flip 0.9 else flip 0.2 in
  let puddle = rain && flip 0.5 in
  rain
}
"""
COIN = """
fun initial() { flip 0.5 }
fun step(bent: bool) {
  let heads = if bent then flip 0.9 else flip 0.1 in
  bent
}
"""


def dynamic(source, poll=None, **options):
    return DynamicProgram(compile_source(source, **options), poll)


def close(distributions):
    return [pytest.approx(distribution, abs=1e-10) for distribution in distributions]


def corridor(locations):
    """A ring, with a sensor at each location that also sees both neighbours."""
    here = np.arange(locations)
    targets = np.concatenate([(here + shift) % locations for shift in (-1, 0, 1)])
    moves = (np.tile(here, 3), targets, np.repeat([0.2, 0.3, 0.5], locations))
    sensors = {f"scan_{x}": ((x + np.arange(-1, 2)) % locations, [0.4, 1, 0.6]) for x in here}
    return np.full(locations, 1 / locations), moves, sensors


def test_the_umbrella_world_has_its_known_answers():
    program = dynamic(UMBRELLA)
    readings = [{"umbrella": True}, {"umbrella": "true"}]
    assert program.infer() == {"false": 0.5, "true": 0.5}
    assert [round(day["true"], 3) for day in program.filter(readings)] == [0.818, 0.883]
    assert [round(day["true"], 3) for day in program.smooth(iter(readings))] == [0.883, 0.883]
    assert program.filter([{"puddle": True}]) == [{"true": 1.0}]
    assert program.filter([]) == program.smooth([]) == []


@pytest.mark.parametrize(
    "seeds", [range(start, start + 40) for start in range(0, 200, 40)], ids=str
)
def test_random_programs_agree_with_the_unrolled_network(seeds):
    possible = 0
    for seed in seeds:
        random = Random(seed)
        model = RandomProgram(random)
        if not model.initial():
            continue
        program = dynamic(model.source())
        names = random.sample(model.names, 3)
        usual = model.reading(names[:2]) if seed % 2 else {}
        readings = [model.reading(names) for _ in range(4)]
        whole = [usual | reading for reading in readings]
        query = random.choice([None, random.choice(model.names)])
        prefixes = [model.marginals(whole[:steps], query or "next") for steps in range(1, 5)]
        if None in prefixes:
            with pytest.raises(InvalidInput, match=f"^step {prefixes.index(None) + 1}: "):
                program.smooth(readings, query, otherwise=usual)
            continue
        possible += 1
        filtered = [prefix[-1] for prefix in prefixes]
        assert program.filter(readings, query, otherwise=usual) == close(filtered), seed
        assert program.smooth(readings, query, otherwise=usual) == close(prefixes[-1]), seed
        total = model.initial().total()
        initial = {spell(state): p / total for state, p in model.initial().items()}
        assert [{text: p for text, p in program.infer().items() if p}] == close([initial]), seed
    assert possible >= 15


def test_a_state_may_be_a_list():
    program = dynamic(
        """fun initial() { [] : list(bool) }
        fun step(last: list(bool)) { let coin = flip 0.25 in let now = coin :: last in now }""",
        max_list_length=2,
    )
    smoothed = program.smooth([{}, {}, {"now": ["[true, true]", "[false, true]"]}])
    assert smoothed == close(
        [
            {"[false]": 0.75, "[true]": 0.25},
            {"[true, false]": 0.75, "[true, true]": 0.25},
            {"[false, true]": 0.75, "[true, true]": 0.25},
        ]
    )


def test_a_state_survives_evidence_that_floating_point_cannot_hold():
    # Half way, a straight coin is 1e-1431 times as likely as a bent one.
    readings = [{"heads": True}] * 1500 + [{"heads": False}] * 1501
    program = dynamic(COIN)
    filtered, expected = program.filter(readings), {"false": 0.9, "true": 0.1}
    assert filtered[1500] == {"true": 1.0}
    assert filtered[-1] == pytest.approx(expected)
    assert program.smooth(readings) == [pytest.approx(expected)] * len(readings)


def test_many_sensors_do_not_underflow_within_a_step():
    sensors = {f"scan_{n}": ([0, 1], [0.5, 0.5]) for n in range(2000)}
    sensors["scan_0"] = ([0, 1], [0.2, 0.6])
    program = DynamicProgram(sensor_network([0.5, 0.5], ([0, 1], [0, 1], [1, 1]), sensors))
    found = program.filter([{"scan_0": True}], otherwise={"scan_*": False})
    assert found == close([{"0": 0.25, "1": 0.75}])


def test_the_builder_agrees_with_dense_matrices():
    initial, (sources, targets, chances), sensors = model = corridor(12)
    transition = np.zeros((12, 12))
    transition[sources, targets] = chances
    seen = {name: np.bincount(*sensor, 12) for name, sensor in sensors.items()}
    readings = [
        {"scan_3": True, "scan_4": True},
        {"scan_4": None, "scan_5": True},
        {name: [True, False] for name in sensors},
        {"scan_5": True, "scan_6": False},
    ]
    steps = []
    for reading in readings:
        values = {name: reading.get(name, False) for name in sensors}
        read = [seen[n] if v else 1 - seen[n] for n, v in values.items() if isinstance(v, bool)]
        steps.append(transition * np.prod(read, axis=0))
    expected = []
    for number in range(1, 5):
        forward = np.linalg.multi_dot([initial, *steps[:number]])
        backward = np.linalg.multi_dot([np.eye(12), *steps[number:], np.ones(12)])
        joint = forward * backward / (forward @ backward)
        expected.append({f"room {x}": p for x, p in enumerate(joint) if p})

    program = DynamicProgram(sensor_network(*model, [f"room {x}" for x in range(12)]))
    silent = {"scan_*": False}
    assert program.smooth(readings, otherwise=silent) == close(expected)
    # Out of its reach, where its table has no row, a sensor is false.
    alarm = sum(seen["scan_6"][int(room[5:])] * p for room, p in expected[2].items())
    assert 0 < alarm < 1
    asked = program.smooth(readings, "scan_6", otherwise=silent)
    assert asked[2:] == close([{"false": 1 - alarm, "true": alarm}, {"false": 1.0}])


def test_work_per_step_does_not_grow_with_the_building(monkeypatch):
    looked_up = []
    find = messages.Rows.find

    def work(locations, steps):
        program = DynamicProgram(sensor_network(*corridor(locations)))
        readings = [{f"scan_{step % 2}": True} for step in range(steps)]
        program.smooth(readings, otherwise={"scan_*": False})
        looked_up.clear()
        program.smooth(readings, otherwise={"scan_*": False})
        return sum(looked_up)

    monkeypatch.setattr(
        messages.Rows, "find", lambda rows, keys: looked_up.append(len(keys)) or find(rows, keys)
    )
    assert work(1000, 20) - work(1000, 10) == work(10, 20) - work(10, 10) > 0


def test_plans_are_shared_between_calls_and_bounded():
    program = DynamicProgram(sensor_network(*corridor(20)))
    for x in range(20):
        program.filter([{f"scan_{x}": True}], otherwise={"scan_*": False})
    assert len(program._plans) == 1
    for x in range(20):
        program.filter([{f"scan_{x}": True}])
    assert len(program._plans) == MAX_PLANS


def test_poll_can_end_the_backward_pass():
    polls, limit = [], None

    def poll():
        polls.append(None)
        if len(polls) == limit:
            raise KeyboardInterrupt

    program, readings = dynamic(UMBRELLA, poll), [{"umbrella": True}] * 50
    expected = program.smooth(readings)
    polls.clear()
    program.filter(readings)
    limit = 2 * len(polls) + 10
    with pytest.raises(KeyboardInterrupt):
        program.smooth(readings)
    assert program.smooth(readings) == expected


@pytest.mark.parametrize(
    ("readings", "options", "message"),
    [
        ([{}, {"puddle": True, "rain": False}], {}, "step 2: the readings are impossible"),
        ([{"umbrella": []}], {}, "step 1: the readings are impossible"),
        ([{}, {}, {"umbrela": None}], {}, 'step 3: nothing in step is named "umbrela"'),
        ([{"umbrella": True}, {"umbrella": 1}], {}, 'step 2: "umbrella" has no value "1"'),
        ([{}, ["umbrella"]], {}, "step 2: readings must be a mapping, and not list"),
        ({"umbrella": True}, {}, "step 1: readings must be a mapping, and not str"),
        ([{}], {"query": "snow"}, 'nothing in step is named "snow"'),
        ([{}], {"otherwise": {"scan_*": False}}, 'no name in step matches "scan_*"'),
        ([{}], {"otherwise": {"p*": "wet"}}, '"puddle" has no value "wet"'),
        ([{}], {"otherwise": False}, "otherwise must be a mapping, and not bool"),
    ],
)
def test_wrong_readings_are_errors(readings, options, message):
    program = dynamic(UMBRELLA)
    for method in (program.filter, program.smooth):
        with pytest.raises(InvalidInput, match=f"^{re.escape(message)}") as caught:
            method(readings, **options)
        assert caught.value.hint


def test_impossible_observations_in_initial_are_an_error():
    start = "{ let x = flip 0.5 in let _ = observe x in let _ = observe !x in x }"
    with pytest.raises(InvalidInput, match="observations in initial are impossible"):
        dynamic(COIN.replace("{ flip 0.5 }", start)).filter([{}])


def test_recursion_past_its_limit_is_an_error_unless_negligible():
    source = """
    fun odd(): bool { if flip 0.5 then true else !odd() }
    fun initial() { true }
    fun step(state: bool) { odd() }
    """
    with pytest.raises(InvalidInput, match=r"^step 1: .* limit of recursion"):
        dynamic(source).filter([{}])
    expected = [pytest.approx({"false": 1 / 3, "true": 2 / 3})] * 2
    assert dynamic(source, recursion_limit=40).smooth([{}, {}]) == expected


def test_a_step_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(messages, "MAX_JOIN_CELLS", 100)
    with pytest.raises(TooLarge, match="120 cells"):
        DynamicProgram(sensor_network(*corridor(40))).filter([{}])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial": [0.5, 0.4]}, "initial must sum to 1, and not to 0.9"),
        ({"initial": [np.nan, 1]}, "initial needs a flat array of probabilities"),
        ({"moves": ([0], [1], [1])}, "the moves from state 1 must sum to 1"),
        ({"moves": ([0, 1], [1, 2], [1, 1])}, "whole numbers from 0 to 1"),
        ({"sensors": {"door": ([0, 1], [0.5])}}, "'door' has 1 probabilities, but states"),
        ({"sensors": {"door": ([1, 1], [0.5, 0.5])}}, "'door' lists a state twice"),
        ({"labels": ["in"]}, "2 states, but 1 labels"),
    ],
)
def test_the_builder_checks_its_arrays(change, message):
    arrays = {"initial": [1, 0], "moves": ([0, 1], [1, 0], [1, 1]), "sensors": {}}
    with pytest.raises(InvalidInput, match=message):
        sensor_network(**arrays | change)


def test_the_bluetooth_example_is_current_and_follows_the_walk(tmp_path):
    generated = ["bluetooth.btl", "scans.csv"]
    shutil.copytree(
        EXAMPLE, tmp_path, ignore=shutil.ignore_patterns(*generated), dirs_exist_ok=True
    )
    subprocess.run([sys.executable, "generate.py"], cwd=tmp_path, check=True)
    for name in generated:
        assert (tmp_path / name).read_text() == (EXAMPLE / name).read_text()

    printed = subprocess.check_output([sys.executable, "track.py"], cwd=tmp_path, text=True)
    filtered, smoothed = map(int, re.findall(r"(\d+) of 22 steps", printed))
    assert smoothed >= 15
    assert smoothed > filtered
    assert (tmp_path / "track.png").read_bytes().startswith(b"\x89PNG")


def test_the_device_does_not_pass_through_walls():
    program = pg_bayes.load(EXAMPLE / "bluetooth.btl")
    _, moved = program.filter([{"here": "(2, 1)"}, {}])
    assert moved == pytest.approx({"(2, 1)": 0.6, "(1, 1)": 0.2, "(2, 0)": 0.2})


def test_the_bluetooth_example_gives_the_same_track_in_sql(db, dsn):
    succeed("compile", str(EXAMPLE / "bluetooth.btl"), "--name", "bluetooth", "--dsn", dsn)
    text = (EXAMPLE / "scans.csv").read_text()
    db.execute(f"CREATE TABLE scans (t int, {', '.join(f's{n} bool' for n in range(1, 10))})")
    with db.cursor().copy("COPY scans FROM STDIN CSV HEADER") as copy:
        copy.write(text)
    call = "SELECT * FROM bn_smooth('bluetooth', 'SELECT s1, s2, s3 FROM scans ORDER BY t')"
    found = {(step, value): probability for step, value, probability in db.execute(call)}

    scans = [{n: row[n] for n in ("s1", "s2", "s3")} for row in csv.DictReader(text.splitlines())]
    steps = enumerate(pg_bayes.load(EXAMPLE / "bluetooth.btl").smooth(scans), 1)
    assert found == pytest.approx({(n, v): p for n, belief in steps for v, p in belief.items()})


def test_names_that_need_readings_or_come_as_a_list():
    with pytest.raises(InvalidInput, match="before the first step") as caught:
        dynamic(UMBRELLA).infer(["rain"])
    assert "smooth" in caught.value.hint
    shared = UMBRELLA.replace("{ flip 0.5 }", "{ let rain = flip 0.25 in rain }")
    assert dynamic(shared).infer(["rain"])["true"] == pytest.approx(0.25)
    with pytest.raises(InvalidInput, match="one name"):
        dynamic(UMBRELLA).smooth([{}], ["rain"])


def test_a_missing_value_in_a_list_is_no_state():
    graph = sensor_network([1, 0], ([0, 1], [0, 1], [1, 1]), {"a": ([0], [0.5])}, ["None", "x"])
    graph.step.names["place"] = graph.step.result
    with pytest.raises(InvalidInput, match="null"):
        DynamicProgram(graph).filter([{"place": [None]}])
