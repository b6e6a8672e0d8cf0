"""Query inference: what a program asks and observes, and so which of its bindings matter."""

from collections.abc import Collection, Iterable

from pg_bayes.btl.check import Facts, Usage
from pg_bayes.btl.lexer import UNDEFINED, Source
from pg_bayes.btl.syntax import Let


def check_observed(facts: Facts, source: Source) -> None:
    """Refuse `query [x] [y]` if no observation bears on `y`, as its answer would mislead."""
    if not facts.claims:
        return
    observed = _depended_on(usage for usage in facts.usages.values() if usage.observes)
    for name, usage in facts.claims:
        if usage not in observed:
            hint = f"Give its value first: let _ = observe {name.text} [1] in ..."
            raise source.error(name.at, f"{name.text} is never observed", hint, UNDEFINED)


def drop_unused(main: Let, facts: Facts, names: Collection[str]) -> Let:
    """Keep the bindings that observe, and what they, the result and some names depend on."""
    last = dict(main.bindings)
    if not all(name in last for name in names):
        return main  # so that the complaint about the name can offer all the others
    asked = [facts.usages[value] for value in (main.body, *(last[name] for name in names))]
    bound = [facts.usages[value] for _, value in main.bindings]
    needed = _depended_on(asked + [usage for usage in bound if usage.observes])
    kept = [binding for binding in main.bindings if facts.usages[binding.value] in needed]
    return Let(main.at, kept, main.body)


def _depended_on(roots: Iterable[Usage]) -> set[Usage]:
    found = set(roots)
    waiting = list(found)
    while waiting:
        new = waiting.pop().uses - found
        found |= new
        waiting += new
    return found
