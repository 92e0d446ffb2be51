"""Real worker processes of every engine, and a client for their socket."""

import contextlib
import functools
import itertools
import json
import os
import queue
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import grpc
import psutil
import pytest

from headrace_engines import contract
from headrace_engines.contract import engine_pb2 as pb
from tests.engines.driver import submit, unpacked
from tests.requirements import require

STAND_IN = Path(__file__).parents[1] / "tensorrt_llm/stand_in"
# vLLM's CPU attention takes no head smaller than 32.
MODEL_SIZES = {"head_dim": 32, "max_position_embeddings": 8192}
# Under vLLM's names, for every engine. A token takes 1 KB, so the cache holds 10,240.
OPTIONS = {"dtype": "float32", "kv_cache_memory_bytes": 10 << 20, "max_num_batched_tokens": 512}


def vllm_python():
    require(os.environ.get("TEST_VLLM_PYTHON"), "TEST_VLLM_PYTHON; .ci/install-vllm makes one")
    return os.environ["TEST_VLLM_PYTHON"]


def stand_in_python(folder, packages=STAND_IN, launcher="exec"):
    """An interpreter for which `tensorrt_llm` is the stand-in."""
    script = Path(folder, "python")
    path, python = shlex.quote(str(packages)), shlex.quote(sys.executable)
    script.write_text(
        f'#!/bin/sh\nexport PYTHONPATH="$PYTHONPATH":{path}\n{launcher} {python} "$@"\n'
    )
    script.chmod(0o755)
    return str(script)


def engine_setup(name, folder):
    """The engine, options and interpreter for one of the suite's names."""
    eager = OPTIONS | {"enforce_eager": True}
    match name:
        case "embedded":
            return name, OPTIONS, None
        case "vllm":
            return name, eager, vllm_python()
        case "tensorrtllm stand-in":
            return "tensorrtllm", eager, stand_in_python(folder)
    python = os.environ.get("TEST_TENSORRT_LLM_PYTHON")
    return name, eager, python or pytest.skip("needs a GPU, and TEST_TENSORRT_LLM_PYTHON")


class Worker:
    """Launched when made, without waiting, so that several can start at once."""

    def __init__(self, engine, checkpoint, options, interpreter=None, cores=(), role="both"):
        plan = json.dumps([engine, str(checkpoint), options, interpreter, cores, role])
        self.server = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("parent.py"), plan],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.communicate()

    @functools.cached_property
    def _verdict(self):
        return json.loads(self.server.stdout.readline())

    @property
    def error(self):
        return self._verdict["error"]

    @property
    def socket(self):
        assert self.error is None, self.error
        return Path(self._verdict["socket"])

    @property
    def processes(self):
        """The worker's own comes first."""
        assert self.error is None, self.error
        worker = psutil.Process(self._verdict["pid"])
        return [worker, *worker.children(recursive=True)]

    @contextlib.contextmanager
    def client(self):
        with grpc.insecure_channel(f"unix:{self.socket}") as channel:
            yield Client(channel)


class Client:
    """One Generate call, and all that it has been told."""

    def __init__(self, channel):
        self.description = channel.unary_unary(
            contract.DESCRIBE_METHOD,
            pb.DescribeRequest.SerializeToString,
            pb.Description.FromString,
        )(pb.DescribeRequest())
        self._commands = queue.SimpleQueue()
        self.call = channel.stream_stream(
            contract.GENERATE_METHOD, pb.Commands.SerializeToString, pb.Step.FromString
        )(iter(self._commands.get, None))
        self._ids = itertools.count(1)
        self.steps = []
        self.deltas = defaultdict(list)
        self.cached = set()
        self.send()
        self.snapshot = {event.stored for event in self.read().cache_events}

    @property
    def newly_cached(self):
        return self.cached - self.snapshot

    def request(self, prompt, max_tokens, **fields):
        return submit(next(self._ids), prompt, max_tokens, **fields)

    def send(self, *submits, aborts=()):
        self._commands.put(pb.Commands(submits=submits, aborts=aborts))

    def read(self):
        step = unpacked(next(self.call))
        self.steps.append(step)
        for delta in step.deltas:
            self.deltas[delta.stream_id].append(delta)
        for event in step.cache_events:
            if event.stored:
                assert event.stored not in self.cached, "a block was stored twice"
                self.cached.add(event.stored)
            else:
                self.cached.discard(event.evicted)
        return step

    def read_until(self, condition):
        while not condition():
            self.read()

    def run(self, *submits):
        """The tokens of each, once all have finished."""
        self.send(*submits)
        self.read_until(lambda: all(self.finish_reason(each) for each in submits))
        return [self.tokens(each) for each in submits]

    def generate(self, prompt, max_tokens, **sampling):
        request = self.request(prompt, max_tokens, **sampling)
        (tokens,) = self.run(request)
        assert not self.deltas[request.stream_id][-1].error
        return tokens

    def tokens(self, request):
        return [token for delta in self.deltas[request.stream_id] for token in delta.token_ids]

    def finish_reason(self, request):
        deltas = self.deltas[request.stream_id]
        return deltas[-1].finish_reason if deltas else pb.FINISH_REASON_UNSPECIFIED

    def refusal(self, request):
        assert self.run(request) == [[]]
        assert self.finish_reason(request) == pb.FINISH_REASON_REFUSED
        return self.deltas[request.stream_id][0].error

    def usage(self, request):
        return self.deltas[request.stream_id][0].prompt

    def cached_tokens(self, request):
        return self.usage(request).cached_tokens
