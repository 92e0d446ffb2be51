import re
import shlex

import pytest

from headrace.repository import inspection
from headrace.repository.layout.reading import read_model
from tests.server.pipelines.ensembles import ensemble
from tests.server.repository.adders import PYTHON_ADDER, TENSORS, addend
from tests.server.running_server import run_headrace
from tests.tensor_models import onnx_add, write_model

ADDER = {"1/model.py": PYTHON_ADDER}
WARM_UP = """model_warmup { inputs {
  key: "INPUT0" value { data_type: TYPE_FP32 dims: [4] input_data_file: "row" }
} }"""

# Each has one fault: its configuration, its files, and what is said of it.
FAULTY = {
    "agent": (
        TENSORS + 'model_repository_agents { agents { name: "checksum" } }',
        ADDER,
        "config.pbtxt, line 5: repository agents are not supported: .*remove this block",
    ),
    "classless": (TENSORS, {"1/model.py": "class Model: ..."}, "no class TritonPythonModel"),
    "cold": (TENSORS + WARM_UP, ADDER, "line 5: cannot read .*warmup/row"),
    "compiled": (
        '\nbackend: "repeat"',
        {"1/libtriton_repeat.so": ""},
        r"line 2: the backend 'repeat' is not supported: Triton's C\+\+ .* a Python model",
    ),
    "ensemble": (
        ensemble(("nowhere", "INPUT0", "OUTPUT0")),
        {},
        "line 6: no repository has its step 'nowhere'",
    ),
    "far": ("instance_group { kind: KIND_GPU gpus: 99 }" + TENSORS, ADDER, "line 1: .*KIND_CPU"),
    "hasty": (
        None,
        {"1/model.json": '{"model": "a/b", "kv_cache_dtype": "fp8"}'},
        "1/model.json: kv_cache_dtype must be one of auto, int8",
    ),
    "incomplete": ('\ninput { name: "x" dims: [1] }', ADDER, "line 2: input 'x': give it a data_t"),
    "inflight": (
        'backend: "tensorrtllm"\nparameters { key: "gpt_model_path" value { string_value: "e" } }',
        {"1/.keep": ""},
        "line 1: .*inflight_batcher_llm .* model.json",
    ),
    "parser": (
        None,
        {"1/model.json": '{"model": "a/b", "tool_call_parser": "Hermes"}'},
        "1/model.json: there is no tool-call parser 'Hermes'; the names are .*hermes",
    ),
    "pasted": (None, {"1/model.json": '{"model":\xa0"a/b"}'}, "line 1: .*the no-break space"),
    "pointer": (None, {"1/model.onnx": "version https://git-lfs.github.com/spec/v1"}, "git lfs"),
    "intel": (None, {"1/model.xml": ""}, "'openvino' is not supported: export the model to ONNX"),
    "typo": (TENSORS, {"1/model.py": "\n\ndef f(:\n"}, "model.py, line 3: invalid syntax"),
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my models")
    for name, (config, files, _) in FAULTY.items():
        write_model(folder, name, config, files)
    write_model(folder, "sound", "\nresponse_cache { enable: true }", {"3/model.onnx": onnx_add(3)})
    return folder


@pytest.fixture(scope="module")
def report(repository):
    result = run_headrace("check", repository)
    assert (result.returncode, result.stderr) == (1, "")
    return result.stdout


def lines_under(title, report):
    return re.search(rf"(?m)^{title}\n((  .*\n)*)", report)[1].splitlines()


def command_under(title, report):
    (line,) = lines_under(f"{title}.*", report)
    return shlex.split(line)


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_told_with_its_file_line_and_fix(report, repository, name):
    (line,) = lines_under(name, report)
    assert line.startswith("  error: ")
    assert f"{repository}/{name}/" in line
    assert re.search(FAULTY[name][2], line)


def test_a_field_that_is_not_acted_on_is_only_a_warning(report):
    (line,) = lines_under("sound: ok, version 3", report)
    assert re.match(
        r"  warning: .*pbtxt, line 2: response_cache .*--cache-config.* not acted", line
    )


def test_the_command_that_leaves_out_the_faulty_models_works(report, start_server):
    server = start_server(*command_under("To leave out", report)[2:])
    assert addend(server.triton_http, "sound") == 3
    assert server.triton_http.is_server_ready()


def test_a_tritonserver_command_line_becomes_a_serve_command(tmp_path):
    ran = tmp_path / "ran"
    code = f"open({str(ran)!r}, 'w')\n{PYTHON_ADDER}"
    write_model(tmp_path, "adder", TENSORS, {"1/model.py": code})
    line = f"""/opt/tritonserver/bin/tritonserver --model-store {tmp_path} --http-port=9000
        --model-control-mode=POLL --repository-poll-secs 5 --exit-on-error false --api-key=secret
        --http-address=0.0.0.0 --log-verbose=1 --pinned-memory-pool-byte-size=1024"""
    result = run_headrace("check", *line.split())
    assert (result.returncode, ran.exists(), "secret" in result.stdout) == (0, False, False)
    assert "warning: --pinned-memory-pool-byte-size has no effect" in result.stdout
    local = command_under("To serve", result.stdout)
    assert local == [
        *("headrace", "serve", f"--model-repository={tmp_path}", "--http-port=9000"),
        *("--model-control-mode=poll", "--repository-poll-secs=5", "--exit-on-error=false"),
        "--log-verbose=1",
    ]
    container = command_under("In a container", result.stdout)
    assert container[0] == "HEADRACE_API_KEY=KEY"
    assert set(container[1:]) == {*local, "--host=0.0.0.0", "--http-address=0.0.0.0"}


def test_the_flags_decide_what_is_a_fault(repository):
    flags = "--model-control-mode=explicit --load-model=sound --strict-model-config=true"
    result = run_headrace("check", repository, *flags.split(), "--grpc-use-ssl=true")
    assert result.returncode == 1
    assert "--grpc-use-ssl needs --grpc-server-cert" in lines_under("flags", result.stdout)[0]
    assert "no input and no output" in lines_under("sound", result.stdout)[0]
    assert "2 faults" in result.stdout


def test_a_repository_that_is_no_folder_is_one_line(tmp_path):
    for given, cause in (
        (tmp_path / "missing", "cannot read"),
        ("ftp://models/a", "give a folder"),
    ):
        result = run_headrace("check", given)
        assert (result.returncode, cause in result.stderr) == (1, True)


def findings_of(folder, interpreters=None):
    return inspection.inspect(read_model(folder), interpreters or {}, completes_configs=True)


def test_what_is_not_installed_is_a_fault(repository, tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "find_spec", lambda name: None)
    (fault,) = findings_of(repository / "sound").faults
    assert "pip install '.[onnx]'" in fault
    chat = write_model(tmp_path, "chat", 'backend: "vllm"', {"1/model.json": '{"model": "a/b"}'})
    (fault,) = findings_of(chat, {"vllm": str(tmp_path / "python")}).faults
    assert re.search("config.pbtxt, line 1: the interpreter for vLLM, .* does not exist", fault)


@pytest.mark.parametrize(
    "source",
    [
        "from base import Base\nclass TritonPythonModel(Base): ...",
        "from elsewhere import Model as TritonPythonModel",
        "from elsewhere import *",
        "class TritonPythonModel:\n def execute(): ...\n def auto_complete_config(): ...",
    ],
)
def test_a_model_that_may_complete_itself_is_not_blamed(tmp_path, source):
    assert not findings_of(write_model(tmp_path, "m", None, {"1/model.py": source})).faults


def test_syntax_that_a_models_own_python_may_know_is_only_a_warning(tmp_path):
    config = TENSORS + 'parameters { key: "EXECUTION_ENV_PATH" value { string_value: "." } }'
    found = findings_of(write_model(tmp_path, "m", config, {"1/model.py": "a new syntax"}))
    assert (len(found.faults), len(found.warnings)) == (0, 1)
