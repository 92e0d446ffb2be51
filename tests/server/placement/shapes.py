"""The config.json of some models, with no weights."""

import json


def llama(hidden, inner, layers, heads, kv_heads, vocabulary, positions):
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": positions,
        "torch_dtype": "bfloat16",
    }


SMALL = llama(576, 1536, 30, 9, 3, 49152, 2048)
LLAMA_8B = llama(4096, 14336, 32, 32, 8, 128256, 8192)
LLAMA_70B = llama(8192, 28672, 80, 64, 8, 128256, 131072)


def write_config(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder
