"""The text of `headrace plan`."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from headrace.fleet.replicas import worker_kind
from headrace.repository.layout.tensors import TensorSource
from headrace.repository.placement.capacity import cache_sizes
from headrace.repository.placement.footprint import count_of
from headrace.repository.placement.needs import places_itself
from headrace.repository.placement.place import Placement
from headrace.repository.source import ModelSource
from headrace.workers.hardware import Link, Machine
from headrace_engines.contract.sizing import BLOCK_SIZE, Sizes, size_text

_Placed = Sequence[tuple[ModelSource | TensorSource, Sequence[Placement]]]

_LINKS = {
    Link.NVLINK: "NVLink",
    Link.PCIE_SWITCH: "a PCIe switch",
    Link.PCIE: "PCIe",
    Link.ACROSS_NODES: "PCIe, across NUMA nodes",
}
_HEADS = ("worker", "on", "cores", "share", "weights", "KV cache", "KV tokens", "context")


def report(machine: Machine, placed: _Placed, stream_tokens: int) -> list[str]:
    lines = [*_machine_lines(machine), ""]
    language = [placements for source, placements in placed if isinstance(source, ModelSource)]
    sizes = iter(cache_sizes(machine, language))
    for source, placements in placed:
        title = f"{source.name}, version {source.version}"
        if isinstance(source, TensorSource):
            lines += [f"{title}: {_instances_text(machine, placements)}", ""]
            continue
        if not placements:
            next(sizes)
            lines += [f"{title}: no workers of its own", ""]
            continue
        numbers: Counter[str] = Counter()
        rows = [[*_HEADS, f"streams of {stream_tokens:,}"]]
        for each, size in zip(placements, next(sizes), strict=True):
            assert each.need.group is not None
            kind = worker_kind(each.need.group.engine, each.need.group.role)
            name = f"{kind}-{numbers[kind]}"
            numbers[kind] += 1
            rows.append(
                [name, *_place_cells(machine, each), *_size_cells(each, size, stream_tokens)]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += [
            title,
            *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
            "",
        ]
    if any(not each.need.footprint.is_exact for placements in language for each in placements):
        lines += ["~ is an estimate, and ? could not be told: the engine decides as it loads.", ""]
    return lines


def _machine_lines(machine: Machine) -> list[str]:
    cores, nodes = sum(map(len, machine.nodes.values())), len(machine.nodes)
    parts = [f"{cores} core{'s' * (cores > 1)}" + f" in {nodes} NUMA nodes" * (nodes > 1)] * bool(
        cores
    )
    parts += [f"{size_text(machine.memory_bytes)} of memory available"]
    parts += ["no GPU"] * (not machine.gpus)
    kinds: dict[str, list[int]] = {}
    for at, gpu in enumerate(machine.gpus):
        facts = [size_text(gpu.memory_bytes) if gpu.memory_bytes else "memory not known"]
        facts += [f"{size_text(gpu.used_bytes)} in use"] * (gpu.used_bytes >= 10**8)
        facts += [f"NUMA node {gpu.node}"] * (nodes > 1 and gpu.node is not None)
        kinds.setdefault(", ".join([gpu.name] * (not machine.is_described) + facts), []).append(at)
    return [
        f"{'The described' if machine.is_described else 'This'} machine: {', '.join(parts)}",
        *(f"  {_gpus_text(gpus)}: {kind}" for kind, gpus in kinds.items()),
    ]


def _instances_text(machine: Machine, placements: Sequence[Placement]) -> str:
    on_gpus = [each for each in placements if each.gpus]
    places = [f"{len(placements) - len(on_gpus)} on the CPU"] * (len(on_gpus) < len(placements))
    if on_gpus:
        gpus = sorted({each.gpus[0] for each in on_gpus})
        kept = min(each.bytes_on(machine, each.gpus[0]) for each in on_gpus)
        places.append(f"{len(on_gpus)} on {_gpus_text(gpus)}, with {size_text(kept)} kept for each")
    return f"instances, {' and '.join(places) or 'none'}"


def _place_cells(machine: Machine, placement: Placement) -> list[str]:
    need, cpus = placement.need, set(placement.cores)
    if placement.gpus:
        links = [machine.link(*pair) for pair in itertools.combinations(placement.gpus, 2)]
        on = _gpus_text(placement.gpus) + (f" by {_LINKS[max(links)]}" if links else "")
    elif need.group is not None and places_itself(need.group.options):
        on = "the engine's choice"
    else:
        on = "CPU" + f", {need.ranks} ranks" * (need.ranks > 1)
    nodes = [node for node, cores in machine.nodes.items() if any(cpus & set(c) for c in cores)]
    cores = _ranges(sorted(cpus)) + f" (node {_ranges(nodes)})" * (len(machine.nodes) > 1)
    share = placement.utilization
    return [on, cores if cpus else "all", "" if share is None else f"{share:g}"]


def _size_cells(placement: Placement, sizes: Sizes | None, stream_tokens: int) -> list[str]:
    need, demand = placement.need, placement.need.footprint.demand
    assert demand is not None
    assert need.group is not None
    about = "" if need.footprint.is_exact else "~"
    weights = about + size_text(demand.weight_bytes * need.ranks) if demand.weight_bytes else "?"
    if sizes is None:
        return [weights, "?", "?", "?", "?"]
    streams = sizes.blocks // -(-min(stream_tokens, sizes.max_model_len) // BLOCK_SIZE)
    has_limit = need.footprint.is_exact or count_of(need.group.options, "max_num_seqs")
    is_limited = has_limit and demand.max_num_seqs <= streams
    return [
        weights,
        about + size_text(sizes.blocks * demand.block_bytes * need.ranks),
        f"{about}{sizes.blocks * BLOCK_SIZE:,}",
        f"{sizes.max_model_len:,}",
        f"{demand.max_num_seqs:,} (max_num_seqs)" if is_limited else f"{about}{streams:,}",
    ]


def _gpus_text(gpus: Sequence[int]) -> str:
    return f"GPU{'s' * (len(gpus) > 1)} {_ranges(gpus)}"


def _ranges(numbers: Iterable[int]) -> str:
    """Such as 0-3,8."""
    groups = itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in run] for _, run in groups]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
