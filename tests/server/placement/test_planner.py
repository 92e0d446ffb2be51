"""Placement on described machines."""

import itertools
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.core.errors import OperatorError
from headrace.repository.language.worker_plans import worker_plans
from headrace.repository.layout.reading import read_model
from headrace.repository.placement.allocator import Allocator
from headrace.repository.placement.description import described_machine
from headrace.repository.placement.outline import Outline, outline_of
from headrace.repository.placement.planner import Model, plan
from headrace.repository.source import Instances, ModelSource, WorkerGroup
from headrace.workers.hardware import Gpu, Link, Machine
from tests.server.placement.shapes import LLAMA_8B, LLAMA_70B, SMALL, write_config
from tests.tensor_models import ECHO, echo_config, write_model

GIB = 1 << 30
CORES = ((0, 4), (1, 5), (2, 6), (3, 7))
TWO_NODES = {0: ((0,), (1,), (2,), (3,)), 1: ((4,), (5,), (6,), (7,))}
TP, SHARE = "tensor_parallel_size", "gpu_memory_utilization"


def gpus(count, gib=80, nvlinks=(), nodes=None):
    found = tuple(
        Gpu(f"GPU-{at}", memory_bytes=gib * GIB, node=at * len(nodes or [0]) // count)
        for at in range(count)
    )
    links = dict.fromkeys(map(frozenset, nvlinks), Link.NVLINK)
    return Machine(nodes or {0: CORES}, 64 * GIB, found, links, is_described=True)


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    names = itertools.count()

    def make(*instances, config=LLAMA_8B, engine="vllm", name=None, **options):
        folder = write_config(tmp_path_factory.mktemp("llm"), config)
        group = WorkerGroup(engine, options, instances or (Instances(),), interpreter="sh")
        return ModelSource(name or f"m{next(names)}", folder, (group,), None)

    return make


def placed(machine, *sources):
    outcomes = plan(machine, list(map(Model.of, sources)))
    for outcome in outcomes:
        if isinstance(outcome, OperatorError):
            raise outcome
    return outcomes


def groups(machine, *sources):
    return [[each.gpus for each in model] for model in placed(machine, *sources)]


def shares(machine, *sources):
    return [each.utilization for model in placed(machine, *sources) for each in model]


@pytest.mark.parametrize(
    ("nodes", "count", "cores"),
    [
        ({0: CORES}, 1, [()]),
        ({0: CORES}, 2, [(0, 4, 1, 5), (2, 6, 3, 7)]),
        ({0: CORES}, 3, [(0, 4), (1, 5), (2, 6, 3, 7)]),
        ({0: CORES}, 5, [(0, 4), (0, 4), (1, 5), (2, 6), (3, 7)]),
        (TWO_NODES, 2, [(0, 1, 2, 3), (4, 5, 6, 7)]),
        (TWO_NODES, 3, [(0, 1), (2, 3), (4, 5, 6, 7)]),
        ({}, 2, [(), ()]),
    ],
)
def test_replicas_on_a_cpu_get_whole_cores_of_one_node(llm, nodes, count, cores):
    (model,) = placed(Machine(nodes, 64 * GIB), llm(Instances(count)))
    assert [each.cores for each in model] == cores


@pytest.mark.parametrize(
    ("instances", "ranks", "wanted"),
    [
        ([Instances()], 1, [(0,)]),
        ([Instances(2)], 2, [(0, 1), (2, 3)]),
        ([Instances(1, "model", (3, 1))], 2, [(3, 1)]),
        ([Instances(2, "model", (2, 3))], 1, [(2,), (3,)]),
        ([Instances(2, "model", (3,))], 1, [(3,), (3,)]),
        ([Instances(1, "gpu")], 1, [(0,), (1,), (2,), (3,)]),
        ([Instances(2, "gpu", (1,))], 1, [(1,), (1,)]),
        ([Instances(1, "auto", (0,)), Instances(1)], 1, [(0,), (1,)]),
        ([Instances(0)], 8, []),
    ],
)
def test_replicas_get_the_gpus_that_triton_would_give_them(llm, instances, ranks, wanted):
    assert groups(gpus(4), llm(*instances, **{TP: ranks})) == [wanted]


def test_an_option_counts_when_it_is_spelt_with_dashes_as_the_engine_allows(llm):
    assert groups(gpus(4), llm(**{"tensor-parallel-size": 2})) == [[(0, 1)]]


def test_workers_that_may_be_added_have_their_gpus_from_the_start(llm):
    source = llm()
    growing = replace(source, groups=(replace(source.groups[0], max_replicas=3),))
    assert groups(gpus(4), growing) == [[(0,), (1,), (2,)]]


def test_ranks_get_linked_gpus_and_the_cores_near_them(llm):
    machine = gpus(4, nvlinks=[(0, 2), (1, 3)])
    assert groups(machine, llm(Instances(2), **{TP: 2})) == [[(0, 2), (1, 3)]]
    assert groups(machine, llm(), llm(), llm(**{TP: 2})) == [[(1,)], [(3,)], [(0, 2)]]
    named, free = llm(Instances(1, "model", (1,))), llm(**{TP: 2})
    _, (worker,) = placed(gpus(4, nodes=TWO_NODES), named, free)
    assert (worker.gpus, worker.cores) == ((2, 3), (4, 5, 6, 7))


def test_models_spread_over_the_gpus_before_they_share_one(llm):
    sources = [llm() for _ in range(3)]
    assert groups(gpus(2), *sources) == [[(0,)], [(1,)], [(0,)]]
    assert shares(gpus(2), *sources) == pytest.approx([0.45, 0.9, 0.45], abs=1e-3)


def test_a_share_is_what_a_model_must_have_and_an_equal_part_of_the_rest(llm):
    large, small = shares(gpus(1), llm(), llm(config=SMALL))
    assert large + small == pytest.approx(0.9, abs=1e-3)
    assert (large - small) * 80 * GIB == pytest.approx(16.06e9 + 1.07e9 - 0.37e9, rel=0.01)


def test_the_operators_share_stands_and_the_others_get_the_rest(llm):
    assert shares(gpus(1), llm(**{SHARE: 0.6}), llm()) == pytest.approx([0.6, 0.3], abs=1e-3)


def test_what_an_engine_cannot_use_goes_to_the_others(llm):
    few = llm(config=SMALL, engine="embedded", max_num_seqs=2)
    small, large = shares(gpus(1), few, llm())
    assert small < 0.04
    assert small + large == pytest.approx(0.9, abs=1e-3)


def test_tensor_models_and_strangers_are_left_their_memory(llm, tmp_path):
    folder = write_model(tmp_path, "echo", echo_config(), {"1/model.py": ECHO})
    with (folder / "1/weights.bin").open("wb") as sparse:
        sparse.truncate(GIB * 7 // 2)
    busy = replace(gpus(1), gpus=(Gpu("GPU-0", "GPU", 80 * GIB, used_bytes=16 * GIB),))
    tensors, language = shares(busy, read_model(folder).sources[0], llm())
    assert (tensors, language) == pytest.approx((0.1, 0.6), abs=1e-3)


def test_models_are_packed_when_spreading_them_would_leave_one_out(llm):
    sources = [llm(config=SMALL, **{SHARE: share}) for share in (0.62, 0.37, 0.37, 0.31, 0.31)]
    loads = [0, 0]
    for (worker,) in placed(gpus(2), *sources):
        loads[worker.gpus[0]] += worker.utilization
    assert max(loads) <= 1


@settings(max_examples=60, database=None)
@given(
    st.integers(1, 6),
    st.lists(
        st.tuples(st.integers(1, 60), st.sampled_from([1, 2, 4]), st.integers(1, 3)), max_size=5
    ),
)
def test_no_gpu_is_promised_more_than_it_has_and_no_worker_less_than_it_needs(count, wishes):
    machine, models = gpus(count, gib=40), []
    for at, (gib, ranks, replicas) in enumerate(wishes):
        group = WorkerGroup("vllm", {TP: ranks}, (Instances(replicas),))
        outline = Outline(stored_bytes=gib * GIB, is_text_only=True)
        models.append(Model(ModelSource(str(at), Path(), (group,), None), outline))
    fitting = [each for each in plan(machine, models) if isinstance(each, list)]
    for gpu in range(count):
        assert sum(w.utilization for m in fitting for w in m if gpu in w.gpus) <= 1.001
    for workers in fitting:
        used = [gpu for worker in workers for gpu in worker.gpus]
        assert len(set(used)) == len(used) == sum(worker.need.ranks for worker in workers)
        assert all(w.utilization * 40 * GIB >= w.need.footprint.floor_bytes for w in workers)


@pytest.mark.parametrize(
    ("count", "instances", "options", "cause"),
    [
        (
            4,
            Instances(3),
            {TP: 2},
            r"3 workers need 6 \(2 each\), but this machine has 4;.* 2 repl",
        ),
        (2, Instances(), {TP: 4}, "a worker needs 4, but this machine has 2; .*_size 2"),
        (2, Instances(), {TP: 3}, "32 attention heads and 8 KV heads .* 3 ranks.*fits with 1, 2$"),
        (0, Instances(1, "gpu"), {}, "there is no GPU here"),
        (0, Instances(), {"engine": "embedded", "device": "cuda"}, "there is no GPU here"),
        (4, Instances(1, "gpu"), {TP: 2}, "one GPU, not 2"),
        (4, Instances(1, "model", (4,)), {}, "GPU 4 is named"),
        (4, Instances(1, "model", (0,)), {TP: 2}, "needs 2 GPUs"),
        (1, Instances(), {SHARE: 0.1}, f"gives it 8.6 GB of GPU 0; it would fit with no {SHARE}$"),
        (1, Instances(2, "gpu"), {SHARE: 0.9}, "0.9 takes 77.3 GB, but GPU 0 has 8.6 GB free"),
        (2, Instances(), {"engine": "embedded", "pipeline_parallel_size": 2}, f"use {TP}"),
        (1, Instances(), {"engine": "embedded", "device": "gpu"}, "one of auto, cpu, cuda"),
        (0, Instances(), {"engine": "embedded", "max_num_seq": 4}, "did you mean 'max_num_seqs'"),
        (1, Instances(), {"engine": "embedded", "max_model_len": 9000}, "only 8192 positions"),
        (
            1,
            Instances(),
            {"config": LLAMA_70B},
            "141.1 GB for the weights.*no setting makes it fit",
        ),
    ],
)
def test_what_cannot_be_had_is_refused_with_the_numbers(llm, count, instances, options, cause):
    with pytest.raises(OperatorError, match=cause):
        placed(gpus(count), llm(instances, **options))


@pytest.mark.parametrize(
    ("machine", "options", "advice"),
    [
        (gpus(8), {"config": LLAMA_70B}, f"{TP} 2 and max_model_len 65536, or with {TP} 4"),
        (gpus(2), {"config": LLAMA_70B, TP: 2}, "max_model_len 65536"),
        (gpus(1, gib=24), {"dtype": "float32"}, "dtype bfloat16"),
        (gpus(1, gib=8), {"engine": "embedded"}, "device cpu"),
        (Machine({}, 12 * GIB), {"engine": "embedded"}, "quantization int8"),
        (Machine({}, 7 * GIB), {"engine": "embedded"}, "quantization int4"),
    ],
)
def test_each_setting_that_a_refusal_offers_works(llm, machine, options, advice):
    with pytest.raises(OperatorError, match=f"it would fit with {advice}$"):
        placed(machine, llm(**options))
    for way in advice.split(", or with "):
        settings = map(str.split, way.split(" and "))
        change = {name: int(value) if value.isdigit() else value for name, value in settings}
        assert placed(machine, llm(**options | change))[0]


@pytest.mark.parametrize(
    "options",
    [
        {"quantization": "bitsandbytes"},
        {"cpu_offload_gb": 100},
        {"max_model_len": "8k"},
        {"config": LLAMA_70B | {"quantization_config": {"quant_method": "awq"}}},
        {TP: 8, "distributed_executor_backend": "ray"},
    ],
)
def test_what_may_run_for_a_reason_that_we_cannot_follow_is_left_to_the_engine(llm, options):
    assert placed(gpus(1), llm(**{"config": LLAMA_70B} | options))[0]


def test_a_tight_fit_gets_more_than_the_usual_share_rather_than_a_refusal(llm):
    (share,) = shares(gpus(1, gib=17), llm())
    assert 0.93 < share < 1


def test_another_family_is_sized_by_its_index(llm):
    source = llm(config=LLAMA_8B | {"model_type": "mixtral"})
    index = {"metadata": {"total_size": 100 * GIB}}
    (source.location / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(OperatorError, match=f"it would fit with {TP} 2"):
        placed(gpus(2), source)


@pytest.mark.parametrize("text", ["", "[]", '{"hidden_size": "wide"}', '{"text_config": 3}'])
def test_a_broken_configuration_is_left_for_the_engine_to_explain(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    assert outline_of(tmp_path).shape is None


def test_a_refused_model_takes_nothing_from_the_others(llm):
    refused, (worker,) = plan(gpus(1), [Model.of(llm(config=LLAMA_70B)), Model.of(llm())])
    assert (type(refused), worker.utilization) == (OperatorError, 0.9)


def test_mig_instances_are_not_made_ranks(llm):
    machine = replace(gpus(2), gpus=tuple(replace(gpu, is_mig=True) for gpu in gpus(2).gpus))
    assert groups(machine, llm(Instances(2))) == [[(0,), (1,)]]
    with pytest.raises(OperatorError, match=f"MIG instances cannot be ranks.*{TP} 1"):
        placed(machine, llm(**{TP: 2}))


def test_each_engine_is_told_its_share_in_its_own_terms(llm):
    def told(**options):
        (workers,) = placed(machine := gpus(2), llm(Instances(1, "model", (1,)), **options))
        (made,) = worker_plans(machine, workers, Path(), Path(), 1, {})
        return made.gpus, {key: value for key, value in made.options.items() if key not in options}

    assert told() == (("GPU-1",), {SHARE: 0.9})
    assert told(engine="embedded") == (("GPU-1",), {SHARE: 0.9})
    assert told(**{SHARE: 0.5}) == (("GPU-1",), {})
    room = pytest.approx(72 * GIB - 16.06e9 - 2 * GIB, rel=1e-3)
    assert told(engine="tensorrtllm") == (("GPU-1",), {"kv_cache_memory_bytes": room})
    assert told(engine="tensorrtllm", kv_cache_config={"max_tokens": 9}) == (("GPU-1",), {})
    assert told(engine="embedded", device="cpu") == ((), {})
    assert told(engine="embedded", config=LLAMA_8B | {"model_type": "gemma"}) == ((), {})


def test_models_that_start_together_leave_each_other_their_share(llm):
    allocator, sources = Allocator(lambda: gpus(1)), [llm(), llm()]
    with allocator.reserving(sources) as refusals, allocator.holding(sources[0]) as (first,):
        assert (refusals, first.utilization) == ({}, pytest.approx(0.45, abs=1e-3))


def test_a_later_model_goes_where_there_is_room_and_an_unload_makes_some(llm):
    allocator = Allocator(lambda: gpus(2))
    with allocator.holding(llm(name="a")), allocator.holding(llm(name="b")) as (second,):
        assert (second.gpus, second.utilization) == ((1,), 0.9)
        with allocator.holding(llm(config=SMALL)) as (small,):
            assert 0.02 < small.utilization < 0.1
        refusal = f"has 8.6 GB free, of 85.9 GB; a lower {SHARE} for a would leave more"
        with pytest.raises(OperatorError, match=refusal), allocator.holding(llm()):
            pass
    with allocator.holding(llm()) as (again,):
        assert (again.gpus, again.utilization) == ((0,), 0.9)


@pytest.mark.parametrize(
    ("count", "options", "fits"),
    [(2, {}, True), (1, {}, False), (1, {"config": SMALL}, False), (1, {SHARE: 0.45}, True)],
)
def test_a_new_version_starts_beside_the_old_only_if_it_gets_its_full_share(
    llm, count, options, fits
):
    allocator, old = Allocator(lambda: gpus(count)), llm(name="a", **options)
    with allocator.holding(old):
        assert allocator.gpus_hold_both(old, llm(name="a", **options)) == fits


def test_a_version_that_takes_over_replica_by_replica_gets_each_ones_gpus(llm):
    machine, old = gpus(3), llm(Instances(2, "model", (2, 1)), name="a")
    allocator = Allocator(lambda: machine)
    with allocator.holding(old):
        # The old version's first replica has stopped, and its second still fills GPU 1.
        idle, full, vacated = machine.gpus
        machine = replace(machine, gpus=(idle, replace(full, used_bytes=72 * GIB), vacated))
        with allocator.handing_over(old), allocator.holding(llm(Instances(2), name="a")) as new:
            assert [(each.gpus, each.utilization) for each in new] == [((2,), 0.9), ((1,), 0.9)]


def test_a_file_describes_cores_nodes_and_links(tmp_path):
    (path := tmp_path / "machine.toml").write_text(
        'cores = 8\nnuma_nodes = 2\nmemory = "1T"\n'
        '[[gpus]]\ncount = 2\nmemory = "24 GB"\n'
        '[[gpus]]\ncount = 2\nmemory = "80GiB"\nnvlink = true\nnuma_node = 1\n',
        "utf-8-sig",
    )
    machine = described_machine(str(path))
    assert (machine.nodes, machine.memory_bytes) == (TWO_NODES, 1024 * GIB)
    assert [gpu.memory_bytes // GIB for gpu in machine.gpus] == [24, 24, 80, 80]
    links = [machine.link(*pair) for pair in ((0, 1), (1, 2), (2, 3))]
    assert links == [Link.PCIE, Link.ACROSS_NODES, Link.NVLINK]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "describes nothing"),
        ("memory = 512", "'512' is not an amount of memory with its unit"),
        ("gpu = 8", "unknown field `gpu`"),
        ("memory = 512G", "line 1"),
        ('[[gpus]]\nmemory = "8G"\nnuma_node = 1', "allows 0 to 0"),
    ],
)
def test_a_description_with_a_fault_is_refused(tmp_path, text, cause):
    (path := tmp_path / "machine.toml").write_text(text)
    with pytest.raises(OperatorError, match=f"{re.escape(str(path))}: .*{cause}"):
        described_machine(str(path))


@pytest.mark.parametrize("text", ["8x80", "0x80G", "9999x80G", "8x0G", "eight", "x" * 300])
def test_a_short_description_with_a_fault_is_refused(text):
    with pytest.raises(OperatorError):
        described_machine(text)
