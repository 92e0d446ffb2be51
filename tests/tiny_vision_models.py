"""Random models that take images, with their processors, and pictures to show them."""

import io

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.tiny_models import LLAMA_SIZES

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ '<image>' if p.type == 'image' else p.text }}{% endfor %}"
    "{% endif %}\n{% endfor %}assistant:"
)
_TOWER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}
_GRIDS = [[32, 64], [64, 32]]


def picture(seed, width=70, height=40, kind="PNG", **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    Image.fromarray(pixels).resize((width, height)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def save_tiny_vision_model(folder, model_type="idefics3", **text_sizes):
    """Returns the model and its processor. SmolVLM is of type idefics3."""
    torch.manual_seed(0)
    tokenizer = byte_tokenizer()
    processor, settings = _processor(model_type, tokenizer)
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config=LLAMA_SIZES | text_sizes | {"model_type": "llama", "pad_token_id": None},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        **settings,
    )
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim > 1:
                weight.normal_(0, 1.5 / weight[0].numel() ** 0.5)
    model.save_pretrained(folder)
    processor.chat_template = TEMPLATE
    processor.save_pretrained(folder)
    return model, processor


def byte_tokenizer():
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tiles = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    tokenizer.add_special_tokens(["<image>", "<global-img>", *tiles])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>")


def _processor(model_type, tokenizer):
    if model_type == "idefics3":
        sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
        images = transformers.Idefics3ImageProcessorPil(**sizes)
        processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=4)
        return processor, {"vision_config": _TOWER, "scale_factor": 2, "pad_token_id": None}
    sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    patches = {
        "patch_size": 8,
        "num_additional_image_tokens": 1,
        "vision_feature_select_strategy": "default",
    }
    settings = {"vision_config": _TOWER | {"model_type": "clip_vision_model"}}
    if model_type == "llava":
        images = transformers.CLIPImageProcessorPil(**sizes)
        return transformers.LlavaProcessor(images, tokenizer, **patches), settings
    images = transformers.LlavaNextImageProcessorPil(**sizes, image_grid_pinpoints=_GRIDS)
    processor = transformers.LlavaNextProcessor(images, tokenizer, **patches)
    return processor, settings | {"image_grid_pinpoints": _GRIDS}
