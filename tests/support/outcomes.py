"""Builds outcomes, verdicts and the tasks that earn them."""

import json
from datetime import UTC, datetime

from agentyield_processor.feedback import from_json
from tests.support.spans import T0, add, config, task, tool

DAY = 86400


def at(seconds):
    """Seconds after T0, as the SDK sends a time."""
    return datetime.fromtimestamp(T0 + seconds, UTC).isoformat(timespec="microseconds")


def paid(scenario="shop", start=0, cost=1.0, attributes=None, *, error=False, **marks):
    """A task of one second and its one call. `marks` are its agentyield.* attributes."""
    attributes = {f"agentyield.{key}": value for key, value in marks.items()} | (attributes or {})
    root = task(scenario, start, start + 1, attributes, error=error)
    return [root, tool(root, start=start, end=start + 1, attributes={"agentyield.cost": cost})]


def target(of):
    return {"ref": of} if isinstance(of, str) else {"trace_id": of[0].trace.hex()} if of else {}


def outcome(id, of, seconds=60, value=None, name="order_paid", **more):
    """`of` is a reference, or a task's spans."""
    return {"id": id, "name": name, "time": at(seconds), "value": value, **target(of), **more}


def random_outcome(chance, ids, targets, **more):
    """One of so many ids, in the first twelve days."""
    id, of, seconds = chance.randrange(ids), chance.choice(targets), chance.randrange(12 * DAY)
    return outcome(id, of, seconds, chance.randrange(100), chance.choice(("adopted", "order_paid")), **more)


def verdict(of, verdict, **more):
    return {"verdict": verdict, **target(of), **more}


def parsed(*rows, **config_keys):
    return from_json(json.dumps(rows).encode(), config(**config_keys))


def record(ledger, *rows):
    """The counts that are not zero."""
    return dict(+ledger.record(from_json(json.dumps(rows).encode(), ledger.policy.config)))


def deliver(ledger, *events):
    """Lists of spans and single rows of feedback, each in a transaction of its own."""
    for event in events:
        record(ledger, event) if isinstance(event, dict) else add(ledger, event)
