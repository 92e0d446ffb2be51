"""The simulated engine keeps the contract, and the figures tell tokens from events."""

import asyncio

import pytest

from headrace.bench.run import Reply
from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.worker import Call
from load_tests.chat.model import fetch_model
from load_tests.chat.results import Run
from load_tests.fleet.simulated_engine import FIRST_TOKEN_ID, SimulatedEngine
from load_tests.fleet.streams import Streams, measure_streams, most_at_once
from tests.tiny_models import real_or_random_llama


def test_each_stream_gets_one_token_a_step_until_its_end_or_abort():
    engine, call = SimulatedEngine(step_s=0), Call()
    submits = [pb.Submit(stream_id=n, sampling=pb.Sampling(max_tokens=2)) for n in (1, 2)]
    for commands in (pb.Commands(submits=submits), pb.Commands(aborts=[2]), pb.Commands()):
        engine.receive(call, commands)
        engine.step()
    call.close()
    assert [
        [(delta.stream_id, *delta.token_ids, delta.finish_reason) for delta in step.deltas]
        for step in call.steps()
    ] == [
        [(1, FIRST_TOKEN_ID, 0), (2, FIRST_TOKEN_ID, 0)],
        [(1, FIRST_TOKEN_ID + 1, pb.FINISH_REASON_LENGTH)],
    ]


def test_streams_count_as_open_together_only_where_they_overlap():
    assert most_at_once([(0, 2), (1, 4), (3, 5), (5, 6)]) == 2


def test_tokens_and_events_are_reported_apart():
    run = Run(10, [Reply(0, 10, output_tokens=120_000, pauses_s=(0,) * 39_999)])
    report = Streams(run, most_open=1, server_cpu_s=2).render()
    assert "| tokens per CPU second | 60,000 | 50,000: met |" in report
    assert "| SSE events per CPU second | 20,000 |" in report
    assert "| streams open at once | 1 | 5,000: **missed** |" in report


@pytest.mark.slow
def test_the_real_server_streams_the_simulated_engines_text(tmp_path):
    model = fetch_model(str(real_or_random_llama(tmp_path)))
    result = asyncio.run(measure_streams(model, streams=20, output_tokens=30, step_s=0.001))
    assert [reply.output_tokens for reply in result.run.replies] == [30] * 20
    assert {reply.worker for reply in result.run.replies} == {"embedded-0"}
