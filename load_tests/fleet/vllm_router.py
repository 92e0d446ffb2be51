"""The peer router: how it is started, and whether it could see the prompts that it routed."""

from collections.abc import Sequence
from pathlib import Path

from load_tests.chat.local import HOST
from load_tests.chat.process import ServerProcess
from load_tests.chat.servers import Launch
from load_tests.fleet.scrape import counter

# It gets a chat's tokens from a render route of its workers. `vllm serve` has one with this flag.
RENDER_FLAG = "--enable-scale-out"


def launch(program: Path, backends: Sequence[ServerProcess]) -> Launch:
    return Launch(
        program,
        [
            *("--host", HOST, "--prometheus-host", HOST, "--policy", "cache_aware"),
            *("--worker-urls", *(f"http://{HOST}:{backend.port}" for backend in backends)),
            *("--worker-startup-check-interval", 1, "--log-level", "warning"),
        ],
        [],
        "/health",
        port_flags=("--port", "--prometheus-port"),
    )


async def blind_decisions(router: ServerProcess) -> int:
    """Without a prompt's tokens it routes by load alone, and says so only in its metrics."""
    name = "vllm_router_prefix_routing_decisions_total"
    return await counter(router, name, outcome="missing_tokens")
