"""The submits that a worker refuses, whatever its engine."""

import math

from . import engine_pb2 as pb

MAX_TOP_LOGPROBS = 20


class RefusedError(Exception):
    """The submit is at fault."""


def check_submit(submit: pb.Submit, engine: pb.Description) -> None:
    """Raises RefusedError. The server checks too, but the engine stays up whoever calls it."""
    for feature, name in features_of(submit).items():
        if feature not in engine.features:
            raise RefusedError(f"the {engine.engine} engine does not support {name}")
    sampling = submit.sampling
    _check_ranges(sampling)
    if (top := max(submit.top_logprobs, submit.prompt_top_logprobs)) > MAX_TOP_LOGPROBS:
        raise RefusedError(f"at most {MAX_TOP_LOGPROBS} top logprobs can be given, not {top}")
    if submit.HasField("adapter") and not submit.adapter.digest:
        raise RefusedError("the adapter has no digest")
    if not submit.prompt_token_ids:
        raise RefusedError("the prompt is empty")
    tokens = [*submit.prompt_token_ids, *submit.generated_token_ids]
    if len(tokens) >= engine.max_model_len:
        raise RefusedError(
            f"the prompt has {len(tokens)} tokens, "
            f"which leaves no room in a context of {engine.max_model_len}"
        )
    if sampling.max_tokens <= len(submit.generated_token_ids):
        raise RefusedError("max_tokens leaves nothing to generate")
    if (
        token := max([*tokens, *sampling.stop_token_ids, *sampling.logit_bias])
    ) >= engine.vocab_size:
        raise RefusedError(f"token id {token} is outside the vocabulary of {engine.vocab_size}")


def features_of(submit: pb.Submit) -> dict[pb.Feature, str]:
    """Those that it asks for, each with its name for people."""
    asked = (
        (pb.FEATURE_RESUME, "resuming from generated_token_ids", submit.generated_token_ids),
        (pb.FEATURE_LOGPROBS, "logprobs", submit.HasField("top_logprobs")),
        (pb.FEATURE_PROMPT_LOGPROBS, "prompt logprobs", submit.HasField("prompt_top_logprobs")),
        (pb.FEATURE_LOGIT_BIAS, "logit_bias", submit.sampling.logit_bias),
        (pb.FEATURE_GRAMMAR, "grammars", submit.HasField("grammar")),
        (pb.FEATURE_ADAPTER, "adapters", submit.HasField("adapter")),
        (pb.FEATURE_MEDIA, "media", submit.media),
        (pb.FEATURE_KV_TRANSFER, "KV transfer", submit.kv_transfer_parameters),
        (pb.FEATURE_KV_TRANSFER, "KV transfer", submit.prefill_only),
    )
    return {feature: name for feature, name, used in asked if used}


def _check_ranges(sampling: pb.Sampling) -> None:
    # Written so that NaN fails each.
    in_range = {
        "temperature": 0 <= sampling.temperature < math.inf,
        "top_p": 0 < sampling.top_p <= 1,
        "min_p": 0 <= sampling.min_p <= 1,
        "presence_penalty": -2 <= sampling.presence_penalty <= 2,
        "frequency_penalty": -2 <= sampling.frequency_penalty <= 2,
        "repetition_penalty": 0 < sampling.repetition_penalty < math.inf,
    }
    for name, fine in in_range.items():
        if not fine:
            raise RefusedError(f"{name} is out of range: {getattr(sampling, name)}")
    for token, bias in sampling.logit_bias.items():
        if not -100 <= bias <= 100:
            raise RefusedError(f"the logit_bias of token {token} is out of range: {bias}")
