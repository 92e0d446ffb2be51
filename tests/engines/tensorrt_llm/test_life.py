"""The TensorRT-LLM worker's start and end, against the STAND-IN, not the real engine."""

import json
import shutil

import grpc
import pytest

from headrace.workers.usability import check_engine
from headrace_engines.contract import engine_pb2 as pb
from tests.engines.conformance.workers import STAND_IN, Worker, stand_in_python
from tests.server.running_server import eventually, has_ended
from tests.tiny_models import greedy_reference, save_tiny_model


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, save_tiny_model(folder)


@pytest.fixture
def start(tiny, tmp_path):
    def start(checkpoint=tiny[0], launcher="exec", **options):
        python = stand_in_python(tmp_path, launcher=launcher)
        return Worker("tensorrtllm", checkpoint, options, python)

    return start


def test_tritons_model_yaml_loads(start):
    yaml = {"backend": "pytorch", "tensor_parallel_size": 2, "pipeline_parallel_size": 3}
    cache = {"enable_block_reuse": False}
    with (
        start(**yaml, max_batch_size=7, kv_cache_config=cache) as worker,
        worker.client() as client,
    ):
        assert client.description.max_num_seqs == 7
        assert list(client.description.features) == [pb.FEATURE_LOGIT_BIAS]
        assert "PyTorch backend, 6 ranks" in client.description.compute_path
        assert [process.name() for process in worker.processes].count("sleep") == 6


def test_a_built_engine_goes_to_the_tensorrt_backend(start, tiny, tmp_path):
    config = {
        "pretrained_config": {"vocab_size": 301},
        "build_config": {"max_seq_len": 100, "max_batch_size": 3},
        "stand_in_checkpoint": str(tiny[0]),
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "rank0.engine").write_bytes(b"plan")
    with start(tmp_path) as worker, worker.client() as client:
        assert "TensorRT backend" in client.description.compute_path
        assert (client.description.max_model_len, client.description.max_num_seqs) == (100, 3)
        assert client.generate([4, 5], 6) == greedy_reference(tiny[1], [4, 5], 6)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_batch_siz": 1}, "no option 'max_batch_siz'; did you mean 'max_batch_size'?"),
        ({"max_num_seqs": "many"}, "max_batch_size: Input should be a valid integer"),
        ({"max_model_len": 9999}, "the model has only 512 positions"),
        ({"backend": "onnx"}, "backend must be pytorch or tensorrt"),
    ],
)
def test_a_failed_start_gives_the_root_reason(start, options, reason):
    with start(**options) as worker:
        assert reason in worker.error


def test_the_check_names_what_the_package_lacks(tmp_path):
    assert check_engine("tensorrtllm", stand_in_python(tmp_path)).usable
    changed = shutil.copytree(STAND_IN, tmp_path / "changed") / "tensorrt_llm"
    llm = changed / "llmapi/llm.py"
    llm.write_text(llm.read_text().replace("cache_salt=None", "salt=None"))
    (changed / "_tensorrt_engine.py").unlink()
    check = check_engine("tensorrtllm", stand_in_python(tmp_path, changed.parent))
    assert not check.usable
    assert "tensorrt_llm._tensorrt_engine.LLM, cache_salt of LLM.generate_async" in check.detail


def test_the_worker_ends_with_its_rank(start):
    with start() as worker, worker.client() as client:
        processes = worker.processes
        next(process for process in processes if process.name() == "sleep").kill()
        with pytest.raises(grpc.RpcError):
            list(client.call)
        assert eventually(lambda: all(map(has_ended, processes)))


def test_no_child_outlives_a_killed_worker(start):
    with start() as worker:
        processes = worker.processes
        assert "sleep" in [process.name() for process in processes]
        processes[0].kill()
        assert eventually(lambda: all(map(has_ended, processes)))


@pytest.mark.parametrize("launcher", ["exec", "nice"], ids=["directly", "under a wrapper"])
def test_a_stopped_worker_and_its_children_end_with_a_killed_server(start, launcher):
    with start(launcher=launcher) as worker:
        processes, folder = worker.processes, worker.socket.parent
        next(process for process in processes if process.name() == "sleep").parent().suspend()
        worker.server.kill()
        assert eventually(lambda: all(map(has_ended, processes)))
        assert not folder.exists()
