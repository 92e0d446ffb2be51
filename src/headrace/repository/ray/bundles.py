"""What a worker asks of a Ray cluster, and whether the cluster's nodes can hold them all."""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.core.errors import OperatorError
from headrace.repository.placement.footprint import ranks_of
from headrace.repository.placement.needs import places_itself
from headrace.repository.source import WorkerGroup

# Unless told otherwise, a model leaves the rest of a large cluster to others.
_USUAL_CPUS_A_RANK = 4


class Resources(NamedTuple):
    cpus: int
    gpus: int = 0

    def holds(self, other: "Resources") -> bool:
        return self.cpus >= other.cpus and self.gpus >= other.gpus

    def __str__(self) -> str:
        cpus = f"{self.cpus} CPU{'s' * (self.cpus != 1)}"
        return f"{cpus} and {self.gpus} GPU{'s' * (self.gpus != 1)}" if self.gpus else cpus


def bundle_of(group: WorkerGroup, nodes: Sequence[Resources], workers: int) -> Resources:
    """One for all of a worker's ranks, which so share a node. The model may have `workers`."""
    if any(each.kind == "gpu" or each.gpus for each in group.instances):
        raise OperatorError("Ray chooses the GPUs: use KIND_MODEL, and name none")
    if places_itself(group.options):
        raise OperatorError(
            "with --ray-address a worker stays on one node: remove distributed_executor_backend "
            "and nnodes, or run it with `headrace worker`"
        )
    ranks, device = ranks_of(group.options), group.options.get("device", "auto")
    if device == "cuda" or (device != "cpu" and any(node.gpus for node in nodes)):
        return Resources(ranks, ranks)
    if isinstance(threads := group.options.get("num_threads"), int) and threads > 0:
        return Resources(threads * ranks)
    sizes = range(_USUAL_CPUS_A_RANK * ranks, 0, -1)
    return Resources(next((n for n in sizes if sum(e.cpus // n for e in nodes) >= workers), 1))


def placeable(bundles: Sequence[Resources], nodes: Sequence[Resources]) -> int:
    """How many of them fit, the largest first."""
    left, placed = sorted(nodes, key=lambda node: node[::-1]), 0
    for bundle in sorted(bundles, key=lambda bundle: bundle[::-1], reverse=True):
        for at, node in enumerate(left):
            if node.holds(bundle):
                left[at] = Resources(node.cpus - bundle.cpus, node.gpus - bundle.gpus)
                placed += 1
                break
    return placed


def refuse_misfit(bundles: Sequence[Resources], nodes: Sequence[Resources]) -> None:
    kinds = sorted(set(nodes), reverse=True)
    has = "the Ray cluster's nodes are " + ", ".join(f"{nodes.count(n)} with {n}" for n in kinds)
    for bundle in bundles:
        if not any(node.holds(bundle) for node in nodes):
            settings = "tensor_parallel_size or pipeline_parallel_size"
            raise OperatorError(
                f"a worker needs {bundle} on one node, as its ranks cannot span nodes, but {has}: "
                f"lower {settings if bundle.gpus else 'num_threads, ' + settings}"
            )
    if (count := placeable(bundles, nodes)) < len(bundles):
        needs = ", ".join(f"{bundles.count(each)} of {each}" for each in dict.fromkeys(bundles))
        raise OperatorError(
            f"only {count} of its {len(bundles)} workers fit ({needs}), as {has}: "
            "ask for fewer replicas, or add nodes"
        )
