import json
import re

import psutil
import pytest
import typer

from headrace.cli.trace_settings import tracer_of
from headrace.cli.triton_flags import read_triton_flags
from headrace.cli.triton_settings import grpc_settings_of
from headrace.core.errors import OperatorError
from tests.server.repository.adders import PYTHON_ADDER, TENSORS, addend
from tests.server.running_server import RunningServer, eventually, run_headrace
from tests.tensor_models import GATED, Gate, onnx_add, write_model

FAILS_ONCE = PYTHON_ADDER.replace(
    'self.note("start")',
    """mark = pathlib.Path(args["model_repository"], ".tried")
        if not mark.exists():
            mark.touch()
            raise ValueError("not yet")""",
)


def read(line, **environment):
    return read_triton_flags([each.removeprefix("--") for each in line.split()], environment)


def refusal_of(repository, *flags, **options):
    result = run_headrace("serve", "--model-repository", repository, *flags, **options)
    assert result.returncode > 0
    (line,) = result.stderr.splitlines()
    return line


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A server that has many of Triton's flags, and the folder of its files."""
    folder = tmp_path_factory.mktemp("tuned")
    models = folder / "models"
    write_model(models, "net", None, {"1/model.onnx": onnx_add(1)})
    write_model(models, "broken", "{", {})
    files = {"1/model.py": FAILS_ONCE, "configs/night.pbtxt": TENSORS.replace("8", "2")}
    write_model(models, "shy", TENSORS, files)
    flags = f"""--model-store {models} --exit-on-error=false --strict-readiness false
        --model-config-name=night --model-load-retry-count 1 --model-load-thread-count=1
        --backend-config=default-max-batch-size=16 --backend-config python,shm-region-prefix-name=a
        --allow-cpu-metrics=0 --log-format=ISO8601 --log-verbose 1 --http-address=127.0.0.2
        --trace-config triton,file={folder}/trace.json --trace-config=level=TIMESTAMPS
        --trace-config rate=1 --trace-count -1 --grpc-keepalive-time=60000
        --grpc-infer-response-compression-level=high --grpc-use-ssl=false
        --cuda-memory-pool-byte-size=0:1024 --cuda-memory-pool-byte-size 1:1024 --id=mine"""
    with RunningServer(*flags.split()) as server:
        yield server.wait_until_ready(), folder


def test_flags_with_no_effect_get_one_warning(tuned):
    (warning,) = (line for line in tuned[0].output.splitlines() if "no effect" in line)
    assert warning.endswith(
        ": --backend-config python,shm-region-prefix-name, --cuda-memory-pool-byte-size, --id"
    )


def test_the_flags_for_loading_are_honoured(tuned):
    client = tuned[0].triton_http
    assert [client.get_model_config(name)["max_batch_size"] for name in ("net", "shy")] == [16, 2]
    assert client.is_server_ready()
    assert not client.is_model_ready("broken")


def test_the_flags_for_addresses_metrics_logs_and_traces_are_honoured(tuned):
    server, folder = tuned
    addresses = server.url, server.metrics_url, server.grpc_address
    assert [re.search(r"127[\d.]+", each)[0][-1] for each in addresses] == ["2", "2", "1"]
    assert "nv_cpu_" not in server.http.get("/metrics").text
    assert re.search(r"(?m)^\d{4}-\d\d-\d\dT[\d:]{8}Z headrace: listening", server.output)
    assert server.triton_http.get_log_settings()["log_verbose_level"] == 1
    assert addend(server.triton_grpc, "net") == 1
    eventually((folder / "trace.json").exists)
    assert server.http.get("/v2/health/live").is_success
    assert json.loads((folder / "trace.json").read_text())[0]["model_name"] == "net"


def test_ports_can_be_off_the_log_in_a_file_and_the_exit_prompt(start_server, tmp_path):
    with Gate() as gate:
        write_model(tmp_path, "stuck", TENSORS + gate.config, {"1/model.py": GATED})
        flags = f"""--model-store={tmp_path} --allow-grpc=false --allow-metrics=false
            --log-file={tmp_path}/log --exit-timeout-secs=0"""
        server = start_server(*flags.split(), ready=False)
        server.url = server.wait_for_output(r"v2 HTTP +(\S+)/v2\n")[1]
        sockets = psutil.Process(server.process.pid).net_connections()
        assert sum(each.status == psutil.CONN_LISTEN for each in sockets) == 1
        assert server.http.get("/metrics").status_code == 404

        zeros = {"name": "INPUT0", "datatype": "FP32", "shape": [1, 4], "data": [0] * 4}
        body = json.dumps({"inputs": [zeros]}).encode()
        head = b"POST /v2/models/stuck/infer HTTP/1.1\r\nhost: test\r\ncontent-length: %d\r\n\r\n"
        server.connect().sendall(head % len(body) + body)
        gate.arrival()
        server.process.terminate()
        assert server.process.wait() == 0
    assert "open requests have 0 s" in (tmp_path / "log").read_text()
    assert "headrace:" not in server.output


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--grpc-address=0.0.0.0"], "--grpc-address 0.0.0.0 can be reached from other machines"),
        (["--http-restricted-api", "model-repository:key=secret"], "--admin-key"),
        (["--allow-http=false", "--allow-grpc=false"], "nothing is served"),
        (["--load-model=net"], "needs --model-control-mode explicit"),
        (["--strict-readines=true"], "did you mean --strict-readiness"),
        (["--log-file=."], "cannot write --log-file"),
        (["--log-error=false", "--log-file=/dev/null"], "holds no model"),
    ],
)
def test_a_flag_that_cannot_be_obeyed_stops_the_start_with_one_line(tmp_path, flags, cause):
    line = refusal_of(tmp_path, *flags)
    assert cause in line
    assert "secret" not in line


def test_a_security_variable_stops_the_start_too(tmp_path):
    assert "--grpc-use-ssl needs" in refusal_of(tmp_path, env={"HEADRACE_GRPC_USE_SSL": "1"})


def test_completion_can_be_turned_off(tmp_path):
    write_model(tmp_path, "net", None, {"1/model.onnx": onnx_add(1)})
    result = run_headrace("serve", "--model-store", tmp_path, "--disable-auto-complete-config")
    assert "no input and no output" in result.stderr.splitlines()[-1]
    assert not read("--strict-model-config=true").completes_configs
    assert read("--strict-model-config=false").completes_configs


@pytest.mark.parametrize(
    "flag",
    [
        "--grpc-use-ssl",
        "--grpc-use-ssl=TRUE",
        "--grpc-use-ssl-mutual=on --grpc-server-cert=a.pem",
        "--grpc-server-cert=a.pem",
        "--grpc-server-key=a.key",
        "--grpc-root-cert=ca.pem",
        "--grpc-restricted-protocol=health:key=value",
        "--http-restricted-api=health:key=value",
    ],
)
def test_no_security_flag_is_passed_over(flag):
    (refusal,) = read(flag).refusals
    cause = "(is not supported|needs|would protect nothing)"
    assert re.match(f"{flag.partition('=')[0]} {cause}", refusal)


@pytest.mark.parametrize(
    "flag",
    [
        "--grpc-use-ssl=perhaps",
        "--exit-timeout-secs=-1",
        "--exit-timeout-secs",
        "--model-load-thread-count=0",
        "--model-config-name=../other",
        "--trace-config=rate",
        "--trace-config=opentelemetry,url=ftp://host",
        "--trace-config=opentelemetry,resource=name",
        "--backend-config=default-max-batch-size=many",
    ],
)
def test_a_wrong_value_is_refused_by_its_flag(flag):
    with pytest.raises(typer.BadParameter) as refusal:
        read(flag)
    assert flag.partition("=")[0] in refusal.value.format_message()


def test_a_flag_overrules_its_variable():
    flags = read("--log-verbose=2", HEADRACE_LOG_VERBOSE="1", HEADRACE_ALLOW_GRPC="false")
    assert flags.values == {"log-verbose": 2, "allow-grpc": False}


def test_keepalive_flags_are_in_milliseconds_and_zero_is_no_limit():
    settings = grpc_settings_of(read("--grpc-keepalive-time=5 --grpc-max-connection-age=0"))
    assert (settings.keepalive_s, settings.max_age_s) == (0.005, None)


def test_only_timestamps_are_traced_and_they_need_a_destination():
    flags = read("--trace-file=t --trace-level=TIMESTAMPS --trace-level=TENSORS")
    assert (tracer_of(flags, {}).is_on, flags.without_effect) == (True, ["--trace-level=TENSORS"])
    with pytest.raises(OperatorError, match="needs a file"):
        tracer_of(read("--trace-level=TIMESTAMPS"), {})
