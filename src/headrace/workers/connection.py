"""The server's end of engine.proto."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import grpc

from headrace.core.errors import OperatorError
from headrace_engines import contract
from headrace_engines.contract.engine_pb2 import (
    Commands,
    DescribeRequest,
    Description,
    Step,
    Submit,
)

_DESCRIBE_TIMEOUT_S = 30.0


class WorkerConnection:
    """Commands given in one turn of the loop leave as one message, on the next."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self._unsent = Commands()
        self._has_unsent = asyncio.Event()
        # The first message, even if empty, is answered with the worker's cache.
        self._has_unsent.set()

    def submit(self, submit: Submit) -> None:
        self._unsent.submits.append(submit)
        self._has_unsent.set()

    def abort(self, stream_id: int) -> None:
        self._unsent.aborts.append(stream_id)
        self._has_unsent.set()

    async def batches(self) -> AsyncIterator[Commands]:
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            commands, self._unsent = self._unsent, Commands()
            yield commands


class LocalConnection(WorkerConnection):
    def __init__(self, channel: grpc.aio.Channel, description: Description) -> None:
        super().__init__(description)
        self.channel = channel

    async def run(self, on_step: Callable[[Step], None]) -> None:
        """Carries commands and steps until the worker is lost."""
        call = self.channel.stream_stream(
            contract.GENERATE_METHOD, Commands.SerializeToString, Step.FromString
        )()
        writing = asyncio.create_task(self._write(call))
        try:
            with contextlib.suppress(grpc.RpcError):
                while isinstance(step := await call.read(), Step):
                    on_step(step)
        finally:
            writing.cancel()
            call.cancel()

    async def _write(self, call: "grpc.aio.StreamStreamCall[Any, Step]") -> None:
        # A call that can't be written can't be read either, and the reader reports that.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            async for commands in self.batches():
                await call.write(commands)


@contextlib.asynccontextmanager
async def connect(socket_path: Path) -> AsyncIterator[LocalConnection]:
    options = (*contract.CHANNEL_OPTIONS, ("grpc.default_authority", "localhost"))
    target = socket_path.as_uri().replace("file:", "unix:", 1)
    async with grpc.aio.insecure_channel(target, options) as channel:
        describe: grpc.aio.UnaryUnaryMultiCallable[DescribeRequest, Description]
        describe = channel.unary_unary(
            contract.DESCRIBE_METHOD, DescribeRequest.SerializeToString, Description.FromString
        )
        try:
            description = await describe(DescribeRequest(), timeout=_DESCRIBE_TIMEOUT_S)
        except grpc.aio.AioRpcError as error:
            raise OperatorError(f"the worker does not answer: {error.details()}") from None
        if description.contract_version != contract.CONTRACT_VERSION:
            raise OperatorError(
                f"the worker speaks version {description.contract_version} of the engine "
                f"contract, and this server speaks version {contract.CONTRACT_VERSION}"
            )
        yield LocalConnection(channel, description)
