"""Web pages, more connections than there is room for, and a server that is stopping."""

import gzip
import signal

import grpc
import httpx
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from headrace.access.origins import Origins
from headrace.api.settings import ApiSettings
from headrace.api.v2.grpc_standard import INFERENCE
from headrace.cli.api_flags import ApiFlags
from headrace.core.errors import OperatorError
from tests.server.api.test_http import Responses, body_of, request
from tests.server.running_server import HEADRACE, RunningServer, eventually, has_ended
from tests.tensor_models import ECHO, GATED, Gate, echo_config, write_model

INFER, PAGE = "/v2/models/echo/infer", "https://app.example"
DESCRIPTORS = 400
CONNECTIONS = DESCRIPTORS * 3 // 4 - 64
STATUSES = health_pb2.HealthCheckResponse


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    write_model(folder, "echo", echo_config(), {"1/model.py": ECHO})
    program = "sh", "-c", f'ulimit -n {DESCRIPTORS} && exec "$@"', "sh", *HEADRACE
    flags = f"--model-repository={folder}", f'--allowed-origins=["{PAGE}"]'
    with RunningServer(*flags, program=program) as running:
        yield running.wait_until_ready()


def fresh(server, path, body=None, **headers):
    """On a connection of its own, with no header that would keep it off the shortcut."""
    port = httpx.URL(server.url).port
    with httpx.Client(trust_env=False) as client:
        del client.headers["accept-encoding"]
        return client.request(
            "POST" if body else "GET",
            server.url + path,
            content=body,
            headers={name: value.format(port=port) for name, value in headers.items()},
        )


def over_grpc(server):
    """Its health, and why it refuses another call."""
    with grpc.insecure_channel(server.grpc_address) as channel:
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE") as refusal:
            channel.unary_unary("/inference.GRPCInferenceService/ServerMetadata")(b"")
    return status, refusal.value.details()


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://localhost:3000"},
        {"origin": PAGE + ".other.example"},
        {"host": "rebound.example:{port}"},
        {"host": "localhost.rebound.example.:{port}"},
        {"host": "rebound.example:9000", "origin": "http://rebound.example:9000"},
    ],
)
def test_a_web_page_cannot_drive_a_server_that_has_no_key(server, headers):
    for path, body in ((INFER, body_of(1)), ("/v1/completions", b"{}"), ("/v1/models", None)):
        response = fresh(server, path, body, **headers)
        assert (response.status_code, "--allowed-origins" in response.text) == (403, True)
        assert "access-control-allow-origin" not in response.headers
    assert fresh(server, "/v2/health/ready", **headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        *({"host": name + ":{port}"} for name in ("localhost", "[::1]", "10.1.2.3", "my-laptop")),
        {"host": "host.docker.internal:{port}"},
        {"host": "behind-a-proxy.example"},
        {"host": "localhost:{port}", "origin": "http://localhost:{port}"},
    ],
)
def test_clients_and_proxies_are_served_with_no_cors(server, headers):
    response = fresh(server, INFER, body_of(1), **headers)
    assert response.status_code == 200
    assert "access-control-allow-origin" not in response.headers


def test_an_allowed_page_may_ask_and_read(server):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "x-a"}
    preflight = server.http.options(INFER, headers={"origin": PAGE, **asking})
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (
        204,
        "x-a",
    )
    answers = [fresh(server, INFER, body, origin=PAGE) for body in (body_of(1), b"{")]
    assert [each.status_code for each in answers] == [200, 400]
    assert {each.headers["access-control-allow-origin"] for each in [preflight, *answers]} == {PAGE}


def test_a_key_makes_the_check_needless_and_a_public_port_has_any_name():
    assert not Origins(frozenset(), False, 80).refusal(b"https://a.example", b"b.example")
    assert not Origins(frozenset(), True, None).refusal(None, b"b.example")
    assert Origins(frozenset(), True, None).refusal(b"https://a.example", b"b.example")


def test_origins_are_read_as_browsers_write_them():
    def read(*given):
        return ApiFlags(allowed_origins=given).applied_to(ApiSettings()).allowed_origins

    wanted = {b"https://a.example", b"http://[::1]", b"*"}
    assert read("https://A.example:443/,http://[::1]", "*") == wanted
    assert read('["https://a.example", "*", "http://[::1]"]') == wanted
    assert read("[]") == set()
    with pytest.raises(OperatorError, match="SCHEME://HOST"):
        read("a.example")


@pytest.mark.parametrize("method", ["grpc.health.v1.Health/Watch", f"{INFERENCE}/ServerLive"])
def test_a_call_that_needs_no_key_can_bring_little(server, method):
    padded = health_pb2.HealthCheckRequest(service="x" * 2000).SerializeToString()
    with grpc.insecure_channel(server.grpc_address) as channel:
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            next(channel.unary_stream(f"/{method}")(padded))
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status


def test_a_body_is_measured_once_it_is_inflated(server):
    packed = gzip.compress(bytes(65 << 20), 1)
    response = fresh(server, INFER, packed, **{"content-encoding": "gzip"})
    assert (response.status_code, "--http-max-input-size" in response.text) == (413, True)


@pytest.mark.parametrize(
    "path",
    [INFER, "/v2/models/echo/generate", "/v2/repository/index", "/v1/messages", "/v1/completions"],
)
@pytest.mark.parametrize("depth", [128, 100_000])
def test_json_has_one_limit_of_depth(server, path, depth):
    response = fresh(server, path, b'{"a":%b%b}' % (b"[" * depth, b"]" * depth))
    assert (response.status_code, "128 levels" in response.text) == (400, True)


def test_a_full_server_answers_for_health_and_keeps_descriptors(server):
    held = [server.connect() for _ in range(DESCRIPTORS + 50)]
    assert fresh(server, "/v2/health/ready").status_code == 200
    refusal, cause = fresh(server, INFER, body_of(1)), f"limit of {CONNECTIONS} connections"
    assert (refusal.status_code, cause in refusal.text) == (503, True)
    assert over_grpc(server) == (STATUSES.SERVING, f"The server is at its {cause}.")
    held[0].sendall(request(2))
    assert Responses(held[0]).value() == 2
    assert "cannot accept" not in server.output
    for each in held:
        each.close()
    eventually(lambda: fresh(server, INFER, body_of(1)).status_code == 200)


def test_a_stopping_server_is_live_but_not_ready_until_its_last_answer(start_server, tmp_path):
    with Gate() as gate:
        write_model(tmp_path, "gated", echo_config() + gate.config, {"1/model.py": GATED})
        server = start_server("--model-repository", tmp_path)
        children, busy = psutil.Process(server.process.pid).children(True), server.connect()
        busy.sendall(request(8, model="gated"))
        held = gate.arrival()
        server.process.send_signal(signal.SIGTERM)
        server.wait_for_output("stopping")
        paths = "/v2/health/live", "/metrics", "/v2/health/ready", "/health", "/v2"
        assert [fresh(server, path).status_code for path in paths] == [200, 200, 503, 503, 503]
        assert over_grpc(server) == (STATUSES.NOT_SERVING, "The server is stopping.")
        silent = server.connect()
        held.release()
        assert Responses(busy).value() == 8
        assert server.process.wait() == 0
        assert Responses(silent).is_closed()
        assert children
        assert all(map(has_ended, children))
