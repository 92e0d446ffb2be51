"""The real server, for any test that wants one."""

import contextlib

import pytest
from hypothesis import HealthCheck, settings

from tests.server.running_server import TINY_FLAGS, RunningServer

# By default Hypothesis fails an example that takes 200 ms, as any may on a busy machine.
settings.register_profile(
    "untimed", settings(), deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("untimed")


@pytest.fixture(scope="session", autouse=True)
def _state_of_its_own(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """Its context is long enough that an answer which fills it outlasts any test."""
    from tests.tiny_models import save_tiny_chat_model  # torch, which most tests do without

    folder = tmp_path_factory.mktemp("tiny")
    save_tiny_chat_model(folder, max_position_embeddings=65536)
    return folder


@pytest.fixture(scope="session")
def server(tiny_checkpoint):
    """One server of the model "tiny", for the tests that leave it as they found it."""
    with RunningServer(tiny_checkpoint, *TINY_FLAGS, "--http-max-input-size", "4M") as running:
        yield running.wait_until_ready()


@pytest.fixture
def start_server():
    """Runs `headrace serve` with these arguments, until the test ends."""
    with contextlib.ExitStack() as servers:

        def start(*arguments, ready=True, **options):
            running = servers.enter_context(RunningServer(*arguments, **options))
            return running.wait_until_ready() if ready else running

        yield start


@pytest.fixture
def start_tiny(start_server, tiny_checkpoint):
    """A server like `server`, with more flags, that a test may break."""
    return lambda *flags, **options: start_server(tiny_checkpoint, *TINY_FLAGS, *flags, **options)
