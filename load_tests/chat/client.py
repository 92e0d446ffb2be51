"""A chat client that takes next to no CPU time from the server whose cores it shares.

After the first text, a stream's bytes are only collected. They are parsed once, at its end.
"""

import asyncio
import time
from dataclasses import dataclass

import httptools
import msgspec

from load_tests.chat.events import read_events
from load_tests.chat.results import BenchmarkError, Reply

HOST = "127.0.0.1"
REPLY_TIMEOUT_S = 900

Message = dict[str, str]


class Response(asyncio.Protocol):
    def __init__(self) -> None:
        self.body = bytearray()
        self.first_text_at: float | None = None
        self.last_part_at = 0.0
        self.pauses_s: list[float] = []
        self.worker: str | None = None
        self.status: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._parser = httptools.HttpResponseParser(self)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError as error:
            self._fail(str(error.__context__ or error))

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail("the server closed the connection before its response was complete")

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"x-headrace-worker":
            self.worker = value.decode()

    def on_body(self, body: bytes) -> None:
        now = time.perf_counter()
        self.body += body
        if self.first_text_at is None:
            if read_events(self.body)[0]:
                self.first_text_at = now
        else:
            self.pauses_s.append(now - self.last_part_at)
        self.last_part_at = now

    def on_message_complete(self) -> None:
        if not self.status.done():
            self.status.set_result(self._parser.get_status_code())

    def _fail(self, cause: str) -> None:
        if not self.status.done():
            self.status.set_exception(BenchmarkError(cause))


async def fetch(port: int, path: str, body: bytes = b"", key: str | None = None) -> Response:
    """A GET, or with a body a POST. Any answer but 200 is an error."""
    authorization = f"Authorization: Bearer {key}\r\n" if key else ""
    request = (
        f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: {HOST}:{port}\r\n{authorization}"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    try:
        transport, response = await asyncio.get_running_loop().create_connection(
            Response, HOST, port
        )
    except OSError as error:
        raise BenchmarkError(f"cannot connect to port {port}: {error}") from error
    try:
        transport.write(request.encode() + body)
        status = await asyncio.wait_for(response.status, REPLY_TIMEOUT_S)
    except TimeoutError:
        raise BenchmarkError(f"{path} took more than {REPLY_TIMEOUT_S} s") from None
    finally:
        transport.close()
    if status != 200:
        raise BenchmarkError(f"{path} answered {status}: {response.body.decode(errors='replace')}")
    return response


@dataclass(frozen=True)
class Client:
    port: int
    model: str

    @classmethod
    async def of_only_model(cls, port: int) -> "Client":
        models = msgspec.json.decode((await fetch(port, "/v1/models")).body)
        return cls(port, models["data"][0]["id"])

    async def chat(self, messages: list[Message], output_tokens: int) -> tuple[str, Reply]:
        request = {
            "model": self.model,
            "messages": messages,
            "max_tokens": output_tokens,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        sent_at = time.perf_counter()
        response = await fetch(self.port, "/v1/chat/completions", msgspec.json.encode(request))
        pieces, usage = read_events(response.body)
        if usage is None or response.first_text_at is None:
            raise BenchmarkError("a reply came without text or without usage")
        if usage.completion_tokens != output_tokens:
            raise BenchmarkError(f"asked for {output_tokens} tokens, got {usage.completion_tokens}")
        details = usage.prompt_tokens_details
        return "".join(pieces), Reply(
            first_token_s=response.first_text_at - sent_at,
            total_s=response.last_part_at - sent_at,
            prompt_tokens=usage.prompt_tokens,
            cached_tokens=details.cached_tokens if details else None,
            output_tokens=usage.completion_tokens,
            text_events=len(pieces),
            pauses_s=tuple(response.pauses_s),
            worker=response.worker,
        )
