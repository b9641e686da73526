"""All that can be known of one trace without looking at any other."""

import logging
from collections.abc import Collection

import msgspec
from msgspec import Raw, Struct

from agentyield_processor.records import PackedBatch, Step, StoredStep, Task
from agentyield_processor.scoring.assemble import assemble, copies_in, with_twins
from agentyield_processor.scoring.copies import Copy, Twins
from agentyield_processor.scoring.policy import Policy
from agentyield_processor.scoring.score import scenario_of, score, stand_in_root

log = logging.getLogger("agentyield")

pack = msgspec.msgpack.Encoder().encode
unpack_steps = msgspec.msgpack.Decoder(list[StoredStep]).decode
unpack_batch = msgspec.msgpack.Decoder(PackedBatch).decode


class ScoredTrace(Struct, array_like=True, gc=False):
    steps: bytes | Raw
    """Packed, for the ledger to keep."""
    size: int
    tasks: list[Task]
    pending: list[tuple[str, int]]
    """The scenario and start of each task that still waits for its root."""
    copies: list[Copy]
    unscorable: bool = False


def distinct(steps: list[Step]) -> dict[bytes, Step]:
    """Steps by span id. Of two that differ under one id, the same one is kept whichever came first."""
    found = {step.span: step for step in steps}
    for step in steps if len(found) < len(steps) else ():
        other = found[step.span]
        if other is not step and other != step and (step.end, pack(step)) > (other.end, pack(other)):
            found[step.span] = step
    return found


def score_trace(
    trace: bytes,
    steps: dict[bytes, Step],
    policy: Policy,
    twins: Twins | None = None,
    abandoned: Collection[str] | None = (),
    packed: bytes | Raw | None = None,
) -> ScoredTrace:
    """`abandoned` has the ids of the rootless tasks that are no longer waited for; None means all of them."""
    packed = packed or pack(list(steps.values()))
    tasks, pending = [], []
    try:
        trees = assemble(trace, steps)
        for tree in with_twins(trees, twins):
            if tree.root is not None or abandoned is None or tree.id.hex() in abandoned:
                tasks.append(score(tree, policy))
            else:
                root = stand_in_root(tree)
                pending.append((scenario_of(tree, root), root.start))
        return ScoredTrace(packed, len(steps), tasks, pending, copies_in(trace, trees))
    except Exception:
        # One trace must not hold up every other. Its steps are kept, so `rescore` can count it later.
        log.exception("trace %s could not be scored", trace.hex())
        return ScoredTrace(packed, len(steps), [], [], [], unscorable=True)
