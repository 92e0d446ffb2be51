"""Random LoRA adapters, made and saved by PEFT itself."""

import copy

import peft
import torch

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.adapters import digest_of


def save_tiny_adapter(folder, model, seed=1, **settings):
    """Returns PEFT's model, on a copy of the base."""
    torch.manual_seed(seed)
    usual = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear", "init_lora_weights": False}
    config = peft.LoraConfig(task_type="CAUSAL_LM", **usual | settings)
    adapted = peft.get_peft_model(copy.deepcopy(model), config).eval()
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted


def adapter_in(folder):
    return pb.Adapter(digest=digest_of(folder), folder=str(folder))
