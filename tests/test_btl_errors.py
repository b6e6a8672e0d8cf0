"""Faulty programs, programs past a limit, and deep ones."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pg_bayes
from pg_bayes.btl import diagrams, limits, simplify, states
from pg_bayes.btl.lexer import SourceError

SYNTAX, TYPE, UNDEFINED, RANGE, LIMIT = "42601", "42804", "42704", "22003", "54000"
DOUBLING = "let a = 1 in " + "let a = (a, a) in " * 19

# An @ marks where the caret must point.
FAULTS = [
    ("@", SYNTAX, "expected an expression, but found the end"),
    ("let x = flip 0.5@ // no more\n", SYNTAX, "expected 'in'"),
    ("let @if = 1 in 2", SYNTAX, "expected a name"),
    ("if true then 1@", SYNTAX, "expected 'else'"),
    ("(1, 2@", SYNTAX, "expected ')'"),
    ("1 @; 2", SYNTAX, "found ';'"),
    ("@# comment\n1", SYNTAX, "found '#'"),
    ("@0.5", SYNTAX, "expected an expression"),
    ("let p = 1 in flip @p", SYNTAX, "expected a probability"),
    ("@discrete(0.5 0.5)", SYNTAX, "with commas"),
    ("@discrete(1.5, -0.5)", SYNTAX, "between 0 and 1"),
    ("match 1 with { @x -> 1 }", SYNTAX, "expected a value"),
    ("let n = 1 in 1 << @n", SYNTAX, "literal"),
    ("fun f() { 1 } fun @f() { 2 } 3", SYNTAX, "already a function"),
    ("fun @f(a: int, a: int) { 1 } 3", SYNTAX, "share a name"),
    ("fun @f(x) { x } 3", SYNTAX, "has no type"),
    ("fun initial() { 1 } fun @step() { 1 }", SYNTAX, "not as a network needs"),
    ("@query [] []", SYNTAX, "asks for nothing"),
    ("@sample true", "0A000", "not supported"),
    ("flip @1.5", RANGE, "1.5 is not between"),
    ("flip @1/0", RANGE, "not between"),
    ("@discrete [0.5, 0.4]", RANGE, "sum to 0.9"),
    ("@discrete()", RANGE, "sum to 0"),
    ("@int(2, 4)", RANGE, "4 does not fit in int(2)"),
    ("@int(65, 0)", RANGE, "cannot have 65 bits"),
    ("@" + "9" * 5000, RANGE, "over 64 bits"),
    ("@uniform(2, 1, 1)", RANGE, "no number"),
    ("@binomial(2, 4, 0.5)", RANGE, "does not fit"),
    ("observe 1 @3:2", RANGE, "empty"),
    ("int(2, 1) + @7", RANGE, "can be 7, which is no int(2)"),
    ("if @discrete [0.5, 0.25, 0.25] then 1 else 2", RANGE, "can be 2, which is no bool"),
    ("let rain = 1 in\n\t@rian", UNDEFINED, "no variable rian"),
    ("let a = (let b = 1 in b) in @b", UNDEFINED, "no variable b"),
    ("fun f() { @g() } fun g() { 1 } f()", UNDEFINED, "no function g"),
    ("let x = flip 0.5 in let y = flip 0.5 in query [x] [@y]", UNDEFINED, "never observed"),
    ("if true then int(2, 1) else @int(3, 1)", TYPE, "expected int(2), but found int(3)"),
    ("if true then true else (@1, 2)", TYPE, "found (int, int)"),
    ("true @+ 1", TYPE, "integers for +"),
    ("@fst 1", TYPE, "a pair"),
    ("@length 1", TYPE, "a list after length"),
    ("@head []", TYPE, "a list"),
    ("match 1 with { @(0, 1) -> 1 }", TYPE, "found a pair"),
    ("@nth_bit(int(2, 2), int(2, 0))", TYPE, "has a bit 2"),
    ("fun f(x: bool) { x } @f()", TYPE, "0 arguments for 1"),
    ("fun f() { @f() } f()", TYPE, "must declare"),
    ("fun f(x: bool) { (x, x) } iterate(@f, true, 2)", TYPE, "to return bool"),
    ("@match (flip 0.5, 3) with { (0, 3) -> 1 }", "20000", "no arm matches (1, 3)"),
    ("1 @/ discrete [0.5, 0.5]", "22012", "divide by zero"),
    ("@head tail [1]", "22023", "impossible"),
    ("fun f(): bool { @f() } f()", LIMIT, "recursion limit of 10"),
    ("@[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]", LIMIT, "11 items"),
    ("@uniform(40, 0, 1000000000000)", LIMIT, "1,000,000,000,000 values"),
    ("uniform(16, 0, 9000) @+ uniform(16, 0, 9000)", LIMIT, "81,000,000 cells"),
    ("4294967296 @* 4294967296", LIMIT, "64 bits"),
    (DOUBLING + "(@a, a)", LIMIT, "too large"),
    (
        "fun f(x: int) { x } fun g(x: int) { iterate(f, x, 999) } iterate(@g, 1, 1000000)",
        LIMIT,
        "1,000,000,000 calls",
    ),
]


@pytest.mark.parametrize(("marked", "sqlstate", "words"), FAULTS, ids=lambda text: text[:30])
def test_a_fault_is_shown_where_it_is(marked, sqlstate, words):
    with pytest.raises(SourceError) as caught:
        pg_bayes.compile(marked.replace("@", ""))
    error, before = caught.value, marked.partition("@")[0].split("\n")
    assert words in error.message.splitlines()[0]
    assert (error.line, error.column) == (len(before), len(before[-1]) + 1)
    assert error.sqlstate == sqlstate
    assert error.hint


def test_a_long_line_is_cut_around_the_caret():
    with pytest.raises(SourceError) as caught:
        pg_bayes.compile("1 + " * 500 + "oops" + " + 1" * 500)
    _, line, caret = caught.value.message.splitlines()
    assert line[caret.index("^") :].startswith("oops")
    assert len(line) < 120


@pytest.mark.parametrize(
    ("module", "limit", "source", "words"),
    [
        (simplify, "MAX_CALLS", "fun f(): int { if flip 0.5 then 1 else f() + f() } f()", "calls"),
        (diagrams, "MAX_PROGRAM_CELLS", "uniform(8, 0, 200)", "tables pass the limit"),
        (states, "MAX_ROUNDS", "fun initial() { 0 } fun step(s) { s + 1 }", "still new ones"),
        (limits, "MAX_FRAMES", "(" * 5000 + "1" + ")" * 5000, "nested too deeply"),
        (limits, "MAX_FRAMES", "1" + " + 1" * 5000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_growth_stops_at_its_limit(monkeypatch, module, limit, source, words):
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(SourceError, match=words) as caught:
        pg_bayes.compile(source)
    assert caught.value.sqlstate == LIMIT


@pytest.mark.parametrize("option", ["recursion_limit", "max_list_length"])
@pytest.mark.parametrize("value", [-1, 10**9])
def test_an_option_has_a_range(option, value):
    with pytest.raises(pg_bayes.Error, match=str(value)):
        pg_bayes.compile("1", **{option: value})


def test_impossible_evidence_is_an_error():
    with pytest.raises(pg_bayes.Error, match="impossible"):
        pg_bayes.compile("let x = flip 0.5 in observe x && !x").infer()


N = 15_000
DEEP = {
    "lets": ("let x = flip 0.3 in " + "let x = !x in " * N + "x", 0.3),
    "lets in brackets": ("let x = flip 0.3 in " + "(let x = !x in " * N + "x" + ")" * N, 0.3),
    "lets in bindings": ("let x = " * N + "flip 0.3" + " in x" * N, 0.3),
    "tests of one name": (
        f"let x = uniform(16, 0, {N}) in "
        + "".join(f"if x == {n} then flip {n % 2} else " for n in range(N))
        + "false",
        0.5,
    ),
    "else-ifs": ("if flip 0.0001 then false else " * N + "observe true", 0.9999**N),
    "else-ifs that observe": (
        "if flip 0.01 then observe flip 0.5 else " * 200 + "false",
        (1 - 0.99**200) / (1 + 0.99**200),
    ),
    "operators": ("true" + " && flip 0.9999" * N, 0.9999**N),
    "negations": ("!" * N + "flip 0.3", 0.3),
}


@pytest.mark.parametrize(("source", "chance"), DEEP.values(), ids=DEEP)
def test_depth_needs_no_c_stack(source, chance):
    limit, usual = sys.getrecursionlimit(), threading.stack_size(256 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            program = pool.submit(pg_bayes.compile, source).result()
    finally:
        threading.stack_size(usual)
    assert program.infer()["true"] == pytest.approx(chance)
    assert sys.getrecursionlimit() == limit
