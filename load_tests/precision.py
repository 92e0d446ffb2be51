"""How far each width strays from fp32: `python -m load_tests.precision [MODEL ...]`.

The reference is transformers in fp32. It answers each question greedily. Then every width is fed
the same tokens, and its distribution at each position of the answer is compared with the reference.
With `--context N`, it is compared at the last positions of N tokens of Python's reference manual.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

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
LAST_POSITIONS = 1000
NARROW_CACHE = "bfloat16, int8 cache"
QUANTIZATIONS: dict[str, Quantization] = {"int8": "int8", "int4": "int4"}
WIDTHS = ("float32", "bfloat16", NARROW_CACHE, *QUANTIZATIONS)
ROWS_AT_ONCE = 16

Predict = Callable[[list[int], int], torch.Tensor]
"""The logits after each of the last so many tokens."""


def headrace(folder: Path, width: str, context: int) -> Predict:
    dtype = "float32" if width == "float32" else "bfloat16"
    cache = "int8" if width == NARROW_CACHE else None
    runner = NativeRunner(
        folder, dtype, QUANTIZATIONS.get(width), usable_cores(), kv_cache_dtype=cache
    )
    blocks = list(range(context // BLOCK_SIZE + 1))
    runner.load(len(blocks), context, context, lambda *_: None)
    return lambda tokens, last: torch.tensor(runner.forward([Chunk(0, tokens, 0, blocks, last)]))


def from_transformers(model: transformers.PreTrainedModel) -> Predict:
    return lambda tokens, last: model(torch.tensor([tokens]), logits_to_keep=last).logits[0].float()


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


def long_text(folder: Path, context: int) -> list[tuple[list[int], int]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = topics["compound"] + topics["specialnames"]
    tokens = tokenizer(text, truncation=True, max_length=context)["input_ids"]
    return [(tokens, min(LAST_POSITIONS, len(tokens)))]


def compare(
    predict: Predict, samples: list[tuple[list[int], int]], references: list[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """At each position, whether the likeliest token is the reference's, and the KL divergence."""
    agreement, divergence = [], []
    for sample, reference in zip(samples, references, strict=True):
        # All rows at once would take gigabytes in fp64.
        pieces = (logits.split(ROWS_AT_ONCE) for logits in (predict(*sample), reference))
        for pair in zip(*pieces, strict=True):
            ours, theirs = (logits.double().log_softmax(-1) for logits in pair)
            agreement.append(ours.argmax(-1) == theirs.argmax(-1))
            divergence.append((theirs.exp() * (theirs - ours)).sum(-1))
    return torch.cat(agreement), torch.cat(divergence)


@torch.inference_mode()
def report(name: str, context: int | None) -> None:
    files = ["*.json", "*.txt", "*.jinja", "model*.safetensors"]
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    samples = long_text(folder, context) if context else answered_questions(folder, model)
    longest = max(len(tokens) for tokens, _ in samples)
    references = [from_transformers(model)(*sample) for sample in samples]
    for width in WIDTHS:
        agreement, divergence = compare(headrace(folder, width, longest), samples, references)
        print(
            f"| {Path(name).name} | {width} | {len(agreement)} | {agreement.double().mean():.2%} "
            f"| {divergence.mean():.1e} | {divergence.max():.1e} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--context", type=int)
    arguments = parser.parse_args()
    print("| model | width | positions | top-1 agreement | mean KL, nats | worst KL |")
    print("|---|---|---|---|---|---|")
    for model_name in arguments.models:
        report(model_name, arguments.context)
