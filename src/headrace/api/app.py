"""The ASGI application: who may ask, which route answers, and how a failure is told."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial

from headrace.access.rights import READ
from headrace.api import resumable
from headrace.api.cold_routes import ColdRoutes, http_port_routers
from headrace.api.cold_rules import ADMIT
from headrace.api.exchange import Exchange, HangUpError, read_body
from headrace.api.gate import Gate
from headrace.api.http.connection import Shortcut
from headrace.api.http.request import Asgi, HttpRequest, Receive, Scope, Send
from headrace.api.openai.errors import OPENAI_ERRORS
from headrace.api.post_routes import POST_ROUTES
from headrace.api.route import Route
from headrace.api.services import Services
from headrace.api.status_routes import metrics_routes
from headrace.api.v2 import errors as v2_errors
from headrace.api.v2 import http_routes as v2_routes
from headrace.api.v2.http_infer import InferShortcut
from headrace.api.watching import end_exchange, logged
from headrace.core.errors import RequestError, WrongMethodError
from headrace.core.spans import CANCELLED, kind_of

_Answer = Callable[[Exchange], Awaitable[None]]
_SendError = Callable[[Exchange, RequestError], Awaitable[None]]


class Application:
    def __init__(self, services: Services, metrics_port: int | None) -> None:
        self._services = services
        self._metrics_port = metrics_port
        self._gate = Gate(services)
        metrics = metrics_routes(services)
        self._cold_routes = ColdRoutes(*http_port_routers(services, metrics))
        self._metrics_routes = ColdRoutes(metrics)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, path = Exchange(scope, receive, send), scope["path"]
        answer: _Answer
        if scope["server"][1] == self._metrics_port:
            answer, send_error = partial(self._cold, self._metrics_routes), OPENAI_ERRORS.send
        elif path[:4] in ("/v2/", "/v2"):
            answer, send_error = partial(v2_routes.answer, self._gate), v2_errors.send_error
            if path.endswith("/generate_stream"):
                answer = partial(self._resumably, answer, send_error)
        elif (route := POST_ROUTES.get(path)) is not None:
            answer, send_error = partial(self._post, route), route.errors.send
            if route.streams:
                answer = partial(self._resumably, answer, send_error)
        else:
            answer, send_error = partial(self._cold, self._cold_routes), OPENAI_ERRORS.send
        await _guarded(exchange, answer, send_error)

    def shortcut_for(self, request: HttpRequest, port: int) -> Shortcut | None:
        """For an infer request that nothing in its head would refuse or hold up."""
        headers, services = request.headers, self._services
        if request.method != b"POST" or port == self._metrics_port:
            return None
        if (parts := v2_routes.infer_parts(request.target)) is None:
            return None
        length = headers.get(b"content-length")
        if length is None or int(length) > services.settings.max_body_bytes:
            return None
        if b"content-encoding" in headers or b"expect" in headers:
            return None
        try:
            # It is counted later, as it may yet start again.
            services = self._gate.admit(READ, headers.get)
        except RequestError:
            return None
        if services.tracer.is_on and services.tracer.watches(headers.get):
            return None
        return InferShortcut(services, self._resume, headers, *parts)

    def _resume(self, request: HttpRequest, rest: _Answer | None) -> None:
        """Takes over from a shortcut. None starts again."""

        async def finish(scope: Scope, receive: Receive, send: Send) -> None:
            assert rest is not None
            exchange = Exchange(scope, receive, send)
            self._gate.tell_rates(exchange)
            await _guarded(exchange, rest, v2_errors.send_error)

        if rest is None:
            self._services.tracer.count_again()
        request.run(self if rest is None else finish)

    def _resumably(
        self, answer: _Answer, send_error: _SendError, exchange: Exchange
    ) -> Awaitable[None]:
        if not resumable.is_asked_for(exchange):
            return answer(exchange)
        self._gate.admit_exchange(exchange, READ)
        streams, limit = self._services.resumable, self._services.settings.max_body_bytes
        if exchange.header(resumable.LAST_EVENT_ID):
            return streams.resume(exchange)
        return streams.begin(exchange, limit, lambda each: _guarded(each, answer, send_error))

    async def _post(self, route: Route, exchange: Exchange) -> None:
        scope, services = exchange.scope, self._gate.admit_exchange(exchange, route.rule)
        if scope["method"] != "POST":
            raise WrongMethodError(scope["method"], "POST")
        body = await read_body(scope, exchange.receive, services.settings.max_body_bytes)
        await route.answer(services, exchange, body)

    async def _cold(self, routes: Asgi, exchange: Exchange) -> None:
        scope = {**exchange.scope, ADMIT: partial(self._gate.admit_exchange, exchange)}
        await routes(scope, exchange.receive, exchange.send)


async def _guarded(exchange: Exchange, answer: _Answer, send_error: _SendError) -> None:
    failure = CANCELLED
    try:
        try:
            await answer(exchange)
            failure = ""
        finally:
            if exchange.deed is not None:
                exchange.deed.end(sys.exception())
    except HangUpError:
        pass
    except Exception as cause:
        failure = kind_of(cause)
        error = logged(cause, exchange.request_id, exchange.span)
        # Its frames refer to it and to the request's tensors, which would wait for the collector.
        cause.__traceback__ = None
        await send_error(exchange, error)
    finally:
        if exchange.span is not None:
            end_exchange(exchange.span, exchange.status, failure)
