"""A load request reaches no file outside its model's folder, and cannot trust itself."""

import json

import pytest

from headrace.core.errors import OperatorError
from headrace.repository.language.pickles import check_weights
from headrace.repository.source import WorkerGroup
from tests.backends.served_models import refusal
from tests.server.running_server import RunningServer
from tests.tensor_models import ECHO, echo_config, write_model

TENSOR = {"data_type": "TYPE_FP32", "dims": [-1]}
ECHOING = {
    "backend": "python",
    "input": [{"name": "INPUT0", **TENSOR}],
    "output": [{"name": "OUTPUT0", **TENSOR}],
}
OWN_PATH = 'parameters { key: "data" value { string_value: "/srv/data" } }'
REFUSED, OUTSIDE = "a load request cannot set", "outside the model's folder"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    write_model(repository, "echo", echo_config() + OWN_PATH, {"1/model.py": ECHO})
    checkpoint = {"1/config.json": "{}", "1/modeling.py": ECHO, "1/pytorch_model.bin": ""}
    write_model(repository, "llm", 'backend: "vllm"', checkpoint)
    flags = "--model-control-mode=explicit", "--allow-model-upload", "--engine-python=vllm=false"
    with RunningServer("--model-store", repository, *flags) as running:
        running.repository = repository
        yield running.wait_until_ready()


def parameter(key, value):
    return {"parameters": {key: {"string_value": value}}}


def accelerator(**parameters):
    entry = {"name": "openvino", "parameters": parameters}
    return {"optimization": {"execution_accelerators": {"cpu_execution_accelerator": [entry]}}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"default_model_filename": "../../llm/1/modeling.py"}, OUTSIDE),
        ({"output": [{"name": "OUTPUT0", "label_filename": "../llm/config.pbtxt"}]}, OUTSIDE),
        ({"model_warmup": [{"inputs": {"INPUT0": {"input_data_file": "../../x"}}}]}, OUTSIDE),
        (parameter("EXECUTION_ENV_PATH", "environment"), REFUSED),
        (parameter("EXECUTION_ENV_PATH", "$$TRITON_MODEL_DIRECTORY/../llm"), REFUSED),
        (parameter("TF_INIT_OPS_FILE", "../../x"), REFUSED),
        (parameter("data", "/srv/other"), REFUSED),
        (parameter("session.optimized_model_external_initializers_file_name", "x"), REFUSED),
        (parameter("trust_remote_code", "true"), REFUSED),
        (parameter("allow_pickle", "1"), REFUSED),
        ({"model_operations": {"op_library_filename": ["/srv/ops.so"]}}, REFUSED),
        (accelerator(cache_dir="x"), REFUSED),
    ],
)
def test_an_override_names_no_other_file(server, fields, words):
    config = json.dumps(ECHOING | fields)
    assert words in refusal(server.triton_grpc.load_model, "echo", config=config).message()


def test_an_override_may_repeat_the_operators_own_path(server):
    config = json.dumps(ECHOING | parameter("data", "/srv/data"))
    server.triton_grpc.load_model("echo", config=config)
    assert server.triton_grpc.is_model_ready("echo")


def test_an_override_cannot_run_a_checkpoints_code(server):
    config = json.dumps(ECHOING | {"default_model_filename": "modeling.py"})
    assert REFUSED in refusal(server.triton_grpc.load_model, "llm", config=config).message()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("1/model.json", {"model": "../.."}, OUTSIDE),
        ("1/model.json", {"tokenizer": "~"}, OUTSIDE),
        ("1/model.json", {"chat_template": "/srv/notes.txt"}, OUTSIDE),
        ("1/model.json", {"revision": "../../x"}, REFUSED),
        ("1/model.json", {"trust_remote_code": True}, REFUSED),
        ("1/model.json", {"allow_pickle": True}, REFUSED),
        ("1/model.json", {"download_dir": "x"}, REFUSED),
        ("1/multi_lora.json", {"a": "/srv/adapter"}, OUTSIDE),
        ("1/model.safetensors.index.json", {"weight_map": {"w": "../../x"}}, OUTSIDE),
        ("serving.toml", 'python = "false"', REFUSED),
        ("1/pytorch_model.bin", "", "weights are pickled"),
    ],
)
def test_an_upload_names_no_other_file(server, name, content, words):
    data = content if isinstance(content, str) else json.dumps(content)
    files = {"file:1/config.json": b"{}", f"file:{name}": data.encode()}
    error = refusal(server.triton_grpc.load_model, "new", config='{"backend":"vllm"}', files=files)
    assert words in error.message()


@pytest.mark.parametrize("path", ["..%2Fllm", "%2E%2E", "echo/versions/..%2F1", "echo%00"])
def test_no_name_or_version_is_a_path(server, path):
    for method, route in (
        ("GET", f"models/{path}/config"),
        ("POST", f"repository/models/{path}/load"),
    ):
        assert server.http.request(method, f"/v2/{route}").status_code in (400, 404)


def test_pickled_weights_reach_an_engine_only_on_the_operators_word(server):
    assert "weights are pickled" in refusal(server.triton_grpc.load_model, "llm").message()
    write_model(server.repository, "llm", None, {"1/model.json": '{"allow_pickle": true}'})
    # It now gets as far as the next thing that this checkpoint lacks.
    assert "has no tokenizer.json" in refusal(server.triton_grpc.load_model, "llm").message()


def test_pickles_beside_safetensors_count_only_if_they_are_asked_for(tmp_path):
    for name in ("model.safetensors", "model.pt"):
        (tmp_path / name).touch()
    check_weights(WorkerGroup("vllm", {}), tmp_path)
    with pytest.raises(OperatorError, match="pickled"):
        check_weights(WorkerGroup("vllm", {"load-format": "pt"}), tmp_path)
