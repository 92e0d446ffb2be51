import json
import re
from pathlib import Path

import pytest

from headrace.repository.layout.reading import model_folders, read_model
from headrace.repository.source import HubModel, Instances, WorkerGroup

CONFIG = 'name: "chat"\nbackend: "embedded"\n'
MODEL_JSON = '{\n"model": "org/model",\n"max_num_seqs": 4\n}'
GPU_IDS = 'parameters { key: "GPU_DEVICE_IDS" value { string_value: "%s" } }'
TRITON_CONFIG = """
# A comment with a { and a "
backend: "embedded"
max_batch_size: 0
input [
  { name: "text } # {" data_type: TYPE_STRING dims: [ -1 ] reshape: { shape: [ ] } },
  { name: 'stream' optional: true }
]
instance_group [ { count: 1, kind: KIND_MODEL rate_limiter { resources [ { count: 1 } ] } } ]
parameters: { key: "a" value: { string_value: "b\\"}" } }
dynamic_batching < >
response_cache { enable: true }
"""


@pytest.fixture
def model(tmp_path):
    def write(config=CONFIG, model_json=MODEL_JSON, version="1", encoding="utf-8"):
        folder = tmp_path / "chat"
        (folder / version).mkdir(parents=True)
        for path, text in (("config.pbtxt", config), (f"{version}/model.json", model_json)):
            if text is not None:
                (folder / path).write_bytes(text.encode(encoding))
        return folder

    return write


def source_of(folder):
    reading = read_model(folder)
    assert not reading.faults
    (source,) = reading.sources
    return source


def fault_of(folder):
    reading = read_model(folder)
    assert not reading.sources
    (fault,) = reading.faults
    return fault


def test_the_example_repository_is_sound():
    folders = model_folders(Path(__file__).parents[3] / "model_repository")
    sources = {folder.name: source_of(folder) for folder in folders}
    assert sources["smollm2"].location == HubModel("HuggingFaceTB/SmolLM2-135M-Instruct")


def test_the_highest_version_is_served(model):
    model(version="9")
    folder = model(model_json='{"model": "org/newer", "revision": "v2"}', version="10")
    (folder / "99-draft").mkdir()
    assert source_of(folder).location == HubModel("org/newer", "v2")


def test_paths_start_at_the_version_folder_and_the_rest_goes_to_the_engine(model):
    options = {"model": "weights", "chat_template": "chat.jinja", "dtype": "float32"}
    folder = model(model_json=json.dumps(options))
    (folder / "1/weights").mkdir()
    (folder / "1/weights/config.json").touch()
    (folder / "1/chat.jinja").write_text("{{ messages }}")
    source = source_of(folder)
    assert source.location == folder / "1/weights"
    assert source.chat_template == "{{ messages }}"
    assert source.groups[0].options == {"dtype": "float32"}


def test_a_checkpoint_needs_no_configuration(model):
    folder = model(config=None, model_json=None)
    (folder / "1/config.json").touch()
    assert source_of(folder).location == folder / "1"


def test_stray_files_and_folders_are_passed_over(model, tmp_path):
    folder = model()
    (tmp_path / "README.md").touch()
    (tmp_path / "notes").mkdir()
    (tmp_path / ".git/1").mkdir(parents=True)
    assert model_folders(tmp_path) == [folder]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_load(model, encoding):
    config, model_json = (text.replace("\n", "\r\n\t") for text in (CONFIG, MODEL_JSON))
    source = source_of(model(config, model_json, encoding=encoding))
    assert source.location == HubModel("org/model")
    assert source.groups[0].options == {"max_num_seqs": 4}


def test_an_option_that_only_vllms_front_end_reads_is_named_but_loads(model):
    folder = model('backend: "vllm"', '{"model": "org/model", "download_dir": "/x", "seed": 1}')
    assert read_model(folder).unused == {"download_dir (set HF_HOME)": f"{folder}/1/model.json"}
    assert source_of(folder).groups[0].options["seed"] == 1


@pytest.mark.parametrize("engine", ["embedded", "vllm"])
def test_an_option_that_asks_for_what_happens_anyway_is_passed_over(model, engine):
    options = {"model": "org/model", "generation_config": "auto", "download_dir": None}
    folder = model(f'backend: "{engine}"', json.dumps(options))
    assert (read_model(folder).unused, source_of(folder).groups[0].options) == ({}, {})


def test_each_field_that_an_llm_does_not_act_on_is_named_with_its_line(model):
    unused = read_model(model(config=TRITON_CONFIG)).unused
    assert {name: place.rpartition(", ")[2] for name, place in unused.items()} == {
        "instance_group.rate_limiter": "line 9",
        "parameters.a": "line 10",
        "dynamic_batching": "line 11",
        "response_cache": "line 12",
    }


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"config": 'input {\n}\nbakend: "embedded"'}, "line 3: .*'bakend'.*mean 'backend'"),
        ({"config": '\nbackend: "embedded'}, "config.pbtxt, line 2"),
        ({"config": "\ninput {\n dims: 1\n"}, "line 2: the block .* is never closed"),
        ({"config": 'backend: "embedded"\n}'}, "line 2"),
        ({"config": 'backend: "openvino"'}, "backend 'openvino' is not supported"),
        ({"config": 'name: "other"'}, "'other' is not the folder's"),
        ({"model_json": '{\n"model": "a/b"\n"dtype": 1}'}, "model.json, line 3"),
        ({"model_json": '{"model": "a/b",\n}'}, "comma"),
        ({"model_json": "// chat\n{}"}, "line 1: .*comments"),
        ({"model_json": " "}, "empty"),
        ({"model_json": "[]"}, "expected a JSON object"),
        ({"model_json": "{}"}, '"model" is missing'),
        ({"model_json": '{"model": 5}'}, '"model" must be a string'),
        ({"model_json": '{"model": "./weights"}'}, "no folder .*weights"),
        ({"model_json": '{"model": "a/b", "chat_template": "no.jinja"}'}, "cannot read .*no.jinja"),
        ({"model_json": None}, "neither a model.json"),
        ({"config": "instance_group { cont: 2 }"}, "'cont'; did you mean 'count'"),
        ({"config": "instance_group { count: -1 }"}, "count must be from 1"),
        ({"config": "instance_group { kind: KIND_TPU }"}, "line 1: .*KIND_TPU"),
        ({"config": GPU_IDS % "0,0"}, "GPU_DEVICE_IDS must be different numbers"),
        ({"config": GPU_IDS % "one"}, "not 'one'"),
        ({"version": "latest"}, "no version folder"),
    ],
)
def test_a_fault_is_told_with_its_place(model, files, cause):
    assert re.search(cause, fault_of(model(**files)))


def test_a_triton_vllm_model_loads_unchanged(model):
    config = (
        'backend: "vllm"\ninstance_group [ { count: 1 kind: KIND_MODEL } ]\n' + GPU_IDS % "2, 3"
    )
    folder = model(config, '{"model": "a/b", "tensor_parallel_size": 2}')
    source = source_of(folder)
    instances = (Instances(1, "model", (2, 3)),)
    assert source.groups == (WorkerGroup("vllm", {"tensor_parallel_size": 2}, instances),)
    assert not read_model(folder).unused


def test_a_triton_tensorrt_llm_model_is_known_by_its_yaml(model):
    folder = model('backend: "python"\ninstance_group [ { count: 1 kind: KIND_CPU } ]', None)
    text = "model: a/b\nbackend: pytorch\ntriton_config:\n  max_batch_size: 0\n"
    (folder / "1/model.yaml").write_text(text)
    source = source_of(folder)
    assert source.location == HubModel("a/b")
    assert source.groups == (WorkerGroup("tensorrtllm", {"backend": "pytorch"}),)
    (folder / "1/model.yaml").write_text("model: [")
    assert "model.yaml: not valid YAML" in fault_of(folder)


def test_serving_toml_adds_workers_of_another_engine(model):
    folder = model(model_json='{"model": "a/b", "dtype": "float32", "num_threads": 1}')
    (folder / "serving.toml").write_text(
        '[[extra_workers]]\nengine = "vllm"\ncount = 2\npython = "env/bin/python"\n'
        "options = { enforce_eager = true }\n"
    )
    options = {"dtype": "float32", "enforce_eager": True}
    python = str(folder / "env/bin/python")
    assert source_of(folder).groups[1] == WorkerGroup("vllm", options, (Instances(2),), python)


def test_serving_toml_adds_prefill_workers_like_the_models_own_and_bounds_its_own(model):
    folder = model(model_json='{"model": "a/b", "num_threads": 1}')
    (folder / "serving.toml").write_text('max_replicas = 4\n[[extra_workers]]\nrole = "prefill"\n')
    own, prefill = source_of(folder).groups
    assert (own.role, own.max_replicas) == ("decode", 4)
    assert prefill == WorkerGroup(own.engine, {"num_threads": 1}, role="prefill")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("pyton = 'x'", "unknown field `pyton`"),
        ("python = ", "Invalid value"),
        ("[[extra_workers]]\ncount = 2", "needs an `engine`"),
        ("max_replicas = 0", "max_replicas"),
        ("[[extra_workers]]\nengine = 'sglang'", "no engine 'sglang'"),
        ("[[extra_workers]]\nengine = 'vllm'\ncount = 0", "count"),
    ],
)
def test_a_fault_in_serving_toml_is_named(model, text, cause):
    folder = model()
    (folder / "serving.toml").write_text(text)
    assert re.search(rf"serving\.toml, line \d: .*{cause}", fault_of(folder))
