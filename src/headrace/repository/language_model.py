"""A served LLM: text on one side, the fleet's token streams on the other."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Sequence
from functools import partial

from headrace.core.errors import DeadlineError, InvalidRequestError, QueueFullError
from headrace.core.generation import Chat, GenerateRequest, Generation, Image, Prompt
from headrace.fleet.replicas import Replicas
from headrace.fleet.scheduler import FleetScheduler
from headrace.repository.live_generation import LiveGeneration
from headrace.telemetry.metrics import FleetLoad, ModelMetrics, Outcome
from headrace.text.codec import TextCodec
from headrace.text.sampling import SamplingDefaults, check_token_ids, seed_of_choice
from headrace_engines.contract.engine_pb2 import Adapter, Description, Media, Submit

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
        self.scheduler = scheduler
        self._metrics = metrics
        self._open_requests = 0
        self._emptied = asyncio.Event()

    @property
    def description(self) -> Description:
        return self.scheduler.description

    @property
    def is_ready(self) -> bool:
        return self.scheduler.is_ready

    @property
    def can_chat(self) -> bool:
        return self._codec.can_chat

    def load(self) -> FleetLoad:
        return self.scheduler.load()

    async def drain(self) -> None:
        while self._open_requests:
            self._emptied.clear()
            await self._emptied.wait()

    @contextlib.asynccontextmanager
    async def generate(self, request: GenerateRequest) -> AsyncIterator[Generation]:
        outcome: Outcome = "cancelled"
        generation = None
        self._open_requests += 1
        try:
            with contextlib.ExitStack() as held:
                generation = await self._admit(request, held)
                yield generation
            if generation.finish_reason:
                taken_s = self.scheduler.clock() - generation.arrived_at
                self._metrics.request_time_s.observe(taken_s)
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
            if generation and (reason := generation.finish_reason):
                outcome = "length" if reason == "length" else "stop"
            self._metrics.requests[outcome] += 1
            self._open_requests -= 1
            if not self._open_requests:
                self._emptied.set()

    async def tokenize(self, prompt: Prompt, add_special_tokens: bool | None = None) -> list[int]:
        """None adds them as `generate` does: to a text, and not to a chat."""
        work = partial(self._codec.tokenize, prompt, add_special_tokens)
        return await asyncio.to_thread(work) if _is_long(prompt) else work()

    async def detokenize(self, token_ids: Sequence[int]) -> str:
        check_token_ids("tokens", token_ids, self.description.vocab_size)
        work = partial(self._codec.decode, token_ids)
        return await asyncio.to_thread(work) if len(token_ids) > _INLINE_CHARS else work()

    def spell(self, token_id: int) -> bytes:
        return self._codec.spell(token_id)

    async def _admit(self, request: GenerateRequest, held: contextlib.ExitStack) -> LiveGeneration:
        scheduler, service = self.scheduler, request.service
        if service.deadline_s is None and self._default_deadline_s is not None:
            service = dataclasses.replace(service, deadline_s=self._default_deadline_s)
        arrived_at = scheduler.clock()
        scheduler.check_admission(service)
        adapter = None if request.adapter is None else scheduler.adapters.get(request.adapter)
        work = partial(self._prepare, request, adapter)
        first, *others = await asyncio.to_thread(work) if _is_long(request.prompt) else work()
        leader = scheduler.submit(first, service, arrived_at)
        held.callback(scheduler.release, leader)
        streams = [leader]
        for submit in others:
            streams.append(scheduler.submit(submit, service, arrived_at, follows=leader))
            held.callback(scheduler.release, streams[-1])
        if service.deadline_s is not None and leader.worker is None:
            left_s = arrived_at + service.deadline_s - scheduler.clock()
            loop = asyncio.get_running_loop()
            held.callback(loop.call_later(left_s, scheduler.expire, leader).cancel)
        answers = [self._codec.new_answer(request) for _ in streams]
        return LiveGeneration(request, streams, answers, self._codec, scheduler)

    def _prepare(self, request: GenerateRequest, adapter: Adapter | None) -> list[Submit]:
        """One for each choice. Safe on any thread."""
        vocab_size, context_tokens = self.description.vocab_size, self.description.max_model_len
        if request.format or (isinstance(request.prompt, Chat) and request.prompt.tool_use.tools):
            raise InvalidRequestError("Tools and formats are not supported yet.")
        token_ids = self._codec.encode(
            request.prompt, vocab_size=vocab_size, context_tokens=context_tokens
        )
        first = Submit(
            prompt_token_ids=token_ids,
            sampling=self._defaults.resolve(
                request.sampling,
                prompt_tokens=len(token_ids),
                context_tokens=context_tokens,
                vocab_size=vocab_size,
            ),
            cache_salt=request.cache_salt,
            top_logprobs=request.top_logprobs,
            prompt_top_logprobs=request.prompt_top_logprobs,
            adapter=adapter,
            media=[Media(mime_type=e.mime_type, data=e.data) for e in _images(request.prompt)],
        )
        return [first, *(_sibling(first, number) for number in range(1, request.choices))]


def _sibling(first: Submit, number: int) -> Submit:
    submit = Submit()
    submit.CopyFrom(first)
    submit.sampling.seed = seed_of_choice(first.sampling.seed, number)
    submit.ClearField("prompt_top_logprobs")
    return submit


def _images(prompt: Prompt) -> list[Image]:
    if not isinstance(prompt, Chat):
        return []
    contents = (each.content for each in prompt.messages if not isinstance(each.content, str))
    return [part for parts in contents for part in parts if isinstance(part, Image)]


def _is_long(prompt: Prompt) -> bool:
    if isinstance(prompt, Chat):
        return sum(len(m.content) + _CHARS_PER_MESSAGE for m in prompt.messages) > _INLINE_CHARS
    return isinstance(prompt, str) and len(prompt) > _INLINE_CHARS
