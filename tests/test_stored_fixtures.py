"""What an earlier pg_bayes stored still loads, and gives the answers that it gave then.

A fixture is a row of a dump. Never make one again: when a format's version rises, add another.
"""

import json
from base64 import b64decode
from pathlib import Path

import pytest
from answers import aqp, assert_exact_from_model, modelled, truth

import pg_bayes
from pg_bayes.btl import stored
from pg_bayes.model import format

FIXTURES = Path(__file__).parent / "fixtures"
ORDERS = """
CREATE TABLE orders AS
SELECT timestamp '2024-01-01' + n * interval '17 minutes' AS placed, 'r' || a % 6 AS region,
    'p' || (a % 6 * 5 + b % 9) AS product, 1 + b % 9 / 2 + c % 3 AS quantity,
    ((b % 9 + 1) * 1000 + c % 997)::numeric(8, 0) AS cents, nullif(c % 5, 0) = 1 AS gift
FROM generate_series(1::int8, 20000) n,
    LATERAL (SELECT n * n * 7919 % 10007 AS a, n * n * n % 30011 AS b, n * n * 31 % 50021 AS c) r
"""


def fixture(kind, version):
    return json.loads((FIXTURES / f"{kind}-{version}.json").read_text())


def restore(db, kind, item):
    db.execute("INSERT INTO bayes.backup VALUES (%s, %s)", (kind, json.dumps(item)))


@pytest.mark.parametrize("version", range(1, format.VERSION + 1))
def test_a_stored_model(db, version):
    kept = fixture("model", version)
    network = format.load({name: b64decode(data) for name, data in kept["item"]["tensors"].items()})
    assert not network.exact
    assert len(network.families) > 2
    assert any(column.spans for column in network.columns)

    db.execute(ORDERS)
    restore(db, "model", kept["item"])
    db.execute("SET pg_bayes.max_age = '1000 years'")
    for query, known in kept["answers"].items():
        (row,), ((true,),) = modelled(db, query), truth(db, query)
        assert float(row["n"]) == pytest.approx(known, rel=1e-6), query
        assert known == pytest.approx(float(true), rel=0.1), query


def test_a_model_without_a_sample_answers_what_it_knows_and_is_due(db, dsn):
    db.execute(ORDERS)
    restore(db, "model", fixture("model", 1)["item"])
    db.execute("SET pg_bayes.max_age = '1000 years'; SELECT bn_schedule('orders', '1000 years')")
    assert_exact_from_model(db, "SELECT region, count(*) FROM orders GROUP BY 1")
    unsure = "SELECT count(*) FROM orders WHERE placed > '2024-03-10' AND cents < 7500 AND NOT gift"
    assert aqp(db, unsure)[0]["_source"] == "exact"
    db.execute("""UPDATE bayes.models SET options = '{"max_size": 30000}'""")
    with pg_bayes.connect(dsn) as client:
        (run,) = client.retrain()
    assert (run.action, run.failure) == ("train", None)
    assert "no sample" in run.reason
    assert aqp(db, unsure)[0]["_source"] == "model"


@pytest.mark.parametrize("version", range(1, stored.VERSION + 1))
def test_a_stored_program(db, version):
    restore(db, "program", fixture("program", version)["item"])
    found = db.execute("""SELECT * FROM bn_infer('grass', '{rain}', '{"wet": true}')""")
    assert dict(found.fetchall())["true"] == pytest.approx(0.4581 / 0.6471)


@pytest.mark.parametrize("version", range(1, stored.VERSION + 1))
def test_a_stored_dynamic_network(db, version):
    restore(db, "program", fixture("dynamic", version)["item"])
    readings = "SELECT true AS umbrella FROM generate_series(1, 2)"
    for function, first in (("bn_filter", 9 / 11), ("bn_smooth", 621 / 703)):
        query = (
            f"SELECT probability FROM {function}('weather', %s) WHERE value = 'true' ORDER BY step"
        )
        found = [probability for (probability,) in db.execute(query, [readings])]
        assert found == pytest.approx([first, 621 / 703])
