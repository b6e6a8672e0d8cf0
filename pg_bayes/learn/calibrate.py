"""Measure a network's error on drawn queries, and fit the bounds of `model.calibration` to it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.errors import Error
from pg_bayes.learn.count import count_cells
from pg_bayes.learn.reading.scan import Progress
from pg_bayes.learn.survey import Rows
from pg_bayes.model.calibration import KINDS, Calibration, Source
from pg_bayes.model.inference import Inference
from pg_bayes.model.network import Cells, Family, Network, View
from pg_bayes.query.aggregates import estimate
from pg_bayes.query.draw import Sampled, draw_queries
from pg_bayes.query.estimates import HALF_A_ROW, Estimate
from pg_bayes.query.language import quick
from pg_bayes.query.language.question import Question
from pg_bayes.query.session import is_refusal
from pg_bayes.query.states.model import Model
from pg_bayes.store.catalog import Table
from pg_bayes.store.database import Database, identifier

QUERIES = 300  # that the network does not know exactly
COVERAGE = 0.965  # above 95%, since users' queries differ from these
_MAX_DRAWS = 4000
_MIN_QUERIES = 12  # of a kind, to trust their bias
_VALUES_PER_QUERY = 48
_FOLDS = 5
_RIDGE = 0.6
_LEAST_FACTOR = 1.96
_USUAL_WEIGHT = -8.0  # where the search for a bias starts


class _Trial(NamedTuple):
    """One query's uncertain values."""

    kind: str
    features: list[str]
    misses: Values  # each error over the root of its noise
    exposures: Values
    groups: int  # how many values these stand for


class _Recorder(Calibration):
    """Keeps what the last bound was asked for."""

    last: tuple[str, Sequence[Source], Values, Values] | None = None

    def widths(self, kind: str, sources: Sequence[Source], noise: Values, rows: Values) -> Values:
        self.last = kind, sources, noise, self.exposure(rows)
        return noise


def calibrate(
    db: Database, table: Table, network: Network, sample: Rows, progress: Progress
) -> dict[str, Any]:
    """The network's notes: its mean error on drawn queries, and what its bounds need."""
    if network.exact:
        return {"error": 0.0}
    if len(sample[0]) < network.rows:
        # The same structure, counted on the sample, can be held against exact answers.
        cells = count_cells(list(network.columns), network.families, [sample], 2**31)
        assert cells
        network = replace(network, rows=len(sample[0]), cells=cells)
    model, truth = (
        Model(db, table, Inference(n), set()) for n in (network, _whole(network, sample))
    )
    model.calibration = recorder = _Recorder(model.inference)
    errors: list[float] = []
    trials: list[_Trial] = []
    for question in islice(_questions(network, sample), _MAX_DRAWS):
        progress("measuring its error", max(len(trials) / QUERIES, len(errors) / _MAX_DRAWS))
        numbers = frozenset(model.domains[name].number for name in question.columns())
        if model.inference.knows_each_row(numbers):
            errors.append(0.0)
            continue
        try:
            error, trial = _try(model, recorder, truth, question)
        except Error as failure:
            if not is_refusal(failure):
                raise
            continue
        errors.append(error)
        trials += [trial] if trial else []
        if len(trials) == QUERIES:
            break
    return {"error": round(float(np.mean(errors or [0])), 5), **_fit(trials)}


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


def _try(
    model: Model, recorder: _Recorder, truth: Model, question: Question
) -> tuple[float, _Trial | None]:
    """A query's error, and how it compares with the noise."""
    kind, recorder.last = question.aggregates[0].function, None
    groups, values, rows = _answer(model, question, bounded=True)
    true_groups, true_values, true_rows = _answer(truth, question, bounded=False)
    # Any group that occurs is possible in the model.
    expected, weights = np.zeros(len(groups)), np.zeros(len(groups))
    places = groups.searchsorted(true_groups)
    expected[places], weights[places] = true_values, true_rows
    if not np.isfinite(values + expected).all():
        return 0.0, None
    shown = rows >= HALF_A_ROW
    scale = weights if kind == "avg" else np.ones(len(groups))
    wrong, total = scale @ np.abs(values * shown - expected), scale @ np.abs(expected)
    error = min(1.0, float(wrong / total)) if total else float(wrong > 0)
    if not recorder.last or recorder.last[0] != kind:
        return error, None
    _, sources, noise, exposed = recorder.last
    chosen = np.flatnonzero(shown & (noise > 0) & (scale > 0))
    if not (count := len(chosen)):
        return error, None
    chosen = chosen[:: -(-count // _VALUES_PER_QUERY)]
    misses = np.abs(values - expected)[chosen] / np.sqrt(noise[chosen])
    misses *= rows[chosen] if kind == "avg" else 1
    return error, _Trial(kind, recorder.features(kind, sources[0]), misses, exposed[chosen], count)


def _answer(model: Model, question: Question, bounded: bool) -> tuple[Values, Values, Values]:
    """The groups' numbers in order, their values, and the rows that those take in."""
    model.begin()
    with np.errstate(all="ignore"):
        _, groups, (result,) = estimate(model, question, question.sets[0], bounded)
    assert isinstance(result, Estimate)
    numbers = np.zeros(groups.count)
    for grouper, classes in zip(groups.groupers, groups.classes(), strict=True):
        numbers = numbers * len(grouper.labels) + classes
    return numbers, result.numbers.values, (result.taken or result.numbers).values


def _fit(trials: list[_Trial]) -> dict[str, Any]:
    if len(trials) < _MIN_QUERIES:
        return {}
    names = sorted({name for trial in trials for name in trial.features})
    present = np.array([[name in trial.features for name in names] for trial in trials], np.float64)
    query = np.arange(len(trials)).repeat([len(trial.misses) for trial in trials])
    misses, rows = (np.concatenate(part) for part in zip(*(t[2:4] for t in trials), strict=True))
    per_query = 1 / np.bincount(query).take(query)
    # Each query is judged by weights that were fitted without it, as a user's query will be.
    folds = np.arange(len(trials)) % _FOLDS
    fits = np.array(
        [
            _most_likely(present, query, misses, rows, np.sqrt(per_query) * (folds != f)[query])
            for f in range(_FOLDS)
        ]
    )
    ratios = misses / np.sqrt(1 + np.exp((present * fits[folds]).sum(axis=1)).take(query) * rows)
    weights = fits.mean(axis=0).round(2)
    # A value's bound must hold whether queries or their groups are counted.
    per_value = per_query * np.array([trial.groups for trial in trials]).take(query)
    # The kinds share a factor, as a kind's own would rest on its two or three worst queries.
    quantiles = [
        np.quantile(ratios, COVERAGE, weights=counted, method="inverted_cdf")
        for counted in (per_query, per_value)
    ]
    factor = round(float(max(_LEAST_FACTOR, *quantiles)), 2)
    kinds = [trial.kind for trial in trials]
    factors = {kind: factor for kind in KINDS if kinds.count(kind) >= _MIN_QUERIES}
    return {"weights": dict(zip(names, weights.tolist(), strict=True)), "factors": factors}


def _most_likely(
    present: Values, query: Codes, misses: Values, rows: Values, counted: Values
) -> Values:
    """The features' weights, if misses follow a Laplace distribution of the modelled variance."""
    prior = np.zeros(present.shape[1])
    prior[0] = _USUAL_WEIGHT
    weights, ridge = prior.copy(), np.full(len(prior), _RIDGE)
    ridge[0] /= 20
    for _ in range(30):  # Fisher scoring, in short steps
        bias = np.exp(np.minimum(present @ weights, 5)).take(query) * rows
        slope = bias / (1 + bias) / 2  # of the scale's logarithm
        surprise = np.minimum(np.sqrt(2) * misses / np.sqrt(1 + bias), 30) - 1
        gradient = present.T @ np.bincount(query, counted * slope * surprise) - ridge * (
            weights - prior
        )
        information = (present.T * np.bincount(query, counted * slope**2)) @ present + np.diag(
            ridge
        )
        weights += np.clip(np.linalg.solve(information, gradient) / 2, -0.5, 0.5)
    return weights
