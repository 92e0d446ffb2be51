"""A real server to fuzz, and the judge of its answers."""

import contextlib
import http.client
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from load_tests.fuzz.results import Result
from load_tests.fuzz.samples import LANGUAGE_MODEL
from tests.server.running_server import PATIENCE_S, RunningServer
from tests.server.text.scripted import TEMPLATE
from tests.tensor_models import ECHO, echo_config, write_model

_KEY = "operator"
_ENCODER_CONFIG = """
backend: "python"
max_batch_size: 8
input { name: "text" data_type: TYPE_STRING dims: [1] optional: true }
input { name: "text_pair" data_type: TYPE_STRING dims: [1] optional: true }
input { name: "input_ids" data_type: TYPE_INT32 dims: [-1] optional: true }
output { name: "embedding" data_type: TYPE_FP32 dims: [4] }
output { name: "scores" data_type: TYPE_FP32 dims: [1] }
"""
# A stand-in, which gives every text the same embedding and score.
_ENCODER = """
import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(len(r.inputs()[0].as_numpy()) if r.inputs() else 1) for r in requests]

    def answer(self, rows):
        outputs = {"embedding": np.full((rows, 4), 0.5, "f"), "scores": np.ones((rows, 1), "f")}
        return pb_utils.InferenceResponse([pb_utils.Tensor(*each) for each in outputs.items()])
"""
# How a stream tells of a fault of the server's, once its 200 has gone.
_OWN_FAULT = re.compile(rb"The server's log has the cause|Traceback \(most recent")


class Request(NamedTuple):
    method: str
    target: str
    body: bytes


class Judge:
    def __init__(self, server: RunningServer, folder: Path) -> None:
        self.server = server
        self._secret = str(folder).encode()
        address = server.url.removeprefix("http://")
        self._connection = http.client.HTTPConnection(address, timeout=PATIENCE_S)

    def send(self, request: Request, route: str, result: Result) -> bool:
        """Counts it, notes any fault, and says whether it was accepted."""
        result.inputs += 1
        try:
            response, body = self.exchange(request)
            fault = self._fault_in(request, response, body)
        except (OSError, http.client.HTTPException) as error:
            self._connection.close()
            fault, body = type(error).__name__, b""
        if fault is not None:
            result.findings.setdefault(f"{fault} from {route}", f"{body[:300]!r} for {request}")
            return False
        result.accepted += response.status < 300
        return response.status < 300

    def exchange(self, request: Request) -> tuple[http.client.HTTPResponse, bytes]:
        headers = {"authorization": f"Bearer {_KEY}", "content-type": "application/json"}
        self._connection.request(*request, headers)
        response = self._connection.getresponse()
        return response, response.read()

    def close(self) -> None:
        self._connection.close()

    def _fault_in(
        self, request: Request, response: http.client.HTTPResponse, body: bytes
    ) -> str | None:
        # That is how these routes say no.
        is_unready = response.status == 503 and request.target.endswith("/ready")
        if (response.status >= 500 and not is_unready) or _OWN_FAULT.search(body):
            return f"a fault of the server's, with status {response.status},"
        if self._secret in body and response.status >= 400:
            return "a path in an error"
        if body and response.getheader("content-type") == "application/json":
            try:
                json.loads(body.decode())
            except ValueError:
                return "an answer that is not JSON"
        return None


@contextlib.contextmanager
def fuzzed_server(checkpoint: Path, folder: Path) -> Iterator[Judge]:
    """It reaches nothing outside `folder`: no hub, no image's URL, no client's shared memory."""
    model = shutil.copytree(checkpoint, folder / "checkpoint")
    (model / "chat_template.jinja").write_text(TEMPLATE)  # which has tools and reasoning
    (model / "generation_config.json").write_text('{"max_new_tokens": 2}')
    options = {"model": str(model), "max_model_len": 512, "kv_cache_memory_bytes": 1 << 26}
    options["num_threads"] = 1
    repository = folder / "repository"
    write_model(
        repository, LANGUAGE_MODEL, 'backend: "embedded"', {"1/model.json": json.dumps(options)}
    )
    write_model(repository, "encoder", _ENCODER_CONFIG, {"1/model.py": _ENCODER})
    config = echo_config(("FP32", "BYTES"), max_batch_size=4)
    optional = config.replace('name: "INPUT', 'optional: true name: "INPUT')
    files = {"1/model.py": ECHO, "2/model.py": ECHO, "serving.toml": "[drift]"}
    write_model(repository, "echo", optional + "version_policy { all {} }", files)
    flags = (
        *(f"--model-repository={repository}", "--model-control-mode=explicit", "--load-model=*"),
        *(f"--admin-key={_KEY}", f"--lora-directory={repository}"),
    )
    offline = {"HF_HUB_OFFLINE": "1", "XDG_STATE_HOME": str(folder / "state")}
    with (
        RunningServer(*flags, env=offline) as server,
        contextlib.closing(Judge(server.wait_until_ready(), folder)) as judge,
    ):
        yield judge
