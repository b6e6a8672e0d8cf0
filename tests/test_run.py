"""pg-bayes run, and the files that it reads."""

import gzip
import json
import subprocess
import sys

import pytest
from commands import fail, pg_bayes, succeed

from pg_bayes import Error, load
from pg_bayes.btl import sources

GRASS = """// Wet grass, café edition
let rain = flip 0.2 in
let level = if rain then discrete [0, 0.5, 0.5] else discrete [0.75, 0.25] in
let both = (rain, level) in
level
"""
NETWORK = """network n { }
variable rain { type discrete [ 2 ] { yes, no }; }
variable grass { type discrete [ 2 ] { wet, dry }; }
probability ( rain ) { table 0.2, 0.8; }
probability ( grass | rain ) { (yes) 1.0, 0.0; (no) 0.25, 0.75; }
"""
LEVELS = {"0": 0.6, "1": 0.3, "2": 0.1}


@pytest.fixture
def grass(tmp_path):
    (file := tmp_path / "grass.btl").write_text(GRASS, "utf-8")
    return file


def answer(*arguments):
    return json.loads(succeed("run", *arguments, "--json"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], LEVELS),
        (["--given", "rain=true"], {"1": 0.5, "2": 0.5}),
        (["--query", "rain", "--given", "level=1,2"], {"true": 0.5, "false": 0.5}),
        (
            ["--query", "level", "--query", "rain", "--given", "both=(true, 2),(false, 1)"],
            {"(2, true)": 1 / 3, "(1, false)": 2 / 3},
        ),
    ],
)
def test_a_question_and_its_core_program(grass, options, expected):
    assert answer(grass, *options) == pytest.approx(expected)
    core = grass.with_name("core.btl")
    core.write_text(succeed("run", grass, *options, "--emit", "core"))
    assert answer(core) == pytest.approx(expected)


def test_a_state_with_a_comma_is_given_in_quotes(tmp_path):
    (file := tmp_path / "grass.bif").write_text(NETWORK.replace("dry", '"dry, (brown"'))
    assert answer(file, "--query", "rain", "--given", 'grass="dry, (brown"') == {"no": 1}
    either = answer(file, "--query", "rain", "--given", 'grass=wet, "dry, (brown" ,"wet"')
    assert either == pytest.approx({"yes": 0.2, "no": 0.8})


def test_a_network(tmp_path):
    (file := tmp_path / "grass.BIF.gz").write_bytes(gzip.compress(NETWORK.encode()))
    options = ["--query", "rain", "--given", "grass=dry"]
    assert answer(file, *options) == {"no": 1}
    (core := tmp_path / "core.btl").write_text(succeed("run", file, *options, "--emit", "core"))
    assert answer(core) == {"1": 1}
    assert "rain, grass" in fail("run", file, "--emit", "core")


def test_people_get_bars(grass):
    assert succeed("run", grass, env={"PYTHONIOENCODING": "ascii"}).splitlines() == [
        "value  probability",
        "0      0.6          " + "#" * 30,
        "1      0.3          " + "#" * 15,
        "2      0.1          " + "#" * 5,
    ]


def test_values_are_in_order(grass):
    grass.write_text("let x = discrete [0.25, 0.25, 0.25, 0.25] in 10 - 6 * x")
    assert [*answer(grass)] == ["-8", "-2", "4", "10"]


def test_the_emitted_python_runs(grass):
    code = succeed("run", grass, "--given", "rain=false", "--emit", "python")
    assert "0.75" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_a_fault_keeps_its_caret(grass):
    grass.write_text("let rain = flip 0.2 in\n!rian\n")
    result = pg_bayes("run", grass)
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        f"pg-bayes: {grass}:2:2: there is no variable rian",
        "  !rian",
        "   ^",
        "Did you mean rain?",
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--given", "rain"], "NODE=A"),
        (["--given", "rain=true", "--given", "rain=false"], "twice"),
        (["--query", "bot"], "rain, level, both"),
        (["--given", "rain=true", "--given", "level=0"], "impossible"),
    ],
)
def test_a_bad_question(grass, options, words):
    assert words in fail("run", grass, *options)


def test_it_needs_no_database_library(grass):
    result = pg_bayes("run", grass, env={"PYTHONPROFILEIMPORTTIME": 1})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"numpy", "psycopg", "rich", "sqlglot"} == {"numpy"}


@pytest.mark.parametrize(
    "saved",
    [
        GRASS.encode("utf-8-sig"),
        GRASS.replace("\n", "\r\n").encode(),
        GRASS.replace("\n", "\r").encode(),
        gzip.compress(GRASS.encode()),
    ],
    ids=["bom", "crlf", "cr", "gzip"],
)
def test_files_as_people_save_them(grass, saved):
    grass.write_bytes(saved)
    assert load(grass).infer() == pytest.approx(LEVELS)


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (GRASS.encode("cp1252"), "grass.btl:1: this is not UTF-8"),
        (gzip.compress(GRASS.encode())[:40], "damaged"),
        (gzip.compress(b" " * 5000), "over the limit"),
        (None, "No such file"),
    ],
    ids=["cp1252", "cut", "large", "missing"],
)
def test_files_that_cannot_be_read(grass, monkeypatch, saved, words):
    monkeypatch.setattr(sources, "MAX_SOURCE_BYTES", 1000)
    grass.unlink()
    if saved:
        grass.write_bytes(saved)
    with pytest.raises(Error, match=words):
        load(grass)
