"""Chooses the cores of one model's workers. Their memory follows, as they first touch it."""

from collections.abc import Iterator, Sequence

from headrace.workers.hardware import Core, Machine

Cpus = tuple[int, ...]


def share_cores(machine: Machine, workers: int) -> list[Cpus]:
    """No worker has part of one node and part of another. A lone one is not pinned."""
    nodes = list(machine.nodes.values())
    if workers == 1 or not nodes:
        return [()] * workers
    if workers <= len(nodes):
        return list(_cut([_cpus(node) for node in nodes], workers))
    counts = [0] * len(nodes)
    for _ in range(workers):
        counts[max(range(len(nodes)), key=lambda at: len(nodes[at]) / (counts[at] + 1))] += 1
    return [cpus for node, count in zip(nodes, counts, strict=True) for cpus in _cut(node, count)]


def cores_near(machine: Machine, gpus: Sequence[int]) -> Cpus:
    """All of their nodes'. Empty where that is every core, or is not known."""
    near = {machine.gpus[gpu].node for gpu in gpus}
    if not near < machine.nodes.keys():
        return ()
    return _cpus([core for node, cores in machine.nodes.items() if node in near for core in cores])


def _cut(parts: Sequence[Core], workers: int) -> Iterator[Cpus]:
    """Neighbours go together. With more workers than parts, workers share."""
    for worker in range(workers):
        begin, end = (len(parts) * edge // workers for edge in (worker, worker + 1))
        yield _cpus(parts[begin : max(end, begin + 1)])


def _cpus(cores: Sequence[Core]) -> Cpus:
    return tuple(cpu for core in cores for cpu in core)
