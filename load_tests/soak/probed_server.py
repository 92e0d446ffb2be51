"""`headrace`, which on SIGUSR1 tells what cannot be seen from outside: its tasks and threads.

Its arguments are a folder for that and for its log, and then the command's own.
"""

import asyncio
import json
import os
import runpy
import signal
import sys
import threading
from concurrent.futures import thread
from pathlib import Path

if __name__ == "__main__":
    folder = Path(sys.argv.pop(1))

    def tell(*_: object) -> None:
        # A pool starts its threads as they are needed, up to a bound, and keeps them.
        threads = set(threading.enumerate()) - set(thread._threads_queues)
        counts = {"asyncio tasks": len(asyncio.all_tasks()), "threads outside pools": len(threads)}
        (draft := folder / "probe.draft").write_text(json.dumps(counts))
        draft.replace(folder / "probe.json")

    signal.signal(signal.SIGUSR1, tell)
    with (folder / "server.log").open("a") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    runpy.run_module("headrace", run_name="__main__")
