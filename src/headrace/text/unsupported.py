"""Options of OpenAI's and vLLM's servers that would change the answer, and that a route may lack.

Each is refused by name, unless it is null or has a value that asks for nothing. Any other unknown
field is taken to be harmless, as `user` and `metadata` are.
"""

from collections.abc import Container, Mapping
from typing import Any

from headrace.core.errors import UnsupportedOptionError, quoted

_NEUTRAL_VALUES: dict[str, tuple[object, ...]] = {
    "best_of": (1,),
    "echo": (False,),
    "suffix": ("",),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "functions": ([],),
    "function_call": ("none", "auto"),
    "modalities": (["text"], []),
    "audio": (),
    "reasoning_effort": (),
    "verbosity": ("medium",),
    "web_search_options": (),
    "moderation": (),
    # vLLM's
    "prompt_logprobs": (),
    "prompt_embeds": (),
    "use_beam_search": (False,),
    "allowed_token_ids": (),
    "guided_whitespace_pattern": (),
    "structural_tag": (),
    "bad_words": ([],),
    "logits_processors": ([],),
    "truncate_prompt_tokens": (),
    "include_stop_str_in_output": (False,),
    "skip_special_tokens": (True,),
    "return_token_ids": (False,),
    "add_generation_prompt": (True,),
    "continue_final_message": (False,),
    "chat_template": (),
    "chat_template_kwargs": ({},),
    "documents": ([],),
    "thinking_token_budget": (),
    "logprob_token_ids": ([],),
    "return_tokens_as_token_ids": (False,),
    "mm_processor_kwargs": ({},),
    "media_io_kwargs": ({},),
    "spaces_between_special_tokens": (True,),
    "repetition_detection": (),
    "kv_transfer_params": ({},),
    # Of Triton's vLLM backend
    "lora_name": (),
    "guided_decoding": (),
}


def refuse_unsupported(
    document: Mapping[str, Any],
    *,
    adds_special_tokens: bool,
    reads: Container[str] = (),
    allows_others: bool = True,
) -> None:
    """`reads` has the fields that the caller acts on."""
    neutral_values = _NEUTRAL_VALUES | {"add_special_tokens": (adds_special_tokens,)}
    for field, value in document.items():
        neutral = neutral_values.get(field, None if allows_others else ())
        if neutral is None or value is None or field in reads:
            continue
        # By type too, because 0 == False, and a completion's `logprobs: 0` does ask for them.
        if not any(type(value) is type(other) and value == other for other in neutral):
            raise unsupported(field)


def unsupported(field: str) -> UnsupportedOptionError:
    return UnsupportedOptionError(
        f"{quoted(field)} is not supported with this value, and ignoring it would change "
        "the answer. Leave it out.",
        field,
    )
