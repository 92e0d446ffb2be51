import grpc
import pytest
import tritonclient.grpc
import tritonclient.http
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.utils import InferenceServerException

from headrace.access.rights import Right
from headrace.api.v2.http_routes import ROUTES
from tests.server.api.v2.wire import floats, stream_to
from tests.server.running_server import RunningServer

USER, ADMIN = "user", "operator"


def bearing(key):
    """Made anew, as tritonclient adds to the headers that it is given."""
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def locked(repository):
    flags = "--api-key=user", "--admin-key=operator", "--model-control-mode=explicit"
    with RunningServer("--model-repository", repository, *flags, "--load-model=echo") as running:
        yield running.wait_until_ready()


def test_only_health_is_open_over_http(locked):
    for route in ROUTES:
        for path in route.spellings:
            url = path.format(model="echo", version="1", region="r")
            status = locked.http.request(route.method, url).status_code
            assert status == (200 if path.startswith("/v2/health/") else 401), path
            if route.rule.right is Right.CONTROL:
                assert (
                    locked.http.request(route.method, url, headers=bearing(USER)).status_code == 401
                )


def test_only_health_is_open_over_grpc(locked):
    service = tritonclient.grpc.service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
    paths = [f"/{service.full_name}/{method.name}" for method in service.methods]
    codes = {}
    with grpc.insecure_channel(locked.grpc_address) as channel:
        for path in (*paths, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"):
            codes[path.rpartition("/")[2]] = channel.unary_unary(path).future(b"").code()
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status
    assert [codes.pop(name) for name in ("ServerLive", "ServerReady")] == [grpc.StatusCode.OK] * 2
    assert set(codes.values()) == {grpc.StatusCode.UNAUTHENTICATED}


@pytest.mark.parametrize("module", [tritonclient.http, tritonclient.grpc])
def test_each_key_opens_its_own_calls(locked, module):
    client = locked.triton_http if module is tritonclient.http else locked.triton_grpc
    for call, allowed, refused in (
        (lambda key: client.infer("echo", floats(module, 1), headers=key), USER, ADMIN),
        (lambda key: client.load_model("echo", headers=key), ADMIN, USER),
        (lambda key: client.update_log_settings({"log_info": True}, headers=key), ADMIN, USER),
        (lambda key: client.update_trace_settings("", {"trace_rate": "9"}, key), ADMIN, USER),
    ):
        call(bearing(allowed))
        with pytest.raises(InferenceServerException, match="key is not correct"):
            call(bearing(refused))
    for key in (USER, ADMIN):
        assert "echo" in str(client.get_model_repository_index(headers=bearing(key)))


def test_a_stream_takes_the_key_too(locked):
    with stream_to(locked, headers=bearing(USER)) as (client, receive):
        client.async_stream_infer("echo", floats(tritonclient.grpc, 3))
        assert receive()[0].as_numpy("OUTPUT0") == [3]


def test_only_the_operator_reads_why_a_model_failed(locked, repository):
    with pytest.raises(InferenceServerException, match="is not supported") as caught:
        locked.triton_http.load_model("any", headers=bearing(ADMIN), config='{"backend": "secret"}')
    told = {
        who: locked.http.post("/v2/repository/index", headers=bearing(key)).text
        for who, key in (("user", USER), ("admin", ADMIN))
    }
    assert "secret" in told["admin"]
    assert "secret" not in told["user"]
    assert str(repository) not in told["admin"] + str(caught.value)


def test_what_the_operator_has_not_allowed_names_its_flag(locked, start_echo):
    with pytest.raises(InferenceServerException, match="--allow-client-shm"):
        locked.triton_grpc.register_system_shared_memory("r", "/r", 4, headers=bearing(USER))
    with pytest.raises(InferenceServerException, match="--allow-model-upload"):
        locked.triton_grpc.load_model(
            "new", bearing(ADMIN), config="{}", files={"file:1/model.py": b""}
        )
    response = start_echo(api_key="user").http.post("/v2/repository/models/echo/unload")
    assert (response.status_code, "--admin-key" in response.text) == (403, True)
