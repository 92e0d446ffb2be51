"""Split prefill: a long prompt is computed on a worker of its own, where it stalls no stream.

The stream is bound twice: to a prefill worker, which answers with a handover, and then to a decode
worker, which fetches the blocks. It is tried once. Whatever goes wrong, the decode worker has the
whole prompt and computes what it lacks.
"""

from headrace.fleet.router import Choice
from headrace.fleet.stream import TokenStream
from headrace.fleet.worker import Worker
from headrace_engines.contract.engine_pb2 import FEATURE_MEDIA, FEATURE_PROMPT_LOGPROBS, Submit

SPLIT_TOKENS = 256
# Prompt logprobs come from computing the prompt, and an image's length is not known here.
_NEVER_SPLIT = frozenset((FEATURE_PROMPT_LOGPROBS, FEATURE_MEDIA))


def prefillers_for(
    stream: TokenStream, decoder: Choice, prefillers: list[Worker], split_tokens: int
) -> list[Worker]:
    """Those that could spare the decode worker this prompt. None if it is to compute it itself."""
    if stream.was_bound or stream.prompt_tokens - decoder.cached_tokens < split_tokens:
        return []
    if not _NEVER_SPLIT.isdisjoint(stream.needs):
        return []
    return [
        worker
        for worker in prefillers
        if not worker.draining
        and decoder.worker.fetches(worker.kv_format)
        and worker.supports(stream)
        and stream.prompt_tokens < worker.context
    ]


def unpaired(workers: list[Worker]) -> list[Worker]:
    """The prefill workers whose blocks none of the others can fetch."""
    return [
        prefiller
        for prefiller in workers
        if prefiller.is_prefiller and not any(each.fetches(prefiller.kv_format) for each in workers)
    ]


def prefill_submit(stream: TokenStream) -> Submit:
    submit = Submit()
    submit.CopyFrom(stream.submit)
    submit.prefill_only = True
    return submit


def decode_submit(stream: TokenStream, worker: Worker) -> Submit | None:
    """None if the stream has no handover that this worker can use. One is good for one submit."""
    handover = stream.handover
    if handover is None or not worker.fetches(handover.kv_format):
        return None
    submit = Submit()
    submit.CopyFrom(stream.submit)
    submit.kv_transfer_parameters = handover.parameters
    return submit
