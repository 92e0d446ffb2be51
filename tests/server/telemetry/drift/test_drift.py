"""The real server, with tritonclient and OpenAI's client. The LLM is a scripted stand-in."""

import json
import time

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.server.running_server import ADMIN_FLAG, PATIENCE_S, RunningServer, eventually
from tests.server.text import scripted
from tests.tensor_models import ECHO, echo_config, write_model

# Which requests are sampled is a matter of timing. No chance comes near this threshold.
DRIFT = "[drift]\nwindow = 50\nsamples_per_sec = 1000\nthreshold = 0.85\n"
ADMIN = {"authorization": "Bearer operator"}
RANDOM = np.random.default_rng(0)
TABLE = echo_config(["FP32"], [4], max_batch_size=8)
FAILS_ON_NAN = ECHO.replace(
    "        return [",
    "        if 'nan' in str(requests[0].inputs()[0].as_numpy()):\n"
    "            raise pb_utils.TritonModelException('no NaN, please')\n"
    "        return [",
)


def add_model(repository, name, config=TABLE, serving=DRIFT, source=ECHO):
    write_model(repository, name, config, {"1/model.py": source, "serving.toml": serving})


def flags(folder):
    return (
        *(f"--model-repository={folder / 'models'}", f"--state-directory={folder / 'state'}"),
        *("--model-control-mode=explicit", "--load-model=*", ADMIN_FLAG),
    )


def rows(*shift):
    return (RANDOM.normal(size=(2, 4)) + (shift or 0)).astype(np.float32)


def infer(server, model, *arrays, wire=tritonclient.grpc):
    inputs = [
        wire.InferInput(f"INPUT{n}", each.shape, np_to_triton_dtype(each.dtype))
        for n, each in enumerate(arrays)
    ]
    for each, array in zip(inputs, arrays, strict=True):
        each.set_data_from_numpy(array)
    (server.triton_grpc if wire is tritonclient.grpc else server.triton_http).infer(model, inputs)


def report(server, model):
    return server.http.get(f"/admin/models/{model}/drift", headers=ADMIN).raise_for_status().json()


def retake(server, model):
    return server.http.post(f"/admin/models/{model}/drift/baseline", headers=ADMIN)


def load(server, model):
    server.http.post(f"/v2/repository/models/{model}/load", headers=ADMIN).raise_for_status()


def send_until(server, model, send, state, drifted=()):
    deadline = time.monotonic() + PATIENCE_S
    while True:
        found = report(server, model)
        names = {each["name"] for each in found["features"] if each["drifted"]}
        if (found["state"], names) == (state, set(drifted)):
            return found
        assert time.monotonic() < deadline, found
        for _ in range(10):
            send()


def shares(found, name, side):
    (feature,) = (each for each in found["features"] if each["name"] == name)
    counts = zip(feature["bins"], feature[side], strict=True)
    return {label: count / sum(feature[side]) for label, count in counts if count}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    models = folder / "models"
    add_model(models, "table")
    add_model(models, "changing")
    add_model(models, "plain", serving="")
    add_model(models, "picky", source=FAILS_ON_NAN)
    add_model(models, "mixed", echo_config(["BYTES", "FP32"], [-1], max_batch_size=1))
    scripted.save_checkpoint(models / "llm" / "1")
    (models / "llm" / "serving.toml").write_text(DRIFT)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with RunningServer(*flags(folder), scripted.engine_flag(folder)) as running:
        yield running.wait_until_ready()


def test_a_shifted_column_is_named_until_its_traffic_is_made_the_baseline(server):
    def shifted():
        infer(server, "table", rows(0, 0, 50, 0), wire=tritonclient.http)

    assert report(server, "table")["state"] == "learning"
    assert server.metric("drift_has_baseline", model="table") == 0
    steady = send_until(server, "table", lambda: infer(server, "table", rows()), "steady")
    assert len(steady["features"]) == 8
    assert server.metric("drift_features_drifted", model="table") == 0

    send_until(server, "table", shifted, "drifted", ["INPUT0[2]", "OUTPUT0[2]"])
    labels = {"model": "table", "version": "1", "side": "input"}
    assert server.metric("drift_features_drifted", **labels) == 1
    for feature, has_drifted in (("INPUT0[1]", False), ("INPUT0[2]", True)):
        score = server.metric("drift_score", feature=feature, **labels)
        assert (score > server.metric("drift_threshold", feature=feature, **labels)) == has_drifted
    server.wait_for_output(r"table: version 1 has drifted, in '\w+PUT0\[2\]'")

    answer = retake(server, "table")
    assert (answer.status_code, answer.json()["state"]) == (202, "learning")
    anew = send_until(server, "table", shifted, "steady")
    assert anew["baseline_taken_at"] > steady["baseline_taken_at"]


def test_inputs_that_fail_the_model_count_and_those_that_are_refused_do_not(server):
    def send(array, error):
        with pytest.raises(InferenceServerException, match=error):
            infer(server, "picky", array)

    send(np.zeros((1, 5), np.float32), "must have the shape")
    assert server.metric("drift_samples_total", model="picky") == 0
    send_until(server, "picky", lambda: infer(server, "picky", rows()), "collecting")
    send_until(
        server, "picky", lambda: send(rows(np.nan, 0, 0, 0), "no NaN"), "drifted", ["INPUT0[0]"]
    )
    assert server.metric("drift_nonfinite_ratio", model="picky", side="input") > 0.8


def test_text_and_large_tensors_drift_and_no_text_is_kept(server, folder):
    def send(text, size):
        infer(server, "mixed", np.array([[text]], object), np.ones((1, size), np.float32))

    send_until(server, "mixed", lambda: send(b"a secret", 150_000), "collecting")
    named = ["INPUT0.element", "OUTPUT0.element", "INPUT1.size", "OUTPUT1.size"]
    found = send_until(server, "mixed", lambda: send(b"secret b", 10), "drifted", named)
    assert shares(found, "INPUT1.size", "baseline") == {"150000": 1}
    saved = (folder / "state" / "mixed" / "drift.json").read_text()
    assert "secret" not in json.dumps(found) + saved + server.http.get("/metrics").text


def test_an_llm_whose_answers_are_cut_short_has_drifted(server):
    messages = [{"role": "user", "content": scripted.say("Hello.")}]

    def chat(**options):
        for _ in server.openai.chat.completions.create(model="llm", messages=messages, **options):
            pass

    send_until(server, "llm", chat, "collecting")
    named = ["completion_tokens", "finish_reason"]
    found = send_until(server, "llm", lambda: chat(max_tokens=2, stream=True), "drifted", named)
    assert shares(found, "finish_reason", "baseline") == {"stop": 1}
    assert shares(found, "prompt_tokens", "current") == shares(found, "prompt_tokens", "baseline")


def test_a_new_version_keeps_the_baseline_of_each_tensor_that_has_not_changed(server, folder):
    def send(*more):
        infer(server, "changing", rows(), *more)

    before = send_until(server, "changing", send, "collecting")
    shifts_output = ECHO.replace("tensor.as_numpy()", "tensor.as_numpy() + 50")
    config = echo_config(["FP32", "INT32"], [4], max_batch_size=8)
    write_model(folder / "models", "changing", config, {"2/model.py": shifts_output})
    load(server, "changing")
    outputs, new = [f"OUTPUT0[{n}]" for n in range(4)], np.ones((2, 4), np.int32)
    after = send_until(server, "changing", lambda: send(new), "drifted", outputs)
    assert (after["version"], after["baseline_taken_at"]) == (2, before["baseline_taken_at"])
    eventually(lambda: send(new) or len(report(server, "changing")["features"]) == 16)

    ignoring = DRIFT + 'ignore = ["OUTPUT0", "INPUT1[3]", "TYPO"]'
    (folder / "models" / "changing" / "serving.toml").write_text(ignoring)
    load(server, "changing")
    found = send_until(server, "changing", lambda: send(new), "steady")
    assert len(found["features"]) == 11
    assert found["problem"] == "[drift] ignores 'TYPO', but there is no such tensor or feature."


def test_a_model_is_not_watched_unless_it_asks_and_only_an_admin_sees_drift(server):
    infer(server, "plain", rows())
    assert report(server, "plain")["state"] == "off"
    assert 'headrace_drift_samples_total{model="plain"' not in server.http.get("/metrics").text
    refusal = retake(server, "plain")
    assert refusal.status_code == 409
    assert "add [drift] to its serving.toml" in refusal.text
    assert retake(server, "nothing").status_code == 404
    assert server.http.get("/admin/models/table/drift?version=7", headers=ADMIN).status_code == 404
    assert server.http.get("/admin/models/table/drift").status_code == 401


def test_a_baseline_outlasts_a_restart_and_a_damaged_one_is_not_replaced_in_silence(tmp_path):
    for name in ("kept", "damaged", "unsaved"):
        add_model(tmp_path / "models", name)
    (tmp_path / "state" / "damaged").mkdir(parents=True)
    (damaged := tmp_path / "state" / "damaged" / "drift.json").write_text('{"format": 1, "sta')
    (tmp_path / "state" / "unsaved").write_text("a file, where the folder would be")
    with RunningServer(*flags(tmp_path)) as first:
        first.wait_until_ready()
        before = send_until(first, "kept", lambda: infer(first, "kept", rows()), "collecting")

        first.wait_for_output(r"damaged: drift is not being watched: \S+drift.json is damaged")
        infer(first, "damaged", rows())
        found = report(first, "damaged")
        assert (found["state"], found["collected"]) == ("stopped", 0)
        assert "cannot be read" in found["problem"]
        assert damaged.read_text().endswith("sta")
        assert retake(first, "damaged").json()["problem"] is None
        send_until(first, "damaged", lambda: infer(first, "damaged", rows()), "collecting")

        found = send_until(first, "unsaved", lambda: infer(first, "unsaved", rows()), "steady")
        assert "cannot be saved" in found["problem"]
    with RunningServer(*flags(tmp_path)) as second:
        assert report(second.wait_until_ready(), "damaged")["state"] == "collecting"
        named = ["INPUT0[0]", "OUTPUT0[0]"]
        after = send_until(
            second, "kept", lambda: infer(second, "kept", rows(50, 0, 0, 0)), "drifted", named
        )
        assert after["baseline_taken_at"] == before["baseline_taken_at"]
