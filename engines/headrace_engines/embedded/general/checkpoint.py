"""Turns a checkpoint folder into a transformers model, with or without its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoProcessor,
    PreTrainedConfig,
)

from headrace_engines.contract.embedded_options import Dtype
from headrace_engines.contract.launch import StartError

# Models with ALiBi or a recurrent state name no limit. Most were trained on this many tokens.
UNSTATED_POSITIONS = 2048
# transformers lists these as causal LMs, but each needs a generation loop of its own.
NOT_LEFT_TO_RIGHT = ("cpmant", "prophetnet", "xlm", "xlnet")
# An image is only embeddings to these. Others give it positions on several axes (Qwen2-VL), attend
# both ways within it (Gemma 3), or read it by cross-attention (Llama 3.2).
TAKE_IMAGES = ("idefics3", "llava", "llava_next")


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Model code can raise anything, in many lines. The operator gets the first."""
    try:
        yield
    except StartError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise StartError(f"cannot {doing}: {cause}") from error


class Checkpoint:
    def __init__(self, folder: Path, dtype: Dtype | None, trust_remote_code: bool) -> None:
        if not (folder / "config.json").is_file():
            raise StartError(f"{folder} has no config.json")
        self._folder = folder
        self._trust_remote_code = trust_remote_code
        with explained(f"read {folder / 'config.json'}"):
            self.config: PreTrainedConfig = AutoConfig.from_pretrained(
                folder, trust_remote_code=trust_remote_code, local_files_only=True
            )
        # transformers would load the decoder alone, which speaks nonsense without its encoder.
        if self.config.is_encoder_decoder:
            raise StartError(f"{self.config.model_type} is an encoder-decoder, not a causal LM")
        if self.config.model_type in NOT_LEFT_TO_RIGHT:
            raise StartError(f"models of type {self.config.model_type} are not supported")
        own_code = "AutoModelForCausalLM" in getattr(self.config, "auto_map", ())
        self._family: Any = AutoModelForCausalLM
        self.has_vision = hasattr(self.config, "vision_config")
        if self.config.model_type in TAKE_IMAGES:
            self._family = AutoModelForImageTextToText
        elif (
            self.has_vision
            and type(self.config) not in MODEL_FOR_CAUSAL_LM_MAPPING
            and not own_code
        ):
            raise StartError(self._images_unsupported())
        self.dtype: torch.dtype = getattr(torch, dtype) if dtype else _auto_dtype(self.config)

    @property
    def max_positions(self) -> int:
        config = self.config.get_text_config(decoder=True)
        rope = getattr(config, "rope_parameters", None) or {}
        # LongRoPE changes all its frequencies when the longest sequence of a batch passes this
        # length, which would spoil that sequence's cached keys and its neighbours' new ones.
        if rope.get("rope_type") == "longrope":
            return int(rope["original_max_position_embeddings"])
        names = ("max_position_embeddings", "max_seq_len", "max_target_positions", "seq_length")
        limits = (getattr(config, name, None) or 0 for name in names)
        return next((limit for limit in limits if limit > 0), UNSTATED_POSITIONS)

    def hollow_model(self) -> torch.nn.Module:
        """The model with every weight a view of the same zeros, which take no memory unwritten.

        Unlike a model on the meta device, it can run code that branches on values, as a mixture
        of experts does.
        """
        with torch.device("meta"):
            model: torch.nn.Module = self._family.from_config(
                self.config, dtype=self.dtype, trust_remote_code=self._trust_remote_code
            )
        largest = max(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
        zeros = torch.from_numpy(np.zeros(largest, np.uint8))
        # Keyed by the old tensor, so that tied weights stay tied and are counted once.
        views: dict[torch.Tensor, torch.nn.Parameter] = {}
        for module in model.modules():
            for name, old in (*module._parameters.items(), *module._buffers.items()):
                if old is None:
                    continue
                view = zeros[: old.nbytes].view(old.dtype).view(old.shape)
                new = views.setdefault(old, torch.nn.Parameter(view, requires_grad=False))
                setattr(module, name, new if name in module._parameters else view)
        return model.eval()

    def load_model(self) -> torch.nn.Module:
        if not any(self._folder.glob("*.safetensors")):
            raise StartError(f"{self._folder} has no weights in the safetensors format")
        loaded: Any = self._family.from_pretrained(
            self._folder,
            dtype=self.dtype,
            trust_remote_code=self._trust_remote_code,
            use_safetensors=True,
            local_files_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        model: torch.nn.Module = loaded[0]
        # transformers fills these with random numbers and goes on.
        unread = {*loaded[1]["missing_keys"], *(key for key, *_ in loaded[1]["mismatched_keys"])}
        if unread:
            raise StartError(
                f"the weights in {self._folder} do not fit its config.json: {len(unread)} are "
                f"missing or of another shape, such as {min(unread)}"
            )
        return model.eval()

    def load_processor(self) -> Any:
        """Raises StartError if the model's images cannot be taken."""
        if self.config.model_type not in TAKE_IMAGES:
            raise StartError(self._images_unsupported())
        if not find_spec("PIL"):
            raise StartError("images need Pillow, which is not installed")
        with explained("load the model's image processor"):
            processor = AutoProcessor.from_pretrained(  # type: ignore[no-untyped-call]
                self._folder, trust_remote_code=self._trust_remote_code, local_files_only=True
            )
        if not hasattr(processor, "image_token"):
            raise StartError("the checkpoint has no image processor")
        return processor

    def _images_unsupported(self) -> str:
        return (
            f"the embedded engine cannot give images their positions and attention in models of "
            f"type {self.config.model_type}, only in {', '.join(TAKE_IMAGES)}: use vLLM"
        )


def _auto_dtype(config: PreTrainedConfig) -> torch.dtype:
    """torch emulates 16-bit products on a CPU that lacks them, far slower than float32."""
    instructions = {
        torch.bfloat16: ("avx512_bf16", "amx_bf16", "bf16"),
        torch.float16: ("avx512_fp16", "amx_fp16", "fp16_arith"),
    }
    present = torch.cpu.get_capabilities()
    for dtype, names in instructions.items():
        if config.dtype == dtype and any(present.get(name) for name in names):
            return dtype
    return torch.float32
