"""A plan as a Python script that needs only numpy."""

import inspect
import re

from pg_bayes import errors
from pg_bayes.engine import factors, logarithms, steps
from pg_bayes.engine.codegen import index_literal, write
from pg_bayes.engine.factors import Dense, Factor
from pg_bayes.engine.plan import Plan
from pg_bayes.engine.til import Contraction, Evidence, compact

_OWN_IMPORT = re.compile(r"^from pg_bayes\S* import (?:\([^)]*\)|.*)\n", re.MULTILINE)


def write_script(
    contraction: Contraction, plan: Plan, evidence: Evidence, *, in_logs: bool
) -> list[str]:
    """Lines that leave `cells`, a dictionary from the output's states to their weight."""
    contraction = contraction._replace(factors=[*map(compact, contraction.factors)])
    code = write(contraction, plan, evidence, polls=False, in_logs=in_logs)
    lines = [f"c{number} = {_literal(own)}" for number, own in enumerate(contraction.factors)]
    lines += [f"m{number} = {_literal(mask)}" for number, mask in enumerate(evidence.masks)]
    lines += [f"e{number} = {state:d}" for number, state in enumerate(evidence.states.values())]
    lines += ["", *code.lines]
    if code.dense:
        lines.append(f"cells = dict(np.ndenumerate({code.result}))")
    else:
        result = f"from_logs({code.result})[0]" if in_logs else f"{code.result}.sparse()"
        lines.append(f"result = project({result}, {index_literal(contraction.output)})")
        lines.append("rows = zip(*result.codes, result.values)")
        lines.append("cells = {tuple(states): weight for *states, weight in rows}")
    if not any("step(" in line or "Sparse(" in line for line in lines):
        return ["import numpy as np", "", *lines]
    # Sparse steps and logarithms bring the engine's own source along.
    modules = [errors, factors, steps, *([logarithms] if in_logs else [])]
    return [*(_OWN_IMPORT.sub("", inspect.getsource(module)) for module in modules), *lines]


def _literal(factor: Factor) -> str:
    values = f"np.array({factor.values.tolist()}, float)"
    if isinstance(factor, Dense):
        return values
    codes = ", ".join(f"np.array({own.tolist()}, int)" for own in factor.codes)
    sizes = tuple(map(int, factor.sizes))
    return f"Sparse({index_literal(factor.indices)}, {sizes}, [{codes}], {values})"
