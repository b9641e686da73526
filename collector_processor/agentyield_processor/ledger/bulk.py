"""Records a large import: in order of its tasks, and on several cores."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain, repeat

from agentyield_processor.ledger import attribution
from agentyield_processor.ledger.database import Database
from agentyield_processor.ledger.drafts import Draft, drafting
from agentyield_processor.ledger.helpers import Helpers, Job, usable_cores
from agentyield_processor.ledger.ordering import Part, in_task_order
from agentyield_processor.ledger.revision import Revision
from agentyield_processor.records import Feedback

_AT_ONCE = 1024
_ITEMS_PER_HELPER = 40_000
"""With fewer, starting it takes longer than it saves."""
_MOST_HELPERS = 4
"""More would wait for the importer, which has about half as much to do for a part as its helper."""


def _helpers_for(items: int) -> int:
    count = min(usable_cores(), _MOST_HELPERS, items // _ITEMS_PER_HELPER)
    return count if count > 1 else 0


def record(
    database: Database,
    revision: Revision,
    items: list[Feedback],
    unwritten: list[bytes],
    progress: Callable[[int], object],
    with_helpers: bool,
) -> Counter[str]:
    counts: Counter[str] = Counter()
    changed: set[bytes] = set()
    count = _helpers_for(len(items)) if with_helpers else 0
    with closing(Helpers(count, database, revision.policy)) as helpers:
        parts = in_task_order(revision.sql, items, database.arrival_order, _AT_ONCE)
        for part, draft in _drafted(parts, helpers, revision.now) if count else zip(parts, repeat(None)):
            if draft and changed.isdisjoint(draft.traces):
                counts.update(draft.apply(revision, unwritten))
                changed.update(draft.traces)
            else:
                counts.update(attribution.record(revision, part.items, part.leads, unwritten))
                if draft:  # after the last draft, none is left to check
                    changed.update(revision.changed_traces())
                revision.flush()
            progress(len(part.items))
    return counts


def _drafted(parts: Iterator[Part], helpers: Helpers, now: int) -> Iterator[tuple[Part, Draft | None]]:
    waiting: deque[Part] = deque()

    def jobs() -> Iterator[Job[Draft]]:
        for part in parts:
            waiting.append(part)
            if part.meets_reversals:  # and so do all after it
                return
            yield drafting(part.items, part.leads, now)

    for draft in helpers.map(jobs()):
        yield waiting.popleft(), draft
    yield from zip(chain(waiting, parts), repeat(None))
