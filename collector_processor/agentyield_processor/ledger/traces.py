"""A trace's stored tasks.

Scoring writes them to the trace's row, beside its steps. What feedback makes of them later goes into a small row of
`credited`, which stands until the trace is scored again. So an outcome never rewrites steps.
"""

from collections.abc import Callable, Iterable

import msgspec
from msgspec import Raw

from agentyield_processor.ledger.database import Row, Transaction
from agentyield_processor.ledger.tallies import encode
from agentyield_processor.records import Credit, Result, Task
from agentyield_processor.scoring.trace import pack


class _SealedTask(Task):
    """A task whose lines stay encoded, since feedback changes none of them."""

    lines: Raw  # type: ignore[assignment]


_DECODERS: dict[tuple[bool, bool], Callable[[bytes], list[Task]]] = {
    (form is msgspec.json, kind is _SealedTask): form.Decoder(list[kind]).decode  # type: ignore[valid-type]
    for form in (msgspec.json, msgspec.msgpack)
    for kind in (Task, _SealedTask)
}
_decode_credited = msgspec.json.Decoder(list[tuple[Result, dict[str, Credit]]]).decode


def select(condition: str, *, steps: bool = False) -> str:
    """A query for rows of id, touched, tasks, results and perhaps steps."""
    return f"""SELECT id, traces.touched, tasks, results{", steps" if steps else ""} FROM traces
        LEFT JOIN credited ON credited.touched = traces.touched AND credited.trace = id WHERE {condition}"""


def tasks_in(row: Row, *, sealed: bool = False) -> list[Task]:
    """Of a row that `select` found."""
    tasks = _DECODERS[row[2].startswith(b"["), sealed](row[2])
    if row[3] is not None:
        for task, (result, credits) in zip(tasks, _decode_credited(row[3]), strict=True):
            task.result, task.credits = result, credits
    return tasks


def pack_tasks(tasks: list[Task]) -> bytes:
    try:
        return pack(tasks)
    except OverflowError:  # money can outgrow msgpack's 64 bits
        return encode(tasks)


def write_credited(sql: Transaction, rows: Iterable[tuple[Row, Iterable[Task]]]) -> None:
    """Each is a row that `select` found, and its tasks in the same order."""
    sql.with_values(
        "INSERT INTO credited VALUES {} ON CONFLICT (touched, trace) DO UPDATE SET results = excluded.results",
        [(row[1], row[0], encode([(task.result, task.credits) for task in tasks])) for row, tasks in rows],
    )


def delete_credited(sql: Transaction, rows: Iterable[Row]) -> None:
    keys = [(row[1], row[0]) for row in rows if row[3] is not None]
    sql.run_many("DELETE FROM credited WHERE touched = ? AND trace = ?", keys)
