"""Imports that helper processes share."""

import multiprocessing
import random
import subprocess
from contextlib import closing

import psutil
import pytest

from agentyield_processor.ledger import Ledger, bulk
from agentyield_processor.ledger import ledger as ledger_module
from agentyield_processor.ledger.database import Unavailable
from agentyield_processor.ledger.drafts import Draft
from tests.support.outcomes import DAY, outcome, paid, parsed, random_outcome, record, verdict
from tests.support.processor import COMMAND, cli, eventually, report_json
from tests.support.spans import add, config, ns, report_from

KEYS = {
    "scenarios": {"chat": {"per": "conversation", "value_requires": "adopted"}, "shop": {"attribution_window": "9d"}},
    "rates": {"EUR": 0.8},
}


@pytest.fixture
def shared(monkeypatch):
    """Records rows as a large import does, in small parts. It also tells how many drafts were taken over."""
    applied, apply = [], Draft.apply

    def record_shared(ledger, rows, progress=lambda done: None):
        with monkeypatch.context() as patch:
            patch.setattr(ledger_module, "_BULK_FEEDBACK", 0)
            patch.setattr(bulk, "_AT_ONCE", 3)
            patch.setattr(bulk, "_helpers_for", lambda items: 2)
            patch.setattr(Draft, "apply", lambda *given: applied.append(1) or apply(*given))
            return dict(+ledger.record(parsed(*rows, **KEYS), progress, with_helpers=True))

    record_shared.applied = applied
    return record_shared


def random_tasks(chance):
    return [
        paid(
            chance.choice(("shop", "chat")),
            chance.randrange(3) * 3 * DAY + n // 2,  # some that share a reference also share their start
            attributes={"gen_ai.conversation.id": f"c{n % 7}"},
            refs=[f"r{chance.randrange(30)}"],
            arm=chance.choice(("agent", "agent", "holdout")),
            **({"unit": f"u{n % 9}"} if n % 3 else {}),
        )
        for n in range(40)
    ]


def random_rows(chance, tasks):
    """Ids recur from file to file: outcomes change tasks, become refunds, and stop being refunds."""
    targets = [*tasks, *(f"r{n}" for n in range(32)), "c0", "c1"]
    rows = [
        random_outcome(chance, 120, targets) | {"currency": chance.choice(("USD", "USD", "EUR"))} for _ in range(90)
    ]
    rows += [outcome(n, None, value=n % 3 or None, reverses=n + 1) for n in chance.sample(range(120), 8)]
    return rows + [verdict(each, chance.choice(("success", "unsafe"))) for each in chance.sample(targets, 6)]


def all_of(ledger):
    with ledger.snapshot() as snapshot:
        tasks = [[found.task for found in snapshot.tasks(name)] for name in ("shop", "chat")]
        feedback = snapshot.sql.run("SELECT * FROM feedback ORDER BY id")
    return report_from(ledger), tasks, feedback


@pytest.mark.parametrize("seed", range(3))
def test_helpers_change_no_result(new_location, shared, seed):
    chance = random.Random(seed)
    tasks = random_tasks(chance)
    alone, helped = (Ledger.open(new_location(), config(**KEYS), create=True, clock=lambda: ns(13 * DAY)) for _ in "ab")
    with closing(alone), closing(helped):
        for ledger in (alone, helped):
            add(ledger, *tasks)
        for _ in range(3):
            rows = random_rows(chance, tasks)
            assert shared(helped, rows) == record(alone, *rows)
            assert all_of(helped) == all_of(alone)
    assert len(shared.applied) > 15


def test_two_parts_that_change_one_task_both_count(new_ledger, shared):
    tasks = [paid(f"s{n}", n, refs=[f"r{n}"]) for n in range(9)]
    add(ledger := new_ledger(**KEYS), *tasks)
    record(ledger, outcome("moved", "r0", value=1000))
    # The first part adds to the first task, and the last takes an outcome from it.
    shared(ledger, [*(outcome(n, f"r{n}", value=n + 1) for n in range(9)), outcome("moved", "r8", value=100)])
    values = {name: each["va"]["attributed_value"] for name, each in report_from(ledger)["scenarios"].items()}
    assert values == {f"s{n}": n + 1 for n in range(8)} | {"s8": 109}


def test_a_helper_that_dies_leaves_nothing_stored(new_ledger, shared):
    add(ledger := new_ledger(**KEYS), *(paid(start=n, refs=[f"r{n}"]) for n in range(30)))
    rows, others = [outcome(n, f"r{n}", value=1) for n in range(30)], set(multiprocessing.active_children())

    def end_helpers(done):
        for helper in set(multiprocessing.active_children()) - others:
            helper.kill()
            helper.join()

    with pytest.raises(Unavailable, match="helper process ended early"):
        shared(ledger, rows, end_helpers)
    assert not any(report_from(ledger)["outcomes"].values())
    assert record(ledger, *rows) == {"attributed": 30}


@pytest.mark.skipif(bulk.usable_cores() < 2, reason="one core has no helpers")
def test_a_killed_import_leaves_no_helper_and_can_be_run_again(tmp_path):
    with closing(Ledger.open(tmp_path, config(), create=True)) as ledger:
        add(ledger, *(paid(start=n, refs=[f"r{n}"]) for n in range(100)))
    rows = [f"o{n},r{n % 100},paid,{n},2026-12-02" for n in range(100_000)]
    (file := tmp_path / "outcomes.csv").write_text("\n".join(["id,ref,name,value,time", *rows]))
    arguments = ("outcomes", "import", str(file), "--data", str(tmp_path))
    with subprocess.Popen([*COMMAND, *arguments]) as importer:
        children_of = psutil.Process(importer.pid).children
        children = eventually(lambda: len(found := children_of()) >= 2 and found)
        assert importer.poll() is None
        importer.kill()
    eventually(lambda: not any(map(is_running, children)), seconds=30)
    assert "100,000 new or corrected" in cli(*arguments).stdout
    assert report_json("--data", tmp_path)["total"]["va"]["attributed_value"] == 99_999 * 100_000 / 2


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
