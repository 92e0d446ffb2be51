"""Reads an LLM's answers strictly: each must have one end, and nothing after it."""

from typing import Any

import msgspec

from load_tests.soak.ledger import BrokenPromiseError, RefusedError
from load_tests.soak.wire import Response


def raise_refusal(response: Response) -> None:
    if response.status != 200:
        _raise_error_in(msgspec.json.decode(response.body))
        raise BrokenPromiseError(f"status {response.status} came with no error")


def chat_text(response: Response, tokens: int, *, is_streamed: bool) -> str:
    raise_refusal(response)
    if is_streamed:
        events, done, rest = bytes(response.body).partition(b"data: [DONE]\n\n")
        lines = filter(None, events.split(b"\n"))
        parts = [msgspec.json.decode(each.removeprefix(b"data: ")) for each in lines]
        for part in parts:
            _raise_error_in(part)
        if rest or not done:
            raise BrokenPromiseError("the stream does not end with its one [DONE]")
    else:
        parts = [msgspec.json.decode(response.body)]
    choices = [choice for part in parts for choice in part["choices"]]
    reasons = [choice["finish_reason"] for choice in choices]
    if any(reasons[:-1]) or reasons[-1:] != ["length"]:
        raise BrokenPromiseError(f"its finish reasons are {list(filter(None, reasons))}")
    if (counted := parts[-1]["usage"]["completion_tokens"]) != tokens:
        raise BrokenPromiseError(f"it has {counted} tokens, not {tokens}")
    return "".join(
        each["delta" if is_streamed else "message"].get("content") or "" for each in choices
    )


def _raise_error_in(document: dict[str, Any]) -> None:
    if error := document.get("error"):
        raise RefusedError(error if isinstance(error, str) else error["message"])
