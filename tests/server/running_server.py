"""`headrace serve` as a child process, on free loopback ports."""

import contextlib
import functools
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time

import httpx
import openai
import psutil
from prometheus_client.parser import text_string_to_metric_families

HEADRACE = (sys.executable, "-m", "headrace")
PATIENCE_S = 120
# Two vLLM workers on two busy cores have taken over two minutes. A start that fails ends the wait.
START_PATIENCE_S = 540

TINY_FLAGS = (
    "--served-model-name=tiny",
    "--dtype=float32",
    "--kv-cache-memory-bytes=64M",
    "--num-threads=1",
)
ADMIN_FLAG = "--admin-key=operator"
HELLO = [{"role": "user", "content": "Hello!"}]
ENDLESS = {"max_tokens": 60000, "ignore_eos": True}


def environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HEADRACE_", "OTEL_"))}
    ports = {f"HEADRACE_{name}_PORT": "0" for name in ("HTTP", "GRPC", "METRICS")}
    return inherited | ports | variables


def run_headrace(*arguments, env=None, stdin=""):
    return subprocess.run(
        [*HEADRACE, *map(str, arguments)],
        env=environment(**env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )


def eventually(condition):
    """Waits for a state of another process, which has no event to wait on."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class RunningServer:
    def __init__(self, *arguments, env=None, api_key=None, program=HEADRACE, command="serve"):
        self.output = ""
        self._api_key = api_key
        self._has_closed = False
        self._news = threading.Condition()
        self._resources = contextlib.ExitStack()
        keys = {"HEADRACE_API_KEY": api_key} if api_key else {}
        self.process = subprocess.Popen(
            [*program, command, *map(str, arguments)],
            env=environment(**keys, **env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        threading.Thread(target=self._collect_output, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._resources.close()
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
        assert "Traceback" not in self.output, self.output

    def wait_for_output(self, pattern, patience_s=PATIENCE_S):
        with self._news:
            self._news.wait_for(
                lambda: self._has_closed or re.search(pattern, self.output), patience_s
            )
            match = re.search(pattern, self.output)
        assert match, f"no {pattern!r} in:\n{self.output}"
        return match

    def wait_until_ready(self):
        self.metrics_url = self.wait_for_output(r"Metrics +(\S+)\n", START_PATIENCE_S)[1]
        return self

    @functools.cached_property
    def url(self):
        return self.wait_for_output(r"listening on (\S+)\n")[1]

    @functools.cached_property
    def grpc_address(self):
        return self.wait_for_output(r"gRPC is on (\S+)\n")[1]

    @functools.cached_property
    def triton_http(self):
        import tritonclient.http

        client = tritonclient.http.InferenceServerClient(
            self.url.removeprefix("http://"), concurrency=16, network_timeout=PATIENCE_S
        )
        return self._resources.enter_context(client)

    @functools.cached_property
    def triton_grpc(self):
        import tritonclient.grpc

        client = tritonclient.grpc.InferenceServerClient(self.grpc_address)
        return self._resources.enter_context(client)

    @functools.cached_property
    def http(self):
        headers = {"authorization": f"Bearer {self._api_key}"} if self._api_key else {}
        client = httpx.Client(
            base_url=self.url, headers=headers, timeout=PATIENCE_S, trust_env=False
        )
        return self._resources.enter_context(client)

    @functools.cached_property
    def openai(self):
        """It checks every response against the SDK's types."""
        client = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=self._api_key or "none",
            max_retries=0,
            timeout=PATIENCE_S,
            _strict_response_validation=True,
        )
        return self._resources.enter_context(client)

    @property
    def worker(self):
        (worker,) = psutil.Process(self.process.pid).children()
        return worker

    @contextlib.contextmanager
    def worker_paused(self):
        """Holds every request where it is."""
        worker = self.worker
        worker.suspend()
        try:
            yield worker
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.resume()

    def complete(self, **fields):
        body = {"model": "tiny", "prompt": "Hello", "temperature": 0} | fields
        return self.http.post("/v1/completions", json=body)

    def stream_endlessly(self):
        """Returns once the first token has come."""
        return self.openai.chat.completions.create(
            model="tiny", messages=HELLO, stream=True, extra_body=ENDLESS
        )

    def admin(self, method, path="", model="tiny", **options):
        headers = {"authorization": "Bearer operator"}
        return self.http.request(
            method, f"/admin/models/{model}/workers{path}", headers=headers, **options
        )

    def workers(self):
        return {worker["name"]: worker for worker in self.admin("GET").json()["workers"]}

    def long_stream(self, tokens=1500, model="tiny", **sampling):
        limits = {"max_tokens": tokens, "extra_body": {"ignore_eos": True}}
        return self.openai.chat.completions.create(
            model=model, messages=HELLO, stream=True, **limits, **sampling
        )

    def long_answer(self, **options):
        return "".join(
            chunk.choices[0].delta.content or "" for chunk in self.long_stream(**options)
        )

    def answer_despite(self, harm, **options):
        """A long answer, whose worker's process is harmed once the first token has come."""
        processes = {name: psutil.Process(each["pid"]) for name, each in self.workers().items()}
        stream = self.long_stream(**options)
        harm(processes[stream.response.headers["x-headrace-worker"]])
        return "".join(chunk.choices[0].delta.content or "" for chunk in stream)

    def send_unread(self, **fields):
        """Sends a completion request, and gives the socket without reading from it."""
        body = json.dumps({"model": "tiny", "prompt": "Hello", "temperature": 0} | fields).encode()
        head = b"POST /v1/completions HTTP/1.1\r\nhost: test\r\ncontent-length: %d\r\n\r\n"
        client = self.connect()
        client.sendall(head % len(body) + body)
        return client

    def connect(self):
        client = self._resources.enter_context(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        client.settimeout(PATIENCE_S)
        client.connect(("127.0.0.1", httpx.URL(self.url).port))
        return client

    def metric(self, name, **labels):
        samples = [
            sample.value
            for family in text_string_to_metric_families(self.http.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"headrace_{name}" and labels.items() <= sample.labels.items()
        ]
        assert samples, f"no metric {name} with {labels}"
        return sum(samples)

    def wait_for_metric(self, name, value, **labels):
        eventually(lambda: self.metric(name, **labels) == value)

    def _collect_output(self):
        with self.process.stdout as lines:
            for line in lines:
                with self._news:
                    self.output += line
                    self._news.notify_all()
        with self._news:
            self._has_closed = True
            self._news.notify_all()
