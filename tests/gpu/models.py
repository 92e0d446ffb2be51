"""Random models and adapters, and what transformers makes of them."""

import copy
import json
import random

import torch
from safetensors.torch import save_file

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.adapters import CONFIG_FILE, WEIGHTS_FILE, digest_of
from tests.tiny_models import LLAMA_SIZES, greedy_reference

OPTIONS = {
    "device": "cuda",
    "kv_cache_memory_bytes": 1 << 20,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 32,
}
ANSWER_TOKENS = 8


def prompts(*lengths):
    vocabulary = range(LLAMA_SIZES["vocab_size"])
    return [random.Random(length).choices(vocabulary, k=length) for length in lengths]


def answers(model, prompts, count=ANSWER_TOKENS):
    return [greedy_reference(model, prompt, count) for prompt in prompts]


def save_adapter(folder, model, rank, targets):
    """In PEFT's layout, without peft. Returns it, and a copy of the model with it merged in."""
    merged, factors = copy.deepcopy(model), {}
    generator = torch.manual_seed(rank)
    for name, module in merged.named_modules():
        if name.rpartition(".")[2] in targets:
            outputs, inputs = module.weight.shape
            down = torch.randn(rank, inputs, generator=generator) / inputs**0.5
            up = torch.randn(outputs, rank, generator=generator) / rank**0.5 / 4
            module.weight.data += 2 * up @ down
            factors[f"base_model.model.{name}.lora_A.weight"] = down
            factors[f"base_model.model.{name}.lora_B.weight"] = up
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank, "target_modules": targets}
    folder.mkdir()
    (folder / CONFIG_FILE).write_text(json.dumps(config))
    save_file(factors, folder / WEIGHTS_FILE)
    return pb.Adapter(digest=digest_of(folder), folder=str(folder)), merged
