"""A network's mean error on drawn queries, for `bn_models` to show. No bound rests on it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from pg_bayes.engine.factors import Values
from pg_bayes.errors import Error
from pg_bayes.learn.count import count_cells
from pg_bayes.learn.reading.scan import Progress
from pg_bayes.learn.survey import Rows
from pg_bayes.model.inference import Inference
from pg_bayes.model.network import Cells, Family, Network, View
from pg_bayes.query.aggregates import estimate
from pg_bayes.query.draw import Sampled, draw_queries
from pg_bayes.query.estimates import HALF_A_ROW, Demand, Estimate
from pg_bayes.query.language import quick
from pg_bayes.query.language.question import Question
from pg_bayes.query.session import is_refusal
from pg_bayes.query.states.model import Model
from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database, identifier

_QUERIES = 200


def mean_error(
    db: Database, table: Table, network: Network, sample: Rows, progress: Progress
) -> float:
    """A query's error is the sum of its groups' over the sum of their true values, up to 1."""
    if network.exact:
        return 0.0
    stored, tree = (
        Model(db, table, Inference(network), set()),
        replace(network, cliques=[], samples=()),
    )
    if len(sample[0]) < network.rows:
        # The same structure, counted on the sample, can be held against exact answers.
        tree.rows = len(sample[0])
        tree.cells = count_cells(list(network.columns), network.families, [sample], 2**31) or ()
    model, truth = (Model(db, table, Inference(n), set()) for n in (tree, _whole(tree, sample)))
    errors = []
    for number, question in enumerate(islice(_questions(network, sample), _QUERIES)):
        progress("measuring its error", number / _QUERIES)
        known = stored.knows_each_row(
            frozenset(model.domains[n].number for n in question.columns())
        )
        try:
            errors.append(0.0 if known else _error(model, truth, question))
        except Error as failure:
            if not is_refusal(failure):
                raise
    return round(float(np.mean(errors or [0])), 5)


def _whole(network: Network, sample: Rows) -> Network:
    """The rows themselves, as a network of one family."""
    views = tuple(View(number, column.finest) for number, column in enumerate(network.columns))
    rows = len(sample[0])
    cells = Cells(np.zeros(rows, np.uint8), sample, np.broadcast_to(1.0, rows))
    return replace(network, families=[Family(None, (), views)], cells=[cells])


def _questions(network: Network, sample: Rows) -> Iterator[Question]:
    rows = np.random.default_rng(0).integers(len(sample[0]), size=2000)
    columns = []
    for column, states in zip(network.columns, sample, strict=True):
        texts = [*column.values, None]
        values = [texts[state] for state in states[rows].tolist()]
        distinct = np.inf if column.spans else column.size
        columns.append(Sampled(identifier(column.name), column.kind, values, distinct))
    spellings = quick.Spellings(network.names, ())
    for text in draw_queries("t", columns, seed=0):
        if (head := quick.head(text)) and (query := quick.query(text, head, spellings)):
            yield query.question


def _error(model: Model, truth: Model, question: Question) -> float:
    (groups, values, rows), (true_groups, *true) = (_answer(m, question) for m in (model, truth))
    expected, weights = both = np.zeros((2, len(groups)))
    both[:, groups.searchsorted(true_groups)] = true  # any group that occurs is possible
    if not np.isfinite(values + expected).all():
        return 0.0
    scale = weights if question.aggregates[0].function == "avg" else np.ones(len(groups))
    wrong = scale @ np.abs(values * (rows >= HALF_A_ROW) - expected)
    total = scale @ np.abs(expected)
    return min(1.0, float(wrong / total)) if total else float(wrong > 0)


def _answer(model: Model, question: Question) -> tuple[Values, Values, Values]:
    """The groups' numbers in order, their values, and the rows that those take in."""
    model.begin()
    with np.errstate(all="ignore"):
        _, (groups, *_), _, _, (result,) = estimate(
            model, question, question.sets[0], Demand.ESTIMATE
        )
    assert isinstance(result, Estimate)
    numbers = np.zeros(groups.count)
    for grouper, classes in zip(groups.groupers, groups.classes(), strict=True):
        numbers = numbers * len(grouper.labels) + classes
    return numbers, result.numbers.values, (result.taken or result.numbers).values
