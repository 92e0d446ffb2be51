"""The table of /v2 routes. It is our own, as the hot ones cannot wait for a framework."""

import contextlib
import functools
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

from headrace.access import rights
from headrace.access.rights import INSPECT, OPEN, READ, RUN, Rule
from headrace.api.exchange import Exchange
from headrace.api.gate import Gate
from headrace.api.v2 import http_control as control
from headrace.api.v2.http_generate import GenerateBody, generate, generate_stream
from headrace.api.v2.http_infer import infer
from headrace.api.v2.http_messages import InferBody
from headrace.api.v2.shared_memory import Kind
from headrace.core.errors import RequestError, UnknownRouteError, WrongMethodError, quoted

# A model that is served from the hub has a slash in its name.
_PARTS = {"model": ".+?", "version": "[^/]+", "region": "[^/]+"}
_LONGEST_REMEMBERED_PATH = 512


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    """A part in square brackets may be left out."""

    answer: Callable[..., Awaitable[None]]
    summary: str
    rule: Rule
    body: type | None = None
    """The request's shape, for the OpenAPI document."""

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        groups = {name: f"(?P<{name}>{part})" for name, part in _PARTS.items()}
        return re.compile(self.path.replace("[", "(?:").replace("]", ")?").format(**groups))

    @property
    def spellings(self) -> list[str]:
        return sorted({re.sub(r"\[.*\]", "", self.path), re.sub(r"[][]", "", self.path)})


def _routes() -> Iterator[Route]:
    model = "/v2/models/{model}[/versions/{version}]"
    yield Route("POST", f"{model}/infer", infer, "Run a model on tensors", RUN, InferBody)
    yield Route(
        "POST", f"{model}/generate", generate, "Run a model on a JSON object", RUN, GenerateBody
    )
    yield Route(
        "POST", f"{model}/generate_stream", generate_stream, "The same, as SSE", RUN, GenerateBody
    )

    yield Route("GET", "/v2", control.server_metadata, "Describe the server", READ)
    yield Route("GET", "/v2/health/live", control.live, "200 while the server runs", OPEN)
    summary = "200 while every model is ready, else 503"
    yield Route("GET", "/v2/health/ready", control.ready, summary, OPEN)
    yield Route("GET", "/v2/models/stats", control.stats, "All models' statistics", READ)
    yield Route("GET", f"{model}/stats", control.stats, "A model's statistics", READ)
    yield Route(
        "GET", f"{model}/ready", control.model_ready, "200 while it is ready, else 503", READ
    )
    yield Route("GET", f"{model}/config", control.config, "A model's whole configuration", READ)

    for path, handler, name, change, body in (
        (
            "/v2[/models/{model}]/trace/setting",
            control.trace_settings,
            "trace",
            rights.SET_TRACE,
            control.TraceBody,
        ),
        ("/v2/logging", control.log_settings, "log", rights.SET_LOG, control.LogBody),
    ):
        yield Route("GET", path, handler, f"Read the {name} settings", INSPECT)
        yield Route("POST", path, handler, f"Change the {name} settings", change, body)
    yield Route("GET", model, control.metadata, "Describe a model", READ)

    summary = "List the repositories' models"
    yield Route("POST", "/v2/repository/index", control.index, summary, INSPECT, control.IndexBody)
    stored = "/v2/repository/models/{model}"
    summary = "Load a model, or load it again"
    yield Route(
        "POST", f"{stored}/load", control.load, summary, rights.LOAD_MODEL, control.LoadBody
    )
    yield Route(
        "POST",
        f"{stored}/unload",
        control.unload,
        "Unload a model",
        rights.UNLOAD_MODEL,
        control.LoadBody,
    )

    memories: tuple[tuple[Kind, Callable[..., Awaitable[None]], type], ...] = (
        ("system", control.register_system, control.SystemRegionBody),
        ("cuda", control.register_cuda, control.CudaRegionBody),
    )
    for kind, register, region in memories:
        path = f"/v2/{kind}sharedmemory"
        one = path + "/region/{region}"
        yield Route("POST", f"{one}/register", register, "Add a region", rights.REGISTER, region)
        path += "[/region/{region}]"
        status, drop = partial(control.regions, kind), partial(control.unregister, kind)
        yield Route("GET", f"{path}/status", status, "List regions", rights.LIST_REGIONS)
        yield Route("POST", f"{path}/unregister", drop, "Drop regions", rights.UNREGISTER)


ROUTES = tuple(_routes())


def answer(gate: Gate, exchange: Exchange) -> Awaitable[None]:
    path = exchange.scope["path"]
    find = _find_remembered if len(path) <= _LONGEST_REMEMBERED_PATH else _find
    try:
        route, parts = find(exchange.scope["method"], path)
    except RequestError:
        gate.admit_exchange(exchange, INSPECT)
        raise
    services = gate.admit_exchange(exchange, route.rule, "/".join(parts.values()))
    return route.answer(services, exchange, **parts)


@functools.lru_cache(maxsize=256)
def _infer_parts(target: bytes) -> tuple[str, str] | None:
    with contextlib.suppress(RequestError):
        route, parts = _find("POST", unquote(target.decode("latin-1")))
        if route.answer is infer and b"?" not in target:
            return parts["model"], parts.get("version", "")
    return None


def infer_parts(target: bytes) -> tuple[str, str] | None:
    """The model and version, if this is plainly the infer route."""
    return _infer_parts(target) if len(target) <= _LONGEST_REMEMBERED_PATH else None


def _find(method: str, path: str) -> tuple[Route, dict[str, str]]:
    for first in ROUTES:
        if match := first.pattern.fullmatch(path):
            routes = {each.method: each for each in ROUTES if each.path == first.path}
            if (route := routes.get("GET" if method == "HEAD" else method)) is None:
                raise WrongMethodError(method, ", ".join(routes))
            return route, {name: part for name, part in match.groupdict().items() if part}
    raise UnknownRouteError(f"There is no route {quoted(path)}.")


_find_remembered = functools.lru_cache(maxsize=1024)(_find)
