"""The protobuf decoder's shortcuts read what protobuf itself wrote."""

import json
import random

from agentyield_processor.otlp.json import JsonDecoder
from agentyield_processor.otlp.normalise import Normaliser
from agentyield_processor.otlp.protobuf import ProtobufDecoder
from tests.support.outcomes import outcome, record
from tests.support.spans import add, as_json, config, llm, report_from, request, task, tool


def test_token_counts_and_ids_of_every_length():
    rng, normaliser = random.Random(3), Normaliser(config())
    edges = [128**power + step for power in (1, 2, 3) for step in (-1, 0, 1)]
    counts = [*edges, *(rng.randrange(1, 2 ** rng.randint(1, 30)) for _ in range(2000)), *edges]
    ids = ["".join(rng.choices("abc-_ 019\xe9", k=rng.choice((5, 6, 30, 100, 150)))) for _ in counts]
    root = task()
    body = request(
        [llm(root, usage=(n, n), attributes={"gen_ai.response.id": i}) for n, i in zip(counts, ids, strict=True)]
    )
    batch = ProtobufDecoder(normaliser).decode(body)
    found = [(step.input, step.output, step.response_id) for step in batch.traces[root.trace]]
    assert found == list(zip(counts, counts, ids, strict=True))
    assert batch == JsonDecoder(normaliser).decode(json.dumps(as_json(body)).encode())


def test_a_count_that_is_cut_short_is_malformed_even_after_whole_ones():
    decoder, body = ProtobufDecoder(Normaliser(config())), request([llm(task(), usage=(300, 1))])
    assert decoder.decode(body).size == 1
    cut = decoder.decode(body.replace(b"\x18\xac\x02", b"\x18\xac\x82"))
    assert (cut.size, cut.rejected) == (0, {"malformed": 1})


def test_money_past_64_bits_is_stored_exactly(open_ledger):
    ledger, root = open_ledger(config()), task()
    add(ledger, [root, *(tool(root, attributes={"agentyield.cost": 1e6}) for _ in range(20))])
    record(ledger, outcome("a", [root], value=4e7))
    add(ledger, [tool(root, attributes={"agentyield.cost": 0.25})])
    total = report_from(ledger)["total"]
    assert (total["cost"]["total"], total["va"]["attributed_value"]) == (20_000_000.25, 4e7)
