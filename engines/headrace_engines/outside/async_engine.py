"""The part of a worker that is the same for any outside engine with an asyncio interface.

It obeys each call's commands, and refuses bad submits. A `Backend` passes the others to its engine,
and puts what it hears into `Streams`. All of it runs on one event loop, on the main thread.
"""

import asyncio
import logging
from typing import NoReturn, Protocol

from ..contract import engine_pb2 as pb
from ..contract.refusal import RefusedError, check_submit
from ..contract.worker import Call
from .streams import Streams

# Grammars, images and adapters that are being read at once. The others wait, and can be aborted.
_PREPARED_AT_ONCE = 4

log = logging.getLogger(__name__)


class Backend(Protocol):
    """An engine, which tells the `Streams` that it was made with of all that happens."""

    description: pb.Description

    async def add(self, request_id: str, submit: pb.Submit) -> None:
        """Raises RefusedError. If it has to wait, the stream may no longer be live afterwards."""

    async def abort(self, request_ids: list[str]) -> None: ...

    async def follow(self) -> NoReturn:
        """Passes on the engine's output, and raises when the engine dies."""


def needs_preparing(submit: pb.Submit) -> bool:
    """Whether it takes so long to read that other streams must go on meanwhile."""
    return submit.HasField("grammar") or submit.HasField("adapter") or bool(submit.media)


class AsyncEngine:
    def __init__(self, backend: Backend, streams: Streams) -> None:
        self._backend = backend
        self._streams = streams
        self._loop = asyncio.new_event_loop()
        # None stands for a hang-up.
        self._inbox: asyncio.Queue[tuple[Call, pb.Commands | None]] = asyncio.Queue()
        self._preparing: set[asyncio.Task[None]] = set()
        self._turns = asyncio.Semaphore(_PREPARED_AT_ONCE)

    def describe(self) -> pb.Description:
        return self._backend.description

    def receive(self, call: Call, commands: pb.Commands) -> None:
        self._loop.call_soon_threadsafe(self._inbox.put_nowait, (call, commands))

    def hang_up(self, call: Call) -> None:
        self._loop.call_soon_threadsafe(self._inbox.put_nowait, (call, None))

    def run(self) -> NoReturn:
        asyncio.set_event_loop(self._loop)
        # The first error ends the process, so nothing is cancelled or waited for.
        self._loop.run_until_complete(asyncio.gather(self._obey(), self._backend.follow()))
        raise AssertionError("neither task returns")

    async def _obey(self) -> NoReturn:
        streams = self._streams
        while True:
            call, commands = await self._inbox.get()
            if commands is None:
                await self._abort(*streams.leave(call))
                streams.send_step()
                continue
            streams.join(call)
            added = [await self._submit(call, submit) for submit in commands.submits]
            await self._abort(*(streams.close(call, stream_id) for stream_id in commands.aborts))
            # Otherwise an engine step follows, and says it all.
            if commands.aborts or not all(added):
                streams.send_step()

    async def _submit(self, call: Call, submit: pb.Submit) -> bool:
        """Returns whether the engine has it now."""
        twin = self._streams.close(call, submit.stream_id)
        await self._abort(twin)
        request_id = self._streams.open(call, submit)
        if twin is not None:
            error = f"stream id {submit.stream_id} was used twice"
            self._streams.fail(request_id, error, pb.FINISH_REASON_REFUSED)
        elif needs_preparing(submit):
            task = asyncio.create_task(self._add_in_turn(request_id))
            self._preparing.add(task)
            task.add_done_callback(self._preparing.discard)
        else:
            return await self._add(request_id, submit)
        return False

    async def _add_in_turn(self, request_id: str) -> None:
        async with self._turns:
            stream = self._streams.live.get(request_id)
            if stream and not await self._add(request_id, stream.submit):
                self._streams.send_step()

    async def _add(self, request_id: str, submit: pb.Submit) -> bool:
        description = self._backend.description
        try:
            check_submit(submit, description)
            if submit.prefill_only and description.role != pb.ROLE_PREFILL:
                raise RefusedError("only a prefill worker offers its KV blocks")
            await self._backend.add(request_id, submit)
        except RefusedError as refusal:
            self._streams.fail(request_id, str(refusal), pb.FINISH_REASON_REFUSED)
        except Exception:
            # If the engine is dead, `follow` finds that out.
            log.exception("the engine could not take a request")
            error = f"the {description.engine} engine could not take the request"
            self._streams.fail(request_id, error, pb.FINISH_REASON_FAILED)
        else:
            return True
        return False

    async def _abort(self, *request_ids: str | None) -> None:
        if live := [request_id for request_id in request_ids if request_id is not None]:
            await self._backend.abort(live)
