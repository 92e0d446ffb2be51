"""Requests into TensorRT-LLM, and its tokens, statistics and cache events out.

The three come by separate ways. The tokens of one engine step arrive in one turn of the loop, and
leave as one Step. Statistics and events must be asked for, and follow in Steps of their own.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping
from typing import Any, NoReturn

from tensorrt_llm.llmapi import LLM, RequestError, RequestOutput

from ..contract import engine_pb2 as pb
from ..contract.block_hash import root_hash_of
from ..contract.refusal import RefusedError
from ..outside.handover import HELD_S
from ..outside.streams import Stream, Streams
from .cache_events import EventTranslator
from .disaggregation import handover, params_for
from .requests import Requests

_BUSY_POLL_S = 0.02
_IDLE_POLL_S = 1.0
# A request's blocks are stored after its last token, so the polling stays quick for a while.
_BUSY_FOR_S = 1.0

log = logging.getLogger(__name__)


class TensorRtBackend:
    def __init__(
        self, llm: LLM, description: pb.Description, requests: Requests, streams: Streams
    ) -> None:
        self.description = description
        self._llm = llm
        self._requests = requests
        self._streams = streams
        self._translator = EventTranslator(streams.cache, description.block_size)
        self._results: dict[str, RequestOutput] = {}
        self._readers: set[asyncio.Task[None]] = set()
        self._fatal: BaseException | None = None
        self._wake = asyncio.Event()
        self._busy_until = 0.0
        self._step_is_due = False

    async def add(self, request_id: str, submit: pb.Submit) -> None:
        try:
            arguments = await self._requests.arguments(submit)
            if (stream := self._streams.live.get(request_id)) is None:
                return
            transfer = params_for(submit)
            self._start(request_id, submit, arguments | {"disaggregated_params": transfer})
        except (ValueError, RequestError) as error:
            raise RefusedError(str(error)) from None
        is_fetching = transfer is not None and not submit.prefill_only
        reader = asyncio.create_task(
            self._read(request_id, stream, arguments if is_fetching else None)
        )
        self._readers.add(reader)
        reader.add_done_callback(self._readers.discard)
        self._wake.set()

    async def abort(self, request_ids: list[str]) -> None:
        # Each one's reader goes on until the engine confirms, and what it reads is dropped.
        for request_id in request_ids:
            if (result := self._results.get(request_id)) is not None:
                result.abort()

    async def follow(self) -> NoReturn:
        while self._fatal is None:
            self._wake.clear()
            steps, events = await asyncio.to_thread(self._ask)
            self._translator.apply(events, time.monotonic())
            for step in steps:
                self._report(step)
            if self._streams.cache.has_events:
                self._streams.send_step()
            if self._results or time.monotonic() < self._busy_until:
                await asyncio.sleep(_BUSY_POLL_S)
            else:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), _IDLE_POLL_S)
        raise self._fatal

    def _ask(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        has_events = pb.FEATURE_CACHE_EVENTS in self.description.features
        steps = self._llm.get_stats(timeout=0)
        return steps, self._llm.get_kv_cache_events(timeout=0) if has_events else []

    def _report(self, step: Mapping[str, Any]) -> None:
        batch = step.get("inflightBatchingStats") or {}
        # The statistics of a request's last step are older than its end.
        used_blocks = (step.get("kvCacheStats") or {}).get("usedNumBlocks", 0)
        self._streams.note_load(
            step["numActiveRequests"],
            used_blocks if self._results else 0,
            batch.get("numPausedRequests", 0),
        )
        self._streams.send_step(
            batch.get("numScheduledRequests", 0),
            batch.get("numCtxTokens", 0) + batch.get("numGenRequests", 0),
        )

    def _start(self, request_id: str, submit: pb.Submit, arguments: Mapping[str, Any]) -> None:
        prompt = list(submit.prompt_token_ids)
        self._results[request_id] = self._llm.generate_async(prompt, **arguments)

    async def _read(
        self, request_id: str, stream: Stream, fallback: Mapping[str, Any] | None
    ) -> None:
        """`fallback` is for computing the prompt here, if the request is one that fetches it."""
        tokens = list(stream.submit.prompt_token_ids)
        self._translator.expect(request_id, root_hash_of(stream.submit), tokens)
        try:
            try:
                await self._relay(request_id, stream, tokens, is_fetched=fallback is not None)
            except RequestError as error:
                if fallback is None or stream.answered or request_id not in self._streams.live:
                    raise
                log.warning("a prompt's KV blocks did not come, so it is computed: %s", error)
                self._start(request_id, stream.submit, fallback)
                await self._relay(request_id, stream, tokens, is_fetched=False)
        except RequestError as error:
            self._streams.fail(request_id, str(error), pb.FINISH_REASON_FAILED)
        except Exception as error:
            self._fatal = error
        finally:
            self._end(request_id)

    async def _relay(
        self, request_id: str, stream: Stream, tokens: list[int], is_fetched: bool
    ) -> None:
        """Adds the answer to `tokens`, which begin as the prompt."""
        submit, result = stream.submit, self._results[request_id]
        prompt_tokens, stops = len(tokens), frozenset(submit.sampling.stop_token_ids)
        async for _ in result:
            output = result.outputs[0]
            new = output.token_ids[len(tokens) - prompt_tokens :]
            tokens += new
            reason = pb.FINISH_REASON_UNSPECIFIED
            if result.finished and output.finish_reason not in ("stop", "length", "not_finished"):
                raise RequestError(f"TensorRT-LLM ended the request: {output.finish_reason}")
            if result.finished and tokens[-1] in stops and len(tokens) > prompt_tokens:
                reason = pb.FINISH_REASON_STOP
            elif result.finished and output.finish_reason == "stop":
                # The engine may leave out its end_id, which is then the only stop token.
                new, reason = [*new, *stops], pb.FINISH_REASON_STOP
            elif result.finished:
                reason = pb.FINISH_REASON_LENGTH
            if not (new or reason) or request_id not in self._streams.live:
                continue
            is_first = not stream.answered
            if submit.prefill_only:
                delta = self._streams.tell(stream, [], pb.FINISH_REASON_PREFILLED)
                delta.kv_transfer_parameters = self._handover(submit, output, reason)
            else:
                delta = self._streams.tell(stream, new, reason)
            if is_first:
                fetched = prompt_tokens if is_fetched else 0
                delta.prompt.tokens, delta.prompt.transferred_tokens = prompt_tokens, fetched
                delta.prompt.cached_tokens = fetched or min(result.cached_tokens, prompt_tokens)
            self._send_step_soon()

    def _handover(self, submit: pb.Submit, output: Any, reason: pb.FinishReason) -> bytes:
        room = self.description.max_model_len - len(submit.prompt_token_ids)
        is_whole = reason == pb.FINISH_REASON_STOP or min(submit.sampling.max_tokens, room) == 1
        held_ms = self._llm.args.cache_transceiver_config.kv_transfer_timeout_ms
        held_s = held_ms / 1000 if held_ms else HELD_S
        return handover(submit, output.disaggregated_params, is_whole, held_s)

    def _end(self, request_id: str) -> None:
        del self._results[request_id]
        now = time.monotonic()
        self._translator.retire(request_id, now)
        self._busy_until = now + _BUSY_FOR_S
        if not self._results:
            self._streams.note_load(0, 0, 0)
        self._send_step_soon()

    def _send_step_soon(self) -> None:
        if not self._step_is_due:
            self._step_is_due = True
            asyncio.get_running_loop().call_soon(self._send_step)

    def _send_step(self) -> None:
        self._step_is_due = False
        self._streams.send_step()
