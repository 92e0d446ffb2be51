"""Carries a model's answers to the client, whole or as events, in whatever format a Reply gives."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Protocol

from headrace.api.exchange import Exchange
from headrace.api.image_fetching import with_remote_images
from headrace.api.outlet import Outlet
from headrace.api.relay import Relay, Take
from headrace.api.services import Services
from headrace.api.stream_processes.pool import StreamProcesses
from headrace.api.write_pacer import EVENT_STREAM_HEADERS, PACER
from headrace.core.generation import Choice, Delta, GenerateRequest, Generation, LiveChoice, Usage
from headrace.core.tasks import together


@dataclass(frozen=True, slots=True)
class Call:
    model: str
    requests: Sequence[GenerateRequest]
    """One for each prompt."""

    stream: bool
    is_heavy: bool = False
    """Logprobs can take a good part of a second to write out, so threads begin and end it."""


class Reply(Protocol):
    def choice(self, number: int, generation: Generation) -> Take:
        """Choices are numbered across the prompts, and asked for in that order."""

    def end(self, usage: Usage) -> bytes:
        """The last events, or the whole body."""


async def answer(services: Services, exchange: Exchange, call: Call, reply: Reply) -> None:
    async with exchange.watching_for_hang_up(), contextlib.AsyncExitStack() as held:
        generations: list[Generation] = []
        headers: list[tuple[bytes, bytes]] = []
        for request in call.requests:
            if generations:
                await asyncio.sleep(0)  # Each is tokenised on the loop that serves everyone.
            request = await with_remote_images(request, services.settings.media_hosts)
            request = replace(request, caller=services.caller)
            model, version = services.catalog.route_text(call.model, request)
            if version is not None and not generations:
                headers.append((b"x-headrace-model-version", b"%d" % version))
            generations.append(await held.enter_async_context(model.generate(request)))
        await _send(exchange, call, generations, reply, headers, services.stream_processes)


async def _send(
    exchange: Exchange,
    call: Call,
    generations: list[Generation],
    reply: Reply,
    headers: list[tuple[bytes, bytes]],
    processes: StreamProcesses,
) -> None:
    choices = [(each, choice) for each in generations for choice in each.choices]
    # The headers wait for the first token: until then the worker is not known, and an error can
    # still have its proper status.
    first = await generations[0].choices[0].read()
    headers = [*headers, (b"x-headrace-worker", generations[0].worker.encode())]
    takes = [reply.choice(number, each) for number, (each, _) in enumerate(choices)]
    if call.stream:
        await exchange.start(200, [*EVENT_STREAM_HEADERS, *headers])
    async with Outlet(exchange, processes) if call.stream else contextlib.nullcontext() as outlet:
        if len(choices) == 1 and not call.is_heavy:
            last = await _relay(outlet, choices[0][1], takes[0], first)
            usage = generations[0].usage
        else:
            await together(
                _relay_all(outlet, choice, takes[number], None if number else first, call.is_heavy)
                for number, (_, choice) in enumerate(choices)
            )
            counts = zip(*(astuple(each.usage) for each in generations), strict=True)
            last, usage = b"", Usage(*map(sum, counts))
    end = await asyncio.to_thread(reply.end, usage) if call.is_heavy else reply.end(usage)
    if call.stream:
        await exchange.write(last + end, last=True)
    else:
        await exchange.respond(200, end, headers)


async def _relay(outlet: Outlet | None, choice: Choice, take: Take, delta: Delta) -> bytes:
    """Gives the last delta's events, so that they can share a write with what follows."""
    while delta.finish_reason is None:
        if (events := take(delta)) and outlet:
            await outlet.write(events)
        if isinstance(choice, LiveChoice):
            delta = await Relay(choice, take, outlet).run()
        else:
            delta = await choice.read()
            if outlet:
                await PACER.turn()
    return take(delta)


async def _relay_all(
    outlet: Outlet | None, choice: Choice, take: Take, first: Delta | None, is_heavy: bool
) -> None:
    delta = first or await choice.read()
    if (events := await asyncio.to_thread(take, delta) if is_heavy else take(delta)) and outlet:
        await outlet.write(events)
    if delta.finish_reason is not None:
        return
    if (events := await _relay(outlet, choice, take, await choice.read())) and outlet:
        await outlet.write(events)
