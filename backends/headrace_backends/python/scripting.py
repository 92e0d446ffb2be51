"""Business logic scripting: how a model.py calls, loads and unloads other models."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from ..calls import Call
from ..interface import Array, Request, Response
from ..request import OPEN, WorkerRequest
from .errors import TritonModelException

EXECUTING: contextvars.ContextVar[Sequence[Request]] = contextvars.ContextVar("executing")
"""The requests of the `execute` in which this code runs. A model's own threads have none."""


class PreferredMemory:
    """Accepted, though tensors are always in the host's memory."""

    def __init__(self, preferred_memory_type: int, preferred_device_id: int = 0) -> None:
        pass


class Caller:
    is_decoupled = False
    """Of this worker's one model."""

    @classmethod
    def call(cls, arguments: Sequence[Any], inputs: Mapping[str, Array]) -> Call:
        owners = cast("Sequence[WorkerRequest]", EXECUTING.get(None) or list(OPEN.values()))
        blocks = not cls.is_decoupled or threading.current_thread() is threading.main_thread()
        keys = [each.key for each in owners]
        return Call("call", [blocks, keys, *arguments], inputs, owners)


def only_response(call: Call) -> Response:
    responses = []
    while not call.has_ended:
        if (response := call.next()) is not None:
            responses.append(response)
        if len(responses) > 1 and not responses[-1].error:
            call.cancel()
            raise TritonModelException("the model gave several responses: use exec(decoupled=True)")
    return responses[-1] if responses else Response({})


async def only_response_later(call: Call) -> Response:
    try:
        return await asyncio.to_thread(only_response, call)
    except asyncio.CancelledError:
        call.cancel()
        raise


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    answer = _control("is_ready", model_name, str(model_version), {})
    return bool(answer.parameters and answer.parameters["ready"])


def load_model(model_name: str, config: str = "", files: Mapping[str, bytes] | None = None) -> None:
    given = (files or {}).items()
    contents = {key.removeprefix("file:"): np.frombuffer(data, np.uint8) for key, data in given}
    _control("load", model_name, str(config), contents)


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    _control("unload", model_name, bool(unload_dependents), {})


def as_text(value: object, what: str) -> str:
    if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
        raise TritonModelException(f"{what} must be text, not {value!r}")
    return value


def _control(operation: str, name: str, option: object, files: Mapping[str, Array]) -> Response:
    answer = only_response(Call("control", [operation, as_text(name, "model_name"), option], files))
    if answer.error is not None:
        raise TritonModelException(answer.error)
    return answer
