"""What the benchmark sends, and what it accepts as an answer."""

import asyncio

import pytest
from tokenizers import Tokenizer, decoders, models

from headrace.bench.prompts import Prompts
from headrace.bench.run import Failure, Reply
from load_tests.chat import loads
from load_tests.chat.measure import Effort
from load_tests.chat.model import whole_words
from load_tests.chat.results import BenchmarkError, Run
from tests.load_tests.recording_client import RecordingClient

PROMPTS = Prompts([f"word{number}" for number in range(1000)])


def test_words_are_whole_tokens():
    vocabulary = {"Ġriver": 0, "ing": 1, "ĠThe": 2, "Ġ1984": 3, "Ġwheel": 4}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.decoder = decoders.ByteLevel()
    assert whole_words(tokenizer) == ["river", "wheel"]


def test_every_server_gets_the_same_prompts_and_none_twice():
    first, second = RecordingClient(), RecordingClient()
    for client in (first, second):
        for streams, run in ((1, 0), (1, 1), (8, 0)):
            asyncio.run(loads.new_prompts(client, PROMPTS, streams, 1, run))
    assert first.requests == second.requests
    assert len({text for [text] in first.requests}) == 4 + 4 + 8
    assert {len(text.split()) for [text] in first.requests} == {100}


def test_a_closed_loop_keeps_its_streams_in_flight():
    client = RecordingClient()
    run = asyncio.run(loads.new_prompts(client, PROMPTS, streams=8, waves=3, run=0))
    assert (client.most_in_flight, len(run.replies)) == (8, 24)


def test_later_turns_resend_the_history_and_leave_out_first_turns():
    client = RecordingClient()
    run = asyncio.run(loads.later_turns(client, PROMPTS, 0))
    assert client.requests[loads.CHATS][:2] == [*client.requests[0], "reply 1"]
    assert [reply.prompt_tokens for reply in run.replies] == [3, 3, 5, 5, 7, 7]


def test_a_long_context_that_was_not_cached_is_no_decode_rate():
    with pytest.raises(BenchmarkError, match="only 0 of 1 tokens were still cached"):
        asyncio.run(loads.long_contexts(RecordingClient(), ["a prompt"]))


@pytest.mark.parametrize(
    ("walls_s", "another"), [([], True), ([10], True), ([16], False), ([1, 1, 1], False)]
)
def test_runs_are_repeated_only_within_the_budget(walls_s, another):
    effort = Effort([1], waves=1, runs=3, budget_s=30)
    assert effort.wants_another([Run(wall_s, []) for wall_s in walls_s]) is another


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (Run(1, [Reply(0, 1, output_tokens=1)]), "asked for 2 tokens, got 1"),
        (Run(1, [Reply(0, 1, output_tokens=2, is_counted=False)]), "without usage"),
        (Run(1, failures=[Failure(0, 1, "HTTP 429", "queue full")]), "429.*queue full"),
    ],
)
def test_a_faulty_reply_is_an_error_not_a_figure(run, cause):
    with pytest.raises(BenchmarkError, match=cause):
        run.checked(output_tokens=2)
