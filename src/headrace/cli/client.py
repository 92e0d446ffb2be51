"""As much of a server's API as `headrace chat` and `headrace rollout` need."""

import contextlib
import json
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx

from headrace.bench.connections import tls_context
from headrace.core.errors import OperatorError

# An answer may wait in the queue for any time.
_TIMEOUT = httpx.Timeout(None, connect=10)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Client:
    def __init__(
        self, url: str, api_key: str | None, cacert: Path | None = None, cert: Path | None = None
    ) -> None:
        self._url = url if "://" in url else f"http://{url}"
        self._may_need_cert = self._url.startswith("https:") and cert is None
        with self._explaining_failures():
            base = httpx.URL(self._url.rstrip("/").removesuffix("/v1") + "/v1/")
            self._http = httpx.Client(
                base_url=base,
                headers={"authorization": f"Bearer {api_key.strip()}"} if api_key else {},
                timeout=_TIMEOUT,
                verify=tls_context(cacert, cert) if base.scheme == "https" else True,
                # A proxy named in the environment cannot reach this machine's loopback.
                trust_env=base.host not in _LOOPBACK,
            )

    def close(self) -> None:
        self._http.close()

    def first_model(self) -> str:
        with self._explaining_failures():
            models = _checked(self._http.get("models")).json()["data"]
            if not models:
                raise OperatorError(f"the server at {self._url} has no model loaded yet")
            return str(models[0]["id"])

    def administer(self, method: str, path: str, body: object = None) -> Any:
        """Asks /admin/PATH, and gives the answer's JSON."""
        url = f"{str(self._http.base_url).removesuffix('v1/')}admin/{path}"
        with self._explaining_failures():
            return _checked(self._http.request(method, url, json=body)).json()

    def stream(
        self, model: str, messages: Sequence[Mapping[str, str]]
    ) -> Generator[tuple[str, str], None, None]:
        """Gives pieces of the reasoning and of the answer."""
        body = {"model": model, "messages": messages, "stream": True}
        with (
            self._explaining_failures(),
            self._http.stream("POST", "chat/completions", json=body) as response,
        ):
            for data in _event_data(_checked(response)):
                if data == b"[DONE]":
                    return
                event = json.loads(data)
                if "error" in event:
                    raise OperatorError(event["error"]["message"])
                for choice in event["choices"]:
                    delta = choice["delta"]
                    yield delta.get("reasoning") or "", delta.get("content") or ""
            raise OperatorError("the server ended the stream before the answer was complete")

    @contextlib.contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except httpx.ConnectError as error:
            is_distrust = "CERTIFICATE_VERIFY_FAILED" in str(error)
            remedy = "see --cacert" if is_distrust else "start `headrace serve`, or give --url"
            raise OperatorError(f"cannot reach {self._url} ({error}): {remedy}") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeEncodeError) as error:
            # In TLS 1.3 a server judges the client's certificate after the handshake.
            remedy = " (does it want a --cert?)" * self._may_need_cert
            raise OperatorError(f"the request to {self._url} failed: {error}{remedy}") from None
        except (ValueError, LookupError, TypeError):
            raise OperatorError(f"{self._url} does not answer in OpenAI's format") from None


def _checked(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        body, is_plain = response.read(), response.headers.get("content-type") == "text/plain"
        message = response.text[:200] if is_plain else json.loads(body)["error"]["message"]
        raise OperatorError(f"{message} (HTTP {response.status_code})")
    return response


def _event_data(response: httpx.Response) -> Iterator[bytes]:
    # Not iter_lines, which also breaks at U+2028 and the like, inside a JSON string.
    unfinished = b""
    for chunk in response.iter_bytes():
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield from (line[5:].strip() for line in lines if line.startswith(b"data:"))
