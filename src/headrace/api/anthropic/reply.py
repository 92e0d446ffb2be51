"""Anthropic's message, whole and as server-sent events."""

import msgspec

from headrace.api.blocks import Block, BlockReply, encode, named_event
from headrace.core.generation import Generation, Usage

# Clients drop a thinking block that has none. Nothing checks it when it comes back.
_SIGNATURE = "unsigned"
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}

_Fields = dict[str, object]


class MessageReply(BlockReply):
    def __init__(self, model: str, max_tokens: int, stream: bool, request_id: str) -> None:
        super().__init__(stream)
        self._max_tokens = max_tokens
        self._envelope: _Fields = {
            "id": f"msg_{request_id}",
            "type": "message",
            "role": "assistant",
            "model": model,
        }

    def end(self, usage: Usage) -> bytes:
        stop = {"stop_reason": self._stop_reason(usage), "stop_sequence": self._last.stop_string}
        if not self._stream:
            content = [_block(each, each.text) for each in self._blocks]
            return encode(self._envelope | stop | {"content": content, "usage": _usage(usage)})
        ending = named_event("message_delta", delta=stop, usage=_usage(usage))
        return self._close_last() + ending + named_event("message_stop")

    def _stop_reason(self, usage: Usage) -> str:
        if self._last.stop_string is not None:
            return "stop_sequence"
        if self._last.finish_reason == "length":
            is_early = usage.completion_tokens < self._max_tokens
            return "model_context_window_exceeded" if is_early else "max_tokens"
        return "tool_use" if self._last.finish_reason == "tool_calls" else "end_turn"

    def _began(self, generation: Generation) -> bytes:
        usage = _usage(generation.usage)
        empty: _Fields = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        return named_event("message_start", message=self._envelope | empty)

    def _sign_of_life(self) -> bytes:
        return named_event("ping")

    def _opened(self, block: Block) -> bytes:
        return named_event(
            "content_block_start", index=block.index, content_block=_block(block, "")
        )

    def _grew(self, block: Block, piece: str) -> bytes:
        return _delta(block, *_DELTAS[block.kind], piece)

    def _closed(self, block: Block) -> bytes:
        stop = named_event("content_block_stop", index=block.index)
        if block.kind == "reasoning":
            return _delta(block, "signature_delta", "signature", _SIGNATURE) + stop
        return stop


def _delta(block: Block, type: str, field: str, piece: str) -> bytes:
    return named_event("content_block_delta", index=block.index, delta={"type": type, field: piece})


def _block(block: Block, text: str) -> _Fields:
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": text and _SIGNATURE}
    if block.kind == "text":
        return {"type": "text", "text": text}
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": _input(text)}


def _input(arguments: str) -> msgspec.Raw | _Fields:
    """As a stream gives them. The format has no room for arguments that max_tokens cut short."""
    try:
        return msgspec.json.decode(arguments, type=msgspec.Raw)
    except (msgspec.MsgspecError, RecursionError):
        return {}


def _usage(usage: Usage) -> _Fields:
    return {
        # Anthropic's three counts of input add up to the prompt.
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
