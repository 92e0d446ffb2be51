"""A server that is missing or fails is an error, and none is left running."""

import asyncio
import contextlib
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from load_tests.chat.process import spawn
from load_tests.chat.results import BenchmarkError
from load_tests.chat.servers import Launch
from tests.server.running_server import eventually, has_ended

LEAVES_A_CHILD = """
import subprocess, sys
child = subprocess.Popen(["sleep", "600"])
open(sys.argv[1], "w").write(str(child.pid))
sys.exit("no such model")
"""


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(BenchmarkError, match="llama-server does not exist"):
        Launch(tmp_path / "llama-server", [], [], "/health")


def test_a_failed_start_shows_the_log_and_leaves_no_process(tmp_path):
    launch = Launch(Path(sys.executable), ["-c", LEAVES_A_CHILD, tmp_path / "pid"], [], "/health")
    with (
        pytest.raises(BenchmarkError, match=r"(?s)status 1.*\nno such model"),
        spawn(launch, []) as server,
    ):
        asyncio.run(server.seconds_to_ready(launch.ready_path))
    child = int((tmp_path / "pid").read_text())
    # A process that has been killed ends only when it next gets a core.
    with contextlib.suppress(psutil.NoSuchProcess):
        eventually(partial(has_ended, psutil.Process(child)))


def test_only_the_servers_own_child_can_be_killed():
    sleeper = Launch(Path(sys.executable), ["-c", "import time; time.sleep(60)"], [], "/health")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        with pytest.raises(BenchmarkError, match="not a child"), spawn(sleeper, []) as server:
            server.kill_child(bystander.pid)
        assert bystander.poll() is None
