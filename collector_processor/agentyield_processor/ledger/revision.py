"""One transaction's changes to tasks. It stores them, their index and their tallies together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from agentyield_processor.ledger import traces as stored
from agentyield_processor.ledger.database import Row, Transaction, chunked
from agentyield_processor.ledger.tallies import Change, Sums, TallyWriter
from agentyield_processor.records import CONVERSATION, SECOND, TURN, Credit, Task
from agentyield_processor.scoring.policy import Policy
from agentyield_processor.scoring.results import as_turn, conversation_of, result_of
from agentyield_processor.scoring.trace import TRACES_AT_ONCE, ScoredTrace, pack

Tasks = dict[str, Task]
_NO_TASKS: Tasks = {}
_BY_ID, _BY_ID_WITH_STEPS = (stored.select("id IN ({})", steps=steps) for steps in (False, True))


class Unstored(NamedTuple):
    """What a revision has yet to store once its traces are written."""

    health: Counter[str]
    turns: dict[bytes, dict[str, Task | None]]
    sums: Sums


class Revision:
    def __init__(self, sql: Transaction, policy: Policy, now: int) -> None:
        self.sql, self.policy, self.now = sql, policy, now
        self.abandon_after = round(policy.config.abandon_after * SECOND)
        self.health: Counter[str] = Counter()
        self._rows: dict[bytes, Row] = {}
        self._stored: dict[bytes, Tasks] = {}
        self._changed: dict[bytes, Tasks] = {}
        self._scored: dict[bytes, ScoredTrace] = {}
        self._credited: dict[tuple[bytes, str], Task] = {}
        self._turns: dict[bytes, dict[str, Task | None]] = defaultdict(dict)
        self._tallies = TallyWriter(sql, now, self.abandon_after)

    def load(self, traces: Iterable[bytes], *, for_feedback: bool = True) -> None:
        if wanted := {trace for trace in traces if trace not in self._stored}:
            self._load(_BY_ID, wanted, sealed=for_feedback)

    def load_rows(self, rowids: Collection[int]) -> None:
        """Load for feedback by SQLite's own key, which takes a third of the time. Only while nothing is loaded."""
        self._take(self.sql.among(stored.select("traces.rowid IN ({})"), rowids), sealed=True)

    def load_with_steps(self, traces: Collection[bytes]) -> dict[bytes, bytes]:
        """The packed steps of those that are stored."""
        return {row[0]: row[4] for row in self._load(_BY_ID_WITH_STEPS, traces, sealed=False)}

    def _load(self, query: str, traces: Collection[bytes], *, sealed: bool) -> list[Row]:
        self._stored.update(dict.fromkeys(traces, _NO_TASKS))
        return self._take(self.sql.among(query, traces), sealed=sealed)

    def _take(self, rows: list[Row], *, sealed: bool) -> list[Row]:
        for row in rows:
            self._rows[row[0]] = row
            self._stored[row[0]] = tasks = {}
            for task in stored.tasks_in(row, sealed=sealed):
                tasks[task.id] = task
        return rows

    def stored_tasks(self, trace: bytes) -> Tasks:
        return self._stored[trace]

    def tasks(self, trace: bytes) -> Tasks:
        """A loaded trace's tasks as they now stand, by id."""
        return self._changed[trace] if trace in self._changed else self._stored[trace]

    def stored_among(self, traces: Container[bytes]) -> list[bytes]:
        return [trace for trace in self._rows if trace in traces]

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

    def changed_traces(self) -> list[bytes]:
        return list(self._changed)

    def flush(self) -> None:
        self.write_traces()
        self._tallies.write_if_many()

    def write_traces(self) -> None:
        """Write those that were changed, and forget all that were loaded. It reads nothing."""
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
        for held in (self._rows, self._stored, self._changed, self._scored, self._credited):
            held.clear()

    def hand_over(self) -> Unstored:
        """For another revision to store."""
        return Unstored(self.health, self._turns, self._tallies.hand_over())

    def take_over(self, unstored: Unstored) -> None:
        self.health.update(unstored.health)
        for conversation, turns in unstored.turns.items():
            self._turns[conversation] |= turns
        self._tallies.take_over(unstored.sums)
        self._tallies.write_if_many()

    def store(self) -> None:
        self.flush()
        for keys in chunked(self._turns, TRACES_AT_ONCE * self.sql.stride):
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
            kept = {name: turn for whole in self._stored[key].values() for name, turn in whole.turns.items()}
            turns = {name: turn for name, turn in sorted((kept | self._turns[key]).items()) if turn is not None}
            whole = [
                conversation_of(turns, self.policy.rules(turn.scenario).settings) for turn in [*turns.values()][:1]
            ]
            self._scored[key] = ScoredTrace(pack([]), 0, whole, [], [])
            self._changed[key] = {task.id: task for task in whole}

    def _store_traces(self) -> None:
        new: list[Row] = []
        whole: list[Row] = []
        for trace, scored in self._scored.items():
            relevant = 1 if scored.tasks or scored.pending or scored.copies or scored.unscorable else 0
            tasks = stored.pack_tasks([*self._changed[trace].values()])
            row = trace, relevant, self.now, scored.size, tasks, bytes(scored.steps)
            (whole if trace in self._rows else new).append(row)  # a plain insert is the quicker
        stored.delete_credited(self.sql, [self._rows[trace] for trace in self.stored_among(self._scored)])
        if len(self._changed) > len(self._scored):
            credited = [trace for trace in self._changed if trace not in self._scored]
            stored.write_credited(self.sql, [(self._rows[trace], self._changed[trace].values()) for trace in credited])
        self.sql.run_many("INSERT INTO traces VALUES (?, ?, ?, ?, ?, ?)", new)
        self.sql.with_values(
            """INSERT INTO traces VALUES {} ON CONFLICT (id) DO UPDATE SET relevant = excluded.relevant,
            touched = excluded.touched, size = excluded.size, tasks = excluded.tasks, steps = excluded.steps""",
            whole,
        )

    def _store_index(self, changes: list[Change]) -> None:
        gone, added = [], []
        for trace, old, new in changes:
            if old is not None:
                if new is not None and old.lines is new.lines and old.result.cause == new.result.cause:
                    continue  # only its outcomes changed
                before = _index_row(trace, old)
                if new is not None and before == _index_row(trace, new):
                    continue
                gone.append(before[:4])
            if new is not None:
                added.append(_index_row(trace, new))
        self.sql.run_many(DELETE_FROM_INDEX, gone)
        self.sql.with_values("INSERT INTO tasks VALUES {}", added)


DELETE_FROM_INDEX = "DELETE FROM tasks WHERE scenario = ? AND start = ? AND trace = ? AND task = ?"


def _index_row(trace: bytes, task: Task) -> Row:
    answers = not task.holdout and task.role != CONVERSATION
    cause = "" if task.holdout or task.role == TURN else task.result.cause
    good, latency = (int(task.good), task.latency) if answers else (None, None)
    return task.scenario, task.start, trace, task.id, good, latency, cause
