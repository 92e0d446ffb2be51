import os
import signal
import stat
import tempfile
from pathlib import Path

import openai
import pytest

from tests.server.running_server import eventually, has_ended


@pytest.fixture
def short_path():
    """Short enough for a socket, which pytest's own may not be."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_no_worker_and_no_socket_outlives_the_server(start_tiny, ending, short_path):
    temporary = short_path
    server = start_tiny(env={"TMPDIR": str(temporary)})
    worker = server.worker
    (folder,) = temporary.glob("headrace-*")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    server.process.send_signal(ending)
    assert server.process.wait(30) == (-ending if ending == signal.SIGKILL else 0)
    eventually(lambda: has_ended(worker))
    assert not folder.exists()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_worker_that_is_still_loading_ends_with_the_server(start_tiny, ending):
    server = start_tiny(ready=False)
    server.wait_for_output("listening")
    worker = server.worker
    server.process.send_signal(ending)
    assert eventually(lambda: has_ended(worker))


def test_a_worker_that_hangs_is_killed_at_shutdown(start_tiny):
    server = start_tiny()
    with server.worker_paused() as worker:
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert has_ended(worker)


def test_a_worker_has_its_own_session_and_no_key(start_tiny, tmp_path):
    too_long_for_a_socket = tmp_path / ("x" * 120)
    too_long_for_a_socket.mkdir()
    server = start_tiny(api_key="open-sesame", env={"TMPDIR": str(too_long_for_a_socket)})
    worker = server.worker
    assert os.getsid(worker.pid) == worker.pid
    assert "open-sesame" not in repr((worker.environ(), worker.cmdline()))
    assert server.complete().status_code == 200


def test_ctrl_c_tells_open_streams_why_they_end(start_tiny):
    server = start_tiny()
    stream = server.stream_endlessly()
    server.process.send_signal(signal.SIGINT)
    with pytest.raises(openai.APIError, match="shutting down"):
        list(stream)
    assert server.process.wait(30) == 0


def test_sigterm_lets_an_answer_finish(start_tiny):
    server = start_tiny()
    with server.worker_paused():
        client = server.send_unread(max_tokens=20)
        server.wait_for_metric("queue_time_seconds_count", 1)
        server.process.terminate()
        server.wait_for_output("stopping")
    assert client.recv(1024).startswith(b"HTTP/1.1 200")
    assert server.process.wait(30) == 0
