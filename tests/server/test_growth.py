"""A unit of work costs the same beside ten times as many others."""

import asyncio
from functools import partial

import pytest

from headrace.batching.rate_limiter import RateLimiter
from headrace.batching.sequence_inputs import SequenceInputs
from headrace.batching.sequence_lane import Lane, Sequence
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.repository.store import Store
from headrace.text.chat_template import ChatTemplate
from headrace.text.template_sandbox import TemplateLimitError
from tests.counting import growth, lines_run_by

GATHERING = (
    "{% set ns = namespace(kept=[]) %}{% for m in messages %}{% set ns.kept = ns.kept + [m] %}"
    "{% endfor %}{{ ns.kept | length }} {{ ns.kept[:1] | tojson }}"
)


def test_a_template_may_gather_a_long_chat_into_a_list():
    template = ChatTemplate(GATHERING, {})

    def prepare(count):
        return partial(template.render, {"messages": [{"content": "Hi"}] * count})

    assert prepare(3)() == '3 [{"content": "Hi"}]'
    assert growth(prepare, 10) < 1.1
    with pytest.raises(TemplateLimitError, match="too large"):
        template.render({"messages": [{"content": "a" * (1 << 20)}] * 200})


def test_a_released_resource_wakes_only_the_first_in_line_for_it():
    limiter, woken = RateLimiter({}), []
    holder, *waiting = [limiter.claim({(name, None): 1}, 1) for name in "aaaabb"]
    limiter.hold(holder)
    for number, claim in enumerate(waiting):
        limiter.may_run(claim, partial(woken.append, number))
    limiter.release(holder)
    assert woken == [0, 3]


def test_a_sequence_gets_the_lowest_free_slot_with_no_search(tmp_path):
    config = ModelConfig(sequence_batching={"oldest": {"max_candidate_sequences": 1000}})

    async def new_lane():
        return Lane(config, SequenceInputs(config, tmp_path), print, print, print)

    def prepare(count):
        lane = asyncio.run(new_lane())
        sequences = [Sequence(("", number), number) for number in range(count)]

        def fill_twice():
            for each in sequences:
                lane.seat(each)
            for each in sequences[::-2]:
                lane.unseat(each)
            for each in sequences[1::2]:
                lane.seat(each)
            assert lane.slots == dict(enumerate(sequences))

        return fill_twice

    assert growth(prepare, 20) < 1.1


def test_finding_one_model_looks_into_no_other(tmp_path):
    store = Store([str(tmp_path)])

    def lines_among(count):
        for number in range(count):
            (tmp_path / str(number) / "1").mkdir(parents=True, exist_ok=True)
        assert store.folders_of("0") == store.scan()["0"]
        return lines_run_by(partial(store.folders_of, "0"))

    assert lines_among(3) == lines_among(30)
    assert store.folders_of("0/../1") == store.folders_of("absent") == []
