"""What a part of an import comes to, worked out by a helper for the importer to take over.

A helper runs the same code as the importer would, and keeps the writes instead of making them.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from agentyield_processor.ledger import attribution
from agentyield_processor.ledger.attribution import Leads
from agentyield_processor.ledger.database import Row, Transaction
from agentyield_processor.ledger.helpers import Job
from agentyield_processor.ledger.revision import Revision, Unstored
from agentyield_processor.records import Feedback
from agentyield_processor.scoring.policy import Policy
from agentyield_processor.scoring.trace import pack

_unpack_part = msgspec.msgpack.Decoder(tuple[list[Feedback], Leads]).decode


class Draft(NamedTuple):
    traces: list[bytes]
    """Those that it changes. It holds only if the import has changed none of them before."""
    writes: list[tuple[str, Sequence[Any], bool]]
    """Each statement, its parameters, and whether those are of many rows."""
    unstored: Unstored
    unwritten: list[bytes]
    counts: Counter[str]

    def apply(self, revision: Revision, unwritten: list[bytes]) -> Counter[str]:
        for statement, parameters, is_many in self.writes:
            if is_many:
                revision.sql.run_many(statement, parameters)
            else:
                revision.sql.run(statement, *parameters)
        revision.take_over(self.unstored)
        unwritten += self.unwritten
        return self.counts


def drafting(items: list[Feedback], leads: Leads, now: int) -> Job[Draft]:
    """For items that meet no reversal."""
    return partial(_draft, pack((items, leads)), now)  # pickle takes many times as long over these


def _draft(part: bytes, now: int, reader: Transaction, policy: Policy) -> Draft:
    deferring = _Deferring(reader)
    revision, unwritten = Revision(deferring.sql, policy, now), list[bytes]()
    counts = attribution.record(revision, *_unpack_part(part), unwritten)
    traces = revision.changed_traces()
    revision.write_traces()
    unwritten.sort()  # which leaves the importer only runs to merge
    return Draft(traces, deferring.writes, revision.hand_over(), unwritten, counts)


class _Deferring:
    def __init__(self, reader: Transaction) -> None:
        self._reader = reader
        self.writes: list[tuple[str, Sequence[Any], bool]] = []
        self.sql = Transaction(self._run, self._run_many, reader.stride)

    def _run(self, statement: str, parameters: Sequence[Any]) -> list[Row]:
        if not statement.startswith(("SELECT", "WITH")):
            self.writes.append((statement, parameters, False))
            return []
        assert not self.writes, "this read could miss a write that was only kept"
        return self._reader.run(statement, *parameters)

    def _run_many(self, statement: str, rows: Sequence[Row]) -> None:
        self.writes.append((statement, rows, True))
