"""Keeps each scenario's tallies in step with its tasks, by five minutes, hour and day, and over all time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import msgspec

from agentyield_processor.ledger.database import Transaction
from agentyield_processor.records import SECOND, TURN, Task
from agentyield_processor.scoring.tally import (
    Rows,
    Summing,
    Tally,
    add_rows,
    arm_key,
    negated,
    only_earnings_differ,
    unit_moments,
)

SLOT, HOUR, DAY = 300, 3600, 86400
"""Levels whose rows each cover that many seconds, from the Unix time in `slot`."""
ALL, ALL_RETRACTED, LIVE, LIVE_RETRACTED = 0, -1, -2, -3
"""Levels with one row for each scenario. A counter is a level plus what was retracted from it."""

LIVE_SECONDS = 900
"""A change to a task that ended longer ago is history, and must page no one."""

encode = msgspec.json.Encoder().encode  # JSON, since sums of money and of its squares outgrow 64 bits
decode_counts = msgspec.json.Decoder(list[int]).decode
decode_detail = msgspec.json.Decoder(Rows).decode


Change = tuple[bytes, Task | None, Task | None]
"""A trace, and one of its tasks as it was and as it is."""

_Place = tuple[str, int, bool]
"""A scenario, a slot, and whether a change there is live."""
_MOST_PLACES, _MOST_UNITS = 500, 20_000
_Item = TypeVar("_Item")


class Sums(NamedTuple):
    """Changes that are counted and yet to be written."""

    by_place: dict[_Place, Tally]
    units: dict[str, list[int]]
    has_subtracted: bool


class TallyWriter:
    """Subtracts each task's stored contribution and adds the new one. It sums many changes before it writes any."""

    def __init__(self, sql: Transaction, now: int, abandon_after: int) -> None:
        self._sql, self._abandon_after = sql, abandon_after
        self._live_since = now - LIVE_SECONDS * SECOND
        self._sums: dict[tuple[_Place, int], Summing] = defaultdict(Summing)
        """By place and sign."""
        self._net: dict[_Place, Tally] = defaultdict(Tally)
        self._units: dict[str, list[int]] = {}
        self._has_subtracted = False

    def count(self, changes: list[Change]) -> None:
        added, earned = [], []
        revised: dict[tuple[int, bool], list[Task]] = defaultdict(list)
        for _, old, new in changes:
            if old is None:
                if new is not None:
                    added.append(new)
            elif new is None:
                revised[-1, True].append(old)
            elif only_earnings_differ(old, new):
                earned.append((old, new))
            else:
                revised[-1, old.lines is not new.lines].append(old)
                revised[1, old.lines is not new.lines].append(new)
        self._has_subtracted |= bool(revised or earned)
        revised[1, True] += added
        for (sign, with_lines), tasks in revised.items():
            self._move_units(tasks, sign)
            for place, group in self._by_place(tasks, tasks).items():
                self._sums[place, sign].add(group, with_lines=with_lines)
        if earned:
            were, are = zip(*earned, strict=True)
            self._move_units(were, -1)
            self._move_units(are, 1)
            for place, pairs in self._by_place(are, earned).items():
                self._sums[place, 1].add_earnings(pairs)

    def hand_over(self) -> Sums:
        """For another to write."""
        self._sum_up()
        return Sums(self._net, self._units, self._has_subtracted)

    def take_over(self, sums: Sums) -> None:
        for place, tally in sums.by_place.items():
            self._net[place].add(tally)
        add_rows(self._units, sums.units)
        self._has_subtracted |= sums.has_subtracted

    def write_if_many(self) -> None:
        if len(self._sums) + len(self._net) > _MOST_PLACES or len(self._units) > _MOST_UNITS:
            self.write()

    def _by_place(self, tasks: Sequence[Task], items: Sequence[_Item]) -> dict[_Place, list[_Item]]:
        """Each item under the place of its task."""
        found: dict[_Place, list[_Item]] = defaultdict(list)
        live_since, width = self._live_since, SLOT * SECOND
        for task, item in zip(tasks, items, strict=True):
            known_at = task.end + self._abandon_after if task.latency is None else task.end
            found[task.scenario, task.start // width * SLOT, known_at > live_since].append(item)
        return found

    def _move_units(self, tasks: Sequence[Task], sign: int) -> None:
        for task in tasks:
            if task.unit and task.role != TURN:
                move = self._units.setdefault(f"{task.scenario}\t{task.experiment}\t{task.unit}", [0, 0, 0])
                move[task.holdout] += sign
                move[2] += sign * task.result.arm_value

    def _sum_up(self) -> None:
        for (place, sign), summing in self._sums.items():
            self._net[place].add(summing.tally() if sign > 0 else negated(summing.tally()))
        self._sums.clear()

    def write(self) -> None:
        self._sum_up()
        deltas: dict[int, dict[tuple[int, str], Tally]] = defaultdict(lambda: defaultdict(Tally))
        for (scenario, slot, live), tally in self._net.items():
            if self._has_subtracted:  # a task that came and went must leave no scenario and no series behind
                tally.detail = {key: row for key, row in tally.detail.items() if any(row) or _is_holdout(key)}
                if not (tally.detail or any(tally.counts)):
                    continue
            deltas[SLOT][slot, scenario].add(tally)
            if live:
                deltas[LIVE][0, scenario].add(tally)
        for finer, level in ((SLOT, HOUR), (HOUR, DAY), (DAY, ALL)):
            for (slot, scenario), tally in deltas[finer].items():
                deltas[level][level and slot // level * level, scenario].add(tally)
        for scenario, rows in _store_units(self._sql, self._units).items():
            add_rows(deltas[ALL][0, scenario].detail, rows)
        if self._has_subtracted:
            for level, retracted in ((ALL, ALL_RETRACTED), (LIVE, LIVE_RETRACTED)):
                deltas[retracted].update({key: _falls(tally) for key, tally in deltas[level].items()})

        for level, tallies in deltas.items():
            _add(self._sql, level, tallies)
        names = [(scenario,) for _, scenario in deltas[ALL]]
        self._sql.run_many("INSERT INTO scenarios (name) VALUES (?) ON CONFLICT (name) DO NOTHING", names)
        self._net.clear()
        self._units.clear()


def _is_holdout(key: str) -> bool:
    """Its row is all zeros for units that cost nothing, and still says that the experiment ran then."""
    return key.startswith("arm\t") and key.endswith("\tholdout")


def _falls(tally: Tally) -> Tally:
    fallen = {key: [max(-each, 0) for each in row] for key, row in tally.detail.items() if min(row) < 0}
    return Tally([max(-each, 0) for each in tally.counts], fallen)


def _add(sql: Transaction, level: int, deltas: dict[tuple[int, str], Tally]) -> None:
    stored = sql.with_values(
        f"""WITH wanted (slot, scenario) AS (VALUES {{}})
        SELECT t.slot, t.scenario, counts, detail FROM wanted CROSS JOIN tallies t
        WHERE level = {level} AND t.slot = wanted.slot AND t.scenario = wanted.scenario""",
        list(deltas),
    )
    for slot, scenario, counts, detail in stored:
        # Added onto the stored one, whose keys then stay in order of first sight.
        tally = Tally(decode_counts(counts), decode_detail(detail))
        tally.add(deltas[slot, scenario])
        deltas[slot, scenario] = tally
    sql.run_many(
        """INSERT INTO tallies VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (level, slot, scenario) DO UPDATE SET counts = excluded.counts, detail = excluded.detail""",
        [(level, *key, encode(tally.counts), encode(tally.detail)) for key, tally in sorted(deltas.items())],
    )


def _store_units(sql: Transaction, moves: dict[str, list[int]]) -> dict[str, Rows]:
    """Add to each unit's agent tasks, holdout tasks and value. Give the change in the arms' moments, by scenario."""
    moves = {unit: move for unit, move in moves.items() if any(move)}
    stored = {row[0]: row[1:] for row in sql.among("SELECT * FROM units WHERE id IN ({})", moves)}
    by_scenario: dict[str, Rows] = defaultdict(dict)
    rows = []
    for unit, move in sorted(moves.items()):
        scenario, experiment, _ = unit.split("\t")
        before = [int(each) for each in stored.get(unit, (0, 0, 0))]
        after = [old + change for old, change in zip(before, move, strict=True)]
        for (agent, holdout, value), sign in ((before, -1), (after, 1)):
            if agent or holdout:
                moments = (0, 0, 0, 0, 0, 1) if agent and holdout else unit_moments(value)
                add_rows(by_scenario[scenario], {arm_key(experiment, not agent): [sign * each for each in moments]})
        rows.append((unit, after[0], after[1], str(after[2])))
    sql.run_many(
        """INSERT INTO units VALUES (?, ?, ?, ?)
        ON CONFLICT (id) DO UPDATE SET agent = excluded.agent, holdout = excluded.holdout, value = excluded.value""",
        rows,
    )
    return by_scenario
