"""Requests in OpenAI's API."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from headrace.bench.events import Usage, read_stream
from headrace.bench.http import HttpClient
from headrace.bench.run import Reply, Request

Message = dict[str, str]

# Answers of the same length on every server, and the server's own count of their tokens.
_GENERATION = {
    "temperature": 0,
    "ignore_eos": True,
    "stream": True,
    "stream_options": {"include_usage": True},
}


class _Listed(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Listed]


class _Embeddings(msgspec.Struct):
    data: list[msgspec.Raw]
    usage: Usage | None = None


async def model_names(http: HttpClient) -> list[str]:
    return [model.id for model in (await http.fetch("/v1/models")).json(_Models).data]


@dataclass(frozen=True)
class OpenAi:
    http: HttpClient
    model: str
    fields: Mapping[str, object] = field(default_factory=dict)
    """Put over every request's own. None takes one out."""

    def chat(self, messages: Sequence[Message], output_tokens: int) -> Request:
        return self._stream("/v1/chat/completions", messages=messages, max_tokens=output_tokens)

    def completion(self, prompt: str, output_tokens: int) -> Request:
        return self._stream("/v1/completions", prompt=prompt, max_tokens=output_tokens)

    def embedding(self, text: str) -> Request:
        head, body = self._encode("/v1/embeddings", {"input": text})

        async def request() -> Reply:
            sent_at = time.perf_counter()
            response = await self.http.send(head, body)
            usage = response.json(_Embeddings).usage or Usage()
            return Reply(sent_at, response.ended_at - sent_at, prompt_tokens=usage.prompt_tokens)

        return request

    def conversation(self, questions: Iterable[str], output_tokens: int) -> Iterator[Request]:
        """Each turn sends the whole history, with the server's own answers."""
        history: list[Message] = []

        def turn(question: str) -> Request:
            history.append({"role": "user", "content": question})
            ask = self.chat(history, output_tokens)

            async def request() -> Reply:
                reply = await ask()
                history.append({"role": "assistant", "content": reply.text})
                return reply

            return request

        return map(turn, questions)

    def _stream(self, path: str, **own: object) -> Request:
        head, body = self._encode(path, own | _GENERATION)

        async def request() -> Reply:
            sent_at = time.perf_counter()
            return read_stream(await self.http.send(head, body), sent_at)

        return request

    def _encode(self, path: str, own: Mapping[str, object]) -> tuple[bytes, bytes]:
        fields = {"model": self.model, **own, **self.fields}
        body = msgspec.json.encode({key: each for key, each in fields.items() if each is not None})
        return self.http.head(path, body), body
