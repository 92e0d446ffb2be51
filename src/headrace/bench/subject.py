"""Finds out what a server has, and proves with one request that it can be measured."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass

from headrace.bench.connections import Endpoint
from headrace.bench.grpc import GrpcClient
from headrace.bench.http import HttpClient
from headrace.bench.inputs import make_tensors
from headrace.bench.openai import OpenAi, model_names
from headrace.bench.run import LOST, MALFORMED, FailedRequestError, Session
from headrace.bench.v2 import V2, V2Grpc, V2Http
from headrace.bench.workload import Api, Workload, text_request
from headrace.core.errors import OperatorError, quoted

_TEXT_APIS: tuple[Api, ...] = ("chat", "completions", "embeddings")
_KEY_CAUSES = ("HTTP 401", "HTTP 403", "gRPC UNAUTHENTICATED", "gRPC PERMISSION_DENIED")
_LISTING_S = 10
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Subject:
    """A model on a server, and the requests for it."""

    endpoint: Endpoint
    model: str
    api: Api
    requests: str
    """In words."""

    sessions: Callable[[object], Iterator[Session]]
    """For a seed."""

    v2: V2


@contextlib.contextmanager
def v2_client(endpoint: Endpoint) -> Iterator[V2]:
    with GrpcClient(endpoint) if endpoint.is_grpc else HttpClient(endpoint) as client:
        yield V2Grpc(client) if isinstance(client, GrpcClient) else V2Http(client)


def wants_key(error: FailedRequestError) -> bool:
    return error.cause in _KEY_CAUSES


@contextlib.asynccontextmanager
async def subject_at(
    endpoint: Endpoint, model: str | None, api: Api | None, workload: Workload
) -> AsyncIterator[Subject]:
    """With no model it takes the server's first, and with no API the first that the model has."""
    with v2_client(endpoint) as v2:
        try:
            subject = await _find(endpoint, v2, model, api, workload)
        except FailedRequestError as error:
            remedy = " (see --api-key)" * wants_key(error)
            if error.cause == LOST:
                # In TLS 1.3 a server judges the client's certificate after the handshake.
                mutual = "does it want a --cert that it trusts, and " if endpoint.tls else ""
                remedy += f" ({mutual}is this port for {endpoint.scheme}?)"
            raise OperatorError(f"{endpoint}: {error}{remedy}") from None
        yield subject


async def _find(
    endpoint: Endpoint, v2: V2, model: str | None, api: Api | None, workload: Workload
) -> Subject:
    http = v2.http if isinstance(v2, V2Http) and api != "v2" else None
    if http is None and api not in (None, "v2"):
        raise OperatorError(f"gRPC has only the v2 API, not {api}: give the server's HTTP port")
    text_models = await _listed(model_names(http)) if http else []
    tensor_models = await _listed(v2.model_names()) if api in (None, "v2") else []
    listed = list(dict.fromkeys([*text_models, *tensor_models]))
    if not (model := model or next(iter(listed), None)):
        raise OperatorError(f"{endpoint} lists no model that is ready: name one with --model")
    try:
        if http and (api or model in text_models or model not in tensor_models):
            client = OpenAi(http, model, workload.fields)
            try:
                return await _text_subject(client, api or await _text_api(client), workload, v2)
            except FailedRequestError as error:
                # A v2 server need not list its models.
                if api or listed or error.cause != "HTTP 404":
                    raise
        return await _tensor_subject(endpoint, v2, model, workload)
    except FailedRequestError as error:
        if listed and model not in listed and not wants_key(error):
            known = ", ".join(map(quoted, listed[:_NAMES_SHOWN]))
            raise OperatorError(f"{endpoint} has no model {quoted(model)}, only {known}") from None
        raise


async def _listed(names: Awaitable[list[str]]) -> list[str]:
    """Empty if the server has no such list, or shows it only to administrators."""
    try:
        return await asyncio.wait_for(names, _LISTING_S)
    except TimeoutError:
        raise FailedRequestError("timeout", f"no answer in {_LISTING_S} s") from None
    except FailedRequestError as error:
        is_refusal = error.cause.startswith(("HTTP", "gRPC")) or error.cause == MALFORMED
        if not is_refusal or error.cause in ("HTTP 401", "gRPC UNAUTHENTICATED"):
            raise
        return []


async def _text_api(client: OpenAi) -> Api:
    refusals = []
    for api in _TEXT_APIS:
        try:
            await text_request(client, api, "Hello", 4)()
        except FailedRequestError as error:
            if not error.cause.startswith("HTTP"):
                raise
            refusals.append(error)
        else:
            return api
    raise refusals[0]


async def _text_subject(client: OpenAi, api: Api, workload: Workload, v2: V2) -> Subject:
    def sessions(seed: object) -> Iterator[Session]:
        return workload.text_sessions(client, api, seed)

    # A trace may well hold requests that the model refuses, and those are part of the result.
    sample = Workload(1, 4) if workload.trace else workload
    await next(iter(next(sample.text_sessions(client, api, "sample"))))()
    requests = workload.describe_text(api)
    return Subject(client.http.endpoint, client.model, api, requests, sessions, v2)


async def _tensor_subject(endpoint: Endpoint, v2: V2, model: str, workload: Workload) -> Subject:
    inputs, optional = await v2.inputs(model), []
    # Only Triton's extension tells which are optional.
    with contextlib.suppress(FailedRequestError):
        optional = [each.name for each in (await v2.config(model)).input if each.optional]
    examples = [
        make_tensors(inputs, optional, workload.shapes, each) for each in workload.examples or [{}]
    ]
    sessions = [[v2.infer(model, tensors)] for tensors in examples]
    requests = ", ".join(f"{each.name} {each.datatype} {list(each.shape)}" for each in examples[0])
    try:
        await sessions[0][0]()
    except FailedRequestError as error:
        if wants_key(error):
            raise
        raise FailedRequestError(
            error.cause, f"{error.message} (sent {requests}: see --shape and --input-data)"
        ) from None
    return Subject(endpoint, model, "v2", requests, lambda _: itertools.cycle(sessions), v2)
