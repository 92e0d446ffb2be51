"""/v1/responses: making one, counting its input, and those that are stored."""

import asyncio
import dataclasses
from functools import partial

import msgspec
from fastapi import APIRouter, Request, Response

from headrace.access.rights import READ
from headrace.api.answering import Call, answer
from headrace.api.cold_rules import needs
from headrace.api.exchange import Exchange
from headrace.api.image_fetching import fetched
from headrace.api.openai.responses.items import FindItem, Item, messages_of
from headrace.api.openai.responses.listing import PageWish, page_of
from headrace.api.openai.responses.reply import ResponseReply, response_id_of
from headrace.api.openai.responses.request import ResponseBody, parse_response, request_of
from headrace.api.openai.responses.store import ResponseStore, Stored
from headrace.api.route import Route, parsed
from headrace.api.service_headers import Owner, owner_of
from headrace.api.services import Services
from headrace.core import json_body
from headrace.core.errors import NotFoundError, quoted
from headrace.core.generation import Message
from headrace.text.unsupported import unsupported


class _Output(msgspec.Struct):
    output: list[Item]


@dataclasses.dataclass
class DeletedResponse:
    id: str
    object: str = "response"
    deleted: bool = True


def _output_of(response: bytes) -> list[Item]:
    return msgspec.json.decode(response, type=_Output).output


def _item_finder(store: ResponseStore, owner: Owner) -> FindItem:
    """For one input. It gives each item once, so that a short input cannot grow without bound."""
    unused: dict[str, dict[str | None, Item]] = {}

    def find(id: str, path: str) -> Item:
        if (source := response_id_of(id)) not in unused:
            output = _output_of(store.get(source, owner, path).body)
            unused[source] = {item.id: item for item in output}
        if id not in unused[source]:
            raise NotFoundError(
                f"No stored response has the item {quoted(id)}, or the input names it twice.", path
            )
        return unused[source].pop(id)

    return find


def _parse(
    store: ResponseStore, owner: Owner, data: bytes
) -> tuple[ResponseBody, tuple[Message, ...]]:
    body, earlier = parse_response(data), tuple[Message, ...]()
    if body.previous_response_id is not None:
        earlier = store.get(body.previous_response_id, owner, "previous_response_id").conversation
    return body, (*earlier, *messages_of(body.items(), _item_finder(store, owner)))


async def _create(services: Services, exchange: Exchange, data: bytes) -> None:
    store, owner = services.responses, owner_of(exchange.header)
    body, conversation = await parsed(partial(_parse, store, owner), data)
    # Here, so that the images are stored, and a later turn sees the same ones.
    async with exchange.watching_for_hang_up():
        conversation = await fetched(conversation, services.settings.media_hosts)

    def keep(id: str, response: bytes) -> None:
        output = messages_of(_output_of(response), _item_finder(store, owner))
        store.put(id, Stored(owner, response, (*conversation, *output)))

    call = Call(body.model, (request_of(body, conversation),), bool(body.stream))
    reply = ResponseReply(body, keep if store.keep_s and body.store is not False else None)
    exchange.failure_events = reply.failure_events
    await answer(services, exchange, call, reply)


async def _count(services: Services, exchange: Exchange, data: bytes) -> None:
    parse = partial(_parse, services.responses, owner_of(exchange.header))
    body, conversation = await parsed(parse, data)
    prompt = request_of(body, conversation).prompt
    tokens = await services.language_model(body.model).tokenize(prompt)
    counted = {"object": "response.input_tokens", "input_tokens": len(tokens)}
    await exchange.respond(200, msgspec.json.encode(counted))


CREATE = Route("Make a response", ResponseBody, _create, streams=True)
COUNT_INPUT = Route("Count a response's input tokens", ResponseBody, _count)


def stored_response_routes(store: ResponseStore) -> APIRouter:
    router = APIRouter(dependencies=[needs(READ)])

    def find(id: str, request: Request) -> Stored:
        return store.get(id, owner_of(dict(reversed(request.headers.raw)).get))

    @router.get("/v1/responses/{id}", summary="Get a stored response")
    async def get_response(id: str, request: Request) -> Response:
        if request.query_params.get("stream", "false").lower() != "false":
            raise unsupported("stream")
        return Response(find(id, request).body, media_type="application/json")

    @router.get("/v1/responses/{id}/input_items", summary="List a stored response's input")
    async def list_input_items(id: str, request: Request) -> Response:
        stored, query = find(id, request), request.query_params
        include = query.getlist("include[]") + query.getlist("include")
        wish = json_body.convert({**query, "include": include}, PageWish, strict=False)
        # Its own output, if it has any, is the last message.
        messages = stored.conversation[: -1 if _output_of(stored.body) else None]
        page = await asyncio.to_thread(page_of, id, messages, wish)
        return Response(page, media_type="application/json")

    @router.delete("/v1/responses/{id}", summary="Delete a stored response")
    async def delete_response(id: str, request: Request) -> DeletedResponse:
        find(id, request)
        store.remove(id)
        return DeletedResponse(id)

    return router
