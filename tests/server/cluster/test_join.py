"""Real workers that join real servers, on loopback."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import trustme

from headrace_engines.contract.peers import PEER_NAME
from tests.server.cluster.joining import (
    SECRET,
    VARIED,
    WITH_SECRET,
    fine_tuned,
    is_ready,
    join_address,
    load_again,
    states,
    text_of,
    wait_for_states,
    without_weights,
)
from tests.server.running_server import ADMIN_FLAG, eventually, has_ended, run_headrace

LONG_PROMPT = "mill " * 400
FROM_THE_FUTURE = (
    "from headrace_engines import contract; contract.CONTRACT_VERSION = 99\n"
    "from headrace.cli.entry import main; main()"
)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """The flags for the authority, for a certificate from it, and for another authority."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    issued = authority.issue_cert("127.0.0.1", PEER_NAME)
    authority.cert_pem.write_to_path(folder / "ca")
    trustme.CA().cert_pem.write_to_path(folder / "other")
    issued.cert_chain_pems[0].write_to_path(folder / "cert")
    issued.private_key_pem.write_to_path(folder / "key")
    own = f"--join-ssl-certfile={folder}/cert", f"--join-ssl-keyfile={folder}/key"
    return f"--join-ssl-ca-certs={folder}/ca", own, f"--join-ssl-ca-certs={folder}/other"


def assert_refused(server, worker, cause, as_the_server_says=None):
    worker.wait_for_output(f"(refused by|cannot join) .*{cause}")
    server.wait_for_output(f"a worker on 127.0.0.1 is refused: .*{as_the_server_says or cause}")
    worker.process.terminate()


def test_a_server_without_weights_is_ready_while_it_has_a_worker(
    start_lobby, start_worker, server, tiny_checkpoint, tmp_path
):
    lobby = start_lobby(checkpoint=without_weights(tiny_checkpoint, tmp_path / "text"))
    assert not is_ready(lobby)
    assert (lobby.complete().status_code, lobby.workers()) == (503, {})
    assert "none has joined" in lobby.complete().text

    ready, refused = tmp_path / "ready", tmp_path / "refused"
    refused.touch()
    worker = start_worker(join_address(lobby), f"--ready-file={ready}")
    eventually(lambda: is_ready(lobby) and ready.exists())
    shown = lobby.workers()["embedded-0"]
    assert (shown["host"], shown["pid"]) == ("127.0.0.1", worker.engine.pid)
    assert SECRET not in repr((worker.engine.environ(), worker.engine.cmdline()))
    tuned = fine_tuned(tiny_checkpoint, tmp_path / "o")
    other = start_worker(join_address(lobby), f"--ready-file={refused}", checkpoint=tuned)
    other.wait_for_output("refused by")
    assert not refused.exists()
    assert_refused(lobby, other, "other weights")

    engine, stream = worker.engine, lobby.long_stream(**VARIED)
    worker.process.terminate()
    assert text_of(stream) == server.long_answer(**VARIED)
    assert worker.process.wait(30) == 0
    assert has_ended(engine)
    assert not ready.exists()
    assert lobby.metric("streams_moved_total") == 0
    eventually(lambda: not lobby.workers())
    assert (is_ready(lobby), lobby.complete().status_code) == (False, 503)


def test_a_joined_engine_that_dies_or_hangs_is_replaced_under_its_stream(
    start_lobby, start_worker, server
):
    lobby = start_lobby("--stall-timeout-secs=2")
    start_worker(join_address(lobby))
    expected = server.long_answer(**VARIED)
    for count, harm in enumerate((psutil.Process.kill, psutil.Process.suspend), 1):
        wait_for_states(lobby, "ready")
        assert lobby.answer_despite(harm, **VARIED) == expected
        assert lobby.metric("worker_restarts_total") == count


def test_a_worker_that_does_not_belong_is_refused_and_both_sides_say_why(
    start_lobby, start_worker, tiny_checkpoint, tmp_path, tls
):
    lobby = start_lobby()
    address = join_address(lobby)

    def edited(name, change):
        folder = shutil.copytree(tiny_checkpoint, tmp_path / name)
        document = json.loads((folder / name).read_text())
        change(document)
        (folder / name).write_text(json.dumps(document))
        return start_worker(address, checkpoint=folder)

    tuned = start_worker(address, checkpoint=fine_tuned(tiny_checkpoint, tmp_path / "tuned"))
    assert_refused(lobby, tuned, "other weights")
    fewer_merges = edited("tokenizer.json", lambda it: it["model"]["merges"].pop())
    assert_refused(lobby, fewer_merges, "another tokenizer")
    other_norm = edited("config.json", lambda it: it.update(rms_norm_eps=0.1))
    assert_refused(lobby, other_norm, "another config.json")
    misnamed = start_worker(address, "--served-model-name=huge")
    assert_refused(lobby, misnamed, "no LLM 'huge'; it has 'tiny'")
    stranger = start_worker(address, env={"HEADRACE_JOIN_SECRET": "not-" + SECRET})
    assert_refused(lobby, stranger, "another --join-secret")
    newer = start_worker(address, program=(sys.executable, "-c", FROM_THE_FUTURE))
    assert_refused(lobby, newer, "version 1 of the engine contract", "version 99 of the engine")
    assert_refused(lobby, start_worker(address, tls[0]), "does not use TLS", "uses TLS")
    assert lobby.workers() == {}
    assert SECRET not in lobby.output


def test_over_tls_kv_blocks_pass_between_joined_workers(start_lobby, start_worker, server, tls):
    trust, certificate, other_trust = tls
    lobby = start_lobby(*certificate)
    address = join_address(lobby)
    start_worker(address, other_trust).wait_for_output("its certificate is not trusted")
    start_worker(address, trust, *certificate, "--role=prefill")
    start_worker(address, trust, "--role=decode")
    wait_for_states(lobby, "ready", "ready")
    assert set(lobby.workers()) == {"embedded-0", "embedded-prefill-0"}
    answers = [each.complete(prompt=LONG_PROMPT).json()["choices"] for each in (lobby, server)]
    assert answers[0] == answers[1]
    assert lobby.metric("kv_transferred_tokens_total") > 300


def test_a_joined_worker_serves_beside_the_servers_own_and_can_be_drained_and_removed(
    start_tiny, start_worker
):
    server = start_tiny("--join-port=0", ADMIN_FLAG, env=WITH_SECRET)
    worker = start_worker(join_address(server))
    wait_for_states(server, "ready", "ready")
    server.admin("PATCH", "/embedded-0", json={"draining": True})
    assert server.admin("DELETE", "/embedded-1").status_code == 409
    with ThreadPoolExecutor() as pool, server.stream_endlessly() as stream:
        assert stream.response.headers["x-headrace-worker"] == "embedded-1"
        server.admin("PATCH", "/embedded-0", json={"draining": False})
        removal = pool.submit(server.admin, "DELETE", "/embedded-1")
        wait_for_states(server, "ready", "draining")
        assert server.complete().headers["x-headrace-worker"] == "embedded-0"
    assert removal.result().status_code == 204
    assert worker.process.wait(30) == 0
    assert states(server) == {"embedded-0": "ready"}


def test_joined_workers_follow_reloads_and_new_versions(
    start_server, start_worker, server, tiny_checkpoint, tmp_path
):
    model = tmp_path / "models/tiny"
    shutil.copytree(tiny_checkpoint, model / "1")
    (model / "serving.toml").write_text("own_workers = false\n")
    flags = "--model-control-mode=explicit", "--load-model=tiny", "--join-port=0", ADMIN_FLAG
    lobby = start_server("--model-repository", model.parent, *flags, env=WITH_SECRET)
    old = start_worker(join_address(lobby))
    eventually(lambda: is_ready(lobby))

    (model / "config.pbtxt").write_text('backend: "embedded"\n')
    stream = lobby.long_stream(**VARIED)
    assert load_again(lobby).status_code == 200
    assert text_of(stream) == server.long_answer(**VARIED)
    assert lobby.workers()["embedded-0"]["pid"] == old.engine.pid
    before = lobby.complete().json()["choices"]

    tuned = fine_tuned(tiny_checkpoint, model / "2")
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load_again, lobby)
        eventually(lambda: "LOADING" in lobby.http.post("/v2/repository/index").text)
        assert lobby.complete().json()["choices"] == before
        new = start_worker(join_address(lobby), checkpoint=tuned)
        assert loading.result().status_code == 200
    assert [each["pid"] for each in lobby.workers().values()] == [new.engine.pid]
    assert lobby.complete().json()["choices"] != before
    old.wait_for_output("refused by .*other weights")


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        ("serve --replicas=0", {}, "none can join: add --join-port"),
        ("serve --join-port=0", {}, "needs a --join-secret of 16 characters"),
        ("serve --join-port=0 --join-ssl-certfile=x", WITH_SECRET, "go together"),
        ("serve --replicas=3 --max-replicas=2", {}, "start with 1 to that many, not 3"),
        ("worker --join=localhost", WITH_SECRET, "is not HOST:PORT"),
        ("worker --join=localhost:1 --join-ssl-ca-certs=/nowhere", WITH_SECRET, "cannot use"),
        ("worker --join=localhost:1 --replicas=2", WITH_SECRET, "one replica"),
        ("worker --join=localhost:1 --engine=vllm --chat-template=x", {}, "is for the server"),
        ("worker --join=localhost", WITH_SECRET | {"HEADRACE_REPLICAS": "0"}, "is not HOST:PORT"),
        ("worker --join=localhost:1 --peer-host=0.0.0.0", WITH_SECRET, "no address that another"),
    ],
)
def test_flags_that_cannot_work_are_refused(tiny_checkpoint, arguments, env, cause):
    command, *flags = arguments.split()
    ended = run_headrace(command, tiny_checkpoint, *flags, env=env)
    assert ended.returncode == 1
    assert cause in ended.stderr
    assert "Traceback" not in ended.stderr
