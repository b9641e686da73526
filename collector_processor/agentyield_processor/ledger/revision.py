"""One transaction's changes to tasks. It stores them, their index and their tallies together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from agentyield_processor.ledger.database import Row, Transaction, chunked
from agentyield_processor.ledger.tallies import Change, TallyWriter, encode
from agentyield_processor.records import CONVERSATION, SECOND, TURN, Credit, Task
from agentyield_processor.scoring.policy import Policy
from agentyield_processor.scoring.results import as_turn, conversation_of, result_of
from agentyield_processor.scoring.trace import TRACES_AT_ONCE, ScoredTrace, pack

decode_tasks = msgspec.json.Decoder(list[Task]).decode


class _SealedTask(Task):
    """A task whose lines stay encoded, since feedback changes none of them."""

    lines: Raw  # type: ignore[assignment]


_decode_sealed = msgspec.json.Decoder(list[_SealedTask]).decode
Tasks = dict[str, Task]
_NO_TASKS: Tasks = {}
"""Those of a trace that is not stored."""


class Revision:
    def __init__(self, sql: Transaction, policy: Policy, now: int) -> None:
        self.sql, self.policy, self.now = sql, policy, now
        self.abandon_after = round(policy.config.abandon_after * SECOND)
        self.health: Counter[str] = Counter()
        self._stored: dict[bytes, Tasks] = {}
        self._changed: dict[bytes, Tasks] = {}
        self._scored: dict[bytes, ScoredTrace] = {}
        self._credited: dict[tuple[bytes, str], Task] = {}
        self._turns: dict[bytes, dict[str, Task | None]] = defaultdict(dict)
        self._tallies = TallyWriter(sql, now, self.abandon_after)

    def load(self, traces: Iterable[bytes], *, for_feedback: bool = True) -> None:
        if wanted := {trace for trace in traces if trace not in self._stored}:
            rows = self.sql.among("SELECT id, tasks FROM traces WHERE id IN ({})", wanted)
            self.loaded(wanted, rows, for_feedback=for_feedback)

    def loaded(self, wanted: Collection[bytes], rows: Iterable[Row], *, for_feedback: bool = False) -> None:
        """Take the (id, tasks) rows that a query for these traces found."""
        self._stored.update(dict.fromkeys(wanted, _NO_TASKS))
        decode = _decode_sealed if for_feedback else decode_tasks
        for row in rows:
            self._stored[row[0]] = {task.id: task for task in decode(row[1])}

    def stored_tasks(self, trace: bytes) -> Tasks:
        return self._stored[trace]

    def tasks(self, trace: bytes) -> Tasks:
        """A loaded trace's tasks as they now stand, by id."""
        return self._changed[trace] if trace in self._changed else self._stored[trace]

    def stored_among(self, traces: Iterable[bytes]) -> list[bytes]:
        return [trace for trace in traces if self._stored[trace] is not _NO_TASKS]

    def replace(self, scored: dict[bytes, ScoredTrace]) -> None:
        """Give loaded traces new steps and tasks. A task that stays keeps its feedback."""
        self._scored |= scored
        for trace, result in scored.items():
            self._changed[trace] = tasks = {}
            for task in result.tasks:
                tasks[task.id] = task
            if self._stored[trace]:
                for key, old in self._stored[trace].items():
                    if old.credits and key in tasks:
                        self.credits(trace, key).update(old.credits)

    def credits(self, trace: bytes, task_id: str) -> dict[str, Credit]:
        """A task's feedback, to be changed in place."""
        if trace not in self._changed:
            self._changed[trace] = dict(self._stored[trace])
        tasks = self._changed[trace]
        task = tasks[task_id]
        if self._credited.get((trace, task_id)) is not task:
            self._credited[trace, task_id] = tasks[task_id] = task = replace(task, credits=dict(task.credits))
        return task.credits

    def changes(self) -> list[Change]:
        """Since the last flush."""
        found: list[Change] = []
        for trace, new in self._changed.items():
            if old := self._stored[trace]:
                for key in old | new:
                    if (was := old.get(key)) != (now := new.get(key)):
                        found.append((trace, was, now))
            else:
                for task in new.values():
                    found.append((trace, None, task))
        return found

    def flush(self) -> None:
        """Write the traces that were changed, and forget all that were loaded."""
        for (trace, _), task in self._credited.items():
            task.result = result_of(task, self.policy.rules(task.scenario).settings)
            # A new config can change what a conversation's outcomes come to, and leave each turn's as it was.
            if task.role == TURN and self._changed[trace].get(task.id) is task:
                self._note_turn(trace, task, as_turn(task))
        changes = self.changes()
        for trace, old, new in changes:
            if old is not None and old.role == TURN:
                self._note_turn(trace, old, None)
            if new is not None and new.role == TURN:
                self._note_turn(trace, new, as_turn(new))
        self._store_traces()
        self._store_index(changes)
        self._tallies.count(changes)
        for held in (self._stored, self._changed, self._scored, self._credited):
            held.clear()

    def store(self) -> None:
        self.flush()
        for keys in chunked(self._turns, TRACES_AT_ONCE):
            self._revise_conversations(keys)
            self.flush()
        self._turns.clear()
        self._tallies.write()
        self.sql.run_many(
            "INSERT INTO health VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET total = health.total + excluded.total",
            [item for item in self.health.items() if item[1]],
        )

    def _note_turn(self, trace: bytes, task: Task, kept: Task | None) -> None:
        name = f"{task.scenario}\t{task.conversation}\t{task.holdout}".encode()
        self._turns[b"c" + hashlib.blake2b(name, digest_size=16).digest()][trace.hex() + task.id] = kept

    def _revise_conversations(self, keys: list[bytes]) -> None:
        """A conversation is kept like a trace that has one task and no steps."""
        self.load(keys, for_feedback=False)
        for key in keys:
            kept = {name: turn for stored in self._stored[key].values() for name, turn in stored.turns.items()}
            turns = {name: turn for name, turn in sorted((kept | self._turns[key]).items()) if turn is not None}
            whole = [
                conversation_of(turns, self.policy.rules(turn.scenario).settings) for turn in [*turns.values()][:1]
            ]
            self._scored[key] = ScoredTrace(pack([]), 0, whole, [], [])
            self._changed[key] = {task.id: task for task in whole}

    def _store_traces(self) -> None:
        new: list[Row] = []
        whole: list[Row] = []
        tasks_only = []
        for trace, changed in self._changed.items():
            tasks = bytearray(encode([*changed.values()]))  # sqlite3 binds one at once, and bytes by a detour
            if (scored := self._scored.get(trace)) is None:
                tasks_only.append((tasks, trace))
            else:
                relevant = bool(scored.tasks or scored.pending or scored.copies or scored.unscorable)
                rows = new if self._stored[trace] is _NO_TASKS else whole  # a plain insert is the quicker
                rows.append((trace, int(relevant), self.now, scored.size, tasks, bytearray(scored.steps)))
        self.sql.run_many("UPDATE traces SET tasks = ? WHERE id = ?", tasks_only)
        self.sql.run_many("INSERT INTO traces VALUES (?, ?, ?, ?, ?, ?)", new)
        self.sql.with_values(
            """INSERT INTO traces VALUES {} ON CONFLICT (id) DO UPDATE SET relevant = excluded.relevant,
            touched = excluded.touched, size = excluded.size, tasks = excluded.tasks, steps = excluded.steps""",
            whole,
        )

    def _store_index(self, changes: list[Change]) -> None:
        gone, added = [], []
        for trace, old, new in changes:
            if old and new and old.lines is new.lines and old.result.cause == new.result.cause:
                continue  # only its outcomes changed
            before, after = old and _index_row(trace, old), new and _index_row(trace, new)
            if before != after:
                if before:
                    gone.append(before[:4])
                if after:
                    added.append(after)
        self.sql.run_many(DELETE_FROM_INDEX, gone)
        self.sql.with_values("INSERT INTO tasks VALUES {}", added)


DELETE_FROM_INDEX = "DELETE FROM tasks WHERE scenario = ? AND start = ? AND trace = ? AND task = ?"


def _index_row(trace: bytes, task: Task) -> Row:
    answers = not task.holdout and task.role != CONVERSATION
    cause = "" if task.holdout or task.role == TURN else task.result.cause
    good, latency = (int(task.good), task.latency) if answers else (None, None)
    return task.scenario, task.start, trace, task.id, good, latency, cause
