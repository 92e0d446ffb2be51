"""Holds one worker as the server would, in a process that a test can kill."""

import asyncio
import json
import sys
from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.workers.process import WorkerPlan, WorkerProcess


async def hold(engine, checkpoint, options, interpreter, cores, role):
    worker = WorkerProcess(
        WorkerPlan(
            engine,
            Path(checkpoint),
            options,
            interpreter=interpreter,
            cores=tuple(cores),
            role=role,
        )
    )
    verdict = {"pid": worker.pid, "socket": str(worker.socket_path), "error": None}
    try:
        try:
            await worker.wait_until_ready(lambda *_: None)
        except OperatorError as error:
            verdict["error"] = str(error)
        print(json.dumps(verdict), flush=True)
        await asyncio.to_thread(sys.stdin.read)
    finally:
        await worker.stop()


if __name__ == "__main__":
    asyncio.run(hold(*json.loads(sys.argv[1])))
