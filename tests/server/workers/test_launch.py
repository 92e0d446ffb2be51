"""What a worker is started with: its interpreter, cores and GPUs."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

import psutil
import pytest

from headrace.core.errors import OperatorError
from headrace.workers.environments import interpreter_for
from headrace.workers.process import WorkerPlan, WorkerProcess
from tests.server.running_server import eventually, has_ended

READY = """echo '{"state": "ready"}'"""


@contextlib.contextmanager
def started(checkpoint=Path(), **plan):
    with asyncio.Runner() as runner:
        worker = WorkerProcess(WorkerPlan("embedded", checkpoint, {}, **plan))
        try:
            runner.run(worker.wait_until_ready(lambda *_: None))
            yield worker
        finally:
            runner.run(worker.stop())


@pytest.fixture
def script(tmp_path):
    def write(text):
        file = tmp_path / "python"
        file.write_text(f"#!/bin/sh\n{text}\n")
        file.chmod(0o755)
        return str(file)

    return write


def test_a_worker_keeps_to_its_cores(tiny_checkpoint):
    core = max(os.sched_getaffinity(0))
    with started(tiny_checkpoint, cores=(core,)) as worker:
        threads = psutil.Process(worker.pid).threads()
        assert {cpu for thread in threads for cpu in os.sched_getaffinity(thread.id)} == {core}


def test_a_core_that_is_not_there_is_named():
    with pytest.raises(OperatorError, match=r"cores \[0, 9999\]"), started(cores=(0, 9999)):
        pass


@pytest.mark.parametrize(
    ("visible", "gpus", "seen"),
    [(None, ("GPU-b", "GPU-a"), "GPU-b,GPU-a"), ("4", (), ""), ("4", None, "4")],
)
def test_a_worker_sees_only_its_gpus(script, monkeypatch, visible, gpus, seen):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with started(interpreter=script(f"{READY}; cat >/dev/null"), gpus=gpus) as worker:
        assert psutil.Process(worker.pid).environ()["CUDA_VISIBLE_DEVICES"] == seen


def test_another_interpreter_is_lent_the_engines_and_nothing_else(script, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with started(interpreter=script(f"{READY}; cat >/dev/null")) as worker:
        (lent,) = Path(psutil.Process(worker.pid).environ()["PYTHONPATH"]).iterdir()
        assert lent.name == "headrace_engines"
    assert not worker.socket_path.parent.exists()
    assert Path(sys.modules["headrace_engines"].__file__).exists()


def test_stopping_ends_the_children_of_a_worker_that_exits_by_itself(script):
    with started(interpreter=script(f"sleep 600 & {READY}; read spec; read end")) as worker:
        (child,) = psutil.Process(worker.pid).children()
    assert eventually(lambda: has_ended(child))


def test_a_stopped_worker_can_be_killed_with_its_children(script):
    with started(interpreter=script(f"sleep 600 & {READY}; wait")) as worker:
        processes = [psutil.Process(worker.pid), *psutil.Process(worker.pid).children()]
        processes[0].suspend()
        worker.kill()
        assert eventually(lambda: all(map(has_ended, processes)))


def test_the_interpreter_is_the_chosen_then_the_installed_then_our_own(
    script, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with pytest.raises(OperatorError, match="`headrace engines install tensorrt-llm`"):
        interpreter_for("tensorrtllm", None)
    (tmp_path / "tensorrt_llm.py").write_text("raise SystemExit('it must not be imported')")
    monkeypatch.syspath_prepend(tmp_path)
    assert interpreter_for("tensorrtllm", None) == sys.executable
    installed = tmp_path / "headrace/engines/tensorrtllm/bin/python"
    installed.parent.mkdir(parents=True)
    installed.symlink_to(sys.executable)
    assert interpreter_for("tensorrtllm", None) == str(installed)
    chosen = script("exit 1")
    assert interpreter_for("tensorrtllm", chosen) == chosen
