"""A single request to a server on this machine."""

from headrace.bench.connections import Endpoint
from headrace.bench.http import HttpClient, Response
from headrace.bench.run import FailedRequestError
from load_tests.chat.results import BenchmarkError

HOST = "127.0.0.1"
REPLY_TIMEOUT_S = 900


def client_at(port: int, key: str | None = None) -> HttpClient:
    return HttpClient(Endpoint("http", HOST, port, key=key, timeout_s=REPLY_TIMEOUT_S))


async def fetch(port: int, path: str, body: bytes = b"", key: str | None = None) -> Response:
    """A GET, or with a body a POST."""
    try:
        with client_at(port, key) as http:
            return await http.fetch(path, body)
    except FailedRequestError as error:
        raise BenchmarkError(f"{path}: {error}") from error
