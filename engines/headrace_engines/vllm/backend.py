"""Requests into vLLM's engine core, and its steps out.

AsyncLLM starts the core and checks each request. Its output side is left out: that splits every
step into an object and a wake-up for each request, which would only have to be joined again.
"""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

from vllm.v1.engine import EngineCoreEventType, EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.engine.async_llm import AsyncLLM

from ..contract import engine_pb2 as pb
from ..outside.adapter_copies import AdapterCopies
from ..outside.async_engine import needs_preparing
from ..outside.handover import seal
from ..outside.streams import Stream, Streams
from . import ranks
from .adapters import lora_request
from .connector import held_s
from .requests import core_request
from .subscriber import Subscriber

_FINISH_REASONS = {
    None: pb.FINISH_REASON_UNSPECIFIED,
    FinishReason.STOP: pb.FINISH_REASON_STOP,
    FinishReason.LENGTH: pb.FINISH_REASON_LENGTH,
}


class VllmBackend:
    def __init__(
        self,
        llm: AsyncLLM,
        description: pb.Description,
        streams: Streams,
        adapters: AdapterCopies,
        subscriber: Subscriber | None,
    ) -> None:
        self.description = description
        self._llm = llm
        self._streams = streams
        self._adapters = adapters
        self._subscriber = subscriber
        self._settled = asyncio.Event()

    async def add(self, request_id: str, submit: pb.Submit) -> None:
        await self._settled.wait()
        adapter = None
        if submit.HasField("adapter"):
            adapter = lora_request(await self._adapters.get(submit.adapter))
        processor = self._llm.input_processor
        make = partial(core_request, processor, self.description, request_id, submit, adapter)
        if submit.media:
            # The model's image processor is for one thread at a time.
            loop = asyncio.get_running_loop()
            request = await loop.run_in_executor(processor.renderer._mm_executor, make)
        else:
            request = await asyncio.to_thread(make) if needs_preparing(submit) else make()
        if request_id in self._streams.live:
            await self._llm.engine_core.add_request_async(request)

    async def abort(self, request_ids: list[str]) -> None:
        await self._llm.engine_core.abort_requests_async(request_ids)

    async def follow(self) -> NoReturn:
        pids = await ranks.settle(self._llm)
        self._settled.set()
        listening = [self._subscriber.listen()] if self._subscriber else []
        await asyncio.gather(self._follow_steps(), ranks.watch(pids), *listening)
        raise AssertionError("none of the tasks returns")

    async def _follow_steps(self) -> NoReturn:
        while True:
            self._report(await self._llm.engine_core.get_output_async())

    def _report(self, step: EngineCoreOutputs) -> None:
        streams, preemptions = self._streams, 0
        for output in step.outputs:
            if output.events:
                preemptions += sum(e.type == EngineCoreEventType.PREEMPTED for e in output.events)
            # What comes for a stream after its abort is dropped.
            if stream := streams.live.get(output.request_id):
                self._tell(stream, output)
        sequences = tokens = 0
        load_has_changed = False
        if stats := step.scheduler_stats:
            used_blocks = round(stats.kv_cache_usage * self.description.total_blocks)
            load_has_changed = streams.note_load(stats.num_running_reqs, used_blocks, preemptions)
            if batch := stats.iteration_details:
                sequences = batch.num_ctx_requests + batch.num_generation_requests
                tokens = batch.num_ctx_tokens + batch.num_generation_tokens
        # While it waits for a grammar or a transfer, vLLM takes an empty step every millisecond.
        if step.outputs or tokens or load_has_changed or streams.cache.has_events:
            streams.send_step(sequences, tokens)

    def _tell(self, stream: Stream, output: EngineCoreOutput) -> None:
        streams, submit = self._streams, stream.submit
        if (reason := _FINISH_REASONS.get(output.finish_reason)) is None:
            error = f"vLLM ended the request with finish reason {output.finish_reason!s}"
            hint = "; its grammar may be too complex" if submit.HasField("grammar") else ""
            streams.fail(output.request_id, error + hint, pb.FINISH_REASON_FAILED)
            return
        if not (output.new_token_ids or reason):
            return
        if submit.prefill_only:
            delta = streams.tell(stream, [], pb.FINISH_REASON_PREFILLED)
            parameters = output.kv_transfer_params or {}
            delta.kv_transfer_parameters = seal(submit, parameters, held_s(self._llm.vllm_config))
        else:
            delta = streams.tell(stream, output.new_token_ids, reason)
        if output.new_logprobs is not None:
            delta.logprobs.extend(_logprobs(output.new_logprobs, submit.top_logprobs))
        # Only a request's first output has them.
        if usage := output.prefill_stats:
            delta.prompt.tokens = usage.num_prompt_tokens
            delta.prompt.cached_tokens = usage.num_cached_tokens
            delta.prompt.transferred_tokens = usage.num_external_cached_tokens
            if (scores := output.new_prompt_logprobs_tensors) is not None:
                delta.prompt_logprobs.extend(_logprobs(scores, submit.prompt_top_logprobs))


def _logprobs(arrays: Sequence[Any], top: int) -> Iterator[pb.TokenLogprobs]:
    """Each row has the token itself, then as many of the likeliest as any in its batch wants."""
    for ids, values, rank in zip(*(array.tolist() for array in arrays[:3]), strict=True):
        yield pb.TokenLogprobs(
            logprob=values[0],
            top_token_ids=ids[1 : top + 1],
            top_logprobs=values[1 : top + 1],
            rank=rank,
        )
