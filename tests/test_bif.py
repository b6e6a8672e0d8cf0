"""Reading BIF, and answering on the reference networks."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from pg_bayes.btl.bif import parse_bif
from pg_bayes.btl.lexer import SourceError
from pg_bayes.btl.program import Program

NETWORKS = Path(__file__).parents[2] / "shared" / "programs" / "networks"

PLAIN = """\
network unknown {
}
variable C {
  type discrete [ 2 ] { c1, c2 };
}
variable A { type discrete [ 2 ] { a1, a2 }; }
variable B { type discrete [ 3 ] { <5, 5-12, 12+ }; }
probability ( C | A, B ) {
  (a1, <5) 0.1, 0.9;
  (a2, <5) 0.4, 0.6;
  (a1, 5-12) 0.2, 0.8;
  (a2, 5-12) 0.4, 0.6;
  (a1, 12+) 0.3, 0.7;
  (a2, 12+) 0.05, 0.95;
}
probability ( A ) { table 0.5, 0.5; }
probability ( B ) { table 0.5, 0.25, 0.25; }
"""
ROWS = PLAIN[PLAIN.index("  (a1, <5)") : PLAIN.index("}\nprobability ( A )")]
REMARKS = '/* a { */ property url = "http://a;b" ; // b }\n property position = (1, 2) ;'

SPELLINGS = {
    "rows": PLAIN,
    "table": PLAIN.replace(ROWS, "table .1 .2 .3 .4 .4 5e-2 .9 .8 .7 .6 .6 .95;"),
    "default": PLAIN.replace("(a2, <5)", "default").replace("(a2, 5-12) 0.4, 0.6;", ""),
    "spaces": PLAIN.replace(",", "").replace("|", ""),
    "tight": PLAIN.replace(" [ 2 ] ", "[2]").replace(", ", ",").replace(" ( ", "("),
    "quotes": PLAIN.replace("A", '"A"').replace("a1", '"a1"').replace("unknown", '"a b"'),
    "remarks": PLAIN.replace("{\n", f"{{{REMARKS}\n").replace("};", f"}};{REMARKS}"),
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "rounded": PLAIN.replace("0.1, 0.9", "0.100005, 0.900045"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_network(spelling):
    graph = parse_bif(SPELLINGS[spelling], "net.bif")
    c, a, b = graph.names.values()
    assert (a.labels, b.labels) == (("a1", "a2"), ("<5", "5-12", "12+"))
    table = graph.tables[c.number]
    assert table.indices == (a.number, b.number, 2)
    np.testing.assert_allclose(table.values[..., 0], [[0.1, 0.2, 0.3], [0.4, 0.4, 0.05]], 1e-12)


@pytest.mark.parametrize(
    ("written", "label"), [("very low", "very low"), ('"(0, 1]"', "(0, 1]"), ("property",) * 2]
)
def test_a_state_may_have_an_awkward_name(written, label):
    program = Program(parse_bif(PLAIN.replace("a1", written), "net.bif"))
    assert program.infer(["C"], {"A": label, "B": "12+"})["c1"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("( A ) { table", "( A | C ) { default", "8:1: the network has a cycle: C -> A -> C"),
        ("  (a1, 12+) 0.3, 0.7;\n", "", '8:1: "C" has no row for (a1, 12+)'),
        ("0.2, 0.8", "0.2, 0.7, 0.1", '11:3: in "C": expected 2 probabilities, not 3'),
        ("0.2, 0.8", "0.2, 0.7", '11:3: in "C": a row adds up to 0.9, not 1'),
        ("0.2, 0.8", "nan, 0.8", '11:3: in "C": a row adds up to nan, not 1'),
        ("0.2, 0.8", "-0.2, 1.2", '11:3: in "C": a probability is negative: -0.2'),
        ("0.2, 0.8", "0.2, O.8", "11:3: in \"C\": expected a number, not 'O.8'"),
        ("0.2, 0.8;", "0.2, 0.8", "11:3: expected a row that ends in a semicolon, or }"),
        ("(a1, 5-12)", "(a3, 5-12)", '11:3: in "C": a parent has no state "a3"'),
        ("(a1, 5-12)", "(a1)", '11:3: in "C": expected the states of 2 parents, not 1'),
        ("(a1, 5-12)", "(a1, <5)", '11:3: in "C": the row for (a1, <5) is given twice'),
        ("(a1, 5-12)", "table", '11:3: in "C": a table cannot follow other rows'),
        ("table 0.5, 0.5", "table 1", '16:21: in "A": expected 2 probabilities, not 1'),
        ("[ 3 ]", "[ 4 ]", '7:30: "B" declares 4 states, and lists 3 distinct'),
        ("discrete [ 3 ]", "continuous", "7:1: cannot read this variable"),
        ("variable B", "variable A", '7:10: "A" is declared twice'),
        ("( B )", "( A )", '17:1: "A" has its probabilities twice'),
        ("A, B", "A, A", "8:14: expected a variable and its distinct parents"),
        ("A, B", "A, D", '8:1: "D" is not declared'),
        ("probability ( B )", "// ", '7:1: "B" has no probabilities'),
        ("network", "/* 1\n2 */ net", "2:6: expected network, variable or probability"),
        (PLAIN, "", "1:1: the network has no variables"),
    ],
)
def test_an_error_gives_its_line_and_column(old, new, message):
    with pytest.raises(SourceError) as caught:
        parse_bif(PLAIN.replace(old, new), "net.bif")
    assert caught.value.message.splitlines()[0] == f"net.bif:{message}"


def test_a_default_row_cannot_fill_the_memory():
    names = [f"v{number}" for number in range(40)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names)
    for name in (*names[1:], " ".join(names)):
        text += f"probability ( {name} ) {{ default 0.5 0.5; }}"
    with pytest.raises(SourceError, match="39 parents, and its table is too large"):
        parse_bif(text, "net.bif")


@pytest.mark.parametrize("path", sorted(NETWORKS.glob("*.bif.gz")), ids=lambda path: path.name)
def test_the_reference_networks_give_pgmpys_answers(path):
    program = Program(parse_bif(gzip.decompress(path.read_bytes()).decode(), path.name))
    cases = path.with_name(path.name.replace(".bif.gz", ".expected.json"))
    for case in json.loads(cases.read_text()):
        expected = pytest.approx(
            dict(zip(case["states"], case["posterior"], strict=True)), abs=1e-9
        )
        given = {name: own[0] if len(own) == 1 else own for name, own in case["evidence"].items()}
        assert program.infer(case["query"], given) == expected
        assert program.infer(case["query"], given) == expected  # folded, this time
