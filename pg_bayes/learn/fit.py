"""Find the best network that fits a budget, by planning, encoding and measuring."""

from collections.abc import Callable, Set
from dataclasses import replace

from pg_bayes.learn.chow_liu import chow_liu_families
from pg_bayes.learn.count import count_table
from pg_bayes.learn.cuts import choose_cuts, losses
from pg_bayes.learn.dictionary import MAX_STATES, Dictionaries
from pg_bayes.learn.evidence import Parts, add_evidence, size_of
from pg_bayes.learn.groups import independent_groups
from pg_bayes.learn.hub import Hubs
from pg_bayes.learn.joints import Joints, Levels, Planned
from pg_bayes.learn.reading.scan import Progress
from pg_bayes.learn.refine import Refiner, Stage, first_share
from pg_bayes.learn.states import States
from pg_bayes.learn.survey import Rows, Survey
from pg_bayes.learn.trials import Trials
from pg_bayes.model.column import Column
from pg_bayes.model.format import dump, dump_column
from pg_bayes.model.network import Cells, Family, Network, View
from pg_bayes.model.trie import MAX_CELLS, MAX_CODES
from pg_bayes.store.database import Database

EXACT_CELLS = 2**20
FAMILY_CELLS = 2**19  # up to the default size; an answer's time follows the cells that it touches
_TREE_SHARE = 0.5  # of what the columns' values leave; the rest is for cliques and the sample
_KEYED_TREE_SHARE = 0.9  # where the hub holds the keys, so that joins find the very rows
_LEAST_HUB_SHARE, _MOST_HUB_SHARE = 0.65, 0.95
_PARENT_ROOM = 6  # the bytes that refinements need with parents, for each that they need without
_HUB_ATTEMPTS = 5
_WELL_USED = 0.85  # of the refinements' bytes
_MOST_REPLANNED = 48  # refinements, since more take long to plan
_CHOW_LIU_BINS = (256, 64, 16, 4)
_DICTIONARY_SHARES = (1 / 4, 1 / 32)  # the second is a last resort
_HEADER_BYTES_PER_COLUMN = 24
_SEARCHING = "choosing the structure"


def family_cells(budget: int) -> int:
    """The most cells to plan for one family."""
    return min(max(FAMILY_CELLS, budget // 8), MAX_CELLS // 2)


class Fitter:
    """Each method gives a network within the budget, or None. `sample` is in its states."""

    def __init__(
        self, db: Database, survey: Survey, budget: int, progress: Progress, keys: Set[int]
    ) -> None:
        self._keys, self._small = keys, survey.rows <= FAMILY_CELLS
        self.sample: Rows = []
        self.parts: Parts = {}  # of the last network that it gave
        self._survey, self._budget, self._progress = survey, budget, progress
        for number, census in enumerate(survey.censuses):
            # Joins match texts themselves, and other servers cannot take a fingerprint.
            census.fingerprints = number not in keys and not survey.remote
        self._dictionaries = Dictionaries(db, survey.censuses)
        self._states: list[States] = []
        self._columns: list[Column] = []
        self._trials = Trials([], [], 0)

    def exact(self) -> Network | None:
        """The table itself, as one family."""
        states = self._dictionaries.whole(self._budget)
        if states is None:
            return None
        self._use(self._with_cuts(states) if self._keys else states)  # a bridge needs views
        views = [View(number, column.finest) for number, column in enumerate(self._columns)]
        views.sort(key=lambda view: self._columns[view.column].size)
        limit = min(EXACT_CELLS, MAX_CODES // len(views))
        if self._survey.rows > limit and self._joints().of(dict(views)).cells > 2 * limit:
            return None
        return self._within_budget([Family(None, (), tuple(views))], limit)

    def with_evidence(self, network: Network) -> Network:
        """The last network that it gave, with cliques and a sample in the bytes that are left."""
        survey, cells = self._survey, family_cells(self._budget)
        table = (
            [self.sample]
            if survey.complete
            else None
            if survey.remote
            else survey.read_again(self._states)
        )
        network, self.parts = add_evidence(
            network, self.parts, self.sample, table, self._budget, cells, self._progress
        )
        return network

    def reserve(self, share: float) -> None:
        """Leave a share of the budget unused from now on."""
        self._budget = int(self._budget * (1 - share))

    def junction_tree(self) -> Network | None:
        for share in _DICTIONARY_SHARES:
            whole_keys = self._use_views(share)
            # With its keys in the hub, a join finds the very rows that match. That takes up to a
            # cell for each row, so in a large table it would leave no room for anything else.
            held = whole_keys if self._small else []
            held.sort(key=lambda number: -self._states[number].column.size)
            for count in range(len(held), -1, -1):
                if network := self._tree_from({n: self._columns[n].finest for n in held[:count]}):
                    return network
        return None

    def chow_liu(self) -> Network | None:
        for share in _DICTIONARY_SHARES:
            self._use_views(share)
            for bins in _CHOW_LIU_BINS:
                families = chow_liu_families(self._columns, self.sample, bins + 1)
                if network := self._within_budget(families):
                    return network
        return None

    def _tree_from(self, start: Levels) -> Network | None:
        """A junction tree whose hub holds at least some views."""
        joints = self._joints()
        if self._keys and not self._small:
            # A join pays for the cells of every table, so none go to mere coincidences.
            joints.groups = independent_groups(self._columns, self.sample)
        stakes = [losses(states, n in self._keys) for n, states in enumerate(self._states)]
        cap = family_cells(self._budget)
        hubs = Hubs(joints, stakes, cap, MAX_CODES // 2, start)
        refiner = Refiner(joints, stakes, cap)
        fixed = sum(len(dump_column(c)) + _HEADER_BYTES_PER_COLUMN for c in self._columns)
        least = sum(stage.least for stage in refiner.stages(start))
        spare = (self._budget - fixed) * (_KEYED_TREE_SHARE if start else _TREE_SHARE)
        if start and self._trials.size(hubs.plan(start)) > spare - least:
            return None
        # A join sees only as much of a column as lies beside the keys, so those come first.
        reserved = 0 if start else _PARENT_ROOM * least / max(spare, 1)
        share = min(max(1 - reserved, _LEAST_HUB_SHARE), _MOST_HUB_SHARE)
        # The first plan nearly always fits. The last is the smallest that there is.
        for caution in (1, 0.9, 0.5, 0):
            room = spare * caution
            hub = self._fit_hub(hubs, min(room * share, room - least))
            plan = self._fit_refinements(refiner, hub, room)
            if network := self._within_budget([planned.family for planned in plan]):
                return network
        return None

    def _use_views(self, share: float) -> list[int]:
        """Choose every column's states and views, and give the keys that stay whole."""
        budget = self._budget * share
        room, limit = (2 * budget, FAMILY_CELLS) if self._small else (budget / 2, MAX_STATES)
        whole_keys = self._dictionaries.whole_keys(self._keys, room, limit)
        self._use(self._with_cuts(self._dictionaries.within(budget, whole_keys)))
        return list(whole_keys)

    def _with_cuts(self, states: list[States]) -> list[States]:
        for number, found in enumerate(states):
            self._progress("choosing states", number / len(states))
            self._survey.estimate_distinct(number, found)
            found.column = replace(found.column, cuts=choose_cuts(found))
        return states

    def _use(self, states: list[States]) -> None:
        self._states, self._columns = states, [found.column for found in states]
        self.sample = self._survey.sample(states)
        self._trials = Trials(self._columns, self.sample, self._survey.rows)

    def _joints(self) -> Joints:
        return Joints(self._columns, self.sample, self._survey.rows)

    def _fit_hub(self, hubs: Hubs, room: float) -> list[Planned]:
        """Home in on the budget, as an estimate's error changes little between similar hubs."""
        best, used, allowance = hubs.within(0), 0.0, room
        for attempt in range(_HUB_ATTEMPTS):
            self._progress(_SEARCHING, attempt / _HUB_ATTEMPTS / 2)
            hub = hubs.within(allowance)
            if hubs.size(hub) <= hubs.size(best):
                hub = hubs.topped_up(best, (room - used) * 0.7)
                if hub == best:
                    break
            size = self._trials.size(hubs.plan(hub))
            if size <= room:
                best, used = hub, size
            allowance = hubs.size(hub) * room / size if size <= room or not used else 0
        return hubs.plan(best)

    def _fit_refinements(self, refiner: Refiner, hub: list[Planned], room: float) -> list[Planned]:
        """What one stage leaves of its share goes to the later ones, or if they leave it, back."""
        room -= self._trials.size(hub)
        stages = refiner.stages(hub[-1].levels)

        def fit(
            done: float, share_of: Callable[[int, float], float]
        ) -> tuple[list[Planned], list[float]]:
            plan, sizes = list(hub), list[float]()
            for number, stage in enumerate(stages):
                self._progress(_SEARCHING, done + 0.25 * number / len(stages))
                plan.append(
                    self._fit_stage(refiner, plan, stage, share_of(number, room - sum(sizes)))
                )
                sizes.append(self._trials.size(plan, len(plan) - 1))
            return plan, sizes

        plan, sizes = fit(0.5, lambda number, left: first_share(stages[number:], left))
        if sum(sizes) < _WELL_USED * room and len(stages) <= _MOST_REPLANNED:
            larger, grown = fit(0.75, lambda number, left: left - 1.1 * sum(sizes[number + 1 :]))
            return larger if sum(grown) <= room else plan
        return plan

    def _fit_stage(
        self, refiner: Refiner, earlier: list[Planned], stage: Stage, share: float
    ) -> Planned:
        allowance = share
        for attempt in range(3):
            planned = refiner.plan(earlier, stage, allowance)
            size = self._trials.size([*earlier, planned], len(earlier))
            if size <= share and (attempt or size > 0.8 * share):
                break
            allowance = 0.95 * planned.size * share / size
        return planned

    def _within_budget(self, families: list[Family], limit: int = MAX_CELLS) -> Network | None:
        cells: list[Cells] | None
        self._progress("counting", 0.0)
        if self._survey.complete:
            cells = list(map(self._trials.cells, families))
        else:
            cells = count_table(self._survey, self._states, families, limit)
        if cells is None or any(len(found.counts) > limit for found in cells):
            return None
        names = [column.name for column in self._columns]
        network = Network(self._survey.rows, self._columns, names, families, cells)
        self.parts = dump(network)
        return network if size_of(self.parts) <= self._budget else None
