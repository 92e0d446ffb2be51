"""Several real processes, over Gloo, answer as one does."""

import contextlib

import numpy as np
import psutil
import pytest
import torch

from headrace_engines.contract.embedded_options import parse_options
from headrace_engines.contract.launch import StartError, WorkerSpec
from headrace_engines.contract.refusal import RefusedError
from headrace_engines.embedded.assembly import build_engine
from headrace_engines.embedded.native.runner import NativeRunner
from headrace_engines.embedded.parallel.collective import Collective
from headrace_engines.embedded.parallel.shard import Shard
from headrace_engines.embedded.runner import Chunk
from headrace_engines.embedded.start import load_models
from tests.engines.driver import Driver, submit
from tests.tiny_adapters import adapter_in, save_tiny_adapter
from tests.tiny_models import (
    greedy_reference,
    real_or_random_llama,
    save_tiny_model,
)

# From both ends of the vocabulary, which neither size divides.
PROMPTS = [[300], list(range(0, 300, 7)), list(range(299, 280, -1))]
TOKENS = PROMPTS[1]
MODELS = {
    2: ("llama", {"attention_bias": True, "mlp_bias": True, "intermediate_size": 201}),
    # Fewer KV heads than ranks.
    3: ("qwen3", {"num_key_value_heads": 1, "tie_word_embeddings": True}),
}


class Group:
    def __init__(self, folder, ranks, **options):
        before = set(psutil.Process().children())
        given = {"tensor_parallel_size": ranks, "dtype": "float32", "num_threads": 1} | options
        spec, options = WorkerSpec("", str(folder), given), parse_options(given)
        self.folder, self.ranks = folder, ranks
        self.runner, sizes, _ = load_models(spec, options, lambda *_: None)
        self.followers = set(psutil.Process().children()) - before
        self.new_driver = lambda: Driver(engine=build_engine(spec, options, self.runner, sizes))


@pytest.fixture(scope="module", params=MODELS)
def group(request, tmp_path_factory):
    folder, (family, settings) = tmp_path_factory.mktemp("ranks"), MODELS[request.param]
    model = save_tiny_model(folder, family, **settings)
    group = Group(folder, request.param, max_num_batched_tokens=48)
    group.model = model
    yield group
    group.runner.close()
    assert not any(process.is_running() for process in group.followers)


def test_greedy_tokens_are_those_of_one_rank_and_of_transformers(group):
    expected = [greedy_reference(group.model, prompt, 24) for prompt in PROMPTS]
    assert Driver(group.folder).generate(PROMPTS, 24) == expected
    assert group.new_driver().generate(PROMPTS, 24) == expected
    assert len(group.followers) == group.ranks - 1


def test_logits_are_those_of_one_rank_and_no_bit_depends_on_the_batch(group):
    one = NativeRunner(group.folder, "float32", None, 1)
    one.load(8, 64, 64, lambda *_: None)
    chunks = [Chunk(i, TOKENS[i * 9 :][:13], 0, [i], 4 * i) for i in range(3)]
    together = group.runner.forward(chunks).copy()
    np.testing.assert_allclose(together, one.forward(chunks), atol=1e-4)
    alone = [group.runner.forward([chunk]).copy() for chunk in chunks]
    np.testing.assert_array_equal(np.concatenate(alone), together)


def test_blocks_carry_the_shares_of_all_ranks(group):
    runner = group.runner
    expected = runner.forward([Chunk(0, TOKENS, 0, [0, 1, 2], 1)]).copy()
    data = runner.read_blocks([0, 1])
    assert len(data) == 2 * runner.facts.block_bytes
    runner.write_blocks([0, 1], bytes(len(data)))
    runner.write_blocks([7, 4], data)
    rest = Chunk(0, TOKENS[32:], 32, [7, 4, 5], 1)
    np.testing.assert_array_equal(runner.forward([rest]), expected)
    assert runner.facts.kv_format != NativeRunner(group.folder, "float32", None, 1).facts.kv_format


def test_adapters_are_sharded_too(group, tmp_path):
    with pytest.raises(RefusedError, match="cannot read the adapter"):
        group.runner.add_adapter("absent", tmp_path)
    adapted = save_tiny_adapter(tmp_path, group.model)
    expected = [greedy_reference(model, TOKENS, 12) for model in (adapted, group.model)]
    submits = submit(0, TOKENS, 12, adapter=adapter_in(tmp_path)), submit(1, TOKENS, 12)
    assert group.new_driver().run(*submits) == expected


def test_the_ranks_listen_only_on_loopback(group):
    sockets = [each for process in group.followers for each in process.net_connections("inet")]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_ranks_quantise_their_own_shares(tmp_path):
    model = save_tiny_model(tmp_path, "qwen2")
    expected = model(torch.tensor([TOKENS])).logits[0].detach().numpy()
    runner = Group(tmp_path, 2, quantization="int4", kv_cache_dtype="int8").runner
    with contextlib.closing(runner):
        logits = runner.forward([Chunk(0, TOKENS, 0, [0, 1, 2], len(TOKENS))])
    assert 0.05 < np.linalg.norm(logits - expected) / np.linalg.norm(expected) < 0.5


def test_a_rank_reads_only_its_share_of_the_weights(tmp_path):
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "head_dim": 64, "vocab_size": 3000}
    save_tiny_model(tmp_path, num_key_value_heads=3, **sizes)
    whole = (tmp_path / "model.safetensors").stat().st_size
    for rank in range(3):
        before = psutil.Process().io_counters().read_chars
        runner = NativeRunner(tmp_path, None, None, 1, collective=Collective(Shard(rank, 3), "cpu"))
        runner.load(8, 64, 64, lambda *_: None)
        read = psutil.Process().io_counters().read_chars - before
        assert read == pytest.approx(whole / 3, rel=0.02)
        assert runner.facts.weight_bytes == pytest.approx(whole / 3, rel=0.02)


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({}, {"tensor_parallel_size": 4}, "6 attention heads and 2 KV .* 4 ranks.* 1, 2 or 6"),
        ({"hidden_act": "gelu"}, {"tensor_parallel_size": 2}, "needs the tuned path, but .*gelu"),
        ({}, {"tensor_parallel_size": 2, "kv_cache_memory_bytes": 1e15}, "too little memory"),
        ({}, {"pipeline_parallel_size": 2}, "no pipeline parallelism"),
    ],
)
def test_a_group_that_cannot_work_starts_no_process(
    tmp_path, monkeypatch, settings, options, cause
):
    save_tiny_model(tmp_path, **settings)
    monkeypatch.delattr("subprocess.Popen")
    with pytest.raises(StartError, match=cause):
        Driver(tmp_path, **options)


@pytest.mark.slow
def test_three_ranks_of_the_real_model_give_the_tokens_of_one(tmp_path):
    folder = real_or_random_llama(tmp_path)
    one = Driver(folder, dtype="float32", max_model_len=128)
    prompts = [[1, 4093, 198, 1780, 314, 253, 4968, 47, 2, 198, 1, 520, 9531, 198], TOKENS]
    # The stand-in for the real model has other heads.
    group = Group(folder, 2 if folder == tmp_path else 3, max_model_len=128)
    try:
        assert group.new_driver().generate(prompts, 24) == one.generate(prompts, 24)
    finally:
        group.runner.close()
