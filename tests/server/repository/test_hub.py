"""Downloads, from a stand-in for the hub that runs on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from headrace.repository.hub.download import small_files
from tests.server.running_server import TINY_FLAGS, run_headrace
from tests.tensor_models import write_model

NAME = "org/tiny"
COMMIT = "a" * 40
SHARD = "model-00001-of-00001.safetensors"
UNWANTED = (
    "README.md",
    "vocab.json",
    "modeling.py",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "consolidated.safetensors",
    "onnx/config.json",
    "original/tokenizer.model",
)


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        path = self.path.partition("?")[0]
        hub.requests.append(path)
        name = path.rpartition(f"/{NAME}/resolve/main/")[2]
        if path == f"/api/models/{NAME}":
            siblings = [{"rfilename": name} for name in hub.files]
            body = json.dumps({"id": NAME, "sha": COMMIT, "siblings": siblings}).encode()
        else:
            body = hub.files.get(name)
        if name.endswith(".safetensors"):
            hub.weights_may_flow.wait()
        self.send_response(404 if body is None else 200)
        if body is None and name != path:
            self.send_header("x-error-code", "EntryNotFound")
        self.send_header("x-repo-commit", COMMIT)
        self.send_header("etag", hashlib.sha256(body or b"").hexdigest())
        self.send_header("content-length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny_checkpoint, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        hub.files = {path.name: path.read_bytes() for path in tiny_checkpoint.iterdir()}
        hub.files[SHARD] = weights = hub.files.pop("model.safetensors")
        header = json.loads(weights[8 : 8 + int.from_bytes(weights[:8], "little")])
        index = {"weight_map": {name: SHARD for name in header if name != "__metadata__"}}
        hub.files["model.safetensors.index.json"] = json.dumps({"metadata": {}} | index).encode()
        hub.files |= dict.fromkeys(UNWANTED, b"unwanted")
        hub.requests, hub.weights_may_flow = [], threading.Event()
        hub.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_ETAG_TIMEOUT": "100",
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.weights_may_flow.set()
        hub.shutdown()


def test_a_download_is_live_but_not_ready_fetches_little_and_happens_once(start_server, hub):
    first = start_server(NAME, *TINY_FLAGS, env=hub.env, ready=False)
    first.wait_for_output(f"downloading {re.escape(SHARD)}")
    assert first.http.get("/v2/health/live").status_code == 200
    assert first.http.get("/v2/health/ready").status_code == 503
    assert "still loading" in first.complete().json()["error"]["message"]
    hub.weights_may_flow.set()
    assert first.wait_until_ready().complete().status_code == 200
    assert not [path for path in hub.requests if path.endswith(UNWANTED)]

    hub.requests.clear()
    assert start_server(NAME, *TINY_FLAGS, env=hub.env).complete().status_code == 200
    assert hub.requests == []


def test_an_interrupted_download_ends_at_once_and_is_finished_by_the_next_start(start_server, hub):
    first = start_server(NAME, *TINY_FLAGS, env=hub.env, ready=False)
    first.wait_for_output(f"downloading {re.escape(SHARD)}")
    first.process.terminate()
    assert first.process.wait(30) == 0
    hub.weights_may_flow.set()
    assert start_server(NAME, *TINY_FLAGS, env=hub.env).complete().status_code == 200


def test_a_misspelt_name_stops_the_start(hub):
    result = run_headrace("serve", "org/tniy", env=hub.env)
    assert result.returncode == 1
    assert re.search(r"error: .*org/tniy.*check the name", result.stderr.splitlines()[-1])
    assert "Traceback" not in result.stderr


def test_older_vocabularies_and_code_are_fetched_only_when_needed():
    listed = ["config.json", "vocab.json", "merges.txt", "modeling.py", "scripts/train.py"]
    assert small_files(listed, with_code=False) == ["config.json", "merges.txt", "vocab.json"]
    assert small_files([*listed, "tokenizer.json"], with_code=True) == [
        "config.json",
        "modeling.py",
        "tokenizer.json",
    ]


def test_a_tokenizer_from_the_hub_comes_without_weights(start_tiny, hub):
    assert start_tiny("--tokenizer", NAME, env=hub.env).complete().status_code == 200
    assert any(path.endswith("tokenizer.json") for path in hub.requests)
    assert not [path for path in hub.requests if "safetensors" in path]


def test_torch_weights_are_fetched_only_when_allowed_and_for_an_engine_that_reads_them(hub):
    for name in (SHARD, "model.safetensors.index.json", "pytorch_model.bin.index.json"):
        del hub.files[name]
    assert "with model.safetensors" in run_headrace("serve", NAME, env=hub.env).stderr
    on_vllm = "serve", NAME, "--engine=vllm", "--engine-python=vllm=false"
    assert "--allow-pickle" in run_headrace(*on_vllm, env=hub.env).stderr
    assert not any(path.endswith("pytorch_model.bin") for path in hub.requests)
    run_headrace(*on_vllm, "--allow-pickle", env=hub.env)
    assert any(path.endswith("pytorch_model.bin") for path in hub.requests)


@pytest.mark.parametrize("pooling", [(), ("modules.json", "1_Pooling/config.json")])
def test_an_encoder_is_fetched_with_its_pooling_and_only_once(hub, pooling, tmp_path):
    hub.files |= dict.fromkeys(pooling, b"{}")
    hub.files["config.json"] = b'{"architectures": ["BertModel"]}'
    hub.weights_may_flow.set()
    # Its worker ends at once, after the download.
    files = {"1/model.json": json.dumps({"model": NAME}), "serving.toml": 'python = "false"'}
    write_model(tmp_path / "models", "encoder", 'backend: "huggingface"', files)
    run_headrace("serve", "--model-repository", tmp_path / "models", env=hub.env)
    assert all(any(path.endswith(name) for path in hub.requests) for name in (*pooling, SHARD))
    assert not [path for path in hub.requests if path.endswith(UNWANTED)]
    hub.requests.clear()
    again = run_headrace("serve", "--model-repository", tmp_path / "models", env=hub.env)
    assert "cannot load encoder" in again.stderr
    assert hub.requests == []
