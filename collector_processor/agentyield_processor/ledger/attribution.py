"""Gives each outcome and late verdict to its task, whichever of the two arrives first."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from agentyield_processor.ledger.database import Row, Transaction, chunked
from agentyield_processor.ledger.revision import Revision, Tasks
from agentyield_processor.ledger.tallies import Change
from agentyield_processor.records import Credit, Feedback, Task
from agentyield_processor.scoring.trace import pack

STATUSES = ATTRIBUTED, TOO_LATE, TOO_EARLY, UNMATCHED, AMBIGUOUS = (
    "attributed",
    "too_late",
    "too_early",
    "unmatched",
    "ambiguous",
)
_COLUMNS = "body, status, feedback.trace, feedback.task"
_BY_ID, _BY_TARGET = (f"SELECT {_COLUMNS} FROM feedback WHERE {column} IN ({{}})" for column in ("id", "target"))
_REVERSALS = "FROM feedback WHERE target >= 'o:' AND target < 'o;'"
_NEVER = 2**63 - 1
_unpack = msgspec.msgpack.Decoder(Feedback).decode
_unpack_row = msgspec.msgpack.Decoder(tuple[str, str | None, int, bytes, str, bytes | None, str | None]).decode

Place = tuple[str, bytes | None, str | None]
"""A status, and the trace and task that have the credit."""
_NOWHERE: Place = (UNMATCHED, None, None)
_Key = TypeVar("_Key", str, int)


class Leads(NamedTuple):
    """What is known already of where some feedback belongs. It saves looking, and changes no result."""

    rowids: Collection[int] = ()
    """SQLite's, of the traces that it is likely to concern."""
    by_ref: Sequence[tuple[bytes, str] | None] = ()
    """For each item, the trace and task that `latest_tasks` gave, if that was exactly one."""


NO_LEADS = Leads()


def _stored(rows: Iterable[Row]) -> tuple[dict[str, Feedback], dict[str, Place]]:
    """Both by id."""
    items, places = {}, {}
    for row in rows:
        item = _unpack(row[0])
        items[item.id], places[item.id] = item, row[1:]
    return items, places


def _target(item: Feedback, place: Place) -> str | None:
    """The key by which a change elsewhere finds it. A task knows its own credits, so most need none."""
    if item.reverses:
        return f"o:{item.reverses}"
    return f"r:{item.ref}" if not item.trace_id else None if place[1] else f"t:{item.trace_id}"


def _outranks(stored: Feedback, received: Feedback) -> bool:
    return stored.updated_at is not None and received.updated_at is not None and stored.updated_at > received.updated_at


def latest_versions(items: Iterable[Feedback]) -> list[Feedback]:
    latest: dict[str, Feedback] = {}
    for item in items:
        if (earlier := latest.setdefault(item.id, item)) is not item and not _outranks(earlier, item):
            latest[item.id] = item
    return list(latest.values())


def record(revision: Revision, items: list[Feedback], leads: Leads, unwritten: list[bytes]) -> Counter[str]:
    """Store feedback whose ids are distinct. Count how much of it changed nothing, and all but reversals by status."""
    stored, places = _stored(revision.sql.among(_BY_ID, [item.id for item in items]))
    currency = revision.policy.config.currency
    changed = []
    for item in items:
        if item.value is not None and not item.currency:
            item = replace(item, currency=currency)
        if item.id in stored:
            known = stored[item.id]
            if known == (item if item.time else replace(item, time=known.time)) or _outranks(known, item):
                continue
        changed.append(item if item.time else replace(item, time=revision.now))  # a verdict is as of when it came
    if 4 * len(changed) > len(items):
        revision.load_rows(leads.rowids)
    led = {item.id: lead for item, lead in zip(items, leads.by_ref, strict=False) if lead}
    _place(revision, changed, places, led=led, unwritten=unwritten)
    for each in {item.currency for item in changed} - {"", revision.policy.ledger_currency}:
        revision.sql.set_meta(f"rate\t{each}", str(revision.policy.stored_value("1e12", each)))
    counts = Counter([places[item.id][0] for item in items if not item.reverses])
    counts["unchanged"] = len(items) - len(changed)
    return counts


def count_reversals(sql: Transaction, items: list[Feedback]) -> Counter[str]:
    """By status, once all the items are recorded: until then another of them may move one."""
    ids = [item.id for item in items if item.reverses]
    return Counter(status for (status,) in sql.among("SELECT status FROM feedback WHERE id IN ({})", ids))


class Follower:
    """Places again the feedback that changes to tasks may concern."""

    def __init__(self, revision: Revision) -> None:
        self._revision = revision
        self._has_feedback = bool(revision.sql.run("SELECT 1 FROM feedback LIMIT 1"))
        self._moved: dict[str, list[int]] = defaultdict(list)
        """By reference, the starts of the tasks that gained or lost it."""

    def follow(self, changes: list[Change]) -> None:
        """Feedback that these tasks had, and that which names their traces."""
        revision, sql = self._revision, self._revision.sql
        traces, gone, added = set(), [], []
        for trace, old, new in changes:
            if old is not None:
                if new is not None and (old.start, old.scenario, old.refs) == (new.start, new.scenario, new.refs):
                    continue
                gone += [(ref, old.start, trace, old.id) for ref in old.refs]
            if new is not None and new.refs:
                added += [(ref, new.start, trace, new.id) for ref in new.refs]
            traces.add(trace)
        sql.run_many(DELETE_REF, gone)
        sql.run_many("INSERT INTO refs VALUES (?, ?, ?, ?)", sorted(added))
        if not (traces and self._has_feedback):
            return
        for ref, start, _, _ in gone + added:
            self._moved[ref].append(start)
        rows = sql.among(_BY_TARGET, [f"t:{trace.hex()}" for trace in traces])
        rows += sql.among(
            _BY_ID, [key for trace in traces for task in revision.stored_tasks(trace).values() for key in task.credits]
        )
        self._place(rows)

    def follow_refs(self) -> None:
        """Last, since one reference may have many tasks. Only what falls between them and its next can change hands."""
        rows = self._revision.sql.with_values(
            f"""WITH moved (ref, key, first_start, last_start) AS (VALUES {{}})
            SELECT {_COLUMNS} FROM moved CROSS JOIN feedback WHERE target = key AND latest >= first_start AND latest <=
            COALESCE((SELECT MIN(start) FROM refs WHERE refs.ref = moved.ref AND start > last_start), {_NEVER})""",
            [(ref, f"r:{ref}", min(starts), max(starts)) for ref, starts in self._moved.items()],
        )
        self._place(rows)

    def _place(self, rows: list[Row]) -> None:
        if rows:
            items, places = _stored(rows)
            _place(self._revision, items.values(), places)


DELETE_REF = "DELETE FROM refs WHERE ref = ? AND start = ? AND trace = ? AND task = ?"


def around_reversals(sql: Transaction) -> set[str]:
    """The ids of the stored reversals, and of what they reverse."""
    return {key for own, target in sql.run(f"SELECT id, target {_REVERSALS}") for key in (own, target[2:])}


def place_again(revision: Revision, after: str, count: int) -> str | None:
    """Apply today's windows and rates to the next feedback in order of id. Return the last id, if there was any."""
    rows = revision.sql.run(f"SELECT {_COLUMNS} FROM feedback WHERE id > ? ORDER BY id LIMIT ?", after, count)
    items, places = _stored(rows)
    _place(revision, items.values(), places, may_unmatch=False)  # a task that cannot be found now was only forgotten
    return next(reversed(items), None)


def _place(
    revision: Revision,
    items: Collection[Feedback],
    places: dict[str, Place],
    *,
    led: dict[str, tuple[bytes, str]] | None = None,
    unwritten: list[bytes] | None = None,
    may_unmatch: bool = True,
) -> None:
    """`places` says where the stored ones were, and is brought up to date. Their reversals follow them.

    New feedback comes with `unwritten`, where its rows may be left for the caller to `write`.
    """
    sql, is_new = revision.sql, unwritten is not None
    rows = [] if unwritten is None else unwritten
    direct = [item for item in items if not item.reverses]
    found = _find(revision, direct, led or {})
    if not may_unmatch:
        found = [places[item.id] if place is _NOWHERE else place for item, place in zip(direct, found, strict=True)]
    _move(revision, direct, found, places, is_new, rows)

    reversals = {item.id: item for item in items if item.reverses}
    has_reversals = sql.run(f"SELECT 1 {_REVERSALS} LIMIT 1")
    if has_reversals and sql.among(_BY_TARGET, targets := [f"o:{item.id}" for item in items]):
        write(sql, rows)  # one of them may have been corrected since
        followers, their_places = _stored(sql.among(_BY_TARGET, targets))
        reversals = followers | reversals
        places.update(their_places)
    if reversals or not is_new:
        write(sql, rows)
    if not reversals:
        return
    named, named_places = _stored(sql.among(_BY_ID, {item.reverses for item in reversals.values()} - reversals.keys()))
    originals = {key: named_places[key] for key, item in named.items() if not item.reverses}
    revision.load(place[1] for place in originals.values() if place[1])
    found = [originals.get(item.reverses, _NOWHERE) for item in reversals.values()]
    found = [(TOO_LATE, None, None) if _is_forgotten(revision, place) else place for place in found]
    _move(revision, list(reversals.values()), found, places, is_new, rows)
    write(sql, rows)


def _is_forgotten(revision: Revision, place: Place) -> bool:
    """Its task is past retention: what the tallies have of it can no longer change."""
    return place[1] is not None and not revision.stored_tasks(place[1]) and not revision.tasks(place[1])


def _find(revision: Revision, items: list[Feedback], by_ref: dict[str, tuple[bytes, str]]) -> list[Place]:
    """`by_ref` has, by id, the traces and tasks that some references are known to lead to. It gets the rest."""
    shared = set()
    unled = [(item.id, item.ref, item.time + item.grain) for item in items if not (item.trace_id or item.id in by_ref)]
    for key, trace, task_id in latest_tasks(revision.sql, unled):
        if key in by_ref:
            shared.add(key)
        by_ref[key] = trace, task_id
    traces = {each: bytes.fromhex(each) for each in {item.trace_id for item in items} if each}
    revision.load([*traces.values(), *[by_ref[item.id][0] for item in items if item.id in by_ref]])
    tasks_of, rules = revision.tasks, revision.policy.rules
    found: list[Place] = []
    for item in items:
        if item.trace_id:
            trace = traces[item.trace_id]
            candidates = _named_among(tasks_of(trace), item)
            if len(candidates) != 1:
                found.append((AMBIGUOUS, None, None) if candidates else _NOWHERE)
                continue
            (task,) = candidates
        elif item.id in by_ref and item.id not in shared:
            trace, task_id = by_ref[item.id]
            task = tasks_of(trace)[task_id]
        else:
            found.append((AMBIGUOUS, None, None) if item.id in shared else _NOWHERE)
            continue
        if item.time + item.grain < task.start and not item.verdict:
            found.append((TOO_EARLY, None, None))
        elif item.time - task.start > rules(task.scenario).window and not item.verdict:
            found.append((TOO_LATE, None, None))
        else:
            found.append((ATTRIBUTED, trace, task.id))
    return found


def _named_among(tasks: Tasks, item: Feedback) -> Collection[Task]:
    if item.task_id:
        return [tasks[item.task_id]] if item.task_id in tasks else []
    if item.ref and len(tasks) > 1:
        return [task for task in tasks.values() if item.ref in task.refs] or tasks.values()
    return tasks.values()


def latest_tasks(sql: Transaction, wanted: Sequence[tuple[_Key, str, int]]) -> list[tuple[_Key, bytes, str]]:
    """For each key, reference and time: the key, with each task of that reference that started last before then."""
    return sql.with_values(
        """WITH wanted (key, ref, moment) AS (VALUES {})
        SELECT key, trace, task FROM wanted CROSS JOIN refs WHERE refs.ref = wanted.ref
        AND start = (SELECT MAX(start) FROM refs earlier WHERE earlier.ref = wanted.ref AND earlier.start <= moment)""",
        wanted,
    )


def _credit(revision: Revision, item: Feedback) -> Credit:
    if item.verdict:
        return Credit(item.ref, None, "", item.verdict, item.reason, item.source, item.updated_at or item.time)
    if item.value is None:
        return Credit(item.name, None, item.reverses)
    try:
        value = revision.policy.stored_value(item.value, item.currency)
    except ValueError:  # it was stored under another config, whose rate serves: its task must not be held up
        value = round(Decimal(item.value) * Decimal(revision.sql.meta(f"rate\t{item.currency}") or "NaN") / 10**12)
    return Credit(item.name, value, item.reverses)


def _move(
    revision: Revision,
    items: list[Feedback],
    found: list[Place],
    places: dict[str, Place],
    is_new: bool,
    unwritten: list[bytes],
) -> None:
    revision.load(old[1] for item in items if (old := places.get(item.id)) and old[1])
    outcomes: dict[str, int] = dict.fromkeys(STATUSES, 0)
    verdicts = dict(outcomes)
    for item, place in zip(items, found, strict=True):
        key, counts = item.id, verdicts if item.verdict else outcomes
        if old := places.get(key):
            if _is_forgotten(revision, old):
                continue
            counts[old[0]] -= 1
            if old[1] and old[2] in revision.tasks(old[1]):
                revision.credits(old[1], old[2]).pop(key, None)
        status, trace, task = places[key] = place
        counts[status] += 1
        if trace and task is not None:  # an abandoned task that nothing marks has the empty id
            revision.credits(trace, task)[key] = _credit(revision, item)
        if is_new or place != old:
            unwritten.append(pack((key, _target(item, place), item.time + item.grain, pack(item), status, trace, task)))
    for kind, counts in (("outcomes", outcomes), ("verdicts", verdicts)):
        revision.health.update({f"{kind}\t{status}": count for status, count in counts.items() if count})


def write(sql: Transaction, unwritten: list[bytes]) -> None:
    """In order of id, so that a large import touches each page of that index once. Packed, rows take half the room."""
    unwritten.sort()
    for rows in chunked(map(_unpack_row, unwritten), 512):
        sql.with_values(
            """INSERT INTO feedback VALUES {} ON CONFLICT (id) DO UPDATE SET target = excluded.target,
            latest = excluded.latest, body = excluded.body, status = excluded.status, trace = excluded.trace,
            task = excluded.task""",
            rows,
        )
    unwritten.clear()
