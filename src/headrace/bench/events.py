"""Reads a streamed completion once it has ended, so that a token in flight costs next to nothing.

The definitions are aiperf's: time runs to the first and to the last event that brings text.
"""

import itertools
from collections.abc import Iterator

import msgspec

from headrace.bench.http import Response, message_of
from headrace.bench.run import MALFORMED, FailedRequestError, Reply


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[object] | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class _PromptDetails(msgspec.Struct):
    cached_tokens: int | None = None


class Usage(msgspec.Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: _PromptDetails | None = None


class _Event(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: object = None


_decode = msgspec.json.Decoder(_Event).decode
_NOTHING = _Delta()


def read_stream(response: Response, sent_at: float) -> Reply:
    pieces: list[str] = []
    pieces_at: list[float] = []
    usage, is_whole = None, False
    for data, received_at in _data_lines(response):
        if data == b"[DONE]":
            is_whole = True
            break
        try:
            event = _decode(data)
        except (ValueError, RecursionError) as error:
            raise FailedRequestError(MALFORMED, f"an event: {error}") from None
        if event.error:
            raise FailedRequestError("error in the stream", message_of(event.error))
        usage = event.usage or usage
        for choice in event.choices or ():
            is_whole = is_whole or bool(choice.finish_reason)
            delta = choice.delta or _NOTHING
            text = delta.content or choice.text or ""
            if text or delta.reasoning or delta.reasoning_content or delta.tool_calls:
                pieces.append(text)
                pieces_at.append(received_at)
    if not is_whole:
        raise FailedRequestError(MALFORMED, "it is not a stream, or it ends before its last event")
    if not pieces:
        raise FailedRequestError("empty answer", "the stream had no text")
    details = usage and usage.prompt_tokens_details
    worker = response.headers.get(b"x-headrace-worker")
    return Reply(
        sent_at,
        total_s=pieces_at[-1] - sent_at,
        first_token_s=pieces_at[0] - sent_at,
        prompt_tokens=usage.prompt_tokens if usage else 0,
        cached_tokens=details.cached_tokens if details else None,
        output_tokens=usage.completion_tokens if usage else len(pieces),
        pauses_s=tuple(later - earlier for earlier, later in itertools.pairwise(pieces_at)),
        text="".join(pieces),
        worker=worker.decode(errors="replace") if worker else None,
        is_counted=usage is not None,
    )


def _data_lines(response: Response) -> Iterator[tuple[bytes, float]]:
    """Each with the moment that its end came."""
    unfinished = b""
    for part, received_at in zip(response.parts, response.parts_at, strict=True):
        *lines, unfinished = (unfinished + part).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()):
                yield data, received_at
    if unfinished.startswith(b"data:"):
        yield unfinished[5:].strip(), response.ended_at
