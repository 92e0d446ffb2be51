"""A served LLM: text on one side, the fleet's token streams on the other."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator
from functools import partial

from headrace.core.errors import DeadlineError, InvalidRequestError, QueueFullError
from headrace.core.generation import (
    Chat,
    Delta,
    FinishReason,
    GenerateRequest,
    Generation,
    Prompt,
    Service,
    Usage,
)
from headrace.fleet.replicas import Replicas
from headrace.fleet.scheduler import FleetScheduler
from headrace.fleet.stream import TokenStream
from headrace.telemetry.metrics import FleetLoad, ModelMetrics, Outcome
from headrace.text.answer import Answer
from headrace.text.codec import TextCodec
from headrace.text.sampling import SamplingDefaults
from headrace_engines.contract.engine_pb2 import Description, Submit

# Up to here tokenising takes about a millisecond, and a thread would only add its hand-overs.
_INLINE_CHARS = 4000
# What a template adds to a message, roughly, so that many empty messages count as long.
_CHARS_PER_MESSAGE = 40


class LanguageModel:
    def __init__(
        self,
        codec: TextCodec,
        defaults: SamplingDefaults,
        scheduler: FleetScheduler,
        replicas: Replicas,
        metrics: ModelMetrics,
        default_deadline_s: float | None,
    ) -> None:
        self.replicas = replicas
        self._default_deadline_s = default_deadline_s
        self._codec = codec
        self._defaults = defaults
        self._scheduler = scheduler
        self._metrics = metrics
        self._open_requests = 0
        self._emptied = asyncio.Event()

    @property
    def description(self) -> Description:
        return self._scheduler.description

    @property
    def is_ready(self) -> bool:
        return self._scheduler.is_ready

    @property
    def can_chat(self) -> bool:
        return self._codec.can_chat

    def load(self) -> FleetLoad:
        return self._scheduler.load()

    async def drain(self) -> None:
        while self._open_requests:
            self._emptied.clear()
            await self._emptied.wait()

    @contextlib.asynccontextmanager
    async def generate(self, request: GenerateRequest) -> AsyncIterator[Generation]:
        outcome: Outcome = "cancelled"
        generation = None
        service = request.service
        if service.deadline_s is None and self._default_deadline_s is not None:
            service = dataclasses.replace(service, deadline_s=self._default_deadline_s)
        self._open_requests += 1
        try:
            with contextlib.ExitStack() as held:
                stream = await self._admit(request, service)
                held.callback(self._scheduler.release, stream)
                if service.deadline_s is not None and stream.worker is None:
                    left_s = stream.arrived_at + service.deadline_s - self._scheduler.clock()
                    loop = asyncio.get_running_loop()
                    held.callback(loop.call_later(left_s, self._scheduler.expire, stream).cancel)
                generation = _Generation(stream, self._codec.new_answer(request), self._scheduler)
                yield generation
            if generation.finish_reason:
                self._metrics.request_time_s.observe(self._scheduler.clock() - stream.arrived_at)
        except DeadlineError:
            outcome = "deadline"
            raise
        except QueueFullError:
            outcome = "queue_full"
            raise
        except InvalidRequestError:
            outcome = "invalid"
            raise
        except Exception:
            outcome = "error"
            raise
        finally:
            self._metrics.requests[(generation and generation.finish_reason) or outcome] += 1
            self._open_requests -= 1
            if not self._open_requests:
                self._emptied.set()

    async def _admit(self, request: GenerateRequest, service: Service) -> TokenStream:
        arrived_at = self._scheduler.clock()
        self._scheduler.check_admission(service)
        vocab_size, context_tokens = self.description.vocab_size, self.description.max_model_len
        encode = partial(
            self._codec.encode, request.prompt, vocab_size=vocab_size, context_tokens=context_tokens
        )
        token_ids = await asyncio.to_thread(encode) if _is_long(request.prompt) else encode()
        submit = Submit(
            prompt_token_ids=token_ids,
            sampling=self._defaults.resolve(
                request.sampling,
                prompt_tokens=len(token_ids),
                context_tokens=context_tokens,
                vocab_size=vocab_size,
            ),
            cache_salt=request.cache_salt,
        )
        return self._scheduler.submit(submit, service, arrived_at)


class _Generation:
    def __init__(self, stream: TokenStream, answer: Answer, scheduler: FleetScheduler) -> None:
        self.finish_reason: FinishReason | None = None
        self.choices = (self,)
        self._stream = stream
        self._answer = answer
        self._scheduler = scheduler

    async def read(self) -> Delta:
        token_ids, engine_finish = await self._stream.read()
        text, finish_reason = self._answer.extend(token_ids, engine_finish)
        if finish_reason is not None:
            self.finish_reason = finish_reason
            # The engine knows nothing of stop strings, and must not wait for a slow client.
            self._scheduler.release(self._stream)
        return Delta(text, finish_reason)

    @property
    def worker(self) -> str:
        return self._stream.author.name if self._stream.author else ""

    @property
    def usage(self) -> Usage:
        stream = self._stream
        return Usage(stream.prompt_tokens, stream.cached_tokens, self._answer.token_count)


def _is_long(prompt: Prompt) -> bool:
    if isinstance(prompt, Chat):
        return sum(len(m.content) + _CHARS_PER_MESSAGE for m in prompt.messages) > _INLINE_CHARS
    return isinstance(prompt, str) and len(prompt) > _INLINE_CHARS
