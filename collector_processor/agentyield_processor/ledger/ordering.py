"""Puts a large import in order of its tasks, so that it reads and writes each task, page and tally about once.

The order changes no result. It is made in numpy, since a dict or a sort of a million objects mostly waits for memory.
"""

from typing import Any

import numpy as np

from agentyield_processor.ledger.database import Transaction, chunked
from agentyield_processor.records import Feedback

_LAST = 2**63 - 1
_FIRST_TRACE = "SELECT trace FROM refs WHERE ref = wanted.key ORDER BY start LIMIT 1"


def in_task_order(sql: Transaction, items: list[Feedback], arrival_order: str) -> tuple[list[Feedback], list[int]]:
    """Also gives the `arrival_order` of the trace that each leads to, or else a number above all of those."""
    traces = np.array([bytes.fromhex(item.trace_id) for item in items], "S16")
    if (by_ref := np.flatnonzero(traces == b"")).size:
        refs = [item.ref for item in map(items.__getitem__, by_ref.tolist())]
        order = np.argsort(np.array(refs, "U16"), kind="stable")
        found = _look_up(sql, _FIRST_TRACE, list(map(refs.__getitem__, order.tolist())))
        traces[by_ref[order]] = [trace or b"" for trace in found]

    distinct, which = np.unique(traces, return_inverse=True)
    query = f"SELECT {arrival_order} FROM traces WHERE id = wanted.key"
    found = _look_up(sql, query, distinct.view("V16").tolist())
    places = np.array([_LAST - 1 if place is None else place for place in found])[which]
    # Reversals come after what they reverse, to be counted where they end up.
    places[[bool(item.reverses) for item in items]] = _LAST
    order = np.argsort(places, kind="stable")
    return list(map(items.__getitem__, order.tolist())), places[order].tolist()


def _look_up(sql: Transaction, query: str, keys: list[Any]) -> list[Any]:
    """The query's one value, or None, for each key."""
    each = f"WITH wanted (key) AS (VALUES {{}}) SELECT ({query}) FROM wanted"
    return [found for chunk in chunked(zip(keys), 512) for (found,) in sql.with_values(each, chunk)]
