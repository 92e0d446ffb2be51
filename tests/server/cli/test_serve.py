import json
import resource
import shutil
import socket
import subprocess

import psutil
import pytest

from headrace.cli.arguments import without_switch_values
from headrace.cli.flags import parse_size
from tests.server.running_server import HELLO, TINY_FLAGS, environment, run_headrace


def failure_of(*arguments, **options):
    result = run_headrace("serve", *arguments, **options)
    assert result.returncode > 0
    assert "Traceback" not in result.stderr
    (line,) = (line for line in result.stderr.splitlines() if "error:" in line)
    assert result.stderr.endswith(line + "\n")
    return line


def paste_the_request(server, **variables):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    command = server.wait_for_output(r"(curl (.*\\\n)*.*[^\\])\n")[1]
    env = environment(no_proxy="127.0.0.1", **variables)
    return json.loads(subprocess.run(command, shell=True, env=env, capture_output=True).stdout)


@pytest.fixture
def repository(tiny_checkpoint, tmp_path):
    """One model that is a bare checkpoint, and one that is configured."""
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/1").symlink_to(tiny_checkpoint)
    (tmp_path / "short/1").mkdir(parents=True)
    (tmp_path / "short/config.pbtxt").write_text('backend: "embedded"')
    (tmp_path / "short/1/model.json").write_text('{"model": "../../bare/1", "max_model_len": 99}')
    return tmp_path


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--max-modl-len=5"], "--max-model-len"),
        (["--http-port=http"], "--http-port"),
        (["--max-num-seqs=0"], "--max-num-seqs"),
        (["--exit-on-error=maybe"], "true or false"),
        (["--api-key="], "--api-key"),
        (["--chat-template=missing.jinja"], "missing.jinja"),
        (["--chat-template={% if %}"], "chat template, line 1"),
        (["--model-repository=."], "either"),
        (["--model-control-mode=poll"], "are for --model-repository"),
        (["--dtype=bfloat61"], "bfloat61"),
        (["--kv-cache-memory-bytes=900000G"], "too little memory"),
    ],
)
def test_a_bad_flag_stops_the_start_with_one_line(tiny_checkpoint, flags, cause):
    assert cause in failure_of(tiny_checkpoint, *flags)


def test_a_wrong_folder_stops_the_start_with_one_line(tmp_path):
    assert "no folder" in failure_of(tmp_path / "missing")
    assert "no config.json" in failure_of(tmp_path)
    empty = f"holds no model: expected MODEL/VERSION/ in {tmp_path},"
    assert empty in failure_of("--model-repository", tmp_path)
    assert "model.json" in failure_of("--model-repository", tmp_path, "--dtype=float32")


@pytest.mark.parametrize("flag", ["--http-port", "--grpc-port", "--metrics-port"])
def test_a_busy_port_stops_the_start_before_any_download(flag):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        line = failure_of("org/not-cached", flag, port, env={"HF_HUB_OFFLINE": "1"})
    assert f"port {port}" in line
    assert flag in line


def test_a_repository_serves_each_model_with_its_own_options(start_server, repository):
    server = start_server("--model-repository", repository)
    contexts = {model.id: model.max_model_len for model in server.openai.models.list()}
    assert contexts == {"bare": 65536, "short": 99}
    assert [server.complete(model=name).status_code for name in contexts] == [200, 200]


def test_a_misspelt_option_stops_the_start_or_only_its_model(start_server, repository):
    (repository / "short/1/model.json").write_text('{"model": "../../bare/1", "max_modl_len": 9}')
    assert "max_modl_len" in failure_of("--model-repository", repository)

    (repository / "broken").mkdir()
    (repository / "broken/config.pbtxt").write_text("{")
    server = start_server("--model-repository", repository, "--exit-on-error=false")
    statuses = [server.complete(model=name).status_code for name in ("bare", "short", "broken")]
    assert statuses == [200, 503, 503]
    assert server.http.get("/v2/health/ready").status_code == 503


def test_a_flag_overrules_its_variable(start_tiny):
    variables = {"HEADRACE_MAX_MODEL_LEN": "1K", "HEADRACE_SERVED_MODEL_NAME": "other"}
    server = start_tiny(env=variables | {"HEADRACE_ENABLE_PREFIX_CACHING": "false"})
    (model,) = server.openai.models.list()
    assert (model.id, model.max_model_len) == ("tiny", 1024)
    usage = [server.complete(prompt=[7] * 100).json()["usage"] for _ in range(2)][-1]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 0


def test_the_printed_request_works_whatever_the_name(start_tiny):
    name = """it's "$(false)" `x`"""
    server = start_tiny("--served-model-name", name, api_key="open-sesame")
    answer = paste_the_request(server, HEADRACE_API_KEY="open-sesame")
    assert (answer["object"], answer["model"]) == ("chat.completion", name)


def test_a_model_with_no_template_completes_and_can_be_given_one(
    start_server, tiny_checkpoint, tmp_path
):
    folder = shutil.copytree(tiny_checkpoint, tmp_path / "base")
    (folder / "tokenizer_config.json").write_text("{}")
    chat = {"model": "tiny", "messages": HELLO, "max_tokens": 16, "temperature": 0}
    server = start_server(folder, *TINY_FLAGS)
    refusal = server.http.post("/v1/chat/completions", json=chat)
    assert (refusal.status_code, "no chat template" in refusal.text) == (400, True)

    templated = start_server(folder, *TINY_FLAGS, "--chat-template={{ messages[0].content }}")
    answer = templated.openai.chat.completions.create(**chat).choices[0].message.content
    assert answer == server.complete(prompt="Hello!").json()["choices"][0]["text"]
    assert paste_the_request(server)["object"] == "text_completion"


def test_the_server_process_loads_no_torch(server):
    libraries = [region.path for region in psutil.Process(server.process.pid).memory_maps()]
    assert any("tokenizers" in path for path in libraries)
    assert not any("libtorch" in path for path in libraries)


def test_a_switch_takes_tritons_spellings():
    def rewrite(line):
        return " ".join(without_switch_values(line.split(), {"--x": "--no-x"}))

    assert rewrite("--x=false --x=True --x 0 --x true") == "--no-x --x --no-x --x"
    assert rewrite("--x model --y=false --y 0") == "--x model --y=false --y 0"


def test_sizes_take_vllms_suffixes():
    assert [parse_size(text) for text in ("7", "8k", "8K", "1.5G")] == [7, 8000, 8192, 3 << 29]


def test_the_server_takes_all_the_descriptors_it_may(start_tiny):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(512, hard), hard))
    try:
        server = start_tiny()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)
