"""An LLM's first load. The engine is a stand-in that says a few lines, and then hangs."""

import asyncio

import psutil
import pytest

from headrace.core.errors import OperatorError
from headrace.workers.keeper import Keeper
from headrace.workers.process import WorkerPlan
from headrace_engines.contract.launch import Status
from tests.server.running_server import run_headrace
from tests.server.text.scripted import save_checkpoint


def hanging_engine(folder, script=""):
    (engine := folder / "engine").write_text(f"#!/bin/sh\n{script}\nexec sleep 1000\n")
    engine.chmod(0o700)
    return engine


def test_an_engine_that_hangs_at_its_first_load_fails_the_model(tmp_path):
    model = save_checkpoint(tmp_path / "models" / "llm" / "1").parent
    (model / "serving.toml").write_text("load_timeout_secs = 0.5")
    flag = f"--engine-python=embedded={hanging_engine(tmp_path)}"
    ended = run_headrace("serve", f"--model-repository={model.parent}", flag)
    assert ended.returncode == 1
    assert "no progress in loading for 0.5 s" in ended.stderr


def test_each_sign_of_progress_starts_the_clock_again(tmp_path):
    loading = Status("loading", "a layer").to_line().decode().strip()
    # It goes on only when the loop has seen the time pass.
    step = f"echo '{loading}'; until [ -e {tmp_path}/$n ]; do sleep 0.01; done"
    engine = hanging_engine(tmp_path, f"for n in 1 2 3; do {step}; done")
    plan = WorkerPlan("embedded", tmp_path, {}, interpreter=str(engine), load_timeout_s=1000)
    signs = []

    async def load():
        loop = asyncio.get_running_loop()
        real_time, skipped_s = loop.time, 0
        loop.time = lambda: real_time() + skipped_s

        def progress(*sign):
            nonlocal skipped_s
            signs.append(sign)
            skipped_s += 1001 if len(signs) == 3 else 600
            loop.call_later(0, (tmp_path / str(len(signs))).touch)

        keeper = Keeper("llm", plan, progress, 1)
        with pytest.raises(OperatorError, match="no progress in loading for 1000 s"):
            await keeper.keep(None)
        await keeper.process.stop()
        return keeper.process.pid

    assert not psutil.pid_exists(asyncio.run(load()))
    assert len(signs) == 3
