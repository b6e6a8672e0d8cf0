"""Have other servers count their own rows, by GROUP BY queries that postgres_fdw sends whole."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod

import numpy as np

from pg_bayes.engine.factors import Codes, Values
from pg_bayes.learn import shipped
from pg_bayes.learn.histogram import Histogram, clock_unit
from pg_bayes.learn.reading.cursor import Output, stream
from pg_bayes.learn.reading.keys import Batch, Keys, transfer_for
from pg_bayes.learn.reading.scan import Chunk, Scan
from pg_bayes.learn.reading.segments import Segment
from pg_bayes.learn.states import Census, OrderedCensus, States, TextCensus
from pg_bayes.model.column import NUMBERS, TIMES, Kind
from pg_bayes.model.packing import narrow
from pg_bayes.store.catalog import Attribute

_INTERVALS = 2**12  # eight times the spans that a number gets
_FINEST_TIMES = 2**14
_CANDIDATES = 2**13  # twice the frequent texts that a column keeps
_INTEGER = transfer_for(Attribute("", "bigint", "pg_catalog.int8", 20, None, True, Kind.INTEGER), 0)
_NUMERIC = transfer_for(
    Attribute("", "numeric", "pg_catalog.numeric", 1700, None, True, Kind.NUMERIC), 0
)

# The planner may judge it as cheap to fetch the rows and to group them here. These leave it no way
# to, as an xid cannot be sorted.
_NO_HASHING = "SELECT set_config('enable_hashagg', 'off', true)"
_GROUP_BY = "GROUP BY NULL::xid,"
# Another wrapper's server may compare values in its own way.
_IS_POSTGRES_FDW = """
SELECT FROM pg_foreign_table
JOIN pg_foreign_server AS server ON server.oid = ftserver
JOIN pg_foreign_data_wrapper AS wrapper ON wrapper.oid = srvfdw
JOIN pg_proc ON pg_proc.oid = fdwhandler
WHERE ftrelid = $1::oid AND prosrc = 'postgres_fdw_handler'
"""


class Shards:
    """The segments of a scan whose servers can count for themselves."""

    def __init__(self, scan: Scan) -> None:
        self._db, self._transfers = scan.db, scan.transfers
        remote = [segment for segment in scan.segments if segment.remote and segment.rows]
        if remote:
            self._db.rows(_NO_HASHING)
        self.segments = list(filter(self._can_count, remote))
        self.rows = sum(segment.rows for segment in self.segments)

    def sample(self, rate: float) -> Iterator[Chunk]:
        """A share of the rows. Each distinct one travels once."""
        outputs = [Output(shipped.value(transfer), transfer) for transfer in self._transfers]
        keys = [key for transfer in self._transfers for key in shipped.identity(transfer)]
        for chunk, counts in self._counts(outputs, keys, shipped.sampled(rate) * (rate < 1)):
            yield [Batch(batch.keys, batch.codes.repeat(counts)) for batch in chunk]

    def take_census(self, census: Census, sample: list[Batch], most: int) -> None:
        """Begin a census: by value, unless the sample shows that there are over `most` values."""
        transfer = census.transfer
        if not sample:
            self._count_values(census, "")
            return
        keys, numbers = np.unique(np.concatenate([b.keys for b in sample]), return_inverse=True)
        seen = np.bincount(numbers, np.concatenate([b.counts()[:-1] for b in sample]), len(keys))
        # Chao's estimate, which errs low.
        once, twice = int((seen == 1).sum()), int((seen == 2).sum())
        crowded = len(keys) + once * (once - 1) / (2 * twice + 2) > most
        if crowded and isinstance(census, OrderedCensus) and transfer.kind is not Kind.DATE:
            self._count_intervals(census, Histogram.of(transfer, keys, seen))
        elif crowded and isinstance(census, TextCensus):
            order = np.argsort(-seen, kind="stable")
            frequent = order[: min(_CANDIDATES, len(keys) - once)]
            wanted = shipped.among(transfer, keys[frequent].tolist())
            self._count_values(census, f"({wanted} OR {transfer.column} IS NULL)")
            census.add_rare(self.rows - census.rows, keys[order[-1]])
        else:
            self._count_values(census, "")

    def cells(
        self, states: list[States], levels: Mapping[int, int]
    ) -> Iterator[tuple[dict[int, Codes], Values]]:
        """Counts by a level of some columns, in pieces. A bin is given as one of its states."""
        words: list[dict[int, int]] = []  # the bins of the columns that each number holds
        terms: list[list[str]] = []
        firsts, by_value = {}, []
        for number, level in levels.items():
            column = states[number].column
            bins = column.coarsen(column.finest, level)
            firsts[number] = narrow(np.unique(bins, return_index=True)[1], column.size)
            if not (found := shipped.bin_number(self._transfers[number], states[number], bins)):
                by_value.append(number)
                continue
            if not words or prod(words[-1].values()) * column.bins(level) >= 2**63:
                words.append({})
                terms.append([])
            terms[-1].append(f"({found}) * {prod(words[-1].values())}::int8")
            words[-1][number] = column.bins(level)
        outputs = [Output(" + ".join(word), _INTEGER) for word in terms]
        keys = [output.sql for output in outputs]
        for transfer in (self._transfers[number] for number in by_value):
            outputs.append(Output(shipped.value(transfer), transfer))
            keys += shipped.identity(transfer)
        for chunk, counts in self._counts(outputs, keys):
            rows = {
                n: states[n].encode(b) for n, b in zip(by_value, chunk[len(words) :], strict=True)
            }
            for word, packed in zip(words, map(_keys, chunk), strict=False):
                for number, size in word.items():
                    rows[number], packed = firsts[number].take(packed % size), packed // size
            yield rows, counts.astype(np.float64)

    def _can_count(self, segment: Segment) -> bool:
        """Arrays compare only with their own type, so a column declared as another is found."""
        keys = ", ".join(
            f"ARRAY[{t.column}] = '{{}}'::{t.attribute.base_type}[], {shipped.value(t)}"
            if t.kind is not Kind.ENUM
            else t.column
            for t in self._transfers
        )
        probe = f"SELECT count(*) FROM {segment.source} AND ctid = '(0,1)' {_GROUP_BY} {keys}"
        return bool(
            self._db.rows(_IS_POSTGRES_FDW, str(segment.oid))
            and self._db.rows("SELECT bayes.runs_remotely($1)", probe)[0][0]
        )

    def _count_values(self, census: Census, condition: str) -> None:
        transfer = census.transfer
        outputs = [Output(shipped.value(transfer), transfer)]
        for (batch,), counts in self._counts(outputs, shipped.identity(transfer), condition):
            census.add(batch, counts)

    def _count_intervals(self, census: OrderedCensus, sample: Histogram) -> None:
        """Each bound is counted on its own, and so is all that lies between two."""
        transfer, column, kind = census.transfer, census.transfer.column, census.transfer.kind
        outputs = [Output(f"{end}({column})", transfer) for end in ("min", "max")]
        if kind in NUMBERS:
            # A float's square may overflow, and a real's cast would keep only six digits.
            number = column + "::float8" * (kind is Kind.REAL) + "::numeric"
            outputs += [Output(f"{moment}({number})", _NUMERIC) for moment in ("avg", "var_pop")]
            limit = shipped.NUMERIC_BOUNDS if kind is Kind.NUMERIC else _INTERVALS
            chosen, keys = sample.reduce(transfer, limit).lows, []
        else:
            chosen = sample.lows[sample.counts > max(2, sample.counts.sum() / _FINEST_TIMES)]
            # A sample tells how many units there are only if it has several rows in each.
            unit = clock_unit(sample.lows, min(_FINEST_TIMES, int(sample.counts.sum()) // 4))
            keys = [f"date_bin('{unit} microseconds', {column}, '2000-01-01')"]
        bounds = transfer.spell(self._db, chosen[np.isfinite(transfer.numbers(chosen))])
        if kind is not Kind.INTEGER:
            bounds = ["-Infinity", *bounds, "Infinity", *["NaN"] * (kind not in TIMES)]
        bound = shipped.among(transfer, bounds)
        keys += [shipped.bucket(transfer, bounds), bound]
        keys += [f"CASE WHEN {bound} THEN {key} END" for key in shipped.identity(transfer)[1:]]
        for chunk, counts in self._counts(outputs, keys):
            present = chunk[0].codes < len(chunk[0].keys)
            lows, highs, *moments = (_keys(batch.select(present)) for batch in chunk)
            found = Histogram.of(transfer, lows, counts[present])._replace(highs=highs)
            if moments:
                wide = lows != highs
                found.means[wide], found.variances[wide] = (
                    _NUMERIC.numbers(moment[wide]) for moment in moments
                )
            census.add_intervals(found, int(counts[~present].sum()))

    def _counts(
        self, outputs: Sequence[Output], keys: Sequence[str], condition: str = ""
    ) -> Iterator[tuple[Chunk, Codes]]:
        """Some outputs of each shard's groups, and their rows."""
        rest = f" AND {condition}" * bool(condition) + f" {_GROUP_BY} {', '.join(keys)}"
        for segment in self.segments:
            counted = [*outputs, Output("count(*)", _INTEGER)]
            for *chunk, counts in stream(self._db, counted, segment.source + rest):
                yield chunk, _keys(counts)


def _keys(batch: Batch) -> Keys:
    """The key of each row, where none is NULL."""
    return batch.keys.take(batch.codes)
