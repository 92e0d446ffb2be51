"""The simulated engine keeps the contract, and the figures tell tokens from events."""

import asyncio

import pytest

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.worker import Call
from load_tests.chat.model import fetch_model
from load_tests.fleet.simulated_engine import FIRST_TOKEN_ID, SimulatedEngine
from load_tests.fleet.simulated_servers import Layout
from load_tests.fleet.streams import Load, Streams, StreamsRun, measure_streams
from tests.engines.driver import unpacked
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
        for step in map(unpacked, call.steps())
    ] == [
        [(1, FIRST_TOKEN_ID, 0), (2, FIRST_TOKEN_ID, 0)],
        [(1, FIRST_TOKEN_ID + 1, pb.FINISH_REASON_LENGTH)],
    ]


def test_tokens_and_events_are_reported_apart():
    run = StreamsRun(
        Load(100, 1200, 0.1),
        Layout(),
        100,
        events=40_000,
        wall_s=10,
        main_cpu_s=0.6,
        server_cpu_s=1,
    )
    report = Streams([run]).render()
    assert "| tokens per CPU second | 120,000 (100,000: met) |" in report
    assert "| SSE events per CPU second | 40,000 |" in report
    assert "| main processes' CPU for a token, µs | 5.0 |" in report
    assert "| streams open at once | 100 (10,000: **missed**) |" in report


@pytest.mark.slow
@pytest.mark.parametrize("layout", [Layout(stream_processes=1), Layout(servers=2)])
def test_real_servers_stream_the_simulated_engines_text(tmp_path, layout):
    model = fetch_model(str(real_or_random_llama(tmp_path)))
    [run] = asyncio.run(measure_streams(model, [Load(20, 30, 0.001)], [layout])).runs
    assert 20 <= run.events <= 20 * 30
    assert 1 <= run.most_open <= 20
