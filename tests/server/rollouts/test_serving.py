"""Rollouts on a real server, with real clients. The LLM's engine is the scripted stand-in."""

import json
import socket
from collections import Counter

import anthropic
import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

from tests.server.pipelines.ensembles import ensemble
from tests.server.repository.adders import TENSORS, addend, asking, outgrow_memory, states
from tests.server.running_server import ADMIN_FLAG, RunningServer, eventually, run_headrace
from tests.server.text import scripted
from tests.tensor_models import GATED, Gate, write_model

OPERATOR = {"authorization": "Bearer operator"}
ZEROS = {"inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [1, 4], "data": [0] * 4}]}
STRICT = "[objectives]\nerror_rate = 0.01\n"


def model_of(expression):
    """`turn` counts the requests of the sequence."""
    return f"""
import collections, os
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    turns = collections.Counter()

    def execute(self, requests):
        return [self.one(each.inputs()[0].as_numpy(), each.correlation_id()) for each in requests]

    def one(self, x, sequence):
        if (x < 0).any():
            code = pb_utils.TritonError.INVALID_ARG
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("negative", code))
        self.turns[sequence] += 1
        turn = self.turns[sequence]
        return pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", {expression})])
"""


ONE, TWO, BROKEN = model_of("x + 1"), model_of("x + 2"), model_of("1 / 0")


def put(folder, text):
    """Whole, so that no poll sees a part."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    (draft := folder.with_name(".draft")).write_text(text)
    draft.rename(folder)


class Operator:
    def __init__(self, server, repository):
        self.server, self.repository = server, repository

    def add(self, name, table, *codes, config=TENSORS, serving=None):
        files = {f"{n}/model.py": code for n, code in enumerate(codes, 1)}
        draft = write_model(
            self.repository / ".drafts", name, config, files | {"serving.toml": table}
        )
        self.publish(draft, serving or len(codes))

    def publish(self, draft, versions):
        draft.rename(self.repository / draft.name)
        eventually(lambda: [*states(self.server, draft.name).values()].count("READY") == versions)

    def ask(self, method, name, action="", **body):
        path = f"/admin/models/{name}/rollout{action}"
        return self.server.http.request(method, path, json=body or None, headers=OPERATOR)

    def status(self, name):
        return self.ask("GET", name).json()

    def run(self, *arguments):
        done = run_headrace("rollout", *arguments, "--url", self.server.url, ADMIN_FLAG)
        return done.stdout if done.returncode == 0 else done.stderr

    def infer(self, name, **body):
        return self.server.http.post(f"/v2/models/{name}/infer", json=ZEROS | body)

    def addends(self, name, count, version=""):
        return Counter(addend(self.server.triton_grpc, name, version) for _ in range(count))

    def turn(self, name, sequence, starts):
        zeros = tritonclient.grpc.InferInput("INPUT0", [1, 4], "FP32")
        zeros.set_data_from_numpy(np.zeros((1, 4), np.float32))
        result = self.server.triton_grpc.infer(
            name, [zeros], sequence_id=sequence, sequence_start=starts
        )
        return result.get_response().model_version, result.as_numpy("OUTPUT0")[0, 0]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("rollouts")


@pytest.fixture(scope="module")
def op(home):
    (repository := home / "models").mkdir()
    flags = (
        *("--model-repository", repository, "--state-directory", home / "state"),
        *("--model-control-mode=poll", "--repository-poll-secs=0.1", ADMIN_FLAG),
        *(
            "--cache-config=local,size=1048576",
            "--audit-log",
            home / "audit",
            scripted.engine_flag(home),
        ),
    )
    with RunningServer(*flags) as server:
        yield Operator(server.wait_until_ready(), repository)


def audited(home, name):
    lines = map(json.loads, (home / "audit").read_text().splitlines())
    return [line for line in lines if line["target"] == name]


def test_a_bad_version_is_rolled_back_under_load(op, home):
    op.add("busy", f"[rollout]\npercent = 30\n{STRICT}", ONE)
    failures = []

    def over_http():
        response = op.infer("busy")
        failures.extend([response.text] * (response.status_code != 200))
        return response.status_code == 200

    def over_grpc():
        try:
            return addend(op.server.triton_grpc, "busy") == 1
        except InferenceServerException as error:
            failures.append(str(error))

    op.server.triton_grpc.is_server_ready()
    with asking(over_http, over_http, over_grpc, over_grpc) as wait_for:
        wait_for(True)
        put(op.repository / "busy/2/model.py", BROKEN)
        eventually(lambda: states(op.server, "busy").get("2") == "UNAVAILABLE" and failures)
        wait_for(True)

    # The fewest that are judged, and at most one more from each of the other clients.
    assert 20 <= len(failures) <= 23
    assert all("ZeroDivisionError" in each for each in failures)
    reason = "version 2 was rolled back: 20 of 20 requests failed, where 1% may"
    assert (op.status("busy")["state"], op.status("busy")["reason"]) == ("rolled_back", reason)
    assert [(e["action"], e["reason"]) for e in audited(home, "busy")] == [
        ("rollout.rollback", reason)
    ]
    assert op.server.metric("rollout_rollbacks_total", model="busy", cause="automatic") == 1
    assert op.server.metric("rollout_requests_total", model="busy", outcome="error") == 20

    put(op.repository / "busy/3/model.py", TWO)
    eventually(lambda: states(op.server, "busy").get("3") == "READY")
    assert states(op.server, "busy") == {"1": "READY", "2": "UNAVAILABLE", "3": "READY"}
    assert set(op.addends("busy", 100)) == {1, 2}


@pytest.fixture(scope="module")
def split(op):
    op.add("split", f"[rollout]\npercent = 50\n{STRICT}", ONE, TWO)
    return op.repository / "split/serving.toml"


def test_a_canary_gets_its_share_on_each_route_and_says_so(op, split):
    answers = [op.infer("split").json() for _ in range(60)]
    assert {(a["model_version"], a["outputs"][0]["data"][0]) for a in answers} == {
        ("1", 1),
        ("2", 2),
    }
    assert 100 < op.addends("split", 400)[2] < 300
    assert (op.addends("split", 30, 1), op.addends("split", 30, 2)) == ({1: 30}, {2: 30})


def test_a_pipelines_step_has_its_canary_and_no_answer_of_it_outlasts_a_rollback(op):
    op.add("step", "[rollout]\npercent = 100", ONE, TWO)
    config = ensemble(("step", "INPUT0", "OUTPUT0"), dims=(4,), max_batch_size=8)
    op.publish(
        write_model(
            op.repository / ".drafts", "whole", config + "response_cache { enable: true }", {}
        ),
        1,
    )
    assert op.addends("whole", 2) == {2: 2}
    op.ask("POST", "step", "/rollback")
    assert op.addends("whole", 2) == {1: 2}


def test_a_rollback_that_comes_twice_leaves_the_stable_version_alone(op):
    op.add("twice", "[rollout]", ONE, TWO, BROKEN, serving=2)
    assert op.ask("POST", "twice", "/rollback").json()["stable"] == 2
    for query in ("", "?from_version=3"):
        assert op.ask("POST", "twice", f"/rollback{query}").status_code == 409
    assert "version 1 is stable" in op.run("rollback", "twice", "--from-version=2")


def test_a_hit_in_the_response_cache_is_not_timed(op):
    table = "[rollout]\npercent = 0\n[objectives]\nlatency_ms = 1e6"
    op.add("cached", table, ONE, ONE, config=TENSORS + "response_cache { enable: true }")
    assert op.addends("cached", 5) == {1: 5}
    status = op.status("cached")
    assert status["versions"][0]["requests"] == 5
    assert status["objectives"][0]["stable"]["requests"] == 1


def test_a_candidate_never_sets_the_drift_baseline(op):
    def drift():
        return op.server.http.get("/admin/models/norm/drift?version=2", headers=OPERATOR).json()

    op.add(
        "norm", "[rollout]\npercent = 100\n[drift]\nwindow = 50\nsamples_per_sec = 1000", ONE, TWO
    )
    eventually(
        lambda: op.infer("norm") and op.server.metric("drift_samples_total", model="norm") > 50
    )
    assert drift()["baseline_taken_at"] is None
    op.ask("POST", "norm", "/promote")
    eventually(lambda: op.infer("norm") and drift()["baseline_taken_at"])


def test_a_candidate_that_does_not_fit_stops_no_start_and_keeps_no_older_one_loaded(tmp_path):
    files = {"1/model.py": ONE, "2/model.py": TWO, "serving.toml": "[rollout]"}
    outgrow_memory((folder := write_model(tmp_path / "models", "m", TENSORS, files)) / "2")
    flags = f"--model-repository={folder.parent}", f"--state-directory={tmp_path / 'state'}"
    with RunningServer(*flags, "--model-control-mode=explicit", "--load-model=m") as server:
        server.wait_until_ready().wait_for_output("2 does not fit in memory beside version 1")
        assert addend(server.triton_grpc, "m") == 1
        put(folder / "3/model.py", TWO)
        server.triton_grpc.load_model("m")
        (folder / "2").rename(folder / "4")
        with pytest.raises(InferenceServerException, match=r"4 does not fit .* beside version 1"):
            server.triton_grpc.load_model("m")
        assert [v for v, state in states(server, "m").items() if state == "READY"] == ["1"]


def test_a_candidate_with_no_model_file_stops_no_start_but_a_stable_version_does(tmp_path):
    files = {"1/model.py": ONE, "2/notes.txt": "", "serving.toml": "[rollout]"}
    folder = write_model(tmp_path / "models", "m", TENSORS + 'backend: "python"', files)
    flags = f"--model-repository={folder.parent}", f"--state-directory={tmp_path / 'state'}"
    with RunningServer(*flags) as server:
        assert addend(server.wait_until_ready().triton_grpc, "m") == 1
    (folder / "1/model.py").rename(folder / "2/model.py")
    assert run_headrace("serve", *flags).returncode == 1


def test_clients_mistakes_are_not_held_against_a_version(op, split):
    before = op.status("split")["versions"]
    negative = [ZEROS["inputs"][0] | {"data": [-1] * 4}]
    misnamed = [ZEROS["inputs"][0] | {"name": "nothing"}]
    for inputs in (negative, misnamed) * 25:
        assert op.infer("split/versions/2", inputs=inputs).status_code == 400
    assert (op.status("split")["state"], op.status("split")["versions"]) == ("canary", before)


def test_an_edit_takes_effect_with_no_reload_and_a_mistake_changes_nothing(op, split):
    loads = op.server.output.count("split: version 1 is ready")
    put(split, "[rollout]\npercent = 100\n")
    eventually(lambda: op.status("split")["percent"] == 100)
    put(split, "[rollout]\npercent = 0\n[objectives]\nerror_rate = 'low'\n")
    op.server.wait_for_output(r"split/serving.toml, line 4: objectives.error_rate: .* serves on")
    assert op.addends("split", 20) == {2: 20}
    assert op.server.output.count("split: version 1 is ready") == loads
    assert "serving.toml, line 4" in run_headrace("check", op.repository).stdout
    put(split, f"[rollout]\npercent = 50\n{STRICT}")
    eventually(lambda: op.status("split")["percent"] == 50)


def test_a_version_that_hangs_is_rolled_back_and_hang_ups_are_no_errors(op):
    table = "[rollout]\npercent = 100\n[objectives]\nerror_rate = 0\nmin_requests = 3\n"
    body = json.dumps(ZEROS).encode()
    head = b"POST /v2/models/hung/infer HTTP/1.1\r\nhost: t\r\ncontent-length: %d\r\n\r\n"

    def send_three():
        clients = [op.server.connect() for _ in range(3)]
        for client in clients:
            client.sendall(head % len(body) + body)
        return clients

    def failures():
        stats = op.server.http.get("/v2/models/hung/versions/2/stats").json()
        return stats["model_stats"][0]["inference_stats"]["fail"]["count"]

    with Gate() as gate:
        op.add("hung", table, ONE, GATED, config=TENSORS + gate.config)
        first = send_three()
        gate.arrival()
        for client in first:
            client.shutdown(socket.SHUT_RDWR)
        eventually(lambda: failures() == 3)
        assert op.status("hung")["versions"][1] == {"version": 2, "requests": 0, "errors": 0}

        put(op.repository / "hung/serving.toml", table + "latency_ms = 1\n")
        eventually(lambda: len(op.status("hung")["objectives"]) == 2)
        send_three()
        eventually(lambda: op.status("hung")["state"] == "rolled_back")
        assert "3 of 3 requests took over 1 ms" in op.status("hung")["reason"]
        assert op.addends("hung", 1) == {1: 1}


def test_a_shadow_that_hangs_holds_up_no_client_and_few_copies(op):
    with Gate() as gate:
        table = "[rollout]\nmode = 'shadow'\npercent = 100"
        op.add("dark", table, ONE, GATED, config=TENSORS + gate.config)
        assert op.addends("dark", 50) == {1: 50}
        assert op.status("dark")["shadow"]["dropped"] == 50 - 32
        gate.arrival().release()
        eventually(lambda: op.status("dark")["shadow"]["differed"] == 1)
        assert op.status("dark")["last_difference"].endswith("differs in 4 of 4 values, by up to 1")
        op.ask("POST", "dark", "/rollback")


def test_what_is_told_of_a_failed_copy_quotes_no_request(op):
    table = "[rollout]\nmode = 'shadow'\npercent = 100"
    op.add("blabbing", table, ONE, model_of("{}[x[0, 0].item()]"))
    assert op.infer("blabbing", inputs=[ZEROS["inputs"][0] | {"data": [4711] * 4}]).is_success
    eventually(lambda: op.status("blabbing")["shadow"]["failed"])
    assert op.status("blabbing")["last_difference"] == "the candidate failed: model_failed"


def test_a_sequence_keeps_its_version_and_its_state_under_a_shadow_and_a_canary(op):
    config = TENSORS.replace("size: 8", "size: 64")
    config += "sequence_batching { max_sequence_idle_microseconds: 600000000 }"
    table = "[rollout]\nmode = 'shadow'\npercent = 100\ntolerance = 0.01"
    op.add("stateful", table, model_of("x + turn"), model_of("x + turn + 0.001"), config=config)
    assert [op.turn("stateful", 99, n == 0) for n in range(3)] == [("1", 1), ("1", 2), ("1", 3)]
    eventually(lambda: op.status("stateful")["shadow"]["matched"] == 3)

    op.ask("PUT", "stateful", mode="canary", percent=50)
    homes = {id: op.turn("stateful", id, True)[0] for id in range(1, 41)}
    assert set(homes.values()) == {"1", "2"}
    op.ask("PUT", "stateful", percent=100)
    for id, version in homes.items():
        assert op.turn("stateful", id, False) == (version, pytest.approx(2, abs=0.01))
    assert op.turn("stateful", 99, False) == ("1", 4)


@pytest.fixture(scope="module")
def chat(op):
    """With no order in the prompt, each version answers with its template's text."""
    draft = op.repository / ".drafts/chat"
    for version, word in (1, "old"), (2, "new"):
        template = word + " {{ messages[-1].content }}"
        scripted.save_checkpoint(draft / str(version), template)
    (draft / "serving.toml").write_text(
        "[rollout]\npercent = 50\n[objectives]\ndifference_rate = 0.1"
    )
    op.publish(draft, 2)


def test_a_conversation_stays_on_one_version_whatever_the_route(op, chat):
    def openai_turn(messages):
        answer = op.server.openai.chat.completions.with_raw_response.create(
            model="chat", messages=messages
        )
        word = answer.parse().choices[0].message.content[:3]
        assert answer.headers["x-headrace-model-version"] == {"old": "1", "new": "2"}[word]
        return word

    openings = [[{"role": "user", "content": f"Hello {n}"}] for n in range(24)]
    words = [*map(openai_turn, openings)]
    assert set(words) == {"old", "new"}
    op.ask("PUT", "chat", percent=100)
    with anthropic.Anthropic(base_url=op.server.url, api_key="none", max_retries=0) as claude:
        for opening, word in zip(openings, words, strict=True):
            later = [
                *opening,
                {"role": "assistant", "content": word},
                {"role": "user", "content": "And?"},
            ]
            assert openai_turn(later) == word
            answer = claude.messages.create(model="chat", messages=later, max_tokens=3)
            assert answer.content[0].text == word
            body = {"messages": json.dumps(later), "exclude_input_in_output": True}
            v2 = op.server.http.post("/v2/models/chat/generate", json=body)
            assert v2.json()["text_output"][:3] == word
    assert openai_turn([{"role": "user", "content": "A new one"}]) == "new"


def test_one_tenants_chat_does_not_move_anothers_that_opened_alike(op, chat):
    def version(tenant, *turns):
        roles = "user", "assistant", "user"
        messages = [{"role": r, "content": t} for r, t in zip(roles, turns, strict=False)]
        body, headers = {"model": "chat", "messages": messages}, {"x-headrace-tenant": tenant}
        answer = op.server.http.post("/v1/chat/completions", json=body, headers=headers)
        return answer.headers["x-headrace-model-version"]

    op.ask("PUT", "chat", percent=0)
    assert version("ann", "Hi") == "1"
    op.ask("PUT", "chat", percent=100)
    assert version("bob", "Hi") == "2"
    assert version("ann", "Hi", "old", "And?") == "1"


def test_an_llms_shadow_is_compared_and_rolled_back_for_its_differences(op, chat):
    def say(text, temperature=0):
        messages = [{"role": "user", "content": text}]
        stream = op.server.openai.chat.completions.create(
            model="chat", messages=messages, temperature=temperature, stream=True
        )
        return "".join(chunk.choices[0].delta.content or "" for chunk in stream)

    op.ask("PUT", "chat", mode="shadow", percent=100)
    assert (say(scripted.say("same")), say("dice", 1)) == ("same", "old dice")
    eventually(lambda: sum(op.status("chat")["shadow"].values()) == 2)
    assert Counter(op.status("chat")["shadow"]) == Counter(matched=1, not_compared=1)
    assert {say("hi") for _ in range(19)} == {"old hi"}
    eventually(lambda: op.status("chat")["state"] == "rolled_back")
    assert "19 of 20 requests got another answer" in op.status("chat")["reason"]


def test_a_version_that_crashes_is_rolled_back_and_the_server_stays_ready(op):
    op.add("fatal", f"[rollout]\npercent = 100\n{STRICT}", ONE, model_of("os._exit(1)"))

    def is_rolled_back():
        op.infer("fatal")
        assert op.server.http.get("/v2/health/ready").status_code == 200
        return op.status("fatal")["state"] == "rolled_back"

    eventually(is_rolled_back)
    assert op.addends("fatal", 3) == {1: 3}


def test_commands_need_no_table_and_what_they_did_survives_a_restart(tmp_path):
    repository, state = tmp_path / "models", tmp_path / "state"
    write_model(repository, "m", TENSORS, {"1/model.py": ONE})
    flags = "--model-repository", repository, "--state-directory", state, ADMIN_FLAG

    with RunningServer(*flags, "--audit-log", tmp_path / "audit") as server:
        op = Operator(server.wait_until_ready(), repository)
        assert server.http.post("/admin/models/m/rollout/rollback").status_code == 401
        assert "no candidate" in op.run("promote", "m")
        put(repository / "m/2/model.py", "class")
        assert "m/2/model.py, line 1" in (refusal := op.ask("PUT", "m").text)
        assert str(tmp_path) not in refusal
        assert (op.status("m")["state"], op.addends("m", 1)) == ("none", {1: 1})
        put(repository / "m/2/model.py", TWO)
        assert "2 is a canary for 100%" in op.run("start", "m", "--percent=100")
    assert [each["outcome"] for each in audited(tmp_path, "m")] == [
        "refused",
        "failed",
        "failed",
        "ok",
    ]

    with RunningServer(*flags) as server:
        op = Operator(server.wait_until_ready(), repository)
        assert (op.status("m")["stable"], op.addends("m", 9)) == (1, {2: 9})
        assert op.ask("POST", "m", "/promote").json()["state"] == "promoted"
        eventually(lambda: states(server, "m")["1"] == "UNAVAILABLE")
        with asking(lambda: op.infer("m").json()["model_version"]) as wait_for:
            wait_for("2")
            assert "version 2 was rolled back" in op.run("rollback", "m")
            wait_for("1")

    with RunningServer(*flags, "--model-control-mode=explicit", "--load-model=m") as server:
        op = Operator(server.wait_until_ready(), repository)
        assert server.http.post("/v2/repository/models/m/load", headers=OPERATOR).is_success
        assert (op.addends("m", 9), op.infer("m/versions/2").status_code) == ({1: 9}, 404)
        assert "kept out of service: 2" in op.run("status")

    (state / "m/rollout.json").write_text("{")
    assert "m/rollout.json is damaged" in run_headrace("serve", *flags).stderr
