"""Stand-in: a request's result, which grows as it is read."""

import asyncio
import queue
from dataclasses import dataclass, field


class RequestError(RuntimeError):
    pass


@dataclass(slots=True)
class CompletionOutput:
    index: int
    token_ids: list[int] = field(default_factory=list)
    finish_reason: str | None = None
    disaggregated_params: object = None


class RequestOutput:
    def __init__(self, abort):
        self._abort = abort
        self._outputs = [CompletionOutput(0)]
        self.cached_tokens = 0
        try:
            self.loop, self.responses = asyncio.get_running_loop(), asyncio.Queue()
        except RuntimeError:
            self.loop, self.responses = None, queue.SimpleQueue()

    @property
    def outputs(self):
        return self._outputs

    @property
    def finished(self):
        return self._outputs[0].finish_reason is not None

    def abort(self):
        self._abort()

    def result(self, timeout=None):
        while not self.finished:
            self._take(self.responses.get())
        return self

    def __aiter__(self):
        return self

    async def __anext__(self):
        if self.finished:
            raise StopAsyncIteration
        self._take(await self.responses.get())
        return self

    def _take(self, response):
        if isinstance(response, str):
            raise RequestError(response)
        token_ids, self._outputs[0].finish_reason, self.cached_tokens = response
        self._outputs[0].token_ids += token_ids
