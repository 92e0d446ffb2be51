"""/v1/messages and /v1/messages/count_tokens."""

import msgspec

from headrace.api.answering import Call, answer
from headrace.api.anthropic.errors import ANTHROPIC_ERRORS
from headrace.api.anthropic.reply import MessageReply
from headrace.api.anthropic.request import MessagesBody, parse_messages
from headrace.api.chat_parts import required
from headrace.api.exchange import Exchange
from headrace.api.route import Route, parsed
from headrace.api.services import Services


async def _create(services: Services, exchange: Exchange, data: bytes) -> None:
    body, request = await parsed(parse_messages, data)
    call = Call(body.model, (request,), bool(body.stream))
    max_tokens = required(body.max_tokens, "max_tokens")
    reply = MessageReply(call.model, max_tokens, call.stream, exchange.request_id)
    await answer(services, exchange, call, reply)


async def _count(services: Services, exchange: Exchange, data: bytes) -> None:
    body, request = await parsed(parse_messages, data)
    tokens = await services.language_model(body.model).tokenize(request.prompt)
    await exchange.respond(200, msgspec.json.encode({"input_tokens": len(tokens)}))


MESSAGES = Route("Answer messages", MessagesBody, _create, streams=True, errors=ANTHROPIC_ERRORS)
COUNT_TOKENS = Route("Count the messages' tokens", MessagesBody, _count, errors=ANTHROPIC_ERRORS)
