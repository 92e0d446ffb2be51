"""A stored response's input, as a page of items."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

import msgspec

from headrace.core.errors import NotFoundError, quoted
from headrace.core.generation import Image, Message

_Fields = dict[str, object]

_IMAGES = "message.input_image.image_url"


class PageWish(msgspec.Struct):
    after: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    include: tuple[str, ...] = ()


def page_of(response_id: str, messages: Sequence[Message], wish: PageWish) -> bytes:
    token, with_images = response_id.partition("_")[2], _IMAGES in wish.include
    kinds = (each for message in messages for each in _items(message, with_images))
    items = {f"{prefix}_{token}_in{place}": item for place, (prefix, item) in enumerate(kinds)}
    ids = list(items if wish.order == "asc" else reversed(items))
    if wish.after is not None:
        if wish.after not in items:
            raise NotFoundError(f"The input has no item {quoted(wish.after)}.", "after")
        ids = ids[ids.index(wish.after) + 1 :]
    shown = ids[: wish.limit]

    page = {
        "object": "list",
        "data": [{"id": id, "status": "completed"} | items[id] for id in shown],
        "first_id": shown[0] if shown else "",
        "last_id": shown[-1] if shown else "",
        "has_more": len(ids) > len(shown),
    }
    return msgspec.json.encode(page)


def _items(message: Message, with_images: bool) -> Iterator[tuple[str, _Fields]]:
    """Each after the prefix of its id."""
    given = (message.content,) if isinstance(message.content, str) else message.content
    if message.role != "assistant":
        parts = [_input_part(each, with_images) for each in given]
        if message.role == "tool":
            output = message.content if isinstance(message.content, str) else parts
            kind = "function_call_output"
            yield "fco", {"type": kind, "call_id": message.tool_call_id, "output": output}
        else:
            yield "msg", {"type": "message", "role": message.role, "content": parts}
        return
    if message.reasoning:
        parts = [{"type": "reasoning_text", "text": message.reasoning}]
        yield "rs", {"type": "reasoning", "summary": [], "content": parts}
    if texts := [each for each in given if each and isinstance(each, str)]:
        parts = [{"type": "output_text", "text": each, "annotations": []} for each in texts]
        yield "msg", {"type": "message", "role": "assistant", "content": parts}
    for call in message.tool_calls:
        fields = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        yield "fc", {"type": "function_call", **fields}


def _input_part(part: str | Image, with_images: bool) -> _Fields:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    url = f"data:{part.mime_type};base64,{b64encode(part.data).decode()}" if with_images else None
    return {"type": "input_image", "detail": "auto", "image_url": url}
