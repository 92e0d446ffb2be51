"""What stands before the routes and the methods: the check of web pages, and the refusal of a
connection that there is no room for."""

from collections.abc import Callable

from headrace.access.origins import Origins
from headrace.api.exchange import Exchange
from headrace.api.grpc.call import GrpcCall, Status
from headrace.api.http.connection import Application, Shortcut
from headrace.api.http.request import HttpRequest, Message, Receive, Scope, Send
from headrace.api.openai.errors import OPENAI_ERRORS
from headrace.api.post_routes import POST_ROUTES
from headrace.api.status_routes import HEALTH_PATH
from headrace.api.v2 import errors as v2_errors
from headrace.api.v2.grpc_standard import HEALTH, INFERENCE
from headrace.core.errors import ForbiddenError, RequestError, UnavailableError

OnCall = Callable[[GrpcCall], None]

_HEALTH_PATHS = (HEALTH_PATH, "/v2/health/live", "/v2/health/ready")
_HEALTH_METHODS = tuple(
    f"/{name}".encode()
    for name in (
        *(f"{HEALTH}/Check", f"{HEALTH}/Watch"),
        *(f"{INFERENCE}/ServerLive", f"{INFERENCE}/ServerReady"),
    )
)


class PageCheck:
    """Refuses the pages that `origins` does, and gives CORS's headers to those that it allows."""

    def __init__(self, application: Application, origins: Origins) -> None:
        self._application, self._origins = application, origins
        self._sound_host = b""
        """The last that passed, which is nearly always the next."""

    def shortcut_for(self, request: HttpRequest, port: int) -> Shortcut | None:
        if b"origin" in request.headers:
            return None
        if (host := request.headers.get(b"host", b"")) != self._sound_host:
            if self._origins.refusal(None, host):
                return None
            self._sound_host = host
        return self._application.shortcut_for(request, port)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        header = dict(reversed(scope["headers"])).get
        origin = header(b"origin")
        cause = self._origins.refusal(origin, header(b"host", b""))
        if cause is not None and scope["path"] not in _HEALTH_PATHS:
            await _refuse(Exchange(scope, receive, send), ForbiddenError(cause))
            return
        if origin is not None and self._origins.allows(origin):
            send = _shared_with(origin, send)
            method = header(b"access-control-request-method")
            if method and scope["method"] == "OPTIONS":
                names = header(b"access-control-request-headers", b"")
                await _allow(Exchange(scope, receive, send), method, names)
                return
        await self._application(scope, receive, send)


class HealthOnly:
    """It closes its connection after one answer, so that the client's next may find room."""

    def __init__(self, application: Application, cause: str) -> None:
        self._application, self._cause = application, cause

    def shortcut_for(self, request: HttpRequest, port: int) -> None:
        request.keeps_alive = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in (*_HEALTH_PATHS, "/metrics"):
            await self._application(scope, receive, send)
        else:
            await _refuse(Exchange(scope, receive, send), UnavailableError(self._cause))


def check_page(on_call: OnCall, origins: Origins, call: GrpcCall) -> None:
    """With TLS, a browser speaks HTTP/2 too. A call is a POST, so it always has an Origin."""
    origin = call.headers.get(b"origin")
    if origin is not None and (cause := origins.refusal(origin, b"")):
        call.end(Status.PERMISSION_DENIED, cause)
    else:
        on_call(call)


def health_only(on_call: OnCall, cause: str, call: GrpcCall) -> None:
    if call.headers.get(b":path") in _HEALTH_METHODS:
        on_call(call)
    else:
        call.end(Status.UNAVAILABLE, cause)


def _shared_with(origin: bytes, send: Send) -> Send:
    added = (
        *((b"access-control-allow-origin", origin), (b"vary", b"origin")),
        (b"access-control-expose-headers", b"*"),
    )

    async def send_shared(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message["headers"], *added]}
        await send(message)

    return send_shared


async def _allow(preflight: Exchange, method: bytes, header_names: bytes) -> None:
    headers = (
        (b"access-control-allow-methods", method),
        (b"access-control-allow-headers", header_names),
        (b"access-control-max-age", b"600"),
    )
    await preflight.start(204, headers)
    await preflight.write(b"", last=True)


async def _refuse(exchange: Exchange, error: RequestError) -> None:
    if (path := exchange.scope["path"])[:4] in ("/v2/", "/v2"):
        await v2_errors.send_error(exchange, error)
    else:
        route = POST_ROUTES.get(path)
        await (OPENAI_ERRORS if route is None else route.errors).send(exchange, error)
