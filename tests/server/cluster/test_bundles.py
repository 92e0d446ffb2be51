import pytest

from headrace.core.errors import OperatorError
from headrace.repository.ray.bundles import Resources, bundle_of, refuse_misfit
from headrace.repository.source import Instances, WorkerGroup

GPU_NODES = [Resources(8), Resources(64, 8), Resources(64, 8)]
CPU_NODES = [Resources(6), Resources(6)]


@pytest.mark.parametrize(
    ("options", "nodes", "workers", "bundle"),
    [
        ({"tensor_parallel_size": 2, "pipeline_parallel_size": 2}, GPU_NODES, 1, Resources(4, 4)),
        ({"device": "cpu"}, GPU_NODES, 1, Resources(4)),
        ({}, CPU_NODES, 4, Resources(3)),
        ({}, CPU_NODES, 100, Resources(1)),
        ({"num_threads": 5}, CPU_NODES, 4, Resources(5)),
    ],
)
def test_a_worker_asks_for_all_its_ranks_at_once(options, nodes, workers, bundle):
    assert bundle_of(WorkerGroup("vllm", options), nodes, workers) == bundle


def test_a_worker_that_would_choose_its_own_place_is_refused():
    with pytest.raises(OperatorError, match="remove distributed_executor_backend"):
        bundle_of(WorkerGroup("vllm", {"distributed_executor_backend": "ray"}), GPU_NODES, 1)
    with pytest.raises(OperatorError, match="Ray chooses the GPUs"):
        bundle_of(WorkerGroup("vllm", {}, (Instances(1, gpus=(3,)),)), GPU_NODES, 1)


def test_a_cluster_that_cannot_hold_the_workers_is_refused_with_the_numbers():
    refuse_misfit([Resources(3, 3)] * 4 + [Resources(8)], GPU_NODES)
    with pytest.raises(OperatorError, match=r"only 4 of its 5 .* 2 with 64 CPUs and 8 GPUs"):
        refuse_misfit([Resources(3, 3)] * 5, GPU_NODES)
    with pytest.raises(OperatorError, match=r"16 GPUs on one node.*lower tensor_parallel_size"):
        refuse_misfit([Resources(16, 16)], GPU_NODES)
