"""TLS and mutual TLS, through the real clients."""

import socket
import ssl

import httpx
import numpy as np
import openai
import pytest
import tritonclient.grpc
import tritonclient.http
import trustme
from tritonclient.utils import InferenceServerException

from headrace.cli.api_flags import ApiFlags
from headrace.core.errors import OperatorError
from tests.server.running_server import RunningServer, run_headrace
from tests.server.text.scripted import say, scripted_server
from tests.tensor_models import ECHO, echo_config, write_model


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pem"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    for name, issuer in (("server", authority), ("client", authority), ("stranger", trustme.CA())):
        issued = issuer.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
        issued.private_key_and_cert_chain_pem.write_to_path(folder / name)
    return folder


@pytest.fixture(scope="module")
def mutual(tmp_path_factory, pem):
    """Its stream process must be lent no socket, as it would write in clear."""
    flags = f"--ssl-certfile={pem}/server", f"--ssl-ca-certs={pem}/ca", "--stream-processes=1"
    with scripted_server(tmp_path_factory.mktemp("mutual"), *flags) as server:
        yield server


@pytest.fixture(scope="module")
def echo(tmp_path_factory, pem):
    """Only its gRPC port wants a certificate, by Triton's flags."""
    folder = tmp_path_factory.mktemp("repository")
    write_model(folder, "echo", echo_config(), {"1/model.py": ECHO})
    flags = f"""--model-repository={folder} --ssl-certfile={pem}/server.crt
        --ssl-keyfile={pem}/server.key --grpc-use-ssl-mutual=true --grpc-root-cert={pem}/ca
        --grpc-server-cert={pem}/server.crt --grpc-server-key={pem}/server.key"""
    with RunningServer(*flags.split()) as server:
        yield server.wait_until_ready()


def context(pem, holder=None):
    made = ssl.create_default_context(cafile=pem / "ca")
    if holder:
        made.load_cert_chain(pem / holder)
    return made


def https(pem, holder=None):
    return httpx.Client(verify=context(pem, holder), trust_env=False)


def grpc_client(server, pem, holder=None):
    own = {"private_key": f"{pem}/{holder}.key", "certificate_chain": f"{pem}/{holder}.crt"}
    return tritonclient.grpc.InferenceServerClient(
        server.grpc_address, ssl=True, root_certificates=f"{pem}/ca", **own if holder else {}
    )


@pytest.mark.parametrize("size", [1, 3_000_000])
def test_tritons_clients_send_and_get_tensors(echo, pem, size):
    values = np.arange(size, dtype=np.float32)
    over_http = tritonclient.http.InferenceServerClient(
        echo.url.removeprefix("https://"), ssl=True, ssl_context_factory=lambda: context(pem)
    )
    for module, client in (
        (tritonclient.http, over_http),
        (tritonclient.grpc, grpc_client(echo, pem, "client")),
    ):
        with client:
            tensor = module.InferInput("INPUT0", [size], "FP32")
            tensor.set_data_from_numpy(values)
            assert np.array_equal(client.infer("echo", [tensor]).as_numpy("OUTPUT0"), values)


def test_a_client_with_a_certificate_is_served_on_every_port(mutual, pem):
    with https(pem, "client") as client, grpc_client(mutual, pem, "client") as over_grpc:
        sdk = openai.OpenAI(base_url=f"{mutual.url}/v1", api_key="none", http_client=client)
        messages = [{"role": "user", "content": say("sealed")}]
        stream = sdk.chat.completions.create(model="tiny", messages=messages, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == "sealed"
        assert mutual.metrics_url.startswith("https://")
        assert "headrace_" in client.get(mutual.metrics_url).text
        assert over_grpc.is_server_ready()


@pytest.mark.parametrize("holder", [None, "stranger"])
def test_a_client_without_one_is_served_on_none(mutual, echo, pem, holder):
    for url in (f"{mutual.url}/health", mutual.metrics_url):
        with https(pem, holder) as client, pytest.raises(httpx.TransportError):
            client.get(url)
    for server in (mutual, echo):
        with grpc_client(server, pem, holder) as client, pytest.raises(InferenceServerException):
            client.is_server_live()


def test_a_client_in_clear_is_told_to_use_https(echo):
    response = httpx.get(echo.url.replace("https", "http"), trust_env=False)
    assert (response.status_code, response.text) == (400, "This port speaks TLS: use https.")


def test_an_early_refusal_reaches_a_client_that_is_still_sending(echo, pem):
    with https(pem) as client:
        headers = {"connection": "close"}
        response = client.post(f"{echo.url}/none", content=bytes(3_000_000), headers=headers)
    assert response.status_code == 404


def test_a_client_may_leave_in_the_middle_of_the_handshake(echo, pem):
    with socket.create_connection(("127.0.0.1", httpx.URL(echo.url).port)) as client:
        client.sendall(b"\x16\x03\x01\x02")
    with https(pem) as client:
        assert client.get(f"{echo.url}/health").status_code == 200


@pytest.mark.parametrize("origin", ["https://page.example", "null"])
def test_a_web_page_cannot_call_grpc(echo, pem, origin):
    with (
        grpc_client(echo, pem, "client") as client,
        pytest.raises(InferenceServerException, match="--allowed-origins"),
    ):
        client.get_server_metadata(headers={"origin": origin})


def test_chat_speaks_https(mutual, pem):
    chat = "chat", f"--url={mutual.url}", f"--cert={pem}/client"
    assert run_headrace(*chat, f"--cacert={pem}/ca", stdin=say("hi")).stdout == "hi\n"
    assert "see --cacert" in run_headrace(*chat).stderr
    assert "want a --cert" in run_headrace(*chat[:2], f"--cacert={pem}/ca").stderr


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"certfile": "absent"}, "cannot read --ssl-certfile .*absent: No such file"),
        ({"certfile": "server.key"}, "--ssl-certfile .* holds no certificate"),
        ({"certfile": "server.crt"}, "holds no private key"),
        ({"certfile": "server.crt", "keyfile": "absent"}, "cannot read --ssl-keyfile"),
        ({"certfile": "server.crt", "keyfile": "client.key"}, "--ssl-keyfile .* MISMATCH"),
        ({"certfile": "server", "ca_certs": "server.key"}, "--ssl-ca-certs .* no certificate"),
        ({"ca_certs": "ca"}, "need --ssl-certfile"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(pem, files, cause):
    flags = ApiFlags(**{f"ssl_{flag}": pem / name for flag, name in files.items()})
    with pytest.raises(OperatorError, match=cause):
        flags.applied_to(None)


def test_a_bad_file_stops_the_start(tmp_path):
    result = run_headrace("serve", "--model-store", tmp_path, "--ssl-certfile", tmp_path / "a")
    assert result.returncode == 1
    assert "cannot read --ssl-certfile" in result.stderr
