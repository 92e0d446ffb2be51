"""Errors in Anthropic's shape. Their statuses and messages are those of OpenAI's routes."""

import msgspec

from headrace.api.exchange import Exchange
from headrace.api.openai.errors import ErrorShape, describe
from headrace.core.errors import RequestError

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class AnthropicErrorDetail(msgspec.Struct):
    type: str
    message: str


class AnthropicErrorBody(msgspec.Struct, tag="error"):
    error: AnthropicErrorDetail
    request_id: str


async def _send_error(exchange: Exchange, error: RequestError) -> None:
    """As the response, or as the last event of a stream that has already begun."""
    status, headers, told = describe(error, exchange.request_id)
    detail = AnthropicErrorDetail(_TYPES.get(status, "invalid_request_error"), told.message)
    body = msgspec.json.encode(AnthropicErrorBody(detail, exchange.request_id))
    if exchange.has_started:
        await exchange.write(b"event: error\ndata: %b\n\n" % body, last=True)
    else:
        await exchange.respond(status, body, headers)


ANTHROPIC_ERRORS = ErrorShape(AnthropicErrorBody, _send_error)
