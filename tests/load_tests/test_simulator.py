import json
import random
from xml.etree import ElementTree

import msgspec
import pytest

from headrace.fleet.kv_router import KvRouter
from load_tests.simulator.experiment import Setup, paced, simulate
from load_tests.simulator.one_cache import one_cache_hit_rate
from load_tests.simulator.plot import plot
from load_tests.simulator.replay import replay
from load_tests.simulator.step_cost import (
    STORED_FIT,
    Fit,
    Terms,
    TimedStep,
    errors_on,
    fit_cost,
    seconds_for,
    terms_of,
)
from load_tests.simulator.trace import Request, SimulationError, overlay, read_trace
from load_tests.simulator.worker import Capacity, VirtualWorker

COST = Terms(steps=0.01, sequences=0, tokens=0.001, positions_read=0, positions_attended=0)


def chats(count, turns):
    """Each turn adds four blocks to a system prompt and the turns before it."""
    chance = random.Random(0)
    requests = []
    for turn in range(1, turns + 1):
        for chat in chance.sample(range(1, count + 1), count):
            blocks = (0, *range(chat * 100, chat * 100 + 4 * turn + 1))
            requests.append(Request(len(requests), 16 * len(blocks) - 8, 4, blocks))
    return requests


def test_a_trace_shrinks_to_one_kv_block_for_each_of_its_blocks(tmp_path):
    line = {"timestamp": 5000, "input_length": 1100, "output_length": 320, "hash_ids": [0, 7, 9]}
    path = tmp_path / "trace.jsonl"
    path.write_text(f"{json.dumps(line | {'timestamp': 7000})}\n{json.dumps(line)}\n")
    first, second = read_trace(path)
    assert first == Request(0, 34, 10, (0, 7, 9))
    assert second.arrival_s == 2
    assert len(first.as_submit().prompt_token_ids) == 34


def test_a_trace_that_does_not_say_what_its_prompts_share_is_refused(tmp_path):
    (tmp_path / "trace.jsonl").write_text('{"timestamp": 0, "input_length": 6, "output_length": 1}')
    with pytest.raises(SimulationError, match="needs hash_ids"):
        read_trace(tmp_path / "trace.jsonl")


def test_one_cache_evicts_the_end_of_the_oldest_prompt():
    requests = [Request(0, 33, 1, ids) for ids in ((1, 2, 3), (4, 5, 6), (1, 2, 3))]
    assert [one_cache_hit_rate(requests, blocks) for blocks in (2, 3, 4)] == [0, 16 / 99, 32 / 99]


def test_copies_of_a_trace_share_nothing():
    requests = overlay([Request(0, 33, 1, (1, 2, 3))], copies=3)
    assert one_cache_hit_rate(requests, 100) == 0
    assert replay(requests, [VirtualWorker(Capacity(), COST)], KvRouter()).hit_rate == 0


def test_virtual_time_is_the_sum_of_the_steps():
    worker = VirtualWorker(Capacity(step_tokens=64), COST)
    outcome = replay([Request(5, 100, 3, tuple(range(7)))], [worker], KvRouter())
    assert outcome.mean_first_token_s == pytest.approx(2 * 0.01 + 100 * 0.001)
    assert outcome.mean_request_s == pytest.approx(4 * 0.01 + 102 * 0.001)
    assert worker.busy_s == pytest.approx(outcome.mean_request_s)


def test_one_roomy_worker_hits_what_one_cache_does():
    requests = chats(5, 3)
    outcome = replay(requests, [VirtualWorker(Capacity(), COST)], KvRouter())
    assert outcome.hit_rate == one_cache_hit_rate(requests, 1024) > 0.4


def test_a_prompt_that_no_worker_can_hold_ends_the_run():
    with pytest.raises(SimulationError, match="no room"):
        replay(chats(1, 1), [VirtualWorker(Capacity(blocks=2), COST)], KvRouter())


def test_the_pace_gives_the_offered_load():
    requests = [Request(second, 90, 1, tuple(range(6))) for second in range(100)]
    duration_s = paced(requests, 4, Setup(COST, offered_load=0.5))[-1].arrival_s
    assert duration_s == pytest.approx(100 * 0.1 / 4 / 0.5)


def test_the_kv_router_keeps_the_hits_that_round_robin_loses_and_the_plot_shows_both():
    setup = Setup(COST, Capacity(blocks=400))
    kv, blind = (simulate(chats(64, 5), 8, router, setup) for router in ("kv", "round-robin"))
    assert kv.share_of_one_cache > 0.9 > 0.5 > blind.share_of_one_cache
    assert kv.mean_first_token_s < blind.mean_first_token_s
    dots = ElementTree.fromstring(plot([kv, blind])).findall("./{*}g/{*}circle")
    assert len(dots) == 4
    assert float(dots[0].attrib["cy"]) < float(dots[1].attrib["cy"])


def test_the_fit_recovers_a_known_cost():
    chance, cost = random.Random(0), Terms(0.01, 0.001, 0.002, 1e-6, 2e-7)
    shapes = [
        terms_of((chance.randrange(2000), chance.randint(1, 200)) for _ in range(1 + step % 5))
        for step in range(40)
    ]
    steps = [TimedStep(terms, seconds_for(terms, cost)) for terms in shapes]
    assert fit_cost(steps) == pytest.approx(cost)
    assert errors_on(steps, Terms(*(1.1 * each for each in cost))).median == pytest.approx(0.1)


def test_the_stored_fit_has_every_term_and_none_negative():
    assert min(msgspec.json.decode(STORED_FIT.read_bytes(), type=Fit).cost) >= 0
