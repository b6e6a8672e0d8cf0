"""A query, written out in TIL, Python or SQL."""

import numpy as np

from pg_bayes.btl.graph import Constant, Items, Pair, Value, Variable
from pg_bayes.btl.questions import NEGLIGIBLE, Question
from pg_bayes.btl.spelling import parts, parts_first
from pg_bayes.engine import til
from pg_bayes.engine.plan import plans
from pg_bayes.engine.script import write_script
from pg_bayes.engine.sql import column, write_query
from pg_bayes.engine.til import Evidence
from pg_bayes.errors import InvalidInput, TooLarge

_PRINT = """\
answer = {}
for states, text in texts.items():
    answer[text] = answer.get(text, 0.0) + float(cells.get(states, 0.0))
total = sum(answer.values())
print(json.dumps({text: weight / total for text, weight in answer.items()}))"""


def emit(stage: str, question: Question, evidence: Evidence) -> str:
    if stage == "til":
        return til.show(question.contraction, evidence)
    if stage == "python":
        return _python(question, evidence)
    if stage == "sql":
        return _sql(question, evidence)
    raise InvalidInput(f'there is no stage "{stage}"', "Choose til, python or sql.")


def _python(question: Question, evidence: Evidence) -> str:
    # Running it here shows whether it needs logarithms, and which values it has.
    solver = question.solver(evidence)
    solution = solver.solve(evidence)
    question.distribution(solution)
    texts, codes, _ = question.listing(solution.factor)
    rows = np.reshape(codes, (len(codes), len(texts))).T.tolist()
    named = {tuple(row): text for row, text in zip(rows, texts, strict=True) if text is not None}
    lines = write_script(question.contraction, solver.plan, evidence, in_logs=solution.shift != 0)
    return "\n".join(["import json", *lines, "", f"texts = {named!a}", _PRINT])


def _sql(question: Question, evidence: Evidence) -> str:
    contraction = question.contraction
    try:
        plan = question.solver(evidence).plan
    except TooLarge:  # the server can spill to disk
        plan = plans(contraction.operands(evidence), contraction.output)[0]
    statements, expressions = write_query(contraction, plan, evidence)
    texts = [*map(_text, question.asked)]
    text = texts[0] if len(texts) == 1 else _enclosed("()", texts)
    having = ""
    if question.overflow:
        text = f"CASE WHEN {_text(question.overflow)} <> 'true' THEN {text} END"
        having = f" HAVING value IS NOT NULL OR sum(p) > {NEGLIGIBLE}"
    steps = ",\n".join(expressions)
    query = (
        f"WITH {steps}\nSELECT value, sum(p) AS probability\n"
        f"FROM (SELECT {text} AS value, p FROM result) cells\n"
        f"GROUP BY value{having} ORDER BY value;"
    )
    return "\n".join([*statements, "", query])


def _text(value: Value) -> str:
    """An expression that spells a value."""
    stack: list[str] = []
    for part in parts_first(value):
        start = len(stack) - len(parts(part))
        match part:
            case Constant(constant):
                text = f"{_literal(constant)}::text"
            case Variable(number, labels):
                text = f"(ARRAY[{', '.join(map(_literal, labels))}])[{column(number)} + 1]"
            case Pair():
                text = _enclosed("()", stack[start:])
            case Items():
                text = _enclosed("[]", stack[start + 1 :], f"[1:{stack[start]}::int]")
        stack[start:] = [text]
    return stack[0]


def _enclosed(brackets: str, texts: list[str], cut: str = "") -> str:
    items = f"(ARRAY[{', '.join(texts)}]::text[]){cut}"
    return f"'{brackets[0]}' || array_to_string({items}, ', ') || '{brackets[1]}'"


def _literal(text: str) -> str:
    quoted = text.replace("'", "''")
    return "E'" + quoted.replace("\\", "\\\\") + "'" if "\\" in text else f"'{quoted}'"
