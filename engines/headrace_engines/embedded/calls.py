"""The servers' calls: which streams each has, and what it has yet to be told."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..contract import engine_pb2 as pb
from ..contract.worker import Call
from .blocks import BlockPool, CacheChange
from .stream import Stream


@dataclass(eq=False, slots=True)
class Caller:
    streams: dict[int, Stream] = field(default_factory=dict)
    deltas: list[pb.StreamDelta] = field(default_factory=list)
    knows_cache: bool = False


def report(callers: dict[Call, Caller], common: pb.Step, pool: BlockPool) -> None:
    """Sends each the common part of a step, with its own deltas and its own view of the cache."""
    changes = _events(pool.take_changes())
    streams = common.load.running + common.load.waiting
    for call, caller in callers.items():
        events = changes if caller.knows_cache else _events(pool.snapshot())
        step = pb.Step(deltas=caller.deltas, cache_events=events)
        step.MergeFrom(common)
        step.load.other_streams = streams - len(caller.streams)
        call.send(step)
        caller.deltas.clear()
        caller.knows_cache = True


def _events(changes: Iterable[CacheChange]) -> list[pb.CacheEvent]:
    return [
        pb.CacheEvent(stored=block_hash) if stored else pb.CacheEvent(evicted=block_hash)
        for block_hash, stored in changes
    ]
