"""Copies of the stable version's requests for the candidate, whose answers reach no client.

A copy is sent once its request has been answered, and is dropped rather than kept waiting.
"""

import asyncio
import dataclasses
import logging
import random
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

from msgspec.structs import replace

from headrace.core.errors import BodyTooLargeError, RequestError, UnimplementedError
from headrace.core.generation import Delta, GenerateRequest, Usage
from headrace.core.inference import InferRequest, InferResponse
from headrace.core.responses import Inbox
from headrace.core.spans import kind_of
from headrace.core.tap import Watch
from headrace.repository.rollouts.comparison import Answer, copy_of, difference, is_repeatable
from headrace.repository.rollouts.split import Request, names_an_adapter, thread_of
from headrace.repository.served import ServedModel
from headrace.repository.text_tensors.served_language_model import ServedLanguageModel

log = logging.getLogger(__name__)

Result = Literal["matched", "differed", "failed", "not_compared", "dropped"]

MAX_COPIES = 32
MAX_BYTES = 8 << 20
"""Of a request's tensors, and of each of its two answers."""

_PATIENCE_S = 300
_REMEMBERED_SEQUENCES = 4096


class Shadow:
    """Whoever makes one must `stop` it."""

    def __init__(self, candidate: ServedModel, on_compared: Callable[[bool], None]) -> None:
        """`on_compared` is told whether a copy got another answer."""
        self.percent = self.tolerance = 0.0
        self.results: dict[Result, int] = dict.fromkeys(get_args(Result), 0)
        self.last_difference = ""
        self._candidate, self._on_compared = candidate, on_compared
        self._open = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_stopped = False
        self._sequences: OrderedDict[bytes, None] = OrderedDict()
        """Those of which every request so far has been copied."""

    def watch(self, request: Request) -> Watch | None:
        """Of a request to the stable version."""
        thread = (
            thread_of(request) if self._candidate.config.HasField("sequence_batching") else None
        )
        if thread is None or thread.begins:
            is_wanted = random.random() * 100 < self.percent and not names_an_adapter(request)
        else:
            is_wanted = thread.key in self._sequences
        if thread is not None:
            self._sequences.pop(thread.key, None)
        if not is_wanted:
            return None
        inputs = request.inputs if isinstance(request, InferRequest) else ()
        if self._open >= MAX_COPIES or sum(len(each.data) for each in inputs) > MAX_BYTES:
            self.results["dropped"] += 1
            return None
        if thread is not None:
            self._sequences[thread.key] = None
            if len(self._sequences) > _REMEMBERED_SEQUENCES:
                self._sequences.popitem(last=False)
        original = _Original(partial(self._send, _copied(request), thread and thread.key))
        self._open += 1
        return original

    def stop(self) -> None:
        self._is_stopped = True
        for task in self._tasks:
            task.cancel()

    def _send(self, copy: Request, sequence: bytes | None, wanted: Answer | None) -> None:
        if wanted is None or self._is_stopped:
            self._open -= 1
            self._sequences.pop(sequence or b"", None)
            self.results["dropped"] += 1
            return
        self._tasks.add(task := asyncio.create_task(self._compare(copy, wanted)))
        task.add_done_callback(self._end)

    def _end(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._open -= 1
        if not task.cancelled() and task.exception() is not None:
            log.error("a shadow request failed", exc_info=task.exception())

    async def _compare(self, copy: Request, wanted: Answer) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                got = await (
                    self._infer(copy) if isinstance(copy, InferRequest) else self._generate(copy)
                )
        except (RequestError, TimeoutError) as error:
            # Its kind alone, as a message may quote the request.
            kind = kind_of(error) if isinstance(error, RequestError) else "it gave no answer"
            self._note("failed", f"the candidate failed: {kind}")
            return
        if isinstance(copy, GenerateRequest) and not is_repeatable(copy):
            self.results["not_compared"] += 1
            return
        streams = self._candidate.signature.decoupled
        how = await asyncio.to_thread(difference, wanted, got, self.tolerance, streams=streams)
        self._note("differed" if how else "matched", how)

    async def _infer(self, copy: InferRequest) -> Answer:
        answer, last = Answer(), False
        inbox: Inbox[None] = Inbox()
        call = self._candidate.submit(copy, partial(inbox.put, None))
        try:
            while not last:
                _, outcome, last = await inbox.get()
                if isinstance(outcome, RequestError):
                    raise outcome
                if outcome is not None:
                    answer.on_response(outcome)
                if answer.size_bytes > MAX_BYTES:
                    raise BodyTooLargeError("Its answer is too large to compare.")
        finally:
            call.cancel()
        return answer

    async def _generate(self, copy: GenerateRequest) -> Answer:
        if not isinstance(self._candidate, ServedLanguageModel):
            raise UnimplementedError("It is not an LLM.")
        answer = Answer()
        async with self._candidate.language.generate(copy) as generation:
            for number, choice in enumerate(generation.choices):
                while choice.finish_reason is None:
                    answer.on_delta(number, await choice.read())
        return answer

    def _note(self, result: Result, how: str) -> None:
        self.results[result] += 1
        self.last_difference = how or self.last_difference
        self._on_compared(bool(how))


class _Original(Answer):
    """The stable version's answer. `then` gets None if there is none to compare with."""

    def __init__(self, then: Callable[[Answer | None], None]) -> None:
        super().__init__()
        self._then = then

    def on_response(self, response: InferResponse) -> None:
        if (size := self.size_bytes + sum(len(each.data) for each in response.outputs)) > MAX_BYTES:
            self.size_bytes = size
        else:
            super().on_response(response)

    def on_delta(self, choice: int, delta: Delta) -> None:
        if self.size_bytes <= MAX_BYTES:
            super().on_delta(choice, delta)

    def on_end(self, error: RequestError | None, usage: Usage | None) -> None:
        self._then(self if error is None and self.size_bytes <= MAX_BYTES else None)


def _copied(request: Request) -> Request:
    """Nobody pays for it. Its tenant is one that no client can have, so it shares no sequence."""
    caller = replace(
        request.caller,
        tenant=f"{request.caller.tenant}\n\n",
        accounts=(),
        deadline_s=None,
        span=None,
    )
    if isinstance(request, GenerateRequest):
        return dataclasses.replace(request, caller=caller)
    inputs = [*map(copy_of, request.inputs)]
    return replace(request, inputs=inputs, origin=None, timeout_us=0, caller=caller)
