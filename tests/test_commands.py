"""pg-bayes train, models, query and drop."""

import json

import pytest
from commands import fail, succeed


@pytest.fixture
def orders(db):
    db.execute(
        """
        CREATE TABLE "Orders" AS
        SELECT '[bold]' || n % 2 AS "the shop", n % 5 AS units, '{}'::jsonb AS extra
        FROM generate_series(1, 100) n
        """
    )


def test_train_list_query_and_drop(orders, dsn):
    trained = succeed("train", '"Orders"', "-d", dsn)
    assert "100 rows and 2 columns" in trained
    assert "Left out extra: type jsonb" in trained
    assert '"Orders"' in succeed("models", "-d", dsn)

    query = '-- by shop\nSELECT "the shop", sum(units) FROM "Orders" GROUP BY 1 ORDER BY 1'
    lines = succeed("query", query, "-d", dsn).splitlines()
    assert lines[-3].split() == ["[bold]0", "100"]
    assert lines[-1] == "2 rows, from the model."
    first = succeed("query", query, "--json", "-d", dsn).splitlines()[0]
    assert json.loads(first)["_bounds"] == {"sum": [100, 100]}

    succeed("drop", '"Orders"', "-d", dsn)
    assert succeed("query", query, "-d", dsn).endswith("from the exact query.\n")
    assert "No models" in succeed("models", "-d", dsn)


def test_columns_and_size_are_kept_to(orders, dsn):
    succeed("train", '"Orders"', "--columns", "the shop", "--max-size", "2 kB", "-d", dsn)
    model = json.loads(succeed("models", "--json", "-d", dsn))
    assert model["columns"] == ["the shop"]
    assert model["bytes"] <= 2048


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "orders"], "does not exist"),
        (["train", '"Orders"', "--columns", "nothing"], '"nothing"'),
        (["train", '"Orders"', "--max-size", "big"], "is not a size"),
        (["train", '"Orders"', "--max-size", "10"], "fits in 10 bytes"),
        (["train", '"Orders"', "--columns", "extra"], "none of the chosen columns"),
        (["train", "pg_tables"], "is not a table"),
        (["drop", '"Orders"'], "has no model"),
        (["query", "SELEC 1"], "syntax error"),
        (["query", 'DELETE FROM "Orders"'], "only a query that reads"),
        (["query", "SELECT 1; SELECT 2"], "2 statements"),
        (["query", "--no-fallback", 'SELECT count(*) FROM "Orders"'], "pg-bayes train"),
    ],
)
def test_a_failure_is_one_line_that_names_its_cause(orders, dsn, arguments, cause):
    assert cause in fail(*arguments, "-d", dsn)
