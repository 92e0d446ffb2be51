"""JSON bodies, and the way from OpenAI's and Anthropic's requests to what an engine is given."""

import codecs
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import msgspec

import headrace.text.grammar.constraint  # noqa: F401 (the product imports it late)
from headrace.api.anthropic.request import parse_messages
from headrace.api.openai.chat_request import parse_chat_completion
from headrace.api.openai.completion import parse_completion
from headrace.api.openai.responses.items import messages_of
from headrace.api.openai.responses.request import parse_response, request_of
from headrace.api.v2 import http_bodies
from headrace.core import json_body, json_pieces
from headrace.core.errors import InvalidRequestError, NotFoundError
from headrace.core.generation import GenerateRequest
from headrace.text.sampling import SamplingDefaults
from load_tests.fuzz.samples import TEXT_REQUESTS
from load_tests.fuzz.targets import GAP, Target
from tests.server.text.families import FAMILIES

_LIMITS = {"vocab_size": 1000, "context_tokens": 1 << 14}


def json_bodies(folder: Path) -> Target:
    """An input is a size for the pieces, which must not change the document, and a text."""
    any_object, usual_bytes = msgspec.json.Decoder(dict[str, Any]), json_pieces.PIECE_BYTES
    json_pieces.MAX_DEPTH = 8
    parsers = json_body.parse_object, lambda text: http_bodies.decode(text, any_object)

    def documents(text: bytes, piece_bytes: int) -> list[str | None]:
        json_pieces.PIECE_BYTES = piece_bytes
        return [_document(parse, text) for parse in parsers]

    def check(data: bytes) -> bool:
        size, _, text = data.rpartition(GAP)
        strict, lenient = whole = documents(text, usual_bytes)
        assert documents(text, 2 + sum(size) % 64) == whole, "the pieces change the document"
        assert strict in (None, lenient)
        assert lenient is None or lenient == repr(json.loads(text.removeprefix(codecs.BOM_UTF8)))
        return strict is not None

    texts = (
        rb'{"a": [1, {"b,": "]\\", "c": [[], {}, "\","]}, -0.5e3], "a": {"d": null, "e": true}}',
        codecs.BOM_UTF8 + '{"é": [NaN, -Infinity, "\\ud83d\\ude00"], "": 1}'.encode(),
        b'{"a":' + b"[" * 7 + b"1,2" + b"]" * 7 + b"}",
    )
    seeds = [bytes([size]) + GAP + text for size in (1, 9, 40) for text in texts]
    modules = ["headrace.core.json_body", "headrace.core.json_pieces"]
    return Target(check, seeds, modules, [bytes([each]) for each in b'[]{},:"\\'])


def _document(parse: Callable[[bytes], object], text: bytes) -> str | None:
    try:
        return repr(parse(text))
    except InvalidRequestError:
        return None


def text_requests(folder: Path) -> Target:
    """An input is two bytes, which choose the route and the model's family, and then the body."""
    families = [each.codec(folder / str(at)) for at, each in enumerate(FAMILIES.values())]
    defaults = SamplingDefaults(folder / "0", 0)
    parsers = {
        "/v1/chat/completions": lambda body: parse_chat_completion(body)[1].requests[0],
        "/v1/completions": lambda body: parse_completion(body)[1].requests[-1],
        "/v1/messages": lambda body: parse_messages(body)[1],
        "/v1/responses": _response_request,
    }
    paths = [*parsers]

    def check(data: bytes) -> bool:
        choice, _, body = data.rpartition(GAP)
        route, family = choice[:2].ljust(2, b"\0")
        try:
            request = parsers[paths[route % len(paths)]](body)
            encoded = families[family % len(families)].encode(request, **_LIMITS)
            defaults.resolve(request.sampling, prompt_tokens=len(encoded.token_ids), **_LIMITS)
        except (InvalidRequestError, NotFoundError) as error:
            assert msgspec.json.encode([str(error), error.field])  # noqa: PT017
            return False
        return True

    seeds = [
        bytes([route, family]) + GAP + json.dumps(body).encode()
        for route, path in enumerate(paths)
        for body in TEXT_REQUESTS[path]
        for family in (0, 2, 8)
    ]
    api = ("openai.chat_request", "openai.responses.request", "openai.responses.items")
    text = ("request_options", "format_options", "template_messages", "outline", "grammar")
    modules = [
        *(f"headrace.api.{name}" for name in (*api, "anthropic.request", "chat_parts")),
        *(f"headrace.text.{name}" for name in text),
    ]
    return Target(check, seeds, modules)


def _response_request(data: bytes) -> GenerateRequest:
    body = parse_response(data)
    return request_of(body, tuple(messages_of(body.items(), _no_item)))


def _no_item(id: str, path: str) -> NoReturn:
    raise NotFoundError("Nothing is stored.", path)
