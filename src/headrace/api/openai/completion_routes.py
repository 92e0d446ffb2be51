"""/v1/chat/completions and /v1/completions."""

from headrace.api.answering import answer
from headrace.api.exchange import Exchange
from headrace.api.openai.chat_reply import ChatReply
from headrace.api.openai.chat_request import ChatCompletionBody, parse_chat_completion
from headrace.api.openai.completion import CompletionBody, CompletionReply, parse_completion
from headrace.api.route import Route, parsed
from headrace.api.services import Services


async def _chat(services: Services, exchange: Exchange, data: bytes) -> None:
    body, call = await parsed(parse_chat_completion, data)
    await answer(services, exchange, call, ChatReply(body, exchange.request_id))


async def _complete(services: Services, exchange: Exchange, data: bytes) -> None:
    body, call = await parsed(parse_completion, data)
    await answer(services, exchange, call, CompletionReply(body, exchange.request_id))


CHAT_COMPLETIONS = Route("Answer a chat", ChatCompletionBody, _chat, streams=True)
COMPLETIONS = Route("Continue texts", CompletionBody, _complete, streams=True)
