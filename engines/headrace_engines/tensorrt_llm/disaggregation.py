"""Split prefill, in the engine's terms: a context-only request, and a generation-only one.

The context request draws the answer's first token, which travels with the blocks' whereabouts.
"""

import base64

from tensorrt_llm.llmapi import DisaggregatedParams

from ..contract import engine_pb2 as pb
from ..outside.handover import seal, unseal

# Releases add to them. Each is a number, a name, or a list of numbers.
_PASSED_ON = (
    "first_gen_tokens", "ctx_request_id", "draft_tokens", "disagg_request_id", "ctx_dp_rank",
    "ctx_info_endpoint",
)  # fmt: skip


def params_for(submit: pb.Submit) -> DisaggregatedParams | None:
    if submit.prefill_only:
        return DisaggregatedParams(request_type="context_only")
    if not (fields := unseal(submit)):
        return None
    fields["opaque_state"] = base64.b64decode(fields["opaque_state"])
    return DisaggregatedParams(request_type="generation_only", **fields)


def handover(
    submit: pb.Submit, context: DisaggregatedParams | None, is_whole: bool, held_s: float
) -> bytes:
    """A generation request cannot take over an answer that its first token has made whole."""
    if context is None or is_whole:
        return seal(submit, {}, held_s)
    fields = {name: getattr(context, name) for name in _PASSED_ON if hasattr(context, name)}
    fields["opaque_state"] = base64.b64encode(context.opaque_state or b"").decode()
    return seal(submit, fields, held_s)
