"""Seeded random tables, and random queries over them."""

import random

# Each column's type, and the literals that fill it and that queries compare it with.
COLUMNS = {
    "i": ("int", ["-3", "0", "1", "2", "7", "100"]),
    "s": ("smallint", ["-1", "0", "5", "12"]),
    "big": ("bigint", ["-5000000000", "0", "3", "70000000000"]),
    "f": ("float8", ["-2.5", "0", "0.125", "3.75", "1000.5"]),
    "odd": ("float8", ["'NaN'", "'Infinity'", "'-Infinity'", "-0.0", "1.5", "2"]),
    "r": ("real", ["0.5", "1.25", "-8", "3"]),
    "n": ("numeric", ["0.10", "0.2", "-0.3", "1.0", "1.00", "1234.567"]),
    "price": ("amount", ["0.99", "5.00", "19.95"]),
    "t": ("text", ["'a'", "'A'", "'b c'", "''", "'it''s'", "'é{,}\"\\'", "'NULL'", "'10%'"]),
    "v": ("varchar(8)", ["'x'", "'x '", "'yy'"]),
    "c": ("char(3)", ["'p'", "'pq'", "'pqr'"]),
    "b": ("boolean", ["true", "false"]),
    "d": (
        "date",
        ["'2020-02-29'", "'2020-03-01'", "'2021-12-31'", "'infinity'", "'0044-03-15 BC'"],
    ),
    "ts": (
        "timestamp",
        ["'2021-03-14 02:30'", "'2021-03-14'", "'2021-11-07 01:30:00.25'", "'2020-03-01'"],
    ),
    "tz": (
        "timestamptz",
        ["'2021-03-14 07:30Z'", "'2021-11-07 05:30Z'", "'2021-11-07 06:30Z'", "'2021-01-01'"],
    ),
    "u": ("uuid", [f"'{digit * 32}'" for digit in "0aF"]),
    "e": ("mood", ["'sad'", "'ok'", "'happy'"]),
    '"Größe cm"': ("int", ["150", "175", "190"]),
}
NUMBERS = ["i", "s", "big", "f", "n", "price", '"Größe cm"']
TYPES = """
CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
CREATE DOMAIN amount AS numeric(8, 2) CHECK (VALUE > 0);
"""


def table_sql(name, seed):
    draw = random.Random(seed)
    nulls = {column: draw.choice([0, 0, 0.2, 0.2, 0.6]) for column in COLUMNS}
    if seed % 4 == 3:
        nulls[draw.choice(NUMBERS)] = 1
    rows = [
        ", ".join(
            "NULL" if draw.random() < nulls[column] else f"({draw.choice(literals)})::{kind}"
            for column, (kind, literals) in COLUMNS.items()
        )
        for _ in range([0, 1][seed] if seed < 2 else draw.choice([7, 60, 200]))
    ]
    definition = ", ".join(f"{column} {kind}" for column, (kind, _) in COLUMNS.items())
    insert = f"INSERT INTO {name} VALUES ({'), ('.join(rows + rows[:3] * (seed > 1))})"
    return f"CREATE TABLE {name} ({definition}); {insert if rows else ''}"


class Queries:
    """COUNT, SUM and AVG with arithmetic, under comparisons and logic, by plain columns."""

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.pick = self.draw.choice

    def query(self, table):
        keys = list(dict.fromkeys(self.key() for _ in range(self.pick([0, 0, 1, 1, 2, 3]))))
        outputs = keys + [self.output() for _ in range(self.pick([1, 1, 2, 3]))]
        where = f" WHERE {self.condition(self.pick([0, 1, 2]))}" if self.chance(0.85) else ""
        group = f" GROUP BY {', '.join(keys)}" if keys else ""
        return f"SELECT {', '.join(outputs)} FROM {table}{where}{group}"

    def chance(self, share):
        return self.draw.random() < share

    def key(self):
        return self.pick(list(COLUMNS))

    def output(self):
        if self.chance(0.15):
            return f"{self.aggregate()} {self.pick('+-*')} {self.aggregate()}::numeric"
        return self.aggregate()

    def aggregate(self):
        function = self.pick(["count", "SUM", "avg"])
        if function == "count":
            return f"count({self.pick(['*', '*', self.pick(list(COLUMNS)), self.number(1)])})"
        return f"{function}({self.pick(['odd', 'r']) if self.chance(0.1) else self.number(2)})"

    def number(self, depth):
        if not depth or self.chance(0.55):
            return self.pick(NUMBERS)
        right = self.pick([self.number(depth - 1), self.pick(["2", "0.5", "-1"])])
        if self.chance(0.1):
            return f"({self.number(depth - 1)} / {self.pick(['2', '4.0'])})"
        return f"({self.number(0)} {self.pick('+-*')} {right})".replace("big * (", "i * (")

    def condition(self, depth):
        if not depth:
            return self.atom()
        parts = [self.condition(self.pick([0, depth - 1])) for _ in range(self.pick([2, 2, 3]))]
        text = self.pick([" AND ", " and ", " OR "]).join(parts)
        return self.pick([text, f"({text})", f"NOT ({text})"])

    def atom(self):
        column = self.pick(list(COLUMNS))
        first, second, third = (self.literal(column) for _ in range(3))
        negation = self.pick(["", "", "NOT "])
        return self.pick(
            [
                f"{column} {self.pick(['=', '<>', '!=', '<', '<=', '>', '>='])} {first}",
                f"{column} {self.pick(['=', '<', '>='])} {first}",
                f"{first} {self.pick(['=', '<', '>='])} {column}",
                f"{column} {negation}BETWEEN {first} AND {second}",
                f"{column} {negation}IN ({first}, {second}, {third})",
                f"{column} IS {negation}NULL",
            ]
        )

    def literal(self, column):
        if self.chance(0.03):
            return "NULL"
        if column in NUMBERS and self.chance(0.3):
            return self.pick(["0.2", "1.5", "-1", "175.0", "1e2"])
        return self.pick(COLUMNS[column][1])


class DashboardQueries(Queries):
    """Those, and all else that models answer: expressions, more aggregates and upper clauses."""

    def query(self, table):
        keys = list(dict.fromkeys(self.key() for _ in range(self.pick([0, 1, 1, 2]))))
        outputs = keys + [self.output() for _ in range(self.pick([1, 2]))]
        if keys and self.chance(0.2):
            outputs.append(self.window())
        listed = ", ".join(f"{output} AS o{number}" for number, output in enumerate(outputs))
        source = self.pick(
            [
                *[table, f"public.{table} AS x", f"{table}_view"],
                f"(SELECT *, 1 AS one FROM {table} WHERE {self.atom()}) AS x",
            ]
        )
        text = f"SELECT {listed} FROM {source}"
        text += f" WHERE {self.condition(self.pick([0, 1]))}" if self.chance(0.7) else ""
        if keys:
            text += " GROUP BY " + self.pick(
                [
                    *[", ".join(keys)] * 2,
                    ", ".join(str(number + 1) for number in range(len(keys))),
                    ", ".join(f"o{number}" for number in range(len(keys))),
                    f"{self.pick(['ROLLUP', 'CUBE', 'GROUPING SETS'])} ({', '.join(keys)})",
                ]
            )
        text += f" HAVING count(*) > {self.pick('0139')}" if self.chance(0.2) else ""
        return self.wrap(text, len(keys), table)

    def wrap(self, text, keys, table):
        order = ", ".join(f"o{n} {self.pick(['', 'DESC', 'NULLS FIRST'])}" for n in range(keys))
        subtotals = any(word in text for word in ("ROLLUP", "CUBE", "SETS"))
        if keys and not subtotals and self.chance(0.4):
            return f"{text} ORDER BY count(*) DESC, {order} LIMIT 4 OFFSET {self.pick('01')}"
        return self.pick(
            [
                *[text] * 6,
                f"SELECT * FROM ({text}) AS inner_query WHERE o0 IS NOT NULL",
                f"WITH w AS ({text}) SELECT count(*), count(o0) FROM w",
                f"SELECT DISTINCT {self.key()} FROM {table} WHERE {self.atom()}",
            ]
        )

    def key(self):
        return self.pick(
            [
                *(self.pick(list(COLUMNS)) for _ in range(6)),
                *["date_trunc('month', tz)", "tz::date", "extract(dow FROM ts)", "lower(t)"],
                *["(tz AT TIME ZONE 'Asia/Kolkata')::date", "floor(f / 2) * 2", "i % 2", "n::text"],
                *["floor(extract(epoch from tz) / 3600)", "to_char(ts, 'YYYY-MM')", "t || v"],
                *["i + s", "coalesce(i, s)", "substring(t from 1 for 1)", "date_part('year', tz)"],
                f"CASE WHEN {self.condition(1)} THEN 'x' WHEN {self.atom()} THEN 'y' END",
                f"({self.atom()})",
            ]
        )

    def output(self):
        return self.pick(
            [
                *(super(DashboardQueries, self).output() for _ in range(3)),
                f"round(100.0 * {self.filtered()} / nullif(count(*), 0), 1)",
                f"coalesce({self.filtered()}, 0)",
                f"{self.pick(['min', 'max'])}({self.pick([*NUMBERS, 't', 'd', 'tz', 'e', 'c'])})",
                f"{self.pick(['min', 'max'])}({self.number(1)}) FILTER (WHERE {self.atom()})",
                f"count(DISTINCT {self.key()})",
                f"{self.pick(['stddev', 'variance', 'var_pop', 'stddev_pop'])}({self.small()})",
                f"percentile_{self.pick(['cont', 'disc'])}({self.pick(['0', '0.5', '0.9', '1'])})"
                f" WITHIN GROUP (ORDER BY {self.small()} {self.pick(['', 'DESC'])})",
            ]
        )

    def small(self):
        return self.pick(["i", "s", "f", "n", "price", "i - s"])

    def filtered(self):
        return self.pick(
            [
                f"count(*) FILTER (WHERE {self.condition(1)})",
                f"sum({self.pick(['i', 'n', 's * price'])}) FILTER (WHERE {self.atom()})",
                f"sum(CASE WHEN {self.condition(1)} THEN {self.pick(['1', 'i', 'n'])} ELSE 0 END)",
                f"count(CASE WHEN {self.atom()} THEN t END)",
                f"sum(CASE WHEN s <> 0 THEN i / s WHEN {self.atom()} THEN -1 END)",
                "sum(CASE e WHEN 'ok' THEN i ELSE s END)",
            ]
        )

    def window(self):
        return self.pick(
            [
                "rank() OVER (ORDER BY count(*) DESC)",
                "count(*) / sum(count(*)) OVER ()",
                "sum(count(*)) OVER (ORDER BY count(*) RANGE BETWEEN 1 PRECEDING AND CURRENT ROW)",
            ]
        )

    def atom(self):
        return self.pick(
            [
                *(super(DashboardQueries, self).atom() for _ in range(12)),
                *["t LIKE 'a%'", "t NOT ILIKE '%A%'", "t ~ '^[ab]'", "t LIKE '10!%' ESCAPE '!'"],
                *["i < s", "ts >= tz", "d < ts", "n = price", "i + s > 3", "t <> v", "f <= odd"],
                *[
                    "b",
                    "NOT b",
                    "b IS NOT TRUE",
                    "i IS DISTINCT FROM 1",
                    "i IS NOT DISTINCT FROM s",
                ],
                *["i = ANY (ARRAY[1, 2])", "i <> ALL (ARRAY[0, 7])", "t = ANY ('{a,A}')"],
                *["tz > now() - interval '100 years'", "ts < current_date", "d >= 'today'"],
                *["ts::date = date '2021-03-14'", "ts >= timestamptz '2021-11-07 05:45Z'"],
                *["tz < to_timestamp('2021-06', 'YYYY-MM')", "d < timestamp '2020-03-01 00:00:01'"],
                *["abs(i) > 2", "length(t) = 1", "1 = 1", "false", "-i ^ 2 > 3", "e > 'sad'::mood"],
                *["i > 1 + 1", "n >= 0.1::float8", "r = 1.25", "trim(v) = 'x'", "(i > 1) = b"],
            ]
        )
