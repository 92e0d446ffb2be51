"""A real vLLM worker of two tensor-parallel ranks, on the CPU."""

import os
from pathlib import Path

import grpc
import pytest

from tests.engines.conformance.workers import MODEL_SIZES, Worker, engine_setup
from tests.requirements import require
from tests.server.running_server import eventually, has_ended
from tests.tiny_adapters import adapter_in, save_tiny_adapter
from tests.tiny_models import greedy_reference, save_tiny_model

pytestmark = pytest.mark.slow

PROMPTS = [[17, 4, 250, 33, 9], [7], list(range(300)) * 2]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, save_tiny_model(folder, **MODEL_SIZES)


@pytest.fixture(scope="module")
def worker(tiny):
    require(len(os.sched_getaffinity(0)) > 1, "two cores")
    engine, options, python = engine_setup("vllm", None)
    options |= {"tensor_parallel_size": 2, "enable_lora": True}
    with Worker(engine, tiny[0], options, python) as running:
        yield running


def test_two_ranks_give_the_tokens_that_the_conformance_suite_asks_of_one(worker, tiny):
    with worker.client() as client:
        assert "2 ranks" in client.description.compute_path
        texts = client.run(*(client.request(prompt, 12) for prompt in PROMPTS))
    assert texts == [greedy_reference(tiny[1], prompt, 12) for prompt in PROMPTS]


def test_an_adapter_that_both_ranks_refuse_leaves_them_in_step(worker, tiny, tmp_path):
    save_tiny_adapter(tmp_path / "bad", tiny[1], r=32)
    adapted = save_tiny_adapter(tmp_path / "good", tiny[1])
    with worker.client() as client:
        bad = client.request(PROMPTS[0], 6, adapter=adapter_in(tmp_path / "bad"))
        assert "max_lora_rank" in client.refusal(bad)
        text = client.generate(PROMPTS[0], 6, adapter=adapter_in(tmp_path / "good"))
    assert text == greedy_reference(adapted, PROMPTS[0], 6)


def test_a_killed_rank_ends_the_worker_and_leaves_no_shared_memory(worker):
    processes = worker.processes
    mapped = {Path(each.path) for process in processes for each in process.memory_maps()}
    shared = [file for file in mapped if file.parent == Path("/dev/shm") and file.exists()]
    assert any(file.name.startswith("psm_") for file in shared)
    for process in processes:
        shared += Path("/dev/shm").glob(f"__KMP_*_{process.pid}_*")
    _, second = (process for process in processes if "Worker_TP" in " ".join(process.cmdline()))
    with worker.client() as client:
        request = client.request(PROMPTS[0], 8000)
        client.send(request)
        client.read_until(lambda: client.tokens(request))
        second.kill()
        with pytest.raises(grpc.RpcError):
            list(client.call)
    assert eventually(lambda: all(map(has_ended, processes)))
    assert not any(file.exists() for file in shared)
