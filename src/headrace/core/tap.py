"""Lets others see a version's requests and what came of them. Unheard, it costs one test."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeVar

from headrace.core.errors import CancelledRequestError, RequestError
from headrace.core.generation import Delta, GenerateRequest, Usage
from headrace.core.inference import Call, InferRequest, InferResponse, Outcome, Receiver
from headrace.core.signature import Signature

log = logging.getLogger(__name__)


class Watch:
    """Of one request. It runs on the request's way, and must copy what data it keeps."""

    def on_response(self, response: InferResponse) -> None:
        """Of a tensor model."""

    def on_delta(self, choice: int, delta: Delta) -> None:
        """Of an LLM."""

    def on_end(self, error: RequestError | None, usage: Usage | None) -> None:
        """Exactly once. A hang-up is CancelledRequestError. Only an LLM's answer has a usage."""


Listener = Callable[[InferRequest | GenerateRequest], Watch | None]
"""Given each request before it is checked: a GenerateRequest for an LLM, whatever the route."""


class _Audible(Protocol):
    @property
    def finish_reason(self) -> str | None: ...

    @property
    def usage(self) -> Usage: ...

    def tell(self, on_delta: Callable[[int, Delta], None]) -> None: ...


_G = TypeVar("_G", bound=_Audible)


class Tap:
    """A model sends a request through it only if it has listeners."""

    def __init__(self) -> None:
        self.listeners: Mapping[str, Listener] = {}

    def listen(self, topic: str, listener: Listener | None) -> None:
        """Takes the place of the topic's last listener. Open requests keep their watches."""
        others = {key: each for key, each in self.listeners.items() if key != topic}
        self.listeners = others if listener is None else others | {topic: listener}

    def submit(
        self,
        submit: Callable[[InferRequest, Receiver], Call],
        request: InferRequest,
        receiver: Receiver,
    ) -> Call:
        if not (watches := self._watches(request)):
            return submit(request, receiver)
        failure: RequestError | None = None

        def receive(outcome: Outcome, last: bool) -> None:
            nonlocal failure
            if isinstance(outcome, InferResponse):
                _each(watches, lambda watch: watch.on_response(outcome))
            else:
                failure = failure or outcome
            if last:
                _each(watches, lambda watch: watch.on_end(failure, None))
            receiver(outcome, last)

        try:
            return submit(request, receive)
        except RequestError as error:
            failure = error
            _each(watches, lambda watch: watch.on_end(failure, None))
            raise

    @contextlib.asynccontextmanager
    async def generate(
        self, admitted: AbstractAsyncContextManager[_G], request: GenerateRequest
    ) -> AsyncIterator[_G]:
        watches, generation = self._watches(request), None
        failure: RequestError | None = CancelledRequestError("The request was cancelled.")
        try:
            async with admitted as generation:
                if watches:
                    generation.tell(lambda *news: _each(watches, lambda w: w.on_delta(*news)))
                yield generation
        except RequestError as error:
            failure = error
            raise
        finally:
            usage = generation.usage if generation and generation.finish_reason else None
            _each(watches, lambda watch: watch.on_end(None if usage else failure, usage))

    def _watches(self, request: InferRequest | GenerateRequest) -> list[Watch]:
        watches = []
        for listener in self.listeners.values():
            try:
                if (watch := listener(request)) is not None:
                    watches.append(watch)
            except Exception:
                log.exception("a listener failed; the request goes on")
        return watches


class Tapped(Protocol):
    """A served version."""

    name: str
    version: int
    signature: Signature
    tap: Tap


def _each(watches: list[Watch], tell: Callable[[Watch], None]) -> None:
    for watch in watches:
        try:
            tell(watch)
        except Exception:
            log.exception("a listener failed; the request goes on")
