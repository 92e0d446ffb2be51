"""A response, whole and as server-sent events."""

import itertools
import secrets
import time
from collections import defaultdict
from collections.abc import Callable

from headrace.api.blocks import Block, BlockReply, encode, named_event
from headrace.api.openai.logprobs import chat_logprobs
from headrace.api.openai.responses.items import full_name
from headrace.api.openai.responses.request import ResponseBody
from headrace.core.generation import Delta, Generation, Usage

_Fields = dict[str, object]

_ID_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
_NAMES = {"reasoning": "reasoning_text", "text": "output_text", "call": "function_call_arguments"}


def response_id_of(item_id: str) -> str:
    """An item's id is its kind, its response's random part and its place."""
    return "resp_" + item_id.partition("_")[2].partition("_")[0]


class ResponseReply(BlockReply):
    def __init__(self, body: ResponseBody, keep: Callable[[str, bytes], None] | None) -> None:
        """`keep` is given the id and the whole response, before the client can know of its end."""
        super().__init__(bool(body.stream))
        self._token = secrets.token_hex(16)
        self._keep = keep
        self._numbers = itertools.count()
        self._tools = {full_name(space, name): (space, name) for space, name, _ in body.functions()}
        self._logprobs: defaultdict[int, list[_Fields]] = defaultdict(list)
        """By the index of the text that they belong to."""
        self._unplaced: list[_Fields] = []
        self._envelope: _Fields = {
            "id": f"resp_{self._token}",
            "object": "response",
            "created_at": int(time.time()),
            "model": body.model,
            "instructions": body.instructions,
            "previous_response_id": body.previous_response_id,
            "store": keep is not None,
            "tools": body.tools or [],
            "tool_choice": body.tool_choice or "auto",
            "parallel_tool_calls": body.parallel_tool_calls is not False,
            "text": {"format": (body.text and body.text.format) or {"type": "text"}},
            "reasoning": body.reasoning,
            "max_output_tokens": body.max_tokens,
            "temperature": body.temperature,
            "top_p": body.top_p,
            "top_logprobs": body.top_logprobs or 0,
            "metadata": body.metadata or {},
            "truncation": "disabled",
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }

    def end(self, usage: Usage) -> bytes:
        if self._blocks and self._blocks[-1].kind == "text":
            self._place_logprobs(self._blocks[-1])
        status, how = "completed", dict[str, object](completed_at=int(time.time()))
        if self._last.finish_reason == "length":
            status, how = "incomplete", {"incomplete_details": {"reason": "max_output_tokens"}}
        response = self._response(status, status) | {"usage": _usage(usage), **how}
        whole = encode(response)
        if self._keep is not None:
            self._keep(f"resp_{self._token}", whole)
        if not self._stream:
            return whole
        closing = self._closed(self._blocks[-1], status) if self._blocks else b""
        return closing + self._event(status, response=response)

    def failure_events(self, message: str) -> bytes:
        error = {"error": {"code": "server_error", "message": message}}
        return self._event("failed", response=self._response("failed", "incomplete") | error)

    def _take(self, delta: Delta) -> bytes:
        # A token whose text is held back waits for it. The format has no place for the others'.
        if (delta.reasoning or delta.tool_calls) and not delta.text:
            self._unplaced = []
        elif delta.logprobs:
            self._unplaced += chat_logprobs(delta.logprobs)
        events = super()._take(delta)
        if delta.text and self._unplaced:
            self._place_logprobs(next(b for b in reversed(self._blocks) if b.kind == "text"))
        return events

    def _place_logprobs(self, block: Block) -> list[_Fields]:
        placed, self._unplaced = self._unplaced, []
        self._logprobs[block.index] += placed
        return placed

    def _began(self, generation: Generation) -> bytes:
        empty = self._response("in_progress", "in_progress")
        return self._event("created", response=empty) + self._sign_of_life()

    def _sign_of_life(self) -> bytes:
        return self._event("in_progress", response=self._response("in_progress", "in_progress"))

    def _opened(self, block: Block) -> bytes:
        item = self._item(block, "in_progress")
        events = self._event("output_item.added", output_index=block.index, item=item)
        if block.kind == "call":
            return events
        return events + self._item_event("content_part.added", block, part=self._part(block))

    def _grew(self, block: Block, piece: str) -> bytes:
        more = {"logprobs": self._place_logprobs(block)} if block.kind == "text" else {}
        return self._item_event(f"{_NAMES[block.kind]}.delta", block, delta=piece, **more)

    def _closed(self, block: Block, status: str = "completed") -> bytes:
        done, item = f"{_NAMES[block.kind]}.done", self._item(block, status)
        if block.kind == "call":
            events = self._item_event(done, block, name=item["name"], arguments=block.text)
        else:
            more = {"logprobs": self._logprobs[block.index]} if block.kind == "text" else {}
            events = self._item_event(done, block, text=block.text, **more)
            events += self._item_event("content_part.done", block, part=self._part(block))
        return events + self._event("output_item.done", output_index=block.index, item=item)

    def _response(self, status: str, last_items_status: str) -> _Fields:
        output = [
            self._item(each, last_items_status if each is self._blocks[-1] else "completed")
            for each in self._blocks
        ]
        return self._envelope | {"status": status, "output": output}

    def _item(self, block: Block, status: str) -> _Fields:
        item: _Fields = {"id": self._item_id(block), "status": status}
        if block.kind == "call":
            namespace, name = self._tools.get(block.name, (None, block.name))
            item |= {"type": "function_call", "call_id": block.call_id, "arguments": block.text}
            return item | {"name": name} | ({"namespace": namespace} if namespace else {})
        item["content"] = [self._part(block)] if block.pieces else []
        if block.kind == "text":
            return item | {"type": "message", "role": "assistant"}
        return item | {"type": "reasoning", "summary": []}

    def _part(self, block: Block) -> _Fields:
        part: _Fields = {"type": _NAMES[block.kind], "text": block.text}
        if block.kind == "text":
            part |= {"annotations": [], "logprobs": self._logprobs[block.index]}
        return part

    def _item_id(self, block: Block) -> str:
        return f"{_ID_PREFIXES[block.kind]}_{self._token}_{block.index}"

    def _item_event(self, name: str, block: Block, /, **fields: object) -> bytes:
        if block.kind != "call":
            fields["content_index"] = 0
        return self._event(name, item_id=self._item_id(block), output_index=block.index, **fields)

    def _event(self, name: str, /, **fields: object) -> bytes:
        return named_event(f"response.{name}", sequence_number=next(self._numbers), **fields)


def _usage(usage: Usage) -> _Fields:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
