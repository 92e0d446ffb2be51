"""/v1/chat/completions and /v1/completions: the hot routes, with no framework in their way."""

from collections.abc import Callable
from functools import partial

from headrace.api.exchange import Exchange
from headrace.api.openai import requests
from headrace.api.openai.responses import ChatCompletionReply, CompletionReply, Reply
from headrace.api.route import Route, parsed
from headrace.api.service_headers import with_service_headers
from headrace.api.services import Services
from headrace.api.write_pacer import EVENT_STREAM_HEADERS, PACER
from headrace.core.generation import Generation


async def _answer(
    parse: Callable[[bytes], requests.Call],
    reply: Callable[[requests.Call, str], Reply],
    services: Services,
    exchange: Exchange,
    body: bytes,
) -> None:
    call = await parsed(parse, body)
    model = services.catalog.text_generator(call.model)
    request = with_service_headers(call.request, exchange)
    async with exchange.watching_for_hang_up(), model.generate(request) as generation:
        send = _send_events if call.stream else _send_whole
        await send(exchange, generation, reply(call, exchange.request_id))


CHAT_COMPLETIONS = Route(
    "Answer a chat",
    requests.ChatCompletionBody,
    partial(_answer, requests.parse_chat_completion, ChatCompletionReply),
    streams=True,
)
COMPLETIONS = Route(
    "Continue a text",
    requests.CompletionBody,
    partial(_answer, requests.parse_completion, CompletionReply),
    streams=True,
)


async def _send_whole(exchange: Exchange, generation: Generation, reply: Reply) -> None:
    pieces = []
    finish_reason = None
    while finish_reason is None:
        delta = await generation.choices[0].read()
        text, finish_reason = delta.text, delta.finish_reason
        pieces.append(text)
    body = reply.whole("".join(pieces), finish_reason, generation.usage)
    await exchange.respond(200, body, [_worker_header(generation)])


async def _send_events(exchange: Exchange, generation: Generation, reply: Reply) -> None:
    # The headers wait for the first token: until then the worker is not known, and an error can
    # still have its proper status.
    delta = await generation.choices[0].read()
    text, finish_reason = delta.text, delta.finish_reason
    await exchange.start(200, [*EVENT_STREAM_HEADERS, _worker_header(generation)])
    events = reply.opening_events() + reply.text_event(text)
    while finish_reason is None:
        if events:
            await exchange.write(events)
            if (rest := PACER.note_write()) is not None:
                await rest
        delta = await generation.choices[0].read()
        text, finish_reason = delta.text, delta.finish_reason
        events = reply.text_event(text)
    await exchange.write(events + reply.closing_events(finish_reason, generation.usage), last=True)


def _worker_header(generation: Generation) -> tuple[bytes, bytes]:
    return b"x-headrace-worker", generation.worker.encode()
