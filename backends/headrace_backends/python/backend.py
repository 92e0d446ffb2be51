"""Loads a model.py, and calls its TritonPythonModel."""

from __future__ import annotations

import asyncio
import inspect
import json
import os
import sys
import threading
import time
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NoReturn

from ..exiting import run_then_exit
from ..interface import Config, ModelError, ModelSpec, Request, Response
from ..link import Link
from ..request import fail_batch
from . import pb_utils
from .importing import model_class
from .messages import InferenceRequest, InferenceResponse
from .model_config import ModelConfig
from .scripting import EXECUTING, Caller

_HEALTH_INTERVAL_S = 1.0


class Backend:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._loop: asyncio.AbstractEventLoop | None = None
        sys.path.insert(0, str(Path(__file__).with_name("path")))
        sys.modules["c_python_backend_utils"] = pb_utils
        os.environ["TRITON_MODEL_DIR"] = str(Path(spec.file).parent)
        self._class = model_class(Path(spec.file), Path(spec.folder))

    def complete_config(self) -> Config:
        if not hasattr(self._class, "auto_complete_config"):
            return self._spec.config
        completed = self._class.auto_complete_config(ModelConfig(json.dumps(self._spec.config)))
        if not isinstance(completed, ModelConfig):
            raise ModelError("auto_complete_config must return the configuration that it is given")
        return completed.as_dict()

    def start(self, config: Config) -> None:
        spec = self._spec
        self._is_decoupled = pb_utils.using_decoupled_model_transaction_policy(config)
        Caller.is_decoupled = self._is_decoupled
        self._model = self._class()
        arguments = {
            "model_config": json.dumps(config),
            "model_instance_kind": spec.kind,
            "model_instance_name": spec.instance,
            "model_instance_device_id": str(spec.gpu),
            "model_repository": spec.folder,
            "model_version": str(spec.version),
            "model_name": spec.name,
        }
        self._call("initialize", arguments)
        if hasattr(self._model, "is_ready"):
            self._report_health()
            threading.Thread(target=self._watch_health, daemon=True).start()

    def execute(self, requests: Sequence[Request]) -> Sequence[Response | None]:
        given = [InferenceRequest.of(request, self._is_decoupled) for request in requests]
        EXECUTING.set(requests)
        returned = self._model.execute(given)
        if type(returned) is not list and inspect.iscoroutine(returned):
            if self._is_decoupled:
                return self._leave_running(returned, requests)
            returned = self._run(returned).result()
        if returned is None:
            returned = [None] * len(given)
        elif not isinstance(returned, (list, tuple)):
            raise ModelError(f"execute must return a list, not {type(returned).__name__}")
        if len(returned) != len(given):
            raise ModelError(
                f"execute returned {len(returned)} responses for {len(given)} requests"
            )
        return list(map(self._response, given, returned))

    def stop(self) -> None:
        EXECUTING.set(())
        self._call("finalize")

    def _watch_health(self) -> NoReturn:
        while True:
            time.sleep(_HEALTH_INTERVAL_S)
            self._report_health()

    def _report_health(self) -> None:
        try:
            answer = self._model.is_ready()
            is_ready = bool(self._run(answer).result() if inspect.iscoroutine(answer) else answer)
        except Exception:
            is_ready = False
        Link.current.send(["health", is_ready])

    def _response(self, request: InferenceRequest, returned: object) -> Response | None:
        if isinstance(returned, InferenceResponse):
            return returned.as_response()
        # A decoupled model may hand the request to a thread that takes its sender later.
        if returned is None and (self._is_decoupled or request.has_sender):
            return None
        fault = f"execute must answer with an InferenceResponse, not {type(returned).__name__}"
        return Response({}, error=ModelError(fault))

    def _leave_running(
        self, execution: Coroutine[Any, Any, Any], requests: Sequence[Request]
    ) -> list[None]:
        """A decoupled model's coroutines run side by side."""

        def fail_if_it_raised(ended: Future[Any]) -> None:
            error = ModelError("execute was cancelled") if ended.cancelled() else ended.exception()
            if error is not None:
                for request, failure in zip(requests, fail_batch(requests, error)):
                    if failure is not None:
                        request.send(failure, last=True)

        self._run(execution).add_done_callback(fail_if_it_raised)
        return [None] * len(requests)

    def _call(self, method: str, *arguments: object) -> None:
        if hasattr(self._model, method):
            returned = getattr(self._model, method)(*arguments)
            if inspect.iscoroutine(returned):
                self._run(returned).result()

    def _run(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            forever = self._loop.run_forever
            threading.Thread(target=run_then_exit, args=(forever,), daemon=True).start()
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)
