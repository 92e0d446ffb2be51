"""Runs a module's tests in one process of their own, on a backend with no server in front.

Frameworks clash when they share a process, and a worker for each case would take seconds to start.
"""

import functools
import importlib
import multiprocessing
import os
import signal
import traceback
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import pytest
from google.protobuf import text_format

from headrace.core.config_json import config_to_json
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.repository.layout.unused_fields import unused_fields
from headrace_backends.interface import ModelError, ModelSpec
from tests.backends.worker_side import OpenBackend

FULL_BATCHES = "dynamic_batching { max_queue_delay_microseconds: 3600000000 }\n"

_pools = []


@pytest.fixture(scope="module")
def own_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pid = pool.submit(os.getpid).result()
        _pools.append(pool)
        yield
        _pools.pop()
        # It may be stuck in a test that has timed out.
        if any(child.pid == pid for child in multiprocessing.active_children()):
            os.kill(pid, signal.SIGKILL)


def apart(function):
    """A test or a helper that runs in the module's `own_process`."""

    @functools.wraps(function)
    def call(*arguments, **options):
        if multiprocessing.parent_process() is not None:
            return function(*arguments, **options)
        where = function.__module__, function.__name__
        return _pools[-1].submit(_call, *where, arguments, options).result()

    return call


def _call(module, name, arguments, options):
    try:
        return getattr(importlib.import_module(module), name)(*arguments, **options)
    except BaseException:
        raise AssertionError(traceback.format_exc()) from None


class Later:
    """A module that is imported only in the process that uses it."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):  # as pytest asks of all that it finds in a module
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


class Direct(OpenBackend):
    """A backend on a file that is already written, for any instance."""

    def __init__(self, backend, file, config_text="", kind="CPU", instance="model_0", threads=1):
        config = text_format.Parse(config_text, ModelConfig())
        assert not unused_fields(config, backend)
        if not config.instance_group:
            config.instance_group.add(name="model")
        spec = ModelSpec(
            backend=backend,
            name="model",
            version=1,
            folder=str(file.parent),
            file=str(file),
            config=config_to_json(config),
            completes_config=True,
            default_max_batch_size=4,
            instance=instance,
            kind=kind,
            gpu=0,
            threads=threads,
        )
        super().__init__(spec)

    def tensors(self, side):
        return [(each["name"], each["data_type"], each["dims"]) for each in self.config[side]]

    def responses(self, *inputs):
        wanted = [each["name"] for each in self.config["output"]]
        return self._backend.execute([SimpleNamespace(inputs=i, outputs=wanted) for i in inputs])

    def __call__(self, **inputs):
        (response,) = self.responses(inputs)
        if response.error is not None:
            raise response.error
        return response.outputs


def failure(call, *arguments, **options):
    with pytest.raises(ModelError) as raised:
        call(*arguments, **options)
    return raised.value
