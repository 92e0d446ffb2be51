"""The judge, the split and the comparison, with no server."""

import asyncio
import random
import struct
from unittest.mock import Mock

import pytest

from headrace.core.caller import Caller
from headrace.core.generation import Chat, Delta, GenerateRequest, Message
from headrace.core.inference import InferRequest, InferResponse, Tensor
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.repository.rollouts.comparison import Answer, difference
from headrace.repository.rollouts.judge import Judge
from headrace.repository.rollouts.settings import Objectives
from headrace.repository.rollouts.shadow import Shadow
from headrace.repository.rollouts.split import Split, thread_of
from headrace.repository.text_tensors.chat_json import write_chat
from headrace_backends.contract.datatypes import join_strings


def first_verdict(judge, misses, side="candidate", name="errors", at_s=0.0):
    verdicts = ((n, judge.note(name, side, miss, at_s)) for n, miss in enumerate(misses, 1))
    return next((each for each in verdicts if each[1]), None)


def test_no_version_is_judged_on_too_few_requests():
    verdict = first_verdict(Judge(Objectives(error_rate=0.01)), [True] * 100)
    assert verdict == (20, "20 of 20 requests failed, where 1% may")


@pytest.mark.parametrize(("rate", "fewest", "most"), [(0.01, 0, 2), (0.15, 100, 100)])
def test_bad_luck_is_told_from_a_bad_version(rate, fewest, most):
    draw = random.Random(0).random
    runs = ([draw() < rate for _ in range(400)] for _ in range(100))
    rollbacks = sum(bool(first_verdict(Judge(Objectives(error_rate=0.05)), run)) for run in runs)
    assert fewest <= rollbacks <= most


def test_a_candidate_is_not_blamed_for_what_the_stable_version_suffers_too():
    judge = Judge(Objectives(latency_ms=100))
    first_verdict(judge, [True, False] * 50, "stable", "latency")
    assert first_verdict(judge, [True, False] * 50, name="latency") is None
    assert "took over 100 ms, where 5% may" in first_verdict(judge, [True] * 99, name="latency")[1]


@pytest.mark.parametrize("rate", [1, 0.5])
def test_chance_between_two_versions_that_suffer_alike_rolls_nothing_back(rate):
    def is_rolled_back():
        judge = Judge(Objectives(error_rate=0.01))
        sides = (chance.choice(["stable", "candidate"]) for _ in range(300))
        return any(judge.note("errors", side, chance.random() < rate, 0) for side in sides)

    chance = random.Random(0)
    assert sum(is_rolled_back() for _ in range(100)) <= 5


def test_a_stable_version_with_no_requests_in_the_window_excuses_nothing():
    judge = Judge(Objectives(error_rate=0.01, window_secs=60))
    first_verdict(judge, [True], "stable")
    assert first_verdict(judge, [True] * 100, at_s=61)[0] == 20


def test_a_long_good_record_does_not_hide_a_new_fault():
    judge = Judge(Objectives(error_rate=0.01, window_secs=60))
    first_verdict(judge, [False] * 10_000)
    assert first_verdict(judge, [True] * 100, at_s=61)[0] == 20


def test_requests_rarer_than_the_window_are_still_judged():
    judge = Judge(Objectives(error_rate=0.01, window_secs=1))
    verdicts = [judge.note("errors", "candidate", True, 100.0 * n) for n in range(20)]
    assert [*map(bool, verdicts)] == [False] * 19 + [True]


def chat(opening, turns=0, system="Be brief."):
    later = (Message("assistant", "So."), Message("user", "And?")) * turns
    return Chat((Message("system", system), Message("user", opening), *later))


def taken(split, percent, **how):
    return [
        split.takes(thread_of(GenerateRequest(chat(f"Hi {n}", **how))), percent)
        for n in range(1000)
    ]


def test_a_conversation_stays_through_a_new_share_a_new_system_prompt_and_a_restart():
    first = taken(split := Split(2, keeps_sequences=False), 20)
    assert 150 < sum(first) < 250
    assert taken(split, 90, turns=1, system="It is noon.") == first
    assert taken(Split(2, keeps_sequences=False), 20, turns=2) == first
    assert taken(Split(3, keeps_sequences=False), 20) != first


def test_a_chat_in_tensors_is_the_same_conversation_and_another_tenants_is_not():
    messages = Tensor("messages", "BYTES", (1,), join_strings([write_chat(chat("Hi"))]))
    thread = thread_of(GenerateRequest(chat("Hi")))
    assert thread_of(InferRequest([messages])) == thread
    assert thread_of(InferRequest([messages], caller=Caller(tenant="other"))) != thread


def answer(datatype, *pieces, shape=None):
    result = Answer()
    for piece in pieces:
        code = {"FP32": "f", "INT32": "i", "BF16": "H"}.get(datatype)
        data = struct.pack(f"<{len(piece)}{code}", *piece) if code else join_strings(piece)
        result.on_response(InferResponse([Tensor("y", datatype, shape or (len(piece),), data)]))
    return result


NAN = float("nan")


@pytest.mark.parametrize(
    ("ours", "theirs", "told"),
    [
        (answer("FP32", [1000, 0, NAN]), answer("FP32", [1000.5, 0.0005, NAN]), ""),
        (
            answer("FP32", [1, 2]),
            answer("FP32", [1, 2.5]),
            "differs in 1 of 2 values, by up to 0.5",
        ),
        (answer("FP32", [1]), answer("FP32", [NAN]), "differs in 1 of 1 values, by up to nan"),
        (
            answer("BF16", [0x3F80]),
            answer("BF16", [0x4000]),
            "differs in 1 of 1 values, by up to 1",
        ),
        (answer("INT32", [10**6]), answer("INT32", [10**6 + 1]), "has other values"),
        (answer("BYTES", [b"a", b"b"]), answer("BYTES", [b"ab", b""]), "has other values"),
        (answer("FP32", [1]), answer("FP32", [1], shape=(1, 1)), "has shape [1, 1], not [1]"),
        (answer("FP32", [0]), answer("INT32", [0]), "is INT32, not FP32"),
        (answer("FP32", [0]), Answer(), "is given by only one version"),
    ],
)
def test_tensors_are_compared_within_the_tolerance(ours, theirs, told):
    assert difference(ours, theirs, 1e-3, streams=False) == (told and f"output 'y' {told}")


def test_how_a_stream_is_cut_makes_no_difference():
    ours, theirs = answer("BYTES", [b"mi"], [b"ll"]), answer("BYTES", [b"mill"])
    for piece in ("ra", "ce"):
        ours.on_delta(0, Delta(piece))
    theirs.on_delta(0, Delta("race"))
    assert difference(ours, theirs, 0, streams=True) == ""
    theirs.on_delta(0, Delta("s"))
    assert (
        difference(ours, theirs, 0, streams=True)
        == "the text of choice 0 differs after 4 characters"
    )


def test_a_copy_is_sent_only_after_the_answer_and_no_key_pays_for_it():
    async def copy_of(request):
        sent = asyncio.Queue()
        candidate = Mock(config=ModelConfig())
        candidate.submit = lambda copy, _: sent.put_nowait(copy) or Mock()
        shadow = Shadow(candidate, id)
        shadow.percent = 100
        watch = shadow.watch(request)
        await asyncio.sleep(0)
        assert sent.empty()
        watch.on_end(None, None)
        return await sent.get()

    caller = Caller(tenant="mill", limits=(("m",),), accounts=(Mock(),))
    copy = asyncio.run(copy_of(InferRequest([], caller=caller))).caller
    assert (copy.accounts, copy.limits) == ((), caller.limits)
    assert copy.tenant != caller.tenant
