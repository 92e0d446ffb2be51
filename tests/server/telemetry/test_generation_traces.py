"""An LLM's traces, on real workers: two that answer, and one that only prefills."""

import psutil
import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes, rpc_attributes
from opentelemetry.semconv.attributes import (
    client_attributes,
    error_attributes,
    http_attributes,
    url_attributes,
)

from tests.server.running_server import ADMIN_FLAG, ENDLESS, TINY_FLAGS, RunningServer
from tests.server.telemetry.collector import Collector, traceparent

LEG = ["queue", "route", "prefill"]


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def traced(tiny_checkpoint, collector):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "10"}
    flags = *TINY_FLAGS, ADMIN_FLAG, "--replicas=2", "--prefill-replicas=1", "--log-requests"
    with RunningServer(tiny_checkpoint, *flags, env=variables) as server:
        yield server.wait_until_ready()


def test_a_chat_is_traced_by_the_genai_conventions_and_without_its_text(traced, collector):
    id, headers = traceparent()
    response = traced.openai.chat.completions.with_raw_response.create(
        model="tiny",
        messages=[{"role": "user", "content": "My secret"}],
        max_tokens=5,
        temperature=0.5,
        stop="My secret",
        extra_body={"ignore_eos": True},
        extra_headers=headers,
    )
    root, usage = collector.trace(traced, id), response.parse().usage

    assert root.outline == {
        "POST /v1/chat/completions": [{"chat tiny": ["tokenize", *LEG, "decode"]}]
    }
    (chat,) = root.children
    assert (
        chat.attributes.items()
        >= {
            "gen_ai.operation.name": gen_ai_attributes.GenAiOperationNameValues.CHAT.value,
            "gen_ai.request.model": "tiny",
            "gen_ai.request.max_tokens": 5,
            "gen_ai.request.temperature": 0.5,
            "gen_ai.usage.input_tokens": usage.prompt_tokens,
            "gen_ai.usage.output_tokens": 5,
            "gen_ai.response.finish_reasons": ["length"],
        }.items()
    )
    phases = [each.message for each in chat.children]
    assert [each.end_time_unix_nano for each in phases[:-1]] == [
        each.start_time_unix_nano for each in phases[1:]
    ]
    assert (
        chat.named("decode")[0].attributes["headrace.worker"]
        == response.headers["x-headrace-worker"]
    )
    modules = (
        gen_ai_attributes,
        rpc_attributes,
        client_attributes,
        error_attributes,
        http_attributes,
        url_attributes,
    )
    standard = [name for module in modules for name in vars(module).values()]
    for name in (name for span in root.all() for name in span.attributes):
        assert name in standard or name.startswith(("headrace.", "triton."))
    assert b"secret" not in collector.received
    traced.wait_for_output(
        f'trace_id="{id}" .* prompt_tokens={usage.prompt_tokens} .*completion_tokens=5'
    )


def test_a_split_prefill_shows_both_workers(traced, collector):
    response = traced.complete(prompt=list(range(100, 700)), max_tokens=3, ignore_eos=True)
    (completion,) = collector.trace(traced, response.headers["x-request-id"]).children
    assert completion.outline == {"text_completion tiny": ["tokenize", *LEG, *LEG, "decode"]}
    first, second = (each.attributes for each in completion.named("prefill"))
    assert (first["headrace.split"], second["headrace.split"]) == (True, False)
    assert first["headrace.worker"] != second["headrace.worker"]


def test_each_choice_has_its_own_spans_on_the_v2_protocol_too(traced, collector):
    body = {"text_input": "Hello", "parameters": {"n": 2, "max_tokens": 2}}
    response = traced.http.post("/v2/models/tiny/generate", json=body)
    root = collector.trace(traced, response.headers["x-request-id"])
    assert [each.attributes["headrace.choice"] for each in root.named("decode")] == [0, 1]


def test_a_hang_up_ends_the_trace(traced, collector):
    with traced.stream_endlessly() as stream:
        id = stream.response.headers["x-request-id"]
    root = collector.trace(traced, id)
    assert [each.attributes["error.type"] for each in (root, *root.children)] == [
        "cancelled_request"
    ] * 2
    assert root.named("decode")


def test_a_resumable_stream_is_traced_under_the_id_that_its_client_sees(traced, collector):
    body = {"model": "tiny", "prompt": "Hello", "stream": True, **ENDLESS, "max_tokens": 2}
    response = traced.http.post(
        "/v1/completions", json=body, headers={"x-headrace-resumable": "true"}
    )
    assert collector.trace(traced, response.headers["x-request-id"]).named("decode")


def test_each_workers_metrics_add_up_to_the_models(traced):
    traced.complete(max_tokens=3)
    for name in (
        "generated_tokens_total",
        "prompt_tokens_total",
        "time_to_first_token_seconds_count",
    ):
        each = [traced.metric(f"worker_{name}", worker=worker) for worker in traced.workers()]
        assert sum(each) == traced.metric(name) > 0


def test_a_stream_that_loses_its_worker_shows_its_move(traced, collector):
    pids = {name: each["pid"] for name, each in traced.workers().items()}
    with traced.stream_endlessly() as stream:
        headers = stream.response.headers
        psutil.Process(pids[headers["x-headrace-worker"]]).kill()
        traced.wait_for_metric("streams_moved_total", 1)
    (chat,) = collector.trace(traced, headers["x-request-id"]).children
    assert chat.outline["chat tiny"][:8] == ["tokenize", *LEG, "decode", *LEG]
    assert chat.named("decode")[0].attributes["error.type"] == "worker_lost"
    assert len({each.attributes["headrace.worker"] for each in chat.named("route")}) == 2
