"""What a PEFT adapter's configuration asks for, and which of it the engines can do.

Whatever PEFT would do beside adding a low-rank product to a linear layer is refused by name, since
leaving it out would give the answers of a model that nobody trained.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from .refusal import RefusedError

_UNSUPPORTED = {
    "use_dora": "DoRA",
    "modules_to_save": "whole modules",
    "lora_bias": "biases",
    "trainable_token_indices": "trained tokens",
    "layer_replication": "repeated layers",
    "target_parameters": "targets that are not modules",
    "alora_invocation_tokens": "activated LoRA",
    "use_qalora": "QA-LoRA",
    "use_bdlora": "block-diagonal LoRA",
    "arrow_config": "Arrow routing",
    "kasa_config": "KaSA",
}
# The others, such as PiSSA and LoftQ, change the base model's weights too.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")

MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, re.error)
"""What these functions may raise, beside RefusedError, for a file that PEFT did not write."""


def check_config(config: Mapping[str, Any]) -> None:
    if (kind := config.get("peft_type", "LORA")) != "LORA":
        raise RefusedError(f"the adapter is of type {kind}, and only LORA is supported")
    for key, what in _UNSUPPORTED.items():
        if config.get(key):
            raise RefusedError(f"the adapter uses {what} ({key}), which is not supported")
    if (bias := config.get("bias") or "none") != "none":
        raise RefusedError(f"the adapter trains biases (bias is {bias!r}), which is not supported")
    if (start := config.get("init_lora_weights", True)) not in _PLAIN_STARTS:
        raise RefusedError(
            f"the adapter's init_lora_weights, {start!r}, changes the base model: "
            "convert it to plain LoRA with PEFT"
        )


def rank_and_scale(config: Mapping[str, Any], module: str, max_rank: int) -> tuple[int, float]:
    def setting(name: str, patterns: str) -> Any:
        # A pattern stands for the last dotted parts of a name, and the first that fits wins.
        for pattern, value in (config.get(patterns) or {}).items():
            if re.fullmatch(rf"(?:.*\.)?(?:{pattern})", module):
                return value
        return config.get(name, 8)

    rank, alpha = setting("r", "rank_pattern"), setting("lora_alpha", "alpha_pattern")
    if type(rank) is not int or rank < 1:
        raise ValueError(f"r must be a positive whole number, not {rank!r}")
    if rank > max_rank:
        raise RefusedError(f"the adapter has rank {rank}, but max_lora_rank is {max_rank}")
    return rank, float(alpha) / (math.sqrt(rank) if config.get("use_rslora") else rank)
