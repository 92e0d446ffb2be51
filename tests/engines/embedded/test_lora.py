"""With an adapter, both CPU paths say what PEFT says, or refuse it by name."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.refusal import RefusedError
from headrace_engines.embedded.general import GeneralRunner
from headrace_engines.embedded.native.runner import NativeRunner
from headrace_engines.embedded.runner import Chunk
from tests.engines.driver import Driver, submit
from tests.tiny_adapters import adapter_in, save_tiny_adapter
from tests.tiny_models import greedy_reference, save_tiny_model

TOKENS = list(range(20, 61))
ADAPTERS = {
    "all": {},
    "some": {
        "target_modules": ["v_proj", "up_proj"],
        "layers_to_transform": [1],
        "r": 70,
        "lora_alpha": 200,
    },
    "patterns": {
        "use_rslora": True,
        "rank_pattern": {"k_proj": 2, r"layers\.0\.mlp\.gate_proj": 9},
        "alpha_pattern": {"v_proj": 20, ".*_proj": 3},
    },
}
Q_PROJ = "base_model.model.model.layers.0.self_attn.q_proj"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A folder with the model and its adapters, and the model with each."""
    folder = tmp_path_factory.mktemp("lora")
    base = save_tiny_model(folder, attention_bias=True, mlp_bias=True)
    models = {
        name: save_tiny_adapter(folder / name, base, seed, **settings)
        for seed, (name, settings) in enumerate(ADAPTERS.items())
    }
    return folder, models | {"": base}


def loaded(runner, folder, names=ADAPTERS):
    runner.load(32, 512, 128, lambda *_: None)
    for name in names:
        runner.add_adapter(name, folder / name)
    return runner


def tuned(folder, dtype="float32", quantization=None, names=ADAPTERS, **kernels):
    runner = NativeRunner(folder, dtype, quantization, 2, max_lora_rank=70, **kernels)
    return loaded(runner, folder, names)


def chunks_of(names):
    """Each has its own number of tokens and of logits."""
    return [
        Chunk(i, TOKENS[i:], 0, [3 * i, 3 * i + 1, 3 * i + 2], 3 * i, name)
        for i, name in enumerate(names)
    ]


def assert_is_peft(runner, models, error):
    chunks = chunks_of([*models, *reversed(models)])
    with torch.no_grad():
        expected = [
            models[chunk.adapter](torch.tensor([chunk.token_ids])).logits[0, -chunk.logit_count :]
            for chunk in chunks[1:]
        ]
    parts = np.split(runner.forward(chunks), np.cumsum([len(e) for e in expected]))
    for logits, wanted in zip(parts[:-1], expected, strict=True):
        assert np.linalg.norm(logits - wanted.numpy()) < error * wanted.norm()


WIDTHS = [
    ("float32", None, 1e-5),
    ("bfloat16", None, 0.04),
    ("bfloat16", "int8", 0.08),
    ("bfloat16", "int4", 0.5),
]


@pytest.mark.parametrize(("dtype", "quantization", "error"), WIDTHS)
def test_a_mixed_batch_has_the_logits_of_peft(tiny, dtype, quantization, error):
    assert_is_peft(tuned(tiny[0], dtype, quantization), tiny[1], error)


@pytest.mark.parametrize(("dtype", "quantization"), [width[:2] for width in WIDTHS])
def test_no_bit_depends_on_the_other_adapters_in_the_batch(tiny, dtype, quantization):
    runner = tuned(tiny[0], dtype, quantization)
    chunks = chunks_of(["some", "all", "", "patterns", "all", ""])
    alone = np.concatenate([runner.forward([chunk]).copy() for chunk in chunks])
    np.testing.assert_array_equal(runner.forward(chunks), alone)


@pytest.mark.parametrize(
    ("family", "sizes", "settings"),
    [
        ("gemma2", {"num_key_value_heads": 2, "intermediate_size": 96, "head_dim": 16}, {}),
        ("gpt2", {}, {"fan_in_fan_out": True}),
        ("opt", {"ffn_dim": 96, "word_embed_proj_dim": 64}, {"target_modules": ["fc1", "lm_head"]}),
    ],
)
@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings=True`")
def test_the_general_path_has_the_logits_of_peft(tmp_path, family, sizes, settings):
    small = {"vocab_size": 301, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    base = save_tiny_model(tmp_path, family, **small, **sizes)
    models = {
        name: save_tiny_adapter(tmp_path / name, base, ord(name), **settings) for name in "ab"
    }
    runner = loaded(GeneralRunner(tmp_path, "float32", 1, False, 4), tmp_path, models)
    assert_is_peft(runner, models | {"": base}, 1e-4)


@pytest.mark.parametrize("options", [{}, {"max_num_batched_tokens": 11, "max_cpu_loras": 1}])
def test_streams_have_the_greedy_tokens_of_peft(tiny, options):
    folder, models = tiny
    expected = [greedy_reference(model, TOKENS, 12) for model in models.values()]
    assert len(set(map(tuple, expected))) == len(models)
    submits = [
        submit(i, TOKENS, 12, adapter=adapter_in(folder / name) if name else None)
        for i, name in enumerate(models)
    ]
    assert Driver(folder, **options).run(*submits) == expected


def test_adapters_can_be_switched_off(tiny):
    assert pb.FEATURE_ADAPTER not in Driver(tiny[0], enable_lora=False).engine.describe().features


def configured(**changes):
    def change(folder):
        file = folder / "adapter_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    return change


def holding(name, tensor):
    def change(folder):
        tensors = load_file(folder / "adapter_model.safetensors") | {name: tensor}
        kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        save_file(kept, folder / "adapter_model.safetensors")

    return change


def overwritten(name, data):
    return lambda folder: (folder / name).write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (configured(use_dora=True), "DoRA"),
        (configured(modules_to_save=["lm_head"]), "modules_to_save"),
        (configured(bias="all"), "trains biases"),
        (configured(peft_type="IA3"), "type IA3"),
        (configured(init_lora_weights="pissa"), "'pissa', changes the base model"),
        (configured(r=71), "rank 71, but max_lora_rank is 70"),
        (configured(r=5), r"does not fit the model.*\(4, \d+\).*rank 5 needs"),
        (configured(r="4"), "r must be a positive whole number"),
        (configured(lora_alpha=1e300), "not finite"),
        (configured(rank_pattern={"(": 1}), "malformed"),
        (holding(f"{Q_PROJ}.lora_A.weight", torch.ones(4, 95)), r"q_proj has factors \(4, 95\)"),
        (holding(f"{Q_PROJ}.lora_A.weight", torch.full((4, 96), torch.nan)), "not finite in .*q_"),
        (holding(f"{Q_PROJ}.lora_A.weight", torch.ones(4, 96, dtype=torch.int8)), "I8"),
        (holding(f"{Q_PROJ}.lora_B.weight", None), "only one of lora_A and lora_B"),
        (holding(f"{Q_PROJ}.lora_B.bias", torch.ones(96)), "more than LoRA factors"),
        (holding("model.embed_tokens.lora_embedding_A", torch.ones(4, 301)), "an embedding"),
        (overwritten("adapter_config.json", b"[]"), "malformed"),
        (overwritten("adapter_model.safetensors", b"not tensors"), "cut short"),
        (lambda folder: (folder / "adapter_config.json").unlink(), "No such file"),
    ],
)
def test_an_adapter_that_cannot_be_applied_is_refused_by_name(tiny, tmp_path, damage, cause):
    damage(folder := shutil.copytree(tiny[0] / "all", tmp_path / "adapter"))
    with pytest.raises(RefusedError, match=cause) as refusal:
        tuned(tiny[0], names=()).add_adapter("broken", folder)
    assert str(tmp_path) not in str(refusal.value)


def test_a_layer_that_takes_no_delta_is_named(tiny, tmp_path):
    save_tiny_adapter(tmp_path, tiny[1][""], target_modules=["lm_head"])
    with pytest.raises(RefusedError, match="changes lm_head, which cannot take a delta"):
        tuned(tiny[0], names=()).add_adapter("head", tmp_path)
