"""Our HTTP/1.1 server, as clients other than the usual ones use it."""

import http.client
import json
import signal

import pytest

from tests.server.running_server import RunningServer
from tests.tensor_models import ECHO, GATED, Gate, echo_config, write_model


@pytest.fixture(scope="module")
def gate():
    with Gate() as opened:
        yield opened


@pytest.fixture(scope="module")
def repository(tmp_path_factory, gate):
    folder = tmp_path_factory.mktemp("repository")
    write_model(folder, "echo", echo_config(), {"1/model.py": ECHO})
    write_model(folder, "gated", echo_config() + gate.config, {"1/model.py": GATED})
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with RunningServer("--model-repository", repository, "--http-max-input-size=64K") as running:
        yield running.wait_until_ready()


def body_of(value):
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [1], "data": [value]}
    return json.dumps({"inputs": [tensor]}).encode()


def head(*lines, model="echo", version="1.1"):
    return "\r\n".join([f"POST /v2/models/{model}/infer HTTP/{version}", *lines, "", ""]).encode()


def request(value, *lines, **options):
    body = body_of(value)
    return head(f"Content-Length: {len(body)}", *lines, **options) + body


class Responses:
    """Reads one response after another from a socket."""

    def __init__(self, connection):
        self.file = connection.makefile("rb")

    def next(self):
        status = int(self.file.readline().split()[1])
        self.headers = http.client.parse_headers(self.file)
        return status, self.file.read(int(self.headers.get("content-length", 0)))

    def value(self):
        status, body = self.next()
        assert status == 200, body
        return json.loads(body)["outputs"][0]["data"][0]

    def is_closed(self):
        return self.file.read() == b""


def test_requests_that_are_sent_ahead_are_answered_in_order(server, gate):
    connection = server.connect()
    connection.sendall(request(0, model="gated") + b"".join(map(request, range(1, 50))))
    gate.arrival().release()
    responses = Responses(connection)
    assert [responses.value() for _ in range(50)] == list(range(50))
    connection.sendall(request(50))
    assert responses.value() == 50


def test_a_request_may_come_a_byte_at_a_time_or_in_chunks(server):
    connection, body = server.connect(), body_of(2)
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (body[:9], body[9:], b""))
    for byte in request(1) + head("Transfer-Encoding: chunked") + chunks:
        connection.sendall(bytes([byte]))
    responses = Responses(connection)
    assert [responses.value(), responses.value()] == [1, 2]


def test_a_client_that_waits_to_be_asked_for_its_body_is_asked_or_refused(server):
    connection, body = server.connect(), body_of(3)
    responses = Responses(connection)
    connection.sendall(head("Expect: 100-continue", f"Content-Length: {len(body)}"))
    assert responses.next() == (100, b"")
    connection.sendall(body)
    assert responses.value() == 3
    connection.sendall(head("Expect: 100-continue", "Content-Length: 1000000"))
    assert responses.next()[0] == 413
    assert responses.is_closed()


def test_a_body_that_is_refused_does_not_cost_the_connection(server):
    connection = server.connect()
    connection.sendall(head("Content-Length: 5000000") + bytes(5_000_000) + request(4))
    responses = Responses(connection)
    assert responses.next()[0] == 413
    assert responses.value() == 4


def test_a_refused_request_is_not_told_to_continue(server):
    connection = server.connect()
    lines = "Expect: 100-continue", "Transfer-Encoding: chunked"
    connection.sendall(head(*lines) + b"zz\r\n")
    responses = Responses(connection)
    assert responses.next()[0] == 400
    assert responses.is_closed()


def test_an_offer_of_http2_is_passed_over(server):
    offer = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA"
    connection = server.connect()
    responses = Responses(connection)
    for value in (5, 6):
        connection.sendall(request(value, *offer))
        assert responses.value() == value
    connection.sendall(b"".join(request(value, *offer) for value in range(600)))
    assert [responses.value() for _ in range(600)] == list(range(600))


@pytest.mark.parametrize("message", [request(7, "Connection: close"), request(7, version="1.0")])
def test_a_connection_that_is_not_to_be_kept_is_closed(server, message):
    connection = server.connect()
    connection.sendall(message)
    responses = Responses(connection)
    assert responses.value() == 7
    assert responses.is_closed()


@pytest.mark.parametrize(
    ("message", "status"),
    [
        (b"\x16\x03\x01 a TLS greeting\r\n\r\n", 400),
        (head("Content-Length: -1"), 400),
        (head("Content-Length: 1", "Content-Length: 2"), 400),
        (head("Content-Length: 1", "Transfer-Encoding: chunked"), 400),
        (head("Transfer-Encoding: chunked") + b"zz\r\n", 400),
        (b"GET / HTTP/1.1\r\nlong: " + b"x" * 2_000_000, 431),
    ],
    ids=["tls", "negative", "two lengths", "two framings", "chunk", "long"],
)
def test_what_is_not_http_is_refused_and_ends_the_connection(server, message, status):
    connection = server.connect()
    connection.sendall(message)
    responses = Responses(connection)
    assert responses.next()[0] == status
    assert responses.is_closed()


def test_head_has_the_length_and_no_body(server):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    answers = []
    for method in ("HEAD", "GET"):
        connection.request(method, "/v2")
        response = connection.getresponse()
        answers.append((int(response.headers["content-length"]), len(response.read())))
    connection.close()
    assert answers == [(answers[1][1], 0), (answers[1][1],) * 2]


def test_a_stopping_server_closes_idle_connections_and_finishes_busy_ones(
    start_server, repository, gate
):
    server = start_server("--model-repository", repository)
    idle, busy = server.connect(), server.connect()
    busy.sendall(request(8, model="gated"))
    held = gate.arrival()
    server.process.send_signal(signal.SIGTERM)
    assert Responses(idle).is_closed()
    held.release()
    responses = Responses(busy)
    assert (responses.value(), responses.headers["connection"]) == (8, "close")
    assert server.process.wait() == 0
