"""What a Hugging Face checkpoint is for, by its config.json."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

Head = Literal["none", "text classifier", "image classifier", "language model", "other"]

ALLOW_PICKLE = "allow_pickle"
NEEDS_ALLOW_PICKLE = (
    "its weights are pickled, and reading a pickle can run code: convert them to safetensors, "
    f"or set the model's {ALLOW_PICKLE} (--allow-pickle)"
)

_HEADS: dict[str, Head] = {
    "ForSequenceClassification": "text classifier",
    "ForImageClassification(WithTeacher)?": "image classifier",
    "For(TokenClassification|QuestionAnswering|ObjectDetection|\\w+Segmentation|CTC)": "other",
    "(For(MaskedLM|PreTraining)|(?<!Head)(?<!Heads)Model)": "none",
}


def architecture_of(config: Mapping[str, Any]) -> str:
    names = config.get("architectures")
    return str(names[0]) if isinstance(names, list) and names else ""


def head_of(config: Mapping[str, Any]) -> Head:
    """Whatever is not known to be something else is left to the engines."""
    name = architecture_of(config)
    head = next((head for end, head in _HEADS.items() if re.search(f"{end}$", name)), None)
    # Such as ChatGLMModel, whose own code has the head.
    if head is None or (head == "none" and "ForCausalLM" in str(config.get("auto_map"))):
        return "language model"
    return head
