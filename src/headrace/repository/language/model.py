"""A served LLM: text on one side, the fleet's token streams on the other."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial

from headrace.core.caller import Caller
from headrace.core.errors import (
    DeadlineError,
    InvalidRequestError,
    QueueFullError,
    UnavailableError,
)
from headrace.core.generation import Chat, GenerateRequest, Image, Message, Prompt, Service
from headrace.core.spans import Span
from headrace.core.tap import Tap
from headrace.fleet.replicas import Replicas
from headrace.fleet.scheduler import FleetScheduler
from headrace.fleet.stream import TokenStream
from headrace.repository.language.live_generation import LiveGeneration
from headrace.repository.language.spans import generation_span, note_answer, note_streams
from headrace.telemetry.metrics import FleetLoad, ModelMetrics, Outcome
from headrace.text.codec import Encoded, TextCodec
from headrace.text.grammar.threads import on_grammar_thread
from headrace.text.sampling import SamplingDefaults, check_token_ids, seed_of_choice
from headrace_engines.contract.engine_pb2 import Adapter, Description, Grammar, Media, Submit

# Up to here tokenising takes about a millisecond, and a thread would only add its hand-overs.
_INLINE_CHARS = 4000
# What a template adds to a message, roughly, so that many empty messages count as long.
_CHARS_PER_MESSAGE = 40
# Each choice has its own copy of the prompt and the images.
_MOST_COPIED_BYTES = 256 << 20
# And of the prompt's logprobs, which take some hundred bytes each as they are written out.
_MOST_COPIED_LOGPROBS = 1 << 20


class LanguageModel:
    def __init__(
        self,
        name: str,
        version: int,
        codec: TextCodec,
        defaults: SamplingDefaults,
        scheduler: FleetScheduler,
        replicas: Replicas,
        metrics: ModelMetrics,
        default_deadline_s: float | None,
    ) -> None:
        self.replicas = replicas
        self.tap = Tap()
        self._name, self._version = name, version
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

    def generate(self, request: GenerateRequest) -> AbstractAsyncContextManager[LiveGeneration]:
        admitted = self._generate(request)
        return self.tap.generate(admitted, request) if self.tap.listeners else admitted

    @contextlib.asynccontextmanager
    async def _generate(self, request: GenerateRequest) -> AsyncIterator[LiveGeneration]:
        outcome: Outcome = "cancelled"
        generation = None
        self._open_requests += 1
        try:
            with contextlib.ExitStack() as held:
                span = held.enter_context(generation_span(self._name, self._version, request))
                generation = await self._admit(request, held, span)
                if span is not None:
                    held.callback(note_answer, span, generation)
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
        if not self.description.vocab_size:
            raise UnavailableError("The model has no worker yet, so its token ids are not known.")
        check_token_ids("tokens", token_ids, self.description.vocab_size)
        work = partial(self._codec.decode, token_ids)
        return await asyncio.to_thread(work) if len(token_ids) > _INLINE_CHARS else work()

    def spell(self, token_id: int) -> bytes:
        return self._codec.spell(token_id)

    async def _admit(
        self, request: GenerateRequest, held: contextlib.ExitStack, span: Span | None
    ) -> LiveGeneration:
        scheduler, caller = self.scheduler, request.caller
        deadline_s = self._default_deadline_s if caller.deadline_s is None else caller.deadline_s
        service = Service(caller.priority_for(request.service.priority), caller.share, deadline_s)
        arrived_at = scheduler.clock()
        scheduler.check_admission(service)
        adapter = None if request.adapter is None else scheduler.adapters.get(request.adapter)
        work = partial(self._prepare, request, adapter)
        loop = asyncio.get_running_loop()
        if request.format is not None or _has_tools(request.prompt):
            encoded, submits = await on_grammar_thread(work, caller.key_name or caller.share)
        else:
            is_long = _is_long(request.prompt) or request.choices > 1
            encoded, submits = await asyncio.to_thread(work) if is_long else work()
        first, *others = submits
        leader = scheduler.submit(first, service, arrived_at)
        streams = [leader]
        if span is not None:
            held.callback(note_streams, span, request.adapter, streams)
        held.callback(scheduler.abandon, leader)
        if caller.accounts:
            caller.charge(leader.prompt_tokens)
            held.callback(_settle, caller, leader.prompt_tokens, streams)
        for submit in others:
            streams.append(scheduler.submit(submit, service, arrived_at, follows=leader))
            held.callback(scheduler.release, streams[-1])
        if service.deadline_s is not None and leader.worker is None:
            left_s = arrived_at + service.deadline_s - scheduler.clock()
            held.callback(loop.call_later(left_s, scheduler.expire, leader).cancel)
        stop_token_ids = first.sampling.stop_token_ids
        answers = [self._codec.new_answer(request, encoded, stop_token_ids) for _ in streams]
        return LiveGeneration(request, streams, answers, self._codec, scheduler)

    def _prepare(
        self, request: GenerateRequest, adapter: Adapter | None
    ) -> tuple[Encoded, list[Submit]]:
        """A submit for each choice. Safe on any thread."""
        vocab_size, context_tokens = self.description.vocab_size, self.description.max_model_len
        encoded = self._codec.encode(request, vocab_size=vocab_size, context_tokens=context_tokens)
        first = Submit(
            prompt_token_ids=encoded.token_ids,
            sampling=self._defaults.resolve(
                request.sampling,
                prompt_tokens=len(encoded.token_ids),
                context_tokens=context_tokens,
                vocab_size=vocab_size,
                end_token_ids=self._codec.end_token_ids,
            ),
            cache_salt=request.caller.salt_for(request.cache_salt),
            top_logprobs=request.top_logprobs,
            prompt_top_logprobs=request.prompt_top_logprobs,
            grammar=encoded.constraint and Grammar(lark=encoded.constraint.lark),
            adapter=adapter,
            media=[Media(mime_type=e.mime_type, data=e.data) for e in _images(request)],
        )
        if request.choices > 1 and request.choices * first.ByteSize() > _MOST_COPIED_BYTES:
            raise InvalidRequestError(
                f"The prompt and its images are too large for {request.choices} choices: "
                f"together they may take {_MOST_COPIED_BYTES >> 20} MiB.",
                "n",
            )
        top = request.prompt_top_logprobs
        copied = 0 if top is None else (request.choices - 1) * len(encoded.token_ids) * (top + 1)
        if copied > _MOST_COPIED_LOGPROBS:
            raise InvalidRequestError(
                f"The prompt has too many logprobs to repeat for {request.choices} choices: "
                f"the copies may have {_MOST_COPIED_LOGPROBS}.",
                "n",
            )
        return encoded, [first, *(_sibling(first, number) for number in range(1, request.choices))]


def _settle(caller: Caller, paid: int, streams: Sequence[TokenStream]) -> None:
    """For what workers did, whether or not the client stayed to read it."""
    prompt_tokens = streams[0].prompt_tokens if streams[0].was_bound else 0
    caller.charge(prompt_tokens + sum(len(each.token_ids) for each in streams) - paid)


def _sibling(first: Submit, number: int) -> Submit:
    submit = Submit()
    submit.CopyFrom(first)
    submit.sampling.seed = seed_of_choice(first.sampling.seed, number)
    submit.ClearField("prompt_top_logprobs")
    return submit


def _images(request: GenerateRequest) -> Sequence[Image]:
    if not isinstance(prompt := request.prompt, Chat):
        return request.images
    contents = (each.content for each in prompt.messages if not isinstance(each.content, str))
    return [part for parts in contents for part in parts if isinstance(part, Image)]


def _has_tools(prompt: Prompt) -> bool:
    return isinstance(prompt, Chat) and bool(prompt.tool_use.tools)


def _is_long(prompt: Prompt) -> bool:
    if not isinstance(prompt, Chat):
        return isinstance(prompt, str) and len(prompt) > _INLINE_CHARS
    # Only text is quick to measure.
    variables = prompt.template_variables.values()
    if _has_tools(prompt) or any(isinstance(each, list | dict) for each in variables):
        return True
    size = sum(len(str(each)) for each in variables) + sum(map(_size_of, prompt.messages))
    return size > _INLINE_CHARS


def _size_of(message: Message) -> int:
    if message.tool_calls or not isinstance(message.content, str):
        return _INLINE_CHARS + 1
    return len(message.content) + len(message.reasoning or "") + _CHARS_PER_MESSAGE
