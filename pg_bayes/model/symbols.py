"""Compress an array of symbols with the help of other arrays, which the reader already has.

Those arrays sort the symbols into groups. Each group lists its symbols once, commonest first, and
a symbol is stored as its rank in that list. Ranks of equally predictable groups are put together,
so that zlib's Huffman codes fit them; a group with one symbol costs nothing more.
"""

from collections.abc import Callable, Sequence
from math import log2

import numpy as np

from pg_bayes.engine.factors import Codes, combine, representatives
from pg_bayes.model.entropy import extrapolate, occurrences
from pg_bayes.model.packing import Reader, Writer, narrow, require

Clue = Callable[[slice], Codes]  # an array as long as the symbols, or a part of it

_MAX_CLUES = 4
_SHORTLIST = 6
_BITS_PER_GROUP = 6
_EVERY = slice(None)


def write_symbols(out: Writer, symbols: Codes, clues: Sequence[Clue], chosen: list[int]) -> None:
    """Write symbols with the clues that `choose_clues` chose."""
    out.number(len(chosen), *chosen)
    if not chosen:
        out.integers(symbols)
        return
    groups, group_count = _group([clues[clue](_EVERY) for clue in chosen])
    pairs, pair_count = _group([groups, symbols])
    examples = representatives(pairs, pair_count)
    counts, owners = np.bincount(pairs), groups[examples]
    lengths, totals = np.bincount(owners), np.bincount(owners, counts)
    order = np.lexsort((-counts, owners))
    ranks = np.empty(pair_count, np.intp)
    ranks[order] = np.arange(pair_count) - (lengths.cumsum() - lengths).repeat(lengths)
    entropies = np.bincount(owners, counts * np.log2(totals[owners] / counts), group_count) / totals
    grades = np.ceil(3 * np.sqrt(entropies[lengths > 1])).astype(np.uint8)
    out.integers(lengths - 1)
    out.integers(grades)
    out.integers(symbols[examples][order])
    out.integers(ranks[pairs[_stored_order(groups, lengths, grades)]])


def read_choice(source: Reader, clues: int) -> list[int]:
    """The numbers of the clues that some symbols were written with."""
    return [source.number(clues - 1) for _ in range(source.number(_MAX_CLUES))]


def read_symbols(source: Reader, count: int, most: int, clues: Sequence[Clue]) -> Codes:
    chosen = read_choice(source, len(clues))
    if not chosen:
        return source.integers(count, most)
    groups, group_count = _group([clues[clue](_EVERY) for clue in chosen])
    groups = narrow(groups, group_count)
    lengths = source.integers(group_count, count).astype(np.intp) + 1
    require(lengths.sum() <= count, "symbol list")
    grades = source.integers(int((lengths > 1).sum()), 255)
    listed = source.integers(int(lengths.sum()), most)
    order = _stored_order(groups, lengths, grades)
    positions: Codes = (lengths.cumsum() - lengths).take(groups)
    positions[order] += source.integers(len(order), count)
    require((positions < lengths.cumsum().take(groups)).all(), "rank")
    return listed.take(positions)


def choose_clues(symbols: Codes, clues: Sequence[Clue], tried: int) -> tuple[list[int], float]:
    """Greedily pick the clues that save most on about `tried` symbols, and estimate the bits."""
    part = slice(None, None, len(symbols) // tried | 1)
    trial = symbols[part].astype(np.int64)
    scale = len(symbols) / len(trial)
    alone, alphabet = _tally(trial, scale)
    size = int(trial.max()) + 1
    bits_per_pair = 2 + 0.7 * log2(alphabet)
    best = len(symbols) * alone
    candidates = {number: clue(part) for number, clue in enumerate(clues)}
    groups: Codes = np.zeros(len(trial), np.intp)
    chosen: list[int] = []

    def bits(number: int) -> float:
        clue = candidates[number]
        key = groups * (int(clue.max()) + 1) + clue
        given, group_count = _tally(key, scale)
        joint, pair_count = _tally(key * size + trial, scale)
        coded = len(symbols) * max(joint - given, 0)
        return coded + pair_count * bits_per_pair + group_count * _BITS_PER_GROUP

    while candidates and len(chosen) < _MAX_CLUES and best > 400:
        ranked = sorted((bits(number), number) for number in candidates)
        if ranked[0][0] > 0.97 * best - 100:
            break
        best, winner = ranked[0]
        chosen.append(winner)
        groups, _ = _group([groups, candidates[winner]])
        candidates = {number: candidates[number] for _, number in ranked[1 : 1 + _SHORTLIST]}
    return chosen, best


def _tally(keys: Codes, scale: float) -> tuple[float, float]:
    return extrapolate(occurrences(keys, int(keys.max()) + 1), scale)


def _group(arrays: Sequence[Codes]) -> tuple[Codes, int]:
    return combine(arrays, [int(array.max()) + 1 for array in arrays], len(arrays[0]))


def _stored_order(groups: Codes, lengths: Codes, grades: Codes) -> Codes:
    """The positions of the symbols whose groups leave a choice, by grade."""
    keys = np.zeros(len(lengths), np.uint8)
    keys[lengths > 1] = np.maximum(grades, 1)
    keys = keys.take(groups)
    return keys.argsort(kind="stable")[len(keys) - np.count_nonzero(keys) :]
