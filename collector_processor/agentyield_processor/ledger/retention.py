"""Forgets old traces. Their tallies, and all feedback, stay."""

from agentyield_processor.ledger.attribution import DELETE_REF
from agentyield_processor.ledger.database import Transaction
from agentyield_processor.ledger.revision import DELETE_FROM_INDEX
from agentyield_processor.ledger.traces import delete_credited, select, tasks_in
from agentyield_processor.records import SECOND

PLAIN_TRACE_SECONDS = 86400
"""How long a trace with no task or call is kept, in case one is yet to arrive."""
_AT_ONCE = 5000


def prune(sql: Transaction, now: int, retention: int) -> int:
    """Forget some of what is past its time, and say how many traces that was."""
    query = select("relevant = ? AND traces.touched < ? LIMIT ?")
    rows = sql.run(query, 1, now - retention, _AT_ONCE) + sql.run(
        query, 0, now - PLAIN_TRACE_SECONDS * SECOND, _AT_ONCE
    )
    tasks = [(row[0], task) for row in rows for task in tasks_in(row, sealed=True)]
    sql.run_many(DELETE_FROM_INDEX, [(task.scenario, task.start, trace, task.id) for trace, task in tasks])
    sql.run_many(DELETE_REF, [(ref, task.start, trace, task.id) for trace, task in tasks for ref in task.refs])
    delete_credited(sql, rows)
    traces = [row[0] for row in rows]
    sql.among("DELETE FROM traces WHERE id IN ({})", traces)
    for table in ("twins", "pending", "parked"):
        sql.among(f"DELETE FROM {table} WHERE trace IN ({{}})", traces)
    oldest = sql.run("SELECT seq, touched FROM calls ORDER BY seq LIMIT ?", _AT_ONCE)
    sql.among("DELETE FROM calls WHERE seq IN ({})", [seq for seq, touched in oldest if touched < now - retention])
    if tasks:
        forgotten = max(int(sql.meta("forgotten_through") or 0), *(task.start for _, task in tasks))
        sql.set_meta("forgotten_through", str(forgotten))
    return len(rows)
