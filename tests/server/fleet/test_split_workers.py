"""Split prefill through the real server, on real workers."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.server.running_server import ADMIN_FLAG, TINY_FLAGS, RunningServer, eventually

SAMPLED = {"temperature": 1, "seed": 7, "max_tokens": 24, "ignore_eos": True}


def long_prompt(topic):
    return [topic + (7 * place) % 1000 for place in range(600)]


@pytest.fixture(scope="module")
def split(tiny_checkpoint):
    with RunningServer(tiny_checkpoint, *TINY_FLAGS, ADMIN_FLAG, "--prefill-replicas=1") as running:
        yield running.wait_until_ready()


def answer(server, prompt):
    response = server.complete(prompt=prompt, **SAMPLED)
    assert response.status_code == 200, response.text
    return response.json()


def test_blocks_come_from_the_prefill_worker_and_the_answer_is_the_same(split, server):
    prompt = long_prompt(100)
    before = split.metric("kv_transferred_tokens_total")
    first, again = answer(split, prompt), answer(split, prompt)

    assert first["choices"] == again["choices"] == answer(server, prompt)["choices"]
    assert split.metric("kv_transferred_tokens_total") - before == 592
    cached = [each["usage"]["prompt_tokens_details"]["cached_tokens"] for each in (first, again)]
    assert cached == [0, 592]


def test_a_short_prompt_stays_local(split):
    before = split.metric("split_prefills_total")
    answer(split, [5, 6, 7])
    assert split.metric("split_prefills_total") == before


def test_a_prefill_worker_that_dies_costs_no_answer(split, server):
    ((name, status),) = [each for each in split.workers().items() if each[1]["role"] == "prefill"]
    process, prompt = psutil.Process(status["pid"]), long_prompt(200)
    process.suspend()
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(answer, split, prompt)
        eventually(lambda: split.workers()[name]["streams"])
        process.kill()
        assert asked.result()["choices"] == answer(server, prompt)["choices"]
    assert split.metric("split_fallbacks_total") == 1
    split.wait_for_metric("workers_ready", 2)
