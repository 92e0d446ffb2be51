"""Which server is started how, and for which loads."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from load_tests.chat.servers import LONG_CONTEXT_TOKENS, Headrace, Server, Setup, Vllm

Load = Literal["short", "turns", "long"]


@dataclass(frozen=True)
class Visit:
    """One server process."""

    server: Server
    setup: Setup
    loads: Collection[Load]
    extra_arguments: Sequence[str]

    def __str__(self) -> str:
        setup = self.setup
        widths = f"{setup.width} with {setup.kv_width} KV"
        return f"{self.server.name}, {setup.model.name}, {widths}: {', '.join(self.loads)}"


def visits(
    server: Server,
    setup: Setup,
    loads: Sequence[Load],
    long_streams: int,
    extra_arguments: Sequence[str],
) -> Iterator[Visit]:
    """`setup` is that of the short loads."""
    short_loads = [load for load in loads if load != "long"]
    # One more context than streams, so that no cache is short of a block.
    long = replace(setup, max_streams=long_streams + 1, context_tokens=LONG_CONTEXT_TOKENS)
    if isinstance(server, Vllm) and "long" in loads:
        # It takes minutes to start, and its paged cache suits both. The others take a second, and
        # llama-server would need the long context for each of its slots.
        room = max(setup.kv_cache_tokens, long.kv_cache_tokens)
        both = replace(long, max_streams=max(setup.max_streams, long_streams))
        yield Visit(server, replace(both, cache_limit_tokens=room), loads, extra_arguments)
        return
    if short_loads:
        yield Visit(server, setup, short_loads, extra_arguments)
    if "long" in loads:
        yield Visit(server, long, ["long"], extra_arguments)
        if isinstance(server, Headrace):
            yield Visit(server, replace(long, kv_width="int8"), ["long"], extra_arguments)
