"""A submit, as arguments of `LLM.generate_async`."""

import asyncio
import inspect
from typing import Any

from tensorrt_llm.llmapi import GuidedDecodingParams, LoRARequest, SamplingParams

from ..contract import engine_pb2 as pb
from ..contract.refusal import RefusedError
from ..outside.adapter_copies import AdapterCopies
from ..outside.terms import engine_salt, grammar_with_stops
from .adapters import adapter_id
from .sampling import sampling_arguments


class Requests:
    def __init__(self, engine: pb.Description, full_sampler: bool, adapters: AdapterCopies) -> None:
        self._engine = engine
        self._full_sampler = full_sampler
        self._adapters = adapters
        self._can_ignore_prompt = (
            "prompt_ignore_length" in inspect.signature(SamplingParams).parameters
        )

    async def arguments(self, submit: pb.Submit) -> dict[str, Any]:
        """Raises RefusedError or ValueError. It waits only for a grammar or an adapter."""
        sampling = sampling_arguments(
            submit, self._engine, self._full_sampler, self._can_ignore_prompt
        )
        if submit.HasField("grammar"):
            lark = await asyncio.to_thread(_checked_grammar, submit)
            sampling["guided_decoding"] = GuidedDecodingParams(grammar=lark)
        adapter = None
        if submit.HasField("adapter"):
            copy = await self._adapters.get(submit.adapter)
            adapter = LoRARequest(copy.digest, adapter_id(copy), str(copy.folder))
        return {
            "sampling_params": SamplingParams(**sampling),
            "lora_request": adapter,
            "streaming": not submit.prefill_only,
            "cache_salt": engine_salt(submit),
        }


def _checked_grammar(submit: pb.Submit) -> str:
    """The engine would find a fault only after the whole prompt has been computed."""
    from llguidance import LLMatcher

    lark = grammar_with_stops(submit)
    if fault := LLMatcher.validate_grammar(LLMatcher.grammar_from_lark(lark)):
        raise RefusedError(f"the grammar cannot be used: {fault}")
    return lark
