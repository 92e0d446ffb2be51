"""Tensor models' traces and JSON logs, from a real server to a real OTLP receiver."""

import json
import queue
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc

from headrace.cli.trace_settings import tracer_of
from headrace.cli.triton_flags import read_triton_flags
from headrace.core.errors import OperatorError
from headrace.telemetry.request_spans import trace_for
from tests.backends.served_models import python_model
from tests.server.pipelines.ensembles import SPLITTER, arithmetic, ensemble
from tests.server.running_server import PATIENCE_S, RunningServer, eventually
from tests.server.telemetry.collector import CLIENT_SPAN, Collector, traceparent
from tests.tensor_models import echo_config, write_model

INFER = "POST /v2/models/{model}/infer"
GRPC = "inference.GRPCInferenceService/Model"
DOUBLE = {"double": ["queue", "compute"]}
FORGED = 'x"}\n{"level": "error", "message": "forged\u2028\x1b[2J'

CALLER = python_model(f"""
    def execute(self, requests):
        print({FORGED!r})
        pb_utils.Logger.log_warn({FORGED!r})
        call = pb_utils.InferenceRequest(model_name="double", inputs=requests[0].inputs())
        return [answer(call.exec().output_tensors()[0].as_numpy())]
""")
BATCHED_CALLER = python_model("""
    def execute(self, requests):
        for each in requests:
            inputs = [pb_utils.Tensor("INPUT0", first(each)[0])]
            pb_utils.InferenceRequest(model_name="double", inputs=inputs, trace=each.trace()).exec()
        pb_utils.InferenceRequest(model_name="double", inputs=inputs).exec()
        return [answer(first(each)) for each in requests]
""")
PAIRS = "dynamic_batching { max_queue_delay_microseconds: 600000000 }"


def infer(server, model, value=1.0, headers=None, shape=(1,), **fields):
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": shape, "data": [value]}
    body = {"inputs": [tensor], **fields}
    return server.http.post(f"/v2/models/{model}/infer", json=body, headers=headers)


def grpc_inputs(*values):
    tensor = tritonclient.grpc.InferInput("INPUT0", [len(values)], "FP32")
    return [tensor.set_data_from_numpy(np.array(values, np.float32))]


def log_of(server):
    return [json.loads(line) for line in server.output.splitlines()]


def logged(server, **fields):
    return eventually(lambda: [e for e in log_of(server) if fields.items() <= e.items()])[0]


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def one_model(tmp_path_factory):
    repository = tmp_path_factory.mktemp("one")
    write_model(repository, "double", *arithmetic("x * 2"))
    return f"--model-repository={repository}"


@pytest.fixture(scope="module")
def traced(tmp_path_factory, one_model, collector):
    repository = tmp_path_factory.mktemp("pipelines")
    write_model(repository, "splitter", *SPLITTER)
    write_model(repository, "caller", echo_config(), CALLER)
    write_model(repository, "pairs", echo_config(max_batch_size=2) + PAIRS, BATCHED_CALLER)
    steps = ("double", "INPUT0", "MIDDLE"), ("caller", "MIDDLE", "OUTPUT0")
    write_model(repository, "both", ensemble(*steps), {})
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=inference",
        "OTEL_BSP_SCHEDULE_DELAY": "10",
    }
    flags = one_model, f"--model-repository={repository}", "--log-format=json", "--log-requests"
    with RunningServer(*flags, env=variables) as server:
        server.wait_for_output("Metrics ")
        server.url = server.wait_for_output(r'listening on ([^"]+)')[1]
        server.grpc_address = server.wait_for_output(r'gRPC is on ([^"]+)')[1]
        yield server


def test_each_step_of_a_pipeline_is_in_the_clients_trace(traced, collector):
    id, headers = traceparent()
    response = infer(traced, "both", headers=headers | {"tracestate": "vendor=7"}, id="x" * 9000)
    root = collector.trace(traced, id)

    assert root.outline == {INFER: [{"both": [DOUBLE, {"caller": [DOUBLE, "queue", "compute"]}]}]}
    assert (root.message.parent_span_id.hex(), root.message.trace_state) == (
        CLIENT_SPAN,
        "vendor=7",
    )
    assert root.attributes["headrace.request_id"] == response.headers["x-request-id"]
    assert root.attributes["http.response.status_code"] == 200
    assert root.children[0].attributes["triton.request_id"] == "x" * 256
    for span in root.all():
        assert span.message.trace_id.hex() == id
        for child in span.children:
            assert span.message.start_time_unix_nano <= child.message.start_time_unix_nano
            assert child.message.end_time_unix_nano <= span.message.end_time_unix_nano
    assert (collector.resource["service.name"], collector.headers["x-team"]) == (
        "headrace",
        "inference",
    )


def test_in_a_batch_a_models_call_is_in_the_trace_that_it_names_and_no_other(traced, collector):
    with ThreadPoolExecutor(2) as pool:
        responses = list(pool.map(lambda _: infer(traced, "pairs", shape=(1, 1)), range(2)))
    for response in responses:
        (pairs,) = collector.trace(traced, response.headers["x-request-id"]).children
        assert pairs.outline == {"pairs": [DOUBLE, "queue", "compute"]}
        assert pairs.children[-1].attributes["headrace.batch.requests"] == 2


def test_grpc_metadata_joins_the_trace_and_the_client_is_told_its_request_id(traced, collector):
    id, headers = traceparent()
    request = tritonclient.grpc.service_pb2.ModelInferRequest(model_name="double")
    request.inputs.add(name="INPUT0", datatype="FP32", shape=[1]).contents.fp32_contents.append(1)
    stub = traced.triton_grpc._client_stub
    _, call = stub.ModelInfer.with_call(request, metadata=list(headers.items()))
    assert collector.trace(traced, id).outline == {f"{GRPC}Infer": [DOUBLE]}
    line = logged(traced, request_id=dict(call.initial_metadata())["x-request-id"])
    assert (line["trace_id"], line["status"]) == (id, "OK")


def test_each_request_of_a_grpc_stream_has_its_own_root(traced, collector):
    (id, headers), responses, client = traceparent(), queue.Queue(), traced.triton_grpc
    client.start_stream(lambda result, error: responses.put(error), headers=headers)
    client.async_stream_infer("splitter", grpc_inputs(1, 2))
    client.async_stream_infer("nothing", grpc_inputs(1))
    assert sum(responses.get(timeout=PATIENCE_S) is None for _ in range(3)) == 2
    client.stop_stream()

    def roots():
        return [each for each in collector.roots() if each.message.trace_id.hex() == id]

    collector.wait_for(lambda: len(roots()) == 2)
    collector.trace(traced, id)
    assert {each.attributes["rpc.response.status_code"]: each.outline for each in roots()} == {
        "OK": {f"{GRPC}StreamInfer": [{"splitter": ["queue", "compute"]}]},
        "NOT_FOUND": f"{GRPC}StreamInfer",
    }


def test_a_failure_marks_the_step_that_failed_and_a_clients_mistake_not_the_root(traced, collector):
    response = infer(traced, "both", -1)
    root = collector.trace(traced, response.headers["x-request-id"])
    failed = {
        each.message.name: each.attributes["error.type"]
        for each in root.all()
        if each.message.status.code
    }
    assert failed == {"both": "invalid_request", "double": "invalid_request"}
    line = logged(traced, trace_id=root.message.trace_id.hex())
    assert (line["status"], line["error"], line["model"]) == (400, "invalid_request", "both")


def test_a_malformed_traceparent_begins_a_new_trace_and_an_unsampled_one_none(traced, collector):
    unsampled, headers = traceparent(flags="00")
    infer(traced, "double", headers=headers)
    response = infer(traced, "double", headers={"traceparent": "00-xyz", "tracestate": "a=b"})
    root = collector.trace(traced, response.headers["x-request-id"])
    assert (root.message.parent_span_id, root.message.trace_state) == (b"", "")
    assert bytes.fromhex(unsampled) not in collector.received
    assert logged(traced, trace_id=unsampled)["status"] == 200


@pytest.mark.parametrize(
    ("form", "is_followed"),
    [
        (" 00-{trace}-{span}-01\t", True),
        ("00-{trace}-{span}-03", True),
        ("cc-{trace}-{span}-01-more", True),
        ("cc-{trace}-{span}-01more", False),
        ("00-{trace}-{span}-01-more", False),
        ("ff-{trace}-{span}-01", False),
        ("00-{trace}-{span}-01\n", False),
        ("00-{trace}-{span}-0A", False),
        ("00-{trace}-0000000000000000-01", False),
        ("00-" + "0" * 32 + "-{span}-01", False),
        ("00-{trace}0-{span}-01", False),
    ],
)
def test_a_traceparent_is_read_as_the_standard_says(form, is_followed):
    header = form.format(trace="a" * 32, span=CLIENT_SPAN).encode()
    trace = trace_for({b"traceparent": header}.get, "", print)
    assert (trace.id == "a" * 32, trace.parent_id == CLIENT_SPAN) == (is_followed, is_followed)


def test_every_line_is_json_and_no_ones_text_can_forge_one(traced):
    infer(traced, "caller")
    response = infer(traced, "a%22%7Db")
    assert logged(traced, request_id=response.headers["x-request-id"])["error"] == "unknown_model"
    assert "worker_pid" in logged(traced, message=FORGED.partition("\n")[2])
    assert any(
        each["level"] == "warning" and "forged" in each["message"] for each in log_of(traced)
    )
    assert all(each["level"] != "error" for each in log_of(traced))
    assert all(line.isprintable() for line in traced.output.split("\n"))


def tritons_flags(url, *settings):
    settings = (
        "mode=opentelemetry",
        f"opentelemetry,url={url}/v1/traces",
        "level=TIMESTAMPS",
        *settings,
    )
    return [f"--trace-config={each}" for each in settings]


def test_tritons_flags_sample_by_rate_and_count_and_the_rest_is_sent_at_exit(one_model):
    settings = "rate=3", "count=2", "opentelemetry,resource=service.name=mine"
    with Collector() as collector:
        flags = tritons_flags(collector.url.removeprefix("http://"), *settings)
        with RunningServer(one_model, *flags) as server:
            server.wait_until_ready()
            for number in range(1, 10):
                # A long one leaves the shortcut and starts again, and must still count once.
                padding = {"padding": "x" * (200_000 if number == 4 else 0)}
                infer(server, "double", id=str(number), parameters=padding)
                assert server.triton_http.is_server_live()
            infer(server, "double", id="the client's", headers=traceparent()[1])
            assert server.triton_http.get_trace_settings()["trace_mode"] == "opentelemetry"
        collector.wait_for(lambda: len(collector.spans) >= 12)
        ids = [each.children[0].attributes["triton.request_id"] for each in collector.roots()]
    assert (ids, collector.resource["service.name"]) == (["3", "6", "the client's"], "mine")
    assert "no effect" not in server.output


SMALL_QUEUE = "rate=1", *(f"opentelemetry,bsp_max_{n}_size=8" for n in ("queue", "export_batch"))


def test_a_hung_collector_holds_up_no_request_nor_the_exit_and_spans_do_not_pile_up(one_model):
    # Were anything to wait for the export, it would outlast the test's patience.
    forever = {"OTEL_EXPORTER_OTLP_TIMEOUT": "100000"}
    with Collector() as collector:
        with RunningServer(
            one_model, *tritons_flags(collector.url, *SMALL_QUEUE), env=forever
        ) as server:
            server.wait_until_ready()
            collector.is_answering.clear()
            assert {infer(server, "double").status_code for _ in range(100)} == {200}
            collector.wait_for(lambda: collector.spans)
            collector.is_answering.set()
            collector.wait_for(lambda: len(collector.spans) > 8)
            collector.is_answering.clear()
            infer(server, "double")
        assert len(collector.spans) <= 32
    assert server.process.returncode == 0
    assert server.output.count("traces may be lost") == 1


def test_a_dead_collector_costs_no_request_and_does_not_flood_the_log(one_model):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        flags = tritons_flags(f"http://127.0.0.1:{closed.getsockname()[1]}", *SMALL_QUEUE)
        with RunningServer(one_model, *flags) as server:
            before = len(server.wait_until_ready().output)
            assert {infer(server, "double").status_code for _ in range(100)} == {200}
            server.wait_for_output("traces may be lost: .*refused")
    assert server.process.returncode == 0
    assert server.output[before:].count("warning") <= 2


def test_a_missing_sdk_is_named_and_stops_the_server_only_if_a_flag_asks_for_it(
    monkeypatch, caplog
):
    monkeypatch.setitem(sys.modules, "headrace.telemetry.otlp", None)
    with pytest.raises(OperatorError, match=r"pip install '\.\[otel\]'"):
        tracer_of(read_triton_flags(["trace-config=mode=opentelemetry"], {}), {})
    no_flags, named = (
        read_triton_flags([], {}),
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9"},
    )
    for variables, warnings in (
        ({}, 0),
        (named | {"OTEL_SDK_DISABLED": "true"}, 0),
        (named | {"OTEL_TRACES_EXPORTER": "none"}, 0),
        (named, 1),
        (named | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, 2),
    ):
        assert not tracer_of(no_flags, variables).is_on
        assert len(caplog.messages) == warnings
    assert ("[otel]" in caplog.messages[0], "grpc" in caplog.messages[1]) == (True, True)


def test_in_tritons_file_a_step_names_its_ensemble(start_server, one_model, tmp_path):
    write_model(tmp_path / "models", "outer", ensemble(("double", "INPUT0", "OUTPUT0")), {})
    file = tmp_path / "trace.json"
    flags = f"--trace-file={file}", "--trace-level=TIMESTAMPS", "--trace-rate=1"
    server = start_server(one_model, f"--model-repository={tmp_path / 'models'}", *flags)
    infer(server, "outer", id="x" * 1000)
    assert server.triton_http.is_server_live()
    outer, _, step, times = json.loads(file.read_text())
    assert (outer["model_name"], step["model_name"], step["parent_id"]) == (
        "outer",
        "double",
        outer["id"],
    )
    assert (len(times["timestamps"]), outer["request_id"]) == (7, "x" * 256)
