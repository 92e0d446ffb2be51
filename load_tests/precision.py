"""How far each width strays from fp32: `python -m load_tests.precision [MODEL ...]`.

The reference is transformers in fp32. It answers each question greedily. Then every width is fed
the same tokens, and its distribution at each position of the answer is compared with the reference.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

from headrace_engines.contract.embedded_options import Quantization
from headrace_engines.contract.machine import usable_cores
from headrace_engines.embedded.native.runner import NativeRunner
from headrace_engines.embedded.runner import BLOCK_SIZE, Chunk

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
QUESTIONS = [
    "Explain how a water mill works.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "Write a short story about a lighthouse keeper.",
    "What are the differences between TCP and UDP?",
    "Give me a recipe for lentil soup.",
    "A train goes 180 km in 2.5 hours. Work out its speed step by step.",
    "Write a polite email that asks a landlord to repair a heater.",
    "Describe the causes of the French Revolution.",
    "Plan three days in Lisbon for a family.",
    "Why is the sky blue?",
    "Write a poem about winter.",
    "How do I get better at chess?",
]
ANSWER_TOKENS = 200
CONTEXT = 512
QUANTIZATIONS: dict[str, Quantization] = {"int8": "int8", "int4": "int4"}

Predict = Callable[[list[int], int], torch.Tensor]
"""The logits after each of the last so many tokens."""


def headrace(folder: Path, width: str) -> Predict:
    dtype = "float32" if width == "float32" else "bfloat16"
    runner = NativeRunner(folder, dtype, QUANTIZATIONS.get(width), usable_cores())
    blocks = list(range(CONTEXT // BLOCK_SIZE))
    runner.load(len(blocks), CONTEXT, CONTEXT, lambda *_: None)
    return lambda tokens, last: torch.tensor(runner.forward([Chunk(0, tokens, 0, blocks, last)]))


def from_transformers(model: transformers.PreTrainedModel) -> Predict:
    return lambda tokens, last: model(torch.tensor([tokens])).logits[0, -last:].float()


def answered_questions(
    folder: Path, model: transformers.PreTrainedModel
) -> list[tuple[list[int], int]]:
    """Each conversation's tokens but the last, and the length of its answer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    outputs = model.generate(**prompts, max_new_tokens=ANSWER_TOKENS, do_sample=False)
    samples = []
    for output, mask in zip(outputs, prompts["attention_mask"], strict=True):
        answer = output[len(mask) :].tolist()
        if tokenizer.eos_token_id in answer:
            answer = answer[: answer.index(tokenizer.eos_token_id) + 1]
        samples.append((output[: len(mask)][mask.bool()].tolist() + answer[:-1], len(answer)))
    return samples


@torch.inference_mode()
def report(name: str) -> None:
    files = ["*.json", "*.txt", "*.jinja", "model*.safetensors"]
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    samples = answered_questions(folder, model)

    def log_probabilities(predict: Predict) -> torch.Tensor:
        return torch.cat([predict(*sample).double().log_softmax(-1) for sample in samples])

    reference = log_probabilities(from_transformers(model))
    for width in ("float32", "bfloat16", *QUANTIZATIONS):
        ours = log_probabilities(headrace(folder, width))
        agreement = (ours.argmax(-1) == reference.argmax(-1)).double().mean()
        divergence = (reference.exp() * (reference - ours)).sum(-1)
        print(
            f"| {Path(name).name} | {width} | {len(ours)} | {agreement:.2%} "
            f"| {divergence.mean():.1e} | {divergence.max():.1e} |",
            flush=True,
        )


if __name__ == "__main__":
    print("| model | width | positions | top-1 agreement | mean KL, nats | worst KL |")
    print("|---|---|---|---|---|---|")
    for model_name in sys.argv[1:] or MODELS:
        report(model_name)
