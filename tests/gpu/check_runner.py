"""The engine on the GPU runner, against transformers in fp32 on the CPU."""

import pytest
import torch

from headrace_engines.contract.embedded_options import parse_options
from headrace_engines.contract.launch import StartError
from headrace_engines.embedded.draws import Draw
from headrace_engines.embedded.gpu import passes, rehearsing, runner
from headrace_engines.embedded.gpu.kernels import Twinned, attention
from headrace_engines.embedded.runner import Chunk
from tests.engines.driver import Driver, submit
from tests.gpu.models import ANSWER_TOKENS, OPTIONS, answers, prompts, save_adapter
from tests.tiny_models import save_tiny_model

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 20, "tie_word_embeddings": True},
    "qwen3": {"rope_parameters": YARN | {"rope_theta": 1e4}},
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, save_tiny_model(folder)


@pytest.fixture(scope="module")
def driver(llama):
    return Driver(llama[0], **OPTIONS)


@pytest.fixture
def eager_rows(monkeypatch):
    """The size of each pass from now on that is not a graph's replay."""
    rows, on_device = [], passes.Passes._on_device

    def note(self, batch, *arguments):
        rows.append(len(batch.tokens))
        return on_device(self, batch, *arguments)

    monkeypatch.setattr(passes.Passes, "_on_device", note)
    return rows


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_gets_transformers_greedy_tokens(family, tmp_path):
    model = save_tiny_model(tmp_path, family, **FAMILIES[family])
    driver, batch = Driver(tmp_path, **OPTIONS), prompts(1, 70, 16, 33, 5)
    assert driver.engine.describe().compute_path.startswith("GPU path")
    assert driver.generate(batch, ANSWER_TOKENS) == answers(model, batch)


def test_the_kernels_alone_give_those_tokens_too(llama, monkeypatch):
    """In a rehearsal, the other tests run on the twins."""
    driver, batch = Driver(llama[0], **OPTIONS), prompts(2, 7)
    monkeypatch.setattr(Twinned, "__call__", lambda self, *arguments: self.kernel(*arguments))
    if rehearsing():
        monkeypatch.setattr(attention, "_MOST_SPLITS", 2)
    assert driver.generate(batch, 2) == answers(llama[1], batch, 2)


def test_graphs_give_what_eager_passes_give_as_the_batch_shrinks(
    llama, driver, eager_rows, monkeypatch
):
    submits = [
        submit(i, prompt, 3 + 2 * i, temperature=1, seed=i, top_logprobs=0)
        for i, prompt in enumerate(prompts(3, 4, 5, 6, 7, 8, 9))
    ]

    def logprobs(driver):
        return [each.logprobs[0].logprob for i in range(7) for each in driver.deltas[i]]

    graphed = driver.run(*submits)
    assert len(eager_rows) == 2, "only the prompts' passes are not graphs"
    monkeypatch.setattr(passes.Passes, "capture", lambda *_: None)
    eager = Driver(llama[0], **OPTIONS)
    assert eager.run(*submits) == graphed
    assert logprobs(driver) == pytest.approx(logprobs(eager), abs=1e-4)


def test_the_largest_pass_is_tried_beside_the_graphs_although_no_context_holds_it(
    llama, eager_rows
):
    Driver(llama[0], **OPTIONS, max_model_len=12)
    assert eager_rows == [8, 4, 2, 1, OPTIONS["max_num_batched_tokens"]]


def test_preempted_streams_and_cached_prefixes_change_no_token(llama):
    folder, model = llama
    # Six blocks, and the three streams need nine.
    driver = Driver(folder, **OPTIONS | {"kv_cache_memory_bytes": 6 * 8192})
    batch = prompts(28, 29, 30)
    assert driver.generate(batch, ANSWER_TOKENS) == answers(model, batch)
    assert driver.steps[-1].load.preemptions
    assert driver.generate(batch[2:], ANSWER_TOKENS) == answers(model, batch[2:])
    assert driver.deltas[0][0].prompt.cached_tokens == 16


def test_penalties_see_every_token_although_passes_overlap(llama, driver):
    (prompt,) = prompts(12)
    ids = torch.tensor([prompt])
    llama[1].generation_config.eos_token_id = None
    expected = llama[1].generate(ids, max_new_tokens=30, do_sample=False, repetition_penalty=5.0)
    assert driver.generate([prompt], 30, repetition_penalty=5) == [expected[0, 12:].tolist()]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), ("float16", 0.02), ("bfloat16", 0.15)]
)
def test_prompt_logprobs_are_transformers_within_the_dtypes_rounding(dtype, tolerance, llama):
    folder, model = llama
    driver, (prompt,) = Driver(folder, **OPTIONS, dtype=dtype), prompts(65)
    driver.run(submit(0, prompt, 2, prompt_top_logprobs=1))
    with torch.no_grad():
        expected = model(torch.tensor([prompt])).logits[0].log_softmax(-1)[range(64), prompt[1:]]
    got = [each.logprob for each in driver.deltas[0][0].prompt_logprobs]
    assert got == pytest.approx(expected.tolist(), abs=tolerance)


def test_adapters_mix_in_a_batch_and_take_turns_in_the_slots(llama, tmp_path):
    folder, model = llama
    every = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
    kinds = [(8, every), (2, ["v_proj"]), (4, ["up_proj", "o_proj"])]
    adapted = [(None, model), *(save_adapter(tmp_path / str(k[0]), model, *k) for k in kinds)]
    limits = {"max_loras": 2, "max_cpu_loras": 3, "max_lora_rank": 8}
    driver, (prompt,) = Driver(folder, **OPTIONS, enable_lora=True, **limits), prompts(20)
    expected = [answers(merged, [prompt])[0] for _, merged in adapted]
    assert len(set(map(tuple, expected))) == len(adapted)
    submits = [
        submit(i, prompt, ANSWER_TOKENS, adapter=adapter) for i, (adapter, _) in enumerate(adapted)
    ]
    assert driver.run(*submits) == expected
    assert driver.run(*submits[::-1]) == expected[::-1]


def test_blocks_that_one_runner_read_let_another_go_on(llama, monkeypatch):
    def loaded():
        each = runner.GpuRunner(llama[0], parse_options(OPTIONS, on_gpu=True), None)
        each.load(8, 64, 128, lambda *_: None)
        return each

    def token_after(each, chunk):
        each.launch([chunk])
        each.draw([Draw()])
        return each.collect().tokens

    first, second, (prompt,) = loaded(), loaded(), prompts(49)
    monkeypatch.setattr(runner, "_MOVED_BYTES", 2 * first.facts.block_bytes)
    token_after(first, Chunk(1, prompt[:48], 0, [5, 2, 7], 1))
    data = first.read_blocks([5, 2, 7])
    assert len(data) == 3 * first.facts.block_bytes
    second.write_blocks([1, 6, 3], data)
    token = token_after(second, Chunk(1, prompt[48:], 48, [1, 6, 3, 4], 1))
    assert [token] == answers(llama[1], [prompt], 1)


@pytest.mark.skipif(rehearsing(), reason="only CUDA can tell")
def test_no_step_waits_for_the_device_but_to_collect(driver):
    rules = {"temperature": 1, "top_p": 0.9, "presence_penalty": 1, "top_logprobs": 2}
    torch.cuda.set_sync_debug_mode("error")
    try:
        tokens = driver.generate(prompts(40, 3), ANSWER_TOKENS, **rules)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert list(map(len, tokens)) == [ANSWER_TOKENS] * 2


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"quantization": "int8"}, "only for the CPU"),
        ({"kv_cache_memory_bytes": 1 << 45}, "too little memory"),
        ({"tensor_parallel_size": 4}, "do not divide"),
    ],
)
def test_what_cannot_run_is_refused_with_its_reason(options, reason, llama):
    with pytest.raises(StartError, match=reason):
        Driver(llama[0], **OPTIONS | options)
