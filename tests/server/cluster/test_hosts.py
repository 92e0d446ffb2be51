"""Servers and workers on hosts of their own, which are network namespaces."""

import contextlib

import pytest

from tests.server.cluster.joining import (
    LOBBY_FLAGS,
    VARIED,
    WITH_SECRET,
    RunningWorker,
    states,
    text_of,
    wait_for_states,
)
from tests.server.running_server import HEADRACE, TINY_FLAGS, RunningServer

# No other process has a port on these hosts.
PORTS = (7001, 7002)


@pytest.fixture(scope="module")
def hosts(network, tiny_checkpoint):
    """By address. Each has a worker that keeps dialling both of the home host's ports."""
    joins = [f"--join={network.home.address}:{port}" for port in PORTS]
    made = [network.add_host() for _ in range(2)]
    with contextlib.ExitStack() as workers:
        for host in made:
            program = (*host.prefix, *HEADRACE)
            workers.enter_context(
                RunningWorker(tiny_checkpoint, *joins, *TINY_FLAGS, program=program)
            )
        yield {host.address: host for host in made}


@pytest.fixture
def serve(network, hosts, tiny_checkpoint):
    with contextlib.ExitStack() as servers:

        def start(port):
            flags = *LOBBY_FLAGS, f"--join-host={network.home.address}", f"--join-port={port}"
            server = servers.enter_context(RunningServer(tiny_checkpoint, *flags, env=WITH_SECRET))
            wait_for_states(server.wait_until_ready(), "ready", "ready")
            return server

        yield start


def host_of(response, server):
    return server.workers()[response.headers["x-headrace-worker"]]["host"]


def test_a_restarted_server_finds_its_workers_and_their_caches(serve):
    prompts = [f"{topic} " * 300 for topic in ("mill", "race", "wheel", "weir")]
    doomed, bystander = map(serve, PORTS)
    homes = [host_of(doomed.complete(prompt=prompt), doomed) for prompt in prompts]
    assert len(set(homes)) == 2
    expected, stream = bystander.long_answer(**VARIED), bystander.long_stream(**VARIED)
    with doomed.stream_endlessly():
        doomed.process.kill()
        doomed.process.wait()
    assert text_of(stream) == expected
    assert bystander.metric("streams_moved_total") == 0

    again = serve(PORTS[0])
    # In an order in which taking turns would send some astray.
    for home, prompt in sorted(zip(homes, prompts, strict=True)):
        response = again.complete(prompt=prompt)
        assert host_of(response, again) == home
        assert response.json()["usage"]["prompt_tokens_details"]["cached_tokens"] > 250
    again.wait_for_metric("running_requests", 0)


def test_a_partition_and_then_a_lost_host_cost_a_stream_nothing(serve, hosts):
    server = serve(PORTS[0])
    names = set(server.workers())
    expected = server.long_answer(**VARIED)

    stream = server.long_stream(**VARIED)
    cut = hosts[host_of(stream.response, server)]
    cut.cut_off()
    assert text_of(stream) == expected
    assert sorted(states(server).values()) == ["lost", "ready"]
    server.wait_for_output(f"the worker on {cut.address} is lost: nothing came from it")
    cut.reconnect()
    wait_for_states(server, "ready", "ready")
    assert set(server.workers()) == names

    stream = server.long_stream(**VARIED)
    hosts[host_of(stream.response, server)].lose()
    assert text_of(stream) == expected
    assert server.metric("streams_moved_total") == 2
    (lost,) = [name for name, state in states(server).items() if state == "lost"]
    assert server.admin("DELETE", f"/{lost}").status_code == 204
    assert list(states(server).values()) == ["ready"]
