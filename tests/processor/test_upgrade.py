"""A ledger of each older format opens whole, and carries on."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agentyield_processor.errors import UserError
from agentyield_processor.ledger import Ledger
from agentyield_processor.ledger.lock import only_server_of
from agentyield_processor.ledger.migration import migrate_to_postgres
from tests.support.outcomes import outcome, record
from tests.support.spans import add, ns, report_from, task, tool


@pytest.fixture
def format_1(tmp_path):
    """`shop` has a task of $2 that earned 10, one of $3 that was judged a failure, and one that is pending.

    `chat` has a conversation that earned 100. An outcome of 7 waits for `order-3`.
    """
    (folder := tmp_path / "old").mkdir()
    with closing(sqlite3.connect(folder / "ledger.db")) as database:
        database.executescript(Path(__file__).with_name("ledger-format-1.sql").read_text())
    return folder


def figures(ledger):
    report = report_from(ledger)
    shop, chat = report["scenarios"]["shop"], report["scenarios"]["chat"]
    values = [each["va"]["attributed_value"] for each in (shop, chat)]
    return shop["tasks"], shop["completed"], shop["cost"]["total"], *values, report["pending_tasks"]


def test_format_1(format_1, ledger_location):
    if "://" in ledger_location:
        migrate_to_postgres(str(format_1), ledger_location)
        with closing(Ledger.open(ledger_location)) as ledger, ledger.database.writing() as sql:
            sql.run("DROP TABLE credited")
            sql.set_meta("format", "1")
    else:
        ledger_location = format_1
    with closing(Ledger.open(ledger_location, clock=lambda: ns(200))) as ledger:
        assert figures(ledger) == (2, 1, 5, 10, 100, 1)
        record(ledger, outcome("a", "order-1", 60, 20), outcome("b", "order-1", 70, 1), outcome("c", "c1", 60, 200))
        assert figures(ledger) == (2, 1, 5, 21, 200, 1)

        first = task("shop", id=(1).to_bytes(8))
        late = tool(first, attributes={"agentyield.cost": 4.0}, id=b"late one")
        add(ledger, [late, task("shop", 30, 31, {"agentyield.refs": ["order-3"]}, id=b"new task")])
        assert figures(ledger) == (3, 2, 9, 28, 200, 1)
    with closing(Ledger.open(ledger_location)) as ledger:
        ledger.rescore()
        assert figures(ledger) == (3, 2, 9, 28, 200, 1)


def test_a_folder_is_not_upgraded_under_a_running_server(format_1):
    with only_server_of(format_1), pytest.raises(UserError, match="stop it first"):
        Ledger.open(format_1)
    with closing(sqlite3.connect(format_1 / "ledger.db")) as database:
        assert database.execute("SELECT value FROM meta WHERE name = 'format'").fetchall() == [("1",)]
