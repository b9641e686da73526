"""Scores one task from its steps."""

from functools import lru_cache

from msgspec.structs import replace

from agentyield.pricing import to_pico
from agentyield_processor.records import AGENT, LLM, TOOL, TURN, Result, Step, Task, clean
from agentyield_processor.scoring import verdicts
from agentyield_processor.scoring.assemble import Tree
from agentyield_processor.scoring.policy import Policy
from agentyield_processor.scoring.results import result_of
from agentyield_processor.scoring.spending import Lines, in_time_order, retried_spans, spend, timed
from agentyield_processor.scoring.tally import time_row

VERY_SLOW = 1.5
"""Times the SLA."""
_PHASES = ("queue", "network", "post_processing", "approval")
_NO_WAITS = [0, 0, 0, 0]
_UNSCORED = Result()


def stand_in_root(tree: Tree) -> Step:
    """The root of a task whose own never came, from what its steps were stamped with."""
    first = min(tree.steps, key=lambda step: (not step.task_scenario, step.start, step.span))
    return Step(
        tree.id,
        b"",
        "",
        min(step.start for step in tree.steps),
        max(step.end for step in tree.steps),
        first.scope,
        first.service,
        first.origin,
        scenario=first.task_scenario,
        arm=first.task_arm,
        unit=first.task_unit,
        experiment=first.task_experiment,
        task_verified=any(step.task_verified for step in tree.steps),
        weight=first.weight,
    )


def scenario_of(tree: Tree, root: Step) -> str:
    if tree.marked and root.scenario:
        return root.scenario
    if tree.root is not None and (tree.marked or root.kind in (LLM, TOOL)):
        return root.default_scenario or root.name or root.service
    return root.default_scenario or root.service


def score(tree: Tree, policy: Policy) -> Task:
    """A tree without a root is scored as abandoned."""
    root = tree.root or stand_in_root(tree)
    if not tree.marked and (root.scenario or root.kind == AGENT):  # calls beside a task share its trace, not its marks
        shared = root.span, b"", "", root.start, root.end, root.scope, root.service, root.origin
        root = Step(*shared, default_scenario=root.default_scenario, weight=root.weight)
    scenario = scenario_of(tree, root)
    rules = policy.rules(scenario)
    settings = rules.settings
    steps, calls = tree.steps, tree.calls
    holdout = root.arm == "holdout"
    tenant = dict(root.slices).get("tenant", "") if root.slices else ""
    lines: Lines = []

    # Most steps are plain calls, so the few that say more are picked out once.
    noted = [
        step
        for step in steps
        if step.error
        or step.broken
        or (
            type(step) is Step
            and (
                step.empty_arguments
                or step.phase
                or step.judge
                or step.controls
                or step.cache_hit
                or step.handoff
                or step.refs
                or step.policy_violated
            )
        )
    ]
    judge_cost, judge_passed, judge_quality = 0, None, None
    if noted and (judges := [step for step in noted if step.judge]):
        judges.sort(key=in_time_order)
        judged = _spans_under(judges, steps)
        theirs = [call for call in calls if call.span in judged]
        judge_cost = spend(theirs, [0] * len(theirs), (), "judge", tenant, policy, lines)[1]
        judge_passed = next((step.judge_passed for step in reversed(judges) if step.judge_passed is not None), None)
        judge_quality = min((step.judge_quality for step in judges if step.judge_quality is not None), default=None)
        steps, calls, noted = ([step for step in each if step.span not in judged] for each in (steps, calls, noted))

    failed = [step for step in noted if step.error or step.broken] if noted else noted
    phases = [step for step in noted if step.phase in _PHASES] if noted else noted
    calls, call_times = timed(calls, root.start, root.end)
    call_times, waits = _times(root, calls, phases) if phases else (call_times, _NO_WAITS)
    retried = retried_spans(steps, failed) if failed else ()
    purpose = "holdout" if holdout else "agent"
    used, cost, model_time, tool_time = spend(calls, call_times, retried, purpose, tenant, policy, lines)

    queue, network, post_processing, approval = waits
    elapsed = root.end - root.start - approval
    latency = elapsed if tree.root else None
    other_time = elapsed - model_time - tool_time - queue - network - post_processing
    cache_hits = sum([1 for step in noted if step.cache_hit]) if noted else 0
    if not holdout:
        if latency is not None:
            lines.append(time_row("latency", latency))
        if noted:
            lines += _control_lines(noted)
    elif root.holdout_share:
        lines.append((f"share\t{root.experiment}\t{root.holdout_share}", (1,)))

    cause = _cause(root, steps, noted, settings.required_steps) if tree.root else "abandoned"
    verdict, reason = root.verdict, root.verdict_reason
    violated = noted and any(step.policy_violated for step in noted)  # perhaps by a sub-agent
    if (violated or verdicts.is_due(root, settings.success)) and not holdout:
        run = verdicts.Run(root, steps, calls, cause, cost, latency, judge_passed)
        verdict, reason = verdicts.decide(run, settings.success, policy)

    task = Task(
        tree.id.hex(),
        scenario,
        root.start,
        root.end,
        latency,
        latency is not None and latency <= rules.sla,
        latency is None or latency > rules.sla * VERY_SLOW,
        latency is not None and not root.error and root.quality is not False and judge_quality is not False,
        root.quality is not None or judge_quality is not None,
        cause,
        verdict,
        reason,
        cost,
        (*used, judge_cost, cache_hits, queue, network, model_time, tool_time, post_processing, other_time),
        lines,
        _facets(root, calls, noted, judge_quality),
        _UNSCORED,
        {},
        holdout,
        root.unit,
        root.experiment,
        tuple(sorted({ref for step in noted for ref in step.refs})) if noted else (),
        lone=not tree.marked and root.kind != 0,
        empty_input=bool(root.empty_arguments),
        case=root.case,
        weight=root.weight,
        in_sample=verdicts.is_in_sample(root, settings.success, abandoned=tree.root is None),
        judge_passed=judge_passed,
        paused=root.paused,
    )
    if settings.per == "conversation":
        named = root.conversation or min((step.conversation for step in steps if step.conversation), default="")
        if named:
            task = replace(task, conversation=named, role=TURN, refs=tuple(sorted({*task.refs, named})))
    task.result = result_of(task, settings)
    return task


def _spans_under(tops: list[Step], steps: list[Step]) -> set[bytes]:
    found = {step.span for step in tops}
    for step in steps:
        if step.parent in found:
            found.add(step.span)
    return found


def _times(root: Step, calls: list[Step], phases: list[Step]) -> tuple[list[int], list[int]]:
    """Each call's own time, and the time in each of _PHASES."""
    waits = [0, 0, 0, 0]
    marked = {step.span: step for step in phases}
    steps, shares = timed([*{**marked, **{call.span: call for call in calls}}.values()], root.start, root.end)
    times = dict(zip((step.span for step in steps), shares, strict=True))
    for span, step in marked.items():
        waits[_PHASES.index(step.phase)] += times.pop(span)
    return [times.get(call.span, 0) for call in calls], waits


def _control_lines(noted: list[Step]) -> Lines:
    return [
        (f"control\t{control}", (1, 0 if index else to_pico(abs(step.saved)) * (-1 if step.saved < 0 else 1)))
        for step in sorted(noted, key=in_time_order)
        for index, control in enumerate(step.controls)
    ]


def _cause(root: Step, steps: list[Step], noted: list[Step], required: tuple[str, ...]) -> str:
    """Why the task is not completed, leaving its verdict aside. The most specific reason comes first."""
    if root.invalid_input:
        return f"invalid_input: {root.invalid_input}"
    if not (noted or required or root.required_steps or root.prepared_answer):
        return ""
    broken = [step for step in noted if step.broken]
    required = () if root.paused else required + root.required_steps
    last_success: dict[str | bytes, int] = {}
    if broken or required:
        for step in steps:
            if not step.error and not step.broken:
                # Any later LLM call beside a broken one mends it, so that a fallback counts.
                for key in (step.name, step.parent) if step.kind == LLM else (step.name,):
                    last_success[key] = max(last_success.get(key, 0), step.start)
    for step in sorted(broken, key=lambda step: (step.end, step.span)):
        again = max(last_success.get(step.name, 0), last_success.get(step.parent, 0) if step.kind == LLM else 0)
        if again < step.end or step is root:
            return f"contract: {step.broken}"
    if root.error:
        return f"error: {root.error}"
    if noted and any(step.handoff for step in noted):
        return "handoff"
    if root.prepared_answer:
        return "prepared_answer"
    return next((f"missing_step: {name}" for name in required if name not in last_success), "") if required else ""


@lru_cache(maxsize=1024)
def _tool_combo(tools: frozenset[str]) -> str:
    return f"slice\ttool_combo\t{clean('+'.join(sorted(tools))) or 'none'}"


def _facets(root: Step, calls: list[Step], noted: list[Step], judge_quality: bool | None) -> tuple[str, ...]:
    tools = set()
    for call in calls:
        if call.kind == TOOL:
            tools.add(call.name)
    facets = [_tool_combo(frozenset(tools))]
    if root.risk:
        facets.append(f"slice\trisk_level\t{root.risk}")
    if root.version:
        facets.append(f"slice\tagent_version\t{root.version}")
    if root.slices:
        # The user's slice replaces ours of the same name, or the task would count twice in that dimension.
        declared = tuple([f"slice\t{name}\t" for name, _ in root.slices])
        facets = [facet for facet in facets if not facet.startswith(declared)]
        facets += [f"slice\t{name}\t{value}" for name, value in root.slices]
    if root.quality is False or judge_quality is False:
        facets.append(f"signal\trule\t\t{root.quality_rule or ('judge' if judge_quality is False else 'unnamed')}")
    if noted:
        signals = set()
        for step in noted:
            name = "" if step is root and step.kind not in (LLM, TOOL) else step.name
            if step.error:
                signals.add(f"signal\terror\t{name}\t{step.error}")
            if step.broken:
                signals.add(f"signal\tcontract\t{name}\t{step.broken}")
            if step.cache_hit:
                signals.add(f"signal\tcache_hit\t{name}\t{step.cache_hit}")
            for argument in step.empty_arguments:
                signals.add(f"signal\tempty\t{name}\t{argument}")
        facets += sorted(signals)
    return tuple(facets)
