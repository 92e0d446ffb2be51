"""Sees that an engine's child processes end with their worker and with the server.

A process cannot act on its own SIGKILL, and a stopped one cannot act at all. So a small process
of its own, in the worker's group, waits for either to go and then kills the group. It runs this
file as a script, with the standard library alone.
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

# For a worker that is well to exit by itself, with its own status.
_GRACE_MS = 1000


def guard_children(socket: Path, scratch: Path) -> None:
    """Call before the engine starts any process. Standard input is the pipe from the server."""
    if os.getpgrp() != os.getpid():
        # The group is about to be doomed, so it must hold nobody else.
        os.setpgid(0, 0)
    watched, held = os.pipe()
    guard = [sys.executable, "-I", "-S", __file__, str(watched), str(socket), str(scratch)]
    subprocess.Popen(guard, pass_fds=[watched])
    os.close(watched)
    unclosed = [held]
    # A forked child that kept the pipe open would pass for the worker.
    os.register_at_fork(after_in_child=lambda: os.close(unclosed.pop()) if unclosed else None)


def _guard(worker: int, socket: Path, scratch: Path) -> None:
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_IGN)
    pipes = select.poll()
    pipes.register(worker, select.POLLHUP)
    pipes.register(sys.stdin, select.POLLHUP)
    pipes.poll()
    pipes.unregister(sys.stdin)
    pipes.poll(_GRACE_MS)
    shutil.rmtree(scratch, ignore_errors=True)
    with contextlib.suppress(OSError):
        socket.unlink(missing_ok=True)
        socket.parent.rmdir()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _guard(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
