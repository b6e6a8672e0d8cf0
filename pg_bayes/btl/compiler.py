"""The passes, in order."""

from collections.abc import Collection

from pg_bayes.btl import query
from pg_bayes.btl.blocks import evaluate
from pg_bayes.btl.check import check
from pg_bayes.btl.desugar import desugar
from pg_bayes.btl.graph import DynamicGraph, Graph
from pg_bayes.btl.lexer import LIMIT_PASSED, Source
from pg_bayes.btl.limits import LimitPassed, room_to_recurse
from pg_bayes.btl.parser import parse
from pg_bayes.btl.simplify import Context, Evaluator
from pg_bayes.errors import Error


def compile_program(
    source: Source, recursion_limit: int, list_length: int, names: Collection[str] | None
) -> Graph | DynamicGraph:
    with room_to_recurse():
        try:
            return _run_passes(source, recursion_limit, list_length, names)
        except RecursionError:
            message, hint = "the program is nested too deeply", "Name its parts with let."
        except LimitPassed as passed:
            message, hint = passed.args
        except Error as error:
            # A traceback through a deep tree would hold, and print, thousands of frames.
            error.__context__ = None
            raise error.with_traceback(None) from None
    raise source.error(0, message, hint, LIMIT_PASSED)


def _run_passes(
    source: Source, recursion_limit: int, list_length: int, names: Collection[str] | None
) -> Graph | DynamicGraph:
    module = parse(source)
    facts = check(module, source, list_length)
    query.check_observed(facts, source)
    functions = {
        name: function._replace(body=desugar(function.body, facts))
        for name, function in module.functions.items()
    }
    context = Context(source, functions, recursion_limit, list_length)
    if module.main is None:
        from pg_bayes.btl.states import compile_dynamic

        return compile_dynamic(module, facts, context)
    main = module.main if names is None else query.drop_unused(module.main, facts, names)
    evaluated = evaluate(Evaluator(context), context, desugar(main, facts), {})
    return evaluated.graph(facts.usages[main.body].type, facts.bound(main))[0]
