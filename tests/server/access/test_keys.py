"""A key file's promises, through the real server and the real clients."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import grpc
import openai
import pytest
import tritonclient.grpc
import tritonclient.http
from fastapi import APIRouter
from tritonclient.utils import InferenceServerException

from headrace.access import key_file
from headrace.access.rights import GRANTS, Right
from headrace.api.cold_routes import ColdRoutes
from tests.server.access.doors import http_routes, rpcs
from tests.server.access.keyed_server import keyed
from tests.server.api.strict import anthropic_client
from tests.server.api.v2.wire import floats, stream_to
from tests.server.running_server import ENDLESS, HELLO, eventually

__all__ = ["keyed"]

WIRES = pytest.mark.parametrize("module", [tritonclient.http, tritonclient.grpc])
BRIEF = {"model": "tiny", "prompt": "Hello", "max_tokens": 1}


def client_of(server, module):
    return server.triton_http if module is tritonclient.http else server.triton_grpc


def refusal(call, *arguments, headers):
    with pytest.raises(InferenceServerException) as caught:
        call(*arguments, headers=dict(headers))
    return caught.value


def complete(server, headers, **fields):
    return server.http.post("/v1/completions", json=BRIEF | fields, headers=headers)


def endless(server, headers, **fields):
    completions = server.openai_as(headers).completions
    return completions.create(model="tiny", prompt="Hi", stream=True, extra_body=ENDLESS | fields)


@pytest.fixture
def segment():
    path = Path(f"/dev/shm/headrace-keys-{os.getpid()}")
    path.write_bytes(bytes(4))
    yield f"/{path.name}"
    path.unlink()


def test_every_route_and_rpc_declares_a_right_and_is_held_to_it(keyed):
    """Each is tried with no key, and with a key that has every right but its own."""
    lacking = {
        name: keyed.add_key(rights=[other for other in GRANTS if other != name]) for name in GRANTS
    }

    def without(right):
        names = [name for name, rights in GRANTS.items() if right in rights]
        return lacking[names[0]] if len(names) == 1 else None

    open_doors = set()
    documented = keyed.http.get("/openapi.json").json()["paths"]
    routes = http_routes()
    assert {(m.upper(), path) for path in documented for m in documented[path]} <= routes.keys()
    for (method, path), rule in routes.items():
        url = re.sub(r"\{\w+\}", "1", path)
        if keyed.http.request(method, url, headers={"authorization": ""}).status_code != 401:
            assert rule.right is Right.NONE, path
            open_doors.add(path)
        if headers := without(rule.right):
            assert keyed.http.request(method, url, headers=headers).status_code == 403, path
    with grpc.insecure_channel(keyed.grpc_address) as channel:
        for path, rule in rpcs().items():
            call = channel.unary_stream(path)
            if rule.right is Right.NONE:
                next(call(b""))
                open_doors.add(path.rpartition("/")[2])
                continue
            assert call(b"").code() is grpc.StatusCode.UNAUTHENTICATED, path
            if headers := without(rule.right):
                code = call(b"", metadata=tuple(headers.items())).code()
                assert code is grpc.StatusCode.PERMISSION_DENIED, path
    assert open_doors == {
        *("/health", "/v2/health/live", "/v2/health/ready"),
        *("/ui", "/ui/{name}", "/ui/data/key"),
        *("ServerLive", "ServerReady", "Check", "Watch"),
    }


def test_a_route_with_no_right_cannot_be_served():
    router = APIRouter()
    router.get("/forgotten")(lambda: None)
    with pytest.raises(TypeError, match=r"/forgotten.*declares no right"):
        ColdRoutes(router)


def test_a_revoked_key_stops_on_open_connections_and_streams(keyed):
    key = keyed.add_key("leaver")
    with stream_to(keyed, headers=dict(key)) as (client, receive):
        client.async_stream_infer("echo", floats(tritonclient.grpc, 3))
        assert receive()[0].as_numpy("OUTPUT0") == [3]
        connection = keyed.infer("echo", key).extensions["network_stream"]
        key_file.remove_key(keyed.key_file, "leaver")
        eventually(lambda: not keyed.knows(key))
        refused = keyed.infer("echo", key)
        assert (refused.status_code, refused.extensions["network_stream"]) == (401, connection)
        client.async_stream_infer("echo", floats(tritonclient.grpc, 3))
        assert "UNAUTHENTICATED" in receive()[1].status()


@pytest.mark.parametrize("module", [tritonclient.http, tritonclient.grpc])
def test_requests_that_repeat_the_last_are_held_to_their_key(keyed, module):
    name = f"repeater-{module.__name__}"
    key, limited = keyed.add_key(name), keyed.add_key(requests_per_minute=6)
    address = keyed.url.removeprefix("http://") if module is tritonclient.http else None
    with module.InferenceServerClient(address or keyed.grpc_address) as client:

        def infer(headers):
            return client.infer("echo", floats(module, 3), headers=dict(headers))

        for _ in range(6):
            infer(limited)
        with pytest.raises(InferenceServerException, match="limit of 6 requests"):
            infer(limited)
        for _ in range(6):
            infer(key)
        key_file.remove_key(keyed.key_file, name)
        eventually(lambda: not keyed.knows(key))
        with pytest.raises(InferenceServerException, match="key is not correct"):
            infer(key)


def test_a_mistake_in_the_file_names_its_line_and_changes_nothing(keyed):
    key, sound = keyed.add_key(), keyed.key_file.read_text()
    try:
        keyed.key_file.write_text(sound + 'modles = ["tiny"]\n')
        line = sound.count("\n") + 1
        keyed.wait_for_output(rf"keys stay as they were: .*keys.toml, line {line}: .*modles")
        assert keyed.infer("echo", key).status_code == 200
    finally:
        keyed.key_file.write_text(sound)


def test_a_request_rate_holds_on_every_wire_and_outlasts_a_reload(keyed):
    key = keyed.add_key(requests_per_minute=4)
    plain = key | {"accept-encoding": "identity"}
    first = keyed.http.build_request("POST", keyed.infer("echo", plain).url, headers=key)
    assert keyed.http.send(first).headers["x-ratelimit-remaining-requests"] == "2"
    raw = keyed.openai_as(key).completions.with_raw_response.create(**BRIEF)
    assert raw.headers["x-ratelimit-limit-requests"] == "4"
    keyed.triton_grpc.infer("echo", floats(tritonclient.grpc, 1), headers=dict(key))
    keyed.add_key()

    with pytest.raises(openai.RateLimitError) as caught:
        keyed.openai_as(key).completions.create(**BRIEF)
    headers = caught.value.response.headers
    assert (caught.value.code, headers["x-ratelimit-remaining-requests"]) == (
        "rate_limit_exceeded",
        "0",
    )
    assert 1 <= int(headers["retry-after"]) <= 15
    assert re.fullmatch(r"[\d.]+s", headers["x-ratelimit-reset-requests"])
    with (
        anthropic_client(keyed, key["authorization"].split()[1]) as client,
        pytest.raises(anthropic.RateLimitError),
    ):
        client.messages.create(model="tiny", messages=HELLO, max_tokens=1)
    refused = keyed.infer("echo", key)
    assert (refused.status_code, "retry-after" in refused.headers) == (429, True)
    error = refusal(keyed.triton_grpc.infer, "echo", floats(tritonclient.grpc, 1), headers=key)
    assert "RESOURCE_EXHAUSTED" in error.status()
    with stream_to(keyed, headers=dict(key)) as (client, receive):
        client.async_stream_infer("echo", floats(tritonclient.grpc, 3))
        assert "4 requests a minute" in receive()[1].message()
    assert keyed.http.get("/v1/models", headers=key).status_code == 200


def test_tokens_are_charged_to_a_client_that_hangs_up(keyed):
    key = keyed.add_key(tokens_per_minute=4)
    with endless(keyed, key) as stream:
        assert 0 < int(stream.response.headers["x-ratelimit-remaining-tokens"]) < 4
        before = keyed.metric("generated_tokens_total")
        eventually(lambda: keyed.metric("generated_tokens_total") > before + 200)
    keyed.wait_for_metric("running_requests", 0)
    refused = complete(keyed, key)
    assert (refused.status_code, refused.headers["x-ratelimit-remaining-tokens"]) == (429, "0")


def test_tokens_are_charged_through_pipelines_and_for_embeddings(keyed):
    embedding = {"model": "embedder", "input": "Hi"}
    for call in (
        lambda key: keyed.http.post("/v1/embeddings", json=embedding, headers=key),
        lambda key: complete(keyed, key, model="front"),
        lambda key: keyed.infer("router", key, to="tiny"),
    ):
        key = keyed.add_key(tokens_per_minute=1)
        assert [call(key).status_code for _ in range(2)] == [200, 429]


def test_a_model_that_a_key_may_not_call_is_like_one_that_does_not_exist(keyed):
    key = keyed.add_key(models=["ec*"])
    assert keyed.infer("echo", key).status_code == 200
    body = {"prompt": "Hi", "messages": HELLO, "input": "Hi", "max_tokens": 1}
    bodies = {
        "/v1/chat/completions": ("messages",),
        "/v1/messages": ("messages", "max_tokens"),
        "/v1/messages/count_tokens": ("messages",),
        **dict.fromkeys(("/v1/completions", "/tokenize"), ("prompt",)),
        **dict.fromkeys(("/v1/responses", "/v1/embeddings"), ("input",)),
    }

    def answers(name):
        for path, fields in bodies.items():
            asked = {"model": name} | {field: body[field] for field in fields}
            yield keyed.http.post(path, json=asked, headers=key)
        yield keyed.http.get(f"/v1/models/{name}", headers=key)
        for part in ("", "/ready", "/config", "/stats", "/versions/1", "/trace/setting"):
            yield keyed.http.get(f"/v2/models/{name}{part}", headers=key)
        for part in ("generate", "generate_stream"):
            yield keyed.http.post(f"/v2/models/{name}/{part}", json={}, headers=key)
        yield keyed.infer(name, key)

    def told(name):
        client = keyed.triton_grpc
        errors = [
            refusal(client.infer, name, floats(tritonclient.grpc, 1), headers=key),
            refusal(client.get_model_config, name, headers=key),
            refusal(client.get_inference_statistics, name, headers=key),
        ]
        texts = [
            *map(str, errors),
            *(f"{e.status_code} {e.json()['error']}" for e in answers(name)),
        ]
        return [text.replace(name, "NAME") for text in texts]

    assert all("'NAME' does not exist. This server has 'echo'." in each for each in told("absent"))
    for name in ("tiny", "secret", "north", "tiny:north"):
        assert told(name) == told("absent")
    assert not keyed.triton_grpc.is_model_ready("secret", headers=dict(key))
    listings = [
        *(keyed.http.get(url, headers=key).text for url in ("/v2/models/stats", keyed.metrics_url)),
        str(keyed.triton_grpc.get_model_repository_index(headers=dict(key))),
        keyed.http.post("/v2/repository/index", headers=key).text,
    ]
    for text in listings:
        assert set(re.findall(r'"(echo|tiny|secret|router)"', text)) == {"echo"}
    assert keyed.openai_as(key).models.list().data == []


def test_adapters_are_allowed_one_by_one(keyed):
    key = keyed.add_key(models=["tiny", "tiny:north"])
    assert [each.id for each in keyed.openai_as(key).models.list()] == ["tiny", "north"]
    assert [complete(keyed, key, model=n).status_code for n in ("north", "south")] == [200, 404]

    def generate(adapter):
        body = {"text_input": "Hi", "max_tokens": 1, "lora_name": adapter}
        return keyed.http.post("/v2/models/tiny/generate", json=body, headers=key)

    assert generate("north").status_code == 200
    assert generate("south").text == generate("west").text.replace("west", "south")
    alone = keyed.add_key(models=["tiny:south"])
    assert [complete(keyed, alone, model=n).status_code for n in ("south", "tiny")] == [200, 404]


def test_a_pipeline_reaches_only_what_the_key_or_its_own_configuration_names(keyed):
    narrow = keyed.add_key(tenant="shared", models=["outer", "front"])
    wide = keyed.add_key(tenant="shared", models=["outer", "secret"])
    assert complete(keyed, narrow, model="front").status_code == 200
    assert keyed.infer("outer", narrow, to="echo").status_code == 200
    assert keyed.infer("outer", wide, to="secret").status_code == 200
    refused = keyed.infer("outer", narrow, to="secret")
    assert refused.status_code == 404
    assert "summer" not in refused.text
    assert "may not unload" in keyed.infer("outer", narrow, unload="summer").text


def test_tenants_share_no_prefix_cache(keyed):
    one, same, other = (keyed.add_key(tenant=name) for name in ("red", "red", "blue"))

    def cached(headers, **fields):
        answer = complete(keyed, headers, prompt=list(range(100, 170)), **fields).json()
        return answer["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert cached(one) == 0
    assert cached(same) > 0
    assert cached(other | {"x-headrace-tenant": "red"}) == 0
    assert cached({"x-headrace-tenant": "red"}) == 0
    assert cached({}, cache_salt="red\n") == 0


def test_tenants_share_no_response_cache(keyed):
    def hits():
        stats = keyed.http.get("/v2/models/echo/stats").json()["model_stats"][0]
        return stats["inference_stats"]["cache_hit"]["count"]

    one, other, before = keyed.add_key(), keyed.add_key(), hits()
    for key, count in ((one, 0), (other, 0), (one, 1)):
        assert keyed.infer("secret", key, 77.0).status_code == 200
        assert hits() == before + count


def test_tenants_share_no_sequence_even_in_a_model_that_goes_by_its_id(keyed):
    one, other = keyed.add_key(), keyed.add_key()

    def add(key, value, **place):
        return keyed.infer("summer", key, value, sequence_id=7, **place).json()

    add(one, 1.0, sequence_start=True)
    assert "is not open" in add(other, 1.0)["error"]
    add(other, 100.0, sequence_start=True)
    sums = [add(key, 1.0, sequence_end=True)["outputs"][0]["data"] for key in (one, other)]
    assert sums == [[2.0], [101.0]]


@WIRES
def test_tenants_share_no_region_and_using_one_is_a_right(keyed, segment, module):
    client, rights = client_of(keyed, module), ["inference", "shared_memory"]
    tenant = module.__name__
    one, other = keyed.add_key(rights=rights, tenant=tenant), keyed.add_key(rights=rights)
    inputs = [module.InferInput("INPUT0", [1], "FP32").set_shared_memory("r", 4)]
    client.register_system_shared_memory("r", segment, 4, headers=dict(one))
    assert "No shared memory region" in str(refusal(client.infer, "echo", inputs, headers=other))
    client.register_system_shared_memory("r", segment, 4, headers=dict(other))
    client.unregister_system_shared_memory(headers=dict(other))
    assert client.infer("echo", inputs, headers=dict(one)).as_numpy("OUTPUT0") == [0]
    colleague = keyed.add_key(tenant=tenant)
    assert "shared_memory" in str(refusal(client.infer, "echo", inputs, headers=colleague))


def test_tenants_share_no_stored_response_or_resumable_stream(keyed):
    one, other = keyed.add_key(tenant="green"), keyed.add_key() | {"x-headrace-tenant": "green"}
    id = keyed.openai_as(one).responses.create(model="tiny", input="Hi", max_output_tokens=16).id
    events = complete(keyed, one | {"x-headrace-resumable": "true"}, stream=True).text
    resume = {"last-event-id": re.match(r"id: (\S+)", events)[1]}
    for key, status in ((other, 404), (one, 200)):
        assert keyed.http.get(f"/v1/responses/{id}", headers=key).status_code == status
        assert complete(keyed, key | resume).status_code == status


def test_a_keys_priority_holds_against_the_field_and_deadlines_reach_pipelines(keyed):
    usual, urgent = keyed.add_key(), keyed.add_key(priority=-1)
    hurried = usual | {"x-headrace-deadline-ms": "1"}
    with ThreadPoolExecutor() as threads:
        with endless(keyed, usual):
            assert "deadline" in complete(keyed, hurried, model="front").text
            assert "deadline" in keyed.infer("router", hurried, to="tiny").text
            pushy = threads.submit(endless, keyed, usual, priority=-100)
            keyed.wait_for_metric("queue_length", 1)
            brief = threads.submit(complete, keyed, urgent, model="front")
            keyed.wait_for_metric("queue_length", 2)
        # The model has room for one, so this would never end behind the endless one.
        assert brief.result().status_code == 200
        pushy.result().close()


@WIRES
def test_administration_is_audited_with_its_refusals(keyed, segment, module):
    client, name = client_of(keyed, module), module.__name__
    admin = keyed.add_key(f"{name}.admin", rights=["admin", "shared_memory"], tenant="ops")
    user, known = keyed.add_key(f"{name}.user"), len(keyed.audit_log.read_text().splitlines())
    client.load_model("secret", headers=dict(admin))
    refusal(client.load_model, "absent", headers=admin)
    refusal(client.unload_model, "secret", headers=user)
    refusal(client.update_log_settings, {"log_info": True}, headers={"authorization": "Bearer no"})
    client.get_trace_settings(headers=dict(user))
    client.update_trace_settings("echo", {"trace_rate": "9"}, dict(admin))
    client.register_system_shared_memory("audited", segment, 4, headers=dict(admin))
    client.unregister_system_shared_memory("audited", headers=dict(admin))
    forged = '"}\n{"action": "forged"}\x1b[2J\u2028'
    answer = keyed.http.post("/v1/unload_lora_adapter", json={"lora_name": forged}, headers=admin)
    keyed.http.delete("/admin/models/tiny/workers/embedded-0", headers=user)
    keyed.infer("router", user, unload="absent", to="echo")

    eventually(lambda: len(keyed.audit_log.read_text().splitlines()) == known + 10)
    text = keyed.audit_log.read_text()
    lines = [json.loads(line) for line in text.splitlines()[known:]]
    assert [
        (e["key"].removeprefix(name), e["action"], e["target"], e["outcome"]) for e in lines[:9]
    ] == [
        (".admin", "model.load", "secret", "ok"),
        (".admin", "model.load", "absent", "failed"),
        (".user", "model.unload", "secret" if module is tritonclient.http else "", "refused"),
        ("", "log.set", "", "refused"),
        (".admin", "trace.set", "echo", "ok"),
        (".admin", "shared_memory.register", "audited", "ok"),
        (".admin", "shared_memory.unregister", "audited", "ok"),
        (".admin", "adapter.unload", forged, "failed"),
        (".user", "worker.remove", "tiny/embedded-0", "refused"),
    ]
    assert (lines[0]["tenant"], lines[0]["peer"]) == ("ops", "127.0.0.1")
    assert lines[7]["request_id"] == answer.headers["x-request-id"]
    assert (lines[9]["key"], lines[9]["peer"]) == (f"{name}.user", "model router")
    assert text.isascii()
    assert admin["authorization"].split()[1] not in text + keyed.output
    assert keyed.audit_log.stat().st_mode & 0o777 == 0o600
