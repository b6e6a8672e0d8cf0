"""From the groups of a model's own rows to those of its table as it is now."""

from collections.abc import Sequence

import numpy as np

from pg_bayes.query.access import Access
from pg_bayes.query.aggregates import Grouping
from pg_bayes.query.changes.gone import boxes, gone_by_group
from pg_bayes.query.changes.joined import NewJoinedRows
from pg_bayes.query.changes.merge import Losses, Merger
from pg_bayes.query.changes.new_rows import Cell, read_cells
from pg_bayes.query.changes.outdated import outdated
from pg_bayes.query.changes.tracker import is_overrun
from pg_bayes.query.estimates import Demand
from pg_bayes.query.joins.joined import JoinedModel
from pg_bayes.query.joins.sampled import STRIDE
from pg_bayes.query.language.question import Question
from pg_bayes.store.changes import Changes


def update(
    access: Access, question: Question, groupings: Sequence[Grouping], demand: Demand
) -> list[Grouping]:
    """Under the contract the new rows are read. A bare estimate only widens its bounds for them."""
    model = access.model
    root = model.root.member if isinstance(model, JoinedModel) else 0
    for afresh in (False, True):  # rows may have gone since the tables were last looked at
        every = [table.changes(afresh) for table in access.tables]
        changes = every[root]
        reading = demand is Demand.CONTRACT and all(own.readable for own in every)
        reading &= not is_overrun(changes)
        joined = (
            _joined(model, question, every, reading) if isinstance(model, JoinedModel) else None
        )
        cells: Sequence[Cell] | None = ()
        if reading and any(own.added for own in every):
            cells = read_cells(model, question, changes, joined)
        if cells is not None:
            break
    else:
        raise outdated(model, "its new rows change faster than they can be read")
    unread = 0 if reading else changes.added
    if unread and question.keys and demand is Demand.CONTRACT:
        raise outdated(model, "new rows that were not read may make new groups")
    table, merged = access.tables[root], []
    found = boxes(table.model, changes) if changes.removed else []
    for grouping in groupings:
        gone = np.zeros(grouping.groups.count), 0
        gone = gone_by_group(grouping.groups, found, root * STRIDE) if found else gone
        losses = Losses(
            *gone, not (changes.barred or changes.restored or changes.doubt), table.has_secrets()
        )
        merged.append(Merger(question, grouping, cells, unread, losses).merged())
    return merged


def _joined(
    model: JoinedModel, question: Question, every: Sequence[Changes], reading: bool
) -> NewJoinedRows | None:
    """A row that was not read is at most one of the join's, if it is the root's and matches one."""
    for member, changes in enumerate(every):
        if (changes.removed or (changes.added and not reading)) and (
            member != model.root.member or not all(p.to_one for p in model.routes().values())
        ):
            raise outdated(model.members[member], "a changed row may join many")
    return NewJoinedRows(model, question, every) if reading else None
