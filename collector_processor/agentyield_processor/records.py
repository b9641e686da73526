"""The records that pass from stage to stage.

The ledger stores them by position: add a field at the end, with a default, and never move or drop one.
"""

import hashlib
from typing import TYPE_CHECKING

from msgspec import Raw, Struct
from msgspec.structs import astuple, fields

OTHER, LLM, TOOL, AGENT = 0, 1, 2, 3
"""Kinds of step."""

WHOLE, TURN, CONVERSATION = 0, 1, 2
"""Roles of a task. A turn carries RD and cost; its conversation carries completion and value."""

SECOND = 10**9
MAX_TEXT = 200
_NO_CONTROL_CHARACTERS = dict.fromkeys([*range(32), 127], " ")


def clean(text: str) -> str:
    """Users' text as a name: one line, bounded, and still distinct from other long names."""
    if not text.isprintable():
        text = text.translate(_NO_CONTROL_CHARACTERS).encode(errors="replace").decode()
    if len(text) > MAX_TEXT:
        return f"{text[: MAX_TEXT - 17]}~{hashlib.blake2b(text.encode(), digest_size=8).hexdigest()}"
    return text


class PlainStep(Struct, array_like=True, gc=False, tag=0):
    """A Step that needs only the common fields, as most do: half the size, and twice as quick to make and store."""

    span: bytes
    parent: bytes
    name: str
    start: int
    end: int
    scope: str
    service: str
    origin: int
    """A hash of the resource: the process that sent it."""
    kind: int = OTHER
    error: str = ""
    cost: float | None = None
    model: str = ""
    request_model: str = ""
    provider: str = ""
    response_id: str = ""
    input: int | None = None
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    scenario: str = ""
    quality: bool | None = None
    verdict: str = ""
    arm: str = ""
    broken: str = ""
    task_id: bytes = b""
    task_scenario: str = ""
    cost_source: str = ""
    first_token: float | None = None


class Step(PlainStep, tag=1):
    """One span, in no dialect and with no content. A PlainStep may stand for it, and reads as having these defaults."""

    handoff: bool = False
    entry: bool = False
    """Its parent is in another process, so it may be the highest span that we ever get."""
    version: str = ""
    conversation: str = ""
    unit: str = ""
    experiment: str = ""
    holdout_share: float | None = None
    refs: tuple[str, ...] = ()
    risk: str = ""
    slices: tuple[tuple[str, str], ...] = ()
    task_arm: str = ""
    task_unit: str = ""
    task_experiment: str = ""
    task_verified: bool = False
    empty_arguments: tuple[str, ...] = ()
    phase: str = ""
    paused: bool = False
    cache_hit: str = ""
    cache_write_1h: int = 0
    tier: str = ""
    incomplete: bool = False
    is_log: bool = False
    """logfire reports a stream's usage in a log after the request's span."""
    default_scenario: str = ""
    """What its resource says that an unmarked task is to be named."""
    weight: int = 1
    """How many tasks this one stands for, by its sampling probability."""
    controls: tuple[str, ...] = ()
    saved: float = 0.0
    quality_rule: str = ""
    invalid_input: str = ""
    prepared_answer: bool = False
    required_steps: tuple[str, ...] = ()
    case: str = ""
    verdict_reason: str = ""
    criteria: str = ""
    goal_met: bool | None = None
    goal_claimed: bool = False
    policy_violated: str = ""
    safe_failure: str = ""
    milestones: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
    judge_sampled: bool | None = None
    judge: bool = False
    judge_passed: bool | None = None
    judge_quality: bool | None = None
    merged: int = 0
    """On a call that several spans described: how many were folded into it."""
    guessed: int = 0
    """How many of those were matched without a shared response id."""


for _field in fields(Step)[len(PlainStep.__struct_fields__) :]:
    setattr(PlainStep, _field.name, _field.default)

if TYPE_CHECKING:
    StoredStep = Step
else:
    StoredStep = PlainStep | Step


def widened(step: Step) -> Step:
    """The step in the form on which any field can be set."""
    return step if type(step) is Step else Step(*astuple(step))


class Batch(Struct, array_like=True):
    """What one request held."""

    traces: dict[bytes, list[StoredStep]] = {}
    rejected: dict[str, int] = {}
    """Spans that could not be used, by reason."""

    def reject(self, reason: str) -> None:
        self.rejected[reason] = self.rejected.get(reason, 0) + 1

    @property
    def size(self) -> int:
        return sum(map(len, self.traces.values()))


class PackedBatch(Struct, array_like=True):
    """A stored Batch, read without unpacking its steps."""

    traces: dict[bytes, Raw] = {}
    rejected: dict[str, int] = {}


class Feedback(Struct, array_like=True, gc=False):
    """What the business says of a task afterwards: an outcome, or a verdict."""

    id: str
    time: int
    name: str = ""
    trace_id: str = ""
    value: str | None = None
    """A decimal number."""
    currency: str = ""
    grain: int = 0
    """How much later than `time` it may have been: a date alone stands for its whole day."""
    ref: str = ""
    updated_at: int | None = None
    task_id: str = ""
    """The task's span id, for a trace that holds several."""
    reverses: str = ""
    verdict: str = ""
    reason: str = ""
    source: str = ""
    """Of a verdict: `person` or `system`."""


class Credit(Struct, array_like=True, gc=False):
    """Feedback as the task that it belongs to keeps it."""

    name: str
    """Of a verdict: the reference that it came by."""
    value: int | None
    """In trillionths of the ledger's currency."""
    reverses: str = ""
    verdict: str = ""
    reason: str = ""
    source: str = ""
    as_of: int = 0


class Result(Struct, array_like=True, gc=False):
    """What a task came to, by its spans and its feedback together."""

    cause: str = ""
    """Why it is not completed, as `kind` or `kind: detail`. Empty if it is."""
    effective: int = 0
    verdict: str = ""
    reason: str = ""
    adopted: bool = False
    value: int = 0
    arm_value: int = 0
    """Value with no demand for adoption, which the holdout could not meet."""
    outcomes: int = 0
    judge_agreed: bool | None = None


class Task(Struct, array_like=True, gc=False):
    """A scored task: everything that it adds to the tallies."""

    id: str
    """Its root's span id, in hex."""
    scenario: str
    start: int
    end: int
    latency: int | None
    """Nanoseconds, less waits for approval. None if abandoned."""
    timely: bool
    very_slow: bool
    good: bool
    has_rules: bool
    cause: str
    """By its spans alone, and leaving the verdict aside."""
    verdict: str
    reason: str
    cost: int
    """Picodollars, without the judge."""
    spent: tuple[int, ...]
    """The fields of `scoring.tally.Spent`."""
    lines: list[tuple[str, tuple[int, ...]]]
    """Its rows of a tally's detail: calls, controls, times to first token."""
    facets: tuple[str, ...]
    """Keys of the slices that it is in and the signals that it showed."""
    result: Result
    credits: dict[str, Credit] = {}
    holdout: bool = False
    unit: str = ""
    experiment: str = ""
    refs: tuple[str, ...] = ()
    conversation: str = ""
    role: int = WHOLE
    lone: bool = False
    """A single call that nothing marked as a task."""
    empty_input: bool = False
    case: str = ""
    weight: int = 1
    in_sample: bool = True
    """False if only a sample gets a verdict and it was not drawn."""
    judge_passed: bool | None = None
    turns: dict[str, "Task"] = {}
    paused: bool = False
    """It ended to wait for approval. That is no failure, but its output is yet to come, from the run that resumes."""
