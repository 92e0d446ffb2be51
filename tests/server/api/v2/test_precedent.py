"""A request that is like its connection's last gets what it would have got on a new connection."""

import json
import signal
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from msgspec.structs import replace
from tritonclient.utils import InferenceServerException

from headrace.api.v2 import grpc_messages, http_messages
from headrace.api.v2.inference import outputs_as_wished
from headrace.core.caller import ANYONE
from headrace.core.inference import InferResponse, Tensor
from headrace_backends.contract.datatypes import ITEM_BYTES
from tests.server.api.test_http import Responses
from tests.server.api.v2.wire import floats, grpc_request, inputs_of, tensor
from tests.tensor_models import ECHO, echo_config, write_model

# More than it takes for a request, and then its answer, to be remembered.
ALIKE = 6
SERVICES = SimpleNamespace(memory=None, caller=ANYONE)
SIZES = {"FP32": 4, "INT8": 200}


@pytest.fixture(params=[tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def module(request):
    return request.param


def client_of(server, module):
    """With a connection of its own."""
    if module is tritonclient.http:
        return module.InferenceServerClient(server.url.removeprefix("http://"))
    alone = [("grpc.use_local_subchannel_pool", 1)]
    return module.InferenceServerClient(server.grpc_address, channel_args=alone)


@pytest.fixture
def infer(module, v2):
    with client_of(v2, module) as client:

        def infer(model, classes=0, **arrays):
            names = [name.replace("IN", "OUT") for name in arrays]
            outputs = [module.InferRequestedOutput(name, class_count=classes) for name in names]
            result = client.infer(model, inputs_of(module, **arrays), outputs=outputs)
            return [result.as_numpy(name).tolist() for name in names]

        yield infer


def test_each_of_many_alike_gets_its_own_tensors(infer):
    # The two forms have as many bytes, and so have their descriptions.
    for sizes in [(2, 3)] * ALIKE + [(3, 2)] * ALIKE + [(2, 3), (3, 2)]:
        first, second = (np.random.default_rng().integers(99, size=size) for size in sizes)
        given = {"INPUT0": first.astype(np.float32), "INPUT5": second.astype(np.int32)}
        assert infer("any", **given) == [first.tolist(), second.tolist()]


def test_bytes_that_need_checking_are_checked_every_time(infer):
    for _ in range(ALIKE):
        assert infer("any", INPUT2=np.array([True])) == [[True]]
    with pytest.raises(InferenceServerException, match="must be 0 or 1"):
        infer("any", INPUT2=np.array([2], np.uint8).view(bool))


@pytest.mark.parametrize("size", [ALIKE, 100_000], ids=["small", "on a thread"])
def test_classes_are_those_of_each_request(infer, size):
    for best in range(ALIKE):
        values = np.zeros(size, np.float32)
        values[best] = 1
        assert infer("echo", classes=1, INPUT0=values) == [[b"1.000000:%d" % best]]


def test_requests_alike_follow_their_model_as_it_changes(start_server, tmp_path, module):
    write_model(tmp_path, "m", echo_config(), {"1/model.py": ECHO})
    flags = "--model-control-mode=explicit", "--load-model=m"
    server = start_server("--model-repository", tmp_path, *flags)
    with client_of(server, module) as client:

        def answers():
            results = [client.infer("m", floats(module, n)) for n in range(ALIKE)]
            if module is tritonclient.http:
                versions = {each.get_response()["model_version"] for each in results}
            else:
                versions = {each.get_response().model_version for each in results}
            return versions, [each.as_numpy("OUTPUT0")[0] for each in results]

        def reload(config, files):
            write_model(tmp_path, "m", config, files)
            server.triton_http.load_model("m")

        assert answers() == ({"1"}, [*range(ALIKE)])
        reload(None, {"2/model.py": ECHO.replace("as_numpy()", "as_numpy() + 1")})
        assert answers() == ({"2"}, [*range(1, ALIKE + 1)])
        reload(echo_config(dims=[2]), {})
        with pytest.raises(InferenceServerException, match="shape"):
            answers()
        reload(echo_config() + "model_transaction_policy { decoupled: true }", {})
        with pytest.raises(InferenceServerException, match="is decoupled"):
            answers()
        server.triton_http.unload_model("m")
        with pytest.raises(InferenceServerException, match="is not loaded"):
            answers()


def test_requests_alike_are_counted_and_traced_from_when_that_is_asked(
    start_echo, tmp_path, module
):
    server = start_echo(f"--trace-config=triton,file={tmp_path / 'trace.json'}")
    with client_of(server, module) as client:
        for settings in ({"trace_level": ["OFF"]}, {"trace_level": ["TIMESTAMPS"]}):
            server.triton_http.update_trace_settings(None, settings | {"trace_rate": "3"})
            for _ in range(ALIKE):
                client.infer("echo", floats(module, 1))
    assert server.triton_http.is_server_live()
    assert len({each["id"] for each in json.loads((tmp_path / "trace.json").read_text())}) == 2
    (stats,) = server.triton_http.get_inference_statistics("echo")["model_stats"]
    assert stats["inference_stats"]["success"]["count"] == 2 * ALIKE


def message(data, model=b"any", datatype="UINT8"):
    shape = [len(data) // ITEM_BYTES[datatype]]
    described = tensor(datatype, shape, parameters={"binary_data_size": len(data)})
    text = json.dumps({"inputs": [described]}).encode()
    lines = (len(text), len(text) + len(data))
    head = b"inference-header-content-length: %d\r\ncontent-length: %d\r\n\r\n" % lines
    return b"POST /v2/models/%b/infer HTTP/1.1\r\n" % model + head + text + data


def test_each_alike_has_its_own_id_and_a_stopping_server_finishes_the_last(start_echo, gate):
    server, ids = start_echo(models=["gated"]), set()
    with server.connect() as connection, server.connect() as idle:
        responses = Responses(connection)
        for number in range(1, ALIKE + 1):
            connection.sendall(message(np.float32(number).tobytes(), b"gated", "FP32"))
            held = gate.arrival()
            if number == ALIKE:
                server.process.send_signal(signal.SIGTERM)
                assert idle.recv(1) == b""
            held.release()
            assert responses.value() == number
            ids.add(responses.headers["x-request-id"])
        assert responses.headers["connection"] == "close"
    assert len(ids) == ALIKE
    assert server.process.wait() == 0


def test_the_same_bytes_as_a_part_of_another_request_are_not_a_request(v2):
    small = message(b"\1")
    with v2.connect() as connection:
        responses = Responses(connection)
        for _ in range(ALIKE):
            connection.sendall(small)
            assert responses.value() == 1
        connection.sendall(message(small)[: -len(small)])
        # Another connection's answer shows that the server has read the first part by itself.
        v2.http.get("/v2/health/live")
        connection.sendall(small)
        assert json.loads(responses.next()[1])["outputs"][0]["data"] == list(small)


def test_a_field_after_the_tensors_is_read_every_time(v2):
    given = grpc_request("echo", tensor("FP32", [1]), raw=[bytes(4)]).SerializeToString()
    with grpc.insecure_channel(v2.grpc_address) as channel:
        call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        for _ in range(ALIKE):
            assert call(given + b"\x12\x011").endswith(bytes(4))
        with pytest.raises(grpc.RpcError, match="has no version '2'"):
            call(given + b"\x12\x012")


def over_http():
    inputs = [
        tensor(datatype, [size // ITEM_BYTES[datatype]], parameters={"binary_data_size": size})
        for datatype, size in SIZES.items()
    ]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()

    def read(message):
        return http_messages.read(message, len(text), SERVICES)

    def write(model, asked, response):
        outputs = outputs_as_wished(model, response, asked.wishes)
        return http_messages.write(model, asked, response, outputs)

    message = text + bytes(sum(SIZES.values()))
    return message, http_messages.as_precedent(message, len(text), read(message)), read, write


def over_grpc():
    def read(message):
        return grpc_messages.read(*grpc_messages.parse_if_quick(message), SERVICES)

    def write(model, asked, response):
        return grpc_messages.write(model, asked, response, response.parameters)

    inputs = [tensor(datatype, [size // ITEM_BYTES[datatype]]) for datatype, size in SIZES.items()]
    message = grpc_request("any", *inputs, raw=map(bytes, SIZES.values())).SerializeToString()
    return message, grpc_messages.as_precedent(message, read(message)), read, write


@pytest.mark.parametrize("wire", [over_http, over_grpc])
def test_a_change_of_any_byte_but_a_tensors_is_noticed(wire):
    message, precedent, read, _ = wire()
    changed = [message[:at] + b"\xff" + message[at + 1 :] for at in range(len(message))]
    alike = [each for each in changed if precedent.request_in(each)]
    assert len(alike) == sum(SIZES.values())
    assert [*map(precedent.request_in, alike)] == [read(each).request for each in alike]


@pytest.mark.parametrize("wire", [over_http, over_grpc])
def test_an_answer_is_reused_only_for_its_like(wire):
    _, precedent, _, write = wire()
    model, first = SimpleNamespace(name="any", version=1), Tensor("A", "INT8", (1, 2), b"ab")
    response = InferResponse([first, replace(first, name="B")])
    precedent.note_answer(model, response, write(model, precedent.asked, response))

    like = InferResponse([replace(first, data=b"cd"), replace(first, name="B", data=b"ef")])
    assert precedent.answer_for(model, like) == write(model, precedent.asked, like)
    assert precedent.answer_for(SimpleNamespace(name="any", version=2), like) is None
    assert precedent.answer_for(model, replace(like, parameters={"a": 1})) is None
    for change in ({"name": "C"}, {"datatype": "UINT8"}, {"shape": (2, 1)}, {"data": b"abc"}):
        other = InferResponse([replace(first, **change), like.outputs[1]])
        assert precedent.answer_for(model, other) is None
