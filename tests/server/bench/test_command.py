"""`headrace bench` on a real server with TLS and keys. Its language model is the scripted one."""

import json
import re
import signal
import socket
import ssl
import subprocess

import httpx
import pytest
import trustme
import uvloop
from google.protobuf import text_format

from headrace.bench.page import as_html
from headrace.cli.bench_flags import BenchFlags
from headrace.cli.bench_plan import plan_of
from headrace.core.errors import OperatorError
from headrace.core.protos.model_config_pb2 import ModelConfig
from tests.server.running_server import (
    HEADRACE,
    PATIENCE_S,
    RunningServer,
    environment,
    run_headrace,
)
from tests.server.text.scripted import CONTEXT_TOKENS, engine_flag, save_checkpoint
from tests.tensor_models import ECHO, echo_config, write_model

DATATYPES = ("FP32", "BF16", "INT64", "BOOL", "BYTES")
MARKUP = "<b>bold</b>\x9b2J"
EMBEDDER_CONFIG = """
backend: "python" max_batch_size: 4
input { name: "text" data_type: TYPE_STRING dims: [1] }
output { name: "embedding" data_type: TYPE_FP32 dims: [2] }
"""
EMBEDDER = """
import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        embedding = pb_utils.Tensor("embedding", np.ones((1, 2), np.float32))
        return [pb_utils.InferenceResponse([embedding]) for _ in requests]
"""
# It cannot start with a batch of 3, and refuses a request that begins with 0.
PICKY = f"""
import json

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        if json.loads(args["model_config"])["max_batch_size"] == 3:
            raise SystemExit("not three")

    def execute(self, requests):
        return [self.answer(request.inputs()[0].as_numpy()) for request in requests]

    def answer(self, values):
        if not values.flat[0]:
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("{MARKUP}"))
        return pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", values)])
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("bench"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own")
    models = folder / "models"
    save_checkpoint(models / "talk" / "1")
    write_model(models, "talk", 'backend: "embedded"', {})
    write_model(models, "echo", echo_config(DATATYPES, (2, -1)), {"1/model.py": ECHO})
    write_model(models, "embed", EMBEDDER_CONFIG, {"1/model.py": EMBEDDER})
    write_model(models, "picky", echo_config(max_batch_size=4), {"1/model.py": PICKY})
    with RunningServer(
        *("--model-repository", models, "--model-control-mode=explicit", "--load-model=*"),
        *("--ssl-certfile", folder / "own", "--ssl-keyfile", folder / "own"),
        *("--admin-key=operator", engine_flag(folder)),
        api_key="user",
    ) as server:
        server.cacert = folder / "ca.pem"
        server.grpc_url = f"grpcs://{server.wait_until_ready().grpc_address}"
        server.command = ("bench", server.url, "--api-key=user", "--cacert", server.cacert)
        yield server


@pytest.fixture
def bench(served):
    def run(**flags):
        usual = {"urls": [served.url], "api_key": ["user"], "cacert": served.cacert}
        usual |= {"requests": 4, "warmup_secs": 0}
        if not flags.keys() & {"rate", "trace"}:
            usual["concurrency"] = "2"
        report, run.runs = uvloop.run(plan_of(BenchFlags(**usual | flags)).carry_out())
        return report

    return run


def get(served, path):
    tls, key = ssl.create_default_context(cafile=served.cacert), {"authorization": "Bearer user"}
    return httpx.get(served.url + path, verify=tls, headers=key, trust_env=False, timeout=60).json()


def test_given_only_a_server_it_finds_a_model_and_reports_in_three_forms(served, tmp_path):
    files = ("--json-file", tmp_path / "report.json", "--html-file", tmp_path / "report.html")
    done = run_headrace(*served.command, "--requests=3", "--cost-per-hour=2", *files)
    assert done.returncode == 0, done.stderr
    assert f"talk at {served.url}, chat: 128 words in, 128 tokens out" in done.stdout
    assert re.findall(r"(?m)^(\d+) at once +3 ", done.stdout) == ["1", "8", "32"]
    assert "8 at once" in done.stderr
    figures = json.loads((tmp_path / "report.json").read_text())["results"][0]["figures"]
    assert figures["output_tokens_per_s"] * figures["duration_s"] == pytest.approx(3 * 128)
    assert 0 < figures["ttft_ms"]["p50"] <= figures["latency_ms"]["p50"]
    assert figures["cost_per_million_output_tokens"] > 0
    assert "First token by percentile" in (tmp_path / "report.html").read_text()


def test_a_missed_target_fails_the_command(served):
    flags = ("--model=echo", "--concurrency=1", "--requests=2", "--target=latency_ms=0.001")
    done = run_headrace(*served.command, *flags, "--json-file=-")
    assert (done.returncode, json.loads(done.stdout)["results"][0]["figures"]["goodput"]) == (1, 0)


@pytest.mark.parametrize(
    ("flags", "api"),
    [({"api": "completions"}, "completions"), ({"model": ["embed"]}, "embeddings")],
)
def test_the_other_openai_routes_are_driven_too(bench, flags, api):
    report = bench(**flags, rate="1000")
    assert (report.servers[0].api, report.results[0].figures.requests) == (api, 4)


def test_a_chat_sends_its_whole_history(bench):
    bench(turns=3, requests=1, input_tokens=5, output_tokens=7)
    first, second, third = (reply.prompt_tokens for reply in bench.runs[0][0].replies)
    assert first + 7 < second < third - 7


def test_a_trace_keeps_its_lengths_and_shared_prefixes_and_counts_what_is_refused(bench, tmp_path):
    requests = [(5, 90, [1]), (3, 90, [1]), (9, 90, [2]), (CONTEXT_TOKENS, 90, [])]
    lines = [
        {"timestamp": at, "input_length": size, "output_length": output, "hash_ids": ids}
        for at, (size, output, ids) in enumerate(requests)
    ]
    (tmp_path / "trace").write_text("\n".join(map(json.dumps, lines)))
    report = bench(trace=tmp_path / "trace", api="completions")
    # The scripted engine says the prompt again.
    replies = sorted(bench.runs[0][0].replies, key=lambda reply: reply.sent_at)
    first, shorter, other = (reply.text.split() for reply in replies)
    assert (len(first), len(other), shorter) == (5, 9, first[:3])
    assert other[:5] != first
    assert report.results[0].figures.errors["HTTP 400"].count == 1


def test_servers_are_compared_in_turns_on_either_wire(bench, served):
    report = bench(urls=[served.url, served.grpc_url], model=["echo"], shape=["INPUT0:2,50000"])
    assert "INPUT0 FP32 [2, 50000], INPUT1 BF16 [2, 1]" in report.servers[1].workload
    assert [each.figures.requests for each in report.results] == [12, 12]
    starts = sorted((run.began_at, place) for place, runs in enumerate(bench.runs) for run in runs)
    assert [place for _, place in starts] == [0, 1, 1, 0, 0, 1]


def test_servers_get_the_same_prompts_and_none_twice(bench):
    bench(model=["talk", "talk"], api="completions", input_tokens=8)
    first, second = ({r.text for run in runs for r in run.replies} for runs in bench.runs)
    assert (first, len(first)) == (second, 12)


@pytest.mark.parametrize(("latency_ms", "is_found"), [(1e8, True), (0.001, False)])
def test_a_search_reports_the_highest_rate_that_held(bench, latency_ms, is_found):
    report = bench(model=["echo"], search=True, rate="4000", target=[f"latency_ms={latency_ms}"])
    rates = [each.rate for each in report.results]
    assert rates[:2] == [4000, 8000 if is_found else 2000]
    assert report.servers[0].highest_rate == (max(rates) if is_found else None)


def test_a_sweep_skips_what_does_not_load_and_puts_the_model_back(bench, served):
    before = get(served, "/v2/models/picky/config")
    flags = {"urls": [served.grpc_url], "model": ["picky"], "admin_key": "operator"}
    report = bench(**flags, sweep=["batch_size=3,2", "queue_delay_us=7"])
    tried = {"batch_size": 2, "queue_delay_us": 7}
    assert [each.settings for each in report.results] == [{}, tried]
    assert "did not load with batch_size=3" in report.notes[0]
    best = max(report.results, key=lambda each: each.figures.goodput).settings
    lines = text_format.Parse(report.best_config, ModelConfig())
    assert (lines.max_batch_size, lines.backend) == (best.get("batch_size", 4), "")
    assert get(served, "/v2/models/picky/config") == before


def test_ctrl_c_in_a_sweep_reports_what_was_measured_and_puts_the_model_back(served):
    before = get(served, "/v2/models/picky/config")
    flags = ("--model=picky", "--admin-key=operator", "--requests=2", "--json-file=-")
    # Two requests never fill a batch of four, so they wait until the interrupt.
    sweep = ("--sweep=queue_delay_us=500000000", "--concurrency=2")
    command = [*HEADRACE, *map(str, served.command), *flags, *sweep]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(), **pipes) as process:
        try:
            assert any("queue_delay_us=" in line for line in process.stderr)
            during = get(served, "/v2/models/picky/config")
            process.send_signal(signal.SIGINT)
            report = json.loads(process.communicate(timeout=PATIENCE_S)[0])
        finally:
            process.kill()
    assert during["dynamic_batching"]["max_queue_delay_microseconds"] == 500_000_000
    assert (process.returncode, report["complete"]) == (130, False)
    assert report["results"][0]["figures"]["requests"] == 2
    assert get(served, "/v2/models/picky/config") == before


def test_a_servers_words_stay_text_on_the_page_and_the_terminal(served, bench, tmp_path):
    (tmp_path / "data.json").write_text('{"data": [{"INPUT0": [1]}, {"INPUT0": [0]}]}')
    report = bench(model=["picky"], input_data=tmp_path / "data.json")
    page = as_html(report, bench.runs)
    assert (report.results[0].figures.failed, report.has_passed) == (2, False)
    assert "&lt;b&gt;bold" in page
    assert not re.search(r"<b>|<script|src=|href=", page)
    flags = "--model=picky", "--concurrency=1", "--requests=2", "--json-file=-"
    printed = run_headrace(*served.command, *flags, "--input-data", tmp_path / "data.json").stdout
    assert r"\u009b2J" in printed


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"api_key": ["wrong"]}, r"HTTP 401.*\(see --api-key\)"),
        ({"cacert": None}, "not trusted.*see --cacert"),
        ({"model": ["tlak"]}, "no model 'tlak', only 'talk', 'embed', 'echo'"),
        ({"input_tokens": CONTEXT_TOKENS}, "HTTP 400"),
        ({"model": ["echo"], "target": ["ttft_ms=5"]}, "does not apply to echo's v2 API"),
        ({"model": ["picky"], "sweep": ["instances=2"]}, r"will not reload picky \(see --admin"),
        ({"model": ["echo"], "sweep": ["batch_size=2"]}, "cannot batch dynamically"),
    ],
)
def test_what_cannot_be_measured_is_refused_with_its_remedy(bench, flags, cause):
    with pytest.raises(OperatorError, match=cause):
        bench(**flags)


def test_a_server_with_mutual_tls_is_told_to_want_a_certificate(served, bench, tmp_path):
    own = served.cacert.with_name("own")
    write_model(tmp_path, "echo", echo_config(), {"1/model.py": ECHO})
    flags = "--ssl-certfile", own, "--ssl-ca-certs", served.cacert
    with RunningServer("--model-repository", tmp_path, *flags) as server:
        urls = [server.wait_until_ready().url]
        with pytest.raises(OperatorError, match="does it want a --cert"):
            bench(urls=urls)
        assert bench(urls=urls, cert=own).has_passed


def test_a_server_that_is_not_there_is_one_line():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        done = run_headrace("bench", url)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == f"headrace: error: {url}: cannot connect: Connection refused\n"
