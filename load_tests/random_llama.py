"""A small Llama with random weights. It needs neither torch nor a download."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import ByteLevelBPETokenizer

_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
_HEAD_SIZE = 16

WORDS = [a + b + c for a in "bdklmrst" for b in "aeiouéø" for c in "gnpvxz"]


def save_random_llama(folder: Path, width: int = 64, layers: int = 2, context: int = 4096) -> None:
    folder.mkdir()
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        [" ".join(WORDS)], min_frequency=1, special_tokens=["<end>"], show_progress=False
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    words = tokenizer.get_vocab_size()
    shapes = {"lm_head": (words, width), "model.embed_tokens": (words, width)}
    norms = ["model.norm"]
    for layer in (f"model.layers.{n}" for n in range(layers)):
        shapes |= {f"{layer}.self_attn.{part}_proj": (width, width) for part in "qkvo"}
        shapes |= {f"{layer}.mlp.{part}_proj": (width, width) for part in ("gate", "up", "down")}
        norms += [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
    chance = np.random.default_rng(0)
    # Large enough that attention is not uniform, so that a wrong KV block changes the answer.
    weights = {name: chance.normal(0, 1.5 / width**0.5, shape) for name, shape in shapes.items()}
    weights |= dict.fromkeys(norms, np.ones(width))
    tensors = {f"{name}.weight": each.astype(np.float32) for name, each in weights.items()}
    save_file(tensors, folder / "model.safetensors")
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": words,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // _HEAD_SIZE,
        "max_position_embeddings": context,
        "eos_token_id": 0,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": _TEMPLATE}))
