"""A submit, as a request for vLLM's engine core."""

import re
import time
from typing import Any

from vllm.exceptions import VLLMClientError
from vllm.inputs import tokens_input
from vllm.lora.request import LoRARequest
from vllm.multimodal.media import ImageMediaIO
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.input_processor import InputProcessor

from ..contract import engine_pb2 as pb
from ..contract.refusal import RefusedError
from ..outside.handover import unseal
from ..outside.terms import engine_salt, grammar_with_stops


def core_request(
    processor: InputProcessor,
    engine: pb.Description,
    request_id: str,
    submit: pb.Submit,
    adapter: LoRARequest | None,
) -> EngineCoreRequest:
    """Raises RefusedError. A grammar or an image makes it slow."""
    try:
        prompt = _prompt(processor, submit)
        make_params = _prefill_params if submit.prefill_only else _answer_params
        request = processor.process_inputs(
            request_id,
            prompt,
            make_params(submit, engine),
            supported_tasks=("generate",),
            lora_request=adapter,
            priority=submit.priority,
        )
    except (VLLMClientError, ValueError) as error:
        raise RefusedError(str(error)) from None
    # Even under ignore_eos, vLLM adds the model's own to the tokens that min_tokens bans.
    request.sampling_params.all_stop_token_ids.intersection_update(submit.sampling.stop_token_ids)
    request.external_req_id = request_id
    return request


def _prompt(processor: InputProcessor, submit: pb.Submit) -> Any:
    tokens, salt = list(submit.prompt_token_ids), engine_salt(submit)
    if not submit.media:
        return tokens_input(tokens, cache_salt=salt)
    if submit.HasField("prompt_top_logprobs"):
        raise RefusedError("prompt logprobs cannot be given for a prompt with images")
    images = [_image(number, media) for number, media in enumerate(submit.media, 1)]
    prompt = {"prompt_token_ids": tokens, "multi_modal_data": {"image": images}, "cache_salt": salt}
    try:
        return processor.renderer.process_for_engine(prompt, time.time())
    except (AssertionError, RuntimeError) as error:
        if not re.search("prompt (placeholders|replacement)", str(error)):
            raise
        raise RefusedError(
            f"the prompt lacks a placeholder for each of {len(images)} images"
        ) from None


def _image(number: int, media: pb.Media) -> Any:
    try:
        return ImageMediaIO().load_bytes(media.data)
    # Pillow's decoders raise errors of many kinds.
    except Exception as error:
        cause = str(error.__cause__ or error).partition(" <_io.")[0]
        raise RefusedError(f"image {number} cannot be read: {cause}") from None


def _prefill_params(_submit: pb.Submit, _engine: pb.Description) -> SamplingParams:
    """Its one token is dropped. The decode worker computes the prompt's last token again."""
    return SamplingParams(
        max_tokens=1,
        temperature=0,
        ignore_eos=True,
        detokenize=False,
        extra_args={"kv_transfer_params": {"do_remote_decode": True, "do_remote_prefill": False}},
    )


def _answer_params(submit: pb.Submit, engine: pb.Description) -> SamplingParams:
    sampling = submit.sampling
    max_tokens = min(sampling.max_tokens, engine.max_model_len - len(submit.prompt_token_ids))
    scores_prompt = submit.HasField("prompt_top_logprobs")
    # Fetched blocks have no logits.
    transfer = None if scores_prompt else unseal(submit)
    return SamplingParams(
        max_tokens=max_tokens,
        min_tokens=min(sampling.min_tokens, max_tokens),
        stop_token_ids=list(sampling.stop_token_ids),
        ignore_eos=True,
        temperature=sampling.temperature,
        top_p=sampling.top_p,
        top_k=min(sampling.top_k, engine.vocab_size),
        min_p=sampling.min_p,
        presence_penalty=sampling.presence_penalty,
        frequency_penalty=sampling.frequency_penalty,
        repetition_penalty=sampling.repetition_penalty,
        # vLLM's seeds are signed, and it takes -1 for none.
        seed=sampling.seed % (1 << 63) if sampling.temperature else None,
        logit_bias=dict(sampling.logit_bias) or None,
        logprobs=submit.top_logprobs if submit.HasField("top_logprobs") else None,
        prompt_logprobs=submit.prompt_top_logprobs if scores_prompt else None,
        structured_outputs=_grammar(submit) if submit.HasField("grammar") else None,
        extra_args={"kv_transfer_params": transfer} if transfer else None,
        detokenize=False,
        skip_clone=True,
    )


def _grammar(submit: pb.Submit) -> StructuredOutputsParams:
    if submit.HasField("top_logprobs"):
        raise RefusedError(
            "vLLM cannot give the model's own logprobs under a grammar: ask for one or the other"
        )
    return StructuredOutputsParams(grammar=grammar_with_stops(submit))
