"""Stand-in: the LLM, over the embedded engine.

No blocks pass between two of these. A generation-only request computes its prompt, once it has seen
that the context request's process is alive.
"""

import itertools
import json
import os
import subprocess
import threading
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.adapters import digest_of
from headrace_engines.contract.block_hash import block_hash, root_hash_of
from headrace_engines.contract.launch import WorkerSpec
from headrace_engines.embedded.start import start_engine

from .llm_args import DisaggregatedParams, SamplingParams, TorchLlmArgs
from .result import RequestOutput


@dataclass
class _Request:
    params: SamplingParams
    result: RequestOutput
    tokens: list[int]
    hashes: list[bytes]
    """The root, and then each full block's."""

    is_context_only: bool
    cached_tokens: int = 0


class LLM:
    _arguments = TorchLlmArgs

    def __init__(self, model, tokenizer=None, skip_tokenizer_init=False, dtype="auto", **kwargs):
        args = self.args = self._arguments(
            model=model,
            tokenizer=tokenizer,
            skip_tokenizer_init=skip_tokenizer_init,
            dtype=dtype,
            **kwargs,
        )
        config = json.loads(Path(model, "config.json").read_text())
        if ("build_config" in config) == (self._arguments is TorchLlmArgs):
            raise ValueError("the stand-in takes built engines, and only them, on TensorRT")
        options = {
            "dtype": dtype,
            "max_model_len": args.max_seq_len,
            "kv_cache_memory_bytes": args.kv_cache_config.max_gpu_total_bytes or None,
            "enable_prefix_caching": args.kv_cache_config.enable_block_reuse,
        }
        if lora := args.lora_config:
            options |= {"enable_lora": True, "max_lora_rank": lora.max_lora_rank}
        weights = config.get("stand_in_checkpoint", model)
        try:
            self._engine = start_engine(
                WorkerSpec("", weights, options, tokenizer=tokenizer), lambda *_: None
            )
        except Exception as error:
            raise RuntimeError("Executor worker returned error") from error
        self._shape = self._engine.describe()
        # As MPI ranks would be: children that do not end by themselves.
        ranks = args.tensor_parallel_size * args.pipeline_parallel_size
        self._ranks = [subprocess.Popen(["sleep", "3600"]) for _ in range(ranks)]
        self._lock = threading.Lock()
        self._ids, self._event_ids = itertools.count(), itertools.count()
        self._requests, self._blocks = {}, {}
        self._stats = deque(maxlen=1000)
        self._events = deque(maxlen=args.kv_cache_config.event_buffer_max_size)
        self._announce(type="created", num_blocks_per_cache_level=[self._shape.total_blocks, 0])
        threading.Thread(target=self._engine.run, daemon=True).start()

    def generate_async(
        self,
        inputs,
        sampling_params=None,
        lora_request=None,
        streaming=False,
        disaggregated_params=None,
        cache_salt=None,
    ):
        params, number = sampling_params, next(self._ids)
        if params.end_id is None:
            raise ValueError("the stand-in does not take end_id from a tokenizer")
        submit = pb.Submit(
            stream_id=number,
            prompt_token_ids=inputs,
            cache_salt=cache_salt,
            sampling=_sampling(params, len(inputs)),
        )
        if params.guided_decoding and self.args.guided_decoding_backend == "llguidance":
            submit.grammar.lark = params.guided_decoding.grammar
        if lora_request:
            submit.adapter.folder = lora_request.lora_path
            submit.adapter.digest = digest_of(Path(lora_request.lora_path))
        result = RequestOutput(lambda: self._abort(number))
        kind = disaggregated_params and disaggregated_params.request_type
        if kind and not self.args.cache_transceiver_config.backend:
            raise ValueError("the stand-in has no cache transceiver")
        if kind == "context_only":
            submit.sampling.max_tokens = 1
        elif kind == "generation_only":
            if not Path("/proc", disaggregated_params.opaque_state.decode(), "cwd").exists():
                _deliver([(result, "the stand-in's transfer has failed")])
                return result
            submit.generated_token_ids.extend(disaggregated_params.first_gen_tokens)
        first = list(submit.generated_token_ids)
        with self._lock:
            request = self._requests[number] = _Request(
                params, result, [*inputs, *first], [root_hash_of(submit)], kind == "context_only"
            )
            self._name_blocks(request)
            if first:
                _deliver([(result, (first, None, 0))])
        self._engine.receive(self, pb.Commands(submits=[submit]))
        return result

    def get_stats(self, timeout=2):
        if any(rank.poll() is not None for rank in self._ranks):
            raise RuntimeError("the stand-in's rank has died")
        return self._drain(self._stats)

    def get_kv_cache_events(self, timeout=2):
        return self._drain(self._events)

    def send(self, step):
        """The embedded engine's report of a step."""
        with self._lock:
            for event in step.cache_events:
                self._announce_block(event)
            if step.batch_tokens and getattr(self.args, "enable_iter_perf_stats", True):
                self._stats.append(self._statistics(step))
            live = [delta for delta in step.deltas if delta.stream_id in self._requests]
            _deliver([self._respond(delta) for delta in live])

    def _abort(self, number):
        self._engine.receive(self, pb.Commands(aborts=[number]))
        with self._lock:
            if request := self._requests.pop(number, None):
                _deliver([(request.result, ([], "cancelled", 0))])

    def _respond(self, delta):
        request = self._requests[delta.stream_id]
        if delta.finish_reason:
            del self._requests[delta.stream_id]
        if delta.error:
            return request.result, delta.error
        tokens = list(delta.token_ids)
        request.tokens += tokens
        request.cached_tokens += delta.prompt.cached_tokens
        self._name_blocks(request)
        reason = {pb.FINISH_REASON_STOP: "stop", pb.FINISH_REASON_LENGTH: "length"}.get(
            delta.finish_reason
        )
        params = request.params
        if request.is_context_only:
            reason = "not_finished" if reason == "length" and params.max_tokens > 1 else reason
            request.result.outputs[0].disaggregated_params = DisaggregatedParams(
                request_type="context_only",
                first_gen_tokens=tokens.copy(),
                ctx_request_id=delta.stream_id,
                opaque_state=str(os.getpid()).encode(),
            )
        if reason == "stop" and (
            tokens[-1] == params.end_id or not params.include_stop_str_in_output
        ):
            tokens.pop()
        return request.result, (tokens, reason, request.cached_tokens)

    def _name_blocks(self, request):
        size = self._shape.block_size
        while (end := len(request.hashes) * size) <= len(request.tokens):
            parent, tokens = request.hashes[-1], request.tokens[end - size : end]
            request.hashes.append(block_hash(parent, tokens))
            self._blocks[request.hashes[-1]] = _key(parent) if end > size else None, tokens

    def _announce_block(self, event):
        if event.evicted:
            self._announce(type="removed", block_hashes=[_key(event.evicted)])
            return
        parent, tokens = self._blocks[event.stored]
        block = {
            "type": "stored_block",
            "block_hash": _key(event.stored),
            "tokens": [
                {"type": "unique_token", "token_id": t, "token_extra_id": 0} for t in tokens
            ],
            "cache_level": 0,
            "priority": 35,
        }
        self._announce(type="stored", parent_hash=parent, blocks=[block])

    def _announce(self, **data):
        window = self._shape.max_model_len
        self._events.append(
            {"event_id": next(self._event_ids), "data": data, "window_size": window}
        )

    def _statistics(self, step):
        return {
            "numActiveRequests": step.load.running,
            "numQueuedRequests": step.load.waiting,
            "kvCacheStats": {
                "maxNumBlocks": self._shape.total_blocks,
                "usedNumBlocks": step.load.used_blocks,
                "tokensPerBlock": self._shape.block_size,
            },
            "inflightBatchingStats": {
                "numScheduledRequests": step.batch_sequences,
                "numGenRequests": len(step.deltas),
                "numCtxTokens": step.batch_tokens - len(step.deltas),
                "numPausedRequests": 0,
            },
        }

    def _drain(self, items):
        with self._lock:
            taken = list(items)
            items.clear()
        return taken


def _key(ours):
    return int.from_bytes(ours[:8])


def _deliver(responses):
    """All of one step's wake their readers together."""

    def put():
        for result, response in responses:
            result.responses.put_nowait(response)

    loop = responses[0][0].loop if responses else None
    loop.call_soon_threadsafe(put) if loop else put()


def _sampling(params, prompt_tokens):
    stops = [*(params.stop_token_ids or ()), *([params.end_id] if params.end_id >= 0 else ())]
    penalised = params.presence_penalty or params.frequency_penalty
    if (
        (params.min_tokens and params.stop_token_ids)
        or (params.bad_token_ids and stops)
        or (penalised and params.prompt_ignore_length != prompt_tokens)
    ):
        raise NotImplementedError("the real engine would answer this by other rules than ours")
    greedy = (params.temperature, params.top_k, params.top_p) == (None, None, None)
    return pb.Sampling(
        max_tokens=params.max_tokens,
        min_tokens=params.max_tokens if params.bad_token_ids else params.min_tokens,
        stop_token_ids=params.bad_token_ids or stops,
        temperature=0 if greedy or params.top_k == 1 else params.temperature or 1,
        top_k=params.top_k,
        top_p=params.top_p or 1,
        min_p=params.min_p,
        seed=params.seed,
        presence_penalty=params.presence_penalty,
        frequency_penalty=params.frequency_penalty,
        repetition_penalty=params.repetition_penalty or 1,
        logit_bias={t: bias for t, bias in enumerate(params.embedding_bias or ()) if bias},
    )
