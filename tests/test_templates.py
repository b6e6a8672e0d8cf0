"""Queries that differ only in their literals share a reading, and nothing else."""

import psycopg
import pytest
from answers import aqp, assert_exact_from_model, same_rows, train, truth, values

from pg_bayes.query.language.parse import parse
from pg_bayes.query.language.templates import read

TABLE = """
CREATE TABLE t AS SELECT n % 10 AS a, n % 7 AS "b 1", 'it''s ' || n % 3 AS s, n AS secret,
    date '2020-01-01' + n AS day FROM generate_series(1, 90) n
"""


@pytest.mark.parametrize(
    "condition",
    [
        """a > -1 AND "b 1" BETWEEN 2.5 AND 1000 AND s <> 'it''s "1" -- 2'""",
        "day < date '2020-01-01' + interval '1' month + interval '2 days'",
        "a < 1e+2 AND a > .5 AND a <> 1. AND t1.a <> 1001",
        "a::numeric(5, 2) > 1",
        r"s <> E'it\'s 1' AND a > 2",
        "s <> $$'1$$ AND a > 2 AND s <> $$'$$",
        "a > 1 /* ' */ AND a < 5 -- '",
        """"it's" = 1 AND "a""2" = '' AND é1 = €2""",
    ],
)
def test_a_template_reads_as_the_parser_does(condition):
    text = f"SELECT sum(a * 2) FROM t t1 WHERE {condition}\nGROUP BY 1 LIMIT 3"
    assert read(text)[0] == parse(text)


def test_new_literals_get_their_own_answers_without_a_new_reading(db, dsn):
    db.execute(TABLE)
    train(dsn, "t")
    shape = """SELECT a / 2, "b 1" % 2, sum(a * {0}) FROM t WHERE s <> 'it''s {0}' GROUP BY 1, 2"""
    plain = shape.replace("%", "/") + " ORDER BY {0}, 1, 2 LIMIT {0}"
    for number in (1, 2, 3):
        assert_exact_from_model(db, shape.format(number))
        assert_exact_from_model(db, plain.format(number), ordered=True)
    assert read(plain.format(1))[1] is read(plain.format(2))[1] is not None


def test_constants_that_hide_a_misreading_vouch_for_no_others(db, dsn):
    db.execute(TABLE)
    train(dsn, "t")
    for numbers in ((0, 0, 1), (5, 4, 3), (1, 1, 1)):
        for form in ("{} + {} % {}", "- {} ^ 2 + {} * {}", "({} || '' || {} + {})::int"):
            query = f"SELECT sum(a * 2) FROM t WHERE a < {form.format(*numbers)}"
            assert same_rows(values(aqp(db, query)), truth(db, query)), query


def test_privileges_are_checked_for_each_query_of_a_template(db, dsn):
    db.execute(TABLE)
    train(dsn, "t")
    shape = "SELECT sum(a * 2) FROM (SELECT a, secret FROM t) AS s WHERE a > {}"
    assert_exact_from_model(db, shape.format(1))
    with db.transaction(force_rollback=True):
        db.execute("CREATE ROLE templated; GRANT SELECT (a) ON t TO templated; SET ROLE templated")
        assert_exact_from_model(db, "SELECT sum(a * 2) FROM t")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            aqp(db, shape.format(2), 0, False)
