"""What programs mean: the language case by case, and Dice's own programs."""

import json
from pathlib import Path

import pytest

import pg_bayes
from pg_bayes.btl.printing import show_stage
from pg_bayes.btl.sources import compile_source

DICE = Path(__file__).parents[2] / "shared" / "programs" / "dice"
needs_dice = pytest.mark.skipif(not DICE.exists(), reason="../shared has Dice's programs")

GRASS = """
let Cloudy = discrete [0.5, 0.5] in
let Rain = match Cloudy with { 0 -> discrete [0.8, 0.2] | 1 -> discrete [0.2, 0.8] } in
let Sprinkler = match Cloudy with { 0 -> discrete [0.5, 0.5] | 1 -> discrete [0.9, 0.1] } in
let Wet = match (Sprinkler, Rain) with {
  (0, 0) -> discrete [1, 0] | (0, 1) -> discrete [0.1, 0.9]
  | (1, 0) -> discrete [0.1, 0.9] | (1, 1) -> discrete [0.01, 0.99] } in
"""
THREE = "let x = discrete [0.2, 0.3, 0.5] in "
GEOMETRIC = "fun count(): int { if flip 0.5 then 0 else 1 + count() } "


def true(chance):
    return {value: own for value, own in (("true", chance), ("false", 1 - chance)) if own}


CASES = {
    "wet grass": (GRASS + "Wet", {"0": 0.3529, "1": 0.6471}),
    "a query keeps the axes asked for": (
        GRASS + "let _ = observe Wet [0] in query [Rain] [Wet]",
        {"0": 0.311 / 0.3529, "1": 0.0419 / 0.3529},
    ),
    "an observed variable may be asked for": (
        THREE + "let o = observe x 1:2 in query [x, o] [x]",
        {"(1, true)": 0.375, "(2, true)": 0.625},
    ),
    "a table's axes follow its subject": (
        "let a = flip 0.9 in let b = flip 0.2 in"
        " match (b, a) with { (0, 1) -> flip 0.5 | (1, 0) -> true | _ -> false }",
        true(0.72 * 0.5 + 0.02),
    ),
    "flip is true with its probability": ("flip 0.1", true(0.1)),
    "spellings of a probability": ("flip(1/4) && flip .5 && flip 1. && flip 1e-1", true(0.0125)),
    "rows are rescaled": ("discrete(0.49996, 0.49996)", {"0": 0.5, "1": 0.5}),
    "tiny entries stay": ("let x = discrete(1, 1e-300) in let _ = observe x [1] in x", {"1": 1}),
    "comments within a row": ("discrete(1/4, // low\n 3/4) // end", {"0": 0.25, "1": 0.75}),
    "both negations": ("~flip 0.1 && !flip 0.5", true(0.45)),
    "implication": ("flip 0.4 ~> flip 0.5", true(0.8)),
    "and does not skip": ("let x = flip 0.5 in let y = x && (observe x) in x", true(1)),
    "or does not skip": ("let x = flip 0.5 in let y = x || (observe !x) in x", true(0)),
    "implies does not skip": ("let x = flip 0.5 in let y = x ~> (observe x) in x", true(1)),
    "an observation in a branch": (
        "let e = flip 0.5 in let c = flip 0.5 in if(e) then let o = observe c in e else e",
        true(1 / 3),
    ),
    "else takes every other value": (
        "let x = uniform(3, 0, 5) in if x == 3 then 7 else if 0 == x then 8 else 9",
        {"7": 0.2, "8": 0.2, "9": 0.6},
    ),
    "the first of equal tests wins": (
        THREE + "if x == 1 then 1 else if x == 1 then 2 else 3",
        {"1": 0.3, "3": 0.7},
    ),
    "equality of any two": ("(flip 0.5, [1]) == (flip 0.5, [discrete [0.5, 0.5]])", true(0.25)),
    "arms with no bars": (
        THREE + "match (x, true) with { (0, _) => x (1, true) => observe x 1:1 _ => 5 }",
        {"0": 0.2, "1": 0.3, "5": 0.5},
    ),
    "a leading bar": (THREE + "match x with { | 0 -> 4 | _ -> x }", {"4": 0.2, "1": 0.3, "2": 0.5}),
    "an arm that cannot be reached is not needed": (
        THREE + "if x < 2 then match x with { 0 -> true | 1 -> false } else true",
        true(0.7),
    ),
    "only sized integers wrap": ("(3 + 2, int(2, 3) + 2, 1 - 3)", {"(5, (1, -2))": 1}),
    "division": ("(int(3, 7) / int(3, 2), 7 % 4)", {"(3, 3)": 1}),
    "a guarded divisor": (THREE + "if x > 0 then 4 / x else 4", {"4": 0.5, "2": 0.5}),
    "a number as a guard": ("if discrete [0.3, 0.7] then true else false", true(0.7)),
    "a guarded conversion": (
        "fun f(p: (bool, bool)) { if fst p then flip 0.5 else false }"
        + THREE
        + "if x < 2 then f((x, 0)) else true",
        true(0.65),
    ),
    "a core function": ("fun f(x: int): int { x } f(flip 0.25)", {"0": 0.75, "1": 0.25}),
    "wide integers": ("int(64, 18446744073709551615) + int(64, 2)", {"1": 1}),
    "a long shift": ("int(4, 1) << 4000000000", {"0": 1}),
    "observed pairs": (
        "let p = (flip 0.5, flip 0.5) in let _ = observe p [(0, 1), (1, _)] in fst p",
        true(2 / 3),
    ),
    "not takes a comparison": ("!1 == 2", true(1)),
    "sums are compared": ("3 == 1 + 2", true(1)),
    "equality is tighter than cons": ("1 == 2 :: []", {"[false]": 1}),
    "head takes all to its right": ("head true :: [false]", true(1)),
    "projections are tight": ("let p = (1, 2) in fst p + snd p", {"3": 1}),
    "Dice's names": (
        "let match = 1 in let query = 2 in let e1 = 4 in match + query -e1",
        {"-1": 1},
    ),
    "an empty head discards": (
        "let x = flip 0.5 in let _ = head (if x then [1] else []) in x",
        true(1),
    ),
    "no iterations": ("fun f(x: bool) { !x } iterate(f, true, 0)", true(1)),
    "recursion on a random argument": (
        "fun f(n: int(3)): int { if n < 1 then 0 else 2 + f(n - 1) } f(uniform(3, 1, 3))",
        {"2": 0.5, "4": 0.5},
    ),
    "evidence far below a float": (
        "fun f(x: bool) { let _ = observe (if x then flip 0.001 else flip 0.002) in x }"
        " fun g(x: bool) { let _ = observe (if x then flip 0.002 else flip 0.001) in x }"
        " iterate(g, iterate(f, flip 0.3, 1500), 1500)",
        true(0.3),
    ),
    "a sum of large choices": (
        "uniform(9, 0, 300) + uniform(9, 0, 200) < 2",
        true(3 / 60_000),
    ),
    "a choice among large values": (
        "let a = uniform(8, 0, 200) in let b = uniform(8, 0, 100) in let c = uniform(8, 0, 50) in"
        " (match discrete [0.5, 0.3, 0.2] with { 0 -> a | 1 -> b | 2 -> c }) == 0",
        true(0.5 / 200 + 0.3 / 100 + 0.2 / 50),
    ),
    "sixty variables at once": (
        "".join(f"let x{n} = flip 0.01 in " for n in range(60))
        + " || ".join(f"x{n}" for n in range(60)),
        true(1 - 0.99**60),
    ),
}


def answer(program, *arguments):
    return {value: chance for value, chance in program.infer(*arguments).items() if chance}


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_a_program_and_its_core_form(source, expected):
    program = pg_bayes.compile(source)
    assert answer(program) == pytest.approx(expected)
    core = show_stage(program.graph, "core", (), {})
    assert answer(pg_bayes.compile(core)) == pytest.approx(expected)


def test_names_are_the_last_top_level_bindings():
    program = pg_bayes.compile("let x = 1 in let y = (let z = flip 0.2 in z) in let x = !y in 0")
    assert [*program.graph.names] == ["x", "y"]
    assert answer(program, ["x"]) == pytest.approx(true(0.8))
    assert answer(program, ["x"], {"y": False}) == true(1)


def test_bindings_that_cannot_matter_are_dropped():
    source = "let a = flip 0.5 in let b = flip 0.5 in let c = flip 0.5 in let o = observe b in 1"
    assert [*compile_source(source, names=["c"]).names] == ["b", "c", "o"]


def test_a_nest_of_tests_is_one_table():
    shapes = [table.sizes for table in compile_source(GRASS + "Wet").tables]
    assert shapes == [(2,), (2, 2), (2, 2), (2, 2, 2)]


def test_only_possible_values_have_states():
    graph = compile_source("let a = uniform(30, 0, 3) in let b = uniform(30, 7, 9) in a * b")
    assert graph.result.labels == ("0", "7", "8", "14", "16")


def test_large_arithmetic_is_sparse():
    graph = compile_source("let a = uniform(8, 0, 99) in let b = uniform(8, 0, 99) in a + b")
    assert graph.tables[graph.result.number].cells == 99 * 99


def test_recursion_may_pass_its_limit_only_negligibly():
    with pytest.raises(pg_bayes.Error, match="recursion"):
        pg_bayes.compile(GEOMETRIC + "count()").infer()
    deeper = pg_bayes.compile(GEOMETRIC + "count()", recursion_limit=40)
    assert deeper.infer()["3"] == pytest.approx(1 / 16)


def test_a_later_observation_does_not_hide_an_overflow():
    with pytest.raises(pg_bayes.Error, match="recursion"):
        pg_bayes.compile(GEOMETRIC + "let n = count() in let _ = observe n > 10 in n").infer()


def test_a_random_list_has_a_state_for_each_value():
    source = (
        "fun some(n: int): list(bool) {"
        " if n == 0 then [] else if flip 0.5 then flip 0.2 :: some(n - 1) else some(n - 1) }"
    )
    program = pg_bayes.compile(source + "some(10)")
    assert [table.sizes for table in program.graph.tables] == [(2**11 - 1,)]
    assert program.infer()["[true]"] == pytest.approx(10 * 0.2 / 2**10)


def test_a_full_list_drops_its_last_item():
    assert answer(pg_bayes.compile("1 :: [2, 3]", max_list_length=2)) == {"[1, 2]": 1}


WALKS = {
    "a number": (
        "fun initial() { 0 }"
        " fun step(s) { let moved = flip 0.25 in (s + (if moved then 1 else 0)) % 3 }",
        {"0": 0.5625, "1": 0.375, "2": 0.0625},
    ),
    "a pair": (
        "fun initial() { (0, true) }"
        " fun step(s: (int(2), bool)) { let moved = flip 0.25 in (fst s + 1, snd s ^ moved) }",
        {"(2, true)": 0.625, "(2, false)": 0.375},
    ),
    "a list": (
        "fun initial() { [] : list(bool) } fun step(s) { let moved = flip 0.25 in moved :: s }",
        {"[false, false]": 0.5625, "[true, true]": 0.0625}
        | {"[true, false]": 0.1875, "[false, true]": 0.1875},
    ),
    "a constant part": (
        "fun initial() { (7, false) } fun step(s) { let moved = flip 0.25 in (7, moved) }",
        {"(7, true)": 0.25, "(7, false)": 0.75},
    ),
}


@pytest.mark.parametrize(("source", "expected"), WALKS.values(), ids=WALKS)
def test_a_dynamic_network_reaches_its_states(source, expected):
    network = pg_bayes.compile(source, max_list_length=2)
    core = pg_bayes.compile(show_stage(network.graph, "core", (), {}), max_list_length=2)
    for program in (network, core):
        assert program.filter([{}, {}])[-1] == pytest.approx(expected)
        assert len(program.filter([{"moved": True}, {"moved": False}])[-1]) == 1


def test_initial_and_step_are_plain_functions_beside_a_main_expression():
    source = "fun initial() { 1 } fun step(s: int) { s + 1 } step(initial())"
    assert answer(pg_bayes.compile(source)) == {"2": 1}


@needs_dice
def test_dice_unit_cases():
    cases = json.loads((DICE / "unit-cases.json").read_text())
    found = {c["name"]: pg_bayes.compile(c["program"]).infer().get("true", 0) for c in cases}
    assert found == pytest.approx({c["name"]: c["p_true"] for c in cases}, abs=1e-6)


@needs_dice
def test_dice_programs():
    for file, entry in json.loads((DICE / "expected.json").read_text()).items():
        found, expected = pg_bayes.load(DICE / file).infer(), entry["distribution"]
        for value in found.keys() | expected.keys():
            assert found.get(value, 0) == pytest.approx(expected.get(value, 0), abs=1e-6), file
