"""Puts a large import in order of its tasks, so that it reads and writes each task, page and tally about once.

The order changes no result. It is made in numpy, since a dict or a sort of a million objects mostly waits for memory.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentyield_processor.ledger.attribution import Leads, around_reversals, latest_tasks
from agentyield_processor.ledger.database import Transaction, chunked
from agentyield_processor.records import Feedback

_NO_TRACE, _REVERSED, _REVERSAL = range(2**63 - 3, 2**63)
"""Places after that of any trace."""
_AT_ONCE = 512


class Part(NamedTuple):
    items: list[Feedback]
    leads: Leads
    meets_reversals: bool
    """Whether any is a reversal, was one, or has one. What becomes of those depends on other parts."""


def in_task_order(sql: Transaction, items: list[Feedback], arrival_order: str, size: int) -> Iterator[Part]:
    """In parts of this size, and longer where they would end among the items of one trace."""
    traces = np.array([bytes.fromhex(item.trace_id) for item in items], "S16")
    tasks, fits = _follow_refs(sql, items, traces)
    distinct, which = np.unique(traces, return_inverse=True)
    places = _places(sql, distinct, arrival_order)[which]
    if concerned := around_reversals(sql):
        places[[item.id in concerned for item in items]] = _REVERSED
    places[[bool(item.reverses) for item in items]] = _REVERSAL  # after what they reverse, to be placed once
    order = np.lexsort((which, places))
    may_end = (np.diff(which[order], append=-1) != 0) | (places[order] >= _NO_TRACE)
    ends, end = np.flatnonzero(may_end) + 1, 0
    while end < len(items):
        start, end = end, ends[np.searchsorted(ends, min(end + size, len(items)))]
        some = order[start:end]
        found = zip(traces[some].view("V16").tolist(), tasks[some].tolist(), fits[some].tolist(), strict=True)
        by_ref = [(trace, task.decode()) if count == 1 else None for trace, task, count in found]
        leads = Leads(set(places[some].tolist()) if arrival_order == "rowid" else (), by_ref)
        yield Part(list(map(items.__getitem__, some.tolist())), leads, places[some[-1]] >= _REVERSED)


def _follow_refs(sql: Transaction, items: list[Feedback], traces: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Fill in the traces of those that name none. Give the id of a task that fits each, and how many do."""
    tasks, fits = np.zeros(len(items), "S16"), np.zeros(len(items), "i4")
    refs = ["" if item.trace_id else item.ref for item in items]
    if not any(refs):
        return tasks, fits
    moments = np.array([item.time + item.grain for item in items])  # with no time yet, a verdict finds none
    prefixes = np.array([ref.encode() for ref in refs], "S16")
    in_order = np.argsort(prefixes, kind="stable")[refs.count("") :]
    for at in range(0, len(in_order), _AT_ONCE):
        keys = (some := in_order[at : at + _AT_ONCE]).tolist()
        if rows := latest_tasks(sql, list(zip(keys, map(refs.__getitem__, keys), moments[some].tolist(), strict=True))):
            found, their_traces, their_tasks = zip(*rows, strict=True)
            which = np.array(found)
            traces[which], tasks[which] = their_traces, their_tasks
            np.add.at(fits, which, 1)
    return tasks, fits


def _places(sql: Transaction, traces: NDArray[Any], arrival_order: str) -> NDArray[Any]:
    query = f"""WITH wanted (key) AS (VALUES {{}})
        SELECT COALESCE((SELECT {arrival_order} FROM traces WHERE id = key), {_NO_TRACE}) FROM wanted"""
    chunks = chunked(zip(traces.view("V16").tolist()), _AT_ONCE)
    return np.array([place for chunk in chunks for (place,) in sql.with_values(query, chunk)])
