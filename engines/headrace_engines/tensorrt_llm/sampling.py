"""A submit's sampling, as arguments of SamplingParams. What they cannot express is refused."""

from typing import Any

from ..contract import engine_pb2 as pb
from ..contract.refusal import RefusedError

# No token has it. With none at all, the engine would take the tokenizer's.
NO_END_ID = -1
# The sampling kernels cut a larger one down in silence.
_MAX_TOP_K = 1024


def sampling_arguments(
    submit: pb.Submit, engine: pb.Description, full_sampler: bool, can_ignore_prompt: bool
) -> dict[str, Any]:
    sampling, prompt_tokens = submit.sampling, len(submit.prompt_token_ids)
    if sampling.min_tokens and submit.HasField("grammar"):
        # It would ban the stop token even where the grammar allows no other.
        raise RefusedError("TensorRT-LLM does not support min_tokens together with a grammar")
    if not full_sampler:
        _check_plain(sampling)
    max_tokens = min(sampling.max_tokens, engine.max_model_len - prompt_tokens)
    arguments: dict[str, Any] = {
        "max_tokens": max_tokens,
        "detokenize": False,
        "repetition_penalty": sampling.repetition_penalty,
        **_stopping(sampling, max_tokens),
        **_choosing(sampling, engine.vocab_size),
    }
    if sampling.logit_bias:
        bias = arguments["embedding_bias"] = [0.0] * engine.vocab_size
        for token, value in sampling.logit_bias.items():
            bias[token] = value
    if sampling.presence_penalty or sampling.frequency_penalty:
        # Unless it is told otherwise, the engine counts the prompt's tokens too.
        if not can_ignore_prompt:
            raise RefusedError(
                "this TensorRT-LLM cannot keep presence_penalty and frequency_penalty to the answer"
            )
        arguments["presence_penalty"] = sampling.presence_penalty
        arguments["frequency_penalty"] = sampling.frequency_penalty
        arguments["prompt_ignore_length"] = prompt_tokens
    return arguments


def _stopping(sampling: pb.Sampling, max_tokens: int) -> dict[str, Any]:
    stops = sorted(set(sampling.stop_token_ids))
    if not (stops and sampling.min_tokens):
        return {"end_id": NO_END_ID, "stop_token_ids": stops, "include_stop_str_in_output": True}
    if sampling.min_tokens >= max_tokens:
        return {"end_id": NO_END_ID, "bad_token_ids": stops}
    # The engine's min_tokens holds back end_id, and no other stop token.
    if len(stops) > 1:
        raise RefusedError(
            f"TensorRT-LLM supports min_tokens with one stop token only, and there are {len(stops)}"
        )
    return {"end_id": stops[0], "min_tokens": sampling.min_tokens}


def _choosing(sampling: pb.Sampling, vocab_size: int) -> dict[str, Any]:
    if not sampling.temperature:
        return {"top_k": 1}
    top_k = sampling.top_k if sampling.top_k < vocab_size else 0
    if top_k > _MAX_TOP_K:
        raise RefusedError(f"TensorRT-LLM supports top_k up to {_MAX_TOP_K}, not {top_k}")
    return {
        "temperature": sampling.temperature,
        "top_k": top_k,
        "top_p": sampling.top_p,
        "min_p": sampling.min_p,
        "seed": sampling.seed,
    }


def _check_plain(sampling: pb.Sampling) -> None:
    asked = {
        # Every submit has a seed, and a stream that is replayed must come out the same.
        "a seed, and so a temperature above 0,": sampling.temperature,
        "presence_penalty": sampling.presence_penalty,
        "frequency_penalty": sampling.frequency_penalty,
        "repetition_penalty": sampling.repetition_penalty != 1,
        "min_tokens": sampling.min_tokens,
    }
    for name, used in asked.items():
        if used:
            raise RefusedError(f"{name} needs TensorRT-LLM's sampler_type to be TRTLLMSampler")
