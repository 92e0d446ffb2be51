"""The ASGI application: who may ask, which route answers, and how a failure is told."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from headrace.access.rights import Right
from headrace.api.admin_routes import ADMIN_PREFIX
from headrace.api.cold_routes import http_port_routes, metrics_port_routes
from headrace.api.exchange import Exchange, HangUpError, read_body
from headrace.api.http.connection import Shortcut
from headrace.api.http.request import HttpRequest, Receive, Scope, Send
from headrace.api.openai import errors as openai_errors
from headrace.api.post_routes import POST_ROUTES
from headrace.api.services import Services
from headrace.api.status_routes import HEALTH_PATH, metrics_routes
from headrace.api.v2 import errors as v2_errors
from headrace.api.v2 import http_routes as v2_routes
from headrace.api.v2.http_infer import infer_at_once
from headrace.core.errors import InternalError, RequestError, WrongMethodError, quoted

log = logging.getLogger(__name__)

_Answer = Callable[[Exchange], Awaitable[None]]


class Application:
    def __init__(self, services: Services, metrics_port: int | None) -> None:
        self._services = services
        self._metrics_port = metrics_port
        self._is_open = services.keys.grants(Right.INFER, None)
        metrics = metrics_routes(services)
        self._cold_routes = http_port_routes(services.catalog, metrics)
        self._metrics_routes = metrics_port_routes(metrics)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        is_v2 = scope["path"][:4] in ("/v2/", "/v2") and scope["server"][1] != self._metrics_port
        if is_v2:
            await _guarded(
                exchange, partial(v2_routes.answer, self._services), v2_errors.send_error
            )
        else:
            await _guarded(exchange, self._route, openai_errors.send_error)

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
        if not (self._is_open or services.keys.grants(Right.INFER, headers.get(b"authorization"))):
            return None
        return partial(infer_at_once, services, self._resume, *parts)

    def _resume(self, request: HttpRequest, rest: _Answer | None) -> None:
        """Takes over from a shortcut. None starts again."""

        async def finish(scope: Scope, receive: Receive, send: Send) -> None:
            assert rest is not None
            await _guarded(Exchange(scope, receive, send), rest, v2_errors.send_error)

        request.run(self if rest is None else finish)

    async def _route(self, exchange: Exchange) -> None:
        scope, services = exchange.scope, self._services
        if (route := POST_ROUTES.get(scope["path"])) is not None:
            right = route.right
        else:
            right = Right.ADMIN if scope["path"].startswith(ADMIN_PREFIX) else Right.INFER
        if scope["path"] != HEALTH_PATH:
            services.keys.require(right, exchange.header(b"authorization"))
        if scope["server"][1] == self._metrics_port:
            await self._metrics_routes(scope, exchange.receive, exchange.send)
        elif route is None:
            await self._cold_routes(scope, exchange.receive, exchange.send)
        elif scope["method"] != "POST":
            raise WrongMethodError(scope["method"], "POST")
        else:
            body = await read_body(scope, exchange.receive, services.settings.max_body_bytes)
            await route.answer(services, exchange, body)


async def _guarded(
    exchange: Exchange,
    answer: _Answer,
    send_error: Callable[[Exchange, RequestError], Awaitable[None]],
) -> None:
    try:
        await answer(exchange)
    except HangUpError:
        pass
    except RequestError as error:
        if isinstance(error, InternalError):
            log.error("request %s: %s", exchange.request_id, quoted(error.detail, 2000))
        # Its frames refer to it and to the request's tensors, which would wait for the collector.
        await send_error(exchange, error.with_traceback(None))
    except Exception as error:
        log.exception("request %s failed", exchange.request_id)
        error.__traceback__ = None
        await send_error(exchange, InternalError("The server failed on this request."))
