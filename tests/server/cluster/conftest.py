import contextlib

import pytest

from tests.requirements import require
from tests.server.cluster.joining import LOBBY_FLAGS, WITH_SECRET, RunningWorker
from tests.server.cluster.network import Network, can_make_hosts
from tests.server.running_server import TINY_FLAGS


@pytest.fixture
def start_worker(tiny_checkpoint):
    """Runs `headrace worker` for the model "tiny", until the test ends."""
    with contextlib.ExitStack() as workers:

        def start(address, *flags, checkpoint=tiny_checkpoint, **options):
            arguments = checkpoint, f"--join={address}", *TINY_FLAGS, *flags
            return workers.enter_context(RunningWorker(*arguments, **options))

        yield start


@pytest.fixture
def start_lobby(start_server, tiny_checkpoint):
    """A server of the model "tiny" that has no workers of its own."""

    def start(*flags, checkpoint=tiny_checkpoint, port=0):
        return start_server(
            checkpoint, *LOBBY_FLAGS, f"--join-port={port}", *flags, env=WITH_SECRET
        )

    return start


@pytest.fixture(scope="module")
def network(tiny_checkpoint):
    """The checkpoint is made first, as nothing can be downloaded from in there."""
    require(can_make_hosts(), "network namespaces: root, with iproute2 and util-linux")
    with Network() as made:
        yield made
