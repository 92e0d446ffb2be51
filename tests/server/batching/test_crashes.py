"""Workers that die, and a server that does."""

import os
import signal

import psutil
import pytest

from tests.backends.served_models import Model, floats, python_model, refusal
from tests.server.running_server import eventually, has_ended
from tests.tensor_models import GATED, echo_config, write_model

ONE = floats(1)
# Its initialize waits at the gate too.
SLOW_TO_RESTART = f"""{GATED}
    load = initialize

    def initialize(self, args):
        self.load(args)
        marker = os.path.join(os.path.dirname(self.gate), "started")
        if os.path.exists(marker):
            self.execute([])
        open(marker, "w").close()
"""


def test_a_crash_fails_only_what_was_running_and_the_model_is_not_ready_until_it_is_back(
    load, gate
):
    model = load(echo_config() + gate.config, {"1/model.py": SLOW_TO_RESTART})
    running, execution = model.start(ONE), gate.arrival()
    waiting = model.enqueue(floats(2))
    os.kill(execution.pid, signal.SIGKILL)
    assert "process ended" in running.error().message()

    starting = gate.arrival()
    assert not model.is_ready()
    assert not model.client.is_server_ready()
    assert model.client.is_server_live()
    meanwhile = model.enqueue(floats(3))
    starting.release()
    for answer, value in ((waiting, 2), (meanwhile, 3)):
        gate.arrival().release()
        assert answer.output() == value
    assert model.is_ready()
    model.server.wait_for_output(rf"{model.name}: .* was killed")
    assert model.server.metric("worker_restarts_total", model=model.name, version="1") == 1


def test_the_other_instance_serves_through_a_crash(load, gate):
    config = echo_config() + gate.config + "instance_group { count: 2 kind: KIND_CPU }"
    model = load(config, {"1/model.py": GATED})
    doomed, first = model.start(ONE), gate.arrival()
    spared, second = model.start(ONE), gate.arrival()
    os.kill(first.pid, signal.SIGKILL)
    assert doomed.error().status() == "StatusCode.INTERNAL"
    assert model.is_ready()
    second.release()
    assert spared.output() == ONE


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_model_that_exits_is_restarted_and_its_children_are_ended(load, kind):
    body = f"""
        {kind} execute(self, requests):
            if first(requests[0]) < 0:
                threading.Thread(target=threading.Event().wait, daemon=False).start()
                sys.exit(3)
            if not (child := os.fork()):
                signal.pause()
            return [answer(np.array([child], np.float32))]
    """
    model = load(echo_config(), python_model(body, "import signal, sys, threading"))
    child = psutil.Process(int(model(ONE)[0]))
    assert "process ended" in model.start(-ONE).error().message()
    model.server.wait_for_output(rf"{model.name}: .* exited with status 3")
    eventually(lambda: has_ended(child))
    assert model(ONE) > 0


def test_a_model_that_cannot_start_again_refuses_requests_until_it_can(load, tmp_path):
    obstacle = tmp_path / "obstacle"
    files = python_model(f"""
        def initialize(self, args):
            assert not os.path.exists("{obstacle}")

        def execute(self, requests):
            return [answer(first(requests[0])) if first(requests[0]) > 0 else os._exit(1)]
    """)
    model = load(echo_config(), files)
    model(ONE)
    obstacle.touch()
    model.start(-ONE).error()
    error = refusal(model, ONE)
    assert error.status() == "StatusCode.UNAVAILABLE"
    assert not model.is_ready()
    obstacle.unlink()
    eventually(model.is_ready)
    assert model(ONE) == ONE


def test_a_killed_server_leaves_no_process_even_of_a_stuck_model(start_server, tmp_path):
    body = """
        def execute(self, requests):
            subprocess.Popen(["sleep", "3600"])
            os.kill(os.getpid(), signal.SIGSTOP)
    """
    files = python_model(body, "import signal, subprocess")
    folder = write_model(tmp_path, "stuck", echo_config(), files)
    server = start_server(f"--model-repository={tmp_path}")
    answer = Model(server, "stuck", folder).start(ONE)
    worker = server.worker
    eventually(lambda: worker.status() == psutil.STATUS_STOPPED)
    (child,) = worker.children()
    server.process.kill()
    eventually(lambda: has_ended(worker) and has_ended(child))
    answer.error()
