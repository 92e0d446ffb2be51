"""/tokenize and /detokenize, in vLLM's shapes."""

from typing import Annotated, Any

import msgspec

from headrace.api.chat_parts import required
from headrace.api.exchange import Exchange
from headrace.api.openai.chat_request import ChatCompletionBody, ChatMessage, chat_of
from headrace.api.openai.logprobs import token_text
from headrace.api.route import Route, body_as, parsed
from headrace.api.services import Services
from headrace.core.errors import InvalidRequestError
from headrace.core.generation import Prompt
from headrace.repository.language.model import LanguageModel
from headrace.text.codec import MOST_TOKENIZED
from headrace.text.request_options import TokenId


class TokenizeBody(ChatCompletionBody, kw_only=True):
    """A chat completion's request has the same prompt here as it has there."""

    model: str = ""
    messages: list[ChatMessage] = msgspec.field(default_factory=list)
    prompt: str | None = None
    add_special_tokens: bool | None = None
    return_token_strs: bool | None = None


class DetokenizeBody(msgspec.Struct):
    tokens: Annotated[list[TokenId], msgspec.Meta(max_length=MOST_TOKENIZED)]
    model: str = ""


def _parse_tokenize(data: bytes) -> tuple[TokenizeBody, Prompt]:
    body = body_as(TokenizeBody, data)
    if body.messages and body.prompt is not None:
        raise InvalidRequestError("Give either 'prompt' or 'messages'.", "prompt")
    return body, chat_of(body) if body.messages else required(body.prompt, "prompt")


async def _tokenize(services: Services, exchange: Exchange, data: bytes) -> None:
    body, prompt = await parsed(_parse_tokenize, data)
    model = _model(services, body.model)
    tokens = await model.tokenize(prompt, body.add_special_tokens)
    answer: dict[str, Any] = {
        "count": len(tokens),
        "max_model_len": model.description.max_model_len or None,
        "tokens": tokens,
        "token_strs": None,
    }
    if body.return_token_strs:
        texts = {each: token_text(model.spell(each)) for each in set(tokens)}
        answer["token_strs"] = [*map(texts.get, tokens)]
    await exchange.respond(200, msgspec.json.encode(answer))


async def _detokenize(services: Services, exchange: Exchange, data: bytes) -> None:
    body = await parsed(lambda data: body_as(DetokenizeBody, data), data)
    text = await _model(services, body.model).detokenize(body.tokens)
    await exchange.respond(200, msgspec.json.encode({"prompt": text}))


def _model(services: Services, name: str) -> LanguageModel:
    """A server with one LLM needs no name."""
    if not name and len(models := services.catalog.language_models) == 1:
        (name,) = models
    return services.language_model(required(name or None, "model"))


TOKENIZE = Route("Turn a text or a chat into token ids", TokenizeBody, _tokenize)
DETOKENIZE = Route("Turn token ids into text", DetokenizeBody, _detokenize)
