"""Several real workers behind the real server."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.requirements import require
from tests.server.running_server import ADMIN_FLAG, HELLO, eventually, has_ended
from tests.tiny_models import save_tiny_chat_model


def converse(server, topics, turns):
    """Each chat's workers, and the share of later turns' prompts that was cached."""
    histories = {topic: [{"role": "user", "content": f"{topic} " * 300}] for topic in topics}
    homes, cached, asked = {topic: set() for topic in topics}, 0, 0
    for turn in range(turns):
        for topic, history in histories.items():
            response = server.openai.chat.completions.with_raw_response.create(
                model="tiny", messages=history, max_tokens=4
            )
            homes[topic].add(response.headers["x-headrace-worker"])
            history += [{"role": "assistant", "content": "Yes."}, *HELLO]
            if turn:
                usage = response.parse().usage
                cached += usage.prompt_tokens_details.cached_tokens
                asked += usage.prompt_tokens
    return list(homes.values()), cached / asked


@pytest.mark.parametrize(("router", "workers_a_chat"), [("kv", 1), ("round-robin", 2)])
def test_a_conversation_lands_where_its_cache_is(start_tiny, router, workers_a_chat):
    server = start_tiny("--replicas=2", f"--router={router}")
    homes, cached = converse(server, ["mill", "race", "wheel"], turns=2)
    assert [len(home) for home in homes] == [workers_a_chat] * 3
    assert set().union(*homes) == {"embedded-0", "embedded-1"}
    assert (cached > 0.85) == (router == "kv")


def test_workers_are_added_drained_and_removed_under_load(start_tiny):
    server = start_tiny(ADMIN_FLAG)
    old = psutil.Process(server.workers()["embedded-0"]["pid"])
    assert server.admin("DELETE", "/embedded-0").status_code == 409
    with ThreadPoolExecutor() as pool, server.stream_endlessly():
        added = server.admin("POST")
        assert (added.status_code, added.json()["state"]) == (201, "ready")
        assert (
            server.admin("PATCH", "/embedded-1", json={"draining": True}).json()["state"]
            == "drained"
        )
        assert server.complete().headers["x-headrace-worker"] == "embedded-0"
        server.admin("PATCH", "/embedded-1", json={"draining": False})
        removal = pool.submit(server.admin, "DELETE", "/embedded-0")
        eventually(lambda: server.workers()["embedded-0"]["state"] == "draining")
        assert server.complete().headers["x-headrace-worker"] == "embedded-1"
        assert not removal.done()
    assert removal.result().status_code == 204
    assert has_ended(old)
    assert list(server.workers()) == ["embedded-1"]
    assert server.metric("streams_moved_total") == 0


def test_administration_needs_its_own_key_and_sound_input(server, start_tiny):
    assert server.admin("GET").status_code == 403
    guarded = start_tiny(ADMIN_FLAG, api_key="client")
    assert guarded.http.get("/admin/models/tiny/workers").status_code == 401
    assert (
        guarded.http.get("/v1/models", headers={"authorization": "Bearer operator"}).status_code
        == 401
    )
    for response, status, cause in (
        (guarded.admin("GET", model="other"), 404, "'other' does not exist"),
        (guarded.admin("DELETE", "/vllm-9"), 404, "has embedded-0"),
        (guarded.admin("POST", json={"engine": "vllm"}), 400, "no 'vllm' workers"),
        (guarded.admin("POST", json={"cores": [1]}), 400, "cores"),
        (guarded.admin("PATCH", "/embedded-0", json={}), 400, "draining"),
        (guarded.admin("POST", content=" " * 5000), 413, "larger"),
    ):
        assert response.status_code == status
        assert cause in response.json()["error"]["message"]


def test_a_queued_request_ends_at_its_deadline(start_tiny):
    server = start_tiny("--max-num-seqs=1", "--default-deadline-ms=50")
    body = {"model": "tiny", "prompt": "Hello"}
    with server.stream_endlessly():
        assert server.complete().json()["error"]["code"] == "deadline_exceeded"
        for deadline, status in (("0", 504), ("soon", 400), ("-1", 400)):
            headers = {"x-headrace-deadline-ms": deadline, "x-headrace-tenant": "a"}
            assert (
                server.http.post("/v1/completions", json=body, headers=headers).status_code
                == status
            )
    assert server.metric("requests_total", outcome="deadline") == 2


def test_a_missing_engine_leaves_only_its_model_unavailable(
    start_server, tiny_checkpoint, tmp_path
):
    for name, backend in (("tiny", "embedded"), ("other", "vllm")):
        write_model(tmp_path / name, backend, {"model": str(tiny_checkpoint)})
    flags = ("--model-repository", tmp_path, "--exit-on-error=false")
    server = start_server(*flags, env={"XDG_DATA_HOME": str(tmp_path / ".none")})
    server.wait_for_output("headrace engines install vllm")
    assert [server.complete(model=name).status_code for name in ("tiny", "other")] == [200, 503]


def write_model(folder, backend, options, config=""):
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(f'backend: "{backend}"\n{config}')
    (folder / "1/model.json").write_text(json.dumps(options))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_triton_vllm_repository_routes_by_cache_and_outlives_its_workers(start_server, tmp_path):
    python = os.environ.get("TEST_VLLM_PYTHON")
    require(python, "TEST_VLLM_PYTHON, from .ci/install-vllm")
    save_tiny_chat_model(tmp_path / ".weights", head_dim=32, max_position_embeddings=1024)
    options = {
        "model": str(tmp_path / ".weights"),
        "dtype": "float32",
        "enforce_eager": True,
        "max_model_len": 1024,
        "block_size": 32,
        "kv_cache_memory_bytes": 64 << 20,
        "disable_log_requests": True,
    }
    write_model(tmp_path / "tiny", "vllm", options, "instance_group { count: 2 kind: KIND_MODEL }")
    (tmp_path / "tiny/serving.toml").write_text('[[extra_workers]]\nengine = "embedded"\n')
    server = start_server(
        "--model-repository", tmp_path, f"--engine-python=vllm={python}", ADMIN_FLAG
    )

    server.admin("PATCH", "/embedded-0", json={"draining": True})
    homes, cached = converse(server, ["mill", "race", "wheel"], turns=3)
    assert [len(home) for home in homes] == [1] * 3
    assert set().union(*homes) == {"vllm-0", "vllm-1"}
    assert cached > 0.8

    sampled, greedy = {"tokens": 200, "seed": 3}, {"tokens": 200, "temperature": 0}
    expected = [server.long_answer(**sampled), server.long_answer(**greedy)]
    assert server.answer_despite(psutil.Process.kill, **sampled) == expected[0]
    # The greedy stream begins on the other vLLM worker, and ends on the embedded one.
    stream = server.long_stream(**greedy)
    server.admin("PATCH", "/embedded-0", json={"draining": False})
    os.kill(server.workers()[stream.response.headers["x-headrace-worker"]]["pid"], 9)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == expected[1]
    assert server.metric("streams_moved_total") == 2
