"""A real Ray cluster, whose nodes are network namespaces with no route out."""

import contextlib
import json
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.server.cluster.joining import (
    VARIED,
    fine_tuned,
    load_again,
    states,
    text_of,
    wait_for_states,
)
from tests.server.running_server import (
    ADMIN_FLAG,
    ENDLESS,
    TINY_FLAGS,
    environment,
    eventually,
    run_headrace,
)

pytestmark = pytest.mark.slow

# Even when given their address, Ray's processes look up the route to a public one, for a message.
# The variable stops that in those that are started, but this one must not see it to join a cluster.
RAY = """
import os
from ray._private import services
from ray.scripts.scripts import main
services.node_ip_address_from_perspective = lambda *_: {address!r}
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
main()
"""
NO_ACCELERATORS = ("--num-gpus=0", '--resources={"TPU": 0}')
# Ray would take half a minute to find a node dead.
QUICK = {"health_check_period_ms": 1000, "health_check_timeout_ms": 2000}
WITHOUT_RAY = "import sys; sys.modules['ray'] = None; from headrace.cli.entry import main; main()"


class RayNodes:
    """The head is the home host, and every node has one CPU."""

    def __init__(self, network, folder):
        self.address = f"{network.home.address}:6379"
        self.flags = f"--ray-address={self.address}", f"--join-host={network.home.address}"
        self.hosts = {}
        self._network, self._folder = network, folder
        # Without this file the head asks the clouds' metadata services, even with statistics off.
        (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        head = "--head", "--include-dashboard=false", "--no-monitor", f"--temp-dir={folder}"
        self._start(network.home, *head, f"--system-config={json.dumps(QUICK)}")

    def add(self):
        return self._start(self._network.add_host(), f"--address={self.address}")

    def running(self, word, hosts=None):
        """How many of the nodes' processes have it in their command line."""
        count = 0
        for process in (each for host in hosts or self.hosts.values() for each in host.processes()):
            with contextlib.suppress(psutil.Error):
                count += any(part.startswith(word) for part in process.cmdline())
        return count

    def _start(self, host, *flags):
        ray = (
            sys.executable,
            "-c",
            RAY.format(address=host.address),
            "start",
            "--disable-usage-stats",
        )
        node = f"--node-ip-address={host.address}", "--num-cpus=1", "--object-store-memory=80000000"
        log = self._folder / f"{host.address}.log"
        with log.open("w") as output:
            ended = subprocess.run(
                [*host.prefix, *ray, *node, *NO_ACCELERATORS, *flags],
                env=environment(RAY_USAGE_STATS_ENABLED="0", HOME=str(self._folder)),
                stdout=output,
                stderr=output,
                check=False,
            )
        assert ended.returncode == 0, log.read_text()
        self.hosts[host.address] = host
        return host


@pytest.fixture(scope="module")
def ray(network):
    # Short, for Ray's sockets.
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        nodes = RayNodes(network, Path(folder))
        try:
            nodes.add()
            yield nodes
        finally:
            for host in nodes.hosts.values():
                host.kill_processes()


def assert_nothing_is_left(ray):
    words = "ray::Actor", "headrace_engines.", "headrace.repository.ray.driver"
    eventually(lambda: not any(map(ray.running, words)))


def test_a_cluster_that_is_too_small_is_refused_with_the_numbers(ray, tiny_checkpoint):
    ended = run_headrace("serve", tiny_checkpoint, *ray.flags, "--replicas=3")
    assert ended.returncode == 1
    assert "only 2 of its 3 workers fit (3 of 1 CPU)" in ended.stderr
    assert "nodes are 2 with 1 CPU" in ended.stderr


@pytest.mark.parametrize(
    ("port", "cause"),
    [(6379, "cannot reach this server's loopback"), (6380, "cannot reach Ray at")],
)
def test_a_cluster_that_cannot_be_used_is_refused(ray, network, tiny_checkpoint, port, cause):
    ended = run_headrace("serve", tiny_checkpoint, f"--ray-address={network.home.address}:{port}")
    assert ended.returncode == 1
    assert cause in ended.stderr


def test_without_ray_the_extra_is_named(tiny_checkpoint):
    command = sys.executable, "-c", WITHOUT_RAY, "serve", tiny_checkpoint, "--ray-address=auto"
    ended = subprocess.run(command, env=environment(), capture_output=True, text=True, check=False)
    assert "pip install '.[ray]'" in ended.stderr


def test_replicas_on_ray_follow_the_load_and_end_with_a_killed_server(ray, start_tiny):
    scaling = "--max-replicas=2", "--max-num-seqs=1", "--scale-down-secs=1"
    server = start_tiny(*ray.flags, *scaling, ADMIN_FLAG)
    with server.stream_endlessly():
        second = server.send_unread(**ENDLESS, stream=True)
        wait_for_states(server, "ready", "ready")
        assert ray.running("headrace_engines.") == 2
        second.close()
    wait_for_states(server, "ready")
    eventually(lambda: ray.running("headrace_engines.") == 1)
    assert server.complete().status_code == 200
    server.process.kill()
    assert_nothing_is_left(ray)
    # This fits only if the placement group is gone too.
    assert start_tiny(*ray.flags, "--replicas=2").complete().status_code == 200


def test_a_parallel_group_runs_on_one_node(ray, start_server, tiny_checkpoint):
    flags = [each for each in TINY_FLAGS if not each.startswith("--num-threads")]
    server = start_server(tiny_checkpoint, *flags, *ray.flags, "--tensor-parallel-size=2")
    server.wait_for_output("Worker .*2 ranks")
    assert server.complete().status_code == 200
    assert sorted(ray.running("headrace_engines.", [host]) for host in ray.hosts.values()) == [0, 2]


def test_on_a_full_cluster_a_new_version_takes_over_one_replica_at_a_time(
    ray, start_server, tiny_checkpoint, tmp_path
):
    model = shutil.copytree(tiny_checkpoint, tmp_path / "tiny/1").parent
    (model / "1/model.json").write_text('{"max_model_len": 512, "max_num_seqs": 1}')
    (model / "serving.toml").write_text('[[extra_workers]]\nrole = "prefill"\n')
    control = "--model-control-mode=explicit", "--load-model=tiny", ADMIN_FLAG
    server = start_server("--model-repository", tmp_path, *control, *ray.flags)
    before = server.complete(prompt="mill " * 400).json()["choices"]
    assert server.metric("kv_transferred_tokens_total") > 300
    fine_tuned(model / "1", model / "2")
    assert load_again(server).status_code == 200
    server.wait_for_output("one at a time")
    assert states(server) == {"embedded-0": "ready", "embedded-prefill-0": "ready"}
    assert server.complete(prompt="mill " * 400).json()["choices"] != before


def test_a_lost_node_costs_a_stream_nothing_and_its_worker_is_replaced(ray, network, start_tiny):
    server = start_tiny(*ray.flags, "--replicas=2", ADMIN_FLAG)
    names = {worker["host"]: name for name, worker in server.workers().items()}
    assert names.keys() == ray.hosts.keys()
    at_home = f"/{names.pop(network.home.address)}"
    ((address, name),) = names.items()
    expected = server.long_answer(**VARIED)

    server.admin("PATCH", at_home, json={"draining": True})
    stream = server.long_stream(**VARIED)
    server.admin("PATCH", at_home, json={"draining": False})
    ray.hosts[address].lose()
    spare = ray.add()
    assert text_of(stream) == expected
    assert server.metric("streams_moved_total") == 1
    wait_for_states(server, "ready", "ready")
    assert server.workers()[name]["host"] == spare.address
    server.process.terminate()
    assert server.process.wait(30) == 0
    assert_nothing_is_left(ray)
